"""Bars as rows to learn from, and the backtest paths that splits lay through them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, Literal

import numpy as np

from truetune.core.arrays import Floats, Ints, Times
from truetune.core.clock import Window
from truetune.core.errors import InputError
from truetune.core.space import Params
from truetune.learn.examples import Examples
from truetune.learn.samples import Sample, Split
from truetune.learn.sequences import Windows
from truetune.learn.splits import CombinatorialPurged, past_only
from truetune.venues.bars.data import BarData
from truetune.venues.bars.features.catalogue import usable
from truetune.venues.bars.features.feature import Feature, feature_table
from truetune.venues.bars.features.prices import log_return, volatility
from truetune.venues.bars.labels import Labels, forward_direction, forward_return, triple_barrier, uniqueness
from truetune.venues.bars.models.settings import Label, LearnSettings

# What a model is given: rows of features, windows of them, or windows of returns with nothing to learn.
Inputs = Literal["rows", "windows", "returns"]
VOLATILITY = Feature("volatility", volatility)
_CLASSES = {"return": 0, "direction": 2, "barrier": 3}
_CHUNK = 2048  # rows that a pretrained model forecasts, and caches, together


@dataclass(frozen=True)
class PathSegment:
    """A run of the sample's rows, and the split whose model forecasts them."""

    split: Split
    start: int
    stop: int

    @classmethod
    def whole(cls, split: Split) -> "PathSegment":
        return cls(split, int(split.test[0]), int(split.test[-1]) + 1)


Path = Sequence[PathSegment]


def thrifty_paths(paths: Sequence[Path], count: int) -> list[Path]:
    """`count` other paths through the same blocks, each laid with as few splits as will do, unused ones first."""
    legs: dict[Split, list[PathSegment]] = {}
    for leg in chain.from_iterable(paths):
        legs.setdefault(leg.split, []).append(leg)
    laid: list[Path] = []
    for _ in range(count):
        used, path = {leg.split for each in laid for leg in each}, dict[int, PathSegment]()
        while len(path) < len(paths[0]):
            worth = {
                split: (sum(leg.start not in path for leg in own), split not in used)
                for split, own in legs.items()
            }
            path = {leg.start: leg for leg in legs[max(worth, key=worth.__getitem__)]} | path
        laid.append([path[start] for start in sorted(path)])
    return laid


@dataclass(frozen=True, eq=False)
class ModelRows:
    """The bars on which a decision is made and every feature has a value, in time order."""

    sample: Sample
    times: Times  # of the periods
    settings: LearnSettings
    learns: bool
    standing: Ints  # for each row of the data, the sample row whose forecast holds there; -1 for none
    widths: Floats | None  # of the barriers, for each row of the data
    blank: Ints  # the periods of the bars that were left out for want of a feature
    nbytes: int
    _current: dict[int, Path] = field(default_factory=dict)

    def share_blank(self, window: Window) -> float:
        lost, kept = (
            np.count_nonzero((each >= window.start) & (each < window.stop))
            for each in (self.blank, self.sample.starts)
        )
        return float(lost / (lost + kept or 1))

    @cached_property
    def past_only(self) -> Path:
        """Each row forecast by a model that was fitted on earlier rows alone."""
        return self._walk_forward(None)

    def kept_current(self, first: int) -> Path:
        """The same with fresher models, for trades from period `first` on."""
        if self.settings.refit or not self.learns:
            return self.past_only
        if first not in self._current:
            self._current[first] = self._walk_forward(int(self.times[max(first - 1, 0)]))
        return self._current[first]

    def _walk_forward(self, since: int | None) -> Path:
        sample, settings = self.sample, self.settings
        if not self.learns:
            chunks = np.split(np.arange(len(sample.starts)), range(_CHUNK, len(sample.starts), _CHUNK))
            return [PathSegment.whole(Split(sample, np.arange(1), chunk)) for chunk in chunks if len(chunk)]
        if len(np.unique(sample.starts)) <= settings.train:
            return []
        starts, ends = self.times[sample.starts], self.times[sample.ends]
        splitter = past_only(
            starts, ends, settings.train, settings.refit, since, settings.gap, settings.rolling
        )
        return [PathSegment.whole(sample.split(*each)) for each in splitter.split()]

    @cached_property
    def searched(self) -> Sequence[Path]:
        """The paths of the study's `splits`, whose models may have seen later rows too."""
        sample, settings = self.sample, self.settings
        if settings.splits == "walk_forward" or not self.learns:
            return [self.past_only]
        embargo = len(np.unique(sample.starts)) // 100 if settings.embargo is None else settings.embargo
        groups, tested = (5, 1) if settings.splits == "purged_kfold" else (6, settings.test_folds)
        groups = settings.folds or groups
        splitter = CombinatorialPurged(groups, tested, embargo, starts=sample.starts, ends=sample.ends)
        splits = [sample.split(*each) for each in splitter.split()]
        edges = np.searchsorted(splitter.blocks(), np.arange(groups + 1)).tolist()
        return [
            [PathSegment(splits[split], edges[block], edges[block + 1]) for block, split in enumerate(path)]
            for path in splitter.paths
        ]


@dataclass(frozen=True, eq=False)
class Dataset:
    """How a study turns bars into `Rows`."""

    settings: LearnSettings
    label: Label
    features: tuple[Feature, ...]
    context: tuple[Feature, ...]  # the meta-model's
    corners: tuple[Params, ...] = ()  # the ends of the space, where the longest warm-up lies

    def tuned(self, data: BarData, params: Params) -> tuple[list[Feature], list[Feature]]:
        features, context = (
            [each.tuned(params) for each in usable(listed, data)] for listed in (self.features, self.context)
        )
        return features, context

    def warm(self, data: BarData) -> tuple[int, str]:
        """The first period in which every feature can have a value, whatever the trial; and the slowest one."""
        return data.cache.get((self, "warm"), self._warm, data)

    def _warm(self, data: BarData) -> tuple[int, str]:
        needed = {
            repr(each): each for params in self.corners for part in self.tuned(data, params) for each in part
        }
        periods = np.concatenate(data.periods)
        return max(
            (int(periods[~np.isnan(each.values(data))].min(initial=len(data.times))), each.name)
            for each in (VOLATILITY, *needed.values())
        )

    def rows(self, data: BarData, params: Params, inputs: Inputs) -> ModelRows:
        """`params` must hold only the features' and the label's, so that other changes reuse the rows."""
        return data.cache.get((self, repr(params), inputs), self._rows, data, params, inputs)

    def _rows(self, data: BarData, params: Params, inputs: Inputs) -> ModelRows:
        features, context = self.tuned(data, params)
        if not features:
            raise InputError("learn.features: the data lacks what they all need; name others")
        table, beside = feature_table(data, features), feature_table(data, context)
        move = VOLATILITY.values(data) * np.sqrt(params["horizon"])  # a usual one, over the label
        widths = np.nan_to_num(move * params["barrier"]) if self.label == "barrier" else None
        periods, every = np.concatenate(data.periods), self.settings.every
        due = (periods >= self.warm(data)[0]) & (periods % every == 0)
        due &= np.concatenate([history.member for history in data.histories])
        deciding = due & (move > 0) & ~(np.isnan(table).any(axis=1) | np.isnan(beside).any(axis=1))
        rows = np.flatnonzero(deciding)
        firsts = np.repeat(data.offsets[:-1], np.diff(data.offsets))
        labels = self._labels(data, params["horizon"], widths)
        rows = rows[np.argsort(periods[rows], kind="stable")]

        value, classes, weights = labels.value[rows], _CLASSES[self.label], None
        target = (value + 1) * (classes - 1) / 2 if classes else value / move[rows]
        if widths is not None:  # labels of one length overlap alike, and need no weights
            ends = np.maximum(labels.end[rows], rows)
            weights = uniqueness(rows, ends) * (params["horizon"] // every + 1)
        names = tuple(each.name for each in features)
        if inputs == "returns":
            table, names = feature_table(data, [Feature("log_return", log_return)]), ("log_return",)
            target, classes, weights = np.full(len(rows), np.nan), 0, None
        shown: Any = table[rows] if inputs == "rows" else Windows(table, firsts[rows], rows)
        examples = Examples(shown, names, target, classes, weights)
        sample = Sample(
            examples, periods[rows], periods[labels.end[rows]], labels.returns[rows], beside[rows]
        )

        standing = np.full(len(periods), -1)
        standing[rows] = np.arange(len(rows))
        if widths is None:  # a position is kept until the next decision, where a barrier trade ends itself
            latest = np.maximum.accumulate(np.where(deciding, np.arange(len(periods)), 0))
            kept = (latest >= firsts) & (periods - periods[latest] < every)
            standing = np.where(kept, standing[latest], -1)
        return ModelRows(
            sample,
            data.times,
            self.settings,
            inputs != "returns",
            standing,
            widths,
            periods[due & ~deciding],
            2 * table.nbytes,
        )

    def _labels(self, data: BarData, horizon: int, widths: Floats | None) -> Labels:
        """For all the rows of the data, from the true prices even where the features see noise."""
        parts = []
        for history, first, stop in zip(data.histories, data.offsets, data.offsets[1:], strict=False):
            if widths is not None:
                own = triple_barrier(history, horizon, widths[first:stop])
            else:
                own = (forward_return if self.label == "return" else forward_direction)(history, horizon)
            parts.append(replace(own, end=own.end + first))
        return Labels(
            *(np.concatenate(column) for column in zip(*(vars(own).values() for own in parts), strict=True))
        )
