"""What a bar with one price means: a market locked at its limit, or a file that has closes alone."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truetune.core.arrays import Bools, Floats
from truetune.venues.bars.history import History

_NARROWEST_LIMIT = 0.019  # India's 2% band, less a tick
_RECENT, _FEWEST = 20, 5  # bars that show whether a symbol usually has a range
_USUALLY = 0.9


def limit_locks(history: History) -> NDArray[np.int8]:
    """1 on a bar locked at its upper limit, where nobody sells; -1 at the lower, where nobody buys; else 0.

    Such a bar has one price, the day's highest or lowest so far and a limit's move from the day before, in a
    symbol whose other bars have a range. Where flat bars are common they only show thin trading.
    """
    flat, locks = history.high == history.low, np.zeros(len(history.time), np.int8)
    if flat.all() or not (flat & history.traded).any():
        return locks
    days, close = np.maximum.accumulate(history.sessions.days), history.close
    first_of_day = np.searchsorted(days, days)
    before = np.append(history.open[:1], close[:-1])[first_of_day]
    far = flat & history.traded & (close > 0) & (np.abs(close - before) >= _NARROWEST_LIMIT * np.abs(before))
    if not far.any():
        return locks
    highest = pd.Series(history.high).groupby(days).cummax().to_numpy()
    lowest = pd.Series(history.low).groupby(days).cummin().to_numpy()
    locks[far & (close > before) & (close == highest)] = 1
    locks[far & (close < before) & (close == lowest)] = -1
    others = history.traded & (locks == 0)
    if np.count_nonzero(others) < _FEWEST:
        return np.zeros_like(locks)
    with_range = _recent_share(~flat[others])[np.maximum(np.cumsum(others) - 1, 0)]
    locks[with_range < _USUALLY] = 0
    return locks


def closes_alone(history: History) -> Bools:
    """The bars that stand for their close alone, so that an order fills at their end and not at their start."""
    has_range = history.high > history.low
    return ~has_range if has_range.all() else _recent_share(has_range) == 0


def _recent_share(flags: Bools) -> Floats:
    """The share that is true of the latest flags. The first few are judged together."""
    count = min(_RECENT, len(flags))
    totals = np.cumsum(np.append(0, flags))
    shares: Floats = (totals[count:] - totals[:-count]) / count
    return np.pad(shares, (count - 1, 0), mode="edge")
