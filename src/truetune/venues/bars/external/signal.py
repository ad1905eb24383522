"""An outside backtest as a signal: it is run on each symbol, and its outcomes are the orders."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.clock import Window
from truetune.core.errors import StrategyError
from truetune.core.ledger import Decisions, Ledger
from truetune.core.metrics import rate_per_period
from truetune.core.protocols import LeakyFeature, Pick, Signal
from truetune.core.report_items import ReportItem
from truetune.core.space import Params, Space
from truetune.core.strategy import Strategy
from truetune.venues.bars.data import BarData
from truetune.venues.bars.external.look_ahead import look_ahead
from truetune.venues.bars.external.made_up import random_walk, with_flat_bars
from truetune.venues.bars.external.manner import Manner
from truetune.venues.bars.external.outcome import Outcome, Run, moves_of
from truetune.venues.bars.external.remarks import (
    NOT_MARKED,
    gap_gains,
    on_cancelled_orders,
    on_close_fills,
    on_lacking_costs,
)
from truetune.venues.bars.external.running import Runner
from truetune.venues.bars.external.simulator import ExternalSimulator, Outcomes, by_symbol, decided
from truetune.venues.bars.history import History
from truetune.venues.bars.leaky_features import column_names, columns_read, foresight_on_a_copy, leaky_columns
from truetune.venues.bars.reliance import leaky_price_levels, refuse_missing_volume

ExternalStrategy = Strategy[BarData, Outcomes]

_WALKS = 2  # on which a warm-up that is not told is looked for, beside the real prices


@dataclass(eq=False)
class ExternalSignal(Signal[BarData, Outcomes]):
    run: Runner
    space: Space
    warmup: int | None
    risk_free: float
    lacking_cost: float | None  # a side, if it proves to charge none. None where the study has set the costs
    may_fill_at_the_close: bool

    usual_trials = 100

    def orders(self, data: BarData, params: Params, window: Window | None) -> Outcomes:
        ahead = max(window.stop - len(data.times), 0) if window else 0
        if ahead:
            return [self.run(with_flat_bars(history, ahead), params) for history in data.histories]
        if data.noisy is None:
            return [self.run(history, params) for history in data.histories]
        pairs = zip(data.noisy, data.histories, strict=True)
        return [_filled_on(met, seen, self.run(seen, params)) for seen, met in pairs]

    def first_period(self, data: BarData) -> int:
        """After the longest warm-up at the ends of the ranges, so that no parameter moves the scored dates."""

        def at_corners(each: BarData) -> Floats:
            return np.array([outcome.returns for _, outcome in self._at_corners(each.histories[0])])

        refuse_missing_volume(data, at_corners, "the backtest", sees_all=False)
        if self.warmup is not None:
            return self.warmup
        oldest = min((each for each in data.histories if len(each.time)), key=lambda each: each.time[0])
        longest = max((self._warm_up(oldest, *each) for each in self._at_corners(oldest)), default=0)
        return min(int(np.searchsorted(data.times, oldest.time[longest])), len(data.times) // 3)

    def _at_corners(self, history: History) -> Iterator[tuple[Params, Outcome]]:
        ends = [*self.space.corners(), *filter(None, [self.space.untuned])]
        for params in (each for at, each in enumerate(ends) if each not in ends[:at]):
            with suppress(StrategyError):
                yield params, self.run(history, params)

    def _warm_up(self, history: History, params: Params, real: Outcome) -> int:
        """A comparison turns an indicator's NaN into a flat position. Then it is warm by the soonest that it acts."""
        if real.warm_up > 2 or not len(real.changes):
            return min(real.warm_up, len(history.time) - 1)
        soonest = int(real.changes[0])
        for number in range(_WALKS):
            with suppress(StrategyError):
                walk = random_walk(history.rows(slice(soonest + 1)), number)
                soonest = int(self.run(walk, params).changes.min(initial=soonest))
        return soonest

    def _sample(self, data: BarData, pick: Pick) -> tuple[Run, History, Outcome]:
        """The same code runs on every symbol, so how it is written is learnt from the one that it trades most."""
        pairs = zip(data.histories, self.orders(data, pick[0], None), strict=True)
        busiest = max(pairs, key=lambda pair: (len(pair[1].changes), np.count_nonzero(pair[1].returns)))
        return partial(self.run, params=pick[0]), *busiest

    def review(
        self, strategy: ExternalStrategy, data: BarData, pick: Pick, window: Window, ledger: Ledger
    ) -> Ledger:
        if not ledger.returns.any():
            return ledger
        outcomes = strategy.orders(data, pick, window)
        manner, remarks = Manner.of(*self._sample(data, pick)), []
        if not manner.is_marked_to_market:
            remarks.append(NOT_MARKED)
        if self.lacking_cost is not None and not manner.cost:
            so_far = strategy.simulator.ledger(data, outcomes, Window(0, window.stop))
            remarks.append(on_lacking_costs(ledger, so_far, self.lacking_cost))
        if manner.fills_at_the_close and manner.has_gaps and not self.may_fill_at_the_close:
            book = cast(ExternalSimulator, strategy.simulator).book(data, outcomes, window)
            gains = [slot.part(gap_gains(slot.history, slot.outcome)) for slot in book.slots]
            remarks.append(on_close_fills(ledger, book.summed(gains)))
        if cancelled := sum(outcome.cancelled for outcome in outcomes):
            remarks.append(on_cancelled_orders(cancelled))
        notes = (*ledger.notes, *(each.text for each in remarks if not each.check))
        return replace(
            ledger, notes=notes, objections={each.check: each.text for each in remarks if each.check}
        )

    def report_items(
        self, strategy: ExternalStrategy, data: BarData, pick: Pick, windows: Mapping[str, Window]
    ) -> list[ReportItem]:
        return [Manner.of(*self._sample(data.up_to([*windows.values()][-1].stop), pick)).table()]

    def look_ahead(self, strategy: ExternalStrategy, data: BarData, pick: Pick) -> list[str]:
        rate = max(rate_per_period(self.risk_free, data.periods_per_year), 0)
        return look_ahead(*self._sample(data, pick), rate)

    def leaky_features(self, strategy: ExternalStrategy, data: BarData, pick: Pick) -> list[LeakyFeature]:
        def wanted(each: BarData) -> Decisions:
            outcomes = strategy.orders(each, pick, None)
            return by_symbol(each, (decided(outcome, len(outcome.returns)) for outcome in outcomes))

        return [
            *leaky_columns(data, partial(strategy.decisions, pick=pick)),
            # Sides alone, since whole units make every size depend a little on the price.
            *leaky_price_levels(data, lambda each: np.sign(wanted(each).value)),
            *foresight_on_a_copy(data, wanted),
        ]

    def supplied_columns(self, strategy: ExternalStrategy, data: BarData, pick: Pick) -> list[str]:
        return columns_read(data, partial(strategy.decisions, pick=pick), column_names(data), exactly=True)


def _filled_on(met: History, seen: History, outcome: Outcome) -> Outcome:
    """It decided on the prices that it has `seen`, and its positions have `met` others."""
    difference = moves_of(met, outcome.basis) - moves_of(seen, outcome.basis)
    return replace(outcome, returns=outcome.returns + outcome.held * difference, fills=None)
