"""What a model learns from in any venue, and the splits that it is fitted and graded on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats, Ints, Times
from truetune.core.clock import Window
from truetune.core.digest import digest
from truetune.learn.splits import CombinatorialPurged, KeptCurrent, PurgedKFold, WalkForward, known_before

_GROWTH = 0.25  # of the history, which brings a new fit unless the study says otherwise
_VALID_SHARE = 0.2  # of the training rows: the latest, which decide when boosting stops
_INNER_SPLITS = 3


@dataclass(frozen=True, eq=False)
class Examples:
    """Rows of features with what followed them, as a model is given them. A blank feature is NaN."""

    features: NDArray[Any]
    names: tuple[str, ...]
    target: Floats  # a number, or a class from 0 for short up; NaN where it is not known
    classes: int = 0  # how many; 0 for regression
    weights: Floats | None = None

    def __len__(self) -> int:
        return len(self.target)

    def take(self, rows: Ints) -> "Examples":
        weights = None if self.weights is None else self.weights[rows]
        return Examples(
            self.features.take(rows, axis=0), self.names, self.target[rows], self.classes, weights
        )

    def digest(self) -> str:
        return digest(self.features, self.names, self.target, self.classes, self.weights)


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset(Examples):
    """Examples in time."""

    starts: Ints  # the period in which each row is decided
    ends: Ints  # the period in which its label becomes known
    returns: Floats = field(default_factory=lambda: np.empty(0))  # of a long position held over the label
    context: NDArray[Any] = field(default_factory=lambda: np.empty(0))  # a meta-model's own features
    standardised: bool = True  # False for a number to predict that comes in the user's own units

    def split(self, train: Ints, test: Ints) -> "Split":
        return Split(self, train[~np.isnan(self.target[train])], test)

    def dated(self, window: Window) -> Ints:
        """The rows that are decided in `window`, of rows in time order."""
        return np.arange(*np.searchsorted(self.starts, (window.start, window.stop)))

    def within(self, window: Window) -> Ints:
        """Those of them whose labels do not cross its end."""
        dated = self.dated(window)
        return dated[known_before(self.ends[dated], window.stop)]

    def walk_forward(
        self, times: Times, train: int, refit: float | None, since: int | None, **more: Any
    ) -> list["Split"]:
        """The splits that a model trades on. With no `refit`, it is kept current from the time `since` on."""
        if len(np.unique(self.starts)) <= train:
            return []
        more |= {"starts": times[self.starts], "ends": times[self.ends]}
        if refit is None and since is not None:
            splitter: WalkForward = KeptCurrent(train, _GROWTH, since=since, **more)
        else:
            splitter = WalkForward(train, refit or _GROWTH, **more)
        return [self.split(*each) for each in splitter.split()]

    def purged_paths(self, groups: int, tested: int, embargo: int) -> list["Path"]:
        """The paths of combinatorial splits through rows in time order. Their models see later rows too."""
        splitter = CombinatorialPurged(groups, tested, embargo, starts=self.starts, ends=self.ends)
        splits = [self.split(*each) for each in splitter.split()]
        edges = np.searchsorted(splitter.blocks(), np.arange(groups + 1)).tolist()
        return [
            [Segment(splits[split], edges[block], edges[block + 1]) for block, split in enumerate(path)]
            for path in splitter.paths
        ]

    @cached_property
    def stages(self) -> tuple["Dataset", ...]:
        """Three classes as two questions: is it long, and if not, is it short?"""
        target = self.target
        answers = np.where(np.isnan(target), np.nan, target == 2), np.where(target < 2, target == 0, np.nan)
        return tuple(replace(self, target=each, classes=2) for each in answers)


@dataclass(frozen=True, eq=False)
class Split:
    """Rows to fit on and rows to predict. Keep a split between trials: it remembers its keys and its parts.

    The keys are digests of the rows' contents, so a cut or a copy of the data reuses every fit that it
    leaves unchanged, and no other. Everything that is chosen for the test rows is chosen from parts of `train`.
    """

    dataset: Dataset
    train: Ints
    test: Ints
    valid: Ints | None = None  # known as early as `train` but apart from it, for early stopping
    token: object = field(default_factory=object)  # stands for it in a cache without keeping its rows alive

    @cached_property
    def train_key(self) -> str:
        parts = [self.train] if self.valid is None else [self.train, self.valid]
        return digest(*(self.dataset.take(rows).digest() for rows in parts))

    @cached_property
    def test_key(self) -> str:
        return digest(self.dataset.features[self.test])

    @cached_property
    def unit(self) -> float:
        """The usual size of the number to predict, by the training rows."""
        if self.dataset.standardised or not len(self.train):
            return 1.0
        return float(np.sqrt(np.mean(self.dataset.target[self.train] ** 2))) or 1.0

    @cached_property
    def stopping(self) -> "Split":
        """With the latest training rows set aside, and purged, for early stopping."""
        starts, ends = self.dataset.starts[self.train], self.dataset.ends[self.train]
        edge = starts[int(len(starts) * (1 - _VALID_SHARE))] if len(starts) else 0
        return Split(
            self.dataset, self.train[known_before(ends, edge)], self.test, self.train[starts >= edge]
        )

    @cached_property
    def inner(self) -> tuple["Split", ...]:
        """Purged splits of the training rows alone, which test each of them once."""
        starts, ends = self.dataset.starts[self.train], self.dataset.ends[self.train]
        parts = PurgedKFold(_INNER_SPLITS, starts=starts, ends=ends).split()
        return tuple(Split(self.dataset, self.train[train], self.train[test]) for train, test in parts)

    @cached_property
    def stages(self) -> tuple["Split", ...]:
        return tuple(each.split(self.train, self.test) for each in self.dataset.stages)


class Segment(NamedTuple):
    """A run of a dataset's rows, and the split whose model forecasts them."""

    split: Split
    start: int
    stop: int


Path = Sequence[Segment]


def thrifty_paths(paths: Sequence[Path], count: int) -> list[Path]:
    """`count` other paths through the same blocks, each laid with as few splits as will do, unused ones first."""
    segments: dict[Split, list[Segment]] = {}
    for each in chain.from_iterable(paths):
        segments.setdefault(each.split, []).append(each)
    laid: list[Path] = []
    for _ in range(count):
        used, path = {each.split for each in chain.from_iterable(laid)}, dict[int, Segment]()
        while len(path) < len(paths[0]):
            worth = {
                split: (sum(each.start not in path for each in own), split not in used)
                for split, own in segments.items()
            }
            path = {each.start: each for each in segments[max(worth, key=worth.__getitem__)]} | path
        laid.append([path[start] for start in sorted(path)])
    return laid
