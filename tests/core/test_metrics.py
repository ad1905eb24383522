import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import truetune as tt
from tests.making import table, trade, walk
from truetune.core.ledger import Ledgers
from truetune.core.metrics import MetricCalculator, measure


def metrics_of(equity, periods_per_year=1, freq="D", risk_free=0.0, compounding=True, trades=1):
    times = pd.date_range("2021-01-01", periods=len(equity) - 1, freq=freq).as_unit("ns").asi8
    figures = {"trades": np.array([trades], float), "wins": np.zeros(1), "twin_return": np.zeros(1)}
    ledgers = Ledgers(np.array([equity], float), figures, compounding)
    return MetricCalculator.over(times, periods_per_year, risk_free).first(ledgers)


def grown(returns):
    return 100 * np.cumprod([1, *(1 + np.array(returns))])


@pytest.mark.parametrize("periods", [3, 63, 64, 65, 1000, 5003])
@pytest.mark.parametrize("compounding", [True, False])
def test_metrics_match_their_literal_formulas(periods, compounding):
    for seed in range(5):
        equity = grown(
            np.random.default_rng(seed).normal(0.0005 * seed, 0.01, periods)
            * [1, *[seed != 1] * (periods - 1)]
        )
        returns = np.diff(equity) / (equity[:-1] if compounding else 100)
        got = metrics_of(equity, 365, compounding=compounding)
        assert got["sharpe"] == approx(returns.mean() / returns.std(ddof=1) * 365**0.5)
        assert got["max_drawdown"] == approx((1 - equity / np.maximum.accumulate(equity)).max())
        if returns.min() < 0:
            assert got["sortino"] == approx(
                returns.mean() / np.sqrt((returns.clip(max=0) ** 2).mean()) * 365**0.5
            )
            assert got["calmar"] == approx(got["annual_growth"] / got["max_drawdown"])


@pytest.mark.parametrize(("freq", "count"), [("B", 261), ("D", 365), ("MS", 12), ("h", 8760)])
def test_doubling_in_a_year_is_the_same_growth_at_every_bar_size(freq, count):
    closes = np.geomspace(100, 200, count + 1)
    bars = table(
        [(before, after, before, after) for before, after in zip([100, *closes], closes, strict=False)],
        "2021-01-01",
        freq,
    )
    assert measure(trade(bars, [1] * (count + 1), start=1))["annual_growth"] == approx(1, abs=0.01)


def test_drawdown_counts_every_loss():
    assert metrics_of(grown([-0.1, -0.1]))["max_drawdown"] == approx(0.19)
    winner = measure(trade(table([100, 100, 60, 101]), [1] * 4, read={"jumps": "real"}))
    assert (winner["max_drawdown"], winner["hit_rate"]) == approx((0.4, 1))


def test_the_risk_free_rate_is_annual():
    equity = grown(np.random.default_rng(0).normal(0.001, 0.01, 500))
    free, charged = metrics_of(equity, 252), metrics_of(equity, 252, risk_free=0.05)
    assert (free["sharpe"] - charged["sharpe"]) * free["volatility"] / 252 == approx(0.0002, abs=1e-5)
    for name in ("total_return", "max_drawdown", "timing"):
        assert charged[name] == approx(free[name])
    with pytest.raises(tt.InputError, match=r"risk_free.*for 5% write 0\.05"):
        tt.tune("sma_cross", walk(), risk_free=5)


def test_equal_losses_still_have_a_downside():
    assert metrics_of(grown([0.04, -0.01, 0.04, -0.01]))["sortino"] == approx(2.12, abs=0.005)


def test_degenerate_ratios_are_undefined():
    steady, idle = metrics_of(grown([0.01] * 300)), metrics_of([100] * 10, trades=0)
    assert all(math.isnan(steady[name]) for name in ("sharpe", "sortino", "calmar"))
    assert all(math.isnan(idle[name]) for name in ("sharpe", "hit_rate", "mean_pnl"))


def test_an_undefined_score_never_wins():
    rising = table(np.arange(100.0, 200.0))
    result = tt.tune(
        lambda bars, size: size, rising, space={"size": [0.5, 1]}, objective="sortino", costs="free"
    )
    assert result.params is None
    assert "undefined" in result.notes[0]


def test_growth_is_not_compounded_where_stakes_are_not():
    ledger = trade(table([100, 100, 105, 105, 105, 105, 105], freq="D"), [1] * 7)
    assert measure(replace(ledger, compounding=False))["annual_growth"] == approx(0.05 * 365.25 / 7, rel=0.01)


@pytest.mark.parametrize("objective", ["sharpe", "sortino", "calmar", "mean_pnl"])
@pytest.mark.parametrize("pick", ["best", "blend"])
def test_of_losing_trials_the_smallest_loss_wins(objective, pick):
    def rule(bars, bold):
        return np.arange(len(bars)) % 8 < 6 if bold else 0.3

    falling = walk(150, drift=-0.006, seed=1)
    space, settings = {"bold": [True, False]}, {"holdout": 0, "audit": False, "workers": 1, "pick": pick}
    result = tt.tune(rule, falling, space=space, objective=objective, **settings)
    assert result.trials.score[1] < result.trials.score[0] < 0
    assert not any(each["bold"] for each in result.pick)
