"""Finds and opens the files that a path stands for."""

import bz2
import glob
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa

from truetune.core.errors import DataError, unknown
from truetune.io.tables.delimited import parse_delimited
from truetune.io.tables.formats import parse_json, sheet_as_text, unpacked_size
from truetune.io.tables.frames import from_frame
from truetune.io.tables.names import name_key
from truetune.io.tables.table import Spelling, TextTable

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
_UNREADABLE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


def _open_zip(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX")]
        if len(names) != 1:
            raise DataError(f"{path} holds {len(names)} files; unpack it and give the folder")
        return archive.open(names[0])


_UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
    ".zip": _open_zip,
}


def file_stem(path: Path) -> str:
    """The name without its table and compression endings: BRK.B.csv.gz gives BRK.B."""
    for endings in (_UNPACKERS, _TABLES):
        path = path.with_suffix("") if path.suffix.lower() in endings else path
    return path.name


def _is_table(path: Path) -> bool:
    name = file_stem(path)
    is_table = name != path.name and not name.lower().endswith((*_NOT_TABLES, ".tar"))
    return is_table and name.lower() not in ("readme", "license")


def _ending(path: Path) -> str:
    """The ending that tells the format, under that of any packing."""
    return (path.with_suffix("") if path.suffix.lower() in _UNPACKERS else path).suffix.lower()


_A_TABLE = f"table: none of its files ends in {', '.join(_TABLES)}"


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
        with _open(path) as stream:
            head = stream.read(8192).decode("ascii", errors="ignore")
    except (TypeError, DataError, *_UNREADABLE):
        return set()  # the reader will say what is wrong
    return {name_key(cell) for cell in re.split(r'[,;\t|\r\n]|":', head)}


def _open(path: Path) -> Any:
    unpack = _UNPACKERS.get(path.suffix.lower())
    return unpack(path) if unpack else path.open("rb")


def read_tables(paths: Sequence[Path], spelling: Spelling, known: Collection[str] = ()) -> list[TextTable]:
    """`read_table` for each path, on all cores."""
    if len(paths) == 1:
        return [read_table(paths[0], spelling, known)]
    if sum(path.stat().st_size for path in paths if path.exists()) > MAX_TOTAL_BYTES:
        raise DataError(f"the files are over the limit of {MAX_TOTAL_BYTES:,} bytes in all; read fewer")
    tables, rows = [], 0
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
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
            _limit(path, unpacked_size(path), MAX_FILE_BYTES, "bytes once unpacked")
            return parse_delimited(sheet_as_text(path, known), str(path), spelling, known)
        text = _text(path, spelling)
    except UnicodeError:
        mend = 'save it as UTF-8, or set encoding, such as "cp1252" or "utf-16"'
        raise DataError(f"{path} is not {spelling.encoding.removesuffix('-sig')} text; {mend}") from None
    except MemoryError:  # Arrow's is also one of its own errors
        raise
    except _UNREADABLE as error:
        raise DataError(f"{path} cannot be read: {error}") from None
    table = (parse_json if ending in _JSON else parse_delimited)(text, str(path), spelling, known)
    _limit(path, len(table), MAX_ROWS, "rows")
    return table


def _text(path: Path, spelling: Spelling) -> str:
    with _open(path) as stream:
        data = bytearray()
        while block := stream.read(1 << 22):
            data += block
            _limit(path, len(data), MAX_FILE_BYTES, "bytes once unpacked")
    return io.TextIOWrapper(io.BytesIO(data), encoding=spelling.encoding, errors=spelling.undecodable).read()


def _limit(path: Path, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise DataError(f"{path} is over the limit of {limit:,} {unit}; split it or keep fewer rows")
