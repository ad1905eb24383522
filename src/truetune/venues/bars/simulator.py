"""Target positions on bars, turned into ledgers, beside twins with the skill taken out."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.clock import Window
from truetune.core.errors import StrategyError
from truetune.core.jit import scratch
from truetune.core.ledger import Decisions, Ledger, Ledgers
from truetune.core.paper import Paper, Recorded
from truetune.core.protocols import Simulator
from truetune.venues.bars import layout
from truetune.venues.bars.account import BarOrders, Broker, Simulated, exit_rules
from truetune.venues.bars.data import BarData
from truetune.venues.bars.layout import Records
from truetune.venues.bars.ledgers import full_ledger, place_of
from truetune.venues.bars.paper import paper_account

_BATCH_ROWS = 320_000  # enough to hide Python's share of a call, and few enough for the processor's cache


@dataclass(frozen=True)
class BarSimulator(Simulator[BarData, BarOrders]):
    broker: Broker
    largest_batch: int = 256  # 1 for a model, whose trials each have barriers and figures of their own
    lower_is_better: ClassVar = frozenset({"cv_error", "oob_error", "sharpe_spread"})

    def batch_size(self, data: BarData) -> int:
        return min(_BATCH_ROWS // int(data.offsets[-1]) or 1, self.largest_batch)

    def _simulate(self, data: BarData, batch: Sequence[BarOrders], window: Window, detail: bool) -> Simulated:
        targets = scratch("targets", len(batch), data.offsets[-1])
        np.concatenate([orders.targets for orders in batch], out=targets.reshape(-1))
        exits = exit_rules([orders.exits for orders in batch])
        run = self.broker.run(data, window, targets, exits, detail, batch[0].widths)
        for row in np.flatnonzero(
            (run.accounts["trades"] == 0) | (run.accounts["infinite_row"] > 0)
        ).tolist():
            _refuse_faulty(data, targets[row], run.accounts[row])
        return run

    def run(self, data: BarData, batch: Sequence[BarOrders], window: Window) -> Ledgers:
        data.require_settled()  # a search would favour whichever trial gains from a wrong reading
        if (key := batch[0].key) is not None:
            ledgers = data.cache.get((key, window), self._kept, data, batch, window)
        else:
            run = self._simulate(data, batch, window, detail=False)
            ledgers = Ledgers(run.equity, run.figures)
        if not (own := batch[0].figures):
            return ledgers
        return replace(ledgers, figures={**ledgers.figures, **{name: np.array([own[name]]) for name in own}})

    def _kept(self, data: BarData, batch: Sequence[BarOrders], window: Window) -> Ledgers:
        run = self._simulate(data, batch, window, detail=False)
        return Ledgers(run.equity.copy(), run.figures)

    def ledger(self, data: BarData, orders: BarOrders, window: Window) -> Ledger:
        ledger = full_ledger(data, window, self._simulate(data, [orders], window, detail=True))
        return replace(ledger, figures={**ledger.figures, **(orders.figures or {})})

    def decisions(self, data: BarData, orders: BarOrders) -> Decisions:
        return Decisions(
            np.concatenate([history.time for history in data.histories]),
            np.repeat(np.arange(len(data.histories)), np.diff(data.offsets)),
            orders.positions,
            data.instruments,
        )

    def blend(self, members: Iterable[BarOrders]) -> BarOrders:
        """The mean target. It is one position, so it has one set of exits: the members' middle ones."""
        total, exits = np.zeros(()), []
        for orders in members:
            total = total + orders.positions
            exits.append(orders.exits)
        rules = exit_rules(exits)
        middle = {name: np.sort(rules[name])[len(exits) // 2] for name in layout.EXITS}
        return BarOrders(total / len(exits), middle)

    def twins(self, data: BarData, orders: BarOrders, window: Window) -> Mapping[str, Ledger]:
        run, exits = self._simulate(data, [orders], window, detail=True), exit_rules([orders.exits])
        return {
            "buy and hold": buy_and_hold(self.broker, data, window),
            "same trades on a timer": on_a_timer(self.broker, data, window, run, exits),
        }

    def paper(self, data: BarData, orders_for: Callable[[Window], BarOrders], recorded: Recorded) -> Paper:
        data.require_settled()
        return paper_account(self.broker, data, orders_for(recorded.window(data.times)), recorded)


def _refuse_faulty(data: BarData, targets: Floats, account: layout.Record) -> None:
    if row := account["infinite_row"]:
        raise StrategyError(f"the strategy returned an infinite target for {place_of(data, row - 1)}")
    if np.isnan(targets).all():
        raise StrategyError("the strategy returned NaN for every bar")


def buy_and_hold(broker: Broker, data: BarData, window: Window) -> Ledger:
    """Equal parts of every listed symbol, bought at the first open and evened out when the list changes."""
    holder = replace(
        broker, account=broker.account.model_copy(update={"max_positions": None}), equal_slots=True
    )
    targets = np.ones((1, data.offsets[-1]))
    return full_ledger(data, window, holder.run(data, window, targets, exit_rules([{}]), detail=True))


def on_a_timer(broker: Broker, data: BarData, window: Window, run: Simulated, exits: Records) -> Ledger:
    """Each symbol's trades again, with their sides, mean size, mean length and exits, at even intervals."""
    targets = np.zeros((1, data.offsets[-1]))
    trades = run.log.trades[: int(run.accounts["trades"][0])]
    for symbol, own in enumerate(data.periods):
        sides = np.sign(trades["units"][trades["symbol"] == symbol])
        first, stop = data.offsets[symbol] + np.searchsorted(own, (window.start, window.stop))
        sizes = np.abs(run.log.held[first:stop])
        if sizes.any():
            # A position held on a bar was decided on the bar before.
            deciding = targets[0, max(first - 1, data.offsets[symbol]) : stop - 1]
            turn, elapsed = np.divmod(np.arange(len(deciding)) * len(sides) / len(deciding), 1)
            inside = elapsed < np.count_nonzero(sizes) / len(sizes)
            deciding[:] = sides[turn.astype(np.int64)] * sizes[sizes > 0].mean() * inside
    return full_ledger(data, window, broker.run(data, window, targets, exits, detail=True))
