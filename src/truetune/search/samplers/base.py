"""What a sampler is given, what it must do, and the walk of a grid that all fall back on."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.space import Point, Space, as_points
from truetune.search.plan import Plan

_PART = 4096
_GIVE_UP_AFTER = 5_000_000  # points in a row that break a constraint
_GOLDEN = 0.6180339887498949


@dataclass
class TrialHistory:
    """The finished rounds."""

    # Every point tried, in order. Higher merit is better; a trial that does not count has -inf.
    merits: dict[Point, float] = field(default_factory=dict)
    # The points of a stored run that is being resumed. A sampler with no memory may skip ahead with them.
    stored: Floats = field(default_factory=lambda: np.empty((0, 0)))


class Sampler(ABC):
    """Proposes points a round at a time.

    A round may depend on the space, the plan, the history and its seed, and on nothing else. That is what
    makes a search the same on any number of workers, and the same again after a resume.
    """

    def __init__(self, space: Space, plan: Plan, history: TrialHistory) -> None:
        self.space, self.plan, self.history = space, plan, history
        self._leftovers: Iterator[Point] = (
            point for part in walk_grid(space, scattered=True) for point in part
        )

    @abstractmethod
    def ask(self, seed: int) -> list[Point]:
        """The next round: allowed, settled points that are not in the history. None left ends the search."""

    def fixed_rounds(self) -> Iterator[Floats] | None:
        """All rounds as matrices, where no score steers them and no point repeats. They spare the loop `ask`."""
        return None

    def untried(self, count: int, random: np.random.Generator, taken: list[Point]) -> list[Point]:
        """Up to `count` random new points, beside those `taken`. Fewer only when the space runs out."""
        found: dict[Point, None] = {}
        spoken_for = set(taken)
        for draws in (4 * count + 8, 64 * count, 20_000 if self.space.size is None else 0):
            for point in self.space.allowed(
                self.space.spread(random.random((draws, len(self.space.dimensions))))
            ):
                if point not in self.history.merits and point not in spoken_for:
                    found[point] = None
                    if len(found) == count:
                        return list(found)
        # Random draws rarely find the last few points of a grid, so walk it.
        for point in self._leftovers:
            if point not in self.history.merits and point not in spoken_for:
                found[point] = None
                if len(found) == count:
                    break
        return list(found)


def walk_grid(space: Space, scattered: bool) -> Iterator[list[Point]]:
    """The allowed points, a part at a time. Scattered, any first few spread over the whole grid."""
    return map(as_points, grid_rows(space, scattered, _PART))


def grid_rows(space: Space, scattered: bool, part: int) -> Iterator[Floats]:
    size = space.size
    if size is None:
        return
    stride = int(size * _GOLDEN) if scattered else 1
    while math.gcd(stride, size) != 1:
        stride += 1
    barren = 0
    for start in range(0, size, part):
        # Python's own integers where index x stride could overflow 64 bits.
        indices = np.arange(start, min(start + part, size)).astype(np.int64 if size < 2**31 else object)
        indices = indices * stride % size
        points = np.empty((len(indices), len(space.dimensions)))
        for column, dimension in reversed(list(enumerate(space.dimensions.values()))):
            points[:, column] = indices % dimension.size
            indices = indices // dimension.size
        allowed = space.allowed_rows(points)
        barren = 0 if len(allowed) else barren + part
        if barren > _GIVE_UP_AFTER:
            return
        yield allowed
