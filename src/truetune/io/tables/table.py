"""A table's cells, still untyped, with the place that each row came from."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import AfterValidator, BeforeValidator

from truetune.core.arrays import Bools, Ints
from truetune.core.errors import DataError, unknown
from truetune.core.settings import Settings

NO_TIME = np.iinfo(np.int64).min  # a blank cell; NumPy's NaT
_BLANK: dict[str, Any] = {"i": NO_TIME, "f": np.nan, "O": ""}
Columns = dict[str, NDArray[Any]]


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """'Adj. Close', '<ADJ_CLOSE>' and 'adjClose' all give 'adjclose'."""
    return re.sub(r"[\W_]+", "", name.casefold())


def snake_case(name: str) -> str:
    """'Volume MA' gives 'volume_ma', 'tradeCount' gives 'trade_count' and 'Change %' gives 'change_pct'."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).replace("%", " pct ")
    return "_".join(re.findall(r"[^\W_]+", words.lower()))


def known_zone(zone: str) -> str:
    try:
        ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        raise ValueError(unknown("time zone", zone, sorted(available_timezones()))) from None
    return zone


def _known_encoding(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except LookupError:
        raise ValueError(unknown("encoding", encoding, ["utf-8", "utf-16", "cp1252"])) from None
    return encoding


Zone = Annotated[str, AfterValidator(known_zone)]


def column_roles(roles: Collection[str], example: str) -> BeforeValidator:
    """Checks a `columns` setting, which maps our names to the file's names or positions."""

    def checked(columns: object) -> object:
        if not isinstance(columns, dict):
            return columns
        if wrong := [role for role in columns if role not in roles]:
            raise ValueError(
                f'{unknown("column role", wrong[0], roles)} (write {example} = "the file\'s name")'
            )
        return {role: str(name) for role, name in columns.items()}

    return BeforeValidator(checked)


class Spelling(Settings):
    """How a file writes its text, dates and numbers, for the files that do not show it themselves."""

    date_format: str | None = None  # strftime codes, such as "%d/%m/%Y"
    timezone: Zone | None = None  # of the stamps that name none
    decimal: Literal[".", ","] | None = None
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8-sig"
    undecodable: ClassVar[str] = "strict"  # as `errors` in `bytes.decode`
    ragged: ClassVar[bool] = False  # cells past the last name are dropped, and are no sign of a shifted row
    day_first: ClassVar[bool] = False  # where the dates fit both orders

    def wanted_part(self, text: str) -> str:
        """For files that hold more than one table: the text of the one to read."""
        return text


@dataclass(frozen=True, eq=False)
class Column:
    name: str  # as the file writes it; "1", "2", ... where the file has no header
    cells: pa.Array  # trimmed text with null for blank, or the type that a Parquet file or DataFrame gave
    labels: tuple[str, ...] = ()  # this column's cells in the other header rows

    @property
    def key(self) -> str:
        return name_key(self.name)

    @property
    def is_text(self) -> bool:
        return bool(pa.types.is_string(self.cells.type))

    def first(self) -> object:
        """The first cell that is not blank, or None."""
        filled = self.cells.drop_null() if self.cells.null_count else self.cells
        return filled[0].as_py() if len(filled) else None

    def text(self) -> NDArray[Any]:
        """The cells as an array of str objects, with "" for blank."""
        return np.asarray(self.cells.cast(pa.string()).fill_null("").to_numpy(zero_copy_only=False))

    def take(self, rows: Ints | slice) -> Self:
        return replace(self, cells=self.cells[rows] if isinstance(rows, slice) else self.cells.take(rows))


@dataclass(frozen=True, eq=False)
class TextTable:
    source: str  # what messages call it
    columns: tuple[Column, ...]
    lines: Ints  # where each row stands in the source, counted from 1
    spelling: Spelling
    decimal: str | None  # the decimal mark, or None where the table does not show it
    unit: Literal["line", "row"] = "line"
    has_header: bool = True
    footer: tuple[int, ...] = ()  # the lines left out below the data: totals, remarks or half a row
    sources: NDArray[Any] | None = None  # of each row, in a table joined from several files

    @classmethod
    def join(cls, tables: Sequence["TextTable"]) -> "TextTable":
        """Tables with the same columns, end to end."""
        columns = tuple(
            replace(same[0], cells=pa.concat_arrays([column.cells for column in same]))
            for same in zip(*(table.columns for table in tables), strict=True)
        )
        sources = np.array([table.source for table in tables], object).repeat(list(map(len, tables)))
        lines = np.concatenate([table.lines for table in tables])
        return replace(tables[0], columns=columns, lines=lines, sources=sources)

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        source = self.source if self.sources is None else self.sources[row]
        return f"{source} {self.unit} {self.lines[row]}"

    def fault(self, column: Column, row: int, problem: str) -> DataError:
        """The error for one cell: its place and its value, then `problem`."""
        cell = column.cells[row].as_py()
        shown = "a blank" if cell is None else repr(str(cell)[:60])
        return DataError(f"{self.place(row)}, column {column.name!r}: {shown} {problem}")

    def refuse(self, column: Column, wrong: Bools, problem: str) -> None:
        """Raise the `fault` of the first row that is `wrong`, if there is one."""
        if wrong.any():
            raise self.fault(column, int(wrong.argmax()), problem)

    def refuse_namesakes(self, found: Sequence[Column]) -> None:
        if len(found) > 1 and found[0].key == found[1].key and not found[0].cells.equals(found[1].cells):
            raise DataError(f"{self.source} has two columns named {found[0].name!r}; rename or remove one")

    def column(self, name: str) -> Column:
        """The column that the user named, or an error with the nearest name."""
        found = [column for column in self.columns if column.name == name] or self.find([name_key(name)])
        if not found:
            raise DataError(f"{self.source}: {unknown('column', name, (c.name for c in self.columns))}")
        return found[0]

    def find(self, keys: Iterable[str]) -> list[Column]:
        """The columns whose `name_key` is among `keys`, in the order of `keys`."""
        by_key: dict[str, list[Column]] = {}
        for column in self.columns:
            by_key.setdefault(column.key, []).append(column)
        return [column for key in keys for column in by_key.get(key, ())]

    def take(self, rows: Ints | slice) -> Self:
        columns = tuple(column.take(rows) for column in self.columns)
        sources = None if self.sources is None else self.sources[rows]
        return replace(self, columns=columns, lines=self.lines[rows], sources=sources)


def join_columns(parts: Sequence[Columns], lengths: Sequence[int]) -> Columns:
    """Typed columns end to end, blank in the parts that lack them. Beside text, numbers become text."""
    joined = {}
    for name in dict.fromkeys(name for part in parts for name in part):
        kind = np.result_type(*{part[name].dtype for part in parts if name in part})
        own = [
            part[name] if name in part else np.full(length, _BLANK[kind.kind], kind)
            for part, length in zip(parts, lengths, strict=True)
        ]
        if kind.kind == "O":
            own = [c if c.dtype == kind else np.where(np.isnan(c), "", c.astype(str)) for c in own]
        joined[name] = np.concatenate(own)
    return joined
