"""What a panel gives with no options set: fees, non-runners, Kelly, refits, snapshots and settlement."""

from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar

import truetune as tt
from benchmarks._panels import even, fair_panel
from tests.markets.panels import FREE, bet, betting, ready
from truetune.core.clock import DAY
from truetune.venues.markets.fair_draws import chance_timing

EAGER = {"min_edge": 0.0}


def trades_of(panel, costs="free", **policy):
    strategy, data = ready(pd.DataFrame(panel), costs=costs, policy=EAGER | policy)
    return betting(strategy, data, {}).ledger().trades


ONE_BET = {"time": ["2026-06-01"], "won": 1, "feature_p": 0.9}
PLAIN, KALSHI = {"market": "m", "ask": 0.4}, {"event_ticker": "INX-26JUN01", "ask": 0.4}


@pytest.mark.parametrize(
    ("table", "costs", "fee"),
    [
        (PLAIN, {}, 0.07 * 10.1 * 0.6),
        (PLAIN, {"depth": 99}, 0.07 * 10.1 * 0.6),
        (PLAIN, {"fee_bps": 10}, 0.0101),
        (PLAIN, {"commission": 0.02}, 0.02 * 10.1 * 1.5),
        ({"market": "m", "odds": 2.5}, {}, 0.07 * 10.1 * 1.5),
        (KALSHI, {}, 0.43),
        (KALSHI, {"fee_bps": 10}, 0.4401),
        (KALSHI, {"fee_rate": 0.035}, 0.22),
        (KALSHI, "free", 0),
        (PLAIN | {"market": "KXHIGHNY-26JUN01"}, {}, 0.43),
        (PLAIN | {"fee_rate": 0.02}, {}, 0.02 * 10.1 * 0.6),
        (PLAIN | {"fee_rate": 0.02}, {"fee_rate": 0.05}, 0.05 * 10.1 * 0.6),
        (PLAIN | {"fee_rate": 0.02}, "free", 0),
    ],
)
def test_the_fee_that_is_left_out_is_the_tables_own_or_a_cautious_one(table, costs, fee):
    assert trades_of(ONE_BET | table, costs, stake=10.1)["fees"].tolist() == [pytest.approx(fee)]


def test_a_record_spells_out_the_fee_that_the_table_paid():
    pd.DataFrame(ONE_BET | KALSHI).to_csv("one.csv", index=False)
    result = tt.tune("column", "one.csv", holdout=0, out="run", workers=1)
    assert result.verdict == "NO_GO" and result.trades["fees"].tolist() == [0.05]
    assert '"fee_curve": "kalshi"' in Path("run/record.json").read_text() and tt.reproduce("run").reproduced


@pytest.mark.parametrize("seed", range(3))
def test_a_higher_cost_never_raises_a_fixed_picks_profit(seed):
    """Under top_prob the bets are the same at any cost. Under best_edge a cost may also keep a losing bet out."""
    random = np.random.default_rng(seed)
    panel = fair_panel(random, even(random, 60), quotes=2, planted=0.5)
    panel["market_price"] = panel["market_price"].clip(upper=0.9)
    void = (panel["market_id"] % 7 == 0) & (panel["outcome_label"] == (panel["winning_label"] + 1) % 3)
    panel["status"] = np.where(void, "removed", "")
    highest = {"fee_bps": 300, "slippage_bps": 300, "commission": 0.1, "fee_rate": 0.1, "half_spread": 0.03}
    costs = {name: random.uniform(0, top / 2) for name, top in highest.items()}

    def profit(**dearer):
        return trades_of(panel, costs | dearer, selection="top_prob", entry="every")["pnl"].sum()

    usual = profit()
    for name, top in highest.items():
        assert profit(**{name: top}) < usual
    assert profit(price_floor=0.45) <= usual


def race(*runners, **columns):
    """Each runner is a name, its odds, its status, and optionally the hour of the quote."""
    rows = [(*runner, 10)[:4] for runner in runners]
    table = pd.DataFrame(rows, columns=["runner", "back", "runner_status", "hour"])
    time = pd.Timestamp("2026-06-01") + pd.to_timedelta(table.pop("hour"), "h")
    return table.assign(
        market="m", time=time, feature_p=np.where(table["runner"] == "a", 0.99, np.nan), **columns
    )


A, B = ("a", 6.0, "WINNER"), ("b", 12 / 7, "LOSER")


@pytest.mark.parametrize(
    ("table", "odds"),
    [
        (race(A, B, ("c", 4.0, "REMOVED")), [4.5]),
        (race(A, B, ("c", 8.0, "NR"), ("d", 8.0, "void")), [4.5]),
        (race(A, B, ("c", np.nan, "scratched")), [4.5]),
        (race(A, ("b", 1.2, "LOSER"), ("c", np.nan, "REMOVED"), adjustment_factor=25), [6]),
        (race(A, B, ("c", 4.0, "REMOVED"), adjustment_factor=[20, 60, 20]), [4.8]),
        (race(A, B, ("c", 4.0, "REMOVED"), adjustment_factor=[20, 60, 2]), [6]),
        (race(A, B, ("c", 4.0, "REMOVED"), winner="a"), [4.5]),
        (race(A, B, ("c", 4.0, "LOSER"), scratched=[False, False, True]), [4.5]),
        (race(A, B, ("c", 4.0, "REMOVED"), ("a", 4.5, "WINNER", 11), ("b", 9 / 7, "LOSER", 11)), [4.5, 4.5]),
        (race(A, ("b", 1.2, "LOSER"), ("c", 4.0, "REMOVED"), lay=[6.2, 1.21, 4.1]), [6]),
        (race(("a", 1.05, "WINNER"), ("c", 21.0, "REMOVED"), reduction_factor=0.3), [1.01]),
    ],
)
def test_a_non_runner_reduces_the_odds_taken_before_it_left(table, odds):
    pnl = trades_of(table, entry="every")["pnl"]
    assert (pnl + 1).tolist() == pytest.approx(odds)


def test_a_non_runner_reduces_a_layers_liability_and_not_the_winnings():
    for result, other, pnl in (("WINNER", "LOSER", -35), ("LOSER", "WINNER", 10)):
        table = race(("a", 6.0, result), ("b", 12 / 7, other), ("c", 4.0, "REMOVED"))
        table = table.assign(lay=table["back"], feature_p=table["feature_p"] * 0)
        assert trades_of(table, stake=50)["pnl"].tolist() == [pytest.approx(pnl)]  # 10 laid at 6.0, then 4.5


@pytest.mark.parametrize("sides", ["yes", "no"])
def test_fair_bets_stay_fair_with_non_runners_and_so_do_their_redraws(sides):
    random, races = np.random.default_rng(1), 2500
    chance = random.dirichlet(np.full(4, 8.0), races)
    gone = np.arange(4) == random.integers(5, size=(races, 1))
    left = chance * ~gone / (chance * ~gone).sum(axis=1, keepdims=True)
    won = (random.random((races, 1)) > left.cumsum(axis=1)).sum(axis=1, keepdims=True) == np.arange(4)
    market, runner = np.indices(chance.shape).reshape(2, -1)
    panel = pd.DataFrame({"market": market, "runner": runner, "price": chance.ravel()})
    panel["time"] = np.datetime64("2020-01-01") + market // 10
    panel["result"] = np.where(gone, "removed", np.where(won, "winner", "loser")).ravel()
    panel["feature_p"] = np.where(runner == 0, float(sides == "yes"), np.nan)
    strategy, data = ready(panel, costs="free", policy=EAGER | {"sides": sides})
    run = betting(strategy, data, {})
    draws = np.array([*islice(chance_timing(run, 0), 400)]) * 1000
    assert abs(draws.mean()) < 0.2 * draws.std() and abs(run.bets.pnl.sum()) < 2.5 * draws.std()
    model, data = ready(panel, "price_bias", costs="free")
    learned = betting(model, data, {"penalty": 10.0}).chance
    assert np.nanmean(learned[len(learned) // 2 :]) == pytest.approx(0.25, abs=0.01)


def test_non_runners_among_one_runner_markets_stop_a_go():
    table = race(A, B, ("c", 4.0, "REMOVED"), event_id="race").assign(market=lambda rows: rows.pop("runner"))
    assert "not reduced" in ready(table)[1].objections["non-runners"]


@pytest.mark.parametrize(("price", "chance"), [(0.4, 0.7), (0.3, 0.7), (0.45, 0.7), (0.5, 0.8), (0.6, 0.3)])
def test_a_second_kelly_bet_maximises_the_growth_of_the_whole_position(price, chance):
    quotes = {"price": 0.4, "feature_p": 0.7}, {"time": "2026-06-02", "price": price, "feature_p": chance}
    first, *second = bet(*quotes, kelly=0.5, entry="every").trades.itertuples()

    def shrinkage(shares):
        if_no = 500 - first.stake - shares * price
        return -chance * np.log(if_no + first.shares + shares) - (1 - chance) * np.log(if_no)

    left = 500 - first.stake
    bounds = (0, left / price) if chance > price else (-(left + first.shares) / (1 - price), 0)
    best = minimize_scalar(shrinkage, bounds=bounds).x
    assert sum(each.shares for each in second) == pytest.approx(abs(best), abs=0.01)


def test_kelly_never_risks_more_than_its_share_on_one_markets_bins():
    quotes = [
        {"time": f"2026-06-{day + 1:02}", "bin": label, "price": 0.2, "won": "0"}
        | {"feature_p": 0.7 if label == "abcd"[day % 4] else 0.1}
        for day in range(20)
        for label in "abcd"
    ]
    assert -100 < bet(*quotes, kelly=0.1, entry="every", sides="yes").trades["pnl"].sum() < -62.5


def test_markets_of_one_group_share_one_kelly_stake_while_they_are_open():
    usual = {"price": 0.5, "feature_p": 0.7, "event_id": "e", "settled": "2026-06-02", "won": "void"}
    days = {"a": 1, "b": 1, "held": 2, "after": 3}
    quotes = [usual | {"market": name, "time": f"2026-06-0{day}"} for name, day in days.items()]
    quotes[-1]["settled"] = "2026-06-04"
    trades = bet(*quotes, kelly=0.1).trades
    assert dict(zip(trades["instrument"], trades["stake"], strict=True)) == pytest.approx(
        {"a": 20, "b": 20, "after": 40}
    )


def daily(days):
    times = pd.date_range("2005-01-01", periods=days)
    return pd.DataFrame({"market": range(days), "time": times, "price": 0.5, "won": np.arange(days) % 2})


def test_a_model_is_refitted_before_it_is_old_and_a_cut_moves_no_refit():
    strategy, data = ready(daily(4000), "price_bias")
    starts = strategy.signal.walk(data).starts
    fitted = data.times[starts] - data.times[0]
    assert (np.diff(fitted) <= np.maximum(30 * DAY, 0.02 * fitted[:-1]) + DAY).all() and len(starts) < 110
    assert strategy.signal.walk(data.up_to(2500)).starts.tolist() == starts[starts < 2500].tolist()
    seldom = ready(daily(4000), "price_bias", stride="growth")[0]
    assert seldom.signal.walk(data).starts[:3].tolist() == [200, 250, 313]
    with pytest.raises(tt.InputError, match='stride: give a whole number from 1 up, "auto" or "growth"'):
        ready(daily(9), stride=0)


@pytest.mark.parametrize(
    ("model", "settings", "timed", "objects"),
    [
        ("price_bias", {}, 0, True),
        ("price_bias", {}, 290, True),
        ("price_bias", {}, 300, False),
        ("price_bias", {"settle_after": "2d"}, 0, False),
        ("column", {}, 0, False),
        ("column", {"calibration": "sigmoid"}, 0, True),
    ],
)
def test_a_fitted_model_needs_settlement_times_for_a_go(model, settings, timed, objects):
    panel = daily(300).assign(settled=lambda rows: rows["time"].where(rows.index < timed))
    strategy, data = ready(panel, model, **settings)
    pick = [strategy.space.untuned]
    ledger = strategy.backtest(data, pick, betting(strategy, data, pick[0]).window)
    assert ("settlement times" in ledger.objections) == objects


def stamped(*quotes):
    start = pd.Timestamp("2026-06-01")
    rows = [(label, start + pd.Timedelta(seconds=second)) for label, second in quotes]
    return pd.DataFrame(rows, columns=["bin", "time"]).assign(market="m", price=0.3, winner="a")


@pytest.mark.parametrize(
    ("seconds", "snapshots"),
    [
        ({"a": [58], "b": [61], "c": [70]}, [70, 70, 70]),
        ({"a": [0, 20], "b": [3, 23], "c": [6, 26]}, [6, 6, 6, 26, 26, 26]),
        ({"a": [0], "b": [40], "c": [80]}, [40, 40, 80]),
        ({"a": [5], "b": [0, 5], "c": [7]}, [0, 7, 7, 7]),
        ({"a": [0], "b": [60]}, [0, 60]),
    ],
)
def test_quotes_seconds_apart_are_one_snapshot_at_the_last_stamp(seconds, snapshots):
    times = ready(stamped(*((label, each) for label in seconds for each in seconds[label])))[1].quotes.time
    assert (times % DAY // 10**9).tolist() == snapshots


def test_the_favourite_is_not_sought_among_bins_that_are_never_quoted_together():
    with pytest.raises(tt.InputError, match="set decide_at"):
        trades_of(stamped(("a", 0), ("b", 600), ("c", 1200)), selection="top_prob")


def test_a_level_is_met_in_spite_of_rounding():
    narrow = pd.DataFrame(ONE_BET | {"market": "m", "ask": np.float32(0.6), "feature_p": np.float32(0.9)})
    assert trades_of(narrow, min_edge=0.3)["fill"].tolist() == [0.6]
    assert len(trades_of(ONE_BET | {"market": "m", "ask": 0.3, "bid": 1 - 0.7})) == 1


def test_a_blend_of_bets_is_refused():
    with pytest.raises(tt.NotSupported, match="a blend is not supported"):
        tt.backtest("column", daily(9), {"blend": [EAGER, {"min_edge": 0.1}]}, costs=FREE)


def test_football_books_keep_one_name_and_stale_pinnacle_odds_are_left_out():
    header = "Date,HomeTeam,AwayTeam,FTR,HS,PSH,PSD,PSA,{0}H,{0}D,{0}A\n"
    Path("old.csv").write_text(header.format("BbAv") + "18/08/2018,Ayr,Bury,H,9,2,4,4,1.9,3.5,3.5,,1.8,2.1\n")
    Path("new.csv").write_text(header.format("Avg") + "16/08/2025,Ayr,Bury,A,7,2,4,4,1.8,3.6,3.6\n")
    data = ready("*.csv", read={"book": "avg"}, features=["PS", "BbAv"])[1]
    assert (1 / data.quotes.ask[2::3]).tolist() == pytest.approx([1.9, 1.8])
    np.testing.assert_allclose(data.quotes.features[2::3, :2], [[0.5, 35 / 73], [np.nan, 0.5]])
    assert "0 bp fee" in data.notes[0] and any("Pinnacle" in note for note in data.notes)
    with pytest.raises(tt.DataError, match="they are stale"):
        ready("new.csv", read={"book": "PS"})


def test_a_misprint_in_football_odds_is_not_traded():
    lines = [f"{day + 13}/08/2018,Ayr,Bury,A,1.5,4.2,{7 if day else 70}" for day in range(12)]
    lines[1] = lines[1].replace("1.5", "15")
    Path("season.csv").write_text("\n".join(["Date,HomeTeam,AwayTeam,FTR,B365 H,B365 D,B365 A", *lines]))
    names = set(ready("season.csv")[1].contracts.market_name)
    assert len(names) == 11 and "2018-08-14 Ayr v Bury" not in names


def test_the_holdout_takes_its_share_of_the_markets_however_often_they_are_quoted():
    panel = daily(40).assign(feature_p=0.9)
    often = [panel[:20].assign(time=panel["time"] + pd.Timedelta(hours=hour)) for hour in range(1, 9)]
    pd.concat([panel, *often]).assign(time=lambda rows: rows["time"] + pd.Timedelta("1ms")).to_csv(
        "panel.csv"
    )
    trades = tt.backtest("column", "panel.csv", EAGER, out="run").trades
    assert (trades["window"] == "holdout").sum() == 10 and tt.reproduce("run").reproduced
