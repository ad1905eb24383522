"""What followed each bar's close. A label starts at the next open, where the simulator would fill."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from truetune.bars.history import History
from truetune.core.arrays import Floats, Ints
from truetune.core.jit import kernel


@dataclass(frozen=True)
class Labels:
    """A row for each bar of one symbol. A label that the data ends too soon to tell is NaN, which is not 0."""

    value: Floats
    returns: Floats  # of a long position held until the label ends
    end: Ints  # the row at whose close it is known; the last row while it is not


def forward_return(history: History, horizon: int) -> Labels:
    """The return from the next open to the close `horizon` bars on."""
    count = len(history.close)
    returns = np.full(count, np.nan)
    known = max(count - horizon, 0)
    with np.errstate(invalid="ignore"):
        returns[:known] = history.close[horizon:] / history.open[1 : known + 1] - 1
    return Labels(returns, returns, np.minimum(np.arange(count) + horizon, count - 1))


def forward_direction(history: History, horizon: int) -> Labels:
    """1 where `forward_return` is a gain, and otherwise -1."""
    later = forward_return(history, horizon)
    return Labels(np.where(later.returns == 0, -1.0, np.sign(later.returns)), later.returns, later.end)


def triple_barrier(history: History, horizon: int, width: ArrayLike) -> Labels:
    """1 or -1 for the barrier reached first, each `width` (a share) from the next open; 0 after `horizon` bars.

    A bar that reaches both does not say which came first. It gets 0 and no return: neither side is right.
    """
    count = len(history.close)
    labels = Labels(np.full(count, np.nan), np.full(count, np.nan), np.full(count, count - 1))
    widths = np.broadcast_to(width, count).astype(np.float64)
    open_, high, low, close = map(np.array, (history.open, history.high, history.low, history.close))
    _first_touch(open_, high, low, close, widths, horizon, labels.value, labels.returns, labels.end)
    return labels


@kernel
def _first_touch(
    open_: Floats,
    high: Floats,
    low: Floats,
    close: Floats,
    width: Floats,
    horizon: int,
    value: Floats,
    returns: Floats,
    end: Ints,
) -> None:
    for row in range(len(close) - 1):
        if not width[row] > 0:
            end[row] = row
            continue
        entry = open_[row + 1]
        upper, lower = entry * (1 + width[row]), entry * (1 - width[row])
        for bar in range(row + 1, min(row + horizon + 1, len(close))):
            above, below = high[bar] >= upper, low[bar] <= lower
            if open_[bar] >= upper or open_[bar] <= lower:  # a gap through a barrier exits at the open
                side, price = np.sign(open_[bar] - entry), open_[bar]
            elif above != below:
                side, price = (1.0, upper) if above else (-1.0, lower)
            elif above or bar == row + horizon:
                side, price = 0.0, entry if above else close[bar]
            else:
                continue
            value[row], returns[row], end[row] = side, price / entry - 1, bar
            break


def uniqueness(starts: Ints, ends: Ints) -> Floats:
    """For labels that span rows `starts` to `ends` inclusive: the mean, over its rows, of 1 / labels alive."""
    length = int(ends.max(initial=0)) + 2
    alive = np.cumsum(np.bincount(starts, minlength=length) - np.bincount(ends + 1, minlength=length))
    shares_before = np.concatenate([[0.0], np.cumsum(1 / np.maximum(alive, 1))])
    return np.asarray((shares_before[ends + 1] - shares_before[starts]) / (ends - starts + 1))
