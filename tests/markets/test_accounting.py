import math

import numpy as np
import pandas as pd
import pytest

from benchmarks._panels import even, fair_panel
from tests.markets.panels import FREE, bet, betting, ready
from truetune.core.clock import Window, parse_time
from truetune.core.costs import CostModel
from truetune.venues.markets.fees import curve_rates


def only(ledger):
    (trade,) = ledger.trades.itertuples()
    assert trade.pnl == pytest.approx(ledger.equity[-1] - ledger.equity[0])
    return trade


def test_no_costs_one_less_the_bid():
    quote = {"bid": 0.40, "ask": 0.46, "won": "0"}
    trade = only(bet(quote | {"feature_p": 0.2}))
    assert (trade.side, trade.fill, trade.pnl) == ("no", pytest.approx(0.6), pytest.approx(1 / 0.6 - 1))
    assert only(bet(quote)).fill == 0.46
    assert bet(quote | {"feature_p": 0.43}).trades.empty
    assert only(bet({"price": 0.43, "feature_p": 0.2})).fill == pytest.approx(0.57)


@pytest.mark.parametrize(
    "quote",
    [
        {"bid": 0.0, "ask": 0.0, "price": 0.3},
        {"bid": 0.0, "ask": 0.3, "feature_p": 0.0},
        {"bid": 1.0, "ask": 1.0, "price": 0.9, "feature_p": 0.1},
        {"price": 0.0},
        {"price": 1.0, "feature_p": 0.1},
        {"bid": 0.6, "ask": 0.4},
        {"bid": 0.3, "ask": 0.4, "ask_size": 0},
        {"price": 0.3, "feature_p": np.nan},
    ],
)
def test_nothing_is_bought_without_an_offer_and_a_forecast(quote):
    assert bet(quote, {"market": "other", "price": 0.9}, min_edge=0.01).trades.empty


def test_a_study_does_not_let_long_shots_pay_a_thousand_times():
    assert only(bet({"price": 0.001})).pnl == pytest.approx(999)
    usual = {"half_spread": None, "price_floor": None}
    assert only(bet({"price": 0.001}, costs=usual)).pnl == pytest.approx(49)
    assert only(bet({"price": 0.3}, costs=usual)).fill == pytest.approx(0.31)
    assert only(bet({"bid": 0.001, "ask": 0.002}, costs=usual)).fill == 0.002


def test_the_flat_fee_is_on_the_stake_and_the_edge_pays_its_whole_rate():
    trade = only(bet({"price": 0.25}, costs={"fee_bps": 100, "slippage_bps": 400}, stake=13))
    assert (trade.fill, trade.shares, trade.fees) == pytest.approx((0.26, 50, 0.13))
    assert (trade.edge, trade.pnl) == pytest.approx((0.9 - 0.26 - 0.01, 50 - 13 - 0.13))


@pytest.mark.parametrize(
    ("costs", "price", "contracts", "fee"),
    [
        ({"fee_curve": "polymarket"}, 0.13, 25, 0.141375),
        ({"fee_curve": "polymarket", "fee_rate": 0}, 0.13, 25, 0),
        ({"fee_curve": "Kalshi"}, 0.5, 1, 0.02),
        ({"fee_curve": "kalshi", "fee_rounding": 0.0001}, 0.13, 1, 0.008),
        ({"fee_curve": "kalshi"}, 0.5, 100, 1.75),
    ],
)
def test_fee_curves(costs, price, contracts, fee):
    trade = only(bet({"price": price}, costs=costs, stake=price * contracts))
    assert (trade.fees, trade.pnl) == pytest.approx((fee, contracts * (1 - price) - fee), abs=1e-12)


def test_fee_rates_vary_by_date_and_by_market():
    times = np.array([parse_time(t) for t in ("2026-03-29", "2026-11-20T23:59", "2026-11-21")])
    rates = {"weather": [0, 0.05, 0.01], "finance": [0.04, 0.04, 0.05], "crypto": [0.07, 0.07, 0.01]}
    for category, expected in rates.items():
        assert (
            curve_rates(CostModel(fee_curve="polymarket", fee_category=category), times).tolist() == expected
        )
    trade = only(bet({"price": 0.5, "fee_rate": 0.02}, costs={"fee_curve": "polymarket"}, stake=50))
    assert (trade.fees, trade.edge) == pytest.approx((0.5, 0.4 - 0.005))


@pytest.mark.parametrize(
    ("won", "pnl", "outcome", "closed"),
    [("0.5", 2, "split", 1), ("50-50", 2, "split", 1), ("Cancelled", 0, "void", 0), ("", 0, "open", 0)],
)
def test_not_every_market_ends_at_0_or_1(won, pnl, outcome, closed):
    ledger = bet({"price": 0.3, "won": won}, stake=3)
    assert (only(ledger).pnl, only(ledger).outcome) == (pytest.approx(pnl), outcome)
    assert ledger.figures["trades"] == len(ledger.bets) == closed


def test_a_void_market_refunds_its_fee():
    assert only(bet({"price": 0.3, "won": "void"}, costs={"fee_bps": 100})).pnl == 0


def test_a_dead_heat_pays_a_share_of_the_stake_at_full_odds():
    rivals = [
        {"bin": "b", "price": 0.5, "feature_p": 0.5},
        {"bin": "c", "price": 0.3, "feature_p": 0.3, "won": "0"},
    ]
    assert only(bet({"price": 0.2}, *rivals, stake=10)).pnl == pytest.approx(5 * 5 - 10)


def test_commission_is_on_the_markets_net_winnings():
    for won in "01":  # back 20 at 5.0, then lay 25 at 4.0, which risks 75
        back = {"price": 0.2, "won": won, "ask_size": 100}
        lay = {"time": "2026-06-02", "price": 0.25, "feature_p": 0.0, "won": won, "bid_size": 100}
        ledger = bet(back, lay, costs={"commission": 0.05}, entry="every", stake=500)
        assert ledger.trades["stake"].tolist() == pytest.approx([20, 75])
        assert ledger.bets.tolist() == pytest.approx([4.75])
    assert only(bet({"price": 0.2, "won": "0"}, costs={"commission": 0.05})).pnl == -1


def test_depth_caps_the_stake_where_no_size_is_shown():
    assert only(bet({"price": 0.2}, costs={"depth": 7}, stake=50)).stake == 7


def test_kelly_stakes():
    quote = {"price": 0.45, "feature_p": 0.6}
    assert only(bet(quote, kelly=1)).stake == pytest.approx(272.727, abs=1e-3)
    assert only(bet({"price": 0.5, "feature_p": 0.4}, kelly=0.5)).stake == pytest.approx(100)
    assert bet({"price": 0.7, "feature_p": 0.6}, kelly=1, selection="top_prob").trades.empty


def test_stakes_stay_within_the_cash_that_open_bets_leave():
    first = [{"market": name, "price": 0.5, "settled": "2026-06-02"} for name in "ab"]
    later = [{"market": f"day {day}", "price": 0.5, "time": f"2026-06-0{day}"} for day in (2, 3)]
    ledger = bet(*first, *later, stake=80, bankroll=100)
    assert dict(zip(ledger.trades["instrument"], ledger.trades["stake"], strict=True)) == {
        "a": 50,
        "b": 50,
        "day 3": 80,
    }
    assert "3 stakes were cut" in ledger.notes[0]


def test_a_ruined_bankroll_stops():
    ledger = bet(
        {"price": 0.5, "won": "0"}, {"market": "next", "time": "2026-06-02", "price": 0.01}, stake=995
    )
    assert (ledger.equity[-1], ledger.figures["ruined"]) == (5, 1)


def test_a_market_is_entered_once_when_it_first_qualifies():
    quotes = [{"time": f"2026-06-0{day}", "price": price} for day, price in ((1, 0.8), (2, 0.6), (3, 0.3))]
    assert only(bet(*quotes, min_edge=0.3)).fill == 0.6  # 0.9 - 0.6 is 0.3 only to within rounding
    assert len(bet(*quotes, min_edge=0.3, entry="every").trades) == 2


def test_equal_edges_go_to_the_likelier_side():
    bins = [{"price": 0.5, "feature_p": 0.6}, {"bin": "b", "price": 0.3, "feature_p": 0.2, "won": "0"}]
    assert only(bet(*bins))[2:4] == ("b", "no")
    assert only(bet(*bins, sides="yes"))[2:4] == ("a", "yes")


def test_a_bet_open_at_the_end_of_a_window_is_valued_there():
    quotes = pd.DataFrame(
        {"market": [*"abccc"], "time": pd.date_range("2026-03-01", periods=5), "won": [0, 1, 1, 1, 1]}
    ).assign(price=[0.5, 0.5, 0.4, 0.3, 0.99], feature_p=0.9)
    strategy, data = ready(quotes, min_train_rows=1, costs=FREE, policy={"min_edge": 0.1})
    for seen in (data, data.up_to(4)):
        ledger = strategy.backtest(seen, [{}], Window(2, 4))
        assert (only(ledger).pnl, only(ledger).outcome, ledger.figures["worst_case"]) == (
            pytest.approx(-0.25),
            "open",
            -1,
        )
    assert only(strategy.backtest(data, [{}], Window(2, 5))).pnl == pytest.approx(1.5)


def literal_profit(panel, first, min_edge, fee, slippage, stake):
    """The live rule under Kalshi's fees, a row at a time."""
    profits = {}
    for (_, market), bins in panel[panel["decision_date"] >= first].groupby(["decision_date", "market_id"]):
        offers = []
        for row in bins.itertuples():
            won = row.outcome_label == row.winning_label
            sides = (
                (row.feature_view, row.market_price, won),
                (1 - row.feature_view, 1 - row.market_price, not won),
            )
            for chance, price, pays in sides:
                if (fill := price * (1 + slippage)) < 1:
                    offers.append((chance - fill - fee - 0.07 * fill * (1 - fill), fill, pays))
        edge, fill, pays = max(offers)
        if edge >= min_edge and market not in profits:
            profits[market] = (
                stake / fill * pays - stake * (1 + fee) - math.ceil(7 * stake * (1 - fill)) / 100
            )
    return sum(profits.values()), len(profits)


@pytest.mark.parametrize("seed", range(3))
def test_the_kernel_agrees_with_a_literal_backtest(seed):
    random = np.random.default_rng(seed)
    panel = fair_panel(random, even(random, 120), quotes=3)
    costs = FREE | {"fee_bps": 20, "slippage_bps": 150, "fee_curve": "kalshi"}
    strategy, data = ready(panel, min_train_rows=50, costs=costs, policy={"min_edge": 0.08, "stake": 7})
    ledger = betting(strategy, data, {}).ledger()
    profit, trades = literal_profit(panel, pd.Timestamp(ledger.times[0]), 0.08, 0.002, 0.015, 7)
    assert (ledger.equity[-1] - 1000, ledger.figures["trades"]) == (pytest.approx(profit), trades)


@pytest.mark.parametrize("seed", range(4))
def test_money_is_conserved_and_never_borrowed(seed):
    random = np.random.default_rng(seed)
    panel = fair_panel(random, even(random, 150), quotes=4, planted=0.5)
    costs = {"fee_bps": 50, "fee_curve": "kalshi", "commission": 0.05}
    policy = {"min_edge": 0.01, "kelly": 0.3, "entry": "every"}
    strategy, data = ready(panel, min_train_rows=50, costs=costs, policy=policy)
    ledger = betting(strategy, data, {}).ledger()
    trades = ledger.trades
    assert ledger.figures["cut_stakes"] > 0
    assert (trades["shares"] * trades["payout"] - trades["stake"] - trades["fees"]).sum() == pytest.approx(
        ledger.pnl.sum()
    )
    for time in ledger.times.view("M8[ns]"):
        wealth = 1000 + trades["pnl"][trades["exit_time"] < time].sum()
        assert (
            trades["stake"][(trades["entry_time"] <= time) & (trades["exit_time"] >= time)].sum()
            <= wealth + 1e-9
        )
    batch = strategy.run(data, [{}], Window(strategy.signal.first_period(data), len(data.times)))
    np.testing.assert_array_equal(batch.equity[0], ledger.equity)
