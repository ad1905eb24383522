import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import truetune as tt
from benchmarks import _records as records
from tests.making import walk
from truetune.audit.finished import p_at_fair_odds, p_of_no_gain

DATES = pd.bdate_range("2018-01-01", periods=750)


def returns(sharpe, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.01, len(DATES))
    return pd.Series(noise - noise.mean() + 0.01 * sharpe / 252**0.5, DATES)


def failed(result):
    return {check.name for check in result.audit.checks if not check.passed}


@pytest.mark.parametrize(("bets", "wins", "chance"), [(100, 60, 0.5), (200, 197, 0.96), (300, 15, 0.03)])
def test_both_tests_are_the_binomial_one_where_a_payoff_has_two_values(bets, wins, chance):
    pnl = np.where(np.arange(bets) < wins, 1 / chance - 1, -1)
    exact = pytest.approx(stats.binomtest(wins, bets, chance, "greater").pvalue, abs=0.012)
    assert p_of_no_gain(pnl) == exact or (chance < 0.5 and p_of_no_gain(pnl) > exact.expected)
    assert p_at_fair_odds(pnl, np.ones(bets), np.full(bets, 1 / chance - 1), np.arange(bets)) == exact


def test_only_real_trading_gets_go_and_asking_again_costs_nothing():
    backtest, real = tt.verify(returns(3)), tt.verify(returns(3), real=True)
    assert (backtest.verdict, backtest.finding, failed(backtest)) == (
        "NO_GO",
        "too little evidence",
        {"real trading"},
    )
    assert (real.verdict, real.finding, real.audit.p_value) == ("GO", "edge", backtest.audit.p_value)
    assert real.metrics["sharpe"] == pytest.approx(returns(3).mean() / returns(3).std() * 252**0.5, rel=0.03)
    low, high = real.evidence.intervals["search"].sharpe
    assert low < real.metrics["sharpe"] < high and real.expected.low < 3 < real.expected.high
    assert tt.verify(returns(3), real=True, trials=10**6).verdict == "NO_GO"
    assert tt.verify(returns(12, seed=1)).finding == "untrustworthy"


@pytest.mark.parametrize("days_off", [0, 1])
def test_holding_a_soaring_market_is_no_edge(days_off):
    prices = 100 * (1 + returns(3)).cumprod()
    held = (0.6 * returns(3) + 0.2 * returns(0, seed=1)).shift(days_off).dropna()
    found = tt.verify(held, prices, real=True)
    assert "not luck" in failed(found)
    assert found.grades["search"].ledger.twin_returns.sum() == pytest.approx(0.6 * returns(3).sum(), rel=0.05)
    assert tt.verify(returns(3) + 0.0001, prices, real=True).verdict == "NO_GO"  # dividends


def test_trades_are_marked_to_market_as_their_own_backtest_was():
    bars = walk(500, seed=3)
    run = tt.backtest("sma_cross", bars, {"fast": 5, "slow": 30}, holdout=0)
    found = tt.verify(run.trades, bars, capital=100_000)
    both = found.equity.merge(run.equity, on="time")
    assert np.abs(both["equity_x"] / both["equity_y"] - 1).max() < 0.01
    assert found.metrics["total_pnl"] == pytest.approx(run.metrics["total_pnl"])
    assert len(tt.history(bars).runs) == 2  # it has seen these prices, and later studies pay for that


def test_costs_come_off_and_break_even():
    trades, _ = records.long_trades(np.random.default_rng(0), edge=True)
    free = tt.verify(trades)
    assert "covers costs" in {check.name for check in free.audit.checks}
    paid = tt.verify(trades, costs={"fee_bps": 3, "slippage_bps": 2})
    assert paid.metrics["total_pnl"] == pytest.approx(trades["PnL"].sum() - len(trades) * 1e4 * 2 * 5e-4)
    future = pd.DataFrame({"size": [1], "multiplier": 50, "entry price": 100, "exit price": 102, "pnl": 100})
    assert tt.verify(future, costs={"fee_bps": 10}).metrics["total_pnl"] == pytest.approx(100 - 2 * 5)
    at_break_even = tt.verify(trades, costs={"fee_bps": free.evidence.break_even_bps["search"]})
    assert at_break_even.metrics["total_pnl"] == pytest.approx(0, abs=1e-6)
    with pytest.raises(tt.InputError, match="do not show what was traded"):
        tt.verify(returns(1), costs={"fee_bps": 5})


def test_an_exchanges_bets_must_cover_its_commission():
    won = np.arange(400) % 100 < 51
    times = pd.date_range("2022-01-03", periods=len(won), freq="7h")
    bets = pd.DataFrame(
        {"Settled": times, "Type": "Back", "Odds": 2.0, "Stake": 10, "Profit": np.where(won, 10, -10)}
    )
    assert "covers costs" in failed(tt.verify(bets, real=True))
    cheap = tt.verify(bets, real=True, costs={"commission": 0.01})
    assert cheap.metrics["total_pnl"] == pytest.approx(80 - 0.01 * 10 * won.sum())


def test_copies_of_a_bet_are_no_more_evidence():
    bets, _ = records.several_bets_a_match(np.random.default_rng(1), edge=True)
    once = tt.verify(bets.drop(columns="Date")).audit.p_value
    assert tt.verify(bets.loc[bets.index.repeat(5)]).audit.p_value == pytest.approx(
        tt.verify(bets).audit.p_value, abs=0.01
    )
    assert once <= tt.verify(bets).audit.p_value + 0.01


def test_losers_that_were_never_sold_count():
    days = pd.bdate_range("2020-01-06", periods=4)
    fills = pd.DataFrame(
        {"date": days, "symbol": "A", "quantity": [20, -5, -5, -1], "price": [100, 101, 102, 90]}
    )
    assert tt.verify(fills, real=True).finding == "untrustworthy"
    assert tt.verify(fills.assign(realized_pnl=[0, 5, 10, -10]), real=True).finding == "untrustworthy"
    prices = pd.Series([100.0, 101, 102, 90], days)
    assert tt.verify(fills, prices).metrics["total_pnl"] == pytest.approx(5 + 10 - 100)


def test_losers_that_were_never_filled_in_count():
    results = np.resize(["won", "lost", "won", ""], len(DATES))
    bets = pd.DataFrame({"date": DATES, "odds": 2.0, "result": results})
    trades = pd.DataFrame({"date": DATES, "symbol": "A", "pnl": np.resize([1, -1, 1, np.nan], len(DATES))})
    for record in (bets, trades):
        assert "whole record" in failed(tt.verify(record, real=True))
    still_open = pd.concat([bets[results != ""], bets[results == ""][-30:]])
    assert "whole record" not in failed(tt.verify(still_open, real=True))


def test_a_benchmark_is_the_twin_only_if_it_is_what_was_traded():
    held, cash = returns(1.8).to_frame("returns"), 1.0001 ** np.arange(len(DATES))
    alone = tt.verify(held, real=True)
    for unrelated in (0.0, cash, returns(0, seed=1)):
        assert tt.verify(held.assign(benchmark=unrelated), real=True).audit.p_value == alone.audit.p_value
    either_way = held.assign(benchmark=held["returns"] * np.sign(returns(0, seed=1)))
    assert "buy and hold" in tt.verify(either_way).grades["search"].twins


def test_the_prices_of_something_else_make_no_skill_out_of_holding():
    held, other = (100 * (1 + returns(sharpe, seed)).cumprod() for sharpe, seed in ((1.5, 0), (0, 1)))
    entries, exits = held.iloc[:-5:5], held.iloc[5::5]
    trades = pd.DataFrame({"entry_time": entries.index, "exit_time": exits.index, "side": "long", "size": 1})
    trades = trades.assign(entry_price=entries.to_numpy(), exit_price=exits.to_numpy())
    for record in (held.pct_change().dropna(), trades):
        wrong, right = (tt.verify(record, prices, real=True) for prices in (other, held))
        assert wrong.verdict == right.verdict == "NO_GO"
        assert not wrong.grades["search"].twins
        assert "buy and hold" in right.grades["search"].twins


def test_deposits_are_no_edge():
    paid_in = pd.Series(np.where(np.arange(len(DATES)) % 21 == 20, 4000.0, 0.0), DATES)
    growth = (1 + returns(0) / 4).cumprod()
    equity = (growth * (50_000 + (paid_in / growth).cumsum())).to_frame("equity")
    assert tt.verify(equity, real=True).finding == "untrustworthy"
    for told in (equity.assign(deposits=paid_in), equity.assign(pnl=equity["equity"].diff() - paid_in)):
        assert abs(tt.verify(told, real=True).metrics["sharpe"]) < 0.1


def test_a_table_of_trials_pays_for_those_that_are_independent():
    noise = pd.DataFrame(np.random.default_rng(0).normal(0, 0.01, (len(DATES), 60)), DATES)
    found, alike = tt.verify(noise, real=True), tt.verify(noise[[0]].to_numpy() + noise / 20)
    sharpes = noise.mean() / noise.std()
    assert found.params == {"trial": str(sharpes.idxmax())} and found.verdict == "NO_GO"
    assert found.trials["sharpe"].rank().tolist() == sharpes.rank().tolist()
    assert alike.evidence.effective_trials < 3 and 35 < found.evidence.effective_trials <= 60
    assert found.evidence.deflated_sharpe < 0.8 and found.evidence.overfit.probability > 0.2
    assert "chosen here, so flattering" in repr(found)
    skilled = tt.verify(noise.assign(good=returns(4)))
    assert skilled.evidence.deflated_sharpe > 0.95 and skilled.evidence.overfit.probability < 0.05
    assert failed(skilled) == {"real trading"}


def test_looking_again_and_cutting_off_a_bad_start_are_charged(fresh_history):
    record = returns(2.5)
    alone, part = tt.verify(record, real=True), tt.verify(record[200:], real=True)
    assert part.audit.charges["search"].times >= 100
    assert tt.verify(returns(2.5, seed=1), real=True).audit.charges["search"].times == 1
    fresh_history()
    for length in (300, 500):
        tt.verify(record[:length], real=True)
    assert tt.verify(record, real=True).audit.p_value > 2 * alone.audit.p_value


def test_the_folder_has_a_report_and_overwrites_no_run():
    found = tt.verify(returns(3), real=True, out="kept")
    assert json.loads(Path("kept/verdict.json").read_text())["verdict"] == "GO"
    assert found.reasons[0][:40] in Path("kept/report.html").read_text() and "GO" in repr(found)
    assert tt.verify("kept/equity.csv", out="kept").kind == "equity"
    tt.backtest("sma_cross", walk(), out="run")
    with pytest.raises(tt.RunError, match="did not write"):
        tt.verify(returns(3), out="run")


@pytest.mark.slow
def test_the_command(command):
    (100 * returns(3)).rename("Mine").to_csv("mine.csv")
    told = command(
        "verify", "mine.csv", "--real", "--column", "returns=Mine", "--unit", "percent", "--json"
    ).json
    assert (told["verdict"], told["kind"]) == ("GO", "returns") and Path(told["report"]).is_file()


@pytest.mark.slow
def test_few_records_with_no_edge_get_go():
    seeds = range(4)
    made = [make(np.random.default_rng(seed), False) for make in records.RECORDS.values() for seed in seeds]
    assert sum(tt.verify(*each, real=True).verdict == "GO" for each in made) <= 5
