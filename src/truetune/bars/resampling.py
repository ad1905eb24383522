"""Longer bars made from shorter ones."""

import numpy as np
import pandas as pd

from truetune.bars.history import History
from truetune.core.arrays import Times
from truetune.core.errors import StrategyError


def resample(history: History, length: str) -> tuple[History, Times]:
    """Bars of `length`, and the time each one ends. Weeks start on Monday; other lengths count from 1970."""
    times = pd.DatetimeIndex(history.time.view("M8[ns]"))
    calendar = {"W": "W", "1W": "W", "MS": "M", "ME": "M", "M": "M", "1M": "M", "QS": "Q", "YS": "Y"}
    if length in calendar:
        spans = times.to_period(calendar[length])
        starts, ends = (each.start_time.to_numpy("M8[ns]").view(np.int64) for each in (spans, spans + 1))
    else:
        try:
            span = pd.Timedelta(length).value
        except ValueError:
            raise StrategyError(
                f"cannot read the bar length {length!r}; write it like 15min, 4h, 1D, W or MS"
            ) from None
        starts = history.time // span * span
        ends = starts + span
    firsts = np.flatnonzero(np.diff(starts, prepend=starts[0] - 1))
    last = history.rows(np.append(firsts[1:], len(starts)) - 1)
    longer = History(
        history.symbol,
        starts[firsts],
        history.open[firsts],
        np.maximum.reduceat(history.high, firsts),
        np.minimum.reduceat(history.low, firsts),
        last.close,
        np.add.reduceat(history.volume, firsts),
        last.traded,
        last.suspect,
        last.member,
        last.extras,
    )
    return longer, ends[firsts]
