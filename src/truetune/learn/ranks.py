"""Ranks of millions of values, for rank statistics. They run from -0.5 to 0.5, and ties share their mean."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats, Ints
from truetune.core.jit import kernel

_MANY, _NEAR = 200_000, 0.002
_BIN_BITS = 20  # of a float32: its sign, its exponent and 11 bits more


def centred_ranks(values: NDArray[Any]) -> Floats:
    values, ranks = np.asarray(values, np.float64) + 0.0, np.empty(len(values))  # -0.0 becomes 0.0
    # Sorting is several times as quick as argsort, so each value's last bits give way to its place.
    keys, places = np.empty(len(values), np.int64), (1 << len(values).bit_length()) - 1
    _pack(values.view(np.int64), places, keys)
    keys.sort()
    order = np.bitwise_and(keys, places, out=keys)
    ordered = values[order]
    if (ordered[1:] < ordered[:-1]).any():  # those bits mattered
        exactly = np.argsort(ordered, kind="stable")
        order, ordered = order[exactly], ordered[exactly]
    _share_ties(ordered, order, ranks)
    return ranks


def near_ranks(values: NDArray[Any]) -> Floats:
    """Of many values, with no sort: those within 0.05% of each other's distance from the median count as ties.

    That moves an AUC or a correlation by about a millionth. Where values crowd so that it would not, they are sorted.
    """
    if len(values) < _MANY:
        return centred_ranks(values)
    sample = slice(None, None, len(values) // 2000)
    distances = (values - np.median(values[sample])).astype(np.float32, copy=False)
    distances += 0  # -0.0 becomes 0.0
    ranks = np.empty(len(values))
    _by_bins(distances.view(np.int32), np.zeros(1 << _BIN_BITS), ranks)
    is_near = np.abs(centred_ranks(values[sample]) - centred_ranks(ranks[sample])).max() <= _NEAR
    return ranks if is_near else centred_ranks(values)


@kernel
def _pack(bits: Ints, places: int, keys: Ints) -> None:
    for at in range(len(bits)):
        rising = bits[at] ^ ((bits[at] >> 63) & 0x7FFFFFFFFFFFFFFF)  # negative floats count downwards
        keys[at] = (rising & ~places) | at


@kernel
def _share_ties(ordered: Floats, order: Ints, ranks: Floats) -> None:
    first, count = 0, len(order)
    for stop in range(1, count + 1):
        if stop == count or ordered[stop] != ordered[first]:
            for at in range(first, stop):
                ranks[order[at]] = (first + stop) / 2 / count - 0.5
            first = stop


@kernel
def _by_bins(bits: NDArray[np.int32], bins: Floats, ranks: Floats) -> None:
    for at in range(len(bits)):
        rising = bits[at] ^ ((bits[at] >> 31) & 0x7FFFFFFF)
        bits[at] = (rising >> (32 - _BIN_BITS)) + len(bins) // 2
        bins[bits[at]] += 1
    below = 0.0
    for each in range(len(bins)):
        if bins[each]:  # most are empty, and their memory is never touched
            below, bins[each] = below + bins[each], (below + bins[each] / 2) / len(bits) - 0.5
    for at in range(len(bits)):
        ranks[at] = bins[bits[at]]
