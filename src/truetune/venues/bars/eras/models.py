"""An era study's dataset, its direction and size models, and their grades."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats, Ints
from truetune.core.cache import StageCache
from truetune.core.clock import Window, format_time, parse_time
from truetune.core.errors import InputError
from truetune.core.space import Params
from truetune.learn.dataset import Dataset, Split
from truetune.learn.forecasts import Forecaster
from truetune.learn.linear import Line
from truetune.learn.scorecard import Estimate, Grader
from truetune.venues.bars.data import BarData
from truetune.venues.bars.eras.settings import EraSettings
from truetune.venues.bars.features.feature import Feature, feature_table
from truetune.venues.bars.features.prices import volatility
from truetune.venues.bars.labels import excess_returns, label_ends, labels_of
from truetune.venues.bars.views import Bars

T = TypeVar("T")

SIZE = "size"
_FEWEST_ROWS = 100


def _outcomes(data: BarData, settings: EraSettings, name: str, horizon: int) -> Floats:
    """For each row of the data. Where a direction is asked for and there is none, it is NaN."""
    if name == "excess":
        values = excess_returns(data, horizon, settings.benchmark)
    elif name == "barrier":  # as wide as the true bars' usual move, even where features are shown noise
        usual = [volatility(Bars(history, data.bar_length, StageCache())) for history in data.histories]
        values = labels_of(data, horizon, settings.barrier * (np.concatenate(usual) * np.sqrt(horizon))).value
    else:
        values = labels_of(data, horizon).value
    return np.abs(values) if name == SIZE else np.where(values == 0, np.nan, values)


@dataclass(frozen=True, eq=False, kw_only=True)
class Samples(Dataset):
    """A symbol and a day each, in time order. `ends` are the longest label's, and each model gives a target."""

    rows: Ints  # of the data
    symbols: Ints
    dropped: dict[str, int]
    token: object = field(default_factory=object)  # stands for it in a cache without keeping it alive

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
        return cls(
            table.take(rows, axis=0),
            tuple(each.name for each in features),
            np.full(len(rows), np.nan),
            starts=periods[rows],
            ends=label_ends(data, settings.longest)[rows],
            rows=rows,
            symbols=symbols[rows],
            dropped=dropped,
        )


def train_era(data: BarData, settings: EraSettings) -> Window:
    return Window(0, int(np.searchsorted(data.times, parse_time(str(settings.valid)))))


@dataclass(frozen=True)
class EraModels:
    """Both are fitted on Train alone."""

    data: BarData
    samples: Samples
    settings: EraSettings
    params: Params
    forecaster: Forecaster

    @property
    def train(self) -> Window:
        return train_era(self.data, self.settings)

    @property
    def target(self) -> str:
        return self.settings.target

    def _once(self, key: tuple[Any, ...], compute: Callable[[], T]) -> T:
        return self.data.cache.get((self.samples.token, *key), compute)

    def penalty(self, outcome: str) -> float:
        return float(self.params["size_penalty" if outcome == SIZE else "penalty"])

    def outcome(self, name: str, horizon: int | None = None) -> Floats:
        terms = name, horizon or self.settings.horizon
        key = "outcome", self.settings.barrier, self.settings.benchmark, *terms
        return self.data.cache.get(key, _outcomes, self.data, self.settings, *terms)[self.samples.rows]

    def grader(self, era: Window, outcome: str, horizon: int | None = None) -> Grader:
        """For scores of the samples `within` the era."""
        length = horizon or self.settings.horizon

        def make() -> Grader:
            rows = self.samples.within(era)
            return Grader(self.outcome(outcome, length)[rows], self.samples.starts[rows], length)

        return self._once(("grader", era, outcome, length), make)

    def _split(self, era: Window, outcome: str) -> Split:
        """Trains on the era. Every symbol weighs the same, however long its history."""
        samples, values = self.samples, self.outcome(outcome)
        rows = samples.within(era)
        rows = rows[~np.isnan(values[rows])]
        target, classes = (values, 0) if outcome == SIZE else ((values > 0).astype(np.float64), 2)
        if len(rows) < _FEWEST_ROWS or np.ptp(target[rows]) == 0:
            lost = ", ".join(f"{count:,} {why}" for why, count in samples.dropped.items() if count)
            raise InputError(
                f"Train has {len(rows):,} samples with an outcome ({outcome}), too few or too alike to fit on. The "
                f"data starts at {format_time(self.data.times[0])} and eras.valid is {self.settings.valid}; "
                f"dropped: {lost or 'none'}"
            )
        counts, weights = np.bincount(samples.symbols[rows]), np.zeros(len(samples))
        weights[rows] = len(rows) / np.count_nonzero(counts) / counts[samples.symbols[rows]]
        return Split(replace(samples, target=target, classes=classes, weights=weights), rows, rows[:0])

    def fitted(self, outcome: str, era: Window | None = None, without: int | None = None) -> Line:
        """On Train unless another era is given, and on every feature but `without`."""
        era = era or self.train
        split = self._once(("split", era, outcome), lambda: self._split(era, outcome))
        return cast(
            Line, self.forecaster.fitted({"penalty": self.penalty(outcome), "without": without}, split)
        )

    def score(self, outcome: str) -> Floats:
        """For every sample: the log odds of a rise, or the expected size."""
        key = "score", outcome, self.penalty(outcome)
        return self._once(key, lambda: self.fitted(outcome).predict(self.samples.features))

    def thresholds(self) -> tuple[float, float]:
        """The scores below and above which it calls: `coverage` of Train, half each way if `centre`."""
        seen, coverage = self.score(self.target)[self.samples.within(self.train)], self.params["coverage"]
        if self.params["centre"]:
            low, high = np.quantile(seen, (coverage / 2, 1 - coverage / 2)).tolist()
            return low, high
        least = float(np.quantile(np.abs(seen), 1 - coverage)) if coverage < 1 else 0.0
        return -least, least

    def sides(self) -> NDArray[np.int8]:
        """Each sample's call: 1, -1, or 0 for none."""

        def calls() -> NDArray[np.int8]:
            (low, high), score = self.thresholds(), self.score(self.target)
            return (score >= high).astype(np.int8) - (score < low).astype(np.int8)

        return self._once(
            ("sides", *(self.params[name] for name in ("penalty", "coverage", "centre"))), calls
        )

    def skill(self, era: Window, outcome: str, score: Any = None) -> Estimate:
        """The AUC for direction or the Spearman correlation for size: of the model, or of any `score`."""
        if score is None:
            key = "skill", era, outcome, self.penalty(outcome)
            return self._once(key, lambda: self.skill(era, outcome, self.score(outcome)))
        grader = self.grader(era, outcome)
        return (grader.spearman if outcome == SIZE else grader.auc)(score[self.samples.within(era)])
