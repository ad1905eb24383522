"""The shipped strategies, taken to a verdict on real prices, and set beside backtesting.py and bt."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import truetune as tt
from tests.making import only, walk
from truetune.runs.examples import copy_example

STUDIES = sorted(path.stem for path in (Path(tt.__file__).parent / "examples/gallery").glob("*.toml"))
QUICK = {
    "search": {"trials": 4, "sampler": "random"},
    "audit": {"repeats": 19, "evidence": False},
    "workers": 1,
}


@pytest.fixture
def gallery():
    copy_example("gallery", Path.cwd())
    return runpy.run_path("strategies.py")


def prices(real_data, symbol="SPY", seed=0):
    if real_data is None:
        return walk(700, seed, drift=0.0004)
    table = pd.read_csv(real_data / f"bars/daily/{symbol}.csv.gz", index_col="Date", parse_dates=True)
    table = table.loc["2005":"2016"].rename(columns=str.lower)
    return (
        table[["open", "high", "low", "close"]]
        .mul(table["adj close"] / table.close, axis=0)
        .assign(volume=1e7)
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", STUDIES)
def test_each_is_taken_to_a_verdict(name, gallery, request):
    keys = {"read": {"start": "2007-01-01"}}
    if name == "range_breakout":
        keys = {"data": str(request.getfixturevalue("shared_data") / "bars/crypto_5m/SOLUSDT/*-0[12].csv.gz")}
    result = tt.tune(f"{name}.toml", **keys, **QUICK)
    assert result.verdict in ("GO", "NO_GO")
    assert result.audit.leaks.clean
    assert len(result.fills) > 10
    assert result.trades.pnl.sum() == approx(
        sum(each.metrics["total_pnl"] - each.metrics.get("interest", 0) for each in result.grades.values())
    )


def test_the_go_that_the_readme_shows(gallery, shared_data):
    result = tt.tune("rsi2.toml", data=str(shared_data / "bars/daily/SPY.csv.gz"), audit={"evidence": False})
    assert (result.verdict, round(result.score, 2), round(result.expected.sharpe, 2)) == ("GO", 0.65, 0.46)
    assert result.holdout["timing"] == approx(0.029, abs=0.0005)


def with_backtesting(bars, decide, **settings):
    """Its trades, one share at a time and free of costs. `decide(strategy, row)` runs at each close."""
    backtesting = pytest.importorskip("backtesting")

    class Peer(backtesting.Strategy):
        def init(self):
            pass

        def next(self):
            for order in self.orders:
                if not order.is_contingent:
                    order.cancel()
            decide(self, len(self.data) - 1)

    engine = backtesting.Backtest(
        bars.rename(columns=str.title), Peer, cash=1e7, finalize_trades=True, **settings
    )
    return engine.run()._trades


def recorded(rule, bars, **settings):
    """Our trades, and the arguments of the rule's `tt.orders`, or its targets."""
    seen = []

    def watched(bars):
        seen.append(rule(bars))
        return seen[-1]

    trades = tt.backtest(watched, bars, costs="free", holdout=0, warmup=2, **settings).trades
    return trades[trades.exit_reason != "end"], seen[-1]


def assert_agree(ours, theirs):
    assert len(ours) > 8
    assert ours.entry_price.tolist() == approx(theirs.EntryPrice[: len(ours)].tolist())
    assert ours.exit_price.tolist() == approx(theirs.ExitPrice[: len(ours)].tolist())
    assert len(theirs) - len(ours) <= 1


@pytest.mark.filterwarnings("ignore")
def test_rsi2_at_the_close_agrees_with_backtesting(gallery, real_data):
    bars = prices(real_data)
    ours, held = recorded(gallery["rsi2"], bars, account={"fill": "close"})

    def decide(peer, row):
        if held[row] != bool(peer.position):
            peer.buy(size=1) if held[row] else peer.position.close()

    assert_agree(ours, with_backtesting(bars, decide, trade_on_close=True))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["bracket", "limit_dip"])
def test_brackets_and_limits_agree_with_backtesting(name, gallery, real_data):
    bars = prices(real_data)
    ours, sent = recorded(gallery[name], bars)

    def decide(peer, row):
        def at(values):
            return None if values is None else values[row]

        if peer.position:
            if at(sent.leave) or row + 1 - peer.trades[0].entry_bar >= sent.max_bars:
                peer.position.close()
        elif sent.enter[row]:
            peer.buy(size=1, limit=at(sent.limit), sl=at(sent.stop_price), tp=at(sent.target_price))

    # Entries before the ATR is warm have no bracket, which the peer would refuse.
    warm = np.argmax(np.isfinite(sent.limit if sent.stop_price is None else sent.stop_price))
    ours = recorded(lambda bars: sent._replace(enter=sent.enter & (np.arange(len(bars)) >= warm)), bars)[0]
    assert_agree(ours, with_backtesting(bars, lambda peer, row: row >= warm and decide(peer, row)))


@pytest.mark.filterwarnings("ignore")
def test_stop_entries_differ_from_backtesting_only_where_the_entry_bar_reaches_the_stop(real_data):
    """We take that stop on the entry bar, as the worse case. The peer waits for the next bar."""
    bars = prices(real_data)

    def breakout(bars):
        top = bars.highest(10) * 1.001
        return tt.orders(np.arange(len(bars)) % 12 == 11, stop=top, stop_price=top - bars.atr(10), max_bars=5)

    ours, sent = recorded(breakout, bars)

    def decide(peer, row):
        if peer.position and row + 1 - peer.trades[0].entry_bar >= 5:
            peer.position.close()
        elif sent.enter[row]:
            peer.buy(size=1, stop=sent.stop[row], sl=sent.stop_price[row])

    theirs = with_backtesting(bars, decide)[: len(ours)]
    later = (ours.exit_time > ours.entry_time).to_numpy()
    assert ours.entry_price.tolist() == approx(theirs.EntryPrice.tolist())
    assert later.sum() > 5
    assert ours.exit_price[later].tolist() == approx(theirs.ExitPrice[later].tolist())
    assert set(ours.exit_reason[~later]) <= {"stop_loss"}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["sixty_forty", "top_momentum"])
def test_monthly_portfolios_agree_with_bt(name, gallery, real_data):
    """With closes alone, the first open of a month is its first close, which is where bt trades."""
    bt = pytest.importorskip("bt")
    bars = {
        symbol: prices(real_data, symbol, seed)[["close"]]
        for seed, symbol in enumerate(["AAPL", "IBM", "KO"])
    }
    closes = pd.DataFrame({symbol: own.close for symbol, own in bars.items()})
    first = int((closes.index.to_period("M") != closes.index[0].to_period("M")).argmax())
    ours = tt.backtest(
        gallery[name], bars, account={"rebalance": "MS"}, costs=only(), holdout=0, warmup=first
    )
    if name == "sixty_forty":
        weights = closes * 0 + [0.6, 0.4, 0]
    else:
        ranks = closes.resample("MS").last().pct_change(6).shift().rank(axis=1, ascending=False)
        weights = ((ranks <= 2) / 2).reindex(closes.index, method="ffill")
    steps = [
        bt.algos.RunMonthly(run_on_first_date=False),
        bt.algos.WeighTarget(weights),
        bt.algos.Rebalance(),
    ]
    theirs = bt.Backtest(bt.Strategy("peer", steps), closes, initial_capital=1e5, integer_positions=False)
    theirs.run()
    assert ours.equity.equity.tolist() == approx(theirs.strategy.values[closes.index[first:]].tolist())
