"""Option strategies, with an entry filter, as a signal."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import cast

import numpy as np

from truetune.core.clock import Window
from truetune.core.protocols import LeakyFeature, Pick, Signal
from truetune.core.report_items import ReportItem, Table
from truetune.core.space import Params
from truetune.core.strategy import Strategy
from truetune.venues.bars.leaky_features import column_names, columns_read, leaky_columns
from truetune.venues.options import report
from truetune.venues.options.broker import OptionOrders
from truetune.venues.options.contest import Contest
from truetune.venues.options.data import OptionData
from truetune.venues.options.entry_filter import EntryFilter
from truetune.venues.options.rules import Lineup, exits_in
from truetune.venues.options.settings import OptionSettings
from truetune.venues.options.simulator import OptionSimulator
from truetune.venues.options.volatility import IV, LISTED, OUR_COLUMNS, TRACKING

OptionStrategy = Strategy[OptionData, OptionOrders]


class OptionSignal(Signal[OptionData, OptionOrders]):
    """A model behind the entry filter is fitted once for all trials, so the search is repeated as for any rule."""

    def __init__(
        self, lineup: Lineup, entry_filter: EntryFilter | None, settings: OptionSettings, seed: int
    ) -> None:
        self.lineup, self.space = lineup, lineup.space
        self.entry_filter, self.settings, self.seed = entry_filter, settings, seed
        for params in self.space.corners():
            exits_in(lineup.chosen(params)[1])

    def first_period(self, data: OptionData) -> int:
        """The first on which an order can fill: there is a price, and any trial's signal has a value."""
        if self.settings.warmup is not None:
            return self.settings.warmup
        real = data.original or data  # a copy warms up as the real data does, and would need fits to show it
        return real.cache.get((self, "first period"), self._first_period, real)

    def _first_period(self, data: OptionData) -> int:
        series = [] if data.chains else [np.concatenate([history.extras[IV] for history in data.histories])]
        if self.entry_filter:
            series += [self.entry_filter.values(data, params) for params in self.space.corners()]
        periods = np.concatenate(data.periods)
        known = (int(periods[np.isfinite(each)].min(initial=len(data.times))) for each in series)
        return max(max(known, default=0) + 1, data.first_quoted)

    def orders(self, data: OptionData, params: Params, window: Window | None) -> OptionOrders:
        """Where the window starts after the search's, a model is kept current."""
        rule, own = self.lineup.chosen(params)
        orders = rule.orders(data, own, repr(params))
        if self.entry_filter:
            first = 0 if window is None else window.start
            is_later = (
                self.settings.options.model is not None and first > 0 and first > self.first_period(data)
            )
            barred = ~self.entry_filter.allows(data, params, int(data.times[first - 1]) if is_later else None)
            for symbol, each in orders.wishes.items():
                np.putmask(each.choice, barred[data.offsets[symbol] : data.offsets[symbol + 1]], -1)
        return orders

    def leaky_features(self, strategy: OptionStrategy, data: OptionData, pick: Pick) -> list[LeakyFeature]:
        found = leaky_columns(data, partial(strategy.decisions, pick=pick))
        return [each for each in found if each.used or each.column not in (LISTED, TRACKING)]

    def supplied_columns(self, strategy: OptionStrategy, data: OptionData, pick: Pick) -> list[str]:
        names = [name for name in column_names(data) if name not in OUR_COLUMNS]
        return columns_read(data, partial(strategy.decisions, pick=pick), names, exactly=True)

    def report_items(
        self, strategy: OptionStrategy, data: OptionData, pick: Pick, windows: Mapping[str, Window]
    ) -> list[ReportItem]:
        tables: list[ReportItem] = []
        for level, shaken in self._shaken(data.up_to(max(window.stop for window in windows.values()))):
            trades = {
                name: _beside_always(strategy, shaken, pick[0], window) for name, window in windows.items()
            }
            tables.append(report.with_noise(report.by_era(trades, self.settings.options.eras), level))
        return tables

    def compared(
        self, strategy: OptionStrategy, data: OptionData, window: Window, ranked: Iterable[Params]
    ) -> list[ReportItem]:
        if not isinstance(contest := self.lineup, Contest):
            return []
        trials: dict[str, list[Params]] = {}
        for params in ranked:
            trials.setdefault(contest.label(params), []).append(params)

        def tables(seen: OptionData) -> list[Table]:
            rivals = {
                label: (len(own), contest.in_words(own[0]), _beside_always(strategy, seen, own[0], window))
                for label, own in trials.items()
            }
            return report.compared(rivals, self.settings.options.eras) if rivals else []

        noisy = [
            report.with_noise(each, level) for level, shaken in self._shaken(data) for each in tables(shaken)
        ]
        return [*tables(data), *noisy]

    def _shaken(self, data: OptionData) -> Iterator[tuple[float, OptionData]]:
        return ((level, data.shaken(level, self.seed)) for level in self.settings.options.noise)


def _beside_always(
    strategy: OptionStrategy, data: OptionData, params: Params, window: Window
) -> report.Beside:
    orders = strategy.orders(data, [params], window)
    return cast(OptionSimulator, strategy.simulator).beside_always(data, orders, window)
