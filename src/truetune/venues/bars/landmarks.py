"""Marks by which the same prices are known again: renamed, trimmed, re-adjusted or in bars of another length.

A mark is the order of size of a symbol's moves within one block of the calendar. Splits and most dividends
leave that as it was, and two different symbols almost never share it.
"""

from collections.abc import Iterator

import numpy as np

from truetune.core.arrays import Floats, Ints
from truetune.core.clock import DAY, HOUR, MINUTE
from truetune.venues.bars.history import History

_BLOCK = 28  # steps
_FEWEST_MOVES = 16  # that differ, in a block that counts
_MOST_BLOCKS = 5000
_MONDAY = 4 * DAY
_WEIGHTS = np.random.default_rng(0).integers(2**63, size=_BLOCK + 1, dtype=np.uint64) | np.uint64(1)


def landmarks(history: History, bar_length: int) -> Iterator[Ints]:
    time = history.time
    if len(time) <= _FEWEST_MOVES:
        return
    for step in (MINUTE, HOUR, DAY, 7 * DAY):
        if bar_length <= step and (step >= HOUR or (time[-1] - time[0]) // step < _MOST_BLOCKS * _BLOCK):
            yield _marks((time - _MONDAY) // step, history.close, step)
    yield _marks(time.view("M8[ns]").astype("M8[M]").view(np.int64), history.close, 0)


def _marks(steps: Ints, close: Floats, salt: int) -> Ints:
    ends = np.flatnonzero(np.diff(steps, append=steps[-1] + 1))
    with np.errstate(all="ignore"):
        moves = np.round(np.diff(close[ends]) / np.abs(close[ends[:-1]]), 9)
    blocks, places = np.divmod(steps[ends[1:]], _BLOCK)
    names, rows = np.unique(blocks, return_inverse=True)
    table = np.full((len(names), _BLOCK), np.nan)
    table[rows, places] = moves
    order = np.argsort(table, axis=1, kind="stable")
    telling = np.count_nonzero(np.diff(np.take_along_axis(table, order, 1)) > 0, axis=1) >= _FEWEST_MOVES - 1
    marks = np.column_stack([order, names + salt]).astype(np.uint64) @ _WEIGHTS
    found: Ints = marks[telling].view(np.int64)
    return found
