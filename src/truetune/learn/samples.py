"""Labelled rows in time order, and the purged parts that a split's training rows are divided into."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats, Ints
from truetune.learn.examples import Examples, Fold
from truetune.learn.splits import PurgedKFold

_VALID_SHARE = 0.2  # of the training rows: the latest, which decide when boosting stops
_INNER_SPLITS = 3


@dataclass(frozen=True, eq=False)
class Sample:
    """Classes run from short to long: 0 and 1, or 0, 1 and 2 with neutral between. An unknown target is NaN."""

    examples: Examples
    starts: Ints  # the period at whose close each row is decided
    ends: Ints  # the period at whose close its label is known
    returns: Floats  # of a long position held over the label
    context: NDArray[Any]  # what a meta-model sees beside the primary model's output

    def split(self, train: Ints, test: Ints) -> "Split":
        return Split(self, train[~np.isnan(self.examples.target[train])], test)

    @cached_property
    def stages(self) -> tuple["Sample", ...]:
        """Three classes as two questions: is it long, and if not, is it short?"""
        target = self.examples.target
        answers = np.where(np.isnan(target), np.nan, target == 2), np.where(target < 2, target == 0, np.nan)
        return tuple(
            replace(self, examples=replace(self.examples, target=each, classes=2)) for each in answers
        )


@dataclass(frozen=True, eq=False)
class Split:
    """Everything that is chosen for the test rows is chosen from parts of `train`."""

    sample: Sample
    train: Ints
    test: Ints
    token: object = field(default_factory=object)  # stands for it in a cache without keeping its rows alive

    @cached_property
    def fold(self) -> Fold:
        return Fold(self.sample.examples, self.train, self.test)

    @cached_property
    def stopping(self) -> Fold:
        """With the latest training rows set aside, and purged, for early stopping."""
        starts, ends = self.sample.starts[self.train], self.sample.ends[self.train]
        edge = starts[int(len(starts) * (1 - _VALID_SHARE))] if len(starts) else 0
        return Fold(self.sample.examples, self.train[ends < edge], self.test, self.train[starts >= edge])

    @cached_property
    def inner(self) -> tuple["Split", ...]:
        """Purged splits of the training rows alone, which test each of them once."""
        starts, ends = self.sample.starts[self.train], self.sample.ends[self.train]
        parts = PurgedKFold(_INNER_SPLITS, starts=starts, ends=ends).split()
        return tuple(Split(self.sample, self.train[train], self.train[test]) for train, test in parts)

    @cached_property
    def stages(self) -> tuple["Split", ...]:
        return tuple(each.split(self.train, self.test) for each in self.sample.stages)
