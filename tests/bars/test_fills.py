"""Locked bars, levels reached to the last digit, resized trades, idle cash and dearer trading."""

import numpy as np
import pytest
from pytest import approx

import truetune as tt
from tests.making import table, trade, walk
from truetune.core.metrics import measure

USUAL = [(100, 101, 99, 100)] * 8


def from_bar(first, count, side=1):
    return side * (np.arange(count) >= first)


@pytest.mark.parametrize(("side", "entry"), [(1, 125), (-1, 110)])
@pytest.mark.parametrize("volume", [1000.0, np.nan])
def test_only_a_seller_is_filled_at_the_upper_limit(side, entry, volume):
    bars = table([*USUAL, 110, 121, (125, 126, 120, 122), (122, 123, 121, 122)], volume=volume)
    ledger = trade(bars, from_bar(7, 12, side))
    assert ledger.trades.entry_price.tolist() == [entry]
    assert any("locked at its price limit" in note for note in ledger.notes) == (side == 1)


@pytest.mark.parametrize("exits", [{"stop_loss": 0.05}, {"trailing_stop": 0.05}, {"max_bars": 7}, {}])
@pytest.mark.parametrize("beside", [False, True])
def test_a_holder_is_trapped_at_the_lower_limit_and_sells_at_the_next_real_open(exits, beside):
    bars = table([*USUAL, 90, 81, (97, 99, 96, 98), *USUAL])
    targets = np.ones(19) if exits else 1.0 - from_bar(7, 19)
    ledger = trade(*(({"A": bars, "B": bars}, {"A": targets}) if beside else (bars, targets)), exits)
    assert ledger.trades[["exit_price", "exit_reason"]].values.tolist() == [[97, next(iter(exits), "signal")]]
    assert ledger.equity.min() == approx(81_000)


def test_minute_bars_stay_locked_for_the_rest_of_the_day():
    rows = [*USUAL, (100, 110, 100, 110), 110, 110, (112, 113, 111, 112), (112, 113, 111, 112)]
    bars = table(rows, start="2020-01-06 23:52", freq="min")
    assert trade(bars, from_bar(8, 13)).trades.entry_price.tolist() == [112]


def test_flat_bars_of_a_thin_market_are_not_locks():
    bars = table([*[100, (100, 101, 99, 100)] * 6, 105, 100])
    assert trade(bars, from_bar(11, 14)).trades.entry_price.tolist() == [105]


@pytest.mark.parametrize("precision", [np.float64, np.float32])
@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("name", ["take_profit", "stop_loss"])
def test_a_level_is_reached_by_its_own_price_and_not_by_a_tick_less(name, side, precision):
    for entry, percent in [(100, 10), (100, 7), (30.3, 10), (1.1, 10), (70.1, 30), (57, 3)]:
        away = side if name == "take_profit" else -side
        level = round(entry * (1 + away * percent / 100), 2)
        for price, reason in [(level, name), (level - away * 0.001, "end")]:
            rows = [*[entry] * 4, (entry, max(entry, price), min(entry, price), entry), entry, entry]
            bars = table(rows).astype(precision).astype(float)
            assert trade(bars, [side] * 7, {name: percent / 100}).trades.exit_reason.tolist() == [reason]


def resizing(seed, count=200):
    random = np.random.default_rng(seed)
    return np.repeat(random.choice([-1, -0.4, 0, 0, 0.3, 0.6, 1], count), 4)[:count]


@pytest.mark.parametrize("seed", range(4))
def test_the_prices_of_every_trade_give_its_profit(seed):
    trades = trade(walk(200, seed), resizing(seed), {"stop_loss": 0.02}, costs={"slippage_bps": 9}).trades
    moves = (trades.exit_price - trades.entry_price) * np.where(trades.side == "long", 1, -1)
    assert (trades.units * moves).tolist() == approx(trades.pnl.tolist())


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("cost", "step"), [("fee_bps", 7), ("slippage_bps", 7), ("borrow_rate", 0.03)])
def test_a_higher_cost_never_raises_a_fixed_picks_profit(cost, step, seed):
    bars, exits = (
        walk(200, seed),
        [{}, {"stop_loss": 0.01, "take_profit": 0.015}, {"trailing_stop": 0.01}][seed % 3],
    )
    if cost == "slippage_bps":  # it moves the entry price, and with it the exits: those would be other trades
        exits = {"max_bars": seed}

    def profit(costs):
        result = tt.backtest(lambda bars: resizing(seed), bars, space=exits, costs=costs, holdout=0, warmup=0)
        return result.metrics["total_pnl"]

    usual = {"fee_bps": 5, "slippage_bps": 5, "borrow_rate": 0.02}[cost]
    profits = [profit(each) for each in ({}, *({cost: usual + step * times} for times in (1, 2, 3)))]
    assert (np.diff(profits) < 0).all(), profits


def test_idle_cash_earns_the_risk_free_rate_unless_the_account_has_its_own():
    bars, targets = table([100] * 100), 0.25 * from_bar(49, 100)
    ledger = trade(bars, targets, risk_free=0.05)
    growth = 1.05 ** (50 / ledger.periods_per_year)
    assert ledger.equity[-1] == approx(100_000 * growth * (0.25 + 0.75 * growth))
    assert ledger.figures["interest"] == approx(ledger.equity[-1] - 100_000)
    assert trade(bars, targets, risk_free=0.05, account={"cash_rate": 0}).equity[-1] == 100_000


def test_a_short_sale_adds_no_cash_that_earns():
    ledger = trade(table([100] * 100), [-1] * 100, risk_free=0.05)
    assert ledger.equity[-1] == approx(100_000 * 1.05 ** (100 / ledger.periods_per_year))


def test_cash_is_never_borrowed_for_less_than_it_earns():
    levered = {"account": {"max_leverage": 2}, "risk_free": 0.05, "costs": {"borrow_rate": 0.02}}
    ledger = trade(table([100] * 262), [2] * 262, **levered)
    assert ledger.figures["costs"] == approx(5000, rel=0.03)


@pytest.mark.parametrize("seed", range(4))
def test_interest_is_no_edge_and_no_trades_profit(seed):
    bars, targets = walk(200, seed), resizing(seed) / 50
    settings = {"costs": {"borrow_rate": 0.02 * (seed % 2)}, "start": 3}
    idle, earning = trade(bars, targets, **settings), trade(bars, targets, risk_free=0.08, **settings)
    before, after = measure(idle), measure(earning, 0.08)
    assert after["timing"] == approx(before["timing"], abs=1e-5)
    assert after["calmar"] <= before["calmar"] + 0.1
    assert after["mean_pnl"] == approx(earning.trades.pnl.mean())
    assert earning.twin_returns.sum() == approx(after["twin_return"])
    assert earning.bets == approx(idle.bets, rel=0.1, abs=1)
    beside = trade({"A": bars, "B": bars}, {"A": targets}, risk_free=0.08, **settings)
    assert beside.equity == approx(earning.equity, rel=1e-12)
    assert beside.figures == approx(earning.figures)


def test_bars_that_carry_funding_pay_it_or_ask():
    def paid(rates, **costs):
        bars = table([100] * 12, freq="4h", funding_rate=rates)
        result = tt.backtest(lambda bars: 1, bars, costs={"fee_bps": 0, "slippage_bps": 0} | costs, holdout=0)
        return result.metrics["costs"]

    assert paid([0.001, np.nan] * 6) == paid([0.001, 0] * 6) == approx(500, rel=0.01)
    assert paid(0.001, funding="none") == 0
    with pytest.raises(tt.DataError, match=r'costs\.funding = "funding_rate" if each is one payment'):
        paid(0.001)
