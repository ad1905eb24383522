"""History that does not come through the data, and supplied columns that know the future."""

import functools
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
from sklearn.linear_model import LinearRegression

import truetune as tt
from tests.making import walk
from truetune.venues.bars.foresight import Foresight

PRICES = walk(700)
SMOOTH = PRICES.close.rolling(41, center=True, min_periods=1).mean().diff() > 0
CONFIG = {"period": 5, "frame": PRICES}
BOX = SimpleNamespace(period=5, signal=SMOOTH)
BY_DATE = SMOOTH.to_dict()
AS_ARRAY = SMOOTH.to_numpy()
FITTED = LinearRegression().fit(PRICES[["close"]].to_numpy(), SMOOTH)
HOLIDAYS = pd.date_range("2000-01-01", periods=400, freq="17D")
SECTORS = {f"S{number}": number % 11 for number in range(900)}


def helper():
    return SMOOTH


@functools.cache
def loaded_once():
    return PRICES.close.diff().shift(-3)


class Holder:
    def __init__(self, signal):
        self.signal = signal

    def rule(self, bars):
        return self.signal.reindex(bars.time)


def closing_over(signal):
    return lambda bars: signal.reindex(bars.time)


def from_a_database(bars):
    with closing(sqlite3.connect("signal.db")) as db:
        return pd.read_sql("SELECT * FROM signal", db).close.to_numpy()[: len(bars)]


@pytest.mark.parametrize(
    ("rule", "named"),
    [
        (lambda bars: helper().reindex(bars.time), "`SMOOTH`"),
        (lambda bars: CONFIG["frame"].close.reindex(bars.time) > 100, "`CONFIG['frame']`"),
        (lambda bars: globals()["SMOOTH"].reindex(bars.time), "`SMOOTH`"),
        (lambda bars: BOX.signal.reindex(bars.time), "`BOX.signal`"),
        (lambda bars: [BY_DATE[time] for time in bars.time], "`BY_DATE`"),
        (lambda bars: AS_ARRAY[: len(bars)], "`AS_ARRAY`"),
        (lambda bars: FITTED.predict(bars.close[:, np.newaxis]) > 0.5, "fitted on dates"),
        (lambda bars: loaded_once().reindex(bars.time) > 0, "`loaded_once"),
        (lambda bars, signal=SMOOTH: signal.reindex(bars.time), "`signal`"),
        (closing_over(SMOOTH), "`signal`"),
        (Holder(SMOOTH).rule, ".signal`"),
        (lambda bars: np.load("signal.npy")[: len(bars)], "the file signal.npy"),
        (lambda bars: pd.read_parquet("signal.parquet").close.to_numpy()[: len(bars)], "read_parquet"),
        (from_a_database, "signal.db"),
    ],
)
def test_history_by_the_back_door_is_named(rule, named):
    np.save("signal.npy", SMOOTH.to_numpy(float))
    SMOOTH.astype(float).to_frame().to_parquet("signal.parquet")
    with closing(sqlite3.connect("signal.db")) as db:
        SMOOTH.to_sql("signal", db)
    (problem,) = tt.check_leaks(rule, PRICES).problems
    assert named in problem
    assert "as a column" in problem


def test_a_file_that_python_never_sees_opened_gives_itself_away():
    PRICES.close.diff().shift(-1).to_frame().to_parquet("later.parquet")

    def peeks(bars):
        return pyarrow.parquet.read_table("later.parquet")["close"].to_numpy()[: len(bars)] > 0

    result = tt.tune(peeks, PRICES, audit={"repeats": 0, "evidence": False})
    assert (result.verdict, result.finding) == ("NO_GO", "untrustworthy")
    assert result.expected is None
    assert "even when handed others" in result.reasons[0]


@pytest.mark.parametrize(
    "rule",
    [
        lambda bars: bars.returns(CONFIG["period"]) > 0,
        lambda bars: bars.returns(BOX.period) > 0,
        lambda bars: bars.time.isin(HOLIDAYS),
        lambda bars: (bars.returns(3) > 0) * (SECTORS.get(bars.symbol, 1) > 0),
        lambda bars: bars.time.tz_localize("UTC").tz_convert("Asia/Tokyo").day < 9,
        lambda bars: bars.returns(int(pd.read_csv("settings.csv").period[0])) > 0,
    ],
)
def test_constants_small_tables_and_calendars_are_fine(rule):
    pd.DataFrame({"period": [4]}).to_csv("settings.csv")
    assert tt.check_leaks(rule, PRICES).clean


def test_an_objective_may_hold_a_benchmark():
    def beside_the_market(performance):
        return performance.metrics["sharpe"] - PRICES.close.pct_change().mean()

    settings = {"objective": beside_the_market, "trials": 3, "audit": {"repeats": 0, "evidence": False}}
    assert tt.tune("sma_cross", PRICES, **settings).audit.leaks.clean


def two_way(close, span):
    return close.ewm(span=span).mean()[::-1].ewm(span=span).mean()[::-1]


LEAKS = {
    "centred mean": lambda close: close.rolling(61, center=True).mean(),
    "slope of a short centred mean": lambda close: close.rolling(7, center=True).mean().diff(),
    "long centred mean": lambda close: close.rolling(201, center=True).mean() / close,
    "centred median": lambda close: close.rolling(41, center=True).median(),
    "two-way smoothing": lambda close: two_way(close, 50).pct_change(),
    "above its centred mean": lambda close: (close > close.rolling(81, center=True).mean()) * 1.0,
    "later high": lambda close: close[::-1].rolling(60).max()[::-1] / close,
    "the month's last close": lambda close: close.groupby(close.index.to_period("M")).transform("last"),
    "monthly closes joined up": lambda close: close.where(np.arange(len(close)) % 21 == 0).interpolate(),
}


def honest_columns(close):
    random, moves = np.random.default_rng(0), close.pct_change()
    noise, month = pd.Series(random.normal(size=len(close)), close.index), close.shift(-21) / close - 1
    yield from (close.rolling(span).mean() for span in (5, 200))
    yield from (close.ewm(span=400).mean() / close, close / close.cummax(), close.expanding().mean())
    yield from (moves.rolling(20).std(), (moves > 0).rolling(14).mean(), noise.cumsum())
    yield 0.2 * moves.shift(-1) / moves.std() + noise
    yield 0.4 * moves.shift(-3) / moves.std() + noise
    yield 0.2 * month / month.std() + noise.ewm(span=21).mean() * 21**0.5


def assert_tells_leaks_from_honest_columns(close):
    test = Foresight("ACME", close.to_numpy())
    assert [name for name, leak in LEAKS.items() if not test.of(leak(close).to_numpy())] == []
    assert [*filter(None, (test.of(column.to_numpy()) for column in honest_columns(close)))] == []


@pytest.mark.parametrize(("seed", "count"), [(0, 1500), (1, 4000)])
def test_smoothing_that_looks_ahead_is_told_from_honest_columns(seed, count):
    assert_tells_leaks_from_honest_columns(walk(count, seed).close)


@pytest.mark.parametrize("name", ["AAPL", "BA"])
def test_the_same_on_real_prices(shared_data, name):
    seen = []
    tt.backtest(
        lambda bars: seen.append(bars.df.close) or 0 * bars.close, shared_data / f"bars/daily/{name}.csv.gz"
    )
    assert_tells_leaks_from_honest_columns(max(seen, key=len)[-5000:])


def test_columns_that_are_read_are_named_as_taken_on_trust():
    random = np.random.default_rng(0)
    data = PRICES.assign(**{name: random.normal(size=700) for name in ("mood", "idle", "flow")})
    assert tt.check_leaks(lambda bars: bars.mood > bars.flow, data).on_trust == ("mood", "flow")


def quotes(feature):
    random, markets = np.random.default_rng(0), []
    for number in range(80):
        opens = pd.Timestamp("2021-01-01") + pd.Timedelta(days=number)
        times = opens + pd.to_timedelta(np.sort(random.choice(20 * 60, 30, replace=False)), "min")
        price = pd.Series(1 / (1 + np.exp(-random.normal(0, 0.15, 30).cumsum())), times)
        ends = {"settled": opens + pd.Timedelta("21h"), "won": int(random.random() < price.iloc[-1])}
        own = {"market": number, "time": times, "price": price, "feature_x": feature(price, random)}
        markets.append(pd.DataFrame(own | ends))
    return pd.concat(markets, ignore_index=True)


@pytest.mark.parametrize(
    ("feature", "flagged"),
    [
        (lambda price, _: price.asof(price.index + pd.Timedelta("5h")).to_numpy(), True),
        (lambda price, _: 1 / price.shift(-2), True),
        (lambda price, _: price.rolling(7, center=True).mean(), True),
        (lambda price, _: price.iloc[-1], True),
        (lambda price, _: price.rolling(7).mean(), False),
        (lambda price, random: price + 0.3 * (price.iloc[-1] - price) + random.normal(0, 0.05, 30), False),
    ],
)
def test_a_later_quote_of_the_same_market_is_flagged(feature, flagged):
    found = tt.check_leaks("price_bias", quotes(feature)).giveaways
    assert any("later prices" in each.evidence for each in found) == flagged
