"""Tables that are not delimited text, each opened by its library."""

import zipfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import orjson
import pandas as pd

from truetune.core.errors import DataError
from truetune.io.tables.frames import from_frame
from truetune.io.tables.names import name_key
from truetune.io.tables.table import Spelling, TextTable


def unpacked_size(workbook: Path) -> int:
    if not zipfile.is_zipfile(workbook):
        return 0
    with zipfile.ZipFile(workbook) as archive:
        return sum(member.file_size for member in archive.infolist())


def sheet_as_text(path: Path, known: Collection[str]) -> str:
    """A workbook's table as CSV with a line a row, so that titles and totals are treated as in any text.

    Of several sheets, it is the one with `known` name keys near its top.
    """
    from python_calamine import CalamineError

    try:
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


def parse_json(text: str, source: str, spelling: Spelling, known: Collection[str]) -> TextTable:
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
