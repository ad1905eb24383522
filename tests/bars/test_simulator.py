import numpy as np
import pandas as pd
import pytest
from pytest import approx

import truetune as tt
from tests.making import only, ready, table, trade, walk
from truetune.core.clock import Window
from truetune.core.metrics import measure


def only_trade(ledger):
    assert len(ledger.trades) == 1
    return ledger.trades.iloc[0]


def test_a_signal_fills_at_the_next_open_and_is_delayed_only_once():
    made = only_trade(trade(table([100, (105, 108, 104, 107), (110, 111, 109, 109), 109]), [1, 0, 0, 0]))
    assert (made.entry_price, made.exit_price) == (105, 110)
    assert made.entry_time == pd.Timestamp("2020-01-07")


def test_a_file_of_closes_fills_at_the_next_close():
    made = only_trade(trade(table([100, 104, 110, 120])[["close"]], [1, 0, 0, 0]))
    assert (made.entry_price, made.exit_price) == (104, 110)


def test_an_order_waits_out_a_padded_bar():
    bars = table([(99, 101, 98, 100), 100, (90, 92, 89, 91), (91, 93, 90, 92)], volume=[5, 0, 5, 5])
    assert only_trade(trade(bars, [1, 1, 1, 1])).entry_price == 90


def test_a_split_changes_no_wealth():
    bars = table([100, 100, 50, 50], split=[1, 1, 2, 1])
    ledger = trade(bars, [1, 1, 1, 1], account={"cash": 1000})
    assert only_trade(ledger).units == 20
    assert ledger.equity[-1] == 1000


def test_a_hundredfold_row_pays_nothing():
    bars = walk(60)
    bars.iloc[30, :4] *= 100
    peek = tt.backtest(lambda bars: bars.time == bars.time[28], bars, costs="free", holdout=0, warmup=0)
    assert abs(peek.metrics["total_return"]) < 0.05
    assert any("spike" in note for note in peek.notes)


@pytest.mark.parametrize("side", [-1, 1])
def test_an_unadjusted_split_pays_neither_side(side):
    bars = walk(80, volatility=0.001)
    bars.iloc[50:] *= [0.5, 0.5, 0.5, 0.5, 2]
    assert measure(trade(bars, [side] * 80))["total_return"] == approx(0, abs=0.03)


def test_a_symbol_is_entered_only_while_it_is_a_member():
    member = [1, 1, 1, 0, 0, 0, 0, 1, 1, 1]
    made = trade(table(range(101, 111), member=member), [1] * 10).trades
    assert made[["entry_price", "exit_price"]].to_numpy().tolist() == [[102, 104], [108, 110]]


def test_a_holding_delisted_at_zero_loses_everything():
    bars = {"DEAD": table([100, 100, 100, 0]), "LIVE": table([50] * 8)}
    ledger = trade(bars, {"DEAD": np.full(8, 0.5)})
    made = only_trade(ledger)
    assert (made.pnl, made.exit_reason) == (-50_000, "delisted")
    assert ledger.equity[-1] == 50_000


@pytest.mark.parametrize(("bar", "price"), [((88, 90, 87, 89), 88), ((99, 100, 88, 89), 95)])
def test_a_gap_through_a_stop_exits_at_the_open(bar, price):
    made = only_trade(trade(table([100, 100, bar, 89]), [1, 1, 1, 1], {"stop_loss": 0.05}))
    assert (made.exit_price, made.exit_reason) == (price, "stop_loss")


@pytest.mark.parametrize("bars", [[100, 100, (100, 106, 94, 100), 100], [100, (100, 106, 94, 100), 100, 100]])
@pytest.mark.parametrize(("side", "price"), [(1, 95), (-1, 105)])
def test_stop_and_target_in_one_bar_take_the_stop(bars, side, price):
    ledger = trade(table(bars), [side] * 4, {"take_profit": 0.05, "stop_loss": 0.05})
    assert only_trade(ledger).exit_price == approx(price)
    assert ledger.figures["ambiguous_bars"] == 1


def test_a_trailing_stop_does_not_use_its_own_bars_high():
    made = only_trade(trade(table([100, (100, 110, 99, 105), 105]), [1, 1, 1], {"trailing_stop": 0.001}))
    assert made.exit_price == approx(99.90)


def test_no_trail_makes_a_steady_profit_on_driftless_bars():
    random = np.random.default_rng(5)
    path = 100 * np.cumprod(1 + random.choice([-0.0005, 0.0005], (6000, 400))).reshape(6000, 400)
    bars = table(np.column_stack([path[:, 0], path.max(1), path.min(1), path[:, -1]]), start="1990-01-01")
    found = tt.tune(
        lambda bars: np.arange(len(bars)) % 2, bars, space={"trailing_stop": [0.002, 0.005, 0.01, 0.02]},
        costs=only(slippage_bps=2.5), holdout=0, audit=False,
    )  # fmt: skip
    assert found.trials["sharpe"].max() * (6000 / 252) ** 0.5 < 2.5  # as a t-statistic


def test_after_a_stop_reentry_waits_for_a_fresh_signal():
    bars = table([100, 100, (100, 100, 90, 96), 97, 98, 99, 100, 101])
    made = trade(bars, [1, 1, 1, 1, 0, 1, 1, 1], {"stop_loss": 0.05}).trades
    assert made.entry_price.tolist() == [100, 100]
    assert made.entry_time[1] == bars.index[6]


def test_a_time_exit_leaves_at_the_open_after_that_many_bars():
    made = only_trade(trade(table(range(100, 110)), [1] * 10, {"max_bars": 3}))
    assert (made.entry_price, made.exit_price, made.bars, made.exit_reason) == (101, 104, 3, "max_bars")


def test_fees_turn_a_small_gain_into_a_loss_everywhere():
    ledger = trade(table([10, 10, 10.01, 10.01]), [1, 0, 0, 0], costs={"fee_bps": 10}, account={"cash": 1001})
    made = only_trade(ledger)
    assert (made.units, made.pnl) == approx((100, -1.001))
    assert ledger.equity[-1] - 1001 == approx(-1.001)
    assert measure(ledger)["hit_rate"] == 0


@pytest.mark.parametrize(("side", "prices"), [(1, (100.1, 99.9)), (-1, (99.9, 100.1))])
def test_slippage_is_against_the_trader(side, prices):
    made = only_trade(trade(table([100] * 4), [side, 0, 0, 0], costs={"slippage_bps": 10}))
    assert (made.entry_price, made.exit_price) == approx(prices)


@pytest.mark.parametrize("side", [1, -1])
def test_funding_costs_a_long_and_pays_a_short(side):
    bars = table([100] * 5, freq="8h", rate=[0, 0, 0.0001, 0, 0])
    ledger = trade(bars, [side] * 5, costs={"funding": "rate"}, account={"cash": 10_000})
    assert only_trade(ledger).pnl == approx(-side)


def test_absent_funding_is_reported_not_taken_as_zero():
    bars = table([100] * 12, freq="8h", rate=[0.0001] * 4 + [np.nan] * 8)
    with pytest.raises(tt.DataError, match="has no rate from 2020-01-07"):
        trade(bars, [1] * 12, costs={"funding": "rate"})


def test_a_file_of_funding_is_charged_on_the_value_held_at_each_payment():
    bars = walk(72, start="2024-01-01", freq="h")
    rates = pd.Series(np.linspace(-2e-4, 6e-4, 10), pd.date_range("2024-01-01", periods=10, freq="8h"))
    rates.rename("funding_rate").to_csv("funding.csv", index_label="time")
    (made,) = tt.backtest(
        lambda bars: 1, bars, costs=only(funding="funding.csv"), holdout=0
    ).trades.itertuples()
    assert made.costs == approx(made.units * bars.close[7::8].to_numpy() @ rates[1:].to_numpy())


def test_real_funding_payments_are_charged(shared_data):
    funding = shared_data / "bars/crypto_funding/NEARUSDT_funding_2026q1.csv"
    month = str(shared_data / "bars/crypto_1m/NEARUSDT/*2026-02*")
    held = tt.backtest(lambda bars: 1, month, costs=only(funding=str(funding)), holdout=0)
    paid, prices = (
        pd.read_csv(funding),
        pd.read_csv(next(shared_data.glob("bars/crypto_1m/NEARUSDT/*2026-02*"))),
    )
    due = paid.assign(open_time=paid.timestamp // 60_000 * 60_000 - 60_000).merge(prices.iloc[1:])
    made = held.trades.iloc[0]
    assert made.costs == approx((made.units * due.close * due.funding_rate).sum())


@pytest.mark.parametrize(("target", "borrowed"), [(-1, 1.0), (2, 1.0), (1, 0.0)])
def test_borrowing_is_charged_by_calendar_time(target, borrowed):
    bars = table([100] * 262, start="2019-12-31")
    ledger = trade(bars, [target] * 262, costs={"borrow_rate": 0.04}, account={"max_leverage": 2})
    assert measure(ledger)["total_return"] == approx(-0.04 * borrowed, abs=0.001)
    assert only_trade(ledger).pnl == approx(ledger.pnl.sum())


def test_with_no_costs_given_a_stated_default_applies():
    result = tt.backtest("sma_cross", walk())
    assert (result.trades.costs > 0).all()
    assert any("default" in note and "5 bp fee" in note for note in result.notes)


def test_a_position_open_at_the_end_is_closed_and_listed():
    ledger = trade(table([100, 100, 90, 80]), [1] * 4, account={"cash": 100})
    assert (only_trade(ledger).pnl, only_trade(ledger).exit_reason, ledger.equity[-1]) == (-20, "end", 80)


@pytest.mark.parametrize("spike", [210, (100, 210, 90, 95)])
def test_ruin_is_final(spike):
    ledger = trade(table([100, 100, spike, 90, 90]), [-1] * 5, account={"cash": 100}, read={"jumps": "real"})
    metrics = measure(ledger)
    assert ledger.equity.tolist() == [100, 100, 100, -10, -10, -10]
    assert (metrics["annual_growth"], metrics["max_drawdown"], metrics["ruined"]) == (-1, 1, 1)


def test_lots_round_down_and_a_rejected_order_says_why():
    bars, account = table([60_000] * 4), {"cash": 10_000}
    assert only_trade(trade(bars, [1] * 4, account=account | {"lot": 0.0001})).units == approx(0.1666)
    whole = trade(bars, [1] * 4, account=account | {"lot": 1})
    assert whole.trades.empty
    assert whole.figures["rejected_orders"] == 1
    assert "less than one lot" in whole.notes[0]
    assert only_trade(trade(bars, [0.1] * 4, account=account)).units * 60_000 == approx(1000)


def test_leverage_beyond_the_limit_is_cut_and_reported():
    ledger = trade(table([100] * 4), [3] * 4)
    assert only_trade(ledger).units == approx(1000)
    assert "max_leverage" in ledger.notes[0]


@pytest.mark.parametrize("order", ["AB", "BA"])
@pytest.mark.parametrize(("sizes", "winner"), [((0.5, 0.5), "A"), ((0.4, 0.5), "B")])
def test_a_contested_slot_does_not_depend_on_listing_order(order, sizes, winner):
    targets = {name: np.full(4, size) for name, size in zip("AB", sizes, strict=True)}
    ledger = trade({name: table([100] * 4) for name in order}, targets, account={"max_positions": 1})
    assert only_trade(ledger).instrument == winner


def test_exits_free_cash_and_slots_before_entries():
    bars = {"A": table([100] * 5), "B": table([50] * 5)}
    made = trade(bars, {"B": [1, 1, 0, 0, 0], "A": [0, 0, 1, 1, 1]}, account={"max_positions": 1}).trades
    assert made.exit_time[0] == made.entry_time[1]
    assert made.units.tolist() == [2000, 1000]


def test_a_rule_for_one_symbol_gives_each_listed_symbol_an_equal_share():
    bars = {"OLD": table([100] * 10), "NEW": table([50] * 5, start="2020-01-13")}
    result = tt.backtest(lambda bars: 1, bars, costs="free", holdout=0, warmup=0)
    assert result.trades.set_index("instrument").units.to_dict() == {"OLD": 1000, "NEW": 1000}
    assert result.metrics["rejected_orders"] == 0


def literal(bars, targets, fee, slip, stop_loss, take_profit, trailing_stop, max_bars):
    """One symbol with whole positions, written from the manual with no thought for speed."""
    cash, units, blocked, equity = 100_000.0, 0.0, 0, []
    entry = best = since = 0

    def deal(change, price):
        nonlocal cash, units
        paid = price * (1 + slip * np.sign(change))
        cash, units = cash - change * paid - abs(change) * paid * fee, units + change
        return paid

    def exit_within(low, high):
        side = np.sign(units)
        stops = [
            base * (1 - side * away) for base, away in ((entry, stop_loss), (best, trailing_stop)) if away
        ]
        hit = [stop for stop in stops if (low <= stop if side > 0 else high >= stop)]
        goal = entry * (1 + side * take_profit)
        if hit:
            return max(hit) if side > 0 else min(hit)
        return goal if take_profit and (high >= goal if side > 0 else low <= goal) else None

    for at, (open_, high, low, close) in enumerate(bars.to_numpy()[:, :4]):
        wanted = targets[at - 1] if at else 0
        if units and (exit_within(open_, open_) or 0 < max_bars <= at - since):
            blocked = np.sign(units)
            deal(-units, open_)
        blocked = blocked if wanted == blocked else 0
        if units and np.sign(units) != wanted:
            deal(-units, open_)
        if wanted and not units and not blocked:
            entry = best = deal(wanted * cash / (open_ * (1 + slip + fee * (1 + slip * wanted))), open_)
            since = at
        if units:
            best = max(best, open_) if units > 0 else min(best, open_)
            if level := exit_within(low, high):
                blocked = np.sign(units)
                deal(-units, level)
            best = max(best, high) if units > 0 else min(best, low)
        if units and at == len(bars) - 1:
            deal(-units, close)
        equity.append(cash + units * close)
    return equity


def random_exits(random):
    exits = {name: random.choice([0, 0.01, 0.04]) for name in ("stop_loss", "take_profit", "trailing_stop")}
    return {name: float(value) for name, value in exits.items()} | {
        "max_bars": int(random.choice([0, 3, 25]))
    }


@pytest.mark.parametrize("seed", range(25))
def test_equity_matches_a_literal_simulator(seed):
    random = np.random.default_rng(seed)
    bars, exits = walk(400, seed), random_exits(random)
    targets = np.repeat(random.choice([-1, 0, 1], 400), random.geometric(0.06, 400))[:400]
    ledger = trade(bars, targets, exits, costs={"fee_bps": 7, "slippage_bps": 3})
    assert ledger.equity[1:] == approx(literal(bars, targets, 7e-4, 3e-4, **exits), rel=1e-10)


@pytest.mark.parametrize("seed", range(15))
def test_the_short_cut_for_one_symbol_changes_nothing(seed):
    random = np.random.default_rng(seed)
    bars = walk(400, seed, volatility=0.03, freq="8h").assign(rate=random.normal(0, 1e-4, 400))
    bars["member"] = np.repeat(random.random(20) < 0.85, 20)
    targets = np.repeat(random.choice([-2, -0.5, 0, np.nan, 0.7, 1, 2], 400), random.geometric(0.05, 400))[
        :400
    ]
    costs = {"fee_bps": 5, "borrow_rate": 0.05} | ({"funding": "rate"} if seed % 2 else {})
    account = {"max_leverage": 2} | ({"cash_rate": 0.04} if seed % 3 == 0 else {})
    settings = {"exits": random_exits(random), "costs": costs, "account": account, "start": 17}
    alone = trade(bars, targets, **settings)
    beside_an_idle_symbol = trade({"A": bars, "B": bars}, {"A": targets}, **settings)
    assert alone.equity == approx(beside_an_idle_symbol.equity, rel=1e-11)
    assert alone.figures == approx(beside_an_idle_symbol.figures, rel=1e-9)
    assert alone.bets == approx(beside_an_idle_symbol.bets, rel=1e-9)


@pytest.mark.parametrize(
    ("kind", "choices"),
    [
        (float, [-1, 0, 1]),
        (float, [-1, np.nan, 1]),
        (np.int64, [-1, 0, 1]),
        (np.int8, [-2, 0, 1]),
        (np.uint8, [0, 1, 255]),
    ],
)
def test_whole_targets_trade_as_any_others_do_in_a_batch(kind, choices):
    random, bars = np.random.default_rng(0), walk(400, volatility=0.02)
    trials = [np.repeat(random.choice(choices, 400), random.geometric(0.1, 400))[:400] for _ in range(3)]
    trials = [*(each.astype(kind) for each in trials), trials[0] > 0]
    settings = {"costs": {"fee_bps": 5, "borrow_rate": 0.05}, "account": {"max_leverage": 2}}
    setup = ready(lambda bars, at: trials[at], bars, space={"at": (0, 3)}, **settings)
    strategy, window = setup.strategy, Window(0, 400)
    batch = [strategy.orders(setup.data, [{"at": at}], window) for at in range(4)]
    found = strategy.simulator.run(setup.data, batch, window).equity.copy()
    for equity, targets in zip(found, trials, strict=True):
        in_a_pair = trade({"A": bars, "B": bars}, {"A": targets.astype(float)}, **settings)
        assert equity == approx(in_a_pair.equity, rel=1e-11)


def random_portfolio(seed, count=200):
    random = np.random.default_rng(seed)
    bars = {
        name: walk(200, seed * 7 + at, volatility=0.03).iloc[at * 9 : count] for at, name in enumerate("ABCD")
    }
    bars["B"] = bars["B"].drop(bars["B"].index[20:30])
    targets = {name: np.repeat(random.uniform(-0.7, 0.7, 40).round(1), 5)[:count] for name in bars}
    account = {
        "lot": float(random.choice([0, 10])),
        "max_positions": int(random.integers(2, 5)),
        "max_leverage": 1.5,
    }
    costs = {"fee_bps": 10, "slippage_bps": 5, "borrow_rate": 0.05}
    return trade(bars, targets, random_exits(random), account=account, costs=costs)


@pytest.mark.parametrize("seed", range(12))
def test_money_is_conserved(seed):
    ledger = random_portfolio(seed)
    assert len(ledger.trades) > 10
    assert ledger.trades.pnl.sum() == approx(ledger.equity[-1] - ledger.equity[0], abs=1e-6)
    assert ledger.bets.sum() == approx(ledger.trades.pnl.sum(), rel=0.3, abs=5000)
    assert ledger.trades.costs.sum() == approx(ledger.figures["costs"])
    assert ledger.twin_returns.sum() == approx(ledger.figures["twin_return"])


@pytest.mark.parametrize("seed", range(12))
def test_later_data_never_changes_earlier_equity(seed):
    whole, cut = random_portfolio(seed), random_portfolio(seed, count=140)
    assert whole.equity[:140].tolist() == cut.equity[:140].tolist()


@pytest.mark.parametrize("symbol", [None, "SPY", "AAPL", "XOM"])
@pytest.mark.parametrize("stop", [0, 0.04])
@pytest.mark.parametrize("gaps", [True, False])
def test_profit_agrees_with_raptorbt(request, symbol, stop, gaps):
    import raptorbt

    prices = walk(4000).rename(columns=str.title)
    if symbol:
        file = request.getfixturevalue("shared_data") / f"bars/daily/{symbol}.csv.gz"
        prices = pd.read_csv(file, index_col="Date", parse_dates=True)
        prices = prices.drop(columns="Adj Close").loc["2003":].astype(float)
    if not gaps:
        prices["Open"] = prices.Close.shift().fillna(prices.Open)
        prices["High"], prices["Low"] = prices.iloc[:, :4].max(axis=1), prices.iloc[:, :4].min(axis=1)
    setup = ready(
        "sma_cross", prices, costs=only(fee_bps=10), space={"stop_loss": stop}, account={"cash": 1e7}
    )
    ours = setup.strategy.backtest(
        setup.data, [{"fast": 10, "slow": 50, "stop_loss": stop}], setup.scorer.window
    )

    above = (prices.Close.rolling(10).mean() > prices.Close.rolling(50).mean()).to_numpy()
    config = raptorbt.BacktestConfig(
        initial_capital=1e7, fees=0.001, slippage=0.0, fill_timing="next_bar_open"
    )
    config = config.with_close_open_at_end()
    if stop:
        config.set_fixed_stop(stop)
    columns = [prices[name].to_numpy().copy() for name in ("Open", "High", "Low", "Close", "Volume")]
    times = prices.index.as_unit("ns").asi8.copy()
    peer = raptorbt.run_single_backtest(
        times, *columns, above & ~np.roll(above, 1), ~above, config=config
    ).trades()

    assert len(peer) > 40
    assert ours.trades.exit_price.tolist() == approx([each.exit_price for each in peer])
    # It books in cents, and after a gap down it sizes by the last close where we size by the open.
    by_unit = (ours.trades.pnl / ours.trades.units).tolist()
    assert by_unit == approx([each.pnl / each.size for each in peer], abs=1e-6)
    if not gaps:
        assert ours.trades.pnl.tolist() == approx([each.pnl for each in peer], rel=1e-6, abs=0.5)
