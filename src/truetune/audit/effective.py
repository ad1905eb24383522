"""How many independent trials a search is worth."""

import math
from collections.abc import Iterable

import numpy as np

from truetune.audit.sharpe import NORMAL
from truetune.core.arrays import Floats
from truetune.core.metrics import Blocks, block_edges
from truetune.core.seeds import stream

_LEVEL = 0.95
_DRAWS, _AT_ONCE = 4000, 1024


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
