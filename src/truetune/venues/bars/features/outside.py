"""Series from outside the bars, each value seen only once it was known."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats, Times
from truetune.core.clock import DAY
from truetune.core.errors import DataError, InputError
from truetune.io.tables import (
    NO_TIME,
    Spelling,
    holds_dates,
    name_key,
    read_numbers,
    read_table,
    read_times,
)
from truetune.venues.bars.reading.columns import ROLES
from truetune.venues.bars.views import Bars


@dataclass(frozen=True, eq=False)
class Outside:
    """A feature that gives, at each bar's close, the latest value known by then."""

    known: Times
    values: Floats

    @classmethod
    def of(cls, series: pd.Series, known_after: str | None = None) -> "Outside":
        """A value is known `known_after` its stamp; by default one usual step after, like a bar."""
        if not isinstance(series.index, pd.DatetimeIndex):
            raise InputError("an outside series needs dates as its index")
        series = series[series.index.notna()].dropna().sort_index(kind="stable")
        times = pd.DatetimeIndex(series.index).as_unit("ns").to_numpy("M8[ns]").view(np.int64)
        if len(times) < 2 or (repeats := series.index[series.index.duplicated()]).size:
            problem = "under two values" if len(times) < 2 else f"two values for {repeats[0]}"
            raise DataError(f"the outside series has {problem}; it needs one for each of its times")
        return cls(times + _delay(times, known_after), series.to_numpy(dtype=np.float64))

    @classmethod
    def read(cls, path: str, column: str, known_after: str | None, spelling: Spelling) -> "Outside":
        table = read_table(Path(path), spelling, {*ROLES["time"], name_key(column)})
        dated = table.find(ROLES["time"]) or [each for each in table.columns if holds_dates(each)]
        if not dated:
            raise DataError(f"{table.source} has no column of dates; name one `date` or `time`")
        times, values = read_times(table, dated[0]).utc, read_numbers(table, table.column(column))
        if (undated := (times == NO_TIME) & ~np.isnan(values)).any():
            raise table.fault(dated[0], int(undated.argmax()), "is no time for this value; fill it in")
        return cls.of(pd.Series(values, index=pd.DatetimeIndex(times.view("M8[ns]"))), known_after)

    def __call__(self, bars: Bars) -> Floats:
        latest = np.searchsorted(self.known, bars.history.sessions.end, side="right")
        return np.concatenate([[np.nan], self.values])[latest]


def _delay(times: Times, known_after: str | None) -> int:
    if known_after is None:
        step = int(np.median(np.diff(times)))
        # A month's or a quarter's figure that is dated by its first day is published during the next.
        is_dated_early = step >= 28 * DAY and np.median(pd.DatetimeIndex(times.view("M8[ns]")).day) == 1
        return 2 * step if is_dated_early else step
    try:
        delay = pd.Timedelta(known_after).value if str(known_after)[-1:].isalpha() else -1
    except ValueError:
        delay = -1
    if delay < 0:
        raise InputError(f"cannot read known_after = {known_after!r}; write a delay like 0s, 8h or 45D")
    return delay
