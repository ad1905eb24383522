"""Tables as people save them: files or DataFrames in, typed columns with their line numbers out."""

from truetune.core.tables.files import MAX_ROWS, file_stem, find_files, peek, read_table, read_tables
from truetune.core.tables.frames import from_frame
from truetune.core.tables.names import name_key, snake_case
from truetune.core.tables.numbers import read_flags, read_numbers, read_values
from truetune.core.tables.table import Column, Spelling, Table
from truetune.core.tables.times import NO_TIME, Stamps, holds_clocks, holds_dates, read_times, wall_clock

__all__ = [
    "MAX_ROWS",
    "NO_TIME",
    "Column",
    "Spelling",
    "Stamps",
    "Table",
    "file_stem",
    "find_files",
    "from_frame",
    "holds_clocks",
    "holds_dates",
    "name_key",
    "peek",
    "read_flags",
    "read_numbers",
    "read_table",
    "read_tables",
    "read_times",
    "read_values",
    "snake_case",
    "wall_clock",
]
