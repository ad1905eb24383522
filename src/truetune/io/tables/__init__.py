"""Tables as people save them: files or DataFrames in, typed columns with their line numbers out."""

from truetune.io.tables.files import (
    MAX_ROWS,
    file_stem,
    find_files,
    first_line,
    peek,
    read_source,
    read_table,
    read_tables,
)
from truetune.io.tables.frames import from_frame
from truetune.io.tables.labels import as_typed, spelled_alike
from truetune.io.tables.numbers import mostly_numbers, read_flags, read_numbers, read_percent, read_values
from truetune.io.tables.table import NO_TIME, Column, Spelling, TextTable, name_key, snake_case
from truetune.io.tables.times import Stamps, holds_clocks, holds_dates, read_times, wall_clock

__all__ = [
    "MAX_ROWS",
    "NO_TIME",
    "Column",
    "Spelling",
    "Stamps",
    "TextTable",
    "as_typed",
    "file_stem",
    "find_files",
    "first_line",
    "from_frame",
    "holds_clocks",
    "holds_dates",
    "mostly_numbers",
    "name_key",
    "peek",
    "read_flags",
    "read_numbers",
    "read_percent",
    "read_source",
    "read_table",
    "read_tables",
    "read_times",
    "read_values",
    "snake_case",
    "spelled_alike",
    "wall_clock",
]
