"""The probability of backtest overfitting, by combinatorially symmetric cross-validation.

Bailey, Borwein, Lopez de Prado and Zhu, "The Probability of Backtest Overfitting" (2015).
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations, permutations

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.metrics import Blocks, block_edges, resampled_sharpes
from truetune.core.seeds import stream
from truetune.search.trials import Trials

_GROUPS = 16
_MOST_TRIALS = 500
_FEWEST_TO_TRUST = 20


@dataclass(frozen=True)
class Overfit:
    probability: float  # that the best trial of one half of the dates is in the worse half on the other
    trials: int
    reliable: bool


def overfit_probability(blocks: Blocks, lengths: Floats, groups: int = _GROUPS) -> Overfit:
    """From trials' blocks and the periods in each block, which are gathered into `groups` stretches."""
    starts = np.arange(groups) * len(lengths) // groups
    blocks, lengths = np.add.reduceat(blocks, starts, axis=2), np.add.reduceat(lengths, starts)
    halves = np.array(list(combinations(range(groups), groups // 2)))
    chosen = np.zeros((len(halves), groups))
    np.put_along_axis(chosen, halves, 1, axis=1)
    overfitted = 0
    # Each way to halve the dates is two splits: choose on one half and rank on the other, and the reverse.
    for part in np.array_split(chosen[chosen[:, 0] == 1], max(len(halves) // 256, 1)):
        for inside, outside in permutations(
            resampled_sharpes(blocks, lengths, half) for half in (part, 1 - part)
        ):
            winner = np.take_along_axis(outside, inside.argmax(axis=1, keepdims=True), axis=1)
            rank = (outside < winner).sum(axis=1) + ((outside == winner).sum(axis=1) + 1) / 2
            overfitted += int(np.count_nonzero(rank <= (len(blocks) + 1) / 2))
    return Overfit(overfitted / len(halves), len(blocks), len(blocks) >= _FEWEST_TO_TRUST)


def overfit_of_search(
    trials: Trials, batches: Iterable[tuple[int, Blocks]], periods: int, seed: int
) -> Overfit | None:
    """On a seeded sample of the trials that count; None with too few trials or periods."""
    if len(trials.complete) < 2 or periods < 2 * _GROUPS:
        return None
    wanted = np.zeros(len(trials), dtype=bool)
    wanted[stream(seed, "overfit").permutation(trials.complete)[:_MOST_TRIALS]] = True
    sample = np.concatenate([blocks[wanted[first : first + len(blocks)]] for first, blocks in batches])
    return overfit_probability(sample, np.diff(block_edges(periods)).astype(np.float64))
