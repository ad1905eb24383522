"""Yahoo's daily bars, through yfinance."""

import time
from contextlib import suppress
from datetime import date
from functools import partial

import numpy as np
import pandas as pd

from truetune.core.errors import DownloadError, InputError, needs_extra
from truetune.io.downloads import Pace, Passing, Report, Source

with needs_extra("yahoo", "a download from Yahoo"):
    import yfinance

_ACTIONS, _CLOSES = ["Dividends", "Stock Splits"], ["Close", "Adj Close"]
_COLUMNS = ["Open", "High", "Low", *_CLOSES, "Volume", *_ACTIONS]
_OVERLAP = 5  # stored bars that an update fetches again, to see whether Yahoo has restated them
_MAY_VANISH = 0.002  # of the stored days; Yahoo withdraws a bad bar now and then
_LONGEST_RANGE = pd.DateOffset(years=99)  # Yahoo may refuse a request for over 100
_LONGEST_CLOSURE = pd.Timedelta(days=31)


class Yahoo(Source):
    name = "yahoo"
    intervals = ("1d",)
    earliest = date(1927, 1, 1)

    def connect(self) -> None:
        if self.request.address:
            raise InputError("yahoo takes no address, since yfinance chooses its own hosts")
        self._pace = Pace(per_second=2)

    def update(self, name: str, report: Report) -> None:
        archive = self.archive(name)
        start, stored = self.start_of(archive), archive.rows
        if start == archive.facts.get("start"):
            overlap = stored.tail(_OVERLAP)
            recent = self._bars(name, overlap["time"].iloc[0])
            new, again = recent[recent["time"] > overlap["time"].iloc[-1]], overlap.merge(recent, on="time")
            unchanged = all(np.allclose(again[f"{c}_x"], again[f"{c}_y"], rtol=1e-5, atol=0) for c in _CLOSES)
            if len(again) and unchanged and not new[_ACTIONS].any(axis=None):
                archive.save(pd.concat([stored, self._wanted(new)]))
                return
            self.notes.append(
                f"{name} has a new split or dividend, or restated prices, and was fetched afresh."
            )
        bars = self._bars(name, pd.Timestamp(start, unit="s"))
        if len(stored):
            lost = stored["time"][~stored["time"].isin(bars["time"])]
            if len(lost) > _MAY_VANISH * len(stored):
                raise DownloadError(
                    f"Yahoo now lacks {len(lost):,} of the stored days, from {lost.iloc[0]:%Y-%m-%d}; "
                    f"try again later, or move {archive.path} away to accept that"
                )
        bars = self._wanted(bars, stored["time"].iloc[-1] if len(stored) else None)
        if bars.empty:
            raise DownloadError("Yahoo has nothing for those dates")
        archive.save(bars, start=start)

    def _wanted(self, bars: pd.DataFrame, at_least: pd.Timestamp | None = None) -> pd.DataFrame:
        end = pd.Timestamp(self.request.end or pd.Timestamp.max)
        return bars[bars["time"] <= max(end, at_least or end)]

    def _bars(self, symbol: str, first: pd.Timestamp) -> pd.DataFrame:
        """The bars of the days that are over at the exchange, by their local date."""
        today = pd.Timestamp(time.time(), unit="s", tz="UTC")
        split = today.tz_localize(None).normalize() - _LONGEST_RANGE
        given = self._pace.call(partial(_history, symbol, max(first, split)))
        if first < split and given.index[0].tz_localize(None) < split + _LONGEST_CLOSURE:
            with suppress(_NoBars):  # it was listed just after the split
                older = self._pace.call(partial(_history, symbol, max(first, split - _LONGEST_RANGE), split))
                given = pd.concat([older[older.index < given.index[0]], given])
        stamps = pd.DatetimeIndex(given.index)
        days = stamps.tz_localize(None).normalize().as_unit("ms")
        bars = given[_COLUMNS].astype(float).reset_index(drop=True)
        bars.insert(0, "time", days)
        return bars[
            (days < today.tz_convert(stamps.tz).tz_localize(None).normalize()) & bars["Close"].notna()
        ]


class _NoBars(DownloadError):
    """Yahoo answered, and has nothing for that symbol on those dates."""


def _history(symbol: str, first: pd.Timestamp, before: pd.Timestamp | None = None) -> pd.DataFrame:
    # Left alone, yfinance logs a fault and returns an empty table.
    debug, faults = yfinance.config.debug, yfinance.exceptions
    was_hiding, debug.hide_exceptions = debug.hide_exceptions, False
    try:
        given: pd.DataFrame = yfinance.Ticker(symbol).history(
            start=f"{first:%Y-%m-%d}",
            end=before and f"{before:%Y-%m-%d}",
            interval="1d",
            auto_adjust=False,
            actions=True,
        )
    except faults.YFTickerMissingError as error:
        raise _NoBars(str(error)) from None
    except (faults.YFException, OSError, ValueError) as error:
        raise Passing(f"Yahoo gave no whole answer ({error})") from None
    finally:
        debug.hide_exceptions = was_hiding
    if given.empty:
        raise _NoBars("Yahoo gave no bars")
    return given
