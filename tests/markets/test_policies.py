"""Which bets are made, and at what stakes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.optimize import minimize

import truetune as tt
from benchmarks._panels import even, fair_panel
from tests.markets.panels import Feature, betting, quick_tune, ready


def market(odds, chances, labels="abcde", day=1, **columns):
    table = {"bin": [*labels][: len(odds)], "back": odds, "feature_p": chances}
    return pd.DataFrame(table).assign(market="m", time=f"2026-06-{day:02}", winner=labels[0], **columns)


def stakes(table, costs="free", **policy):
    """By bin, below 0 for a lay."""
    trades = tt.backtest("column", table, policy=policy, costs=costs, holdout=0).trades
    return (trades["stake"] * np.where(trades["side"] == "yes", 1, -1)).groupby(trades["bin"]).sum().to_dict()


FIELD = market([2.2, 4.0, 13.0, 9.0], [0.5, 0.26, 0.14, 0.1])  # worth +10%, +4%, +82% and -10%


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({"min_ev": 0.04}, {"a": 1, "b": 1, "c": 1}),
        ({"min_ev": 0.05, "min_edge": 0.9}, {"a": 1, "c": 1}),
        ({"min_edge": 0.055}, {"c": 1}),
        ({"min_ev": 0, "min_odds": 4, "max_odds": 12}, {"b": 1}),
        ({"min_ev": 0, "stake": 9, "max_stake": 5}, {"a": 5, "b": 5, "c": 5}),
        ({"min_ev": 0, "stake": 9, "max_market_stake": 12}, {"a": 4, "b": 4, "c": 4}),
        ({"min_ev": 0, "selection": "best_edge", "max_odds": 5}, {"a": 1}),
        ({"selection": "top_prob", "min_odds": 3}, {}),
    ],
)
def test_every_bet_over_an_expected_value_within_odds_and_caps(policy, expected):
    assert stakes(FIELD, **{"selection": "all"} | policy) == approx(expected)


def test_each_bin_is_bet_once_and_a_markets_cap_counts_what_is_held():
    table = pd.concat([market([2.5, 2.0], [0.5, 0.5]), market([2.5, 2.5], [0.5, 0.5], day=2)])
    assert stakes(table, selection="all", min_ev=0.1) == {"a": 1, "b": 1}
    capped = stakes(table, selection="all", min_ev=0.1, entry="every", max_market_stake=2)
    assert capped == approx({"a": 1.5, "b": 0.5})


def test_a_lay_is_told_by_the_odds_laid():
    table = market([2.0, 7.5], [0.5, 0.05], lay=[2.02, 8.0])
    result = tt.backtest("column", table, policy={"min_ev": 0.05, "min_odds": 5}, costs="free", holdout=0)
    assert result.trades[["bet", "odds", "pnl"]].values.tolist() == [["lay", approx(8), approx(1 / 7)]]
    assert result.metrics["profit_on_turnover"] == approx(1 / 7)


def test_kelly_across_outcomes_gives_the_published_stakes_and_holds_them():
    table = market([2.5, 3.2, 2.5], [0.5, 0.3, 0.2])
    assert stakes(table, selection="all", min_ev=0, kelly=1) == approx({"a": 221.739, "b": 82.609}, abs=1e-3)
    again = pd.concat([table.assign(time=f"2026-06-0{day}") for day in (1, 2, 3)])
    halved = stakes(again, selection="all", min_ev=0, kelly=0.5, entry="every")
    assert halved == approx({"a": 110.870, "b": 41.304}, abs=1e-3)
    assert stakes(table, selection="all", min_ev=0.3, kelly=1) == {}


@pytest.mark.parametrize("seed", range(4))
def test_kelly_across_backs_and_lays_grows_as_fast_as_an_optimiser(seed):
    random = np.random.default_rng(seed)
    price, chance = random.dirichlet(np.full(4 + seed % 2, 12.0), 2)[:, :4]  # a fifth bin is not listed
    chance = (chance + 2 * price) / 3  # or the lays would take more than the bank
    ask, bid = price * 1.03, price * 0.98
    made = stakes(market(1 / ask, chance, lay=1 / bid), selection="all", min_ev=0, kelly=1, bankroll=1)
    ours = np.array([made.get(label, 0.0) for label in "abcd"])

    def shrinkage(both):
        backs, lays, wins = both[:4], both[4:], np.eye(5, 4)
        bank = 1 - both.sum() + wins @ (backs / ask) + (1 - wins) @ (lays / (1 - bid))
        return -np.append(chance, 1 - chance.sum()) @ np.log(np.maximum(bank, 1e-9))

    within_the_bank = {"type": "ineq", "fun": lambda both: 1 - both.sum()}
    best = minimize(shrinkage, np.zeros(8), bounds=[(0, 1)] * 8, constraints=within_the_bank, tol=1e-12)
    assert shrinkage(np.append(ours.clip(0), -ours.clip(max=0))) == approx(best.fun, abs=1e-6)


def dutch(market, runners=2):
    chosen = np.argsort(-market.chance)[:runners]
    return {market.bins[at]: (1 / market.odds[at]) / (1 / market.odds[chosen]).sum() for at in chosen}


def test_a_dutch_pays_the_same_whichever_of_its_runners_wins():
    made = stakes(FIELD, selection=dutch, stake=31)
    assert made == approx({"a": 20, "b": 11})


def test_a_ladder_sees_its_bins_in_the_order_of_their_numbers():
    seen = []
    labels = ["10°C", "-2°C or below", "9°C", "11°C or higher", "-1°C"]
    stakes(market([5.0] * 5, [0.2] * 5, labels), selection=lambda market: seen.append(market.bins))
    assert seen[0] == ["-2°C or below", "-1°C", "9°C", "10°C", "11°C or higher"]


def test_an_own_policy_is_searched_recorded_and_reproduced():
    Path("policy.py").write_text(
        "def top(market, count=1):\n    return market.chance >= sorted(market.chance)[-count]\n"
    )
    random = np.random.default_rng(0)
    panel = fair_panel(random, even(random, 100))
    settings = {"policy": {"selection": "policy.py:top"}, "space": {"count": [1, 2]}}
    result = quick_tune("column", panel, out="run", audit=False, **settings)
    assert sorted(result.trials["trades"]) == [75, 150]
    Path("policy.py").unlink()
    assert tt.reproduce("run").reproduced
    quick_tune(
        "column",
        panel,
        out="given",
        audit=False,
        policy={"selection": dutch, "sides": "back"},
        features="feature_view",
    )
    assert tt.reproduce("given").reproduced


@pytest.mark.parametrize(
    ("function", "told"),
    [
        (lambda market: [1, 1], "gave 2 number.s. for the 4 bin"),
        (lambda market: {"A": 1}, "the bins of 'm' are"),
        (lambda market: market.won, "known only once the market settles"),
        (lambda market: market.chanse, "did you mean 'chance'"),
    ],
)
def test_a_mistake_in_an_own_policy_is_named(function, told):
    with pytest.raises(tt.StrategyError, match=told):
        stakes(FIELD, selection=function)


def test_a_users_model_with_no_policy_has_its_threshold_searched():
    random = np.random.default_rng(0)
    panel = fair_panel(random, even(random, 200)).assign(
        feature_view=lambda rows: rows["market_price"] + 0.03
    )
    result = quick_tune(Feature, panel, space={"name": "feature_view"}, audit=False)
    assert result.params["min_edge"] <= 0.03 and result.metrics["trades"] > 50


def test_a_backtests_parameters_may_set_any_of_the_policy():
    FIELD.to_csv("field.csv", index=False)
    result = tt.backtest("column", "field.csv", {"selection": "all", "min_ev": 0.04}, holdout=0, out="run")
    assert result.trades["bin"].tolist() == [*"abc"] and tt.reproduce("run").reproduced
    with pytest.raises(tt.InputError, match="clv needs closing prices"):
        tt.backtest("column", FIELD, objective="clv", holdout=0)


def test_forecasts_are_anchored_on_the_price_and_scaled_to_their_market():
    table = market([2.0, 4.0, 4.0], [0.8, 0.1, 0.3])

    def chances(**settings):
        return betting(*ready(table, costs="free", **settings), {}).chance

    assert chances(normalise=True) == approx([0.8 / 1.2, 0.1 / 1.2, 0.3 / 1.2])
    assert chances(anchor=0.5)[0] == approx(2 / 3)
    assert chances(anchor=1) == approx([0.5, 0.25, 0.25])
