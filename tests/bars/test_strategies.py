import math
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import truetune as tt
from tests.making import ready, table, walk
from truetune.venues.bars.venue import BarVenue


def view(data, **settings):
    return ready("sma_cross", data, **settings).data.views[0]


def targets(rule, data, **params):
    setup = ready(rule, data, space=params)
    return setup.strategy.decisions(setup.data, [setup.strategy.space.untuned]).value


def test_rsi_matches_the_published_example():
    closes = [44.3389, 44.0902, 44.1497, 43.6124, 44.3278, 44.8264, 45.0955, 45.4245, 45.8433, 46.0826]
    closes += [45.8931, 46.0328, 45.6140, 46.2820, 46.2820, 46.0028, 46.0328, 46.4116, 46.2222, 45.6439]
    assert view(table(closes)).rsi(14)[14:] == approx([70.53, 66.32, 66.55, 69.41, 66.36, 57.97], abs=0.005)


@pytest.mark.parametrize("period", [1, 2, 20])
def test_indicators_match_pandas(period):
    prices = walk(100) * 1e-7  # as small as a coin priced in bitcoin
    bars = view(prices)
    assert bars.sma(period) == approx(prices.close.rolling(period).mean(), nan_ok=True, rel=1e-12, abs=0)
    assert bars.std(period) == approx(prices.close.rolling(period).std(ddof=0), nan_ok=True, abs=1e-14)
    assert bars.highest(period) == approx(prices.high.rolling(period).max(), nan_ok=True, rel=1e-12, abs=0)
    assert bars.lowest(period) == approx(prices.low.rolling(period).min(), nan_ok=True, rel=1e-12, abs=0)
    assert bars.returns(period) == approx(prices.close.pct_change(period), nan_ok=True)


def test_a_missing_value_does_not_spread():
    bars = view(table([100] * 6, signal=[1, 2, np.nan, 4, 5, 6]))
    assert bars.sma(2, "signal") == approx([np.nan, 1.5, np.nan, np.nan, 4.5, 5.5], nan_ok=True)
    assert np.isnan(bars.sma(50)).all()
    assert bars.rsi(3)[-1] == 50
    assert len(bars.ta("macd")) == 3


def test_a_mean_of_a_mean_needs_both_warm_ups():
    bars = view(walk(60))
    assert np.isnan(bars.sma(20, bars.sma(20))).sum() == 38


def test_slower_bars_are_seen_only_once_they_end():
    bars = view(table(range(100, 112), start="2020-01-06 08:00", freq="15min"))
    seen = pd.Series(bars.slower("1h", lambda hourly: hourly.close), bars.time.strftime("%H:%M"))
    assert seen[["09:00", "09:15", "09:30", "09:45"]].tolist() == [103, 103, 103, 107]
    assert seen[:3].isna().all()


def test_weekly_bars_are_seen_at_the_last_close_of_the_week():
    seen = view(table(range(100, 112))).slower("W", lambda weekly: weekly.high)
    assert seen == approx([np.nan] * 4 + [104] * 5 + [109] * 3, nan_ok=True)


def test_cached_work_is_done_once_for_each_value():
    bars, calls = view(walk(50)), Mock()

    def scaled(bars, factor):
        calls(factor)
        return bars.close * factor

    assert [bars.cached(scaled, factor)[0] / bars.close[0] for factor in (2, 3, 2)] == approx([2, 3, 2])
    assert [bars.cached(lambda each, k=k: each.close + k)[0] - bars.close[0] for k in (1, 2)] == approx(
        [1, 2]
    )
    assert calls.call_count == 2


def test_no_trial_can_alter_what_others_see():
    bars = view(walk(50))
    for shared in (bars.close, bars.sma(5)):
        with pytest.raises(ValueError, match="read-only"):
            shared[0] = 0
    own = bars.df
    own.loc[own.index[0], "close"] = 0
    assert bars.df.close.iloc[0] == bars.close[0] > 0


def test_one_rule_gives_the_same_targets_however_it_is_written():
    def in_pandas(bars, params):
        close = bars.df["close"]
        return (close.rolling(params["fast"]).mean() - close.rolling(params["slow"]).mean()).dropna() > 0

    @tt.step(inputs=lambda bars, fast, slow: {"gap": bars.sma(fast) - bars.sma(slow)})
    def bar_by_bar(bar, state):
        return 1.0 if bar.gap > 0 else 0.0

    @tt.strategy(universe=True)
    def all_at_once(universe, fast, slow):
        return universe.frame(universe.sma(fast)) > universe.frame().rolling(slow).mean()

    data = {"A": walk(300, 1), "B": walk(300, 2).iloc[100:]}
    expected = targets("sma_cross", data, fast=5, slow=30)
    assert 0 < expected.mean() < 1
    for rule in (in_pandas, bar_by_bar, all_at_once):
        assert targets(rule, data, fast=5, slow=30).tolist() == expected.tolist()


def damped(move):
    return math.tanh(move) * GAIN


GAIN = 1.0


def test_a_step_keeps_state_by_symbol_and_sees_changed_constants(monkeypatch):
    @tt.step(state={"count": 0, "last": math.nan})
    def streak(bar, state, needed=2):
        state.count = state.count + 1 if bar.close > state.last else 0
        state.last = bar.close
        return damped(100.0) if state.count >= needed else 0.0

    data = {"A": table([1.0, 1.1, 1.2, 1.3]), "B": table([2.0, 2.1, 2.2, 2.1])}
    assert targets(streak, data).tolist() == [0, 0, 1, 1, 0, 0, 1, 0]
    monkeypatch.setitem(globals(), "GAIN", 0.5)
    assert targets(streak, data).max() == 0.5


def test_a_step_that_cannot_compile_says_what_it_may_use():
    with pytest.raises(tt.StrategyError, match=r"cannot compile.*clsoe.*bar\.\{open, high, low, close"):
        tt.tune(tt.step(level=(1, 50))(lambda bar, state, level: bar.clsoe > level), walk(100))


def test_a_pair_is_traded_through_the_universe():
    @tt.strategy(universe=True, period=[10, 20])
    def pair(universe, period=10):
        spread = universe["A"].close / universe["B"].close
        side = -np.sign(spread - universe["A"].sma(period, spread))
        return {"A": side / 2, "B": -side / 2}

    made = tt.tune(pair, {"A": walk(300, 1), "B": walk(300, 2), "C": walk(300, 3)}, audit=False).trades
    assert made.groupby("entry_time").side.agg(frozenset).eq(frozenset({"long", "short"})).all()
    assert set(made.instrument) == {"A", "B"}


def test_extra_columns_reach_the_strategy():
    data = walk(20).assign(**{"My Signal": np.arange(20) % 2, "Regime": ["calm"] * 10 + ["wild"] * 10})
    got = targets(lambda bars: bars["My Signal"] * (bars.regime == "wild"), data)
    assert got.tolist() == [0] * 10 + [0, 1] * 5


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda bars: None, "returned None"),
        (lambda bars: bars.close[1:], r"shape \(74,\); the bars need \(75,\)"),
        (lambda bars: bars.close * np.nan, "NaN for every bar"),
        (lambda bars: bars.close / 0, "infinite target for series-.* at 2010-01-04"),
        (lambda bars: np.full(len(bars), "buy"), "numbers or booleans"),
        (lambda bars: bars.clsoe, "did you mean 'close'"),
        (lambda bars: bars.df["Close"] > 1, "unknown column 'Close'; did you mean 'close'"),
        (lambda bars: bars.sma(2.5), "whole number of bars"),
        (lambda bars: tt.lag(bars.close, -1), "into the future"),
        (lambda bars: 1 // 0, r"ZeroDivisionError.*test_strategies\.py, line \d+"),
    ],
)
def test_a_bad_result_is_named(rule, message):
    with pytest.raises(tt.StrategyError, match=message):
        tt.tune(rule, walk(100))


def test_all_trials_are_scored_on_the_same_dates_after_the_longest_warm_up():
    data, space = walk(1200), {"fast": 5, "slow": [10, 200]}
    short, long = (
        tt.backtest("sma_cross", data, {"slow": slow}, space=space).grades["search"] for slow in (10, 200)
    )
    assert short.ledger.times.tolist() == long.ledger.times.tolist()
    assert short.ledger.times[0] == data.index[200].value
    assert short.twin_metrics["buy and hold"]["total_pnl"] == long.twin_metrics["buy and hold"]["total_pnl"]
    assert short.ledger.trades.entry_time.min() >= data.index[200]


def test_the_hold_out_warms_up_on_the_bars_before_it():
    rising = table(np.arange(100.0, 500.0))
    held_out = tt.backtest("sma_cross", rising, space={"fast": 5, "slow": 50}).grades["holdout"].ledger
    assert held_out.trades.entry_time.tolist() == [rising.index[300]]


def test_the_built_in_rules_do_what_they_say():
    prices = walk(500, 3)
    mean, spread = prices.close.rolling(20).mean(), prices.close.rolling(20).std(ddof=0)

    def latched(enter, leave):
        return pd.Series(np.select([leave, enter], [0, 1], np.nan)).ffill().fillna(0).tolist()

    highs, lows, rsi = (
        prices.high.rolling(20).max().shift(),
        prices.low.rolling(10).min().shift(),
        view(prices).rsi(14),
    )
    expected = {
        "bollinger": latched(prices.close < mean - 2 * spread, prices.close > mean),
        "breakout": latched(prices.close > highs, prices.close < lows),
        "rsi_reversion": latched(rsi < 30, rsi > 70),
        "sma_cross": (mean > prices.close.rolling(100).mean()).tolist(),
    }
    assert expected.keys() >= {
        name for name, rule in BarVenue.builtins.items() if hasattr(rule, "truetune_rule")
    }
    for name, positions in expected.items():
        assert any(positions)
        assert targets(name, prices).tolist() == positions


def test_the_timer_twin_makes_as_many_trades_with_the_same_exposure():
    graded = tt.backtest("breakout", walk(2000, 4), holdout=0).grades["search"]
    twin = graded.twin_metrics["same trades on a timer"]
    assert twin["trades"] == graded.metrics["trades"]
    assert twin["exposure"] == approx(graded.metrics["exposure"], abs=0.02)
    assert (
        np.ptp(
            np.diff(
                np.searchsorted(
                    graded.ledger.times,
                    graded.twins["same trades on a timer"].trades.entry_time.astype("int64"),
                )
            )
        )
        <= 1
    )


def test_cached_pandas_stays_pandas_and_cannot_be_spoilt():
    def smooth(bars):
        return bars.df.close.ewm(span=5).mean()

    bars = view(walk(50))
    first = bars.cached(smooth)
    first.iloc[0] = 0
    assert bars.cached(smooth).equals(smooth(bars))


def test_a_choice_that_a_step_cannot_compile_fails_only_its_own_trials():
    @tt.step(level=["high", 0.0, 0.1])
    def rose(bar, state, level=0.0):
        return 1.0 if bar.close > bar.open + level else 0.0

    trials = tt.tune(rose, walk(100), audit=False, workers=1).trials
    assert trials.level[np.isfinite(trials.score)].tolist() == [0.0, 0.1]
