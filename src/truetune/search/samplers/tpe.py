"""Optuna's tree-structured Parzen estimator, for trials that cost more than it does."""

import math
from typing import Any, NamedTuple

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from truetune.core.dimensions import Choice, Dimension
from truetune.core.space import Point, Space, as_points
from truetune.search.plan import Plan
from truetune.search.samplers.base import Sampler, TrialHistory

_ROUND = 4
_ATTEMPTS = 2 * _ROUND
_LEADERS = 5  # odd, so that their median is a value that one of them has


class _Revisits(NamedTuple):
    """How a round goes back to earlier fits."""

    fits: int
    policies: int  # more for each
    hope: float  # standard deviations of the fits' scores that more policies may add to a fit with one


_FREELY = _Revisits(7, 12, 6.0)


def _distribution(dimension: Dimension) -> BaseDistribution:
    """A distribution over the dimension's codes, or over its values where the scale is logarithmic."""
    if isinstance(dimension, Choice):
        return CategoricalDistribution(range(dimension.size))
    if dimension.size is None or dimension.log:
        return FloatDistribution(dimension.low, dimension.high, log=dimension.log)
    return IntDistribution(0, dimension.size - 1)


def as_optuna_trial(space: Space, point: Point, merit: float) -> optuna.trial.FrozenTrial:
    """The trial in codes. Switched-off parameters are left out."""
    off = space.switched_off(point)
    params: dict[str, Any] = {}
    distributions = {}
    for (name, dimension), code in zip(space.dimensions.items(), point, strict=True):
        if name not in off:
            distributions[name] = distribution = _distribution(dimension)
            params[name] = (
                float(dimension.value(code)) if isinstance(distribution, FloatDistribution) else int(code)
            )
    return optuna.trial.create_trial(params=params, distributions=distributions, value=merit)


def quiet_study(**options: Any) -> optuna.Study:
    """A new study in memory, without Optuna's announcement of it."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        return optuna.create_study(**options)
    finally:
        optuna.logging.set_verbosity(verbosity)


class TPE(Sampler):
    """Each round gets a new Optuna study of the history, so no hidden random state outlives a round.

    Where some parameters cost no fit, the study learns from each fit's best trial alone, and the best fits are
    also tried with other values of those parameters.
    """

    def __init__(self, space: Space, plan: Plan, history: TrialHistory) -> None:
        super().__init__(space, plan, history)
        self._told: dict[Point, optuna.trial.FrozenTrial] = {}
        self._cheap = [at for at, name in enumerate(space.dimensions) if name in space.cheap]

    def ask(self, seed: int) -> list[Point]:
        merits = self.history.merits
        stored = self.history.stored[len(merits) : len(merits) + _ROUND]
        if len(stored) == _ROUND and not self._cheap:
            return as_points(stored)
        by_fit: dict[Point, list[Point]] = {}
        for point in merits:
            by_fit.setdefault(self.space.fit_of(point), []).append(point)
        tries = {max(points, key=merits.__getitem__): len(points) for points in by_fit.values()}
        fresh = self._suggested(list(tries), seed)
        finished = {each: count for each, count in tries.items() if merits[each] > -math.inf}
        if self.plan.timed and len(finished) >= _LEADERS:
            usual = np.median(sorted(finished, key=merits.__getitem__)[-_LEADERS:], axis=0).tolist()
            fresh = [self._with_policy_of(usual, point) for point in fresh]
        return fresh + self._variants(finished, np.random.default_rng(seed))

    def _with_policy_of(self, usual: list[float], point: Point) -> Point:
        """A new fit is judged under the leaders' policy, or a good model would be pruned for a poor threshold."""
        moved = self.space.settled(
            [usual[at] if at in self._cheap else code for at, code in enumerate(point)]
        )
        return moved if self.space.allows(moved) and moved not in self.history.merits else point

    def _variants(self, tries: dict[Point, int], random: np.random.Generator) -> list[Point]:
        """`tries` has each scored fit's best point, with its count of policies. The fewer, the more may be gained."""
        merits, dimensions = self.history.merits, list(self.space.dimensions.values())
        if not (self._cheap and tries):
            return []
        spread = np.std([merits[each] for each in tries])
        # Where trials are counted, each policy costs a new fit its place, and early fits are soon beaten.
        fits, count, hope = _FREELY if self.plan.timed else _Revisits(3, min(1 + len(merits) // 60, 4), 2.0)
        hopeful = sorted(tries, key=lambda each: -merits[each] - hope * spread / tries[each] ** 0.5)
        variants: list[Point] = []
        for leader in hopeful[:fits]:
            moved = np.tile(leader, (8 * count, 1))
            for codes, at in zip(moved, random.choice(self._cheap, len(moved)), strict=True):
                codes[at] = dimensions[at].shift(codes[at], random.normal(0, 0.25))
            variants += [each for each in dict.fromkeys(self.space.allowed(moved)) if each not in merits][
                :count
            ]
        return variants

    def _suggested(self, leaders: list[Point], seed: int) -> list[Point]:
        merits = self.history.merits
        for point in leaders:
            if point not in self._told:
                self._told[point] = as_optuna_trial(self.space, point, merits[point])
        sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True, constant_liar=True)
        study = quiet_study(direction="maximize", sampler=sampler)
        study.add_trials(self._told[point] for point in leaders)
        distributions = {name: _distribution(dimension) for name, dimension in self.space.dimensions.items()}
        points: list[Point] = []
        for _ in range(_ATTEMPTS):
            trial = study.ask(distributions)
            point = self._point(trial.params, distributions)
            if not self.space.allows(point):
                study.tell(trial, -math.inf)
            elif point not in merits and point not in points:
                points.append(point)
            if len(points) == _ROUND:
                return points
        return points + self.untried(_ROUND - len(points), np.random.default_rng(seed), points)

    def _point(self, suggested: dict[str, Any], distributions: dict[str, BaseDistribution]) -> Point:
        codes = [
            dimension.code(suggested[name])
            if isinstance(distributions[name], FloatDistribution)
            else suggested[name]
            for name, dimension in self.space.dimensions.items()
        ]
        return self.space.settled(codes)
