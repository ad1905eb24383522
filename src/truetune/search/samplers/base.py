"""What a sampler is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.space import Point, Space
from truetune.search.plan import Plan
from truetune.search.samplers.lattice import walk_grid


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
