"""Splits in time, with scikit-learn's splitter protocol. None shuffles.

Purging, the embargo and combinatorial paths follow Lopez de Prado, "Advances in Financial Machine
Learning" (2018), chapters 7 and 12.
"""

import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import combinations, islice, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from truetune.core.arrays import Bools, Ints, Times
from truetune.core.clock import DAY
from truetune.core.errors import InputError

MOST_SPLITS = 1000
_OLDEST, _OLDEST_SHARE = 30 * DAY, 0.02


def known_before(ends: Ints, period: int) -> Bools:
    """Purging, for a model that trades from `period` on: it learns only the labels that were known earlier."""
    return ends < period


def in_order_known(rows: Ints, ends: Ints, periods: int) -> tuple[Ints, Ints]:
    """`rows` sorted so that those `known_before` any period come first, and how many they are in each."""
    order = rows[np.argsort(ends[rows], kind="stable")]
    return order, np.searchsorted(ends[order], np.arange(periods))


def refit_schedule(
    period: int,
    stop: int,
    due: Callable[[int], int],
    times: Times | None = None,
    earliest: Callable[[int], int] = lambda period: 0,
) -> Iterator[int]:
    """The periods that start with a fit. Each fit is followed when `due`, but not before `earliest`.

    Given the periods' `times`, the model is kept current: it is also refitted before it is older than 30 days
    and 2% of the history. Later data moves no earlier fit.
    """
    while period < stop:
        yield period
        later = due(period)
        if times is not None:
            oldest = max(_OLDEST, int(_OLDEST_SHARE * (times[period] - times[0])))
            later = min(later, int(np.searchsorted(times, times[period] + oldest)))
        period = max(later, earliest(period))


def purged(starts: Ints, ends: Ints, tested: Bools, embargo: int = 0) -> Bools:
    """The rows whose labels share no period with a block of tested rows, nor start in the embargo after it."""
    if not tested.any():
        return ~tested
    # A tested row bars the periods from its start to its label's end, and the embargo.
    length = int(ends.max()) + embargo + 2
    opened = np.bincount(starts[tested], minlength=length)
    closed = np.bincount(ends[tested] + embargo + 1, minlength=length)
    barred_before = np.concatenate([[0], np.cumsum(np.cumsum(opened - closed) > 0)])
    clear: Bools = barred_before[ends + 1] == barred_before[starts]
    return clear


@dataclass(frozen=True, eq=False)
class Splitter(ABC):
    """`starts` and `ends` say when each row is decided and when its label is known, as numbers or dates.

    By default rows are in time order, and each label ends on its own row. Lengths are counted in periods:
    the distinct values of `starts`. Rows of one period stay together.
    """

    starts: ArrayLike | None = field(default=None, kw_only=True, repr=False)
    ends: ArrayLike | None = field(default=None, kw_only=True, repr=False)

    @abstractmethod
    def _masks(self, starts: Ints, ends: Ints, periods: int) -> Iterator[tuple[Bools, Bools]]: ...

    def split(self, X: Any = None, y: Any = None, groups: Any = None) -> Iterator[tuple[Ints, Ints]]:
        for number, (train, test) in enumerate(self._masks(*self._periods(X)), start=1):
            if not train.any():
                raise InputError(
                    f"purging leaves split {number} of {self!r} no rows to train on; "
                    "add data, or shorten the labels, the gap or the embargo"
                )
            yield np.flatnonzero(train), np.flatnonzero(test)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return sum(1 for _ in self.split(X))

    def _periods(self, X: Any) -> tuple[Ints, Ints, int]:
        starts = np.arange(np.shape(X)[0]) if self.starts is None else np.asarray(self.starts)
        ends = starts if self.ends is None else np.asarray(self.ends)
        if len(ends) != len(starts) or (X is not None and np.shape(X)[0] != len(starts)):
            raise InputError("`starts` and `ends` need one value for each row")
        if not (ends >= starts).all():
            raise InputError(
                f"the label of row {np.argmin(ends >= starts)} has no end, or ends before it starts"
            )
        periods, ranks = np.unique(starts, return_inverse=True)
        return ranks, np.searchsorted(periods, ends, side="right") - 1, len(periods)


@dataclass(frozen=True, eq=False)
class WalkForward(Splitter):
    """Trains on the first `train` periods, tests on the next `test`, and moves on.

    A `test` below 1 is a share of the periods so far. Training stops `gap` periods short of the test, and
    when `rolling` it keeps only the last `train` periods. Later data never moves an earlier split.
    """

    train: int
    test: float
    gap: int = 0
    rolling: bool = False

    def __post_init__(self) -> None:
        if self.train < 1 or self.test <= 0 or self.gap < 0:
            raise InputError(f"{self!r} needs train and test above 0, and a gap from 0 up")

    def _masks(self, starts: Ints, ends: Ints, periods: int) -> Iterator[tuple[Bools, Bools]]:
        if periods <= self.train:
            raise InputError(f"{periods:,} periods leave none to test after training on {self.train:,}")
        for first, stop in pairwise(self._edges(periods)):
            recent = starts >= (first - self.train if self.rolling else 0)
            yield recent & known_before(ends, first - self.gap), (starts >= first) & (starts < stop)

    def _edges(self, periods: int) -> list[int]:
        """The first period of each test, and the one after the last."""
        fits = list(islice(refit_schedule(self.train, periods, self._next_fit), MOST_SPLITS + 1))
        if len(fits) > MOST_SPLITS:
            raise InputError(f"{self!r} has over {MOST_SPLITS:,} splits; refit less often")
        return [*fits, periods]

    def _next_fit(self, period: int) -> int:
        return period + math.ceil(self.test if self.test >= 1 else self.test * period)


@dataclass(frozen=True, eq=False)
class KeptCurrent(WalkForward):
    """From the time `since` on, it keeps its model current, as `refit_schedule` says.

    `starts` are times. Those further fits fall on the same dates whatever `since` is. They are left out on
    earlier dates, where a search would pay for them in every trial.
    """

    since: int = field(default=0, kw_only=True, repr=False)

    def _edges(self, periods: int) -> list[int]:
        times = np.unique(np.asarray(self.starts))
        current = [*refit_schedule(self.train, periods, self._next_fit, times), periods]
        current = current[max(bisect_right(current, np.searchsorted(times, self.since)) - 1, 0) :]
        return [edge for edge in super()._edges(periods) if edge < current[0]] + current


@dataclass(frozen=True, eq=False)
class CombinatorialPurged(Splitter):
    """Cuts time into `n_groups` blocks, and tests every choice of `n_test` of them on the purged rest."""

    n_groups: int = 6
    n_test: int = 2
    embargo: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.n_test < self.n_groups or self.embargo < 0:
            raise InputError(f"{self!r} needs more groups than it tests at once, and an embargo from 0 up")
        if self.n_groups > MOST_SPLITS or self.get_n_splits() > MOST_SPLITS:
            raise InputError(f"{self!r} has over {MOST_SPLITS:,} splits; take fewer groups")

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return math.comb(self.n_groups, self.n_test)

    @property
    def paths(self) -> Ints:
        """A row for each backtest path through all the blocks: the split that each block is taken from."""
        tested = list(combinations(range(self.n_groups), self.n_test))
        blocks = range(self.n_groups)
        return np.array([[split for split, each in enumerate(tested) if block in each] for block in blocks]).T

    def blocks(self, X: Any = None) -> Ints:
        """The block of each row."""
        starts, _, periods = self._periods(X)
        if periods < self.n_groups:
            raise InputError(f"{periods:,} periods cannot be cut into {self.n_groups} blocks")
        return starts * self.n_groups // periods

    def _masks(self, starts: Ints, ends: Ints, periods: int) -> Iterator[tuple[Bools, Bools]]:
        blocks = self.blocks(starts)
        for chosen in combinations(range(self.n_groups), self.n_test):
            tested = np.isin(blocks, chosen)
            yield purged(starts, ends, tested, self.embargo), tested


class PurgedKFold(CombinatorialPurged):
    """Tests each of `n_splits` blocks of time on the purged rest."""

    def __init__(
        self,
        n_splits: int = 5,
        embargo: int = 0,
        *,
        starts: ArrayLike | None = None,
        ends: ArrayLike | None = None,
    ) -> None:
        super().__init__(n_splits, 1, embargo, starts=starts, ends=ends)
