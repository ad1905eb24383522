"""Time stamps: ISO text, written dates with a time of day and a zone, epochs and spreadsheet serials."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta, timezone
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from truetune.core.arrays import Ints, Times
from truetune.core.clock import DAY, MINUTE, SECOND
from truetune.core.errors import DataError
from truetune.io.tables.dates import NO_TIME, read_dates
from truetune.io.tables.numbers import BLANKS, read_numbers
from truetune.io.tables.table import Column, TextTable, known_zone

__all__ = ["NO_TIME", "Stamps", "holds_clocks", "holds_dates", "read_times", "wall_clock"]

_PARTS = (
    r"(?i)^(?P<date>.*?)(?:[T\s,]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"[\s\p{Zs}]*(?P<half>[ap]m)?\s*(?P<zone>.*))?$"
)
_OFFSET = re.compile(r"(?:Z|UTC|GMT)?\s*(?:([+-])(\d\d?):?(\d\d)?)?(?: UTC)?")
_NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE]\+?\d+)?")
_DIGITS_FORMAT = re.compile(r"(%\w\.?)+")
_ZONE_HOURS = {"EST": -5, "EDT": -4, "PDT": -7, "CET": 1, "CEST": 2, "JST": 9}  # only those with one meaning
_SERIAL_OF_1970 = 25_569  # spreadsheets count days from 30 December 1899


@dataclass(frozen=True, eq=False)
class Stamps:
    """A column of times in nanoseconds, NO_TIME where blank."""

    local: Times  # the wall clock
    utc: Times  # the same as `local` where no zone is known
    zoned: bool
    has_clock: bool  # False for plain dates

    def take(self, rows: Ints | slice) -> Self:
        return replace(self, local=self.local[rows], utc=self.utc[rows])

    def spell(self, row: int) -> str:
        """ISO 8601, with a time of day and an offset only where the table has them."""
        stamp = pd.Timestamp(int(self.local[row]))
        if not self.has_clock:
            return stamp.date().isoformat()
        offset = timezone(timedelta(seconds=int(self.local[row] - self.utc[row]) // SECOND))
        return stamp.tz_localize(offset if self.zoned else None).isoformat()


def holds_dates(column: Column) -> bool:
    """Whether the column's type, or its first cell, is a date's."""
    if not column.is_text:
        return bool(pa.types.is_timestamp(column.cells.type) or pa.types.is_date(column.cells.type))
    date = (
        r"\d{1,4}([-/.])\d\d?\1(\d\d|\d{4})(\D|$)|\d\d?[- ][A-Za-z]{3,9}[- ]\d\d|[A-Za-z]{3,9} \d\d?, \d{4}"
    )
    return bool(re.match(date, str(column.first())))


def holds_clocks(column: Column) -> bool:
    """Whether the first cell is a time of day alone: 9:30, 09:30:00 or 93000."""
    return bool(re.fullmatch(r"\d\d?:\d\d.*|\d{1,6}", str(column.first())))


def read_times(table: TextTable, column: Column, clock: Column | None = None) -> Stamps:
    """The column's times. `clock` is a second column that holds the time of day."""
    if clock is not None:
        column = _joined(table, column, clock)
    try:
        if column.cells.null_count == len(table):
            stamps = _unzoned(np.full(len(table), NO_TIME), has_clock=False)
        elif pa.types.is_temporal(column.cells.type):
            stamps = _from_typed(column.cells)
        elif _NUMBER.fullmatch(str(column.first())) and not _DIGITS_FORMAT.fullmatch(
            table.spelling.date_format or ""
        ):
            stamps = _from_numbers(table, column)
        else:
            stamps = _from_iso(table, column) or _from_text(table, column)
    except pa.ArrowException as error:
        raise DataError(f"{table.source}, column {column.name!r} does not hold times: {error}") from None
    return _in_zone(table, column, stamps, table.spelling.timezone) if table.spelling.timezone else stamps


def _joined(table: TextTable, dates: Column, clock: Column) -> Column:
    clocks = clock.cells.cast(pa.string())
    if ":" not in str(clock.first()):
        digits = 6 if pc.max(pc.utf8_length(clocks)).as_py() > 4 else 4
        clocks = pc.utf8_lpad(clocks, digits, "0")
        clocks = pc.replace_substring_regex(clocks, r"^(\d\d)(\d\d)(\d\d)?$", r"\1:\2:\3")
        clocks = pc.utf8_rtrim(clocks, ":")
    days = (dates.cells.cast(pa.date32()) if pa.types.is_temporal(dates.cells.type) else dates.cells).cast(
        pa.string()
    )
    return Column(dates.name, pc.coalesce(pc.binary_join_element_wise(days, clocks, " "), days))


def _unzoned(local: Times, has_clock: bool) -> Stamps:
    return Stamps(local, local, zoned=False, has_clock=has_clock)


def _nanoseconds(cells: pa.Array, zone: str | None = None) -> Times:
    return np.asarray(cells.cast(pa.timestamp("ns", zone)).to_numpy(zero_copy_only=False).view(np.int64))


def _from_typed(cells: pa.Array) -> Stamps:
    if zone := getattr(cells.type, "tz", None):
        return Stamps(_nanoseconds(pc.local_timestamp(cells)), _nanoseconds(cells, zone), True, True)
    local = _nanoseconds(cells)
    return _unzoned(local, has_clock=bool((local[local != NO_TIME] % DAY).any()))


def _from_iso(table: TextTable, column: Column) -> Stamps | None:
    """The fast way, for a column that is ISO 8601 throughout."""
    iso = re.fullmatch(
        r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?)?)?", str(column.first())
    )
    if iso and "%Y-%d" not in (table.spelling.date_format or ""):
        with suppress(pa.ArrowInvalid):
            if not iso[4]:
                local = _nanoseconds(column.cells)
                return _unzoned(local, bool(iso[1]) or bool((local[local != NO_TIME] % DAY).any()))
            utc = _nanoseconds(column.cells, "UTC")
            seconds = _nanoseconds(pc.utf8_slice_codeunits(column.cells, 0, 19))
            return Stamps(np.where(utc == NO_TIME, NO_TIME, seconds + utc % SECOND), utc, True, True)
    return None


def _from_numbers(table: TextTable, column: Column) -> Stamps:
    """Epochs in any unit, spreadsheet serials, and dates written as 20240131."""
    numbers = read_numbers(table, column)
    blank = np.isnan(numbers)
    low, high = np.nanmin(numbers), np.nanmax(numbers)
    for form, digits in (("%Y", 4), ("%Y%m", 6), ("%Y%m%d", 8), ("%Y%m%d%H%M", 12), ("%Y%m%d%H%M%S", 14)):
        if 1800 * 10 ** (digits - 4) <= low and high < 2100 * 10 ** (digits - 4):
            compact = replace(table, spelling=table.spelling.model_copy(update={"date_format": form}))
            texts = pa.array(numbers, mask=blank).cast(pa.int64()).cast(pa.string())
            return _unzoned(read_dates(compact, column, texts), has_clock=digits > 8)
    numbers[blank] = high
    if low >= 10_000 and high < 80_000:
        local = np.round((numbers - _SERIAL_OF_1970) * 86_400).astype(np.int64) * SECOND
        return _unzoned(np.where(blank, NO_TIME, local), has_clock=bool((local % DAY).any()))
    # Each value shows its own unit, as a vendor may change units midway; but not near 1970.
    size = numbers if low > 6e8 and not 9e9 < low < 6e11 else np.full(len(numbers), max(high, -low))
    per_unit = 1000 ** (3 - np.searchsorted([9e9, 9e12, 9e15], size))
    if (wrong := (size < 1e8) | (np.abs(numbers) * per_unit > 4.2e18)).any():
        raise table.fault(
            column, int(wrong.argmax()), "is not a date or an epoch; correct it, or set date_format"
        )
    whole = np.floor(numbers)
    utc = whole.astype(np.int64) * per_unit + np.round((numbers - whole) * per_unit, -3).astype(np.int64)
    if high > 2**53:  # floats have lost the last digits
        with suppress(pa.ArrowInvalid):
            utc = column.cells.cast(pa.int64()).fill_null(0).to_numpy() * per_unit
    utc[blank] = NO_TIME
    return Stamps(utc, utc, zoned=True, has_clock=True)


def _from_text(table: TextTable, column: Column) -> Stamps:
    cells = column.cells.cast(pa.string())
    cells = pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(BLANKS)), None, cells)
    if cells.null_count == len(cells):
        return _unzoned(np.full(len(cells), NO_TIME), has_clock=False)
    encoded = cells.dictionary_encode()
    parts = pc.extract_regex(pc.replace_substring(encoded.dictionary, "\n", " "), _PARTS).take(
        encoded.indices
    )
    part = dict(zip(parts.type.names, parts.flatten(), strict=True))
    local = read_dates(table, column, part["date"])
    blank = local == NO_TIME
    hour, minute, second = (
        pc.utf8_lpad(pc.replace_substring(part[name], ",", "."), 1, "0")
        .cast(pa.float64())
        .fill_null(0)
        .to_numpy()
        for name in ("hour", "minute", "second")
    )
    half = pc.utf8_lower(part["half"]).fill_null("")
    am, pm = (pc.equal(half, word).to_numpy(zero_copy_only=False) for word in ("am", "pm"))
    if (wrong := (hour * 60 + minute > 1440) | (minute > 59) | (second >= 61)).any():
        raise table.fault(column, int(wrong.argmax()), "has no such time of day; correct it")
    hour = np.where(am | pm, hour % 12 + 12 * pm, hour)
    local = local + np.round((hour * 3600 + minute * 60 + second) * SECOND).astype(np.int64)
    zones = part["zone"].fill_null("").dictionary_encode()
    codes = zones.indices.to_numpy()
    zoned = np.array([bool(zone) for zone in zones.dictionary.to_pylist()])[codes]
    if not zoned.any():
        timed = pc.any(pc.not_equal(part["hour"], "")).as_py()
        return _unzoned(local, has_clock=timed or bool((local[~blank] % DAY).any()))
    if (odd := ~blank & (zoned != zoned[(~blank).argmax()])).any():
        row = int(odd.argmax())
        problem = (
            "has a time zone and the rows above have none"
            if zoned[row]
            else "has no time zone, unlike the rows above"
        )
        raise table.fault(column, row, f"{problem}; write all the times one way")
    utc = local.copy()
    for code, zone in enumerate(zones.dictionary.to_pylist()):
        rows = np.flatnonzero(codes == code)
        if (offset := _offset(zone)) is not None:
            utc[rows] -= offset
            continue
        try:
            known_zone(zone)
        except ValueError:
            mend = "write it as an offset, such as +01:00, or as a place, such as Europe/London"
            raise table.fault(column, int(rows[0]), f"has an unknown time zone; {mend}") from None
        utc[rows] = _placed(table.take(rows), column.take(rows), local[rows], zone)
    return Stamps(local, utc, zoned=True, has_clock=True)


def _offset(zone: str) -> int | None:
    if zone.upper() in _ZONE_HOURS:
        return _ZONE_HOURS[zone.upper()] * 60 * MINUTE
    if not (match := _OFFSET.fullmatch(zone.upper())) or int(match[2] or 0) > 14:
        return None
    return (-1 if match[1] == "-" else 1) * (60 * int(match[2] or 0) + int(match[3] or 0)) * MINUTE


def _in_zone(table: TextTable, column: Column, stamps: Stamps, zone: str) -> Stamps:
    """Places unzoned stamps in `zone`, and shows UTC stamps on its wall clock."""
    if stamps.zoned:
        if (stamps.local != stamps.utc).any():
            return stamps
        return replace(stamps, local=wall_clock(stamps.utc, zone))
    return replace(stamps, utc=_placed(table, column, stamps.local, zone), zoned=True)


def wall_clock(utc: Times, zone: str) -> Times:
    wall = pd.DatetimeIndex(utc.view("M8[ns]"), tz="UTC").tz_convert(zone).tz_localize(None)
    return wall.to_numpy().view(np.int64)


def _placed(table: TextTable, column: Column, local: Times, zone: str) -> Times:
    """The UTC of times on the wall clock of `zone`."""
    wall = pd.DatetimeIndex(local.view("M8[ns]"))
    if not (local[local != NO_TIME] % DAY).any():  # a date stands even if its midnight does not
        placed = wall.tz_localize(zone, ambiguous=np.ones(len(wall), bool), nonexistent="shift_forward")
    else:
        order = slice(None, None, -1 if local[0] > local[-1] else 1)
        try:  # an hour that the clocks repeat is told apart by the order of its rows
            placed = wall[order].tz_localize(zone, ambiguous="infer", nonexistent="NaT")[order]
        except ValueError:
            placed = wall.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    utc: Times = placed.tz_convert(None).to_numpy().view(np.int64)
    if (lost := (utc == NO_TIME) & (local != NO_TIME)).any():
        problem = (
            f"happens twice or never in {zone}, as the clocks change; write the times with offsets or in UTC"
        )
        raise table.fault(column, int(lost.argmax()), problem)
    return utc
