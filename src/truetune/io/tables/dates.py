"""Calendar dates written as text, in whichever order and spelling the whole column supports."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from truetune.core.arrays import Times
from truetune.core.errors import InputError
from truetune.io.tables.table import Column, TextTable

NO_TIME = np.iinfo(np.int64).min  # a blank cell; NumPy's NaT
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


def read_dates(table: TextTable, column: Column, texts: pa.Array) -> Times:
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
    choices = _supported(readings, dotted="." in sample)
    dates, other = readings[choices[0]], readings[choices[-1]]
    if (differs := dates != other).any():
        mark = next((character for character in sample if not character.isalnum()), "/")
        first, second = (form.replace(" ", mark) for form in (choices[0], choices[-1]))
        mend = f'set date_format = "{first}" or "{second}"'
        row = int((codes == differs.argmax()).argmax())
        raise table.fault(column, row, f"could be day first or month first; {mend}")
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


def _supported(readings: dict[str, Times], dotted: bool) -> list[str]:
    """The formats that remain once the spread of the dates has had its say."""
    forms = list(readings)
    if "%y %m %d" in forms and len(forms) > 1:
        # Taking days for years scatters the dates over decades.
        forms.remove("%y %m %d")
        if 3 * int(np.ptp(readings["%y %m %d"])) < min(int(np.ptp(readings[form])) for form in forms):
            return ["%y %m %d"]
    if dotted:  # no country writes month.day.year
        return forms[:1]
    # Monthly rows taken the wrong way round fall on twelve days of each January.
    unevenness = {form: _unevenness(readings[form]) for form in forms}
    if min(unevenness.values()) < 1.5 and max(unevenness.values()) > 20:
        return [min(forms, key=unevenness.__getitem__)]
    return forms


def _unevenness(dates: Times) -> float:
    steps = np.diff(np.unique(dates))
    return float(steps.max() / steps.min()) if len(steps) > 3 else 1.0
