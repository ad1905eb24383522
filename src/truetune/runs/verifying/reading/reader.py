"""Tells what kind of results an export holds, and hands it to that kind's reader."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pandas as pd

from truetune.core.errors import DataError
from truetune.io.tables import TextTable, find_files, from_frame, read_table
from truetune.io.tables.files import MAX_FILE_BYTES
from truetune.io.unpacking import UNREADABLE, members
from truetune.runs.verifying.reading.bets import read_bets
from truetune.runs.verifying.reading.curves import read_curves
from truetune.runs.verifying.reading.fills import read_fills
from truetune.runs.verifying.reading.losses import with_losses
from truetune.runs.verifying.reading.options import FEES, KNOWN, ResultsOptions, Roles
from truetune.runs.verifying.reading.results import Closed, Curves
from truetune.runs.verifying.reading.statements import trades_in_json
from truetune.runs.verifying.reading.trades import read_trades

_LABEL = "the table"
_LONGEST_REPEAT = 8  # rows
_FREQTRADE = re.compile(r"backtest-result-[\d_-]+\.json")  # among the files of its archive


def read_results(source: Any, options: ResultsOptions) -> Curves | Closed:
    table = _table(source, options)
    results = _read_by_kind(with_losses(Roles(table, options)))
    if isinstance(results, Closed):
        _refuse_overlap(table)
    return results


def _refuse_overlap(table: TextTable) -> None:
    """Two like rows may be two bets. A long run of them is exports pasted together, and would count as proof twice."""
    cells = pd.DataFrame({at: column.cells.to_pandas() for at, column in enumerate(table.columns)})
    _, firsts, kinds = np.unique(
        pd.util.hash_pandas_object(cells, index=False), return_index=True, return_inverse=True
    )
    original = firsts[kinds]
    goes_on = (original < np.arange(len(table))) & (np.diff(original, append=-1) == 1)
    if len(ends := np.flatnonzero(pd.Series(goes_on).rolling(_LONGEST_REPEAT).sum() == _LONGEST_REPEAT)):
        start = int(ends[0]) - _LONGEST_REPEAT + 1
        raise DataError(
            f"{table.place(start)} and the rows after it repeat those from {table.unit} "
            f"{table.lines[original[start]]}; remove the overlap"
        )


def _read_by_kind(roles: Roles) -> Curves | Closed:
    if roles.options.kind or any(map(roles.was_given, ("returns", "equity", "cumulative"))):
        return read_curves(roles)
    has_outcomes = any(map(roles.has, ("pnl", "result", "payout")))
    if roles.has("odds") or (has_outcomes and roles.has("stake", "price")):
        return read_bets(roles)
    is_one_a_trade = any(map(roles.has, ("entry_time", "exit_time", "exit_bar", "trade")))
    if roles.has("pnl") and not is_one_a_trade and _has_a_row_a_period(roles):
        return read_curves(roles)
    if (
        roles.has("pnl")
        or roles.has("entry_price", "exit_price")
        or (is_one_a_trade and roles.has("trade_return"))
    ):
        return read_trades(roles)
    has_curve = roles.has("equity") or roles.has("returns")
    if roles.has("price", "size") and (roles.has("side") or not has_curve):
        return read_fills(roles)
    is_tips = roles.has("price", "result") and not has_curve  # at level stakes
    return read_bets(roles) if is_tips else read_curves(roles)


def _has_a_row_a_period(roles: Roles) -> bool:
    if (
        not (stamps := roles.stamps())
        or any(map(roles.has, ("instrument", "side", "size")))
        or roles.named(FEES)
    ):
        return False
    return len(stamps) == 1 and len(np.unique(roles.times(stamps[0]))) == len(roles.table) > 2


def _table(source: Any, options: ResultsOptions) -> TextTable:
    if not isinstance(source, str | os.PathLike):
        return from_frame(_frame(source), _LABEL, options, KNOWN)
    path, *others = find_files(source)
    if others:
        raise DataError(f"{source} holds {len(others) + 1} tables; name the one with the results")
    if path.suffix.lower() == ".zip" and (trades := _freqtrade_archive(path)):
        return from_frame(pd.DataFrame(trades), str(path), options, KNOWN)
    return read_table(path, options, KNOWN)


def _freqtrade_archive(path: Path) -> Any:
    try:
        for name, file in members(path):
            if _FREQTRADE.fullmatch(name):
                return trades_in_json(orjson.loads(file.read(MAX_FILE_BYTES)))
    except (orjson.JSONDecodeError, *UNREADABLE) as error:
        raise DataError(f"{path} cannot be read: {error}") from None
    return None


def _frame(source: Any) -> pd.DataFrame:
    if isinstance(source, pd.Series) and "_equity_curve" in source.keys():  # noqa: SIM118 (backtesting.py's statistics)
        source = source["_equity_curve"]
    elif type(source).__module__.startswith("vectorbt"):
        is_portfolio = hasattr(source, "init_cash")
        source = source.returns() if is_portfolio else source.records_readable
    if isinstance(source, pd.Series):
        return source.to_frame("" if source.name is None else source.name)
    if not isinstance(source, pd.DataFrame | np.ndarray | list | tuple | Mapping):
        raise DataError(
            f"the results must be a path, a Series, a DataFrame or an array, not {type(source).__name__}"
        )
    try:
        frame = pd.DataFrame(source)
    except ValueError as error:
        raise DataError(f"the results are not a table: {error}") from None
    if frame.columns.nlevels > 1:  # a trial's parameters
        return frame.set_axis([", ".join(map(str, labels)) for labels in frame.columns], axis="columns")
    return frame
