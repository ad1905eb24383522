import numpy as np
import pandas as pd
import pytest

import truetune as tt
from tests.making import ready, table, walk
from truetune.core.clock import Window
from truetune.venues.options.builtins import BUILTINS

FLAT = {"skew": 0, "reversion": 0}
ONE_LOT = {"lot": 1, "risk": 0.01}


def backtest(data, enter, params=None, **settings):
    """The bars start on Monday, 6 January 2020."""
    setup = ready(enter, data, venue="options", space=params or {}, **{"options": FLAT} | settings)
    return setup.strategy.backtest(
        setup.data, [setup.strategy.space.untuned], Window(0, len(setup.data.times))
    )


def once(*legs, days=7, **more):
    return lambda bars: tt.Order(list(legs), days, when=np.arange(len(bars)) == 0, **more)


def test_a_call_fills_at_the_next_close_and_pays_its_value_at_expiry():
    bars = table([90, (95, 100, 95, 100), *[102] * 7, 105, 120], iv=20.0)
    trade = backtest(bars, once(tt.Leg("call")), account={"lot": 1, "risk": 0.002}).trades.iloc[0]
    assert (trade.legs, trade.contracts, trade.exit_reason) == ("+1 call 100", 1, "expiry")
    assert [str(each.date()) for each in (trade.entry_time, trade.exit_time)] == ["2020-01-07", "2020-01-17"]
    assert trade.entry_price == pytest.approx(
        tt.black_scholes("call", 100, 100, 8 * 7 / 5 / 365.25, 0.2).price
    )
    assert trade.pnl + trade.at_risk == pytest.approx(500)


def test_buying_and_selling_at_once_loses_the_spread_and_commissions():
    settings = {"account": {"lot": 1, "risk": 0.002}, "costs": {"half_spread": 0.1}}
    assert backtest(table([100, 100], iv=20.0), once(tt.Leg("call")), **settings).pnl.sum() == pytest.approx(
        -20
    )
    settings["costs"]["per_contract"] = 0.65
    assert backtest(table([100, 100], iv=20.0), once(tt.Leg("call")), **settings).pnl.sum() == pytest.approx(
        -21.3
    )


def test_a_credit_spread_keeps_its_credit_and_risks_its_width_less_that():
    spread = once(tt.Leg("put", 0.45, -1), tt.Leg("put", 0.2), days=28)
    trade = backtest(table([100] * 30, iv=35.0), spread, account={"lot": 1, "risk": 0.006}).trades.iloc[0]
    sold, bought = (float(leg.split()[-1]) for leg in trade.legs.split(", "))
    prices = tt.black_scholes("put", 100, [sold, bought], 23 * 7 / 5 / 365.25, 0.35)
    assert prices.delta == pytest.approx([-0.45, -0.2], abs=0.02)
    assert (trade.contracts, trade.pnl) == (1, pytest.approx(100 * (prices.price[0] - prices.price[1])))
    assert trade.at_risk == pytest.approx(100 * (sold - bought) - trade.pnl)


@pytest.mark.parametrize(
    ("legs", "settings"),
    [
        ((tt.Leg("call", 0.5), tt.Leg("call", 0.01, -1)), {"costs": {"half_spread": 0.1}}),
        ((tt.Leg("put", 0.5, -1), tt.Leg("put", 0.49)), {}),
        ((tt.Leg("put", 0.5, -1),), {"account": ONE_LOT}),
    ],
    ids=["no bid", "one strike", "under a lot"],
)
def test_an_order_fills_whole_or_is_reported(legs, settings):
    ledger = backtest(table([100] * 12, iv=20.0), once(*legs), **settings)
    assert not len(ledger.trades)
    assert "1 order(s) did not fill" in ledger.notes[0]


def test_strikes_and_spot_share_one_split_basis():
    plain = table([100.0, 100, 101, 103, 104, 102, 106, 107, 106, 108, 108, 108], iv=20.0)
    split = plain.assign(adj_close=plain["close"] / 2)
    split.iloc[4:, :4] /= 2
    ledgers = [backtest(each, once(tt.Leg("call")), costs={"per_contract": 1}) for each in (plain, split)]
    assert ledgers[1].trades.legs[0] == "+1 call 100"
    assert ledgers[1].equity == pytest.approx(ledgers[0].equity)


def test_an_expiry_on_a_holiday_settles_at_the_close_before():
    bars = table([100] * 8 + [103, 0, 120, 120], iv=20.0).drop(pd.Timestamp("2020-01-17"))
    assert backtest(bars, once(tt.Leg("call"))).trades.exit_price[0] == pytest.approx(3)


def test_an_expiry_in_a_hole_in_the_bars_hands_a_seller_no_time_value():
    bars = table([100] * 14, iv=20.0)
    sold = backtest(bars.drop(bars.index[3:11]), once(tt.Leg("put", 0.5, -1))).trades.iloc[0]
    assert sold.exit_reason == "expiry" and sold.exit_price < 0.8 * sold.entry_price < 0


def test_a_fall_to_nothing_is_paid_and_a_change_of_unit_is_not():
    sold = backtest(table([100, 100, 100, 100, 0], iv=20.0), once(tt.Leg("put", 0.5, -1)))
    assert sold.trades.return_on_risk[0] == pytest.approx(-1)
    jumped = backtest(table([100, 100, 101, 100, *[10_000] * 8], iv=20.0), once(tt.Leg("call"))).trades
    assert jumped.exit_reason[0] == "expiry"
    assert jumped.pnl[0] < 0


def test_a_ruined_account_stops():
    ledger = backtest(table([100] * 80, iv=20.0), "call", {"days": 7}, account={"risk": 0.4})
    assert (ledger.figures["ruined"], ledger.equity[-1] <= 0) == (1, True)
    assert len(ledger.trades) == 3
    assert ledger.trades.pnl.sum() == pytest.approx(ledger.pnl.sum())


def literal(close, iv, dates, wanted, rule):
    """A sold 30-delta put, a day at a time, with the public pricer."""
    equity, cash, held, leaving = [], 0.0, None, False
    for day, date in enumerate(dates):

        def quote(strike, expiry, day=day, date=date):
            years = np.busday_count(date.date(), expiry.date()) * 7 / 5 / 365.25
            return tt.black_scholes("put", close[day], strike, years, iv[day], 0.03, 0.01)

        if held:
            strike, expiry, shares, credit = held
            mid = quote(strike, expiry).price
            if leaving or date == expiry or day == len(dates) - 1:
                cash -= shares * (mid + 0.01 * (mid > 0) if date == expiry else mid * 1.02 + 0.02)
                held, leaving = None, False
        elif day and wanted[day - 1]:
            expiry = pd.offsets.Week(weekday=4).rollforward(date + pd.Timedelta(days=20))
            strikes = np.arange(50.0, 200)
            strike = strikes[np.abs(quote(strikes, expiry).delta * np.exp(0.01 * 0.06) + 0.3).argmin()]
            mid = quote(strike, expiry).price
            credit = mid * 0.98 - 0.02
            shares = 2000 / (strike - credit)
            held, cash = (strike, expiry, shares, credit), cash + shares * credit
        if held:
            leaving = rule((credit - mid) / credit)
        equity.append(cash - (shares * mid if held else 0))
    return 100_000 + np.array(equity)


def own_exit(trade, loss=1.0):
    return trade.gain <= -loss or trade.gain >= 0.6


@pytest.mark.parametrize("own", [False, True], ids=["built-in exits", "a user's exit"])
def test_the_simulator_agrees_with_a_literal_one(own):
    random = np.random.default_rng(1)
    bars = walk(300, 2).assign(iv=random.uniform(0.15, 0.25, 300))
    wanted = (random.random(300) < 0.3) & (np.arange(300) < 290)

    @tt.option_strategy(exit=own_exit if own else None)
    def enter(bars):
        return tt.Order([tt.Leg("put", 0.3, -1)], 20, when=wanted)

    ledger = backtest(
        bars,
        enter,
        {"loss": 1.5} if own else {"stop_loss": 1.5, "take_profit": 0.6},
        options=FLAT | {"rate": 0.03, "dividend": 0.01, "strike_step": 1},
        costs={"slippage_bps": 200, "half_spread": 0.01, "per_contract": 1},
    )
    expected = literal(
        bars["close"].to_numpy(),
        bars["iv"].to_numpy(),
        bars.index,
        wanted,
        lambda gain: not -1.5 < gain < 0.6,
    )
    assert len(ledger.trades) > 15
    assert ledger.equity[1:] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("name", BUILTINS)
def test_money_is_conserved_and_later_data_changes_no_earlier_trade(name):
    data = {
        symbol: walk(400, seed).assign(iv=18.0 + np.sin(np.arange(400))) for seed, symbol in enumerate("AB")
    }
    data["B"] = data["B"].iloc[30:350]
    exits = {"take_profit": 0.5, "stop_loss": 1.0, "exit_days": 5, "max_bars": 18, "above": 0.3}
    settings = {"options": {"signal": "rsi", "rank": 60}, "costs": None}
    whole = backtest(data, name, exits, **settings)
    early = backtest(
        {symbol: each.loc[:"2010-11-10"] for symbol, each in data.items()}, name, exits, **settings
    )
    assert whole.trades.pnl.sum() == pytest.approx(whole.pnl.sum())
    assert early.equity[:-1] == pytest.approx(whole.equity[: len(early.equity) - 1])
    assert len(set(whole.trades.exit_reason)) > 1
    assert (
        whole.trades.groupby("instrument")
        .apply(lambda own: (own.entry_time > own.exit_time.shift()).sum() + 1 == len(own))
        .all()
    )


def test_each_exit_bites_and_the_first_order_that_holds_is_placed():
    bars, rows = table([100] * 40, iv=20.0), np.arange(40)
    for exits, leave, reason, row in (
        ({"max_bars": 3}, False, "max_bars", 4),
        ({"exit_days": 24}, False, "exit_days", 7),
        ({}, rows == 5, "signal", 6),
    ):
        trade = backtest(bars, once(tt.Leg("call"), days=28, leave=leave), exits).trades.iloc[0]
        assert (trade.exit_reason, trade.exit_time) == (reason, bars.index[row])
    either = [tt.Order([tt.Leg("call")], 1, when=rows == 0), tt.Order([tt.Leg("put")], 1, when=rows < 5)]
    assert list(backtest(bars, lambda bars: either).trades.legs) == ["+1 call 100", "+1 put 100"]


def test_the_smile_and_the_return_to_usual_volatility_move_prices():
    def premium(days=28, iv=20.0, **options):
        enter = lambda bars: tt.Order([tt.Leg("put", 0.5)], days, when=np.arange(60) == 50)  # noqa: E731
        return backtest(
            table([100] * 60, iv=iv), enter, options=options | {"strike_step": 100}
        ).trades.entry_price[0]

    assert premium() == pytest.approx(0.86 * premium(skew=0), rel=0.005)
    assert premium(iv_at_the_money=True) == pytest.approx(premium(skew=0))
    spike = np.where(np.arange(60) < 50, 20.0, 60.0)
    assert premium(180, spike) < 0.75 * premium(180, spike, reversion=0)


def test_bad_input_names_its_cause():
    bars = walk(100).assign(iv=20.0)
    broken = tt.option_strategy(exit=lambda trade: trade.gian > 1)(once(tt.Leg("call")))
    for message, (data, enter, settings) in {
        "cannot compile the exit": (bars, broken, {}),
        "must return an Order": (bars, lambda bars: bars.close > 0, {}),
        "between 0 and 1": (bars, "put", {"params": {"delta": 30}}),
        "daily bars": (walk(100, freq="h").assign(iv=20.0), "put", {}),
        "unknown column 'vix'": (bars, "put", {"options": {"iv": "vix"}}),
        "whose index": ({"A": bars, "B": bars}, "put", {"options": {"iv": "VIX.csv"}}),
        "unknown symbol 'Q'": ({"A": bars}, "put", {"options": {"skew": {"Q": 0.1}}}),
        "leave none to trade": (walk(100), "put", {}),
        "set options.signal": (bars, "put", {"params": {"above": 0.5}}),
        "does not apply to options": (bars, "put", {"costs": {"borrow_rate": 0.02}}),
        "hold its dividends already": (
            bars.assign(adj_close=bars["close"] * np.where(np.arange(100) < 50, 0.99, 1)),
            "put",
            {"options": {"dividend": 0.02}},
        ),
    }.items():
        with pytest.raises(tt.InputError, match=message):
            backtest(data, enter, **settings)


def test_cash_that_is_not_paid_out_earns_interest_and_the_twin_earns_it_too():
    bars, settings = table([100] * 12, iv=20.0), {"options": FLAT | {"rate": 0}, "account": {"risk": 0.5}}
    idle, earning = (backtest(bars, once(tt.Leg("call")), risk_free=rate, **settings) for rate in (0, 0.05))
    rate = 1.05 ** (1 / earning.periods_per_year) - 1
    assert earning.pnl - idle.pnl == pytest.approx(
        rate * np.array([100_000] * 2 + [50_000] * 8 + [100_000] * 2)
    )
    assert earning.returns - earning.twin_returns == pytest.approx(idle.returns - idle.twin_returns)


def test_options_are_priced_at_the_risk_free_rate_unless_they_have_their_own():
    def premium(**settings):
        return backtest(table([100] * 12, iv=20.0), once(tt.Leg("call")), **settings).trades.entry_price[0]

    assert premium(risk_free=0.05) == premium(options=FLAT | {"rate": 0.05}) > premium()
