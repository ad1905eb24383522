import inspect
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import yfinance
from yfinance.exceptions import YFRateLimitError, YFTzMissingError
from yfinance.scrapers.history import PriceHistory

import truetune as tt
from tests.making import walk
from truetune.venues.bars.sources import yahoo as source

FILE = Path("got/SPY.parquet")


class StandIn:
    """Takes yfinance's place. Its last bar, that of `today`, is still forming."""

    def __init__(self, zone="America/New_York"):
        self.table = walk(300, start="2023-01-02").rename(columns=str.title).tz_localize(zone)
        self.table = self.table.assign(
            **{"Adj Close": self.table.Close, "Dividends": 0.0, "Stock Splits": 0.0}
        )
        self.today, self.faults, self.starts = 200, [], []

    def history(self, **options):
        inspect.signature(PriceHistory.history).bind(self, **options)
        assert not options["auto_adjust"] and not yfinance.config.debug.hide_exceptions
        if self.faults:
            raise self.faults.pop()
        self.starts.append(options["start"])
        known = self.table[: self.today + 1]
        days, end = (
            known.index.tz_localize(None),
            options["end"] or known.index[-1].date() + timedelta(days=1),
        )
        assert pd.Timestamp(end) - pd.DateOffset(years=100) < pd.Timestamp(options["start"])
        return known[(days >= options["start"]) & (days < pd.Timestamp(end))]

    def get(self, **options):
        self.starts.clear()
        return tt.fetch_data("yahoo", "spy", out="got", **options)

    def assert_stored(self):
        stored, finished = pd.read_parquet(FILE).set_index("time"), self.table[: self.today].tz_localize(None)
        assert list(stored.index) == list(finished.index)
        np.testing.assert_array_equal(stored, finished[stored.columns])


@pytest.fixture
def yahoo(monkeypatch, pauses):
    stand_in = StandIn()
    library = SimpleNamespace(
        Ticker=lambda symbol: stand_in, config=yfinance.config, exceptions=yfinance.exceptions
    )
    monkeypatch.setattr(source, "yfinance", library)
    monkeypatch.setattr(
        source,
        "time",
        SimpleNamespace(time=lambda: stand_in.table.index[stand_in.today].timestamp() + 8 * 3600),
    )
    monkeypatch.delenv("TRUETUNE_OFFLINE")  # only now that nothing can reach Yahoo
    return stand_in


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Tokyo"])
def test_finished_days_are_stored_by_local_date_and_an_update_fetches_only_the_last_few(yahoo, zone):
    yahoo.table = StandIn(zone).table
    yahoo.get()
    yahoo.assert_stored()
    yahoo.today += 3
    assert yahoo.get().files[0].new_rows == 3
    assert yahoo.starts == [str(yahoo.table.index[195].date())]
    yahoo.assert_stored()
    found = tt.check_data("got")
    assert (found["rows"], found["first_timestamp"][:10]) == (203, "2023-01-02")
    assert yfinance.config.debug.hide_exceptions


@pytest.mark.parametrize(
    ("action", "day", "scaled"),
    [
        ("Dividends", 202, ["Adj Close"]),
        ("Stock Splits", 202, ["Open", "High", "Low", "Close", "Adj Close"]),
        ("Stock Splits", 205, ["Open", "High", "Low", "Close", "Adj Close"]),  # on the forming bar
        ("Dividends", 202, []),
    ],
)
def test_a_new_split_or_dividend_refetches_the_symbol(yahoo, action, day, scaled):
    yahoo.get()
    yahoo.today = 205
    yahoo.table.loc[yahoo.table.index[day], action] = 2.0
    yahoo.table.loc[yahoo.table.index[:day], scaled] /= 2
    assert "fetched afresh" in yahoo.get().notes[0]
    assert yahoo.starts[-1] == "1927-01-01"
    yahoo.assert_stored()
    assert not yahoo.get().notes


@pytest.mark.parametrize(("listed", "requests"), [("1929-09-02", 2), ("1930-02-03", 2), ("1993-01-29", 1)])
def test_no_request_spans_a_hundred_years_and_the_oldest_bars_still_come(yahoo, listed, requests):
    days = pd.bdate_range(listed, periods=200).append(pd.bdate_range("2029-02-01", periods=100))
    yahoo.table = yahoo.table.set_axis(days.tz_localize("America/New_York"))
    yahoo.get()
    yahoo.assert_stored()
    assert len(yahoo.starts) == requests


def test_a_refetch_that_comes_back_short_replaces_nothing(yahoo):
    yahoo.get()
    before, yahoo.table, yahoo.today = FILE.read_bytes(), yahoo.table[100:] / 2, 110
    with pytest.raises(tt.DownloadError, match="lacks 100 of the stored days"):
        yahoo.get()
    assert FILE.read_bytes() == before


def test_passing_faults_are_retried_and_an_unknown_symbol_is_not(yahoo, pauses):
    yahoo.faults = [YFRateLimitError(), ConnectionResetError(), ValueError("not JSON")]
    yahoo.get()
    yahoo.assert_stored()
    assert [pause for pause in pauses if pause >= 1] == [1, 2, 4]
    yahoo.faults = [YFTzMissingError("SPY")]
    with pytest.raises(tt.DownloadError, match="possibly delisted"):
        yahoo.get()
    yahoo.assert_stored()


def test_start_and_end_are_inclusive_and_a_file_never_shrinks(yahoo):
    def span(**options):
        (file,) = yahoo.get(**options).files
        return file.first_timestamp, file.last_timestamp

    assert span(start="2023-03-01", end="2023-03-31") == ("2023-03-01", "2023-03-31")
    assert span(start="2023-02-01", end="2023-02-10") == ("2023-02-01", "2023-03-31")
    assert span(end="2023-04-28") == ("2023-02-01", "2023-04-28")
