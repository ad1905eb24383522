"""Interest on cash that changes by date."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from truetune.core.arrays import Floats, Times
from truetune.core.clock import DAY, format_time
from truetune.core.errors import DataError
from truetune.io.tables import NO_TIME, Spelling, holds_dates, name_key, read_numbers, read_table, read_times

# The series of FRED and Yahoo, which are in percent however low they stand.
_IN_PERCENT = re.compile(r"dtb\d+|tb\d+ms|dgs\d+(mo)?|gs\d+m?|dff|effr|fedfunds|sofr|irx|.*(percent|pct)")
_NAMES = ("rate", "cashrate", "yield", "value", "close")
_DATES = ("date", "time", "observationdate", "timestamp")
_LARGEST_SHARE = 0.25  # a year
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
        table = read_table(Path(path), spelling, {*_DATES, *_NAMES})
        dated = table.find(_DATES) or [each for each in table.columns if holds_dates(each)]
        others = [each for each in table.columns if all(each is not own for own in dated)]
        named = table.find(_NAMES) or [each for each in others if _IN_PERCENT.fullmatch(name_key(each.name))]
        if not dated or len(named or others) != 1:
            raise DataError(
                f"account.cash_rate: {table.source} needs a column of dates, and one named `rate`"
            )
        (column,) = named or others
        times, rates = read_times(table, dated[0]).utc, read_numbers(table, column)
        table.refuse(dated[0], (times == NO_TIME) & ~np.isnan(rates), "is no date for this rate; fill it in")
        if "%" in str(column.first()):  # read as shares already
            rates = rates * 100
        is_said = "%" in column.name + str(column.first()) or _IN_PERCENT.fullmatch(name_key(column.name))
        return _as_shares(times, rates, bool(is_said), table.source)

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
    if not in_percent and _LARGEST_SHARE <= largest < 1:
        raise DataError(
            f"{source}: its highest rate, {largest:g}, may be {largest:g}% or {largest:.0%}; write 1% as 0.01, or "
            "put % in the name of its column"
        )
    return DatedRates(times[order], rates[order] / (100 if in_percent or largest >= 1 else 1))
