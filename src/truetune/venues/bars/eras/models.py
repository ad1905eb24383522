"""An era study's direction and size models, and their grades."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar, cast
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats, Ints
from truetune.core.cache import StageCache
from truetune.core.clock import Window, format_time, parse_time
from truetune.core.errors import InputError
from truetune.core.space import Params
from truetune.learn.dataset import Examples, Split
from truetune.learn.forecasts import Forecaster
from truetune.learn.lines import Line, without_each_feature
from truetune.learn.ranks import centred_ranks, near_ranks
from truetune.learn.scorecard import Estimate, Grader, Ranking
from truetune.venues.bars.data import BarData
from truetune.venues.bars.eras.samples import Samples
from truetune.venues.bars.eras.settings import EraSettings
from truetune.venues.bars.features.prices import volatility
from truetune.venues.bars.labels import excess_returns, forward_return, labels_of
from truetune.venues.bars.views import Bars

T = TypeVar("T")

SIZE = "size"
_FEWEST_ROWS = 100


def _outcomes(data: BarData, settings: EraSettings, name: str, horizon: int) -> Floats:
    """For each row of the data."""
    if name == "excess":
        return excess_returns(data, horizon, settings.benchmark)
    if name == "barrier":  # as wide as the true bars' usual move, even where features are shown noise
        usual = [volatility(Bars(history, data.bar_length, StageCache())) for history in data.histories]
        return labels_of(data, horizon, settings.barrier * (np.concatenate(usual) * np.sqrt(horizon))).value
    return np.concatenate([forward_return(history, horizon).value for history in data.histories])


@dataclass(frozen=True, eq=False)
class _Unshared(Split):
    """No other data has these rows, so they are not worth a digest. Its `token` names them."""

    @cached_property
    def train_key(self) -> str:
        return str(self.token)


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
    features: tuple[str, ...]  # the direction model's, by name
    size_features: tuple[str, ...]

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

    def inputs(self, outcome: str) -> Examples:
        """The samples with only the columns that the outcome's model takes."""
        samples, wanted = self.samples, self.size_features if outcome == SIZE else self.features
        columns = [at for name in wanted for at, source in enumerate(samples.sources) if source == name]
        if columns == list(range(len(samples.names))):
            return samples
        if not columns:
            raise InputError("the data lacks what all the features of one model need; name others")
        names = tuple(samples.names[at] for at in columns)
        return self._once(
            ("inputs", names), lambda: Examples(samples.features.take(columns, 1), names, samples.target)
        )

    def within(self, era: Window) -> Ints:
        return self._once(("within", era), lambda: self.samples.within(era))

    def outcome(self, name: str, horizon: int | None = None, era: Window | None = None) -> Floats:
        """For the samples `within` the era, or all of them. Where a direction is asked for and there is none, NaN."""
        terms = "return" if name == SIZE else name, horizon or self.settings.horizon
        key = "outcome", self.settings.barrier, self.settings.benchmark, *terms
        rows = self.samples.rows if era is None else self.samples.rows[self.within(era)]
        values = self.data.cache.get(key, _outcomes, self.data, self.settings, *terms)[rows]
        return np.abs(values) if name == SIZE else np.where(values == 0, np.nan, values)

    def grader(self, era: Window, outcome: str, horizon: int | None = None) -> Grader:
        """For scores of the samples `within` the era. Only those of the models' own outcomes are kept."""
        length = horizon or self.settings.horizon

        def make() -> Grader:
            return Grader(self.outcome(outcome, length, era), self.samples.starts[self.within(era)], length)

        is_own = length == self.settings.horizon and outcome in (self.target, SIZE)
        return self._once(("grader", era, outcome), make) if is_own else make()

    def _split(self, era: Window, outcome: str) -> Split:
        """Trains on the era. Every symbol weighs the same, however long its history."""
        samples, values = self.samples, self.outcome(outcome, era=era)
        rows, values = self.within(era)[~np.isnan(values)], values[~np.isnan(values)]
        if outcome != SIZE:
            values = (values > 0).astype(np.float64)
        if len(rows) < _FEWEST_ROWS or np.ptp(values) == 0:
            lost = ", ".join(f"{count:,} {why}" for why, count in samples.dropped.items() if count)
            raise InputError(
                f"Train has {len(rows):,} samples with an outcome ({outcome}), too few or too alike to fit on. The "
                f"data starts at {format_time(self.data.times[0])} and eras.valid is {self.settings.valid}; "
                f"dropped: {lost or 'none'}"
            )
        counts, (target, weights) = np.bincount(symbols := samples.symbols[rows]), np.zeros((2, rows[-1] + 1))
        target[rows], weights[rows] = values, len(rows) / np.count_nonzero(counts) / counts[symbols]
        own, classes = self.inputs(outcome), 0 if outcome == SIZE else 2
        dataset = replace(
            samples, features=own.features, names=own.names, target=target, classes=classes, weights=weights
        )
        return _Unshared(dataset, rows, rows[:0], token=self._once(("split", era, outcome), uuid4))

    def fitted(self, outcome: str, era: Window | None = None) -> Line:
        """On Train unless another era is given."""
        params, era = {"penalty": self.penalty(outcome)}, era or self.train
        key = "line", era, outcome, self.penalty(outcome)
        return cast(Line, self._once(key, lambda: self.forecaster.fitted(params, self._split(era, outcome))))

    def ablated(self, outcome: str) -> list[Line]:
        """Fitted without each of its inputs in turn."""
        split = self._split(self.train, outcome)
        return without_each_feature(
            self.fitted(outcome), split.dataset.take(split.train), self.penalty(outcome)
        )

    def score(self, outcome: str, era: Window | None = None, line: Line | None = None) -> Floats:
        """The log odds of a rise, or the expected size: for the samples `within` the era, or all of them."""
        own, table = line or self.fitted(outcome), self.inputs(outcome).features
        if era is None:
            return own.predict(table)
        rows = self.within(era)
        first, stop = (rows[0], rows[-1] + 1) if len(rows) else (0, 0)
        scores = own.predict(table[first:stop])
        return scores if len(scores) == len(rows) else scores[rows - first]

    def thresholds(self) -> tuple[float, float]:
        """The scores below and above which it calls: `coverage` of Train, half each way if `centre`."""
        coverage, centre = self.params["coverage"], self.params["centre"]

        def in_order() -> Floats:
            seen = self.score(self.target, self.train)
            return np.sort(seen if centre else np.abs(seen))

        seen = self._once(("sorted scores", self.penalty(self.target), centre), in_order)
        if centre:
            return _quantile(seen, coverage / 2), _quantile(seen, 1 - coverage / 2)
        least = _quantile(seen, 1 - coverage) if coverage < 1 else 0.0
        return -least, least

    @property
    def _calling(self) -> tuple[Any, ...]:
        return tuple(self.params[name] for name in ("penalty", "coverage", "centre"))

    def sides(self) -> NDArray[np.int8]:
        """Each sample's call."""
        return self._once(
            ("sides", *self._calling), lambda: calls(self.score(self.target), *self.thresholds())
        )

    def card(self, era: Window, grader: Grader | None = None) -> dict[str, Estimate]:
        """The calls against their own outcome, or another grader's."""
        if grader:
            return grader.calls(self.sides()[self.within(era)])
        return self._once(
            ("card", era, *self._calling), lambda: self.card(era, self.grader(era, self.target))
        )

    def skill(self, era: Window, outcome: str) -> Estimate:
        """The model's AUC for direction, or its Spearman correlation for size."""
        key = "skill", era, outcome, self.penalty(outcome)
        return self._once(key, lambda: self.skill_of(self.score(outcome, era), era, outcome, centred_ranks))

    def skill_of(
        self, score: NDArray[Any], era: Window, outcome: str, ranks: Ranking = near_ranks
    ) -> Estimate:
        """The same of any score of the samples `within` the era."""
        grader = self.grader(era, outcome)
        return (grader.spearman if outcome == SIZE else grader.auc)(score, ranks)


def calls(score: Floats, low: float, high: float) -> NDArray[np.int8]:
    """1, -1, or 0 for none."""
    return (score >= high).astype(np.int8) - (score < low).astype(np.int8)


def _quantile(in_order: Floats, share: float) -> float:
    below, beyond = divmod(share * (len(in_order) - 1), 1)
    return float(np.quantile(in_order[int(below) : int(below) + 2], beyond))
