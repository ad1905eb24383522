"""Samplers that never look at the scores: the grid, and Sobol points."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.errors import InputError
from truetune.core.seeds import stream
from truetune.core.space import Point, Space
from truetune.search.plan import Plan
from truetune.search.samplers.base import Sampler, TrialHistory, grid_rows, walk_grid


def _round_size(plan: Plan) -> int:
    # The pruner learns only between rounds.
    return 8 if plan.prune else 8192


class Grid(Sampler):
    """Every point in order, or scattered points when the budget cannot cover them all."""

    def __init__(self, space: Space, plan: Plan, history: TrialHistory) -> None:
        super().__init__(space, plan, history)
        if space.size is None:
            loose = next(name for name, dimension in space.dimensions.items() if dimension.size is None)
            raise InputError(f"a grid needs steps: give space.{loose} a step, or use another sampler")
        self._scattered = plan.legs[0] < space.size
        parts = walk_grid(space, self._scattered)
        self._points: Iterator[Point] = (p for part in parts for p in part if p not in history.merits)

    def ask(self, seed: int) -> list[Point]:
        return list(islice(self._points, _round_size(self.plan)))

    def fixed_rounds(self) -> Iterator[Floats] | None:
        if (
            self.space.is_conditional
            or self.plan.prune
            or self.plan.guess is not None
            or not self.space.dimensions
        ):
            return None
        return filter(len, grid_rows(self.space, self._scattered, 2 * _round_size(self.plan)))


class Sobol(Sampler):
    """Scrambled Sobol points, which cover a space more evenly than independent draws."""

    def __init__(self, space: Space, plan: Plan, history: TrialHistory) -> None:
        from scipy.stats import qmc

        super().__init__(space, plan, history)
        self._engine = qmc.Sobol(max(len(space.dimensions), 1), rng=stream(plan.seed, "sobol"))

    def ask(self, seed: int) -> list[Point]:
        size = _round_size(self.plan)
        shares = self._engine.random(size)[:, : len(self.space.dimensions)]
        new = [
            point
            for point in self.space.allowed(self.space.spread(shares))
            if point not in self.history.merits
        ]
        return new or self.untried(size, np.random.default_rng(seed), [])
