"""The closing role, the margin, the metric, and the verdict on them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.optimize import brentq

import truetune as tt
from benchmarks._closes import closed_panel
from tests.markets.panels import quick_tune, ready
from truetune.venues.markets.margin import without_margin

ALL = {"selection": "all", "min_ev": 0.0}


def race(**columns):
    table = {"runner": [*"abc"], "back": [2.2, 3.0, 6.0], "feature_p": [0.5, 0.3, 0.2]}
    return pd.DataFrame(table).assign(market="m", time="2026-06-01", winner="b").assign(**columns)


def backtest(table, policy=ALL, **settings):
    return tt.backtest("column", table, policy=policy, **{"costs": "free", "holdout": 0} | settings)


def test_each_removal_of_the_margin_agrees_with_its_literal_formula():
    price = 1 / np.array([1.3, 5.5, 11.0, 1.9, 1.9])
    first, total = price[:3], price[:3].sum()

    def shin(z):
        return (np.sqrt(z**2 + 4 * (1 - z) * first**2 / total) - z) / (2 * (1 - z))

    literal = {
        "proportional": first / total,
        "power": first ** brentq(lambda k: (first**k).sum() - 1, 1, 2),
        "shin": shin(brentq(lambda z: shin(z).sum() - 1, 0, 0.5)),
    }
    for method, expected in literal.items():
        assert without_margin(price, np.array([0, 3, 5]), method) == approx([*expected, 0.5, 0.5], abs=1e-9)
    assert literal["power"][2] < literal["shin"][2] < literal["proportional"][2]


@pytest.mark.parametrize("name", ["closing", "Closing Odds", "WIN_BSP", "bsp"])
def test_clv_is_the_mean_of_fair_closing_chance_times_odds_less_one(name):
    result = backtest(race(**{name: np.array([2.0, 4.0, 4.0]) / 1.05}), costs={"commission": 0.1})
    assert result.trades["clv"].tolist() == approx([0.5 * 2.2 - 1, 0.25 * 6 - 1])
    assert result.metrics["clv"] == approx(0.3)
    assert result.metrics["closing_pnl"] == approx(0.6 - 0.1 * (0.5 * 1.2 + 0.25 * 5))


def test_the_close_is_in_the_unit_of_the_prices_and_counts_for_no_too():
    table = race(price=[50, 30, 20], last=[40, 35, 25], feature_p=[0.3, 0.3, 0.2]).drop(columns="back")
    result = backtest(table, {"min_ev": 0.1}, read={"columns": {"closing": "last"}})
    assert result.trades[["side", "clv"]].values.tolist() == [["no", approx(0.6 / 0.5 - 1)]]


def test_a_non_runner_reduces_the_odds_that_meet_the_close():
    table = race(back=[2.0, 4.0, 4.0], bsp=[1.5, 3.0, np.nan], status=["", "", "removed"])
    assert backtest(table).metrics["clv"] == approx((0 + 0) / 2)


def test_no_strategy_sees_the_close():
    table = race(feature_close=[2.0, 4.0, 4.0])
    read = {"columns": {"closing": "feature_close"}}
    data = ready(table, read=read)[1]
    assert "feature_close" not in data.feature_names
    assert np.isnan(data.before(data.times[0]).contracts.closing).all()
    with pytest.raises(tt.DataError, match="holds the closing prices"):
        ready(table, read=read, features=["feature_close"])
    with pytest.raises(tt.StrategyError, match="unknown column 'closing'"):
        backtest(race(closing=2.0), {"selection": lambda market: market.closing})
    copied = closed_panel(np.random.default_rng(0), 100).assign(feature_view=lambda rows: 1 / rows["closing"])
    assert "closing prices explain" in " ".join(tt.check_leaks("column", copied).problems)


def test_football_files_give_the_sharpest_close_that_each_match_has():
    header = "Div,Date,HomeTeam,AwayTeam,FTR,B365H,B365D,B365A,PSH,PSD,PSA,PSCH,PSCD,PSCA,AvgCH,AvgCD,AvgCA\n"
    odds = "2.5,3,3,2,4,4"
    rows = f"E0,18/08/2018,Ayr,Bury,H,{odds},2,4,4,4,4,2\nD1,19/08/2018,Cork,Deal,A,{odds},,,,4,4,2\n"
    Path("season.csv").write_text(header + rows)
    trades = backtest("season.csv", features=["PS"]).trades
    assert trades[["league", "clv"]].values.tolist() == [["E0", approx(0.25)], ["D1", approx(-0.375)]]
    named = backtest("season.csv", features=["PS"], read={"columns": {"closing": "AvgC"}})
    assert named.metrics["clv"] == approx(-0.375)
    assert "clv" not in backtest("season.csv", features=["PS"], read={"book": "AvgC"}).metrics


def test_the_close_finds_an_edge_that_profit_is_too_noisy_to_show():
    panel = closed_panel(np.random.default_rng(3), 1000, edge=0.12)
    result = quick_tune("column", panel, policy={"selection": "all"}, objective="closing_pnl", out="run")
    assert (result.verdict, result.finding) == ("GO", "edge") and result.audit.holdout.p_value > 0.05
    assert "stands in for profit" in " ".join(result.reasons) and tt.reproduce("run").reproduced
    assert "Bets by odds band" in Path("run/report.html").read_text()


@pytest.mark.parametrize(
    "close", ["favours long shots", "favours one side", "margin on long shots", "shares the forecast's error"]
)
def test_a_false_close_gives_fair_bets_a_high_clv_and_no_go(close):
    panel = closed_panel(np.random.default_rng(0), 2000, close=close)
    result = quick_tune("column", panel, policy=ALL | {"min_odds": 4}, objective="clv")
    assert result.holdout["clv"] > 0.015 and result.verdict == "NO_GO"
