from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import truetune as tt
from tests.making import only, ready, table, trade, walk
from truetune.io.tables import Spelling
from truetune.venues.bars.rates import DatedRates
from truetune.venues.bars.stacked import is_pure

PLAIN = {"costs": "free", "holdout": 0, "warmup": 0}


@tt.strategy(universe=True)
def sixty_forty(universe):
    return {"A": 0.6, "B": 0.4}


def apart():
    return {"A": walk(500, 1, drift=0.003), "B": walk(500, 2, volatility=0.003)}


def weights(result):
    return result.positions.pivot(index="time", columns="instrument", values="weight").fillna(0)


@pytest.mark.parametrize(("calendar", "period"), [("D", "D"), ("W", "W"), ("ms", "M"), ("quarterly", "Q")])
def test_a_calendar_rebalances_at_the_first_open_of_each_period(calendar, period):
    bars = apart()
    result = tt.backtest(sixty_forty, bars, account={"rebalance": calendar}, **PLAIN)
    opens = pd.DataFrame({name: each.open for name, each in bars.items()})[1:]
    firsts = opens.groupby(opens.index.to_period(period)).head(1)
    ends = np.vstack([firsts[1:], [each.close.iloc[-1] for each in bars.values()]])
    assert 1 + result.metrics["total_return"] == approx(np.prod((ends / firsts) @ [0.6, 0.4]))
    assert set(result.fills.time[result.fills.reason == "rebalance"]) == set(firsts.index[1:])


def test_a_band_rebalances_after_each_close_beyond_it():
    result = tt.backtest(sixty_forty, apart(), account={"rebalance": 0.02}, **PLAIN)
    held = weights(result).A
    beyond = held.index[((held - 0.6).abs() > 0.02).shift(fill_value=False)]
    assert len(beyond) > 5
    assert set(result.fills.time[result.fills.reason == "rebalance"]) == set(beyond)
    assert not any("drifted" in note for note in result.notes)


def test_weights_that_are_left_to_drift_are_pointed_out():
    result = tt.backtest(sixty_forty, apart(), **PLAIN)
    (note,) = [note for note in result.notes if "drifted" in note]
    assert f"{weights(result).A.max():.0%}" in note or f"{weights(result).B.min():.0%}" in note
    assert "account.rebalance" in note


@pytest.mark.parametrize("fill", ["open", "close"])
def test_a_newcomer_gets_its_full_weight_from_the_holdings_that_outgrew_theirs(fill):
    bars = {
        name: table(prices)
        for name, prices in {"A": [10, 10, 12, 12, 12], "B": [10, 10, 12.5, 12.5, 12.5]}.items()
    }
    bars |= {"C": table([10, 10, 8, 8, 8]), "D": table([10] * 5)}
    third = np.full(5, 1 / 3)
    targets = {"A": third, "B": third, "C": third * [1, 1, 0, 0, 0], "D": third * [0, 0, 1, 1, 1]}
    held = trade(bars, targets, account={"fill": fill}).positions()
    assert held[held.time == held.time.max()].weight.tolist() == approx([1 / 3] * 3)


def literal_portfolio(bars, targets, borrow_rate):
    """Fractional targets on ample leverage, with every symbol looked at in every period."""
    times = sorted({time for each in bars.values() for time in each.index})
    cash, units, acted, marks, equity = 1e5, *(dict.fromkeys(bars, 0.0) for _ in range(3)), []
    for time in times:
        today = {name: each.loc[time] for name, each in bars.items() if time in each.index}
        marks |= {name: bar.open for name, bar in today.items()}
        worth = cash + sum(units[name] * marks[name] for name in bars)
        for name, bar in today.items():
            own = bars[name].index
            row = own.get_loc(time)
            wanted = targets[name][times.index(own[row - 1])] if row else 0
            if wanted != acted[name]:
                change, acted[name] = wanted * worth / bar.open - units[name], wanted
                cash, units[name] = cash - change * bar.open, units[name] + change
            marks[name] = bar.close
            cash += min(units[name], 0) * bar.close * borrow_rate * (time - own[row - 1]).days / 365.25
            if row == len(own) - 1:
                cash, units[name] = cash + units[name] * bar.close, 0
        equity.append(cash + sum(units[name] * marks[name] for name in bars))
    return equity


@pytest.mark.parametrize("count", [3, 13, 70])
def test_symbols_that_sleep_are_marked_as_a_literal_portfolio_marks_them(count):
    random, bars = np.random.default_rng(count), {}
    for at in range(count):
        whole = walk(60, at)
        part = whole[random.integers(10) : 60 - random.integers(10)]
        bars[f"S{at:02}"] = part.drop(part.index[[5, 6, 20]]) if at % 3 == 1 else part if at else whole
    targets = {name: np.repeat(random.choice([-0.5, 0, 0.4], 6), 10) / count for name in bars}
    ledger = trade(bars, targets, costs={"borrow_rate": 0.05}, account={"max_leverage": 5})
    assert ledger.equity[1:] == approx(literal_portfolio(bars, targets, 0.05), rel=1e-10)


def test_a_sleeping_short_can_ruin_a_portfolio_inside_a_bar():
    bars = {"A": table([100, 100, 100, (100, 230, 99, 100), 100, 100]), "B": table([50] * 6)}
    ledger = trade(bars, {"A": np.full(6, -0.9), "B": np.full(6, 0.1)}, read={"jumps": "real"})
    assert (ledger.figures["ruined"], ledger.equity[-1]) == (1, approx(-17_000))


def dip(bars, period=3, low=30):
    rsi = bars.rsi(period)
    return tt.hold((rsi < low) & (bars.close > tt.lag(bars.sma(20), 3)), rsi > 60)


def sized(bars, period=3, low=30):
    line, signal, _ = bars.ta("MACD", fastperiod=period)
    return np.where(line > signal, low / 100, -np.clip(bars.std(period, bars.returns(1)) * 20, 0, 1))


def laddered(bars, period=3, low=30):
    move, calm = bars.returns(period), np.where(bars.std(period) < bars.std(9), 1, 0.5)
    coarse = np.where(move > 0, (move * 9).astype(np.float32), 0.1) / 3
    whole = np.where(bars.rsi(period) < low, 3, move < 0) // 2
    return np.where(move > 0.01, calm, np.where(move < -0.01, -calm / 2, np.nan)) + np.where(whole, 0, coarse)


def ordered(bars, period=3, low=30):
    weekly = bars.slower("W", lambda longer: longer.returns(2))
    side = (weekly > 0).astype(int) - (bars.rsi(period) > 100 - low)
    return tt.orders(
        side, bars["close"] < bars.open, limit=bars.close - side * 0.2 * bars.atr(period), max_bars=4
    )


def peeks_at_its_ends(bars, period=3, low=30):
    return bars.close > bars.close[0]


def by_name(bars, period=3, low=30):
    return (bars.rsi(period) < low) & (bars.symbol != "B")


def summed(bars, period=3, low=30):
    return np.cumsum(bars.close > bars.open) % period == 0


def in_place(bars, period=3, low=30):
    first = second = bars.rsi(period) < low
    first |= bars.close > bars.open
    return second


@pytest.mark.parametrize(
    ("rule", "at_once"),
    [
        (dip, True),
        (sized, True),
        (laddered, True),
        (ordered, True),
        *((each, False) for each in (peeks_at_its_ends, by_name, summed, in_place)),
    ],
)
def test_one_call_for_all_symbols_decides_as_a_call_for_each_does(rule, at_once):
    bars = {name: walk(150 + 7 * at, at)[at * 5 :] for at, name in enumerate("ABC")}
    setup = ready(rule, bars)
    for params in (
        {"period": 3, "low": 30},
        {"period": 3, "low": 45},
        {"period": 4, "low": 30.000001234},
    ) * 2:
        together = setup.strategy.decisions(setup.data, [params]).frame()
        for name, own in bars.items():
            alone = ready(rule, {name: own})
            expected = alone.strategy.decisions(alone.data, [params]).value
            assert together.value[together.instrument.str[0] == name].tolist() == expected.tolist()
    assert setup.strategy.signal._has_stacked == at_once


def test_a_rule_with_effects_is_never_called_for_all_symbols_at_once():
    seen, calls = [], 0

    def counts(bars):
        nonlocal calls
        calls += 1

    rules = [
        counts,
        lambda bars: seen.append(bars),
        lambda bars: print(bars),
        lambda bars: np.random.default_rng().random(),
    ]
    assert not any(map(is_pure, rules))
    assert is_pure(lambda bars: dip(bars) & np.isfinite(bars.close))


@pytest.mark.parametrize("shape", [(0,), (7,), (8,), (203,), (29, 3)])
def test_hold_is_a_plain_latch(shape):
    enter, leave = np.random.default_rng(0).random((2, *shape)) < 0.15
    expected = pd.DataFrame(np.where(leave, 0, np.where(enter, 1, np.nan))).ffill().fillna(0)
    assert tt.hold(enter, leave).ravel().tolist() == expected.to_numpy(bool).ravel().tolist()


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("most_to_count", [2, 200])
def test_ranks_are_those_of_pandas(descending, most_to_count, monkeypatch):
    monkeypatch.setattr("truetune.venues.bars.indicators._MOST_TO_COUNT", most_to_count)
    universe = ready(
        "sma_cross", {name: walk(40, at)[at * 3 :] for at, name in enumerate("ABCDE")}
    ).data.universe
    values = universe.returns(2).round(2)
    values[20, :2], values[21, 2:4] = np.inf, (np.nan, np.inf)
    for _ in range(2):
        expected = pd.DataFrame(values).rank(axis=1, ascending=not descending)
        np.testing.assert_array_equal(universe.rank(values, descending), expected)
        values[10] = values[10, ::-1]  # a row that the cache's key does not hold
    assert universe.rank(universe.returns(5)) is universe.rank(universe.returns(5) * 1)


@pytest.mark.parametrize(
    "text",
    [
        "observation_date,DTB3\n2009-12-31,0.1\n2010-01-01,\n2010-06-30,0.2\n2011-01-31,0.2\n",
        "Date;Rate\n31.12.2009;0,001\n30.06.2010;0,002\n31.01.2011;0,002\n",
        "Yields\n\ndate,yield\n2009-12-31,0.1%\n2010-06-30,0.2%\n2011-01-31,0.2%\n",
        None,
    ],
)
def test_cash_earns_each_dated_rate_from_the_day_after(text):
    rates = pd.Series([0.001, 0.002, 0.002], pd.to_datetime(["2009-12-31", "2010-06-30", "2011-01-31"]))
    Path("rates.csv").write_text(text or "")
    bars, given = walk(260), "rates.csv" if text else rates
    result = tt.backtest(lambda bars: 0.0, bars, account={"cash_rate": given}, out="run", **PLAIN)
    year, early = result.grades["search"].ledger.periods_per_year, (bars.index <= "2010-06-30").sum()
    assert 1 + result.metrics["total_return"] == approx(
        1.001 ** (early / year) * 1.002 ** ((260 - early) / year), rel=1e-12
    )
    assert np.isnan(result.metrics["sharpe"])
    assert tt.reproduce("run").reproduced


def test_rates_that_rise_into_the_holdout_give_cash_no_sharpe_ratio():
    bars = walk(400).assign(TBill=[1.0] * 300 + [9.0] * 100)

    def mostly_cash(cash_rate):
        def rule(bars, days):
            return 0.05 * (bars.returns(days) > 0)

        given = {"account": {"cash_rate": cash_rate}, "space": {"days": [5, 9]}, "audit": False, "workers": 1}
        return tt.tune(rule, bars, **given, walk_forward={"windows": 2}, costs="free")

    idle = mostly_cash(0)
    for earning in (mostly_cash("tbill"), mostly_cash(0.09)):
        assert earning.holdout["total_return"] > idle.holdout["total_return"] + 0.02
        # All that differs is the interest that the twentieth at stake goes without.
        assert -1 < earning.holdout["sharpe"] - idle.holdout["sharpe"] < 0
        assert -1 < earning.walk_forward.metrics["sharpe"] - idle.walk_forward.metrics["sharpe"] < 0
        assert earning.trials["sharpe"].max() == approx(earning.metrics["sharpe"])


def test_a_column_of_the_bars_may_hold_the_rate():
    bars = walk(60).assign(TBill=[4.0] * 30 + [np.nan] * 29 + [5.0])
    by_column, by_series = (
        tt.backtest(lambda bars: 0.0, bars, account={"cash_rate": rate}, **PLAIN).metrics["interest"]
        for rate in ("TBill", bars.TBill / 100)
    )
    assert by_column == approx(by_series) == approx(1e5 * 0.04 * 59 / 261, rel=0.05)


def test_rates_that_may_be_shares_or_percent_are_asked_about():
    with pytest.raises(tt.DataError, match=r"may be 0\.5% or 50%"):
        tt.backtest(lambda bars: 0.0, walk(), account={"cash_rate": {"2010-01-01": 0.5}})


def test_a_future_trades_whole_contracts_and_pays_by_the_contract():
    bars = {"ES": table([4000, 4000, 4010, 4020]), "SPY": table([400, 400, 401, 402])}
    costs = only(per_unit={"ES": 2.5, "rest": 0.005}, min_fee={"SPY": 3}, borrow_rate=0.05)
    account = {"cash": 100_000, "multiplier": {"ES": 50}, "max_leverage": 10, "lot": {"SPY": 1}}
    made = trade(bars, {"ES": [-4.5] * 4, "SPY": [0.1] * 4}, costs=costs, account=account).trades
    assert made[["units", "costs", "pnl"]].to_numpy() == approx(np.array([[2, 10, -2010], [24, 6, 42]]))


def test_a_future_leaves_its_cash_to_earn_and_borrows_none():
    account = {"multiplier": 10, "max_leverage": 5, "cash_rate": 0.05}
    held, idle = (
        trade(table([100] * 50), [size] * 50, costs={"borrow_rate": 0.1}, account=account) for size in (4, 0)
    )
    assert held.equity == approx(idle.equity)


def trend(bars):
    side = np.sign(bars.sma(5) - bars.sma(30))
    return tt.orders(
        side, size=0.01 * bars.unit_value / bars.atr(20), stop_price=bars.close - 2 * side * bars.atr(20)
    )


def test_a_back_adjusted_series_makes_the_same_points_below_zero():
    bars, settings = (
        walk(500, 4),
        {"account": {"multiplier": 5, "max_leverage": 20}, "costs": "free", "holdout": 0},
    )
    shifted = bars - [bars.close.median()] * np.array([1, 1, 1, 1, 0])
    above, across = (tt.backtest(trend, each, **settings).trades for each in (bars, shifted))
    assert (across.entry_price < 0).any()
    assert (across.pnl / across.units).tolist() == approx((above.pnl / above.units).tolist())
    assert across.units.tolist() == approx(above.units.tolist(), rel=0.15)
    told = tt.backtest(trend, shifted.assign(unadjusted_close=bars.close), **settings).trades
    assert told.units.tolist() == above.units.tolist()
    with pytest.raises(tt.DataError, match=r"set account\.multiplier"):
        tt.backtest(trend, shifted)


def test_copies_of_a_future_keep_each_move_in_points():
    bars = walk(500, 4)
    setup = ready(trend, bars - [bars.close.median()] * np.array([1, 1, 1, 1, 0]), account={"multiplier": 5})
    (real,), (copy,) = (
        setup.data.histories,
        setup.strategy.null_model.copy(setup.data, 0, 100, False).histories,
    )
    assert (copy.close[-1], *copy.close[:100]) == approx((real.close[-1], *real.close[:100]))
    assert np.corrcoef(np.diff(real.close[100:]), np.diff(copy.close[100:]))[0, 1] < 0.2
    assert np.corrcoef(*(np.abs(np.diff(each.close[100:])) for each in (real, copy)))[0, 1] > 0.95
    assert (copy.low <= np.minimum(copy.open, copy.close)).all()


@pytest.mark.parametrize("funding", ["rate", {"PERP": "rate"}, "paid.csv"])
def test_funding_is_paid_only_by_the_symbols_that_have_it(funding):
    rates = [0, 0, 0.001, 0, 0]
    bars = {"AAA": table([100] * 5, freq="8h"), "PERP": table([100] * 5, freq="8h", rate=rates)}
    times = bars["PERP"].index + pd.Timedelta("8h")
    pd.DataFrame({"time": times, "symbol": "PERP", "rate": rates}).to_csv("paid.csv", index=False)
    ledger = trade(bars, {name: [0.5] * 5 for name in bars}, costs={"funding": funding})
    assert ledger.trades.pnl.tolist() == approx([0, -50])


@pytest.mark.parametrize(
    "setting", [{"account": {"multiplier": {"EZ": 5}}}, {"costs": {"fee_bps": {"EZ": 5}}}]
)
def test_a_setting_for_an_unknown_symbol_is_refused(setting):
    with pytest.raises(tt.InputError, match="unknown symbol 'EZ'"):
        tt.backtest("sma_cross", {"ES": walk()}, **setting)


def test_at_its_capacity_the_stated_impact_uses_up_the_edge():
    bars = walk(600, 2, memory=0.4).assign(volume=5000.0)
    result = tt.backtest(lambda bars: bars.returns(1) > 0, bars, **PLAIN)
    fills, ledger = result.fills.set_index("time"), result.grades["search"].ledger
    assert result.metrics["volume_share"] == approx(fills.units.max() / 5000)
    assert any("over a tenth of their bar's volume" in note for note in result.notes)
    moves = (bars.close.pct_change().fillna(0) ** 2).rolling(20, min_periods=1).mean() ** 0.5
    grown = result.metrics["capacity"] / 100_000
    equity = pd.Series(ledger.capital, bars.index)[fills.index]
    impact = (
        fills.units * fills.price / equity * moves[fills.index] * np.sqrt(grown * fills.units / 5000)
    ).sum()
    assert impact == approx(min(ledger.lead.sum(), ledger.returns.sum()), rel=0.01)


def rates_in(name, **columns):
    pd.DataFrame({"Date": pd.bdate_range("2021-01-04", periods=10), **columns}).to_csv(name, index=False)
    return DatedRates.read(name, Spelling()).rates


def test_a_low_rate_in_percent_is_never_taken_for_a_share():
    low = [0.08, 0.05] * 5
    assert rates_in("^IRX.csv", Close=low) == approx(np.divide(low, 100)) == rates_in("a.csv", SONIA=low)
    assert rates_in("a.csv", Rate=np.linspace(0.05, 0.04, 10))[0] == 0.05
    for told, columns in {
        r"may be 0\.08% or 8%": {"Rate": low},
        "may be a price or basis points": {"Close": 91.5},
        "line 3.*has no %": {"Rate": ["4%", "4.5"] * 5},
        "line 3.*has a second rate": {"Date": "2021-01-15", "Rate": [4, 1] * 5},
    }.items():
        with pytest.raises(tt.DataError, match=told):
            rates_in("rates.csv", **columns)
    with pytest.raises(tt.DataError, match="with no quotes"):
        DatedRates.read("2%", Spelling())
