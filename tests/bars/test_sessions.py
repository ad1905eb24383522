"""Local days, weeks and months; what stamps mean; and symbols on different calendars."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import truetune as tt
from tests.making import ready, walk
from truetune.core.errors import DataError
from truetune.venues.bars.features.outside import Outside
from truetune.venues.bars.features.prices import time_of_day
from truetune.venues.bars.reading import ReadOptions, read_bars

NEW_YORK = "America/New_York"


def on(index, seed=0):
    return walk(len(index), seed, volatility=0.002).set_axis(index)


def hours(opens, count, zone, step="1h", start="2021-02-22", days=40):
    """Bars from `opens` hours after each weekday's local midnight, and the weekday that each belongs to."""
    dates = pd.bdate_range(start, periods=days).repeat(count)
    since = np.tile(pd.timedelta_range(pd.Timedelta(hours=opens), periods=count, freq=step), days)
    return (dates + since).tz_localize(zone), dates


def view(source, **read):
    return ready("sma_cross", source, read=read).data.views[0]


def as_of_each_close(closes, periods):
    """The close of the latest period that is complete, the slow way."""
    periods = np.asarray(periods)
    return closes.where(np.append(periods[1:] != periods[:-1], True)).ffill().to_numpy()


MARKETS = {
    "Sydney": (10, 6, "Australia/Sydney"),
    "Auckland": (10, 7, "Pacific/Auckland"),
    "extended hours": (4, 16, NEW_YORK),
    "futures": (-6, 23, NEW_YORK),
    "currencies": (-7, 24, NEW_YORK),
    "until after midnight": (9, 17, "Asia/Shanghai"),
}


@pytest.mark.parametrize("market", MARKETS)
@pytest.mark.parametrize("written", ["local", "no zone", "UTC", "UTC unmarked"])
def test_a_session_is_one_day_however_it_is_stamped(market, written):
    local, dates = hours(*MARKETS[market])  # through the clock changes of March and April
    utc = local.tz_convert("UTC")
    index = {
        "local": local,
        "no zone": local.tz_localize(None),
        "UTC": utc,
        "UTC unmarked": utc.tz_localize(None),
    }
    prices = on(index[written])
    bars = view(prices)
    assert bars.day.tolist() == dates.tolist()
    for length, period in (("1D", "D"), ("W", "W"), ("MS", "M")):
        expected = as_of_each_close(prices.close, dates.to_period(period))
        last = None if length != "MS" else -1  # April is not over
        assert bars.slower(length, lambda longer: longer.close)[:last] == approx(expected[:last], nan_ok=True)
    assert read_bars(prices).periods_per_year == 252 * MARKETS[market][1]


def test_a_market_that_never_closes_keeps_midnight_unless_told():
    prices = on(pd.date_range("2021-03-01", periods=500, freq="h", tz="UTC").delete(range(100, 112)))
    assert (view(prices).day == prices.index.tz_localize(None).normalize()).all()
    late = view(prices, timezone=NEW_YORK, day_start="17:00")
    wall = prices.index.tz_convert(NEW_YORK).tz_localize(None)
    assert (late.day == (wall + pd.Timedelta("7h")).normalize()).all()
    assert tt.check_data(prices)["sessions"] == "days start at 00:00 (UTC)"


@pytest.mark.parametrize("order", [1, -1])
def test_an_hour_that_the_clocks_repeat_is_two_hourly_bars_of_one_day(order):
    true = pd.date_range("2021-11-06", "2021-11-09", freq="30min", tz=NEW_YORK, inclusive="left")
    bars = view(on(true.tz_localize(None))[::order], timezone=NEW_YORK)
    assert bars.time.tolist() == true.tolist()
    assert np.unique(bars.slower("1h", lambda hourly: hourly.volume)[1:]).tolist() == [2000]
    assert bars.slower("1D", lambda daily: daily.volume)[[47, 97, -1]].tolist() == [48_000, 50_000, 48_000]


def test_the_time_of_day_and_the_dates_to_read_are_local():
    local, _ = hours(*MARKETS["Sydney"])
    assert len(np.unique(time_of_day(view(on(local))))) == 6
    assert view(on(local), start="2021-02-23", end="2021-02-23").time.tolist() == local[6:12].tolist()


def test_a_week_is_complete_at_its_last_session_and_a_cut_changes_nothing():
    dates = pd.bdate_range("2021-03-01", "2021-05-07").drop(["2021-04-02", "2021-04-05"])
    dates = dates.union([pd.Timestamp("2021-04-17")])  # a Saturday session
    data = ready("sma_cross", on(dates)).data
    seen = data.views[0].slower("W", lambda weekly: weekly.close)
    assert seen == approx(as_of_each_close(on(dates).close, dates.to_period("W")), nan_ok=True)
    for cut in range(1, len(dates)):
        early = data.before(data.times[cut]).views[0]
        np.testing.assert_array_equal(early.slower("W", lambda weekly: weekly.close), seen[:cut])


@pytest.mark.parametrize(("weekmask", "period"), [("Sun Mon Tue Wed Thu", "W-SAT"), ("1111111", "W-SUN")])
def test_weeks_follow_the_days_that_a_market_keeps(weekmask, period):
    dates = pd.date_range("2021-01-04", periods=60, freq=pd.offsets.CDay(weekmask=weekmask))
    expected = as_of_each_close(on(dates).close, dates.to_period(period))
    for count in range(50, 57):  # the last bar too, which has no next one to go by
        seen = view(on(dates)[:count]).slower("W", lambda weekly: weekly.close)
        assert seen == approx(expected[:count], nan_ok=True)


def test_bars_dated_by_their_ends_see_nothing_later():
    months = pd.date_range("2020-01-31", periods=12, freq="ME")
    bars = view(on(months))
    quarters = as_of_each_close(on(months).close, months.to_period("Q"))
    assert bars.slower("QS", lambda quarterly: quarterly.close) == approx(quarters, nan_ok=True)
    days = pd.date_range("2020-01-01", "2021-02-28")
    assert Outside.of(pd.Series(days.day_of_year, days))(bars).tolist() == months.day_of_year.tolist()
    with pytest.raises(DataError, match="dates its bars by their ends"):
        read_bars({"A": on(months), "B": on(months - pd.offsets.MonthBegin())})


@pytest.mark.parametrize(("step", "count"), [("1min", 390), ("5min", 78), ("15min", 26)])
def test_stamps_at_the_end_are_told_by_the_hours_of_the_session(step, count):
    opens, _ = hours(9.5, count, None, step, days=5)
    ends = opens + pd.Timedelta(step)
    reading = read_bars({"ENDS": on(ends), "OPENS": on(opens)})
    assert [each.time.tolist() for each in reading.histories] == [opens.as_unit("ns").asi8.tolist()] * 2
    assert "each bar's end" in reading.sessions and "1 of 2" in reading.sessions
    assert view(on(ends), stamps="open").time.tolist() == ends.tolist()


def test_stamps_at_the_end_are_told_by_a_short_last_bar_a_name_or_the_user():
    opens, dates = hours(9.5, 7, None, days=6)
    ends = pd.DatetimeIndex(np.minimum(opens + pd.Timedelta("1h"), dates + pd.Timedelta("16h")))
    assert view(on(ends)).time.tolist() == opens.tolist()
    opens = pd.date_range("2021-01-04", periods=50, freq="h")
    named = on(opens + pd.Timedelta("3599999ms")).rename_axis("close_time")
    assert (
        view(named).time.tolist() == view(on(opens.shift(1)), stamps="close").time.tolist() == opens.tolist()
    )


@pytest.mark.parametrize("zone", ["Asia/Kolkata", "Europe/London", "Pacific/Auckland", NEW_YORK])
def test_local_midnights_in_utc_keep_their_dates_in_every_symbol(zone):
    weekdays = pd.bdate_range("2021-02-01", "2021-05-28")
    dates = {
        "PLAIN": weekdays,
        "SATURDAY": weekdays.union([pd.Timestamp("2021-04-17")]),
        "NEW": weekdays[-3:],
    }
    frames = {name: on(own.tz_localize(zone).tz_convert("UTC")) for name, own in dates.items()}
    dates["CLOSES"], frames["CLOSES"] = weekdays, on((weekdays + pd.Timedelta("21h")).tz_localize("UTC"))
    for history in read_bars(frames).histories:
        assert history.time.tolist() == dates[history.symbol].as_unit("ns").asi8.tolist(), history.symbol


def test_days_stamped_with_the_midnight_that_ends_them_move_back():
    weekdays = pd.bdate_range("2021-02-01", periods=40)
    assert view(on(weekdays + pd.Timedelta("1D"))).time.tolist() == weekdays.tolist()


def test_evening_stamps_that_no_weekend_dates_are_asked_about_beside_other_symbols():
    days = pd.date_range("2021-01-01", periods=60, tz="UTC")
    frames = {"A": on(days), "B": on(days - pd.Timedelta("8h"))}
    with pytest.raises(DataError, match=r"of B row 1.*set timezone"):
        read_bars(frames)
    a, b = read_bars(frames, ReadOptions(timezone="Asia/Hong_Kong")).histories
    assert a.time.tolist() == b.time.tolist()


def test_a_rule_may_work_in_local_time():
    local, _ = hours(*MARKETS["Sydney"], days=5)

    def mornings(bars):
        frame = bars.df.tz_convert("Australia/Sydney")
        return pd.Series(frame.index.hour < 12, frame.index)

    setup = ready(mornings, on(local))
    assert setup.strategy.decisions(setup.data, [{}]).value.tolist() == (local.hour < 12).tolist()
    assert view(on(local.tz_localize(None))).df.index.tz is None


@pytest.fixture
def share_and_coin():
    days = pd.date_range("2021-01-04", periods=210)
    return {"COIN": on(days, 1), "SHARE": on(days[days.day_of_week < 5].delete(50), 2)}


def test_a_closed_market_stands_still_beside_an_open_one(share_and_coin):
    universe, share = ready("sma_cross", share_and_coin).data.universe, share_and_coin["SHARE"]
    own = share.close.pct_change().rolling(20).std(ddof=0).reindex(universe.time, method="ffill")
    assert universe.std(20, of=universe.returns(1))[:, 1] == approx(own, nan_ok=True)
    assert universe["SHARE"].std(20, of=universe["SHARE"].returns(1)) == approx(own, nan_ok=True)
    assert universe.returns(1) == approx(universe.frame().pct_change().to_numpy(), nan_ok=True)
    closed = ~universe.has_bar
    assert closed.sum(axis=0).tolist() == [0, 61]
    assert (universe.high[closed] == universe.close[closed]).all() and not universe.volume[closed].any()


def test_a_weekend_changes_no_ranking_and_leaks_nothing(share_and_coin):
    @tt.strategy(universe=True)
    def dearest(universe):
        return universe.frame(universe.sma(5)).rank(axis=1, ascending=False) == 1

    share_and_coin["SHARE"].iloc[:, :4] *= 10
    assert set(tt.backtest(dearest, share_and_coin, holdout=0).trades.instrument) == {"SHARE"}
    assert tt.check_leaks(dearest, share_and_coin).clean


def test_a_symbol_that_has_ended_or_is_halted_drops_out():
    days = pd.bdate_range("2021-01-04", periods=60)
    universe = ready("sma_cross", {"A": on(days), "B": on(days[:50].delete(range(10, 30)))}).data.universe
    assert np.flatnonzero(np.isnan(universe.close[:, 1])).tolist() == [*range(16, 30), *range(50, 60)]


def test_scoring_starts_after_the_warm_up_of_slower_bars_and_of_a_symbols_own(share_and_coin):
    def above_its_weekly_mean(bars):
        return bars.slower("W", lambda weekly: weekly.close > weekly.sma(4))

    setup = ready(above_its_weekly_mean, share_and_coin["SHARE"], warmup=None)
    assert setup.scorer.window.start == 20
    share_and_coin["COIN"] = share_and_coin["COIN"][1:]
    setup = ready(lambda bars: bars.close > bars.sma(20), share_and_coin, warmup=None)
    assert setup.scorer.window.start == 26  # the day after the share's twentieth bar


def test_a_warm_up_opens_no_holding():
    assert tt.hold([np.nan, 0, 1, np.nan], [0, 0, 0, np.nan]).tolist() == [False, False, True, True]


def test_one_week_of_futures_is_five_days():
    local, dates = hours(*MARKETS["futures"], days=5)
    assert view(on(local)).day.tolist() == dates.tolist()


def test_a_monthly_figure_dated_by_its_first_day_is_seen_only_after_the_next_month():
    figures = pd.Series([1.0, 2, 3, 4], pd.date_range("2020-12-01", periods=4, freq="MS"))
    days = pd.date_range("2021-01-01", "2021-03-15")
    seen = pd.Series(Outside.of(figures)(view(on(days))), days)
    assert (seen["2021-02-20"], seen["2021-03-10"]) == (1, 2)


def test_a_live_quote_on_a_sunday_dates_no_other_bar():
    days = pd.date_range("2021-01-04", periods=28, tz="UTC")
    live = days.append(pd.DatetimeIndex([days[-1] + pd.Timedelta("15h42min")]))
    coin, other = read_bars({"COIN": on(live), "OTHER": on(days)}).histories
    assert coin.time.tolist() == other.time.tolist()
