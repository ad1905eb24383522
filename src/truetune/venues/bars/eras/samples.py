"""A sample is a symbol and a day: the features at its close, and the outcomes that followed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats, Ints
from truetune.core.clock import Window, format_time, parse_time
from truetune.core.errors import InputError
from truetune.learn.calls import Grader
from truetune.learn.examples import Examples
from truetune.venues.bars.data import BarData
from truetune.venues.bars.eras import outcomes
from truetune.venues.bars.eras.settings import EraSettings
from truetune.venues.bars.features.feature import Feature, feature_table

SIZE = "size"
_FEWEST_ROWS = 100


def outcome_of(data: BarData, settings: EraSettings, name: str, horizon: int) -> Floats:
    """For each row of the data. Where a direction is asked for and there is none, it is NaN."""
    if name == SIZE:
        return np.abs(outcomes.returns(data, horizon))
    if name == "barrier":
        values = outcomes.barriers(data, horizon, settings.barrier)
    elif name == "excess":
        values = outcomes.excess_returns(data, horizon, settings.benchmark)
    else:
        values = outcomes.returns(data, horizon)
    return np.where(values == 0, np.nan, values)


@dataclass(frozen=True, eq=False)
class Samples:
    """In time order, so that an era is one run of them."""

    settings: EraSettings
    names: tuple[str, ...]
    features: NDArray[np.float32]
    rows: Ints  # of the data
    periods: Ints
    ends: Ints  # the period in which the longest label is known
    symbols: Ints
    dropped: dict[str, int]

    @classmethod
    def of(cls, data: BarData, features: Sequence[Feature], settings: EraSettings) -> "Samples":
        table, periods = feature_table(data, features), np.concatenate(data.periods)
        symbols = np.repeat(np.arange(len(data.histories)), np.diff(data.offsets))
        keep, dropped = np.ones(len(table), dtype=bool), {}
        for why, bad in {
            "in warm-up": np.arange(len(table)) - data.offsets[symbols] < settings.warmup,
            "outside the universe": ~np.concatenate([history.member for history in data.histories]),
            "as not finite": np.isnan(table @ np.zeros(len(features), np.float32)),
        }.items():
            dropped[why] = int(np.count_nonzero(keep & bad))
            keep &= ~bad
        rows = np.flatnonzero(keep)
        rows = rows[np.argsort(periods[rows], kind="stable")]
        ends, names = outcomes.label_ends(data, settings.longest), tuple(each.name for each in features)
        return cls(
            settings, names, table.take(rows, axis=0), rows, periods[rows], ends[rows], symbols[rows], dropped
        )

    @property
    def nbytes(self) -> int:
        return self.features.nbytes + 4 * self.rows.nbytes

    def dated(self, era: Window) -> Ints:
        return np.arange(*np.searchsorted(self.periods, (era.start, era.stop)))

    def within(self, era: Window) -> Ints:
        """The samples of an era, less those whose longest label crosses its edge."""
        dated = self.dated(era)
        return dated[self.ends[dated] < era.stop]

    def outcome(self, data: BarData, name: str, horizon: int | None = None) -> Floats:
        terms = name, horizon or self.settings.horizon
        key = "outcome", self.settings.barrier, self.settings.benchmark, *terms
        return data.cache.get(key, outcome_of, data, self.settings, *terms)[self.rows]

    def grader(self, data: BarData, era: Window, name: str, horizon: int | None = None) -> Grader:
        """For scores of the samples `within` the era."""
        length = horizon or self.settings.horizon

        def make() -> Grader:
            rows = self.within(era)
            return Grader(self.outcome(data, name, length)[rows], self.periods[rows], length)

        return data.cache.get((self.token, era, name, length), make)

    @cached_property
    def token(self) -> object:
        """Stands for it in a cache without keeping it alive."""
        return object()

    def examples(self, data: BarData, era: Window, name: str) -> Examples:
        """The era's samples, to fit an outcome on. Every symbol weighs the same, however long its history."""
        rows = self.within(era)
        target = self.outcome(data, name)[rows]
        rows, target = rows[~np.isnan(target)], target[~np.isnan(target)]
        if name != SIZE:
            target = (target > 0).astype(np.float64)
        if len(rows) < _FEWEST_ROWS or np.ptp(target) == 0:
            lost = ", ".join(f"{count:,} {why}" for why, count in self.dropped.items() if count)
            raise InputError(
                f"Train has {len(rows):,} samples with an outcome ({name}), too few or too alike to fit on. The data "
                f"starts at {format_time(data.times[0])} and eras.valid is {self.settings.valid}; "
                f"dropped: {lost or 'none'}"
            )
        counts = np.bincount(self.symbols[rows])
        weights = len(rows) / np.count_nonzero(counts) / counts[self.symbols[rows]]
        return Examples(
            self.features.take(rows, axis=0), self.names, target, 0 if name == SIZE else 2, weights
        )


def train_era(data: BarData, settings: EraSettings) -> Window:
    return Window(0, int(np.searchsorted(data.times, parse_time(str(settings.valid)))))
