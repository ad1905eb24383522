"""Times: ISO text, dates in whichever order the whole column supports, zones, epochs and spreadsheet serials."""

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
from truetune.core.errors import DataError, InputError
from truetune.io.tables.numbers import BLANKS, read_numbers
from truetune.io.tables.table import NO_TIME, Column, TextTable, known_zone

_PARTS = (
    r"(?i)^(?P<date>.*?)(?:[T\s,]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"[\s\p{Zs}]*(?P<half>[ap]m)?\s*(?P<zone>.*))?$"
)
_DATE = re.compile(
    r"\d{1,4}([-/.])\d\d?\1(\d\d|\d{4})(\D|$)|\d\d?[- ][A-Za-z]{3,9}[- ]\d\d|[A-Za-z]{3,9} \d\d?, \d{4}"
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?)?)?")
_OFFSET = re.compile(r"(?:Z|UTC|GMT)?\s*(?:([+-])(\d\d?):?(\d\d)?)?(?: UTC)?")
_NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE]\+?\d+)?")
_DIGITS_FORMAT = re.compile(r"(%\w\.?)+")
_ZONE_HOURS = {"EST": -5, "EDT": -4, "PDT": -7, "CET": 1, "CEST": 2, "JST": 9}  # only those with one meaning
_SERIAL_OF_1970 = 25_569  # spreadsheets count days from 30 December 1899
# Separators have become spaces, and month names three letters, before these are tried.
_FORMATS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%Y %m", "%m %Y", "%b %Y"),
    *("%d %m %y", "%m %d %y", "%d %b %y", "%b %d %y", "%y %m %d", "%Y%m%d", "%Y%m%d %H%M%S", "%d%b%Y"),
)
_TIDYING = (
    (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*", ""),
    (r"(\d)(st|nd|rd|th)\b", r"\1"),
    (r"([a-z]{3})[a-z]+", r"\1"),
    (r"[^a-z0-9]+", " "),
)
_EARLIEST, _LATEST = pd.Timestamp("1700"), pd.Timestamp("2250")


@dataclass(frozen=True, eq=False)
class Stamps:
    """A column of times in nanoseconds, NO_TIME where blank."""

    local: Times  # the wall clock
    utc: Times  # the same as `local` where no zone is known
    zoned: bool
    has_clock: bool  # False for plain dates

    def take(self, rows: Ints | slice) -> Self:
        return replace(self, local=self.local[rows], utc=self.utc[rows])

    def isoformat(self, row: int) -> str:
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
    return bool(_DATE.match(str(column.first())))


def holds_clocks(column: Column) -> bool:
    """Whether the first cell is a time of day alone: 9:30, 09:30:00 or 93000."""
    return bool(re.fullmatch(r"\d\d?:\d\d.*|\d{1,6}", str(column.first())))


def read_times(table: TextTable, column: Column, clock: Column | None = None) -> Stamps:
    """The column's times. `clock` is a second column that holds the time of day."""
    if clock is not None:
        column = _joined(table, column, clock)
    is_compact = _DIGITS_FORMAT.fullmatch(table.spelling.date_format or "")
    try:
        if column.cells.null_count == len(table):
            stamps = _unzoned(np.full(len(table), NO_TIME))
        elif pa.types.is_temporal(column.cells.type):
            stamps = _from_typed(column.cells)
        elif _NUMBER.fullmatch(str(column.first())) and not is_compact:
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
    days = dates.cells.cast(pa.date32()) if pa.types.is_temporal(dates.cells.type) else dates.cells
    days = days.cast(pa.string())
    return Column(dates.name, pc.coalesce(pc.binary_join_element_wise(days, clocks, " "), days))


def off_midnight(local: Times) -> bool:
    """Whether any of these has a time of day."""
    return bool((local[local != NO_TIME] % DAY).any())


def _unzoned(local: Times, has_clock: bool = False) -> Stamps:
    return Stamps(local, local, zoned=False, has_clock=has_clock or off_midnight(local))


def _nanoseconds(cells: pa.Array, zone: str | None = None) -> Times:
    return np.asarray(cells.cast(pa.timestamp("ns", zone)).to_numpy(zero_copy_only=False).view(np.int64))


def _from_typed(cells: pa.Array) -> Stamps:
    if zone := getattr(cells.type, "tz", None):
        return Stamps(_nanoseconds(pc.local_timestamp(cells)), _nanoseconds(cells, zone), True, True)
    return _unzoned(_nanoseconds(cells))


def _from_iso(table: TextTable, column: Column) -> Stamps | None:
    """The fast way, for a column that is ISO 8601 throughout."""
    iso = _ISO.fullmatch(str(column.first()))
    if iso and "%Y-%d" not in (table.spelling.date_format or ""):
        with suppress(pa.ArrowInvalid):
            if not iso[4]:
                return _unzoned(_nanoseconds(column.cells), has_clock=bool(iso[1]))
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
            return _unzoned(_read_dates(compact, column, texts), has_clock=digits > 8)
    numbers[blank] = high
    if low >= 10_000 and high < 80_000:
        local = np.round((numbers - _SERIAL_OF_1970) * 86_400).astype(np.int64) * SECOND
        return _unzoned(np.where(blank, NO_TIME, local))
    # Each value shows its own unit, as a vendor may change units midway; but not near 1970.
    size = numbers if low > 6e8 and not 9e9 < low < 6e11 else np.full(len(numbers), max(high, -low))
    per_unit = 1000 ** (3 - np.searchsorted([9e9, 9e12, 9e15], size))
    wrong = (size < 1e8) | (np.abs(numbers) * per_unit > 4.2e18)
    table.refuse(column, wrong, "is not a date or an epoch; correct it, or set date_format")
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
        return _unzoned(np.full(len(cells), NO_TIME))
    encoded = cells.dictionary_encode()
    distinct = pc.replace_substring(encoded.dictionary, "\n", " ")
    parts = pc.extract_regex(distinct, _PARTS).take(encoded.indices)
    part = dict(zip(parts.type.names, parts.flatten(), strict=True))
    local = _read_dates(table, column, part["date"])
    blank = local == NO_TIME
    digits = (pc.replace_substring(part[name], ",", ".") for name in ("hour", "minute", "second"))
    hour, minute, second = (pc.utf8_lpad(each, 1, "0").cast("f8").fill_null(0).to_numpy() for each in digits)
    half = pc.utf8_lower(part["half"]).fill_null("")
    am, pm = (pc.equal(half, word).to_numpy(zero_copy_only=False) for word in ("am", "pm"))
    wrong = (hour * 60 + minute > 1440) | (minute > 59) | (second >= 61)
    table.refuse(column, wrong, "has no such time of day; correct it")
    hour = np.where(am | pm, hour % 12 + 12 * pm, hour)
    local = local + np.round((hour * 3600 + minute * 60 + second) * SECOND).astype(np.int64)
    zones = part["zone"].fill_null("").dictionary_encode()
    codes = zones.indices.to_numpy()
    zoned = np.array([bool(zone) for zone in zones.dictionary.to_pylist()])[codes]
    if not zoned.any():
        return _unzoned(local, has_clock=pc.any(pc.not_equal(part["hour"], "")).as_py())
    first_is_zoned = zoned[(~blank).argmax()]
    problem = "has a time zone and the rows above have none"
    if first_is_zoned:
        problem = "has no time zone, unlike the rows above"
    table.refuse(column, ~blank & (zoned != first_is_zoned), f"{problem}; write all the times one way")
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
    if not off_midnight(local):  # a date stands even if its midnight does not
        placed = wall.tz_localize(zone, ambiguous=np.ones(len(wall), bool), nonexistent="shift_forward")
    else:
        order = slice(None, None, -1 if local[0] > local[-1] else 1)
        try:  # an hour that the clocks repeat is told apart by the order of its rows
            placed = wall[order].tz_localize(zone, ambiguous="infer", nonexistent="NaT")[order]
        except ValueError:
            placed = wall.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    utc: Times = placed.tz_convert(None).to_numpy().view(np.int64)
    problem = (
        f"happens twice or never in {zone}, as the clocks change; write the times with offsets or in UTC"
    )
    table.refuse(column, (utc == NO_TIME) & (local != NO_TIME), problem)
    return utc


def _read_dates(table: TextTable, column: Column, texts: pa.Array) -> Times:
    """Nanoseconds for `texts`, the date parts of the column's cells."""
    encoded = texts.dictionary_encode()
    codes = encoded.indices.fill_null(-1).to_numpy()
    distinct = encoded.dictionary
    if given := table.spelling.date_format:
        # The time of day has been split off already.
        formats: tuple[str, ...] = (re.sub(r"[T\s,]*%([HI]:|T|X).*", "", given),)
    else:
        formats, distinct = _FORMATS, pc.utf8_lower(distinct)
        for pattern, replacement in _TIDYING:
            distinct = pc.replace_substring_regex(distinct, pattern, replacement)
    words = pc.utf8_trim_whitespace(distinct).to_pylist()
    tried = {form: _parse(words, form) for form in formats if _parse(words[:1], form)[0] != NO_TIME}
    readings = {form: dates for form, dates in tried.items() if (dates != NO_TIME).all()}
    if not readings:
        furthest = max((int((dates == NO_TIME).argmax()) for dates in tried.values()), default=0)
        problem = "is not a date like those above it" if furthest else "is not a date"
        problem = f"does not match date_format {given!r}" if given else problem
        mend = 'correct it, or set date_format, such as "%d/%m/%Y"'
        raise table.fault(column, int((codes == furthest).argmax()), f"{problem}; {mend}")
    sample = encoded.dictionary[0].as_py()
    choices = _supported(readings, day_first=table.spelling.day_first or "." in sample)
    dates, other = readings[choices[0]], readings[choices[-1]]
    if (differs := dates != other).any():
        mark = next((character for character in sample if not character.isalnum()), "/")
        first, second = (form.replace(" ", mark) for form in (choices[0], choices[-1]))
        mend = f'set date_format = "{first}" or "{second}"'
        table.refuse(column, codes == differs.argmax(), f"could be day first or month first; {mend}")
    return np.asarray(np.append(dates, NO_TIME)[codes])


def _parse(words: list[str], form: str) -> Times:
    try:
        dates = pd.to_datetime(words, format=form, errors="coerce").tz_localize(None)
    except (ValueError, re.error) as error:
        raise InputError(f"date_format {form!r} cannot be used: {error}") from None
    if "%y" in form:  # 62 is 1962
        dates = dates.where(dates.year < 2050, dates - pd.DateOffset(years=100))
    in_range = dates.where((dates > _EARLIEST) & (dates < _LATEST))
    return np.asarray(in_range, dtype="M8[ns]").view(np.int64)


def _supported(readings: dict[str, Times], day_first: bool) -> list[str]:
    """The formats that remain once the spread of the dates has had its say."""
    forms = list(readings)
    if "%y %m %d" in forms and len(forms) > 1:
        # Taking days for years scatters the dates over decades.
        forms.remove("%y %m %d")
        if 3 * int(np.ptp(readings["%y %m %d"])) < min(int(np.ptp(readings[form])) for form in forms):
            return ["%y %m %d"]
    if day_first:  # by the source's habit; and no country writes month.day.year
        return forms[:1]
    # Monthly rows taken the wrong way round fall on twelve days of each January.
    unevenness = {form: _unevenness(readings[form]) for form in forms}
    if min(unevenness.values()) < 1.5 and max(unevenness.values()) > 20:
        return [min(forms, key=unevenness.__getitem__)]
    return forms


def _unevenness(dates: Times) -> float:
    steps = np.diff(np.unique(dates))
    return float(steps.max() / steps.min()) if len(steps) > 3 else 1.0
