"""Which parameters the score depends on: the main effects of a functional analysis of variance."""

import math

import numpy as np

from truetune.core.arrays import Floats, Ints
from truetune.core.dimensions import Choice, Dimension
from truetune.core.seeds import stream
from truetune.core.space import Space
from truetune.search.trials import Trials

_MOST_TRIALS, _FEWEST_TRIALS = 2000, 10
_MOST_LEVELS = 10
_RIDGE = 0.5  # trials at the mean score, added to each level, so that one with few cannot stand out by chance


def importance(space: Space, trials: Trials, seed: int) -> dict[str, float]:
    """Each parameter's share of the variance that single parameters explain, largest first.

    The effects are fitted together and each level then weighs the same, so it matters little where an
    adaptive sampler spent its trials.
    """
    sample = stream(seed, "importance").permutation(trials.complete)[:_MOST_TRIALS]
    if len(space.dimensions) < 2 or len(sample) < _FEWEST_TRIALS or np.ptp(trials.scores[sample]) == 0:
        return {}
    most = int(np.clip(math.isqrt(len(sample) // len(space.dimensions)), 2, _MOST_LEVELS))
    pairs = zip(space.dimensions.values(), trials.points[sample].T, strict=True)
    levels = [_levels(dimension, codes, most) for dimension, codes in pairs]
    marks = [own[:, np.newaxis] == np.unique(own) for own in levels]
    design = np.hstack(marks, dtype=np.float64)
    design -= design.mean(axis=0)
    effects = np.linalg.solve(
        design.T @ design + _RIDGE * np.eye(design.shape[1]), design.T @ trials.scores[sample]
    )
    edges = np.cumsum([own.shape[1] for own in marks])[:-1]
    variances = np.array([own.var() for own in np.split(effects, edges)])
    if not variances.sum() > 0:
        return {}
    shares = zip(space.dimensions, (variances / variances.sum()).tolist(), strict=True)
    return dict(sorted(shares, key=lambda each: -each[1]))


def _levels(dimension: Dimension, codes: Floats, most: int) -> Ints:
    """Each choice is a level, and a range is cut into parts that random trials would fill alike."""
    if isinstance(dimension, Choice):
        return codes.astype(np.int64)
    return np.searchsorted(dimension.spread(np.arange(1, most) / most), codes, side="right")
