"""A table's quotes as typed rows under our own names, each with the place it came from."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truetune.core.arrays import Bools, Ints, Times
from truetune.core.clock import DAY, SECOND
from truetune.core.errors import DataError
from truetune.io.tables import NO_TIME, TextTable, spelled_alike
from truetune.io.tables.table import Columns, join_columns

FEATURE = "feature:"  # starts the name of a feature among the other columns
DETAIL, RESULT = "detail:", "result:"  # the same for a study's `names` and `results`
_NAMES = ("market", "group", "league", "home", "away")


@dataclass(frozen=True)
class QuoteRows:
    columns: Columns
    sources: tuple[
        str, ...
    ]  # such as "prices.csv line"; the columns `source` and `source_line` point into them
    names: dict[str, str] = field(default_factory=dict)  # the file's name for each role
    converted: frozenset[str] = frozenset()  # the roles whose American or fractional odds are now decimal

    def __len__(self) -> int:
        return len(self.columns["source_line"])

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
        return f"{self.sources[self['source'][row]]} {self['source_line'][row]}"

    def fault(self, wrong: Bools, role: str, problem: str) -> DataError:
        """The error for the first `wrong` row: its place, its value for `role`, then `problem`."""
        row = int(wrong.argmax())
        value = self[role][row]
        shown = f"{value:g}" if isinstance(value, float) else repr(value)
        if value in ("", NO_TIME) or pd.isna(value):
            shown = "a blank"
        return DataError(f"{self.place(row)}, column {self.names.get(role, role)!r}: {shown} {problem}")

    def refuse(self, wrong: Bools, role: str, problem: str) -> None:
        if wrong.any():
            raise self.fault(wrong, role, problem)

    @classmethod
    def of(cls, table: TextTable, columns: Columns, names: dict[str, str]) -> Self:
        """`columns` may go through the table's rows several times."""
        count = len(columns["market"])
        places = {"source": np.zeros(count, dtype=np.int64), "source_line": np.resize(table.lines, count)}
        return cls(columns | places, (f"{table.source} {table.unit}",), names)

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        """A column that a part lacks is blank there, and a name is spelled one way in them all."""
        parts = [part.adding(source=part["source"] + number) for number, part in enumerate(parts)]
        columns = join_columns([part.columns for part in parts], [len(part) for part in parts])
        columns |= {role: spelled_alike(columns[role]) for role in _NAMES if role in columns}
        names = {role: name for part in reversed(parts) for role, name in part.names.items()}
        converted = frozenset(role for part in parts for role in part.converted)
        return cls(columns, tuple(part.sources[0] for part in parts), names, converted)


def end_of_day(dates: Times) -> Times:
    return np.where(dates == NO_TIME, NO_TIME, dates + DAY - SECOND)


def coded(texts: NDArray[Any]) -> tuple[Ints, NDArray[Any]]:
    """A number for each text, and the distinct texts in order, so that the order of rows decides nothing."""
    codes, distinct = pd.factorize(texts, sort=True)
    return codes.astype(np.int64), np.asarray(distinct, dtype=object)
