"""What followed each bar's close. A label starts where the simulator would fill: at the next open,
or in a file of closes at the next close. It is read from the true bars, even where features are shown noise.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from truetune.core.arrays import Bools, Floats, Ints
from truetune.core.errors import InputError, unknown
from truetune.core.jit import kernel
from truetune.venues.bars.data import BarData
from truetune.venues.bars.fills import ROUNDING
from truetune.venues.bars.flat_bars import closes_alone, limit_locks
from truetune.venues.bars.history import History


class Labels(NamedTuple):
    """A row for each bar. A label is NaN, which is not 0, where the data ends too soon to tell,
    or no order could have started it.
    """

    value: Floats
    returns: Floats  # of a long position held until the label ends
    end: Ints  # the row at whose close it is known; the last row while it is not

    def directions(self) -> "Labels":
        """1 for a gain, and otherwise -1."""
        return self._replace(value=np.where(self.returns == 0, -1.0, np.sign(self.returns)))


def labels_of(data: BarData, horizon: int, widths: Floats | None = None) -> Labels:
    """For all the rows of the data: the `triple_barrier` of these `widths`, or else the `forward_return`."""
    parts = []
    for history, first, stop in zip(data.histories, data.offsets, data.offsets[1:], strict=False):
        if widths is None:
            own = forward_return(history, horizon)
        else:
            own = triple_barrier(history, horizon, widths[first:stop])
        parts.append(own._replace(end=own.end + first))
    return Labels(*map(np.concatenate, zip(*parts, strict=True)))


def last_rows(history: History, horizon: int) -> Ints:
    """The row at whose close each label has run for `horizon` bars. It may lie beyond the data."""
    starts_late = np.append(closes_alone(history), False)[1:]
    return np.asarray(np.arange(len(history.close)) + horizon + starts_late)


def _is_delisted(history: History) -> bool:
    return bool(len(history.close) and history.close[-1] == 0)


def _can_enter(history: History) -> Bools:
    """Whether the next bar fills orders. A run of limit moves is easy to foretell, and cannot be bought."""
    return np.append(history.traded & (limit_locks(history) == 0), False)[1:]


def forward_return(history: History, horizon: int) -> Labels:
    """The return from the fill to the close `horizon` bars on. A fall to nothing counts, however soon it came."""
    count, end = len(history.close), last_rows(history, horizon)
    returns, known = np.full(count, np.nan), np.flatnonzero((end < count) & _can_enter(history))
    with np.errstate(invalid="ignore"):
        returns[known] = history.close[end[known]] / history.open[known + 1] - 1
    if _is_delisted(history):  # or models would learn from survivors alone
        returns[:-1][end[:-1] >= count] = -1.0
    return Labels(returns, returns, np.minimum(end, count - 1))


def triple_barrier(history: History, horizon: int, width: ArrayLike) -> Labels:
    """1 or -1 for the barrier reached first, each `width` (a share) from the fill; 0 after `horizon` bars.

    A bar that reaches both does not say which came first. It gets 0 and no return: neither side is right.
    """
    count = len(history.close)
    labels = Labels(np.full(count, np.nan), np.full(count, np.nan), np.full(count, count - 1))
    widths = np.where(_can_enter(history), width, 0.0)
    open_, high, low, close = map(np.array, (history.open, history.high, history.low, history.close))
    last = last_rows(history, horizon)
    _first_touch(open_, high, low, close, widths, last, labels.value, labels.returns, labels.end)
    return labels


@kernel
def _first_touch(
    open_: Floats,
    high: Floats,
    low: Floats,
    close: Floats,
    width: Floats,
    last: Ints,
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
        near_upper, near_lower = upper - ROUNDING * abs(entry), lower + ROUNDING * abs(entry)
        for bar in range(row + 1, min(last[row] + 1, len(close))):
            above, below = high[bar] >= near_upper, low[bar] <= near_lower
            if (
                open_[bar] >= near_upper or open_[bar] <= near_lower
            ):  # a gap through a barrier exits at the open
                side, price = np.sign(open_[bar] - entry), open_[bar]
            elif above != below:
                side, price = (1.0, upper) if above else (-1.0, lower)
            elif above or bar == last[row]:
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


def label_ends(data: BarData, horizon: int) -> Ints:
    """The period in which each row's label is known; one past the last where the data ends too soon."""
    parts = []
    for history, own in zip(data.histories, data.periods, strict=True):
        beyond = own[-1] if _is_delisted(history) else len(data.times)
        parts.append(np.append(own, beyond)[np.minimum(last_rows(history, horizon), len(own))])
    return np.concatenate(parts)


def excess_returns(data: BarData, horizon: int, benchmark: str | None) -> Floats:
    """Forward returns less the market's over the same dates: the `benchmark` symbol's, or else the members' mean."""
    symbols = [name.upper() for name in data.instruments]
    if benchmark is not None and benchmark.upper() not in symbols:
        raise InputError(f"eras.benchmark: {unknown('symbol', benchmark, data.instruments)}")
    opening, closing, members = np.zeros((3, len(data.times) + 1))
    for symbol, history, own in zip(symbols, data.histories, data.periods, strict=True):
        counts = history.member if benchmark is None else symbol == benchmark.upper()
        before = np.append(history.open[:1], history.close[:-1])
        opening[own] += counts * (history.open / before - 1)
        closing[own] += counts * (history.close / before - 1)
        members[own] += counts
    close = np.cumprod(1 + closing / np.maximum(members, 1))
    open_ = pd.Series(close).shift(fill_value=1.0).to_numpy() * (1 + opening / np.maximum(members, 1))
    entries = np.concatenate([np.append(own, len(data.times))[1:] for own in data.periods])
    ends = label_ends(data, horizon)
    with np.errstate(divide="ignore", invalid="ignore"):
        excess = labels_of(data, horizon).returns - (close[ends] / open_[entries] - 1)
    return np.where(members[entries] > 0, excess, np.nan).round(12)  # the benchmark's own is exactly 0
