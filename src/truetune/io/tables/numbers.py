"""Numbers and yes/no flags in the spellings that exports and spreadsheets use."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from truetune.core.arrays import Bools, Floats
from truetune.core.errors import DataError
from truetune.io.tables.table import Column, TextTable

# What vendors and spreadsheets write where they have no value, in lower case.
BLANKS = ("", ".", "-", "--", "\u2013", "\u2014", "na", "n/a", "#n/a", "n/d", "nan", "nat", "null", "none")
_NO_NUMBER = (*BLANKS, "nd")  # the Federal Reserve's "no data", which as text may be a name
_FLAGS = dict.fromkeys(("1", "1.0", "true", "t", "yes", "y"), True) | dict.fromkeys(
    ("0", "0.0", "false", "f", "no", "n", *BLANKS), False
)
_SUFFIXES = {"k": "e3", "m": "e6", "b": "e9", "%": "e-2"}
_DECORATION = r"[\s\p{Zs}\p{Sc}'\x{2019}]"  # spaces, currency signs and Swiss thousands marks
_SIGNS = (  # as word processors, accountants and banks write them
    (r"[\x{2212}\x{2013}]", "-"),
    (r"^\p{Sc}\s*-$|^-\s*\p{Sc}$", "0"),
    (r"^(?:\p{Sc}\s*)?\((.*)\)$", r"-\1"),
    (r"^([^-]*\d)-$", r"-\1"),
)
_SAMPLE, _CODE_SAMPLE = 50, 1000
_SIZE_LABEL, _MOST_LABELS = re.compile(r"\d{1,3} ?[kmb]", re.I), 12
_CODE = r"^(0\d{4,}|\d{2,}[eE]\d+)$"  # with leading zeros, or an E that is no exponent


def decimal_mark(columns: Sequence[Column], expect_points: bool = False) -> str | None:
    """The decimal mark that the cells prove, or None: 1.234 and 1,234 alone prove nothing.

    `expect_points` is for sources where a decimal comma would be the exception, such as comma-separated text.
    """
    texts = [column.cells for column in columns if column.is_text]
    if not texts:
        return "."
    for sample in (slice(_SAMPLE), slice(None)):
        cells = pa.concat_arrays([text[sample] for text in texts])
        points, commas = _count(cells, _proof(r"\.", ",")), _count(cells, _proof(",", r"\."))
        if points != commas:
            return "." if points > commas else ","
    if not _count(cells, r"\d,\d{3}$") and (expect_points or _count(cells, r"^\d{4,7}$")):
        return "."  # a file that leaves 12345 ungrouped does not group 1.234 either
    return None


def _proof(mark: str, group: str) -> str:
    forms = (
        rf"\d*{mark}(\d\d?|\d{{4,}})",
        rf"(0|\d{{4,}}){mark}\d+",
        rf"\d+{mark}\d+[eE][+-]?\d+",
        rf"\d+(({group}|[\p{{Zs}}'])\d{{2,3}})+{mark}\d+",
        rf"\d+({group}\d{{2,3}})+{group}\d{{3}}",
    )
    return rf"^[\p{{Sc}}\x{{2212}}\x{{2013}}(+-]*({'|'.join(forms)})\p{{Zs}}?[\p{{Sc}}KMB%]?[)-]?$"


def _count(cells: pa.Array, pattern: str) -> int:
    return int(pc.match_substring_regex(cells, pattern).true_count)


def read_numbers(table: TextTable, column: Column) -> Floats:
    """The column as floats, NaN where blank. A cell that is no finite number is an error."""
    cells = column.cells
    if pa.types.is_temporal(cells.type):
        raise table.fault(column, 0, "is a time, not a number")
    values = None
    if column.is_text and table.decimal == "," and not pc.match_substring(cells, ".").true_count:
        cells = pc.replace_substring(cells, ",", ".")
    if not column.is_text or table.decimal == "." or cells is not column.cells:
        with suppress(pa.ArrowInvalid):
            cells[:_SAMPLE].cast(pa.float64(), safe=False)  # a cast that fails is slow, so fail on a few
            values = cells.cast(pa.float64(), safe=False)
    if values is None:
        values = _plain(table, column).cast(pa.float64())
    numbers: Floats = values.to_numpy(zero_copy_only=False, writable=True)
    table.refuse(column, np.isinf(numbers), "is not a finite number; correct or empty the cell")
    return numbers


def _plain(table: TextTable, column: Column) -> pa.Array:
    """The cells without grouping, currency signs and suffixes, with a decimal point."""
    cells = pc.utf8_lower(pc.utf8_normalize(column.cells, "NFKC"))
    cells = pc.if_else(pc.is_in(cells, pa.array(_NO_NUMBER)), None, cells)
    for pattern, replacement in _SIGNS:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    mark, group = (",", ".") if table.decimal == "," else (".", ",")
    gap = rf"[{group}\p{{Zs}}'\x{{2019}}]"
    digits = rf"((\d+|\d{{1,3}}({gap}\d{{2,3}})*{gap}\d{{3}})([{mark}]\d*)?|[{mark}]\d+)"
    number = rf"^{_DECORATION}*[+-]?{_DECORATION}*{digits}(e[+-]?\d+|\p{{Zs}}?[kmb%])?{_DECORATION}*$"
    if table.decimal is None:
        row = pc.index(pc.match_substring_regex(cells, r"^\W*[1-9]\d{0,2}[.,]\d{3}\D*$"), True).as_py()
        if row >= 0:
            mend = 'set decimal = "." or decimal = "," to say which mark starts the decimals'
            raise table.fault(column, row, f"could be a fraction or thousands; {mend}")
    if (row := pc.index(pc.match_substring_regex(cells, number), False).as_py()) >= 0:
        problem = f"is not a number with the decimal mark {mark!r}; correct or empty the cell"
        raise table.fault(column, row, problem)
    cells = pc.replace_substring_regex(cells, rf"{_DECORATION}|[{group}]|^\+", "")
    for old, new in {mark: ".", **_SUFFIXES}.items():
        cells = pc.replace_substring(cells, old, new)
    return cells


def read_percent(table: TextTable, column: Column) -> tuple[Floats, bool]:
    """For a column that may be in percent with no sign of it: its numbers, and whether its cells have a %.

    Those that have are read as shares already.
    """
    numbers = read_numbers(table, column)
    if not column.is_text:
        return numbers, False
    marked = pc.match_substring(column.cells, "%").fill_null(False).to_numpy(zero_copy_only=False)
    if marked.any():
        table.refuse(
            column, ~marked & (np.abs(numbers) > 0), "has no %, unlike others; write them all one way"
        )
    return numbers, bool(marked.any())


def mostly_numbers(column: Column) -> bool:
    """Whether it is meant as numbers, so that any other cell is a fault to name, and no reason to pass it over."""
    if not column.is_text:
        return not pa.types.is_temporal(column.cells.type)
    cells = column.cells.drop_null()[:_SAMPLE]
    return 2 * _count(cells, r"^[\p{Sc}(+-]*\d+([.,]\d+)*([eE][+-]?\d+)?[\p{Sc}\s%)]*$") > len(cells)


def read_values(table: TextTable, column: Column) -> NDArray[Any]:
    """The column as floats where every cell is a number, else as text."""
    first = str(column.first()).lower()
    if not column.is_text or ((first in BLANKS or any(map(str.isdigit, first))) and not _are_labels(column)):
        with suppress(DataError):
            return read_numbers(table, column)
    return column.text()


def _are_labels(column: Column) -> bool:
    """Whether cells that could be numbers are names: 5m, 3M and 10K, or codes such as 000001 and 12E456."""
    first = str(column.first())
    if _SIZE_LABEL.fullmatch(first):
        distinct = column.cells.drop_null().unique()
        return len(distinct) <= _MOST_LABELS and all(map(_SIZE_LABEL.fullmatch, distinct.to_pylist()))
    return first.isalnum() and len(first) >= 5 and _count(column.cells[:_CODE_SAMPLE], _CODE) > 0


def read_flags(table: TextTable, column: Column) -> Bools:
    """The column as true or false. Blank is false."""
    words = pc.utf8_lower(column.cells.cast(pa.string()).fill_null("")).dictionary_encode()
    codes = words.indices.to_numpy()
    distinct = words.dictionary.to_pylist()
    for code, word in enumerate(distinct):
        if word not in _FLAGS:
            raise table.fault(column, int((codes == code).argmax()), "is neither true nor false; use 1 or 0")
    return np.asarray(np.array([_FLAGS[word] for word in distinct], dtype=bool)[codes])
