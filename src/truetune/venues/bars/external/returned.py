"""Reading what a function returns: returns by date, alone or with its positions or its trades."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats, Ints, Times
from truetune.core.clock import format_time
from truetune.core.errors import StrategyError
from truetune.venues.bars.external.outcome import Outcome
from truetune.venues.bars.external.positions import outcome_of_returns
from truetune.venues.bars.history import History

_RETURNS, _POSITIONS = ("returns", "return"), ("position", "positions")
_TOO_LARGE = 0.3  # for the middle return of a bar
_WANTED = "return each bar's return after costs, as a Series on the frame's index"


def read_returned(result: Any, history: History) -> Outcome:
    returns, offered = _parts(result)
    values = by_bar(returns, history.time, "returns")
    known = np.flatnonzero(~np.isnan(values))
    values = np.nan_to_num(values, nan=0.0, posinf=np.inf, neginf=-np.inf)
    if np.isinf(values).any():
        raise StrategyError(f"the return of {format_time(history.time[np.isinf(values)][0])} is infinite")
    if len(sizes := np.abs(values[values != 0])) > 10 and (usual := np.median(sizes)) > _TOO_LARGE:
        raise StrategyError(
            f"the function's usual return is {usual:.3g}, or {usual:.0%} a bar. Give returns as shares (0.01 is "
            "1%), not percent, positions or equity; for an equity curve, return equity.pct_change()"
        )
    if isinstance(offered, pd.DataFrame) and offered.shape[1] > 1:
        offered = _positions_of_trades(offered, history.time)
    positions = None if offered is None else np.nan_to_num(by_bar(offered, history.time, "positions"))
    return outcome_of_returns(history, values, positions, int(known[0]) if len(known) else 0)


def _parts(result: Any) -> tuple[Any, Any]:
    if isinstance(result, tuple) and len(result) == 2:
        return result[0], result[1]
    if isinstance(result, Mapping) or (isinstance(result, pd.DataFrame) and result.shape[1] > 1):
        named = {str(name).lower(): name for name in result}
        returns, offered = (
            next((result[named[name]] for name in names if name in named), None)
            for names in (_RETURNS, (*_POSITIONS, "trades") if isinstance(result, Mapping) else _POSITIONS)
        )
        if returns is None:
            raise StrategyError(f"the function returned {', '.join(named)}, and none is named 'returns'")
        return returns, offered
    return result, None


def by_bar(series: Any, times: Times, what: str) -> Floats:
    """A number for each bar, NaN where there is none. Numbers without dates end with the last bar."""
    if isinstance(series, pd.DataFrame) and series.shape[1] == 1:
        series = series.iloc[:, 0]
    if series is None or np.ndim(series) != 1:
        given = "None" if series is None else "one number" if np.ndim(series) == 0 else "a table"
        raise StrategyError(f"the function returned {given} as its {what}; {_WANTED}")
    try:
        values = pd.Series(series).to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError):
        raise StrategyError(f"the function's {what} are not numbers; {_WANTED}") from None
    aligned = np.full(len(times), np.nan)
    if isinstance(series, pd.Series) and not pd.api.types.is_numeric_dtype(series.index):
        dates = _as_times(series.index)
        # Dates beyond the frame come from outside it, which the leak check names.
        inside = (dates >= times[0]) & (dates <= times[-1])
        aligned[_rows(dates[inside], times, what)] = values[inside]
    elif len(values) <= len(times):
        aligned[len(times) - len(values) :] = values
    else:
        raise StrategyError(
            f"the function returned {len(values):,} {what} for {len(times):,} bars; use only its own frame"
        )
    return aligned


def _as_times(dates: Any) -> Times:
    dates = dates.to_timestamp() if isinstance(dates, pd.PeriodIndex) else dates
    return pd.DatetimeIndex(dates).to_numpy("M8[ns]").view(np.int64)


def _rows(dates: Times, times: Times, what: str) -> Ints:
    rows = np.searchsorted(times, dates)
    if len(strays := dates[times[rows] != dates]):
        raise StrategyError(
            f"the function's {what} have {format_time(strays[0])}, which is no bar; {_WANTED}"
        )
    if len(twice := np.flatnonzero(np.bincount(rows) > 1)):
        raise StrategyError(f"the function's {what} have {format_time(times[twice[0]])} twice; {_WANTED}")
    return rows


def _positions_of_trades(trades: pd.DataFrame, times: Times) -> Floats:
    """A trade with no `exit_time` is still open. It is long unless `side` says otherwise, and its `size` is 1."""
    trades = trades.rename(columns=lambda name: str(name).lower())
    if not {"entry_time", "exit_time"} <= set(trades):
        raise StrategyError("the function's trades need the columns entry_time and exit_time")
    sizes = np.broadcast_to(np.asarray(trades.get("size", 1.0), float), len(trades))
    if "side" in trades:  # a short's size may be negative too
        sizes = np.where(trades["side"].astype(str).str.match("(?i)short|sell|-"), -np.abs(sizes), sizes)
    changes = np.zeros(len(times) + 1)
    exits = np.searchsorted(times, _as_times(trades["exit_time"]))
    np.add.at(changes, np.searchsorted(times, _as_times(trades["entry_time"])), sizes)
    np.add.at(changes, np.where(trades["exit_time"].isna(), len(times), exits), -sizes)
    return np.cumsum(changes[:-1]).round(12)
