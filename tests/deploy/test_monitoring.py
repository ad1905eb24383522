"""Tests that may be read every day, a GO earned on paper, and real fills."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import truetune as tt
from benchmarks.monitoring import SHAPES, called_below, earns_go
from tests.deploy.histories import CASES, OLD
from tests.making import walk
from truetune.audit.expected import expected_range, total_of
from truetune.audit.sequential import dependence, evidence_of_edge, evidence_of_shortfall

QUICK = {"audit": False, "workers": 1, "out": "run"}


@pytest.mark.parametrize("shape", SHAPES)
def test_false_alarms_are_rare_over_five_years_of_daily_looks(shape):
    assert np.isfinite(called_below(shape, 2, 2, holdout=250, futures=30)).sum() <= 4
    assert np.isfinite(earns_go(shape, 0, futures=30)).sum() <= 4


def test_an_ended_edge_is_noticed_and_a_real_one_earns_its_go():
    assert np.median(called_below("stormy", 4, 0, futures=20)) < 252
    assert np.median(earns_go("normal", 3, futures=20)) < 504


def test_later_periods_change_no_earlier_evidence():
    past, later = np.random.default_rng(0).standard_t(3, (2, 200))
    assert evidence_of_shortfall(past, later[:70]) == approx(evidence_of_shortfall(past, later)[:70])


def test_the_evidence_of_a_fair_bet_has_a_mean_of_one():
    """Every course of three bets that lose all one time in ten, with its chance."""
    lost = np.array(list(np.ndindex(2, 2, 2)), bool)
    evidence = [math.exp(evidence_of_edge(np.where(each, -1, 1 / 9))[-1]) for each in lost]
    assert np.where(lost, 0.1, 0.9).prod(axis=1) @ evidence == approx(1)


def test_dependence_counts_the_periods_that_move_together():
    noise = np.random.default_rng(0).normal(size=20_000)
    assert dependence(noise) == approx(1, abs=0.1)
    assert dependence(np.convolve(noise, np.ones(8), "valid")) == approx(8, rel=0.15)


def test_the_predicted_range_holds_nine_in_ten_later_stretches_and_only_possible_ones():
    random, inside = np.random.default_rng(0), []
    for _ in range(100):
        past, later = random.normal(0.001, 0.01, (2, 120))
        usual = expected_range(past, 120, True)
        inside.append(usual.low <= total_of(later, True) <= usual.high)
    assert 0.8 <= np.mean(inside) < 0.97
    stakes = np.where(random.random(40) < 0.5, 0.2, -0.2)
    assert expected_range(stakes, 500, False).low == -1
    one_bet = expected_range(stakes, 1, False)
    assert (one_bet.low, one_bet.high) == approx((-0.2, 0.2))


def bets(count, chance, seed=0):
    """Ten even-money bets a day, which the model says win 70%."""
    times = pd.Timestamp("2021-01-01 10:00") + pd.to_timedelta(np.arange(count) // 10, unit="D")
    won = (np.random.default_rng(seed).random(count) < chance).astype(float)
    columns = {"market": range(count), "time": times, "settled": times + pd.Timedelta("5h"), "won": won}
    return pd.DataFrame(columns).assign(odds=2.0, feature_chance=0.7)


BETTING = {"costs": {"fee_bps": 0}, "read": {"prices": "odds"}, **QUICK}


def test_kelly_is_judged_by_shares_of_the_bank_of_the_day():
    panel = bets(4300, 0.7)
    tt.tune("column", panel[:4000], policy={"kelly": 0.05, "min_edge": 0.1}, **BETTING)
    tt.record_trades("run", panel, **OLD)
    settled = tt.settle("run", panel)
    growth = 300 * (0.7 * math.log(1.02) + 0.3 * math.log(0.98))
    assert math.log1p(settled.expected.middle) == approx(growth, rel=0.15)
    assert settled.standing == "within"
    assert (
        tt.settle("run", panel.assign(won=panel.won.where(panel.market < 4000, panel.market % 2))).standing
        == "below"
    )


def bet_daily(run, panel, days, clock, **options):
    for day in panel.time.unique()[-days:]:
        clock(day + pd.Timedelta("1min"))
        known = panel[panel.time <= day]
        tt.record_trades(run, known.assign(won=known.won.where(known.time < day)), **options)


def test_a_pick_earns_its_go_on_bets_recorded_in_advance_and_pays_for_its_rivals(clock):
    panel = bets(400, 0.8)
    tt.tune("column", panel[:300], policy={"min_edge": 0.1}, **BETTING)
    tt.record_trades("run", panel, journal="replay", **OLD)
    assert tt.settle("run", panel, journal="replay").forward.outcomes == 0
    with pytest.raises(tt.Refused, match="a replay does not count"):
        tt.promote("run", journal="replay")

    bet_daily("run", panel, 7, clock)
    alone = tt.settle("run", panel).forward
    assert (alone.verdict, alone.outcomes, alone.picks) == ("GO", 70, 1)
    bet_daily("run", panel, 1, clock, journal="rival")
    assert tt.settle("run", panel).forward.p_value == approx(2 * alone.p_value)

    card = tt.promote("run", name="earned").card
    assert (card["verdict"], card["earned"]["picks"], tt.list_models().runs[0]["verdict"]) == ("GO", 2, "GO")
    assert tt.record_trades("earned", panel).recorded == 0


def test_bets_that_are_still_open_are_no_evidence(clock):
    """Its winners settle first."""
    panel = bets(900, 0.5)
    tt.tune("column", panel[:800], policy={"min_edge": 0.1}, **BETTING)
    panel = panel.assign(won=panel.won.where((panel.market < 800) | (panel.won == 1)))
    bet_daily("run", panel.assign(settled=panel.settled.where(panel.won.notna())), 7, clock)
    forward = tt.settle("run", panel).forward
    assert (forward.verdict, forward.outcomes > 20) == ("NO_GO", True)


@pytest.mark.parametrize(("knows", "verdict"), [(True, "GO"), (False, "NO_GO")])
@pytest.mark.slow
def test_on_bars_a_go_is_earned_by_timing_and_not_by_a_rising_market(clock, knows, verdict):
    def hinted(bars, size=1.0):
        return size * bars["hint"]

    moves = np.random.default_rng(0).choice([-0.004, 0.012], 161)
    prices = pd.DataFrame({"close": 100 * np.cumprod(1 + moves)}, pd.date_range("2020-01-01", periods=161))
    prices = prices.assign(
        open=prices.close / (1 + moves), hint=np.sign(np.roll(moves, -1)) if knows else 1.0
    )
    tt.tune(hinted, prices[:100], space={"size": 1.0}, **QUICK)
    for days in [*range(101, 110), *range(112, 162)]:
        clock(prices.index[days - 1] + pd.Timedelta("39h" if days == 120 else "25h"))
        tt.record_trades("run", prices[:days], strategy=hinted)
    settled = tt.settle("run", prices, strategy=hinted)
    assert settled.total_return > 0.1
    assert (settled.forward.verdict, settled.forward.outcomes) == (verdict, 61 - 1 - 2 - 1)


def real_fills(trades, slip):
    """A broker's statement for the closed trades, each fill `slip` worse than on paper."""
    rows = [
        {
            "Symbol": "a",
            "Date": time,
            "Side": "BUY" if side > 0 else "SELL",
            "Qty": 10,
            "Price": price * (1 + side * slip),
        }
        for each in trades.dropna(subset="exit_time").itertuples()
        for opens in [1 if each.side == "long" else -1]
        for time, side, price in (
            (each.entry_time, opens, each.entry_price),
            (each.exit_time, -opens, each.exit_price),
        )
    ]
    return pd.DataFrame(rows)


def test_real_fills_on_bars_give_the_true_cost_and_whether_the_edge_survives(command):
    prices = walk(700, 1, memory=0.5)
    prices[:500].to_csv("A.csv")
    space = {"fast": 2, "slow": 3}
    tt.tune("sma_cross", "A.csv", space=space, **QUICK)
    prices.to_csv("A.csv")
    tt.record_trades("run", **OLD)
    trades = tt.settle("run").trades
    fills = real_fills(trades, 0.0005)
    cheap = tt.settle("run", fills=fills).true_costs
    assert (cheap.matched, cheap.missed, cheap.extra_cost, cheap.survives) == (
        len(fills),
        0,
        approx(0.0005),
        True,
    )
    dearer = tt.backtest(
        "sma_cross", "A.csv", space, holdout=prices.index[500].date(), costs={"slippage_bps": 10}
    )
    assert cheap.total_return == approx(dearer.holdout["total_return"], abs=0.01)
    with_fees = tt.settle("run", fills=fills.assign(Commission=-fills.Price * 10 * 0.0015)).true_costs
    assert with_fees.extra_cost == approx(0.0015, rel=0.01)

    dear = real_fills(trades, 0.02)
    dear.loc[0, "Symbol"] = "OTHER"
    Path("fills.csv").write_text("My statement\n\n" + dear.to_csv(index=False, sep=";", decimal=","))
    told = command("settle", "run", "--fills", "fills.csv", "--json").json
    assert (told["true_costs"]["extra_cost"], told["true_costs"]["survives"]) == (approx(0.02), False)
    assert "first fills.csv line 4" in told["notes"][-1]
    with pytest.raises(tt.DataError, match="adjusted for any split"):
        tt.settle("run", fills=fills.assign(Price=fills.Price * 2))
    with pytest.raises(tt.DataError, match="fills need a price"):
        tt.settle("run", fills=fills.drop(columns="Date"))


def test_a_fill_is_compared_at_the_prices_of_its_day():
    prices = walk(260, 1, memory=0.5)
    tt.tune("sma_cross", {"A": prices[:200]}, space={"fast": 2, "slow": 3}, **QUICK)
    tt.record_trades("run", {"A": prices}, **OLD)
    fills = real_fills(tt.settle("run", {"A": prices}).trades, 0.001)
    assert tt.settle("run", {"A": prices / 4}, fills=fills).true_costs.extra_cost == approx(0.001)


@pytest.mark.parametrize("quoted", [{"price": 0.52}, {"price": 52}, {"odds": 1 / 0.52}])
def test_real_bets_may_be_in_chances_cents_or_odds_and_missed_winners_count(quoted):
    panel = bets(900, 0.7)
    tt.tune("column", panel[:800], policy={"min_edge": 0.1}, **BETTING)
    tt.record_trades("run", panel, **OLD)
    fills = panel[800:][["market", "time"]].assign(side="yes", stake=5.0, **quoted)
    costs = tt.settle("run", panel, fills=fills).true_costs
    assert (costs.extra_cost, costs.survives) == (approx(0.04), True)
    losers = tt.settle("run", panel, fills=fills[panel.won[800:] == 0]).true_costs
    assert (losers.missed > 50, losers.survives) == (True, False)


@pytest.mark.parametrize("venue", ["exchange", "options"])
def test_fills_at_the_paper_prices_cost_nothing_more_and_worse_ones_do(venue):
    case = CASES[venue]
    case.tune()
    case.write(1)
    tt.record_trades("run", **OLD)
    trades = tt.settle("run").trades
    fills = trades[["instrument"]].assign(time=trades.entry_time)
    if venue == "exchange":
        fills = fills.assign(side=trades.side, odds=trades.matched_price, size=trades.matched)
        worse = fills.assign(odds=fills.odds / np.where(fills.side == "back", 1.01, 0.99))
    else:
        fills = fills.assign(side="buy", price=trades.entry_price, contracts=1, fee=0)
        worse = fills.assign(price=fills.price * 1.01)
    same = tt.settle("run", fills=fills).true_costs
    assert (same.matched, same.extra_cost) == (len(trades), approx(0, abs=1e-9))
    assert tt.settle("run", fills=worse).true_costs.extra_cost == approx(0.01, rel=0.05)
