"""A step, with its account and costs, as a strategy that the search and the audit can use."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from truetune.core.calling import Signature, name_of
from truetune.core.clock import Window
from truetune.core.errors import InputError, StrategyError
from truetune.core.exhibits import Exhibit
from truetune.core.ledger import Decisions, Ledger, Ledgers
from truetune.core.paper import Paper, Recorded
from truetune.core.seeds import stream
from truetune.core.space import Params, Space
from truetune.core.waist import Pick, Strategy
from truetune.exchange import ledgers
from truetune.exchange.chance import chance_pnl
from truetune.exchange.data import StreamData
from truetune.exchange.exhibits import market_exhibits
from truetune.exchange.paper import paper_account
from truetune.exchange.replay import Played, Replayer
from truetune.exchange.settings import ExchangeSettings
from truetune.exchange.simulator import TOTALS, TRADES, compiled_replay
from truetune.exchange.steps import CompiledStep, StepSpec
from truetune.exchange.tape import BACK, MILLISECOND, Recording
from truetune.exchange.twins import on_a_timer

_MOMENTS = 400  # at which the report looks at its market


class StepStrategy(Strategy[StreamData]):
    lower_is_better: ClassVar = frozenset({"commission"})

    def __init__(
        self,
        function: Any,
        overrides: Mapping[str, Any],
        constraints: Sequence[str],
        settings: ExchangeSettings,
    ) -> None:
        spec: StepSpec | None = getattr(function, "truetune_step", None)
        if spec is None:
            raise InputError(
                f"to trade exchange streams, mark {name_of(function)} with @truetune.exchange_step()"
            )
        specs = {**spec.space, **overrides}
        signature = Signature.of(getattr(function, "py_func", function), 2, specs)
        if signature.takes_any:
            raise InputError("a step takes each parameter as its own argument: step(market, state, level=30)")
        signature.check(specs)
        self.space = Space.parse(specs, signature.defaults, [*spec.constraints, *constraints])
        self.step = CompiledStep(function, spec, {name: _kind(self.space, name) for name in signature.names})
        self.settings = settings

    @property
    def _replayer(self) -> Replayer:
        return Replayer(self.step.entry, self.step.spec.first_state, self.settings)

    def first_period(self, data: StreamData) -> int:
        """Each market warms up by itself. Compiling now refuses a faulty step before any trial."""
        self.step.entry  # noqa: B018
        compiled_replay()
        return 0

    def batch_size(self, data: StreamData) -> int:
        return 64

    def run(self, data: StreamData, batch: Sequence[Params], window: Window) -> Ledgers:
        totals, errors, replayer = np.zeros((len(batch), len(window), len(TOTALS))), {}, self._replayer
        try:
            totals = replayer.totals(data, window, self.step.rows(batch))
        except StrategyError:  # find the trials at fault
            for trial, params in enumerate(batch):
                try:
                    totals[trial] = replayer.totals(data, window, self.step.rows([params]))
                except StrategyError as error:
                    errors[trial] = str(error)
        return replace(ledgers.batch_ledgers(totals, self.settings.account.bank), errors=errors)

    def play(self, data: StreamData, pick: Pick, markets: Sequence[Recording]) -> list[Played]:
        """Each market replayed from its first update, which also rebuilds the step's state and positions."""
        if len(pick) != 1:
            raise InputError("bets on an exchange cannot be blended; give one parameter set")
        replayer, params = self._replayer, self.step.rows(pick)
        try:
            return [replayer.play(data, market, params) for market in markets]
        except StrategyError as error:
            raise StrategyError(f"the strategy failed with {pick[0]}: {error}") from None

    def _events(self, data: StreamData, pick: Pick, window: Window) -> list[list[Played]]:
        return [self.play(data, pick, event) for event in data.events[window.periods]]

    def backtest(self, data: StreamData, pick: Pick, window: Window) -> Ledger:
        return ledgers.full_ledger(data, window, self._events(data, pick, window), self.settings.account.bank)

    def paper(self, data: StreamData, pick: Pick, recorded: Recorded) -> Paper:
        return paper_account(data, partial(self.play, data, pick), self.settings.account, recorded)

    def bets(self, data: StreamData, pick: Pick) -> pd.DataFrame:
        """Every bet sent, in unsettled markets too."""
        return ledgers.bet_table(self.play(data, pick, data.markets))

    def decisions(self, data: StreamData, pick: Pick) -> Decisions:
        """Each bet sent, as what it adds if its runner wins rather than loses."""
        markets = self.play(data, pick, sorted(data.markets, key=lambda each: each.listing.market_id))
        names = [ledgers.instruments(market) for market in markets]
        firsts = np.cumsum([0, *map(len, names)])[:-1]
        orders = ledgers.all_orders(markets)
        return Decisions(
            orders["_sent"].astype(np.int64) * MILLISECOND,
            orders["runner"] + np.repeat(firsts, [len(market.orders) for market in markets]),
            np.where(orders["_side"] == BACK, 1, -1) * orders["stake"] * orders["_asked"],
            tuple(name for own in names for name in own),
        )

    def twins(self, data: StreamData, pick: Pick, window: Window) -> Mapping[str, Ledger]:
        timed = on_a_timer(self._replayer, data, self._events(data, pick, window))
        return {"same bets on a timer": ledgers.full_ledger(data, window, timed, self.settings.account.bank)}

    def chance_timing(self, data: StreamData, pick: Pick, window: Window, seed: int) -> Iterator[float]:
        events, bank = self._events(data, pick, window), self.settings.account.bank
        return (draw / bank for turn in count() for draw in chance_pnl(events, stream(seed, turn)).tolist())

    def exhibits(self, data: StreamData, pick: Pick, windows: Mapping[str, Window]) -> list[Exhibit]:
        wanted = self.settings.show_market
        shown = list(windows.values())[0 if wanted else -1 :]
        markets = [market for window in shown for event in data.events[window.periods] for market in event]
        played = self.play(data, pick, [each for each in markets if wanted in (None, each.listing.market_id)])
        end = max(played, key=lambda market: market.totals[TRADES], default=None)
        if end is None or not (len(end.orders) or wanted):
            return []
        # From a little before its first bet. The state at a moment is what a replay cut there ends with.
        last = end.market.listing.last_time
        first = end.orders["_sent"].min(initial=last - 300_000)
        times = np.linspace(max(first - (last - first) / 4, end.market.listing.first_time), last, _MOMENTS)
        moments = [self.play(replace(data, cut=time), pick, [end.market])[0] for time in times]
        spec = self.step.spec
        rows = enumerate(spec.runner_state, start=len(spec.state))
        return market_exhibits(end, times, moments, {name: row for row, name in rows if name[0] != "_"})


def _kind(space: Space, name: str) -> type:
    """The one type that holds every value the parameter can take."""
    values = [given[name] for given in (space.fixed, space.defaults) if name in given]
    if dimension := space.dimensions.get(name):
        values += getattr(dimension, "choices", [dimension.value(0.0)])
    for kind in (bool, int, float):
        if all(isinstance(value, (kind, int) if kind is float else kind) for value in values):
            return kind
    raise InputError(f"space.{name}: a step is compiled, so its parameters are numbers or booleans")
