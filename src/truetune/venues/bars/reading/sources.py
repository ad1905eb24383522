"""A path, a DataFrame or a mapping of them, cut into pieces that each hold one security's rows."""

import hashlib
import os
import re
import time
import unicodedata
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from truetune.core.arrays import Ints
from truetune.core.errors import DataError, InputError, unknown
from truetune.io.tables import (
    MAX_ROWS,
    NO_TIME,
    Column,
    Stamps,
    TextTable,
    file_stem,
    find_files,
    first_line,
    from_frame,
    name_key,
    read_numbers,
    read_tables,
    read_times,
)
from truetune.venues.bars.reading.columns import KNOWN, Layout, find_layouts
from truetune.venues.bars.reading.options import ReadOptions
from truetune.venues.bars.reading.vendors import SHARE_SERIES

Frame: TypeAlias = "pd.DataFrame | pd.Series[Any]"
BarSource: TypeAlias = "str | os.PathLike[str] | Frame | Mapping[str, Frame]"

_YEAR = r"(?:19|20)\d\d"
_PERIOD = re.compile(rf"({_YEAR}([-_]?([01]\d([-_]?[0-3]\d)?|q[1-4]))?|part[-_.]?\d.*)", re.I)
_PERIOD_ENDING = re.compile(rf"(.+?)(?:[-_]\d+(?:[smhdw]|mo|min))?[-_ ]{_PERIOD.pattern}", re.I)
Ticker = tuple[str, str]  # a symbol and a series, as written


@dataclass(frozen=True, eq=False)
class Piece:
    """One symbol's rows of one table, oldest first. Only their times have been read."""

    symbol: str
    layout: Layout
    rows: Ints
    stamps: Stamps
    saved: int  # when the table was last written, in nanoseconds
    series: str = ""  # where one symbol lists several securities

    def take(self, kept: Ints) -> Self:
        return replace(self, rows=self.rows[kept], stamps=self.stamps.take(kept))


def load_pieces(source: BarSource, options: ReadOptions) -> list[Piece]:
    pieces = []
    if isinstance(source, str | os.PathLike):
        paths = find_files(source)
        names = dict(zip(paths, symbols_of(paths), strict=True))
        markets: dict[Hashable, list[tuple[TextTable, int]]] = {}
        for path, table in _tables_needed(names, options).items():
            layouts = find_layouts(table, options.columns)
            if len(paths) > 1 and _lists_a_market(layouts[0]):
                form = (table.decimal, *((column.name, column.cells.type) for column in table.columns))
                markets.setdefault(form, []).append((table, path.stat().st_mtime_ns))
            else:
                pieces += _pieces(layouts, names[path], path.stat().st_mtime_ns)
        for files in markets.values():
            tables, saved = zip(*files, strict=True)
            pieces += _pieces(find_layouts(TextTable.join(tables), options.columns), None, max(saved))
    elif isinstance(source, Mapping):
        for symbol, frame in source.items():
            own = _pieces(_layouts(frame, f"the DataFrame of {symbol}", options), str(symbol), time.time_ns())
            pieces += [replace(own[0], symbol=str(symbol))] if len(own) == 1 else own
    else:
        layouts = _layouts(source, "the DataFrame", options)
        title = source.name if isinstance(source, pd.Series) else None
        is_symbol = isinstance(title, str) and name_key(title) not in KNOWN
        pieces = _pieces(layouts, str(title) if is_symbol else None, time.time_ns())
    if not pieces:
        raise DataError("the data holds no bars")
    return pieces


def _tables_needed(names: Mapping[Path, str], options: ReadOptions) -> dict[Path, TextTable]:
    """Where each wanted symbol has files of its own, files with the same header and another name are not read."""
    wanted = set(map(_folded, options.symbols or ()))
    named = [path for path, name in names.items() if _folded(name) in wanted]
    named = named if wanted == {_folded(names[path]) for path in named} else []
    tables = dict(zip(named, read_tables(named, options, KNOWN), strict=True))
    headers = {first_line(path) for path, table in tables.items() if _is_named_by_file(table, options)} - {
        None
    }
    rest = [path for path in names if path not in tables and not (headers and first_line(path) in headers)]
    tables |= dict(zip(rest, read_tables(rest, options, KNOWN), strict=True))
    return {path: tables[path] for path in names if path in tables}


def _is_named_by_file(table: TextTable, options: ReadOptions) -> bool:
    layouts = find_layouts(table, options.columns)
    is_plain = table.has_header and table.lines[0] == 2  # its first line is its header
    return is_plain and len(layouts) == 1 and "symbol" not in layouts[0].roles and not layouts[0].symbol


def _lists_a_market(layout: Layout) -> bool:
    """Exchanges write a file a day with a row a symbol. Joined first, those make one piece for each symbol."""
    symbols = layout.roles.get("symbol")
    return symbols is not None and not layout.table.footer and len(symbols.cells.unique()) > 1


def _layouts(frame: object, label: str, options: ReadOptions) -> list[Layout]:
    if isinstance(frame, pd.Series):
        frame = frame.to_frame("close")
    if not isinstance(frame, pd.DataFrame):
        kinds = "a path, a pandas DataFrame or Series, or a mapping of symbol to DataFrame"
        raise InputError(f"bars come from {kinds}, not from {type(frame).__name__}")
    if len(frame) > MAX_ROWS:
        raise DataError(f"{label} is over the limit of {MAX_ROWS:,} rows; keep fewer")
    return find_layouts(from_frame(frame, label, options, KNOWN), options.columns)


def symbols_of(paths: list[Path]) -> list[str]:
    """The symbol that each file's name or folder stands for."""
    stems = [file_stem(path) for path in paths]
    endings = [_PERIOD_ENDING.fullmatch(stem) for stem in stems]
    shared = Counter(ending[1] for ending in endings if ending)
    # A lone name that ends in a bare year keeps it: that may be a ticker's number.
    names = [
        e[1] if e and (e[3] or shared[e[1]] > 1) else stem for stem, e in zip(stems, endings, strict=True)
    ]
    with_own_names = {
        path.parent for path, stem in zip(paths, stems, strict=True) if not _PERIOD.fullmatch(stem)
    }
    folders_differ = len(set(names)) == 1 and len({_folder(path) for path in paths}) > 1
    return [
        name if path.parent in with_own_names and not folders_differ else _folder(path) or name
        for path, name in zip(paths, names, strict=True)
    ]


def _folder(path: Path) -> str:
    """The nearest folder that is not named for a period; of symbol=SPY, the value."""
    names = (folder.name.rpartition("=")[2] for folder in path.absolute().parents)
    return next(
        (name for name in names if not _PERIOD.fullmatch(name) and not re.fullmatch(r"\d\d", name)), ""
    )


def _pieces(layouts: list[Layout], name: str | None, saved: int) -> list[Piece]:
    pieces = []
    table, times = layouts[0].table, layouts[0].roles["time"]
    stamps = read_times(table, times, layouts[0].roles.get("clock"))
    dated = stamps.utc != NO_TIME
    for layout in layouts:
        priced = layout.roles["close"].cells.is_valid().to_numpy(zero_copy_only=False)
        table.refuse(times, priced & ~dated, "is no date for this row's prices; fill it in")
        # Beside other symbols' columns, a blank only means that this symbol had no bar.
        rows = np.flatnonzero(dated & priced if len(layouts) > 1 else dated)
        if "symbol" in layout.roles:
            groups = rows_by_symbol(table, layout.roles["symbol"], rows)
        else:
            groups = {layout.symbol or name or "": rows}
        for symbol, listed in groups.items():
            for series, own in _by_series(layout, listed).items():
                own = own[::-1] if stamps.utc[own[0]] > stamps.utc[own[-1]] else own
                own = own[np.argsort(stamps.utc[own], kind="stable")]
                # An apostrophe keeps a spreadsheet from reading a code as a number.
                symbol = symbol.removeprefix("'") or _name_by_content(layout, stamps, own[:3])
                pieces.append(Piece(symbol, layout, own, stamps.take(own), saved, series))
    return pieces


def _by_series(layout: Layout, rows: Ints) -> dict[str, Ints]:
    if "series" not in layout.roles or len(str(layout.roles["series"].first())) > 2:  # codes are like EQ
        return {"": rows} if len(rows) else {}
    series = layout.roles["series"].take(rows).text()
    return {name: rows[series == name] for name in dict.fromkeys(series)}


def rows_by_symbol(table: TextTable, column: Column, rows: Ints) -> dict[str, Ints]:
    encoded = column.cells.take(rows).cast(pa.string()).dictionary_encode()
    codes = encoded.indices.fill_null(-1).to_numpy()
    if (blank := codes < 0).any():
        raise table.fault(column, int(rows[blank.argmax()]), "is no symbol; fill it in")
    groups = np.split(rows[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])
    return dict(zip(encoded.dictionary.to_pylist(), groups, strict=False))


def _name_by_content(layout: Layout, stamps: Stamps, first_rows: Ints) -> str:
    """A name that stays the same as the frame grows, and differs between frames."""
    table = replace(layout.table, columns=(layout.roles["close"],)).take(first_rows)
    content = read_numbers(table, table.columns[0]).tobytes() + stamps.utc[first_rows].tobytes()
    return f"series-{hashlib.sha256(content).hexdigest()[:6]}"


def name_securities(pieces: Sequence[Piece]) -> list[Piece]:
    """A stray aapl among rows of AAPL is the same security. BCpC beside BCPC is not, nor a firm's bond."""
    listings: dict[Ticker, list[Piece]] = {}
    for piece in pieces:
        listings.setdefault((piece.symbol, piece.series), []).append(piece)

    def prominence(listing: Ticker) -> tuple[bool, bool, int]:
        series = listing[1]
        return series == "EQ", series in SHARE_SERIES, sum(len(piece.rows) for piece in listings[listing])

    names: dict[Ticker, str] = {}
    securities: dict[str, list[Ticker]] = {}  # the chief listing of each, by folded symbol
    for listing in sorted(listings, key=prominence, reverse=True):
        (symbol, series), chiefs = listing, securities.setdefault(_folded(listing[0]), [])
        same = [
            each
            for each in chiefs
            if _may_be_one(listing, each) and _agree(listings[listing], listings[each])
        ]
        if same:
            names[listing] = names[same[0]]
        else:
            names[listing] = f"{symbol}:{series}" if any(each[0] == symbol for each in chiefs) else symbol
            chiefs.append(listing)
    return [replace(piece, symbol=names[piece.symbol, piece.series]) for piece in pieces]


def _may_be_one(listing: Ticker, chief: Ticker) -> bool:
    is_one_series = listing[1] == chief[1] or {listing[1], chief[1]} <= {*SHARE_SERIES, ""}
    is_slip = all(name in (name.upper(), name.lower(), name.capitalize()) for name in (listing[0], chief[0]))
    return is_one_series and (is_slip or listing[0] == chief[0])


def _agree(ours: Sequence[Piece], theirs: Sequence[Piece]) -> bool:
    """Whether no time has another close in each."""
    if ours[0].layout.vendor.exact_case:
        return False
    both = _closes(ours).align(_closes(theirs), join="inner")
    return both[0].equals(both[1])


def _closes(pieces: Sequence[Piece]) -> "pd.Series[str]":
    cells = np.concatenate([piece.layout.roles["close"].take(piece.rows).text() for piece in pieces])
    closes = pd.Series(cells, np.concatenate([piece.stamps.utc for piece in pieces]), dtype="str")
    return closes[~closes.index.duplicated()]


def _folded(symbol: str) -> str:
    return unicodedata.normalize("NFKC", symbol).casefold()


def choose(pieces: Sequence[Piece], symbols: Sequence[str]) -> list[Piece]:
    """The pieces of `symbols`, whose case matters only where it tells two apart."""
    present = dict.fromkeys(piece.symbol for piece in pieces)
    by_folded = {_folded(symbol): symbol for symbol in sorted(present, reverse=True)}
    wanted = set()
    for symbol in symbols:
        if _folded(symbol) not in by_folded:
            raise DataError(f"symbols: {unknown('symbol', symbol, present)}")
        wanted.add(symbol if symbol in present else by_folded[_folded(symbol)])
    return [piece for piece in pieces if piece.symbol in wanted]
