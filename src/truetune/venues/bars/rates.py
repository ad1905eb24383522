"""Interest on cash that changes by date."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats, Times
from truetune.core.clock import DAY, YEAR, format_time
from truetune.core.errors import DataError
from truetune.io.tables import (
    NO_TIME,
    Spelling,
    file_stem,
    holds_dates,
    name_key,
    read_percent,
    read_table,
    read_times,
)

# Published series, which are in percent however low they stand.
_IN_PERCENT = re.compile(
    r"dtb\d+|tb\d+ms|dgs\d+(mo)?|gs\d+m?|dff|effr|fedfunds|sofr|irx|sonia|eonia|estr|saron|\d+mo"
    r"|.*(euribor|libor).*|.*(percent|pct)"
)
_NAMES = ("rate", "cashrate", "yield", "value", "close")
_DATES = ("date", "time", "observationdate", "timestamp")
_LARGEST_SHARE = 0.25  # a year
_LARGEST_PERCENT = 50  # unless it is said to be one
_LONGEST_TRAVEL, _FEWEST_MOVES = 0.15, 7  # all of a year's changes together, were the rates shares
_GRACE = 10 * DAY


class DatedRates(NamedTuple):
    times: Times
    rates: Floats  # a year, as shares

    @classmethod
    def of(cls, by_date: Mapping[str, float]) -> "DatedRates":
        times = np.array([*by_date], "M8[ns]").view(np.int64)
        return _as_shares(times, np.array([*by_date.values()]), False, "account.cash_rate")

    @classmethod
    def in_column(cls, times: Times, rates: Floats, name: str) -> "DatedRates":
        if rates.dtype != np.float64:
            raise DataError(f"account.cash_rate: the column {name!r} holds text; it needs a yearly rate")
        return _as_shares(times, rates, bool(_IN_PERCENT.fullmatch(name_key(name))), f"the column {name!r}")

    @classmethod
    def read(cls, path: str, spelling: Spelling) -> "DatedRates":
        if not Path(path).exists():
            raise DataError(
                f"account.cash_rate: {path!r} is no file, and no column of the bars. For 2% a year, write 0.02 "
                "with no quotes"
            )
        table = read_table(Path(path), spelling, {*_DATES, *_NAMES})
        dated = table.find(_DATES) or [each for each in table.columns if holds_dates(each)]
        others = [each for each in table.columns if all(each is not own for own in dated)]
        named = table.find(_NAMES) or [each for each in others if _IN_PERCENT.fullmatch(name_key(each.name))]
        if not dated or len(named or others) != 1:
            raise DataError(
                f"account.cash_rate: {table.source} needs a column of dates, and one named `rate`"
            )
        (column,) = named or others
        times, (rates, is_marked) = read_times(table, dated[0]).utc, read_percent(table, column)
        table.refuse(dated[0], (times == NO_TIME) & ~np.isnan(rates), "is no date for this rate; fill it in")
        given = pd.DataFrame({"time": times, "rate": rates}).dropna().drop_duplicates()
        again = given.duplicated("time").reindex(range(len(table)), fill_value=False).to_numpy()
        table.refuse(dated[0], again, "has a second rate; keep one series, with one rate a date")
        # A download of prices calls its column Close, and names the series in the file's name.
        name = file_stem(Path(path)) if column.key == "close" else column.name
        is_said = is_marked or "%" in name or bool(_IN_PERCENT.fullmatch(name_key(name)))
        return _as_shares(times, rates * 100 if is_marked else rates, is_said, table.source)

    def at(self, times: Times) -> Floats:
        """The latest rate from before each time. Outside the series' dates there is none, and cash earns nothing."""
        rates: Floats = np.append(0.0, self.rates)[self.times.searchsorted(times)]
        return rates * (times <= self._last)

    @property
    def _last(self) -> int:
        return (
            int(self.times[-1] + 3 * np.median(np.diff(self.times)) + _GRACE)
            if len(self.times) > 1
            else 2**62
        )

    def note(self, times: Times) -> str:
        rates = self.at(times)
        told = f"Cash earns from {rates.min():.2%} to {rates.max():.2%} a year, by date."
        if times[0] < self.times[0] - _GRACE or times[-1] > self._last:
            span = f"{format_time(self.times[0])} to {format_time(self.times[-1])}"
            told += f" The rates run only from {span}, and outside those dates it earns nothing."
        return told


def _as_shares(times: Times, rates: Floats, in_percent: bool, source: str) -> DatedRates:
    times, rates = times[~np.isnan(rates)], rates[~np.isnan(rates)]
    if not len(rates):
        raise DataError(f"{source} has no rates")
    largest, order = np.abs(rates).max(), np.argsort(times, kind="stable")
    times, rates = times[order], rates[order]
    if in_percent:
        return DatedRates(times, rates / 100)
    mend = "write them in percent, with % in the name of their column"
    if largest > _LARGEST_PERCENT:
        raise DataError(f"{source}: its highest rate, {largest:g}, may be a price or basis points; {mend}")
    if largest < 1 and (largest >= _LARGEST_SHARE or _are_restless(times, rates)):
        raise DataError(
            f"{source}: its highest rate, {largest:g}, may be {largest:g}% or {largest:.0%}; {mend}"
        )
    return DatedRates(times, rates / (100 if largest >= 1 else 1))


def _are_restless(times: Times, rates: Floats) -> bool:
    """Bills paid 0.02% to 0.2% for years. Taken as shares, such rates would swing as no real one does."""
    moves, years = np.abs(np.diff(rates)), max((times[-1] - times[0]) / YEAR, 1)
    return bool(np.count_nonzero(moves) >= _FEWEST_MOVES and moves.sum() > _LONGEST_TRAVEL * years)
