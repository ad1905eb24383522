"""Selling before settlement, resting bids, and open bets in the equity."""

import math
from itertools import islice

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import truetune as tt
from benchmarks._panels import even, fair_panel
from tests.markets.panels import FREE, betting, ready
from truetune.audit.leaks import leak_check
from truetune.venues.markets.fair_draws import chance_timing


def history(prices, won=1, chance=0.9, **columns):
    times = pd.date_range("2026-06-01", periods=len(prices), freq="h")
    table = {"market": "m", "time": times, "price": prices, "won": won, "feature_p": chance}
    return pd.DataFrame(table | {"settled": times[-1] + pd.Timedelta("30min")} | columns)


def traded(table, costs=(), **policy):
    strategy, data = ready(table, costs=FREE | dict(costs), policy={"min_edge": 0.1, "stake": 40} | policy)
    return betting(strategy, data, {}).ledger()


PATH = [0.4, 0.44, 0.3, 0.5, 0.6]  # 100 shares are bought at the first


@pytest.mark.parametrize(
    ("policy", "reason", "pnl", "hour"),
    [
        ({"take_profit": 0.25}, "take_profit", 10, 3),
        ({"take_profit": 0.25, "stop_loss": 0.1}, "stop_loss", -10, 2),  # at the quote, past the stop
        ({"max_hold": "30min"}, "max_hold", 4, 1),
        ({"exit_edge": 0.35}, "forecast", 20, 4),
        ({"take_profit": 0.6}, "settled", 60, 4),
    ],
)
def test_a_bet_is_sold_at_the_first_quote_that_meets_an_exit(policy, reason, pnl, hour):
    (trade,) = traded(history(PATH), **policy).trades.itertuples()
    assert (trade.exit_reason, trade.pnl, trade.exit_time.hour) == (reason, approx(pnl), hour)


def test_a_sale_gets_the_bid_and_pays_the_fee_again():
    table = history(PATH).assign(ask=PATH, bid=np.subtract(PATH, 0.02)).drop(columns="price")
    (trade,) = traded(table, {"fee_curve": "kalshi"}, take_profit=0.25).trades.itertuples()
    fees = 1.68 + math.ceil(100 * 0.07 * 58 * 0.42) / 100
    assert (trade.payout, trade.fees, trade.pnl) == approx((0.58, fees, 18 - fees))
    (trade,) = traded(table.assign(feature_p=0.1, won=0), stake=62, take_profit=0.1).trades.itertuples()
    assert (trade.side, trade.pnl) == ("no", approx(100 * (0.7 - 0.62)))


def test_a_sale_is_undone_when_its_market_is_then_void():
    ledger = traded(history(PATH, won="void"), {"fee_bps": 100, "commission": 0.05}, take_profit=0.25)
    (trade,) = ledger.trades.itertuples()
    assert (trade.outcome, trade.pnl, trade.fees, ledger.figures["trades"]) == ("void", 0, 0, 0)
    assert ledger.equity[-2:] == approx([1009.1, 1000])  # which was not known at the sale


@pytest.mark.parametrize("policy", [{"take_profit": 0.24}, {"bid_below": 0.05, "max_hold": "1h"}])
def test_a_non_runner_changes_no_trade_that_ended_before_it_left_a_place_market(policy):
    def trades(last_runner):
        runners = [history([0.4, 0.3, 0.5, 0.5]).assign(bin="a")]
        runners += [
            history([0.5] * 4, won, chance=0.5).assign(bin=name)
            for name, won in zip("bcd", ("1", "0", last_runner), strict=True)
        ]
        table = pd.concat(runners).assign(places=2, reduction_factor=30).astype({"won": str})
        terms = {"min_edge": 0.1, "stake": 40} | policy
        strategy, data = ready(table, costs=FREE, policy=terms, read={"market": "place"})
        return betting(strategy, data, {}).trades()[["entry_time", "exit_time", "outcome", "pnl"]]

    assert trades("0")["outcome"].tolist() == ["sold"]
    pd.testing.assert_frame_equal(trades("removed"), trades("0"))


def test_two_bets_cannot_sell_into_the_same_bid():
    table = history([0.4, 0.4, 0.6, 0.7], chance=[0.9, 0.9, 0.6, 0.7], bid_size=150)
    trades = traded(table, entry="every", take_profit=0.25, sides="yes").trades
    assert trades["payout"].tolist() == approx([0.6, 0.7])


def test_a_market_is_entered_again_once_nothing_is_held_in_it():
    trades = traded(history([0.4, 0.4, 0.5, 0.4, 0.5]), entry="flat", take_profit=0.25).trades
    assert trades["entry_time"].dt.hour.tolist() == [0, 3]


def test_open_bets_count_in_the_equity_and_the_drawdown():
    assert traded(history(PATH)).equity == approx([1000, 1000, 1004, 990, 1010, 1060])
    assert traded(history(PATH, chance=0.1), stake=60).equity == approx([1000, 1000, 996, 1010, 990, 940])
    metrics = tt.backtest("column", history(PATH), policy={"stake": 40}, costs="free", holdout=0).metrics
    assert metrics["max_drawdown"] == approx(14 / 1004)


def test_a_bid_fills_only_when_the_market_trades_through_it_and_at_its_own_price():
    resting = {"bid_below": 0.05, "bid_for": "2h", "stake": 35, "min_edge": 0.5}
    table = history([0.4, 0.35, 0.35, 0.7], chance=[0.9, 0.5, 0.5, 0.7])
    touched = traded(table, **resting)
    assert touched.trades.empty and touched.equity[-1] == 1000
    assert touched.unmatched[["price", "stake", "status"]].values.tolist() == [[approx(0.35), 35, "lapsed"]]
    (trade,) = traded(table.assign(price=[0.4, 0.35, 0.2, 0.7]), **resting).trades.itertuples()
    assert (trade.fill, trade.pnl, trade.entry_time.hour) == (approx(0.35), approx(65), 2)
    assert traded(
        table.assign(price=[0.4, 0.4, 0.4, 0.2], feature_p=[0.9, 0.4, 0.4, 0.2]), **resting
    ).trades.empty
    part = traded(table.assign(price=[0.4, 0.3, 0.3, 0.7], ask_size=20), **resting)
    assert (part.trades["stake"].tolist(), part.unmatched["status"].tolist()) == (
        [approx(7)],
        ["part matched"],
    )


def test_a_bid_left_waiting_is_filled_if_its_side_loses():
    resting = {"bid_below": 0.05, "bid_for": "1d", "sides": "yes"}
    assert traded(history([0.4, 0.4], won=0), **resting).equity[-1] == 960
    assert traded(history([0.4, 0.4], won=1), **resting).equity[-1] == 1000
    assert traded(history([0.4, 0.4], won=0, close_time="2026-06-01 01:10"), **resting).equity[-1] == 1000


@pytest.mark.parametrize(
    ("costs", "fee"),
    [
        ({"fee_curve": "polymarket"}, 0),
        ({"fee_curve": "kalshi"}, 0.42),
        ({"fee_curve": "kalshi", "maker_rate": 0}, 0),
        ({"fee_bps": 100}, 0.4),
        ({"fee_bps": 100, "maker_bps": 25}, 0.1),
    ],
)
def test_a_resting_bid_pays_the_makers_fee(costs, fee):
    assert traded(history([0.45, 0.3]), costs, bid_below=0.05).trades["fees"].tolist() == [approx(fee)]


def test_trading_needs_price_histories():
    with pytest.raises(tt.NotSupported, match=r"policy.stop_loss .* one quote a bin"):
        traded(history([0.4]), stop_loss=0.1)


BUSY = {"min_edge": 0.02, "entry": "flat", "take_profit": 0.3, "stop_loss": 0.3, "exit_edge": 0.05}


@pytest.mark.parametrize(
    "more", [{"kelly": 0.5}, {"bid_below": 0.02, "bid_for": "2d", "max_market_stake": 70}]
)
def test_money_is_conserved_and_later_quotes_change_no_earlier_order(more):
    random = np.random.default_rng(0)
    policy = BUSY | {"selection": "all", "stake": 50} | more
    costs = {"fee_bps": 50, "fee_curve": "kalshi", "commission": 0.05}
    strategy, data = ready(fair_panel(random, even(random, 80), quotes=7), costs=costs, policy=policy)
    ledger = betting(strategy, data, {}).ledger()
    trades = ledger.trades
    assert {"take_profit", "stop_loss", "forecast", "settled"} <= {*trades["exit_reason"]}
    made = trades["shares"] * trades["payout"] - trades["stake"] - trades["fees"]
    assert made.sum() == approx(ledger.equity[-1] - 1000) == trades["pnl"].sum()
    assert all(leak_check(strategy, data, [{}], seed=seed).clean for seed in range(3))


@pytest.mark.parametrize("policy", [{"take_profit": 0.05}, {"stop_loss": 0.1}, {"max_hold": "1d"}])
def test_the_null_spreads_as_fair_markets_do(policy):
    def score(seed):
        random = np.random.default_rng(seed)
        panel = fair_panel(random, even(random, 80), quotes=8)
        run = betting(*ready(panel, costs="free", policy={"min_edge": 0.02} | policy), {})
        return run.bets.pnl.sum() / 1000 / np.std([*islice(chance_timing(run, 0), 200)])

    scores = [score(seed) for seed in range(25)]
    assert abs(np.mean(scores)) < 0.5 and 0.5 < np.std(scores) < 1.3


def test_paper_trading_tells_the_broker_to_bid_and_then_to_sell():
    def day(number, prices, **columns):
        table = history(prices, **columns).assign(market=f"m{number}")
        return table.assign(**{name: table[name] + pd.Timedelta(days=number) for name in ("time", "settled")})

    prices, early = [0.45, 0.3, 0.6, 0.7], [day(number, [0.45, 0.3, 0.6]) for number in range(2)]
    pd.concat(early).to_csv("panel.csv", index=False)
    policy = {"min_edge": 0.1, "stake": 40, "bid_below": 0.05, "take_profit": 0.25}
    tt.tune("column", "panel.csv", policy=policy, costs="free", holdout=0, audit=False, out="run", workers=1)
    told = []
    for count in range(1, 5):
        pd.concat([*early, day(2, prices[:count], won=np.nan)]).to_csv("panel.csv", index=False)
        orders = tt.record_trades("run", max_age="none").decisions
        told.append([(each["action"], round(each["price"], 9), round(each["shares"], 9)) for each in orders])
    assert told == [[("bid", 0.4, 100)], [], [("sell", 0.6, 100)], []]
    assert tt.settle("run").trades["pnl"].tolist() == [approx(20)]
