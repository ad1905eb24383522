"""How many independent trials a search is worth."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from truetune.audit.chance import NORMAL
from truetune.core.arrays import Floats
from truetune.core.metrics import Blocks, block_edges
from truetune.core.seeds import stream

_LEVEL = 0.95
_DRAWS, _AT_ONCE = 4000, 1024
_SAMPLE, _QUICK_DRAWS = 512, 1000


@dataclass(frozen=True)
class Worth:
    """What a search spends of its dates."""

    trials: int
    effective: float  # independent trials
    reach: float  # the same, counting what an adaptive sampler could have found on other data


def effective_count(sums: Iterable[Floats], lengths: Floats, seed: int, draws: int = _DRAWS) -> float:
    """The number of independent trials whose best would have the same 95th percentile as these trials' best.

    `sums` are batches with a row a trial: its summed returns in stretches of `lengths` periods. The centred
    sums of all trials are resampled together, with normal weights, which keeps their correlation.
    """
    weights = stream(seed, "effective trials").standard_normal((draws, len(lengths)), dtype=np.float32)
    best, count = np.full(draws, -np.inf), 0
    for batch in sums:
        centred = batch - batch.sum(axis=1, keepdims=True) * lengths / lengths.sum()
        sizes = np.linalg.norm(centred, axis=1)
        standard = (centred[sizes > 0] / sizes[sizes > 0, np.newaxis]).astype(np.float32)
        count += len(standard)
        for start in range(0, len(standard), _AT_ONCE):
            best = np.maximum(best, (weights @ standard[start : start + _AT_ONCE].T).max(axis=1))
    if count < 2:
        return 1.0
    independent = math.log(_LEVEL) / math.log(NORMAL.cdf(float(np.quantile(best, _LEVEL))))
    return min(max(independent, 1.0), count)


def effective_trials(batches: Iterable[tuple[int, Blocks]], periods: int, pruned: float, seed: int) -> float:
    """Pruned trials keep no returns. `pruned` is how many there are for each other one; they count alike."""
    lengths = np.diff(block_edges(periods)).astype(np.float64)
    return effective_count((blocks[:, 0].astype(np.float64) for _, blocks in batches), lengths, seed) * (
        1 + pruned
    )


def worth_of(
    batches: Iterable[tuple[int, Blocks]], trials: int, twin_returns: Floats, adaptive: bool
) -> Worth:
    """From a sample of the trials, with the market taken out: it makes all long-only trials look alike."""
    edges, step = block_edges(len(twin_returns)), math.ceil(trials / _SAMPLE)
    rows = [blocks[-first % step :: step, 0] for first, blocks in batches]
    sums = np.concatenate([np.empty((0, len(edges) - 1)), *rows])
    finished = sums[np.isfinite(sums).all(axis=1)]
    market, lengths = np.add.reduceat(twin_returns, edges[:-1]), np.diff(edges).astype(np.float64)
    market -= market.sum() * lengths / lengths.sum()
    if (size := market @ market) > 1e-18:
        finished = finished - np.outer(finished @ market / size, market)
    effective = effective_count([finished], lengths, 0, _QUICK_DRAWS)
    if (unseen := trials / max(len(finished), 1)) > 1:
        # The count goes on growing as it did from a quarter of the sample to all of it.
        growth = math.log(effective / effective_count([finished[::4]], lengths, 0, _QUICK_DRAWS), 4)
        effective *= unseen ** min(max(growth, 0.0), 1.0)
    effective = min(effective, trials)
    return Worth(trials, effective, trials if adaptive else effective)
