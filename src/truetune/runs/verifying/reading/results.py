"""The two shapes that every export is read into."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats, Times
from truetune.core.errors import DataError

UNDATED = "It has no dates, so each row or bar is taken as one trading day. Yearly figures depend on that."
_MOST_UNDATED = 50_000


@dataclass(frozen=True, kw_only=True)
class Results:
    kind: str  # "returns", "equity", "trials", "trades", "fills" or "bets"
    dated: bool = True  # otherwise the times are made up
    capital: float | None = None
    notes: tuple[str, ...] = ()  # how it was read
    objections: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Curves(Results):
    """Returns by period: of one strategy, or of each trial."""

    times: Times
    returns: Floats  # a row for each name
    names: tuple[str, ...]
    compounding: bool = True
    may_hide_deposits: bool = False
    market: Floats | None = None  # a benchmark's returns
    positions: Floats | None = None  # as shares of the account


@dataclass(frozen=True, kw_only=True)
class Closed(Results):
    """Trades or bets, by the time that each was closed.

    `table` has `instrument`, `entry_time`, `exit_time` and `pnl`, which is after any `costs`. Trades may have `side`,
    `units`, `entry_price`, `exit_price`, and their `value` when opened. Bets have `side`, `odds` and `stake`.
    """

    table: pd.DataFrame
    has_entries: bool  # otherwise `entry_time` only repeats `exit_time`
    is_gross: bool = False  # it is plain that no costs were taken
    still_open: pd.DataFrame | None = None  # trades whose result the export does not give


def made_up_times(rows: Floats) -> Times:
    """Weekdays in place of the numbers of rows or bars."""
    if np.abs(rows).max() > _MOST_UNDATED:
        raise DataError(
            f"over {_MOST_UNDATED:,} rows or bars cannot be trading days; add a column with their times"
        )
    days = np.busday_offset(np.datetime64("2000-01-03"), rows.astype(np.int64))
    return np.asarray(days.astype("M8[ns]").view(np.int64))
