import math

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import truetune as tt
from tests.making import ready, table, walk
from truetune.core.clock import Window

NAN = np.nan


def send(data, fill="open", account=None, costs="free", exits=None, **order):
    """The ledger of orders that are given as lists, a value a bar."""
    order = {name: np.array(own, float) if isinstance(own, list) else own for name, own in order.items()}
    account = {"fill": fill, "cash": 1000} | (account or {})
    setup = ready(lambda bars: tt.orders(**order), data, account=account, costs=costs, space=exits or {})
    return setup.strategy.backtest(setup.data, [exits or {}], Window(0, len(setup.data.times)))


def once(rows, side=1, **order):
    """The prices and reasons of what one order on the first bar leads to."""
    made = send(table([100, *rows, rows[-1][-1]]), enter=[side] + [0] * (len(rows) + 1), **order).trades
    return [(each.entry_price, each.exit_price, each.exit_reason) for each in made.itertuples()]


def test_a_signal_that_keeps_coming_is_traded_again_after_each_exit():
    made = send(table(range(100, 112)), enter=True, max_bars=3).trades
    assert made[["entry_price", "exit_price", "bars"]].round(9).to_numpy().tolist() == [
        [101, 104, 3],
        [105, 108, 3],
        [109, 111, 3],
    ]


@pytest.mark.parametrize(
    ("bar", "order", "entry"),
    [
        ((100, 101, 98, 99), {"limit": 98}, None),  # only touched
        ((100, 101, 97.9, 99), {"limit": 98}, 98),
        ((97, 101, 96, 99), {"limit": 98}, 97),
        ((100, 102, 98, 99), {"stop": 102}, 102),
        ((103, 104, 98, 99), {"stop": 102}, 103),
        ((100, 101, 98, 99), {"stop": 102}, None),
        ((100, 104, 98, 99), {"stop": 102, "limit": 103}, 102),
        ((104, 105, 103.5, 104), {"stop": 102, "limit": 103}, None),
        ((104, 105, 102.5, 104), {"stop": 102, "limit": 103}, 103),
        ((100, 101, 90, 99), {"limit": NAN}, None),
    ],
)
@pytest.mark.parametrize("side", [1, -1])
def test_where_an_entry_fills(bar, order, entry, side):
    def seen(price):
        return 100 + side * (price - 100)

    open_, high, low, close = map(seen, bar)
    made = once(
        [(open_, max(high, low), min(high, low), close)], side, **{k: seen(v) for k, v in order.items()}
    )
    assert [each[0] for each in made] == ([] if entry is None else [seen(entry)])


def test_an_order_with_a_price_is_good_for_one_bar():
    assert once([(100, 101, 99, 100), (100, 101, 90, 95)], limit=98) == []


@pytest.mark.parametrize(
    ("bar", "order", "end"),
    [
        ((100, 103, 97, 99), {"limit": 98, "target_price": 102}, (99, "end")),  # the high may have come first
        ((100, 103, 97, 102.5), {"limit": 98, "target_price": 102}, (102, "take_profit")),
        ((100, 103, 95, 102.5), {"limit": 98, "target_price": 102, "stop_price": 96}, (96, "stop_loss")),
        ((100, 103, 98, 103), {"stop": 102, "stop_price": 99}, (99, "stop_loss")),  # or the low last
        ((100, 105, 99.5, 101), {"stop": 102, "stop_price": 99, "target_price": 104}, (104, "take_profit")),
        ((95, 99, 94, 98), {"stop_price": 96}, (95, "stop_loss")),
        ((105, 106, 100, 101), {"target_price": 104}, (105, "take_profit")),
    ],
)
def test_the_entry_bar_takes_the_worse_case(bar, order, end):
    assert once([bar], **order)[0][1:] == end


def test_each_trade_keeps_the_bracket_of_its_own_signal():
    bars = table([100, 100, (100, 100, 94, 96), 96, 96, (96, 96, 91, 93), (93, 93, 85, 86), 86])
    made = send(bars, enter=[1, 0, 0, 1, 0, 0, 0, 0], stop_price=[95, 99, 99, 90, 99, 99, 99, 99]).trades
    assert made.exit_price.tolist() == [95, 90]


def test_amending_moves_a_stop_and_adding_adds():
    bars = table([100, 100, 110, (110, 110, 104, 106), 106])
    ledger = send(bars, enter=[1, 1, 0, 0, 0], add=True, size=0.4, stop_price=[90, 95, 105, 0, 0], amend=True)
    assert ledger.fills[["side", "price", "reason"]].to_numpy().tolist() == [
        ["buy", 100, "signal"],
        ["buy", 110, "signal"],
        ["sell", 105, "stop_loss"],
    ]
    assert ledger.fills.position.tolist() == approx([4, 4 + 0.4 * 1040 / 110, 0])
    assert ledger.positions().units.tolist() == approx([4, 4 + 0.4 * 1040 / 110])


def test_a_stop_that_an_addition_raises_may_have_been_hit_before():
    bars = table([100, 100, (100, 106, 89, 100), 100])
    made = send(bars, enter=[1, 1, 0, 0], add=True, size=0.4, stop=[99, 105, 0, 0], stop_price=[90, 95, 0, 0])
    assert made.trades.exit_price.tolist() == [90]


def test_a_limit_pays_no_slippage_beyond_its_price():
    bars, costs = table([100, (100, 100, 97, 99), 99]), {"slippage_bps": 50}
    assert send(bars, costs=costs, enter=[1, 0, 0], limit=98).trades.entry_price[0] == 98
    assert send(bars, costs=costs, enter=[1, 0, 0], limit=100.2).trades.entry_price[0] == approx(100.2)
    assert send(bars, costs=costs, enter=[1, 0, 0], limit=105).trades.entry_price[0] == approx(100.5)


def test_waiting_orders_claim_their_slots_before_anyone_knows_which_will_fill():
    bars = {"A": table([100, (100, 101, 99, 100), 100]), "B": table([100, (100, 101, 90, 100), 100])}
    order = {"enter": [1, 0, 0], "limit": 95}
    assert send(bars, **order).trades.instrument.tolist() == ["B"]
    assert send(bars, account={"max_positions": 1}, **order).trades.empty


def test_a_session_exit_leaves_at_each_days_last_close_and_no_order_outlives_its_day():
    days = [walk(7, seed, start=f"2024-03-0{4 + seed} 09:00", freq="h") for seed in range(3)]
    bars = pd.concat(days)
    made = send(bars, enter=True, until="close").trades
    assert made.entry_price.tolist() == [day.open.iloc[1] for day in days]
    assert made.exit_price.tolist() == [day.close.iloc[-1] for day in days]
    assert made.exit_reason.tolist()[:2] == ["session", "session"]


def test_overnight_is_from_each_close_to_the_next_open():
    bars = walk(30)
    ledger = send(bars, "close", enter=True, until="open")
    assert ledger.equity[-1] == approx(1000 * np.prod(bars.open[1:].to_numpy() / bars.close[:-1].to_numpy()))
    assert len(ledger.bets) == 29
    assert ledger.figures["exposure"] == approx(0.5, abs=0.03)


def test_targets_fill_at_the_close_that_they_were_decided_on():
    bars = walk(200, 3)
    result = tt.backtest(
        lambda bars: bars.close < bars.open,
        bars,
        account={"fill": "close"},
        costs="free",
        holdout=0,
        warmup=0,
    )
    held = (bars.close < bars.open).shift(fill_value=False)
    assert result.metrics["total_return"] == approx((1 + bars.close.pct_change() * held).prod() - 1)
    later = tt.backtest(lambda bars: bars.close < bars.open, bars, costs="free", holdout=0, warmup=0)
    assert result.equity.filled_at_the_next_open.tolist() == approx(later.equity.equity.tolist())


@pytest.mark.parametrize(
    ("order", "told"),
    [
        ({"enter": 0.5}, "give the amount as size"),
        ({"enter": True, "size": -1}, "enter = -1 goes short"),
        ({"enter": True, "stop_loss": [95.0] * 4}, "give a price as stop_price"),
        ({"enter": True, "max_bars": 2.5}, "whole bars"),
        ({"enter": True, "limit": [1.0, 2.0]}, "shape"),
        ({"enter": True, "until": "noon"}, '"close" or "open"'),
    ],
)
def test_a_faulty_order_is_told_how_to_mend(order, told):
    with pytest.raises(tt.StrategyError, match=told):
        send(table([100] * 4), **order)


def literal(bars, order, at_close, fee, slip):
    """One symbol, written from the manual with no thought for speed."""
    cash, units, trade, equity = 1000.0, 0.0, {}, []

    def deal(change, price, slippage=slip):
        nonlocal cash, units
        paid = price * (1 + slippage * np.sign(change))
        cash, units = cash - change * paid - abs(change) * paid * fee, units + change
        return paid

    def levels():
        side = np.sign(units)
        stops = [trade["stop_price"], trade["entry"] * (1 - side * trade["stop_loss"])]
        stops.append(trade["best"] * (1 - side * trade["trailing_stop"]))
        goals = [trade["target_price"], trade["entry"] * (1 + side * trade["take_profit"])]
        nearest = [
            np.fmax.reduce([-np.inf, *(each * own for own in prices)])
            for each, prices in ((side, stops), (-side, goals))
        ]
        return side * nearest[0], -side * nearest[1]

    def exit_between(one, other):
        (stop, goal), low, high = levels(), min(one, other), max(one, other)
        if low <= stop if units > 0 else high >= stop:
            return stop
        return goal if (high >= goal if units > 0 else low <= goal) else None

    def live(start, one, other):
        trade["best"] = max(trade["best"], start) if units > 0 else min(trade["best"], start)
        if exit_between(start, start) is not None:
            deal(-units, start)
        elif (level := exit_between(one, other)) is not None:
            deal(-units, level)
        else:
            trade["best"] = max(trade["best"], one, other) if units > 0 else min(trade["best"], one, other)

    def enter(sent, price, worth, first_bar):
        side, slippage = sent["enter"], slip
        if not math.isnan(sent["limit"]):
            slippage = min(slip, side * (sent["limit"] / price - 1))
        outlay = price * (1 + sent["size"] * (slippage + fee * (1 + side * slippage)))
        paid = deal(side * sent["size"] * worth / outlay, price, slippage)
        trade.update(sent, entry=paid, best=paid, since=first_bar)

    def act(sent, held, price, worth, bar):
        """Returns the order, if it waits for its price."""
        if units and (sent["leave"] or bar - trade["since"] >= trade["max_bars"]):
            deal(-units, price)
        if not sent["enter"] or sent["enter"] == held:
            return None
        if not (math.isnan(sent["limit"]) and math.isnan(sent["stop"])):
            return sent
        if units:
            deal(-units, price)
        return enter(sent, price, worth, bar)

    waiting = None
    for at, (open_, high, low, close) in enumerate(bars.to_numpy()[:, :4]):
        held, worth = np.sign(units), cash + units * open_
        if units and exit_between(open_, open_) is not None:
            deal(-units, open_)
        if at and not at_close:
            waiting = act(order.iloc[at - 1].to_dict(), held, open_, worth, at)
        start, one, other = open_, low, high
        if waiting:
            side, is_limit = waiting["enter"], math.isnan(waiting["stop"])
            level, towards = (waiting["limit"], -side) if is_limit else (waiting["stop"], side)
            furthest, other_end = (high, low) if towards > 0 else (low, high)
            if towards * (furthest - level) > 0:
                start = open_ if towards * (open_ - level) > 0 else level
                if units and start != open_:
                    live(open_, other_end, start)
                if units:
                    deal(-units, start)
                enter(waiting, start, worth, at)
                if is_limit and start != open_:
                    one, other = furthest, max(start, close) if side > 0 else min(start, close)
        if units:
            live(start, one, other)
        if at == len(bars) - 1:
            deal(-units, close)
        elif at_close:
            waiting = act(order.iloc[at].to_dict(), np.sign(units), close, cash + units * close, at + 1)
        equity.append(cash + units * close)
    return equity


def random_orders(bars, seed):
    random, count = np.random.default_rng(seed), len(bars)
    side, kind = random.choice([-1, 0, 1], count, p=[0.1, 0.75, 0.15]), random.integers(3, size=count)

    def sometimes(values):
        return np.where(random.random(count) < 0.4, values, NAN)

    def away(low, high):
        return bars.close.to_numpy() * (1 + side * random.uniform(low, high, count))

    return pd.DataFrame(
        {
            "enter": side,
            "leave": random.random(count) < 0.05,
            "size": random.uniform(0.2, 0.8, count),
            "limit": np.where(kind == 1, away(-0.01, 0.003), NAN),
            "stop": np.where(kind == 2, away(-0.003, 0.01), NAN),
            **{
                name: sometimes(random.uniform(0.004, 0.04, count))
                for name in ("stop_loss", "take_profit", "trailing_stop")
            },
            "max_bars": sometimes(random.integers(1, 9, count)),
            "stop_price": sometimes(away(-0.03, 0)),
            "target_price": sometimes(away(0, 0.03)),
        }
    )


@pytest.mark.parametrize("fill", ["open", "close"])
@pytest.mark.parametrize("seed", range(12))
def test_random_orders_agree_with_a_literal_simulator(seed, fill):
    bars = walk(300, seed)
    order = random_orders(bars, seed)
    if seed % 3:  # where prices are given at all, a bar without one sends nothing
        order["enter"] *= order.limit.notna() | order.stop.notna()
    else:
        order[["limit", "stop"]] = NAN
    given = {name: own.to_numpy() for name, own in order.items() if own.notna().any()}
    ledger = send(bars, fill, {"max_leverage": 2}, {"fee_bps": 7, "slippage_bps": 3}, **given)
    assert len(ledger.trades) > 15
    assert ledger.equity[1:] == approx(literal(bars, order, fill == "close", 7e-4, 3e-4), rel=1e-9)


def own_orders(bars):
    """Random, but the same for any cut of the bars."""
    order = random_orders(walk(300, ord(bars.symbol)), ord(bars.symbol))[: len(bars)]
    return {name: own.to_numpy(float) for name, own in order.items()} | {"odd": np.arange(len(bars)) % 7.0}


def with_arrays(bars):
    order = own_orders(bars)
    odd = order.pop("odd")
    return tt.orders(**order, add=odd < 2, amend=odd == 3)


@tt.step(inputs=own_orders)
def with_a_step(bar, state):
    return tt.orders(
        *(bar.enter, bar.leave, bar.size, bar.limit, bar.stop, bar.stop_loss, bar.take_profit),
        *(bar.trailing_stop, bar.max_bars, bar.stop_price, bar.target_price, None, bar.odd < 2, bar.odd == 3),
    )


def portfolio(count=300):
    bars = {name: walk(300, ord(name))[:count] for name in "ABCD"}
    return bars | {"D": bars["D"][:250]}


@pytest.mark.parametrize("fill", ["open", "close"])
def test_a_step_sends_the_same_orders_and_money_is_conserved(fill):
    settings = {"account": {"fill": fill, "max_positions": 3, "lot": 5}, "holdout": 0, "warmup": 20}
    settings["costs"] = {"per_unit": 0.01, "min_fee": 2}
    arrays, stepped = (tt.backtest(rule, portfolio(), **settings) for rule in (with_arrays, with_a_step))
    assert len(arrays.trades) > 50
    assert (arrays.fills.position.abs() > arrays.fills.units).any()
    pd.testing.assert_frame_equal(
        arrays.fills, stepped.fills
    )  # a step never sleeps, so this checks waking too
    assert arrays.trades.pnl.sum() == approx(arrays.metrics["total_pnl"])
    assert arrays.trades.costs.sum() == approx(arrays.metrics["costs"])
    early = tt.backtest(with_arrays, portfolio(200), **settings).equity.equity[:-1]
    assert early.tolist() == arrays.equity.equity[: len(early)].tolist()


def test_a_step_sees_its_position_its_entry_price_and_its_bars():
    @tt.step(gain=[0.02])
    def patient(bar, state, gain=0.02):
        if bar.position == 0:
            return 0.5
        return 0.0 if bar.close > bar.entry_price * (1 + gain) or bar.bars_held == 3 else bar.position

    made = tt.backtest(
        patient, table([100, 100, 103, 104, 104, 104, 104, 104]), costs="free", holdout=0, warmup=0
    ).trades
    assert made[["entry_price", "bars"]].to_numpy().tolist() == [[100, 2], [104, 3]]


@pytest.mark.parametrize("name", ["limit", "stop_price", "target_price", "size", "leave"])
def test_the_leak_check_sees_every_part_of_an_order(name):
    def rule(bars, ahead=0):
        low = np.roll(bars.low, -ahead) if ahead else bars.low
        part = {"size": low / bars.high / 2, "leave": low < bars.open * 0.995}.get(name, low)
        return tt.orders(bars.close < bars.open, **{"max_bars": 2, name: part})

    assert tt.check_leaks(rule, walk(300), space={"ahead": 0}).clean
    assert not tt.check_leaks(rule, walk(300), space={"ahead": 1}).clean


def test_a_blend_of_orders_is_each_member_on_its_part_of_the_account():
    def dip(bars, depth=0.01):
        return tt.orders(True, limit=bars.close * (1 - depth), max_bars=2, take_profit=depth)

    bars, members = walk(300), [{"depth": 0.004}, {"depth": 0.01}]
    settings = {
        "costs": "free",
        "holdout": 0,
        "space": {"depth": (0.001, 0.02)},
        "account": {"max_leverage": 2},
    }
    blend = tt.backtest(dip, bars, params={"blend": members}, **settings)
    alone = [tt.backtest(dip, bars, params=each, **settings) for each in members]
    assert sorted(blend.trades.entry_price) == sorted(pd.concat(each.trades.entry_price for each in alone))
    assert blend.metrics["total_return"] == approx(
        np.mean([each.metrics["total_return"] for each in alone]), abs=0.01
    )
    assert set(blend.trades.instrument) == set(alone[0].trades.instrument)


def test_on_a_copy_with_fixed_decisions_an_order_keeps_its_distance_from_the_close():
    setup = ready(lambda bars: tt.orders(True, limit=bars.close * 0.995, max_bars=1), walk(400))
    strategy, window = setup.strategy, setup.scorer.window
    fixed, afresh = (
        strategy.backtest(strategy.null_model.copy(setup.data, 1, 0, own), [{}], window)
        for own in (True, False)
    )
    assert len(fixed.trades) > 50
    assert fixed.equity == approx(afresh.equity)


def test_the_timer_twin_carries_the_brackets():
    def bracket(bars):
        return tt.orders(bars.rsi(2) < 10, stop_price=bars.close * 0.99, take_profit=0.01)

    graded = tt.backtest(bracket, walk(600), costs="free", holdout=0).grades["search"]
    twin = graded.twins["same trades on a timer"].trades
    assert len(twin) == approx(len(graded.ledger.trades), rel=0.2)
    assert {"stop_loss", "take_profit"} <= set(twin.exit_reason)
    assert (twin.exit_price / twin.entry_price - 1).abs().median() == approx(0.01, abs=0.003)


def test_an_edge_that_needs_the_exact_close_gets_no_go():
    """Whether a close is an odd or an even number of cents says what the next night brings."""
    bars = walk(800, 5).round(2)
    nights = (
        np.where((bars.close * 100).round() % 2 == 1, 1.004, 0.996)
        + bars.close.pct_change().bfill() % 0.012
        - 0.006
    )
    bars["open"] = np.append(100, bars.close[:-1] * nights[:-1])
    bars["high"], bars["low"] = bars.iloc[:, :4].max(axis=1), bars.iloc[:, :4].min(axis=1)

    def odd_cents(bars):
        return tt.orders(np.rint(bars.close * 100) % 2 == 1, until="open")

    def after_a_fall(bars):
        return bars.returns(1) < 0

    settings = {"account": {"fill": "close"}, "costs": "free", "audit": {"evidence": False}}
    fragile = tt.tune(odd_cents, bars, **settings)
    assert [check.name for check in fragile.audit.checks if not check.passed] == ["survives a wrong close"]
    assert fragile.finding == "untrustworthy"
    assert tt.tune(after_a_fall, walk(800, 6, memory=-0.4), **settings).verdict == "GO"
