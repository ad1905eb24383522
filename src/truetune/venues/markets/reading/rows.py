"""A table's quotes as typed rows under our own names, each with the place it came from."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from truetune.core.arrays import Bools, Floats, Ints, Times
from truetune.core.clock import DAY, SECOND
from truetune.core.errors import DataError
from truetune.io.tables import NO_TIME, Column, TextTable, read_numbers, read_times
from truetune.io.tables.table import Columns, join_columns
from truetune.io.tables.times import off_midnight
from truetune.venues.markets.reading.options import PRICES, ReadSettings, find_roles

FEATURE = "feature:"  # starts the name of a feature among the other columns
_NUMBERS = (*PRICES, "ask_size", "bid_size", "fee_rate", "reduction")
_TEXTS = ("market", "bin", "group", "winner", "won", "status", "contract_id")


@dataclass(frozen=True)
class QuoteRows:
    columns: Columns
    sources: tuple[str, ...]  # such as "prices.csv line"; the columns `source` and `line` point into them
    names: dict[str, str] = field(default_factory=dict)  # the file's name for each role

    def __len__(self) -> int:
        return len(self.columns["line"])

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.columns[name]

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def numbers(self, name: str) -> NDArray[Any]:
        return self.columns[name] if name in self else np.full(len(self), np.nan)

    def take(self, rows: Ints | Bools) -> Self:
        return replace(self, columns={name: values[rows] for name, values in self.columns.items()})

    def adding(self, **columns: NDArray[Any]) -> Self:
        return replace(self, columns=self.columns | columns)

    def place(self, row: int) -> str:
        return f"{self.sources[self['source'][row]]} {self['line'][row]}"

    def fault(self, wrong: Bools, role: str, problem: str) -> DataError:
        """The error for the first `wrong` row: its place, its value for `role`, then `problem`."""
        row = int(wrong.argmax())
        value = self[role][row]
        shown = (
            "a blank" if value in ("", NO_TIME) else f"{value:g}" if isinstance(value, float) else repr(value)
        )
        return DataError(f"{self.place(row)}, column {self.names.get(role, role)!r}: {shown} {problem}")

    def refuse(self, wrong: Bools, role: str, problem: str) -> None:
        if wrong.any():
            raise self.fault(wrong, role, problem)

    @classmethod
    def of(cls, table: TextTable, columns: Columns, names: dict[str, str]) -> Self:
        """`columns` may go through the table's rows several times."""
        count = len(columns["market"])
        places = {"source": np.zeros(count, dtype=np.int64), "line": np.resize(table.lines, count)}
        return cls(columns | places, (f"{table.source} {table.unit}",), names)

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        """A column that a part lacks is blank there."""
        parts = [part.adding(source=part["source"] + number) for number, part in enumerate(parts)]
        columns = join_columns([part.columns for part in parts], [len(part) for part in parts])
        names = {role: name for part in reversed(parts) for role, name in part.names.items()}
        return cls(columns, tuple(part.sources[0] for part in parts), names)


def end_of_day(dates: Times) -> Times:
    return np.where(dates == NO_TIME, NO_TIME, dates + DAY - SECOND)


def coded(texts: NDArray[Any]) -> tuple[Ints, NDArray[Any]]:
    """A number for each text, and the distinct texts in order, so that the order of rows decides nothing."""
    codes, distinct = pd.factorize(texts, sort=True)
    return codes.astype(np.int64), np.asarray(distinct, dtype=object)


def panel_rows(table: TextTable, settings: ReadSettings) -> QuoteRows:
    roles = find_roles(table, settings.read.columns)
    columns: Columns = {role: roles[role].text() for role in _TEXTS if role in roles}
    columns |= {role: _as_written(table, roles[role]) for role in _NUMBERS if role in roles}
    columns["time"] = read_times(table, roles["time"], roles.get("clock")).utc
    for role in roles.keys() & {"close", "settled"}:
        stamps = read_times(table, roles[role])
        # A date alone says only that it happened by the end of that day. Results that all come at midnight
        # are dates too, as a spreadsheet or an epoch spells them.
        timed = stamps.has_clock and (role == "close" or off_midnight(stamps.local))
        columns[role] = stamps.utc if timed else end_of_day(stamps.utc)
    for name, column in _feature_columns(table, settings).items():
        columns[FEATURE + name] = _as_written(table, column)
    return QuoteRows.of(table, columns, {role: column.name for role, column in roles.items()})


def _as_written(table: TextTable, column: Column) -> Floats:
    """A 32-bit 0.6 is read as 0.6, and not as the 0.60000002 that would miss a level."""
    if pa.types.is_float32(column.cells.type):
        column = replace(column, cells=column.cells.cast(pa.string()).cast(pa.float64()))
    return read_numbers(table, column)


def _feature_columns(table: TextTable, settings: ReadSettings) -> dict[str, Column]:
    if settings.features is not None:
        return {name: table.column(name) for name in settings.features}
    return {column.name: column for column in table.columns if column.key.startswith("feature")}
