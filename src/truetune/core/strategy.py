"""The one strategy: a signal, a simulator and a null model, joined."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, Self

from truetune.core.clock import Window
from truetune.core.errors import NotSupported, StrategyError
from truetune.core.ledger import Decisions, Ledger, Ledgers
from truetune.core.paper import Paper, Recorded
from truetune.core.protocols import D, ModelSignal, NullModel, O, Pick, Signal, Simulator
from truetune.core.report_items import ReportItem
from truetune.core.space import Params, Space


@dataclass(frozen=True, eq=False)
class Strategy(Generic[D, O]):
    """What the search, the audit and paper trading run. A venue supplies the parts, and this is all they see."""

    signal: Signal[D, O]
    simulator: Simulator[D, O]
    null_model: NullModel[D, O]

    @property
    def space(self) -> Space:
        return self.signal.space

    @property
    def model(self) -> ModelSignal[D, O] | None:
        """The signal, if it is fitted to the data."""
        return self.signal if isinstance(self.signal, ModelSignal) else None

    def preview(self, window: Window, share: float) -> tuple[Self, Window]:
        """What to backtest for a hint of a trial's score, at about this share of the work."""
        signal, part = (
            self.model.preview(window, share) if self.model else (self.signal, window.first_part(share))
        )
        return replace(self, signal=signal), part

    def run(self, data: D, batch: Sequence[Params], window: Window) -> Ledgers:
        """Backtest each parameter set over `window`, starting flat. A failure goes in `errors`."""
        orders, errors = self.signal.orders_of_each(data, batch, window)
        if len(orders) == len(batch) > 1:
            with suppress(StrategyError):  # then each runs alone, to find those at fault
                return self.simulator.run(data, [*orders.values()], window)
        parts = {}
        for row, own in orders.items():
            try:
                alone = self.simulator.run(data, [own], window)
            except StrategyError as error:
                errors[row] = str(error)
                continue
            if len(batch) == 1:
                return alone
            parts[row] = replace(alone, equity=alone.equity.copy())
        return Ledgers.joined(parts, errors, len(window))

    def require_blends(self) -> None:
        if self.model or type(self.simulator).blend is Simulator.blend:
            raise NotSupported("a blend", "models, bets or options", "use one parameter set")

    def orders(self, data: D, pick: Pick, window: Window | None) -> O:
        """The pick's orders. A failure raises StrategyError."""
        if len(pick) > 1:
            self.require_blends()
            return self.simulator.blend(self.orders(data, [params], window) for params in pick)
        orders, errors = self.signal.orders_of_each(data, pick, window)
        if errors:
            raise StrategyError(f"the strategy failed with {pick[0]}: {errors[0]}")
        return orders[0]

    def run_pick(self, data: D, pick: Pick, window: Window) -> Ledgers:
        """The pick as a batch of one."""
        return self.simulator.run(data, [self.orders(data, pick, window)], window)

    def backtest(self, data: D, pick: Pick, window: Window) -> Ledger:
        """The same backtest as `run`, with its trades."""
        ledger = self.simulator.ledger(data, self.orders(data, pick, window), window)
        return self.signal.review(self, data, pick, window, ledger)

    def decisions(self, data: D, pick: Pick) -> Decisions:
        return self.simulator.decisions(data, self.orders(data, pick, None))

    def twins(self, data: D, pick: Pick, window: Window) -> Mapping[str, Ledger]:
        return self.simulator.twins(data, self.orders(data, pick, window), window)

    def redrawn_timing(self, data: D, pick: Pick, window: Window, seed: int) -> Iterator[float] | None:
        return self.null_model.outcomes(data, partial(self.orders, data, pick, window), window, seed)

    def report_items(self, data: D, pick: Pick, windows: Mapping[str, Window]) -> list[ReportItem]:
        of_trading = self.simulator.report_items(data, partial(self.orders, data, pick), windows)
        return [*self.signal.report_items(self, data, pick, windows), *of_trading]

    def paper(self, data: D, pick: Pick, recorded: Recorded) -> Paper:
        return self.simulator.paper(data, partial(self.orders, data, pick), recorded)
