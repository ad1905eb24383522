"""A table of quotes, a row a bin, read into typed columns by role."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from truetune.core.arrays import Floats
from truetune.core.errors import DataError
from truetune.io.tables import Column, TextTable, read_numbers, read_times, read_values
from truetune.io.tables.table import Columns
from truetune.io.tables.times import off_midnight
from truetune.venues.markets.reading.lines import read_lines
from truetune.venues.markets.reading.odds_formats import as_decimal_odds
from truetune.venues.markets.reading.options import DETAILS, GOALS, PRICES, ReadSettings, find_roles
from truetune.venues.markets.reading.rows import DETAIL, FEATURE, RESULT, QuoteRows, end_of_day

_NUMBERS = (*PRICES, "closing", "ask_size", "bid_size", "fee_rate", "reduction", "places")
_TEXTS = ("market", "bin", "group", "winner", "won", "status", "contract_id", *DETAILS)


def panel_rows(table: TextTable, settings: ReadSettings) -> QuoteRows:
    roles = find_roles(table, settings.read)
    if settings.read.market == "place" and roles["market"].key == "placemarketid":
        table = table.take(np.flatnonzero(roles["market"].text() != ""))  # a small field has no place market
        roles = find_roles(table, settings.read)
    columns: Columns = {role: roles[role].text() for role in _TEXTS if role in roles}
    converted = {
        role: odds
        for role in (*PRICES, "closing")
        if role in roles and (odds := as_decimal_odds(table, roles[role], settings.read.prices)) is not None
    }
    plain = [role for role in _NUMBERS if role in roles and role not in converted]
    columns |= converted | {role: _as_written(table, roles[role]) for role in plain}
    columns["time"] = read_times(table, roles["time"], roles.get("clock")).utc
    for role in roles.keys() & {"close", "settled"}:
        stamps = read_times(table, roles[role])
        # A date alone says only that it happened by the end of that day. Results that all come at midnight
        # are dates too, as a spreadsheet or an epoch spells them.
        timed = stamps.has_clock and (role == "close" or off_midnight(stamps.local))
        columns[role] = stamps.utc if timed else end_of_day(stamps.utc)
    if "line" in roles:
        columns["line"] = read_lines(table, roles["line"])
    columns |= {role: read_goals(table, roles[role], "line" in roles) for role in GOALS if role in roles}
    for name, column in _feature_columns(table, settings, roles.get("closing")).items():
        columns[FEATURE + name] = _as_written(table, column)
    late = [roles[role] for role in ("closing", "winner", "won", "status", *GOALS) if role in roles]
    for name in settings.names:
        if table.column(name) in late:
            raise DataError(f"names: {name!r} is not known when bets are made; remove it")
        columns[DETAIL + name] = table.column(name).text()
    for name in settings.results:
        _refuse_the_close("results", name, table.column(name), roles.get("closing"))
        columns[RESULT + name] = _as_written(table, table.column(name))
    rows = QuoteRows.of(table, columns, {role: column.name for role, column in roles.items()})
    return replace(rows, converted=frozenset(converted))


def read_goals(table: TextTable, column: Column, settles_bets: bool) -> Floats:
    """A score that settles nothing may be written in any way, and is then left out."""
    values = read_numbers(table, column) if settles_bets else read_values(table, column)
    if settles_bets:
        table.refuse(column, values < 0, "is no score; leave it blank until the match is played")
    return values if values.dtype.kind == "f" else np.full(len(table), np.nan)


def _as_written(table: TextTable, column: Column) -> Floats:
    """A 32-bit 0.6 is read as 0.6, and not as the 0.60000002 that would miss a level."""
    if pa.types.is_float32(column.cells.type):
        column = replace(column, cells=column.cells.cast(pa.string()).cast(pa.float64()))
    return read_numbers(table, column)


def _feature_columns(table: TextTable, settings: ReadSettings, closing: Column | None) -> dict[str, Column]:
    if settings.features is None:
        return {
            each.name: each
            for each in table.columns
            if each.key.startswith("feature") and each is not closing
        }
    for name in settings.features:
        _refuse_the_close("features", name, table.column(name), closing)
    return {name: table.column(name) for name in settings.features}


def _refuse_the_close(key: str, name: str, column: Column, closing: Column | None) -> None:
    if column is closing:
        raise DataError(
            f"{key}: {name!r} holds the closing prices, which a strategy never sees; remove it. If you bet after "
            "those prices are known, set read.closing = false"
        )
