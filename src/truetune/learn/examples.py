"""What a model learns from, and the folds that it is fitted and graded on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats, Ints
from truetune.core.digest import digest


@dataclass(frozen=True, eq=False)
class Examples:
    """Rows of features with what followed them. A blank feature is NaN."""

    features: NDArray[Any]
    names: tuple[str, ...]
    target: Floats  # a number, or a class from 0 up; anything in rows that are never trained on
    classes: int = 0  # how many; 0 for regression
    weights: Floats | None = None

    def __len__(self) -> int:
        return len(self.target)

    def take(self, rows: Ints) -> "Examples":
        weights = None if self.weights is None else self.weights[rows]
        return Examples(self.features[rows], self.names, self.target[rows], self.classes, weights)

    def digest(self) -> str:
        return digest(self.features, self.names, self.target, self.classes, self.weights)


@dataclass(frozen=True, eq=False)
class Fold:
    """Rows to fit on and rows to predict. Keep a fold between trials: it remembers its keys.

    The keys are digests of the rows' contents, so a cut or a copy of the data reuses every fit that it
    leaves unchanged, and no other.
    """

    examples: Examples
    train: Ints
    test: Ints
    valid: Ints | None = None  # known as early as `train` but apart from it, for early stopping

    @cached_property
    def train_key(self) -> str:
        parts = [self.train] if self.valid is None else [self.train, self.valid]
        return digest(*(self.examples.take(rows).digest() for rows in parts))

    @cached_property
    def test_key(self) -> str:
        return digest(self.examples.features[self.test])

    @cached_property
    def only_class(self) -> int | None:
        """The class of every training row, when they all have the same."""
        target = self.examples.target[self.train]
        return int(target[0]) if self.examples.classes and np.ptp(target) == 0 else None
