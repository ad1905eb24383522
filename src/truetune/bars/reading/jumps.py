"""Price moves that are more likely faults of the data than of the market."""

import numpy as np

from truetune.bars.reading.adjusting import nearest_split, split_earlier
from truetune.bars.reading.cleaning import STRAY
from truetune.bars.reading.rows import Rows
from truetune.core.arrays import Bools, Floats, Ints

_SPIKE = np.log(3)
_UNIT_CHANGE = np.log(4.75)
_EXTREME = np.log(1.3)
_FAR_OUTSIDE = 8  # times the usual move
_MEMORY = 40  # bars that set the usual move; only earlier ones, so that later data changes no verdict


def drop_spikes(rows: Rows) -> None:
    """Drops a bar whose close leaps and is back by the next open: 490, 49000, 492."""
    close = rows["close"]
    moves = _log_ratio(close, _previous(close))
    found = np.flatnonzero(np.abs(moves[:-1]) > _SPIKE)
    if not len(found):
        return
    next_open = np.where(rows["open"][found + 1] > 0, rows["open"][found + 1], close[found + 1])
    leap = np.abs(moves[found])
    is_back = np.abs(_log_ratio(next_open, close[found - 1])) < leap / 4
    # Some vendors copy each open from the last close, faults and all.
    is_back |= (np.abs(_log_ratio(close[found + 1], close[found - 1])) < leap / 4) & (leap > np.log(STRAY))
    spikes = np.zeros(len(rows), dtype=bool)
    spikes[found] = is_back & (leap > _FAR_OUTSIDE * _usual(moves, found))
    # Between two spikes, the sound bar looks like one too.
    for row in np.flatnonzero(spikes):
        spikes[row] = not spikes[row - 1]
    rows.drop("spike", spikes, lambda row: f"{_times(moves[row])}: closes {_show(close[row - 1 : row + 2])}")


def find_jumps(rows: Rows, knows_splits: bool, policy: str) -> Bools:
    """Reports the lasting jumps, deals with them as `policy` says, and returns the bars left suspect."""
    open_, close = rows["open"], rows["close"]
    previous = _previous(close)
    steps, moves = _log_ratio(open_, previous), _log_ratio(close, previous)
    jumps, extreme = np.zeros((2, len(rows)), dtype=bool)
    found = np.flatnonzero(np.maximum(np.abs(steps), np.abs(moves)) > _EXTREME)
    if not len(found):
        return jumps
    usual, size = _usual(moves, found), np.abs(steps[found])
    extreme[found] = np.maximum(size, np.abs(moves[found])) > _FAR_OUTSIDE * usual
    ratios = nearest_split(np.exp(-steps[found]))
    is_near = np.abs(np.log(ratios) + steps[found]) < np.clip(4 * usual, 0.04, 0.12)
    like_split = is_near & (ratios != 1 / 1.5) & (not knows_splits)  # two-for-three splits hardly exist
    # Shares do lose 80% overnight. Where splits are accounted for, a fall must be by a power of ten.
    is_crash = knows_splits & (steps[found] < 0) & ~(is_near & np.isin(ratios, (10, 100, 1000)))
    is_crash &= size < np.log(50)
    if policy != "real":
        jumps[found] = ((size > _UNIT_CHANGE) & ~is_crash) | (like_split & (size > _FAR_OUTSIDE * usual))

    def step(row: int) -> str:
        return f"{_times(steps[row])}: close {previous[row]:.6g}, then open {open_[row]:.6g}"

    rows.report("extreme", extreme & ~jumps, lambda row: f"closes {_show(close[row - 1 : row + 1])}")
    rows.report("rescaled_jump" if policy == "split" else "suspect_jump", jumps, step)
    if policy == "split":
        splits = np.ones(len(rows))
        splits[found] = np.where(jumps[found], np.where(is_near, ratios, np.exp(-steps[found])), 1)
        split_earlier(rows, splits)
        jumps[:] = False
    return jumps


def _previous(close: Floats) -> Floats:
    return np.concatenate(([np.nan], close[:-1]))


def _log_ratio(new: Floats, old: Floats) -> Floats:
    """NaN where there is no earlier price, and for a delisting, which is no fault."""
    return np.log(np.where(new > 0, new, np.nan) / old)


def _usual(moves: Floats, rows: Ints) -> Floats:
    """The median size of the moves before each row. Before the first bar they count as 1%."""
    sizes = np.concatenate((np.full(_MEMORY, 0.01), np.nan_to_num(np.abs(moves), nan=0.01)))
    windows = np.lib.stride_tricks.sliding_window_view(sizes, _MEMORY)
    return np.concatenate(
        [np.median(windows[part], axis=1) for part in np.array_split(rows, len(rows) // 10_000 + 1)]
    )


def _times(move: float) -> str:
    return f"{np.exp(move):.3g}x" if move < np.log(999) else f"{np.exp(move):.0f}x"


def _show(prices: Floats) -> str:
    return ", ".join(f"{price:.6g}" for price in prices)
