"""Simulated annealing with several chains, each of which proposes one new point a round."""

import math
from collections import deque
from heapq import nlargest
from random import Random

import numpy as np

from truetune.core.space import Point, Space
from truetune.search.plan import Plan
from truetune.search.samplers.base import Sampler, TrialHistory

# Temperature is a multiple of the usual score change of a move, so the objective's units do not matter.
_HOT, _COLD = 0.5, 0.005
_STEPS_PER_PARAMETER = 40  # how long a chain should get to run; the budget left over buys more chains
_PATIENCE = 12  # moves in a row to points already tried, after which a chain is stuck
_REGROUPS = 8  # times a leg that the worst chains jump to the best ones
_SEARCHED_BLIND = 0.25  # the share of the budget after which, if no trial has counted, the defaults are tried
_FARTHEST = 0.7  # of a parameter's range


class Anneal(Sampler):
    """A move changes one parameter along its steps. Moves to tried points are decided for free."""

    def __init__(self, space: Space, plan: Plan, history: TrialHistory) -> None:
        super().__init__(space, plan, history)
        self._dimensions = list(space.dimensions.values())
        wanted = plan.legs[0] // (_STEPS_PER_PARAMETER * max(len(self._dimensions), 1))
        self._count = min(max(wanted, 4), 256)
        self._chains: list[Point] = []
        self._proposed: list[tuple[Point, bool]] = []  # for each chain; True when it is a restart
        self._changes: deque[float] = deque(maxlen=64)
        self._restart_points: list[Point] = []
        self._started = False
        self._stage = 0

    def ask(self, seed: int) -> list[Point]:
        merits = self.history.merits
        if not self._started:
            self._started = True
            return self.untried(max(self._count, self.plan.legs[0] // 20), np.random.default_rng(seed), [])
        if not self._chains:
            guess = [next(iter(merits))] if self.plan.guess is not None else []
            self._chains = (guess + nlargest(self._count, merits, key=merits.__getitem__))[: self._count]
        random, progress = Random(seed), self.plan.progress(len(merits))
        usual = sorted(self._changes)[len(self._changes) // 2] if self._changes else 0.0
        temperature = usual * _HOT * (_COLD / _HOT) ** progress
        for chain, (point, restart) in enumerate(self._proposed):
            change = merits[point] - merits[self._chains[chain]]
            if not restart and change and math.isfinite(change):
                self._changes.append(abs(change))
            if restart or self._accepts(self._chains[chain], point, temperature, random):
                self._chains[chain] = point
        self._regroup(progress)
        self._rescue()
        if (start := self._last_resort(progress)) is not None:
            self._proposed = [(start, True)]
            return [start]
        taken: dict[Point, None] = {}
        self._proposed = []
        for chain in range(len(self._chains)):
            neighbour = self._walk(chain, temperature, progress, random, taken)
            proposal = self._restart(seed, taken) if neighbour is None else neighbour
            if proposal is None:
                break
            taken[proposal] = None
            self._proposed.append((proposal, neighbour is None))
        return list(taken)

    def _accepts(self, here: Point, there: Point, temperature: float, random: Random) -> bool:
        old, new = self.history.merits[here], self.history.merits[there]
        return new >= old or (temperature > 0 and random.random() < math.exp((new - old) / temperature))

    def _regroup(self, progress: float) -> None:
        """Spend the colder rounds where they can still win."""
        stage = int(progress * _REGROUPS)
        if stage != self._stage and stage >= 2:
            self._chains.sort(key=self.history.merits.__getitem__, reverse=True)
            moved = len(self._chains) // 3
            self._chains[len(self._chains) - moved :] = self._chains[:moved]
        self._stage = stage

    def _rescue(self) -> None:
        """Where no trial counts there is no slope to follow, so such a chain joins one that has found some."""
        scored = [point for point in self._chains if self.history.merits[point] > -math.inf]
        if 0 < len(scored) < len(self._chains):
            self._chains = [
                point if self.history.merits[point] > -math.inf else scored[chain % len(scored)]
                for chain, point in enumerate(self._chains)
            ]

    def _last_resort(self, progress: float) -> Point | None:
        """Wide ranges may hold few points that trade at all. The defaults usually do."""
        merits = self.history.merits
        if progress < _SEARCHED_BLIND or any(merits[point] > -math.inf for point in self._chains):
            return None
        point, stored = self.space.point({}), self.history.stored[len(merits) :]
        if len(stored) and tuple(stored[0]) != point:  # a search that went on without them is being resumed
            return None
        return point if point not in merits and self.space.allows(point) else None

    def _walk(
        self, chain: int, temperature: float, progress: float, random: Random, taken: dict[Point, None]
    ) -> Point | None:
        """Move the chain until it reaches for an untried point; None when it is stuck."""
        nearest = 0.05 * 0.02**progress
        for _ in range(_PATIENCE if self.history.merits[self._chains[chain]] > -math.inf else 0):
            here = self._chains[chain]
            column = int(random.random() * len(here))
            # Distances are even on a log scale: fine tuning and long jumps both stay likely.
            share = nearest * (_FARTHEST / nearest) ** random.random()
            code = self._dimensions[column].shift(here[column], share if random.random() < 0.5 else -share)
            there = self.space.settled((*here[:column], code, *here[column + 1 :]))
            if there in self.history.merits:
                if self._accepts(here, there, temperature, random):
                    self._chains[chain] = there
            elif there not in taken and self.space.allows(there):
                return there
        return None

    def _restart(self, seed: int, taken: dict[Point, None]) -> Point | None:
        while self._restart_points:
            point = self._restart_points.pop()
            if point not in self.history.merits and point not in taken:
                return point
        self._restart_points = self.untried(64, np.random.default_rng(seed), list(taken))
        return self._restart_points.pop() if self._restart_points else None
