"""Finds the files that a path stands for, and opens each by the library for its format."""

import glob
import io
import os
import re
import warnings
import zipfile
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson
import pandas as pd
import pyarrow as pa

from truetune.core.errors import DataError, unknown
from truetune.io.tables.delimited import parse_delimited
from truetune.io.tables.frames import from_frame
from truetune.io.tables.table import Spelling, TextTable, name_key
from truetune.io.unpacking import PACKINGS, THREADS, UNREADABLE, decompressed, members

MAX_FILE_BYTES = 1_000_000_000  # on disk, and again once unpacked
MAX_TOTAL_BYTES = 4_000_000_000
MAX_ROWS = 20_000_000
_TEXT = (".csv", ".tsv", ".txt")
_PARQUET = (".parquet", ".pq")
_FEATHER = (".feather", ".arrow")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_JSON = (".json",)
_TABLES = _TEXT + _PARQUET + _FEATHER + _WORKBOOKS + _JSON
_NOT_TABLES = (".pkl", ".pickle", ".h5")
_A_TABLE = f"table: none of its files ends in {', '.join(_TABLES)}"


def file_stem(path: Path) -> str:
    """The name without its table and compression endings: BRK.B.csv.gz gives BRK.B."""
    for endings in (PACKINGS, _TABLES):
        path = path.with_suffix("") if path.suffix.lower() in endings else path
    return path.name


def _is_table(path: Path) -> bool:
    name = file_stem(path)
    is_table = name != path.name and not name.lower().endswith((*_NOT_TABLES, ".tar"))
    return is_table and name.lower() not in ("readme", "license")


def _ending(path: Path) -> str:
    """The ending that tells the format, under that of any packing."""
    return (path.with_suffix("") if path.suffix.lower() in PACKINGS else path).suffix.lower()


def find_files(
    source: str | os.PathLike[str], wanted: Callable[[Path], bool] = _is_table, kind: str = _A_TABLE
) -> list[Path]:
    """A file, the `wanted` files in and below a folder, or those that a glob matches; in name order."""
    path = Path(source).expanduser()
    if path.is_file():
        return [path]
    # Path.glob takes no absolute pattern.
    matches = [path] if path.is_dir() else [Path(p) for p in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if not matches:
        beside = [p.name for p in path.parent.iterdir()] if path.parent.is_dir() else []
        raise DataError(
            f"nothing is at {path}" + (f": {unknown('file', path.name, beside)}" if beside else "")
        )
    files = {file for match in matches for file in _files_in(match) if wanted(file)}
    if not files:
        raise DataError(f"{path} holds no {kind}")
    if wanted is _is_table:  # beside other tables, these are manifests and people's own workings
        for endings in (_JSON, _WORKBOOKS):
            files = {file for file in files if _ending(file) not in endings} or files
    return sorted(files)


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    shown = [entry for entry in path.iterdir() if not entry.name.startswith((".", "__", "~$"))]
    return [file for entry in shown for file in _files_in(entry)]


def peek(source: Any) -> set[str]:
    """The `name_key`s near the top of a DataFrame or of a path's first file, to tell what kind of data it is."""
    if hasattr(source, "columns"):
        return {name_key(str(name)) for name in source.columns}
    try:
        path = find_files(source)[0]
        if path.suffix.lower() in _PARQUET:
            import pyarrow.parquet as parquet

            return set(map(name_key, parquet.read_schema(path).names))
        if _ending(path) in _FEATHER + _WORKBOOKS:
            return {column.key for column in read_table(path, Spelling()).columns}
        head = _text(path, "ascii", "ignore", head_only=True)
    except (TypeError, DataError, pa.ArrowException, *UNREADABLE):
        return set()  # the reader will say what is wrong
    if re.match(r'\s*\{\s*"', head):  # JSON messages, such as a stream's, are no table
        return set()
    return {name_key(cell) for cell in re.split(r'[,;\t|\r\n]|":', head)}


def first_line(path: Path) -> str | None:
    """Of a text file, which tells whether it is laid out as another is; None for any other file."""
    try:
        head = _text(path, "latin-1", "strict", head_only=True) if _ending(path) in _TEXT else ""
    except (DataError, pa.ArrowException, *UNREADABLE):
        return None
    return head.partition("\n")[0] or None


def read_source(source: Any, label: str, spelling: Spelling, known: Collection[str]) -> list[TextTable]:
    """The tables of a file, a folder, a glob or a DataFrame. Messages call that `label`."""
    if isinstance(source, pd.DataFrame):
        return [from_frame(source, label, spelling, known)]
    if not isinstance(source, str | os.PathLike):
        raise DataError(f"{label} must be a path or a DataFrame, not {type(source).__name__}")
    return read_tables(find_files(source), spelling, known)


def read_tables(paths: Sequence[Path], spelling: Spelling, known: Collection[str] = ()) -> list[TextTable]:
    """`read_table` for each path, on all cores."""
    if len(paths) == 1:
        return [read_table(paths[0], spelling, known)]
    if sum(path.stat().st_size for path in paths if path.exists()) > MAX_TOTAL_BYTES:
        raise DataError(f"the files are over the limit of {MAX_TOTAL_BYTES:,} bytes in all; read fewer")
    tables, rows = [], 0
    with ThreadPoolExecutor(THREADS) as pool:
        try:
            for table in pool.map(lambda path: read_table(path, spelling, known), paths):
                tables.append(table)
                if (rows := rows + len(table)) > MAX_ROWS:
                    raise DataError(f"the files are over the limit of {MAX_ROWS:,} rows in all; read fewer")
        finally:
            pool.shutdown(cancel_futures=True)
    return tables


def read_table(path: Path, spelling: Spelling, known: Collection[str] = ()) -> TextTable:
    """One file. `known` holds the `name_key`s that its header is likely to have."""
    ending = _ending(path)
    if ending in _NOT_TABLES:
        raise DataError(f"{path} is not in a format that can be read; save it as CSV or Parquet")
    try:
        _limit(path, path.stat().st_size, MAX_FILE_BYTES, "bytes")
        if ending in _PARQUET:
            import pyarrow.parquet as parquet

            with parquet.ParquetFile(path) as file:
                _limit(path, file.metadata.num_rows, MAX_ROWS, "rows")
                return from_frame(file.read().to_pandas(), str(path), spelling, known)
        if ending in _FEATHER:
            import pyarrow.dataset as dataset

            feather = dataset.dataset(path, format="feather")
            _limit(path, feather.count_rows(), MAX_ROWS, "rows")
            return from_frame(feather.to_table().to_pandas(), str(path), spelling, known)
        if ending in _WORKBOOKS:
            _limit(path, _unpacked_size(path), MAX_FILE_BYTES, "bytes once unpacked")
            text = _sheet_as_text(path, known)
        else:
            text = _text(path, spelling.encoding, spelling.undecodable)
    except UnicodeError:
        mend = 'save it as UTF-8, or set encoding, such as "cp1252" or "utf-16"'
        raise DataError(f"{path} is not {spelling.encoding.removesuffix('-sig')} text; {mend}") from None
    except MemoryError:  # Arrow's is also one of its own errors
        raise
    except (pa.ArrowException, *UNREADABLE) as error:
        raise DataError(f"{path} cannot be read: {error}") from None
    parse = _parse_json if ending in _JSON else parse_delimited
    table = parse(spelling.wanted_part(text), str(path), spelling, known)
    _limit(path, len(table), MAX_ROWS, "rows")
    return table


def _text(path: Path, encoding: str, errors: str, head_only: bool = False) -> str:
    data = io.BytesIO()
    for number, (name, member) in enumerate(members(path)):
        if number:
            raise DataError(f"{path} holds more than one file; unpack it and give the folder")
        stream = decompressed(name or path.name, member)
        if head_only:
            data.write(stream.read(8192))
            break
        while data.write(stream.read(1 << 22)):
            _limit(path, data.tell(), MAX_FILE_BYTES, "bytes once unpacked")
    text = str(data.getbuffer(), encoding, errors)
    data.close()  # before the line ends make one more copy
    return io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)


def _limit(path: Path, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise DataError(f"{path} is over the limit of {limit:,} {unit}; split it or keep fewer rows")


def _unpacked_size(workbook: Path) -> int:
    if not zipfile.is_zipfile(workbook):
        return 0
    with zipfile.ZipFile(workbook) as archive:
        return sum(member.file_size for member in archive.infolist())


def _sheet_as_text(path: Path, known: Collection[str]) -> str:
    """A workbook's table as CSV with a line a row, so that titles and totals are treated as in any text.

    Of several sheets, it is the one with `known` name keys near its top.
    """
    from python_calamine import CalamineError

    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # calamine's, to pandas
            sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="calamine")
    except CalamineError as error:
        raise DataError(f"{path} cannot be read as a workbook: {error}") from None
    filled = {name: sheet for name, sheet in sheets.items() if not sheet.empty}
    headed = [
        name
        for name, sheet in filled.items()
        if any(sum(name_key(str(cell)) in known for cell in row) > 1 for row in sheet.head(60).to_numpy())
    ]
    names = headed or list(filled)
    if len(names) > 1:
        raise DataError(
            f"{path} has a table on each of the sheets {', '.join(map(str, names))}; save each as a file of "
            "its own, or pass what pandas.read_excel(path, sheet_name=...) returns"
        )
    return filled[names[0]].to_csv(index=False, header=False, lineterminator="\n") if names else ""


def _parse_json(text: str, source: str, spelling: Spelling, known: Collection[str]) -> TextTable:
    """A list of rows, each a list of cells or an object."""
    try:
        rows = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise DataError(f"{source} is not JSON: {error}") from None
    if not isinstance(rows, list) or set(map(type, rows)) not in ({list}, {dict}):
        raise DataError(f"{source} is not a table; it must be a list of rows, each a list or an object")
    if isinstance(rows[0], list):
        numbered = pd.DataFrame(rows).rename(columns=lambda position: position + 1)
        return replace(from_frame(numbered, source, spelling), has_header=False)
    return from_frame(pd.DataFrame(rows), source, spelling, known)
