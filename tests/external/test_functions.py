import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import truetune as tt
from benchmarks._doors import OUR_COSTS, in_pandas, native
from benchmarks._slips import above, earned, from_the_open, market
from tests.making import only, ready, table, walk
from truetune.core.clock import Window
from truetune.venues.bars.external.made_up import random_walk

QUICK = {"audit": {"evidence": False, "repeats": 0}, "workers": 1}
DATA = walk(400, drift=0.0005)
SCRIPT = """
import truetune as tt

COST = 0.0005

@tt.external(days=(5, 15, 5))
def trend(frame, days=10):
    signal = (frame.close > frame.close.rolling(days).mean()).astype(float)
    returns = signal.shift(1) * frame.close.pct_change() - COST * signal.diff().abs()
    return returns.to_frame("returns").assign(position=signal)
"""


def backtest(function, data=DATA, **settings):
    return tt.backtest(tt.external()(function), data, **{"holdout": 0, "warmup": 0} | settings)


def ledger_of(function, data=DATA, **settings):
    return backtest(function, data, **settings).grades["search"].ledger


def plain(frame):
    return earned(frame, above(frame.close).shift())


def test_the_ledger_is_the_functions_own_returns_and_its_trades_hold_all_of_them():
    ledger = ledger_of(plain)
    assert np.allclose(ledger.returns, plain(DATA).fillna(0))
    assert ledger.trades["pnl"].sum() == pytest.approx(ledger.pnl.sum())


@pytest.mark.parametrize(
    "dress",
    [
        lambda returns: returns.dropna(),
        lambda returns: returns.to_numpy()[1:],
        lambda returns: returns.dropna().reset_index(drop=True),
        lambda returns: returns.tolist(),
        lambda returns: returns.to_frame("strategy"),
        lambda returns: returns[::-1],
        lambda returns: returns.tz_localize("UTC"),
        lambda returns: returns.to_period("D"),
        lambda returns: {"Returns": returns},
    ],
)
def test_returns_may_come_in_any_usual_shape(dress):
    setup = ready(tt.external()(lambda frame: dress(plain(frame))), DATA)
    assert np.allclose(setup.strategy.orders(setup.data, [{}], None)[0].returns, plain(DATA).fillna(0))


@pytest.mark.parametrize(
    ("wrong", "told"),
    [
        (lambda frame: None, "returned None"),
        (lambda frame: 1.3, "one number"),
        (lambda frame: (1 + plain(frame)).cumprod(), "equity.pct_change"),
        (lambda frame: 100 * plain(frame), "not percent"),
        (lambda frame: plain(frame).resample("W").sum(), "which is no bar"),
        (lambda frame: pd.concat([plain(frame)] * 2), "twice"),
        (lambda frame: frame, "none is named 'returns'"),
        (lambda frame: frame["Close"], "did you mean 'close'.*test_functions.py, line"),
        (lambda frame: plain(frame).replace(0.0, np.inf), "infinite"),
    ],
)
def test_what_is_not_returns_is_refused_with_its_mend(wrong, told):
    with pytest.raises(tt.StrategyError, match=told):
        backtest(wrong)


@pytest.mark.parametrize(
    ("earn", "lag"),
    [
        (earned, 1),
        (from_the_open, 1),
        (lambda frame, held: held * frame.open.pct_change(), 2),
        (lambda frame, held: held * np.log(frame.close).diff(), 1),
    ],
)
@pytest.mark.parametrize("wanted", [above(DATA.close), 1.5 * (2 * above(DATA.close, 30) - 1)])
def test_the_twin_inferred_from_returns_is_that_of_the_true_positions(earn, lag, wanted):
    held = wanted.shift(lag).fillna(0)
    ledger = ledger_of(lambda frame: earn(frame, held.reindex(frame.index)))
    assert ledger.twin_returns.sum() == pytest.approx(held.mean() * DATA.close.pct_change().sum(), abs=0.01)
    entries = np.count_nonzero((held != 0) & (held.diff() != 0))
    assert 0.85 * entries <= ledger.figures["trades"] <= 1.05 * entries


def test_holding_a_rising_market_is_no_timing():
    result = tt.tune(tt.external()(lambda frame: frame.close.pct_change()), walk(400, drift=0.003), **QUICK)
    assert result.verdict == "NO_GO" and result.holdout["sharpe"] > 2
    assert result.holdout["timing"] == pytest.approx(0, abs=1e-9)


def as_trades(held):
    times = held.index[held.diff().fillna(0) != 0]
    return pd.DataFrame({"entry_time": pd.Series(times[::2]), "exit_time": pd.Series(times[1::2])})


@pytest.mark.parametrize(
    "offer",
    [
        lambda returns, signal: pd.DataFrame({"returns": returns, "position": signal}),
        lambda returns, signal: (returns, signal.shift()),
        lambda returns, signal: {"returns": returns, "positions": 100 * signal},
        lambda returns, signal: {"returns": returns, "trades": as_trades(signal)},
    ],
)
def test_offered_positions_are_used_however_they_are_dated(offer):
    ledger = ledger_of(lambda frame: offer(plain(frame), above(frame.close)))
    held = above(DATA.close).shift().fillna(0)
    assert ledger.figures["exposure"] == pytest.approx(held.mean(), rel=0.01)
    assert ledger.trades["entry_time"].tolist() == held.index[held.diff() > 0].tolist()


def test_positions_that_did_not_make_the_returns_do_not_make_the_twin():
    ledger = ledger_of(lambda frame: (frame.close.pct_change(), 0 * frame.close))
    assert ledger.figures["exposure"] > 0.99


@pytest.mark.parametrize("hides_it", [True, False])
def test_all_parameters_are_scored_from_the_end_of_the_longest_warm_up(hides_it):
    @tt.external(days=(5, 60))
    def trend(frame, days=10):
        side = np.sign(frame.close - frame.close.rolling(days).mean())
        return (side.fillna(0) if hides_it else side).shift() * frame.close.pct_change()

    for days in (5, 60):
        assert tt.backtest(trend, DATA, {"days": days}).equity["time"].iloc[0] == DATA.index[60]


def test_the_search_never_sees_the_hold_out_and_a_changed_frame_spoils_no_other_trial():
    seen = []

    @tt.external(days=(5, 20, 5))
    def trend(frame, days=10):
        seen.append(frame.index[-1])
        returns = earned(frame, above(frame.close, days).shift())
        frame.loc[:, "close"] = 1.0
        return returns

    result = tt.tune(trend, DATA, search_only=True, workers=1, audit={"repeats": 19})
    assert max(seen) == DATA.index[299] and result.audit.leaks.clean and result.verdict == "NO_GO"


def test_symbols_have_an_equal_slot_each_while_they_are_listed():
    data = {"A": DATA, "B": walk(400, seed=1)[100:]}
    each = pd.concat([plain(own).fillna(0) for own in data.values()], axis=1, sort=True)
    ledger = ledger_of(plain, data)
    assert np.allclose(ledger.returns, each.mean(axis=1))
    assert ledger.trades["pnl"].sum() == pytest.approx(ledger.pnl.sum())


def reverting(frame):
    return -np.sign(frame.close.pct_change()).shift() * frame.close.pct_change()


def test_an_edge_that_only_lacks_its_costs_gets_no_go():
    data = walk(300, volatility=0.002, memory=-0.5)
    bare = tt.tune(tt.external()(reverting), data, **QUICK)
    assert [check.name for check in bare.audit.checks if not check.passed] == ["costs are paid"]
    assert not ledger_of(reverting, data, costs="free").objections
    weak = walk(300, volatility=0.002, memory=-0.05)
    assert 0 < (ledger := ledger_of(reverting, weak)).lead.sum() < 0.04 and not ledger.objections
    charged = ledger_of(reverting, data, costs=only(fee_bps=10))
    turnover = np.sign(data.close.pct_change()).shift().fillna(0).diff().abs().sum()
    assert reverting(data).sum() - charged.returns.sum() == pytest.approx(0.001 * turnover, rel=0.15)


@pytest.mark.parametrize("lag", [0, 1])
@pytest.mark.parametrize(
    "size", [lambda close: above(close), lambda close: (close / close.shift(9) - 1) * 20]
)
def test_the_costs_that_a_function_charges_are_found(size, lag):
    def charging(frame, cost):
        wanted = size(frame.close)
        return wanted.shift() * np.log(frame.close).diff() - cost * wanted.diff().abs().shift(lag), wanted

    assert "No costs could be found" in " ".join(backtest(lambda frame: charging(frame, 0)).notes)
    (told,) = backtest(lambda frame: charging(frame, 0.0007)).report_items
    assert float(told.rows[-1][1].split()[1]) == pytest.approx(7, abs=0.7)


def test_an_edge_between_the_signals_close_and_the_next_open_gets_no_go():
    bodies = np.random.default_rng(0).normal(0, 0.01, 500)
    gaps = np.append(0, -0.5 * bodies[:-1]) + np.random.default_rng(1).normal(0, 0.002, 500)
    close = 100 * np.cumprod((1 + gaps) * (1 + bodies))
    open_ = close / (1 + bodies)
    data = table(
        np.column_stack([open_, np.maximum(open_, close) * 1.002, np.minimum(open_, close) / 1.002, close])
    )
    fade = tt.external()(lambda frame: earned(frame, (frame.close < frame.open).astype(float).shift()))
    result = tt.tune(fade, data, **QUICK)
    assert [check.name for check in result.audit.checks if not check.passed] == ["prices could be had"]


def test_profits_that_are_booked_only_at_the_exit_are_objected_to():
    def monthly(frame):
        return frame.close.pct_change(8).where(np.arange(len(frame)) % 8 == 0, 0.0)

    assert "marked to market" in ledger_of(monthly, walk(1200)).objections


def test_on_a_copy_with_fixed_decisions_the_real_positions_meet_the_copied_prices():
    setup = ready(tt.external()(lambda frame: (plain(frame), above(frame.close))), DATA)
    copy = setup.strategy.null_model.copy(setup.data, 3, 0, True)
    expected = earned(pd.DataFrame({"close": copy.histories[0].close}, DATA.index), above(DATA.close).shift())
    equity = setup.strategy.run_pick(copy, [{}], Window(0, 400)).equity[0]
    assert np.allclose(np.diff(equity) / equity[:-1], expected.fillna(0))


def test_a_stop_order_is_a_fair_bet_on_the_random_walks():
    history = ready(in_pandas, market(0, bars=20_000, strength=0)).data.histories[0]
    made = random_walk(history, 0)
    level = made.open * 1.004
    gains = (made.close / level - 1)[made.high >= level]
    assert len(gains) > 5000 and abs(gains.sum()) < 3 * np.linalg.norm(gains)
    assert np.diff(np.log(made.close)).std() == pytest.approx(0.01, rel=0.05)


@pytest.mark.slow
def test_a_real_edge_gets_the_native_rules_pick_dates_and_verdict(fresh_history):
    data, settings = (
        market(3),
        {"space": {"days": [5, 60]}, "workers": 1, "audit": {"evidence": False, "repeats": 19}},
    )
    ours = tt.tune(native, data, costs=OUR_COSTS, **settings)
    fresh_history()
    theirs = tt.tune(in_pandas, data, **settings)
    assert (theirs.verdict, theirs.params, len(theirs.equity)) == ("GO", ours.params, len(ours.equity))
    assert ours.verdict == "GO" and theirs.holdout["timing"] == pytest.approx(
        ours.holdout["timing"], abs=0.03
    )
    assert tt.backtest(native, data, space={"days": [5, 60]}).spent.earlier_runs == 1


def test_a_blend_earns_the_mean_of_its_members():
    ledger = (
        tt.backtest(in_pandas, DATA, {"blend": [{"days": 5}, {"days": 30}]}, holdout=0, warmup=0)
        .grades["search"]
        .ledger
    )
    assert np.allclose(ledger.returns, (in_pandas(DATA, 5).fillna(0) + in_pandas(DATA, 30).fillna(0)) / 2)


def test_a_large_space_gets_a_hundred_trials():
    assert ready(in_pandas, DATA, space={"days": (2, 5000)}).plan.trials == 100


def test_a_study_file_is_tuned_reproduced_and_paper_traded(command):
    Path("mine.py").write_text(SCRIPT)
    Path("study.toml").write_text('strategy = "mine.py:trend"\ndata = "prices.csv"\n[audit]\nrepeats = 0\n')
    DATA[:350].to_csv("prices.csv", index_label="date")
    result = tt.tune("study.toml", out="run", workers=1)
    assert "How the backtest trades" in Path("run/report.html").read_text()
    assert "costs" not in json.loads(Path("run/record.json").read_text())["study"]
    Path("mine.py").unlink()
    assert tt.reproduce("run", search=True, workers=1).reproduced
    wanted = above(DATA.close, result.params["days"])
    last = int(np.flatnonzero(wanted.diff() != 0)[-1])
    DATA[: last + 1].to_csv("prices.csv", index_label="date")
    (decision,) = tt.record_trades("run", max_age="none").decisions
    assert (pd.Timestamp(decision["time"]), decision["target"]) == (DATA.index[last], wanted.iloc[last])


def test_returns_alone_cannot_be_paper_traded():
    tt.backtest(in_pandas, DATA[:350], out="run")
    with pytest.raises(tt.NotSupported, match="return the `position`"):
        tt.record_trades("run", DATA, max_age="none")


@pytest.mark.slow
def test_the_command_in_worker_processes_gives_the_same_trials(command):
    Path("mine.py").write_text(SCRIPT)
    Path("study.toml").write_text('strategy = "mine.py:trend"\ndata = "prices.csv"\n[search]\ntimeout = 60\n')
    DATA.to_csv("prices.csv", index_label="date")
    command("tune", "study.toml", "--out", "run", "--no-audit", "--workers", "1")
    here = tt.tune("mine.py:trend", "prices.csv", audit=False, workers=1)
    assert pd.read_parquet("run/trials.parquet")["score"].tolist() == here.trials["score"].tolist()


@pytest.mark.slow
def test_a_cluster_gives_the_same_verdict(fresh_history):
    distributed = pytest.importorskip("distributed")
    settings = {"space": {"days": [5, 20]}, "audit": {"evidence": False, "repeats": 19}}
    here = tt.tune(in_pandas, DATA[:200], workers=1, **settings)
    fresh_history()
    options = {"n_workers": 1, "threads_per_worker": 1, "processes": False}
    options |= {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        there = tt.tune(in_pandas, DATA[:200], cluster=client, **settings)
    assert (there.params, there.audit.luck, there.reasons) == (here.params, here.audit.luck, here.reasons)


Portfolio = type("Portfolio", (), {"__module__": "vectorbt.portfolio.base"})


@pytest.mark.parametrize("unmarked", [lambda frame: Portfolio(), lambda frame: frame.close.pct_change()])
def test_a_backtest_that_is_not_marked_is_told_so(unmarked):
    with pytest.raises(tt.StrategyError, match=r"mark it with @tt\.external"):
        tt.backtest(unmarked, walk(60))


def test_an_unmarked_backtest_is_not_graded_as_if_its_returns_were_positions():
    def backtest(bars, days=10):
        close = bars.df["close"]
        held = (close > close.rolling(days).mean()).shift(fill_value=False).astype(float)
        return held * close.pct_change() - 0.001 * held.diff().abs()

    def small(bars, days=10):
        return 0.5 * bars.returns(days)

    quick = {"space": {"days": [10, 20]}, "audit": {"repeats": 0, "evidence": False}, "workers": 1}
    mistaken, meant = (tt.tune(rule, walk(300), **quick) for rule in (backtest, small))
    assert mistaken.finding == "untrustworthy" and "@tt.external" in " ".join(mistaken.reasons)
    assert meant.finding != "untrustworthy"
