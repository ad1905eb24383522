"""One symbol's rows as numbers, while they are being cleaned."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truetune.core.arrays import Bools, Floats, Ints, Times
from truetune.io.tables import read_flags, read_numbers, read_values
from truetune.io.tables.table import Columns, join_columns
from truetune.venues.bars.reading.findings import DataFinding
from truetune.venues.bars.reading.sources import Piece

PRICES = ("open", "high", "low", "close")
_NUMBERS = (*PRICES, "adj_close", "volume", "dividend", "split")
_RUSH = 10
_LISTED = 10  # findings of one kind and symbol; the last of them counts the rest


class Rows:
    """Columns in rising time that stay aligned as rows are dropped, and remember where each row stood."""

    def __init__(self, pieces: Sequence[Piece], times: Sequence[Times]) -> None:
        self.symbol = pieces[0].symbol
        self.pieces, self.vendor = pieces, pieces[0].layout.vendor
        self.findings: list[DataFinding] = []
        self.adjusted_by = 1.0
        self.questions: list[str] = []  # what the file leaves open, each with its mend
        self._starts = np.cumsum([0, *(len(time) for time in times)])
        self._origin = np.arange(self._starts[-1])
        self.time: Times = np.concatenate(times)
        offsets = np.concatenate([piece.stamps.local - piece.stamps.utc for piece in pieces])
        self.clock: Times = self.time + offsets  # local, until `set_clocks` makes it that of `Sessions`
        values, extras = zip(*(_read(piece) for piece in pieces), strict=True)
        self.values: Columns = values[0]
        self.extras: Columns = extras[0]
        if len(pieces) > 1:
            lengths = [len(time) for time in times]
            self.values, self.extras = join_columns(values, lengths), join_columns(extras, lengths)
            self._select(np.argsort(self.time, kind="stable"))

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, role: str) -> Floats:
        """A column by its role, all NaN where the table lacks it."""
        return self.values[role] if role in self.values else np.full(len(self), np.nan)

    def numbers(self, *names: str) -> Floats:
        """The first of these extra columns that the table has, NaN where it holds no number."""
        column = next(
            (self.extras[name] for name in names if name in self.extras), np.full(len(self), np.nan)
        )
        return np.asarray(pd.to_numeric(column, errors="coerce"), dtype=np.float64)

    def is_rush(self, rows: Ints) -> Bools:
        """Whether each of these bars traded many times the volume of those before it, as no bad tick does."""
        volume = self["volume"]
        usual = np.array([np.median(volume[max(row - 40, 0) : row]) if row else np.nan for row in rows])
        return np.asarray((volume[rows] > _RUSH * usual) & (usual > 0))

    def origin(self, row: int) -> tuple[Piece, int]:
        origin = int(self._origin[row])
        index = int(self._starts.searchsorted(origin, side="right")) - 1
        return self.pieces[index], origin - int(self._starts[index])

    def place(self, row: int) -> str:
        piece, position = self.origin(row)
        return piece.layout.table.place(int(piece.rows[position]))

    def stamp(self, row: int) -> str:
        """The row's time as its table gave it."""
        piece, position = self.origin(row)
        return piece.stamps.isoformat(position)

    def report(self, kind: str, where: Bools, detail: Callable[[int], str] | None = None) -> None:
        rows = np.flatnonzero(where)
        # Rows with nothing to tell them apart are counted, not listed.
        listed = rows[: _LISTED if detail else 1].tolist()
        for row in listed:
            count = len(rows) - len(listed) + 1 if row == listed[-1] else 1
            text = detail(row) if detail else ""
            self.findings.append(
                DataFinding(kind, self.symbol, self.place(row), self.stamp(row), text, count)
            )

    def drop(self, kind: str, where: Bools, detail: Callable[[int], str] | None = None) -> None:
        if where.any():
            self.report(kind, where, detail)
            self._select(~where)

    def _select(self, rows: NDArray[Any]) -> None:
        self.time, self.clock, self._origin = self.time[rows], self.clock[rows], self._origin[rows]
        for columns in (self.values, self.extras):
            columns.update({name: column[rows] for name, column in columns.items()})


def _read(piece: Piece) -> tuple[Columns, Columns]:
    layout, rows = piece.layout, piece.rows
    roles = {role: column for role, column in layout.roles.items() if role in (*_NUMBERS, "member")}
    table = replace(layout.table, columns=(*roles.values(), *layout.extras.values()))
    in_order = (np.diff(rows) == 1).all()
    table = table.take(slice(int(rows[0]), int(rows[-1]) + 1) if in_order else rows)
    values: Columns = {
        role: read_flags(table, column).astype(float) if role == "member" else read_numbers(table, column)
        for role, column in zip(roles, table.columns, strict=False)
    }
    extras = zip(layout.extras, table.columns[len(roles) :], strict=True)
    return values, {name: read_values(table, column) for name, column in extras}
