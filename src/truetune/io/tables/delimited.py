"""Delimited text to a table: finds the separator, the header and the rows of data."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from truetune.core.arrays import Ints
from truetune.core.errors import DataError
from truetune.io.tables.numbers import BLANKS, decimal_mark
from truetune.io.tables.table import Column, Spelling, TextTable, name_key

_HEAD_ROWS = 60
_HEAD_CHARACTERS = 1 << 18
_FOOTER_ROWS = 20
_BLOCK_CHARACTERS = 1 << 22
_DIGIT, _LETTER = re.compile(r"\d"), re.compile(r"[^\W\d]")
_VALUE_WORDS = re.compile(
    r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun)[a-z]*"
    r"|[ap]m|utc|gmt|\d(st|nd|rd|th| ?[tzekmb])",
    re.I,
)
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d)?")
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|average|mean)\W*", re.I)

Cells = list[str]


def parse_delimited(text: str, source: str, spelling: Spelling, known: Collection[str]) -> TextTable:
    """`known` holds name keys that mark the header, where titles or units stand beside it."""
    unended_line = text[text.rfind("\n") + 1 :]
    end = len(text)  # the text is never cut or stripped whole, as each such step would copy it
    while end and text[end - 1].isspace():
        end = (tail := max(end - _HEAD_CHARACTERS, 0)) + len(text[tail:end].rstrip())
    head_lines = text[: min(_HEAD_CHARACTERS, end)].split("\n", 4 * _HEAD_ROWS)[: 4 * _HEAD_ROWS]
    head_text = "\n".join(head_lines)
    separator = max("\t;|,", key=lambda candidate: _regular_rows(head_text, candidate, source))
    head = list(islice(_records(head_text, separator, source), _HEAD_ROWS))
    if not head:
        raise DataError(f"{source} is empty")
    valued = _value_columns([row for _, row in head])
    start = _first_data_row([row for _, row in head], valued, known)
    if start == len(head):
        raise DataError(f"{source} has no rows of data")
    width = max(len(row) for _, row in head[max(start - 1, 0) :])
    if start and _leaves_out_the_clock(head[start - 1][1], head[start][1]):
        head[start - 1][1].insert(1, "Time")
    names, labels = _header([row for _, row in head[:start]], width, known)
    first_line = head[start][0]
    body = range(sum(len(line) + 1 for line in head_lines[: first_line - 1]), end)
    cells, lines = _body(text, body, first_line, separator, width, source, spelling.ragged)
    columns = [
        Column(names[i] if names else str(i + 1), cells[i], tuple(row[i] for row in labels))
        for i in range(width)
    ]
    rows, footer = _data_rows(columns, valued)
    # A file that is still being written may stop in the middle of a number.
    is_cut = unended_line.strip() and '"' not in unended_line and unended_line.count(separator) < width - 1
    if is_cut and len(rows) > 1 and not len(footer) and all(len(row) == width for _, row in head[start:-1]):
        rows, footer = rows[:-1], rows[-1:]
    columns = [c.take(rows) for c in columns] if len(rows) < len(lines) else columns
    # A separator at the end of each line makes a column with neither name nor cells.
    columns = [
        c for c in columns if (names and c.name) or (c.cells.null_count < len(rows) and not spelling.ragged)
    ]
    decimal = spelling.decimal or decimal_mark(columns, expect_points=separator == ",")
    left_out = tuple(lines[footer].tolist())
    table = TextTable(source, tuple(columns), lines[rows], spelling, decimal, "line", bool(names), left_out)
    if not columns[-1].name:  # cells past the last name: a separator inside a value shifted their rows
        raise _too_wide(table.place(pc.index(columns[-1].cells.is_valid(), True).as_py()))
    return table


def _records(text: str, separator: str, source: str, first_line: int = 1) -> Iterator[tuple[int, Cells]]:
    """Each row that is not blank, with the line it starts on."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    line = first_line
    try:
        for row in reader:
            if any(row := [cell.strip() for cell in row]):
                yield line, row
            line = first_line + reader.line_num
    except csv.Error as error:
        raise DataError(f"{source} line {line}: {error}; look for a quote that is never closed") from None


def _regular_rows(head: str, separator: str, source: str) -> int:
    """How many of the first rows this separator splits into one same number of cells."""
    if separator not in head:
        return 0
    widths = Counter(len(row) for _, row in islice(_records(head, separator, source), _HEAD_ROWS))
    return max((rows for width, rows in widths.items() if width > 1), default=0)


def _is_value(cell: str) -> bool:
    """A number or a date: digits, with no words but months, weekdays, zones and units."""
    return bool(_DIGIT.search(cell)) and not (
        _LETTER.search(cell) and _LETTER.search(_VALUE_WORDS.sub("", cell))
    )


def _value_columns(rows: list[Cells]) -> list[int]:
    """The positions that hold numbers or dates, the fullest first."""
    sample = rows[len(rows) // 2 :][-12:]
    counts = Counter(i for row in sample for i, cell in enumerate(row) if _is_value(cell))
    return sorted((i for i in counts if 3 * counts[i] >= len(sample)), key=lambda i: (-counts[i], i))


def _first_data_row(rows: list[Cells], valued: list[int], known: Collection[str]) -> int:
    # Only a header can start the file with a blank, as pandas' ",0" does.
    start = next(
        (i for i, row in enumerate(rows) if _is_data(row, valued) and (i or row[0] or 0 not in valued)), 1
    )
    # A faulty first row of data must reach the caller, and not pass for a row of units.
    named = [i for i, row in enumerate(rows[:start]) if any(name_key(cell) in known for cell in row[1:])]
    for i in range(named[-1] + 1 if named else start, start):
        if name_key(rows[i][0]) not in known and any(map(_is_value, rows[i])):
            return i
    return start


def _is_data(row: Cells, valued: list[int]) -> bool:
    filled = {i: _is_value(row[i]) for i in valued if i < len(row) and row[i].lower() not in BLANKS}
    values = sum(filled.values())
    # A header of numeric names, such as Date,7203,6758, starts with a word that has no digit.
    starts_with_name = bool(filled) and not _DIGIT.search(row[min(filled)])
    return len(row) > 1 and 2 * values >= len(filled) > 0 and values > 0 and not starts_with_name


def _leaves_out_the_clock(header: Cells, row: Cells) -> bool:
    """Whether a time of day follows the date, in a column that the header has no name for."""
    is_one_short = len(row) == len(header) + 1 > 2 and bool(row[-1])
    return is_one_short and bool(_CLOCK.fullmatch(row[1])) and "time" not in name_key(header[1])


def _header(above: list[Cells], width: int, known: Collection[str]) -> tuple[Cells, list[Cells]]:
    """The column names among the rows above the data, and the other header rows."""
    rows = [(row + [""] * width)[:width] for row in above if sum(map(bool, row[1:]))]
    if not rows:
        return [], []
    names = max(reversed(rows), key=lambda row: (sum(name_key(c) in known for c in row), len({*row} - {""})))
    if len(rows) > 1 and not any(above[-1][1:]):  # pandas puts the index's name under a stacked header
        names[0] = above[-1][0]
    return names, [row for row in rows if row is not names]


def _body(
    text: str, body: range, first_line: int, separator: str, width: int, source: str, ragged: bool
) -> tuple[list[pa.Array], Ints]:
    """The cells of the `body` of the text by column, and each row's line."""
    if (cells := _by_arrow(text, body, separator, width)) is not None:
        return cells, first_line + np.arange(len(cells[0]))
    lines, rows = [], []
    for line, row in _records(text[body.start : body.stop], separator, source, first_line):
        if any(row[width:]) and not ragged:
            raise _too_wide(f"{source} line {line}")
        lines.append(line)
        rows.append(row[:width])
    _refuse_open_quote(rows[-1][-1] if len(rows[-1]) < width else "", source, lines[-1])
    by_column = list(zip_longest(*rows, [""] * width, fillvalue=""))
    return [trimmed(pa.array(column[:-1], pa.string())) for column in by_column], np.array(lines)


def _by_arrow(text: str, body: range, separator: str, width: int) -> list[pa.Array] | None:
    """Arrow is fast, but reads only rows of one line and one width, with no space before a quote.

    It gets a block at a time, so that its working copies stay small.
    """
    names, start = [str(i) for i in range(width)], body.start
    parts: list[list[pa.Array]] = [[] for _ in names]
    while start < body.stop:
        stop = text.find("\n", start + _BLOCK_CHARACTERS, body.stop) + 1 or body.stop
        block, start = text[start:stop], stop
        has_quotes = '"' in block
        if has_quotes and f'{separator} "' in block:
            return None
        try:
            parsed = arrow_csv.read_csv(
                pa.BufferReader(block.encode()),
                arrow_csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=8 * _BLOCK_CHARACTERS
                ),
                arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        if has_quotes and (
            parsed.num_rows != block.count("\n") + (stop == body.stop) or "\n" in str(parsed[-1][-1].as_py())
        ):
            return None
        has_spaces = " " in block or "\t" in block or not block.isascii()
        for own, column in zip(parts, parsed.columns, strict=True):
            own += map(trimmed, column.chunks) if has_spaces else column.chunks
    return [pa.concat_arrays(parts.pop(0)) for _ in names]


def trimmed(cells: pa.Array) -> pa.Array:
    cells = pc.utf8_trim_whitespace(cells)
    blank = pc.equal(cells, "")
    return pc.if_else(blank, None, cells) if blank.true_count else cells


def _data_rows(columns: list[Column], valued: list[int]) -> tuple[Ints, Ints]:
    """The rows of data, without blank rows, repeated headers and the footer; and the footer's rows."""
    keep = np.ones(len(columns[0].cells), dtype=bool)
    if all(column.cells.null_count for column in columns):
        keep = np.logical_or.reduce([c.cells.is_valid().to_numpy(zero_copy_only=False) for c in columns])
    if not valued:
        return np.flatnonzero(keep), np.array([], dtype=np.int64)
    key = columns[valued[0]]
    if not _is_value(key.name):
        keep &= pc.not_equal(key.cells, key.name).fill_null(True).to_numpy(zero_copy_only=False)
    rows = np.flatnonzero(keep)
    end = len(rows)
    while end > max(1, len(rows) - _FOOTER_ROWS):
        row = [column.cells[rows[end - 1]].as_py() or "" for column in columns]
        filled = [cell for cell in row if cell]
        is_remark = not any(map(_is_value, filled))
        has_no_key = not _is_value(row[valued[0]]) or (filled[0] == row[0] and 0 in valued)
        has_no_key |= not filled[0].isupper()  # in capitals, SUM may be a ticker
        if not (is_remark or (has_no_key and _TOTAL.fullmatch(filled[0]))):
            break
        end -= 1
    return rows[:end], rows[end:]


def _too_wide(place: str) -> DataError:
    return DataError(
        f"{place} has more cells than the header; put quotes round values that hold the separator"
    )


def _refuse_open_quote(last_cell: str, source: str, line: int) -> None:
    if "\n" in last_cell:
        raise DataError(f"{source} line {line}: a quote is never closed; close or remove it")
