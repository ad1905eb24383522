import numpy as np
import pandas as pd
import pytest
from pytest import approx

import truetune as tt
from tests.deploy.histories import OLD
from tests.making import table, walk
from truetune import orders


def dip(bars, depth=0.005):
    limit = bars.close * (1 - depth)
    return tt.orders(
        bars.close < bars.open, limit=limit, stop_price=limit * 0.98, take_profit=0.02, max_bars=4
    )


@tt.step()
def pyramid(bar, state, depth=0.005):
    if bar.position == 0 or (bar.position < 0.5 and bar.close > bar.entry_price * (1 + depth)):
        return tt.orders(True, add=True, size=0.25, stop=bar.high, stop_price=bar.low * 0.99)
    return orders(0, leave=bar.bars_held > 5)


def overnight(bars, depth=0.005):
    return tt.orders(bars.returns(1) < -depth, until="open")


def tuned(rule, prices, **settings):
    settings = {"space": {"depth": [0.005]}, "audit": False, "holdout": 0, "warmup": 0} | settings
    return tt.tune(rule, prices, out="run", **settings)


@pytest.mark.parametrize(
    ("rule", "settings"),
    [
        (dip, {"account": {"multiplier": 10}}),
        (dip, {"pick": "blend", "space": {"depth": (0.001, 0.01, 0.001)}}),
        (pyramid, {}),
        (overnight, {"account": {"fill": "close"}}),
    ],
)
@pytest.mark.slow
def test_orders_recorded_piece_by_piece_make_the_backtests_trades(rule, settings):
    whole = {name: walk(160, at) for at, name in enumerate("AB")}
    result = tuned(rule, {name: each[:100] for name, each in whole.items()}, **settings)
    for stop in (100, 101, 117, 140, 160):
        tt.record_trades("run", {name: each[:stop] for name, each in whole.items()}, **OLD)
    own = {"space": {"depth": (0.001, 0.01)}, "account": settings.get("account", {})}
    backtest = tt.backtest(rule, whole, params=result.params, holdout=0, warmup=100, **own).trades
    paper = tt.settle("run", whole).trades
    closed = paper.pnl[paper.exit_reason != "open"]
    assert len(closed) > 8
    assert len(result.pick) > 1 or "pick" not in settings
    assert sorted(closed) == approx(sorted(backtest.pnl[backtest.exit_reason != "end"]))


def test_the_broker_is_told_the_waiting_order_and_its_bracket_and_a_split_moves_recorded_prices():
    prices = table(
        [(101, 101, 99, 100), (100, 101, 98, 101), 101, 101, (101, 101, 99, 100), (100, 100, 99, 100), 50.5]
    )
    tuned(dip, {"A": prices[:4]}, costs="free", account={"cash": 995})
    (position,) = tt.record_trades("run", {"A": prices[:5]}, **OLD).positions
    assert (position["units"], position["order_units"], position["order_limit"]) == approx((0, 10, 99.5))
    assert (position["order_stop_price"], position["order_take_profit"]) == approx((97.51, 0.02))
    split = {"A": prices.assign(adj_close=[*prices.close[:6] / 2, 50.5])}
    (position,) = tt.record_trades("run", split, **OLD).positions
    assert (position["units"], position["stop_price"], position["order_units"]) == (
        approx(20),
        approx(48.755),
        None,
    )


def test_with_closing_fills_the_position_is_that_of_the_last_close():
    prices = table([100, 99, 100, 100, 100, 98])
    tuned(overnight, prices[:4], costs="free", account={"fill": "close", "cash": 980})
    told = tt.record_trades("run", prices, **OLD)
    assert (told.positions[0]["units"], told.positions[0]["until"]) == (approx(10), "open")
    assert (told.decisions[0]["enter"], told.decisions[0]["fill"]) == (1, "close")


def test_the_first_order_of_a_month_rebalances():
    bars = {"A": walk(41, 1, drift=0.01, start="2024-01-04"), "B": walk(41, 2, start="2024-01-04")}
    rule = tt.strategy(universe=True)(lambda universe, depth: {"A": 0.6, "B": 0.4})
    tuned(rule, {name: each[:22] for name, each in bars.items()}, costs="free", account={"rebalance": "MS"})
    eve, last = (
        tt.record_trades("run", {name: each[:stop] for name, each in bars.items()}, **OLD)
        for stop in (40, 41)
    )
    assert eve.positions[0]["weight"] > 0.62
    assert last.positions[0]["weight"] == approx(0.6)


def test_real_fills_of_a_future_are_counted_in_contracts():
    prices = walk(140)
    tuned(dip, {"ES": prices[:100]}, costs="free", account={"multiplier": 10})
    tt.record_trades("run", {"ES": prices}, **OLD)
    first = tt.settle("run", {"ES": prices}).trades.iloc[0]
    fill = {
        "time": first.entry_time,
        "symbol": "ES",
        "side": "buy",
        "quantity": 3,
        "price": first.entry_price + 0.5,
    }
    pd.DataFrame([fill]).to_csv("fills.csv", index=False)
    assert np.asarray(tt.settle("run", {"ES": prices}, fills="fills.csv").fills.extra_cost) == approx([15])
