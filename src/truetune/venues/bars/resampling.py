"""Longer bars made from shorter ones, on the market's own clock."""

from dataclasses import replace

import numpy as np
import pandas as pd

from truetune.core.arrays import Ints, Times
from truetune.core.clock import DAY, HOUR
from truetune.core.errors import StrategyError
from truetune.venues.bars.history import History

_MONTHS = {"MS": 1, "ME": 1, "M": 1, "1M": 1, "QS": 3, "YS": 12}
_WEEK, _FIRST_MONDAY = 7 * DAY, 4 * DAY


def resample(history: History, length: str) -> tuple[History, Ints]:
    """Bars of `length`, and for each row of `history` how many of them are complete at its close.

    A longer bar is complete with its last row. That takes the time of the next row, but nothing of its
    prices, and an order can fill no sooner than that row's open.
    """
    sessions = history.sessions
    clock = np.append(sessions.clock, sessions.next_clock)
    span = bar_length_of(length)
    starts = period_starts(clock, length, sessions.week_starts_on_sunday)
    # When the clocks go back, an hour comes twice. It is two hourly bars, but part of one longer bar.
    is_last = np.diff(np.maximum.accumulate(starts)) > 0
    if span <= HOUR:
        is_last = (np.diff(starts) != 0) | (np.diff(clock) <= 0)
    firsts = np.flatnonzero(np.append(True, is_last[:-1]))
    last = history.rows(np.append(firsts[1:], len(is_last)) - 1)
    is_intraday = span < DAY
    longer = replace(
        last,
        time=starts[firsts] + (history.time[firsts] - clock[firsts] if is_intraday else 0),
        open=history.open[firsts],
        high=np.maximum.reduceat(history.high, firsts),
        low=np.minimum.reduceat(history.low, firsts),
        volume=np.add.reduceat(history.volume, firsts),
        sessions=replace(last.sessions, clock=starts[firsts], zoned=sessions.zoned and is_intraday),
    )
    return longer, np.cumsum(is_last)


def bar_length_of(length: str) -> int:
    return 31 * DAY * _MONTHS[length] if length in _MONTHS else _span(length)


def _span(length: str) -> int:
    try:
        span = {"W": _WEEK, "D": DAY}.get(length) or pd.Timedelta(length).value
    except ValueError:
        span = 0
    if span <= 0:
        raise StrategyError(f"cannot read the bar length {length!r}; write it like 15min, 4h, 1D, W or MS")
    return span


def period_starts(clock: Times, length: str, week_starts_on_sunday: bool) -> Times:
    """The start of the period that each time lies in. Periods count from 1970."""
    if length in _MONTHS:
        months = clock.view("M8[ns]").astype("M8[M]").view(np.int64)
        return (months - months % _MONTHS[length]).view("M8[M]").astype("M8[ns]").view(np.int64)
    span = _span(length)
    origin = _FIRST_MONDAY - (DAY if week_starts_on_sunday else 0) if span % _WEEK == 0 else 0
    return clock - (clock - origin) % span
