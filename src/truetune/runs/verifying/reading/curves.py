"""Returns, an equity curve, or a table with one of these for each trial."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats, Ints, Times
from truetune.core.clock import YEAR, format_time
from truetune.core.errors import DataError
from truetune.io.tables import NO_TIME, Column, mostly_numbers, read_numbers, read_percent, read_values
from truetune.runs.verifying.reading.options import Roles, plain_name
from truetune.runs.verifying.reading.results import UNDATED, Curves, made_up_times

_FEWEST_ROWS, _FEWEST_TO_TELL = 3, 10
# Yearly volatility, were the numbers fractions. Between the two, they could be either.
_SURELY_FRACTIONS, _SURELY_PERCENT = 1.5, 4.0
_SAY_KIND = 'say what it holds with --kind returns, equity or pnl (in Python, read={"kind": ...})'
_NOT_TRIALS = ("drawdown", "drawdownpct", "drawdownduration", "cash")


@dataclass(frozen=True)
class _Read:
    """Columns as returns, a row each."""

    kind: str
    returns: Floats
    capital: float | None = None
    compounding: bool = True
    note: str = ""


def read_curves(roles: Roles) -> Curves:
    table, stamps = roles.table, next(iter(roles.stamps()), None)
    times = made_up_times(np.arange(len(table), dtype=float)) if stamps is None else roles.times(stamps)
    if stamps is not None:
        table.refuse(stamps, times == NO_TIME, "is no date; fill it in, or remove the row")
    columns, kind = _result_columns(roles, stamps)
    values = np.array([read_numbers(table, column) for column in columns])
    names, order = tuple(column.name for column in columns), np.argsort(times, kind="stable")
    is_long = len(columns) == 1 and roles.has("trial") and len(np.unique(times)) < len(times)
    if is_long:
        times, names, values = _a_row_for_each_trial(roles, times, values[0])
    else:
        times, values = times[order], values[:, order]
    too_few = DataError(f"{table.source} has under {_FEWEST_ROWS} rows of results, which can show nothing")
    if len(times) < _FEWEST_ROWS or not np.isfinite(values).any():
        raise too_few
    kind = roles.options.kind or kind or _kind_by_shape(values, roles, columns[0])
    flow, flows = _flows(roles, values, order) if kind == "equity" and not is_long else (None, None)
    read = _as_returns(roles, columns[0], kind, values, times, flows)
    if kind == "returns" and stamps is not None and not is_long:
        repeated = np.zeros(len(times), bool)
        repeated[order[1:]] = np.diff(times) == 0
        mend = "comes twice; keep one return for each time, or name the column of trials with --column trial=NAME"
        table.refuse(stamps, repeated, mend)
    returns = read.returns
    if not is_long and (windows := table.find(["window"])):  # our own equity.csv starts afresh in each
        labels = windows[0].text()[order]
        returns = np.where(np.append(False, labels[1:] != labels[:-1]), 0.0, returns)
    known = np.flatnonzero(np.isfinite(returns).any(axis=0))
    if len(known) < _FEWEST_ROWS - 1:
        raise too_few
    rows = slice(known[0], known[-1] + 1)
    market = None if is_long else _market(roles, columns, times, order)
    position = None if len(names) > 1 else roles.get("position")
    notes = [read.note, "" if stamps else UNDATED]
    notes.append(f"Deposits and withdrawals were told by {flow.name!r}." if flow else "")
    if blanks := np.count_nonzero(np.isnan(returns[:, rows])) * (len(names) == 1):
        notes.append(f"{blanks:,} blank return(s) were taken as 0.")
    return Curves(
        kind="trials" if len(names) > 1 else read.kind,
        dated=stamps is not None,
        capital=read.capital,
        notes=tuple(filter(None, notes)),
        times=times[rows],
        returns=np.nan_to_num(returns[:, rows]),
        names=names,
        compounding=read.compounding,
        may_hide_deposits=kind == "equity" and flow is None,
        market=None if market is None else np.nan_to_num(market[rows]),
        positions=None if position is None else np.nan_to_num(read_numbers(table, position))[order][rows],
    )


def _flows(roles: Roles, equity: Floats, order: Ints) -> tuple[Column | None, Floats | None]:
    """The column that tells of deposits and withdrawals, and those by period."""
    if flow := roles.get("flow"):
        return flow, np.nan_to_num(read_numbers(roles.table, flow))[order]
    if len(equity) == 1 and (pnl := roles.get("pnl")):
        gains = np.nan_to_num(read_numbers(roles.table, pnl))[order]
        if not wanders(gains[np.newaxis]):  # what is no profit was paid in
            return pnl, np.nan_to_num(np.diff(equity[0], prepend=np.nan) - gains)
    return None, None


def _result_columns(roles: Roles, stamps: Column | None) -> tuple[list[Column], str | None]:
    """The columns of results, and their kind if their names tell it."""
    table = roles.table
    given = [role for role in ("returns", "equity", "cumulative", "pnl") if roles.was_given(role)]
    # Beside a column named "strategy", one named "returns" is the market's.
    own = [each for each in roles.named(["strategy"]) if read_values(table, each).dtype.kind == "f"]
    if own and not given:
        return own, None
    for role in given or ("equity", "returns", "cumulative", "pnl"):
        if found := roles.all(role):
            namesakes = [each for each in found if plain_name(each) == plain_name(found[0])]
            return namesakes, None if plain_name(found[0]) == "value" and not given else role
    if len(roles.named(["open", "high", "low"])) == 3:
        raise DataError(
            f"{table.source} holds prices, not results; `truetune tune` backtests a strategy on prices"
        )
    others = [stamps, *roles.all("benchmark"), *roles.all("flow"), *roles.all("position")]
    others += roles.named([*_NOT_TRIALS])
    values = {each: read_values(table, each) for each in table.columns if each not in others}
    numbers = [each for each, own in values.items() if own.dtype.kind == "f" and not _counts_rows(own)]
    numbers = [each for each in numbers if np.isfinite(values[each]).any()] or roles.all("benchmark")[:1]
    for column in (each for each, own in values.items() if own.dtype.kind != "f"):
        if mostly_numbers(column):
            read_numbers(table, column)  # a trial with one faulty cell must not be passed over
    is_whole = [bool(np.all(np.nan_to_num(values.get(each, 0.5)) % 1 == 0)) for each in numbers]
    if not numbers or (stamps is None and len(numbers) > 1 and any(is_whole)):
        found_names = ", ".join(repr(each.name) for each in table.columns[:15])
        raise DataError(
            f"{table.source} has no column that is plainly returns, equity or P&L (it has {found_names}); name one "
            "with --column returns=NAME, equity=NAME or pnl=NAME. A table of trials has a row for each date and a "
            "column for each trial"
        )
    return numbers, None


def _counts_rows(values: Floats) -> bool:
    return bool((np.abs(np.diff(values)) == 1).all() and np.ptp(values) == len(values) - 1)


def _a_row_for_each_trial(
    roles: Roles, times: Times, values: Floats
) -> tuple[Times, tuple[str, ...], Floats]:
    trial = roles.need("trial", "the trials' names")
    rows = pd.DataFrame({"time": times, "trial": trial.text(), "value": values})
    roles.table.refuse(
        trial, rows.duplicated(["time", "trial"]).to_numpy(), "has that date twice; keep one row"
    )
    wide = rows.pivot(index="trial", columns="time", values="value")
    return wide.columns.to_numpy(np.int64), tuple(wide.index), wide.to_numpy(float)


def wanders(values: Floats) -> bool:
    """Whether each value is near the one before, as a level is and a return is not."""
    own = [row[np.isfinite(row)] for row in values]
    ratios = [np.diff(row).var() / row.var() for row in own if len(row) > _FEWEST_TO_TELL and np.ptp(row) > 0]
    return bool(ratios) and float(np.median(ratios)) < (0.25 if values.shape[1] > 40 else 0.1)


def running_total(roles: Roles, column: Column) -> DataError:
    return DataError(
        f"{roles.table.source}, column {column.name!r} looks like a running total, not each period's result. Name "
        f"it with --column cumulative=NAME if it is one, or else {_SAY_KIND}"
    )


def _kind_by_shape(values: Floats, roles: Roles, column: Column) -> str:
    low, middle = np.nanmin(values), np.nanmedian(values)
    if low > 0 and middle > 0.5:
        is_near_one = abs(np.nanmean(values) - 1) < 0.05 and np.nanmin(values) < 1
        if is_near_one and values.shape[1] > 40 and not wanders(values):
            return "growth"
        return "equity"
    if wanders(values):
        raise running_total(roles, column)
    return "pnl" if np.nanmax(np.abs(values)) > 100 else "returns"


def _as_returns(
    roles: Roles, column: Column, kind: str, values: Floats, times: Times, flows: Floats | None = None
) -> _Read:
    place = f"{roles.table.source}, column {column.name!r}"
    named = f"The column {column.name!r} was" if column.name and len(values) == 1 else "The numbers were"
    if kind in ("returns", "pnl") and wanders(values) and not roles.options.kind:
        raise running_total(roles, column)
    if kind == "growth":
        return _Read("returns", values - 1, note=f"{named} read as 1 plus each period's return.")
    if kind == "returns":
        is_percent = _is_percent(roles, column, values, times)
        returns = values / 100 if is_percent else values
        is_log = plain_name(column).startswith("log")
        how = ("percent" if is_percent else "fractions") + (", in logarithms" if is_log else "")
        return _Read(
            "returns", np.expm1(returns) if is_log else returns, note=f"{named} read as returns in {how}."
        )
    levels = pd.DataFrame(values).ffill(axis="columns").to_numpy()
    if kind == "cumulative" and "ret" in plain_name(column):
        growth = levels + (_first(levels) < 0.5)  # were they fractions
        is_percent = _is_percent(roles, column, np.diff(growth) / np.maximum(growth[:, :-1], 0.01), times)
        levels = levels / 100 if is_percent else levels
        kind, levels = "equity", levels + (_first(levels) < 0.5)
    if kind == "equity":
        if (start := _first(levels)) <= 0:
            raise DataError(
                f"{place} starts at {start:g}, so it is no account's value. If it is a running total of P&L, name it "
                "with --column cumulative=NAME"
            )
        # A deposit is taken to come at the start of its period, and a withdrawal at the end.
        paid_in = 0.0 if flows is None else flows[1:]
        gains, staked = np.diff(levels) - paid_in, levels[:, :-1] + np.maximum(paid_in, 0)
        returns = np.divide(gains, staked, out=np.where(np.isnan(gains), np.nan, 0.0), where=staked > 0)
        padded = np.insert(returns, 0, np.nan, axis=1)
        return _Read("equity", padded, start, note=f"{named} read as the account's value.")
    gains = np.diff(np.nan_to_num(levels), prepend=0) if kind == "cumulative" else np.nan_to_num(values)
    capital = bank_for(gains)
    note = f"{named} read as {'a running total of ' if kind == 'cumulative' else ''}P&L in money."
    return _Read("pnl", gains / capital, capital, compounding=False, note=note)


def _first(levels: Floats) -> float:
    known = levels[np.isfinite(levels).any(axis=1)][0]
    return float(known[np.isfinite(known)][0])


def bank_for(gains: Floats, at_least: float = 0.0) -> float:
    """A round account for P&L that names none: four times its deepest fall, and more than it ever had at stake."""
    totals = np.insert(np.cumsum(gains, axis=-1), 0, 0.0, axis=-1)
    deepest = float((np.maximum.accumulate(totals, axis=-1) - totals).max())
    needed = max(4 * deepest, 10 * float(np.abs(gains).max()), at_least) or 1.0
    step = 10.0 ** math.floor(math.log10(needed))
    return math.ceil(needed / step) * step


def _is_percent(roles: Roles, column: Column, values: Floats, times: Times) -> bool:
    if read_percent(roles.table, column)[1]:
        return False
    if roles.options.unit:
        return roles.options.unit == "percent"
    periods_a_year = (len(times) - 1) * YEAR / max(int(times[-1] - times[0]), 1)
    volatility = float(np.nanstd(values)) * math.sqrt(periods_a_year)
    if "%" in column.name or volatility >= _SURELY_PERCENT:
        return True
    if volatility > _SURELY_FRACTIONS and np.nanmin(values) >= -1:
        raise DataError(
            f"{roles.table.source}, column {column.name!r} could be fractions, with a volatility of {volatility:.0%} "
            f"a year since {format_time(times[0])[:10]}, or percent, with {volatility / 100:.1%}; say which with "
            '--unit fraction or percent (in Python, read={"unit": ...})'
        )
    return volatility > _SURELY_FRACTIONS


def _market(roles: Roles, results: list[Column], times: Times, order: Ints) -> Floats | None:
    beside = roles.named(["returns", "return"]) if plain_name(results[0]).startswith("strategy") else []
    column = next((each for each in (*roles.all("benchmark"), *beside) if each not in results), None)
    if column is None:
        return None
    values = read_numbers(roles.table, column)[np.newaxis, order]
    kind = "equity" if np.nanmin(values) > 0 else "returns"
    market: Floats = _as_returns(roles, column, kind, values, times).returns[0]
    return market
