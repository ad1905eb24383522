"""Splits, real jumps and prices below 0: one answer for all that reads the bars."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import truetune as tt
from tests.making import ready, table, trade, walk
from truetune.core.errors import DataError, InputError
from truetune.venues.bars.features.prices import rsi
from truetune.venues.bars.labels import forward_return
from truetune.venues.bars.null_model import MirroredBars
from truetune.venues.bars.reading import ReadOptions, read_bars

PRICES = ["open", "high", "low", "close"]
JUMP, DATE = 100, "2010-05-24"


def share(seed=0, **settings):
    return walk(200, seed, **settings).assign(volume=np.random.default_rng(seed).lognormal(13, 0.15, 200))


def split(prices, ratio, row=JUMP):
    """As it was quoted at the time."""
    quoted = prices.copy()
    quoted.iloc[:row, :5] *= [ratio] * 4 + [1 / ratio]
    return quoted


def jumped(prices, factor):
    moved = prices.copy()
    moved.iloc[JUMP:, :4] *= factor
    return moved


def read(source, **options):
    reading = read_bars({"ACME": source}, ReadOptions.parse(options))
    return reading.histories[0], {finding.kind for finding in reading.findings} - {"no_open"}


@pytest.mark.parametrize("seed", range(8))
def test_a_split_applied_to_prices_and_volumes_changes_no_result(seed):
    random = np.random.default_rng(seed)
    prices, ratio = share(seed), (2, 3, 1.5, 10, 1 / 2, 1 / 8, 1 / 20, 100)[seed]

    def busy_trend(bars):
        return np.sign(bars.close - bars.sma(10)) * (bars.volume > 0.9 * bars.sma(5, "volume"))

    def results(source):
        setup = ready(busy_trend, {"ACME": source}, costs={}, space={"stop_loss": 0.02})
        data, ledger = (
            setup.data,
            setup.strategy.backtest(setup.data, [{"stop_loss": 0.02}], setup.scorer.window),
        )
        labels, copy = (
            forward_return(data.histories[0], 5).returns,
            MirroredBars().copy(data, seed, 0, False).histories[0],
        )
        return np.concatenate([ledger.equity, ledger.trades.pnl, labels, rsi(data.views[0]), copy.close])

    assert results(split(prices, ratio, random.integers(20, 180))) == approx(results(prices), nan_ok=True)


@pytest.mark.parametrize("seed", range(12))
def test_an_unlevered_long_position_never_loses_more_than_it_holds(seed):
    random = np.random.default_rng(seed)
    prices = share(seed, volatility=0.04)
    for row in random.integers(10, 190, 4):
        prices.iloc[row:, :4] *= random.choice([0.01, 0.1, 0.5, 2, 3, 10])
        prices.iloc[row, 4] *= random.choice([1, 50])
    targets = random.choice([0, 0.3, 1], 10).repeat(20)
    ledger = trade(prices, targets, read={"jumps": {"rest": "real"}})
    assert (ledger.returns >= -targets.max()).all() and (ledger.equity > 0).all()
    held = trade(prices, [1] * 200, read={"jumps": "real"})
    history, _ = read(prices, jumps="real")
    assert held.equity[-1] / held.equity[0] == approx(history.close[-1] / history.open[1])


@pytest.mark.parametrize("factor", [2, 10, 1 / 2, 1 / 1.5, 1 / 10])
def test_a_rush_of_volume_shows_a_real_jump(factor):
    prices = jumped(share(), factor)
    prices.iloc[JUMP, 4] *= 40
    history, kinds = read(prices)
    assert (history.close.tolist(), kinds) == (prices.close.tolist(), {"real_jump"})


def test_a_wild_day_shows_a_real_jump_where_there_is_no_volume():
    prices = jumped(share(), 0.5).drop(columns="volume")
    assert read(prices)[1] == {"suspect_jump"}
    prices.iloc[JUMP, 2] *= 0.8
    assert read(prices)[1] == {"real_jump"}


def test_a_split_in_fast_bars_is_weighed_by_whole_days():
    days = pd.bdate_range("2021-01-04", periods=20).repeat(10)
    prices = share().set_axis(days + pd.to_timedelta(np.tile(np.arange(9, 19), 20), "h"))
    prices.iloc[::10, 4] *= 12  # every open is busy
    assert read(split(prices, 2))[0].close == approx(prices.close.to_numpy())


def test_a_change_of_unit_rescales_prices_but_not_volumes():
    history, kinds = read(jumped(share(), 0.01))
    assert kinds == {"rescaled_jump"}
    assert (history.close, history.volume) == (approx(share().close / 100), approx(share().volume))


def test_a_split_that_the_adjusted_close_missed_is_found():
    quoted = split(share(), 2)
    assert read(quoted.assign(adj_close=quoted.close))[0].close == approx(share().close)


@pytest.mark.parametrize("column", ["prev_close", "shrout"])
def test_a_restated_column_shows_a_split(column):
    closes = share().close
    other = closes.shift() if column == "prev_close" else np.where(np.arange(200) < JUMP, 500, 1000)
    quoted = split(share(), 2)[["close"]].assign(**{column: other})
    if column == "prev_close":
        quoted.iloc[:JUMP, 1] *= 2
    assert read(quoted)[0].close == approx(closes)


def test_a_reference_close_adjusts_for_actions_and_not_for_missing_rows():
    true = share()
    quoted = split(true, 1.1)
    quoted["pre_close"] = quoted.close / (1 + true.close.pct_change())
    history, kinds = read(quoted.drop(quoted.index[[30, 31, 150]]))
    assert (history.close, kinds) == (approx(true.close.drop(true.index[[30, 31, 150]])), {"restated"})
    crash = jumped(true, 0.5)
    assert read(crash.assign(pre_close=crash.close.shift()))[0].close == approx(crash.close)
    assert read(true.assign(pre_close=true.close.shift() * 3))[0].close == approx(true.close)


def test_a_stored_mean_is_adjusted_only_if_it_is_on_the_basis_of_the_raw_prices():
    prices, factor = share(), np.linspace(0.85, 1, 200)
    adjusted, noise = prices.close * factor, np.random.default_rng(0).uniform(80, 120, 200)
    means = {"raw": prices.close.rolling(3).mean(), "done": adjusted.rolling(3).mean(), "other": noise}
    extras = read(prices.assign(adj_close=adjusted, **means))[0].extras
    assert extras["raw"] == approx(means["raw"] * factor, nan_ok=True)
    assert (extras["done"], extras["other"]) == (approx(means["done"], nan_ok=True), approx(noise))


def test_a_leap_that_was_traded_is_no_bad_tick():
    prices = share()
    prices.iloc[JUMP, [1, 3]] *= 4
    prices.iloc[150, 2] /= 20
    assert read(prices)[1] == {"spike", "impossible"}
    prices.iloc[[JUMP, 150], 4] *= 100
    history, _ = read(prices)
    assert (history.close.tolist(), history.low.tolist()) == (prices.close.tolist(), prices.low.tolist())


def long_from(row):
    return lambda bars: np.arange(len(bars)) >= row


def test_an_unsettled_jump_is_asked_about_where_it_matters():
    data, question = {"ACME": jumped(share(), 0.5)}, rf'row 101: .*jumps = \{{ "ACME {DATE}" = "split" \}}'
    assert "suspect_jump" in str(tt.check_data(data))
    assert len(tt.backtest(long_from(JUMP), data, holdout=0).trades) == 1
    assert len(tt.backtest(long_from(0), data, holdout=0, read={"start": DATE}).trades) == 1
    asking = (
        lambda: tt.backtest(long_from(50), data, holdout=0),
        lambda: tt.backtest(lambda bars: bars.returns(1) < -0.2, data, holdout=0),  # it holds nothing over it
        lambda: tt.tune("sma_cross", data, trials=4, workers=1, audit=False, progress=False),
        lambda: ready("linear", data),
        lambda: ready("straddle", data),
    )
    for study in asking:
        with pytest.raises(DataError, match=question):
            study()
    gone = data["ACME"].assign(member=np.arange(200) < 50)
    assert read_bars(gone).question is None


@pytest.mark.parametrize(
    ("jumps", "ratio"),
    [
        *(({key: "split"}, 2) for key in (f"ACME {DATE}", DATE, "ACME", "rest")),
        ({DATE: "split", f"ACME {DATE}": "real"}, 1),
        ({DATE: 2.05}, 2.05),
        ("split", 2),
        ("real", 1),
    ],
)
def test_the_user_settles_a_jump(jumps, ratio):
    history, _ = read(jumped(share(), 0.5), jumps=jumps)
    assert (history.close[0], history.suspect.any()) == (approx(share().close.iloc[0] / ratio), False)


def test_a_small_split_can_be_named_and_a_wrong_answer_is_refused():
    assert read(split(share(), 1.25), jumps={DATE: 1.25})[0].close == approx(share().close)
    assert read(split(share(), 1.25), jumps={DATE: "split"})[0].close == approx(share().close, rel=0.01)
    assert read(jumped(share(), 0.5), jumps={f"OTHER {DATE}": "real"})[0].suspect.any()
    with pytest.raises(InputError, match="a table such as"):
        read(share(), jumps={DATE: "yes"})


@pytest.mark.slow
def test_evidence_on_real_shares(shared_data):
    """The figures in the manual."""
    random, parts = np.random.default_rng(0), {}
    for file in sorted((shared_data / "bars" / "daily").iterdir()):
        prices = (
            pd.read_csv(file, engine="pyarrow", index_col=0).drop(columns="Adj Close")[-2900:].astype(float)
        )
        for ratio in (1.5, 2, 10, 1 / 10):
            parts[f"{file.name} {ratio}"] = split(prices.iloc[random.integers(2800) :][:70], ratio, 40)
    findings = read_bars(pd.concat(parts, names=["Symbol"])).findings
    fates = Counter(each.kind for each in findings if each.time == str(parts[each.symbol].index[40])[:10])
    assert (len(parts), fates["rescaled_jump"], fates["suspect_jump"]) == (364, 316, 45)


@pytest.mark.parametrize("bar", [(19, 20, -35, -31), (19, 20, -2, 3)], ids=["close", "low"])
def test_a_price_below_0_is_never_left_out_of_a_study(bar):
    prices = table([20] * 10 + [bar] + [12] * 10)
    with pytest.raises(DataError, match=r"row 11.*2020-01-20.*end = 2020-01-19 or start = 2020-01-21"):
        trade(prices, [1] * 21)
    assert tt.check_data(prices)["findings"][0]["kind"] == "negative"
    assert trade(prices, [1] * 10, read={"end": "2020-01-19"}).equity[-1] == 100_000


def test_a_negative_marker_is_a_blank_and_a_spread_is_left_out():
    assert read(table([20, -999, 21, -1, 20]))[0].close.tolist() == [20, 21, 20]
    reading = read_bars({"LEG": table([20] * 5), "SPREAD": table([0.1, -0.2, -0.3, -0.1, -0.2])})
    assert [each.symbol for each in reading.histories] == ["LEG"] and "SPREAD" in reading.notes()[0]


def test_prices_that_climb_out_of_the_negative_were_adjusted_by_subtraction():
    with pytest.raises(DataError, match="by subtraction"):
        read_bars({"A": share(), "B": table(np.linspace(-0.1, 30, 200), start="2010-01-04")})


def test_a_rule_that_reads_the_level_of_adjusted_prices_is_a_leak():
    plain = share()
    quoted = split(plain.assign(vwap=plain.close * 1.001, volume=plain.volume), 2)
    quoted.iloc[:JUMP, 5] *= 2
    level = plain.close.median()
    assert tt.check_leaks(lambda bars: bars.close < level, plain).clean
    assert "level is adjusted" in str(tt.check_leaks(lambda bars: bars.close < level, quoted).problems)
    for honest in (lambda bars: bars.vwap > bars.sma(5), lambda bars: bars.close * bars.volume > 4e7):
        assert tt.check_leaks(honest, quoted).clean
