"""Finding searched parameters that change nothing."""

import numpy as np

from truetune.core.space import Point, Space
from truetune.search.scorer import Scorer
from truetune.search.trials import Task, Trials

_SAMPLE = 20_000


def inert_parameters(scorer: Scorer, trials: Trials, may_probe: bool) -> list[str]:
    """Parameters for which all trials that differ in nothing else gave the same result.

    A random search has few such pairs, so with `may_probe` some are made around trials from all through it.
    """
    space, inert = scorer.space, []
    sample = trials.part(0, _SAMPLE)
    for column, name in enumerate(space.dimensions):
        same, different = _pairs(sample, column)
        if not different and may_probe and (probes := _probes(space, trials, column)):
            more_same, different = _pairs(scorer(Task(np.array(probes, dtype=np.float64))), column)
            same += more_same
        if not different and same >= min(3, (space.size or 4) - 1):
            inert.append(name)
    return inert


def _pairs(trials: Trials, column: int) -> tuple[int, int]:
    """Among trials that differ only in `column`, how many neighbours agree and how many do not."""
    others = np.delete(trials.points, column, axis=1)
    order = np.lexsort(others.T) if others.shape[1] else np.arange(len(trials))
    others = others[order]
    # The profit as well, since a coarse score such as the hit rate can stay put while the trades move.
    results = np.column_stack([trials.scores, trials.columns.get("total_pnl", trials.scores)])[order]
    counts = np.isfinite(results[:, 0])
    paired = (others[1:] == others[:-1]).all(axis=1) & (counts[1:] | counts[:-1])
    agree = (results[1:] == results[:-1]).all(axis=1)
    return int((paired & agree).sum()), int((paired & ~agree).sum())


def _probes(space: Space, trials: Trials, column: int) -> list[Point]:
    codes = list(space.dimensions.values())[column].spread(np.array([0.0, 0.25, 0.5, 0.75, 0.999999]))
    points = np.repeat(trials.points[trials.complete[:: len(trials.complete) // 8 + 1]], len(codes), axis=0)
    points[:, column] = np.resize(codes, len(points))
    return list(dict.fromkeys(space.allowed(points))) if len(points) else []
