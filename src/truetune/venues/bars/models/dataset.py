"""Bars as rows to learn from, and the backtest paths that splits lay through them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from truetune.core.arrays import Floats, Ints, Times
from truetune.core.clock import Window
from truetune.core.errors import InputError
from truetune.core.space import Params
from truetune.learn.dataset import Dataset, Path, Segment, Split
from truetune.learn.sequences import Windows
from truetune.venues.bars.data import BarData
from truetune.venues.bars.features.catalogue import usable
from truetune.venues.bars.features.feature import Feature, feature_names, feature_table
from truetune.venues.bars.features.prices import log_return, volatility
from truetune.venues.bars.labels import Labels, labels_of, uniqueness
from truetune.venues.bars.models.own_label import OwnLabel
from truetune.venues.bars.models.settings import Label, LearnSettings

# What a model is given: rows of features, windows of them, or windows of returns with nothing to learn.
Inputs = Literal["rows", "windows", "returns"]
VOLATILITY = Feature("volatility", volatility)
_CLASSES = {"return": 0, "direction": 2, "barrier": 3}
_CHUNK = 2048  # rows that a pretrained model forecasts, and caches, together


@dataclass(frozen=True, eq=False)
class ModelRows:
    """The bars on which a decision is made and every feature has a value, in time order."""

    dataset: Dataset
    times: Times  # of the periods
    settings: LearnSettings
    learns: bool
    rows: Ints  # of the data, for each of the dataset's
    standing: Ints  # for each row of the data, the dataset's row whose forecast holds there; -1 for none
    widths: Floats | None  # of the barriers, for each row of the data
    blank: Ints  # the periods of the bars that were left out for want of a feature
    nbytes: int
    _current: dict[int, Path] = field(default_factory=dict)

    def share_blank(self, window: Window) -> float:
        lost, kept = (
            np.count_nonzero((each >= window.start) & (each < window.stop))
            for each in (self.blank, self.dataset.starts)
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
        dataset, settings = self.dataset, self.settings
        if self.learns:
            splits = dataset.walk_forward(
                self.times, settings.train, settings.refit, since, gap=settings.gap, rolling=settings.rolling
            )
        else:
            chunks = np.split(np.arange(len(dataset)), range(_CHUNK, len(dataset), _CHUNK))
            splits = [Split(dataset, chunk[:0], chunk) for chunk in chunks if len(chunk)]
        return [Segment(each, int(each.test[0]), int(each.test[-1]) + 1) for each in splits]

    @cached_property
    def searched(self) -> Sequence[Path]:
        """The paths of the study's `splits`, whose models may have seen later rows too."""
        settings = self.settings
        if settings.splits == "walk_forward":
            return [self.past_only]
        groups, tested = (5, 1) if settings.splits == "purged_kfold" else (6, settings.test_folds)
        return self._purged(settings.folds or groups, tested)

    @cached_property
    def evaluated(self) -> Sequence[Path]:
        """The combinatorial paths that grade a winner."""
        return self._purged(self.settings.evaluation_folds or 6, self.settings.test_folds)

    def _purged(self, groups: int, tested: int) -> Sequence[Path]:
        if not self.learns:
            return [self.past_only]
        dataset, embargo = self.dataset, self.settings.embargo
        usual = len(np.unique(dataset.starts)) // 100
        return dataset.purged_paths(groups, tested, usual if embargo is None else embargo)

    def final(self) -> Split:
        """Every row that a model would learn from today."""
        dataset, every = self.dataset, np.arange(len(self.dataset))
        if not self.learns:
            return Split(dataset, every[:0], every[:0])
        labelled = np.unique(dataset.starts[~np.isnan(dataset.target)])
        oldest = labelled[-self.settings.train :][0] if self.settings.rolling else 0
        return dataset.split(every[dataset.starts >= oldest], every[:0])


@dataclass(frozen=True, eq=False)
class RowMaker:
    """How a study turns bars into `ModelRows`."""

    settings: LearnSettings
    label: Label | OwnLabel
    features: tuple[Feature, ...]
    context: tuple[Feature, ...]  # the meta-model's
    corners: tuple[Params, ...] = ()  # the ends of the space, where the longest warm-up lies

    @property
    def label_function(self) -> tuple[Feature, ...]:
        """The user's, if there is one. Its settings are tuned as a feature's are."""
        return (self.label.source,) if isinstance(self.label, OwnLabel) and not self.label.column else ()

    def tuned(self, data: BarData, params: Params) -> tuple[list[Feature], list[Feature]]:
        features = [each.tuned(params) for each in usable(self.features, data)]
        return features, [each.tuned(params) for each in usable(self.context, data)]

    def warm(self, data: BarData) -> tuple[int, str]:
        """The first period in which every feature can have a value, whatever the trial; and the slowest one."""
        return data.cache.get((self, "warm"), self._warm, data)

    def _warm(self, data: BarData) -> tuple[int, str]:
        needed = {
            repr(each): each for params in self.corners for part in self.tuned(data, params) for each in part
        }
        periods = np.concatenate(data.periods)
        return max(
            (int(periods[~np.isnan(values)].min(initial=len(data.times))), name)
            for each in (VOLATILITY, *needed.values())
            for name, values in each.columns(data).items()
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
        rows = rows[np.argsort(periods[rows], kind="stable")]
        firsts = np.repeat(data.offsets[:-1], np.diff(data.offsets))
        labels = labels_of(data, params["horizon"], widths)
        if isinstance(self.label, OwnLabel):
            labels = self.label.in_place_of(labels, data, params)
        target, classes = self._target(labels, rows, move)
        weights = None  # labels of one length overlap alike, and need none
        if widths is not None:
            ends = np.maximum(labels.end[rows], rows)
            weights = uniqueness(rows, ends) * (params["horizon"] // every + 1)
        names = feature_names(data, features)
        if inputs == "returns":
            table, names = feature_table(data, [Feature("log_return", log_return)]), ("log_return",)
            target, classes, weights = np.full(len(rows), np.nan), 0, None
        shown: Any = table[rows] if inputs == "rows" else Windows(table, firsts[rows], rows)
        dataset = Dataset(
            shown,
            names,
            target,
            classes,
            weights,
            returns=labels.returns[rows],
            context=beside[rows],
            standardised=classes > 0 or not isinstance(self.label, OwnLabel),
            starts=periods[rows],
            ends=periods[labels.end[rows]],
        )

        standing = np.full(len(periods), -1)
        standing[rows] = np.arange(len(rows))
        if widths is None:  # a position is kept until the next decision, where a barrier trade ends itself
            latest = np.maximum.accumulate(np.where(deciding, np.arange(len(periods)), 0))
            kept = (latest >= firsts) & (periods - periods[latest] < every)
            standing = np.where(kept, standing[latest], -1)
        learns, blank = inputs != "returns", periods[due & ~deciding]
        return ModelRows(
            dataset, data.times, self.settings, learns, rows, standing, widths, blank, 2 * table.nbytes
        )

    def _target(self, labels: Labels, rows: Ints, usual_move: Floats) -> tuple[Floats, int]:
        """What to learn on these rows, and its number of classes."""
        if isinstance(self.label, OwnLabel):
            return self.label.as_target(labels.value[rows])
        value, classes = (
            (labels.directions() if self.label == "direction" else labels).value[rows],
            _CLASSES[self.label],
        )
        return (value + 1) * (classes - 1) / 2 if classes else value / usual_move[rows], classes
