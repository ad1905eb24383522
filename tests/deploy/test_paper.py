import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import truetune as tt
from tests.deploy.histories import CASES, OLD, assert_same_trades, feed_with_kills, panel, races, write_bars
from tests.making import table, walk
from truetune.core.clock import DAY
from truetune.core.paper import usual_age
from truetune.core.protocols import Simulator
from truetune.venues.bars.simulator import BarSimulator


def journal(query="SELECT * FROM decisions"):
    with closing(sqlite3.connect(next(Path("paper").rglob("*.sqlite")))) as db, db:
        return pd.read_sql(query, db) if query.startswith("SELECT") else db.execute(query)


@pytest.mark.parametrize("venue", CASES)
@pytest.mark.slow
def test_history_fed_piece_by_piece_under_kills_gives_the_backtests_trades(venue):
    case = CASES[venue]
    case.tune()
    feed_with_kills(case, pieces=6, seed=1)
    assert tt.record_trades("run", **OLD).recorded == 0
    settled, backtest = tt.settle("run"), case.backtest()
    assert_same_trades(settled.trades, backtest.trades)
    assert settled.periods == len(backtest.times)
    assert settled.total_return == approx(backtest.equity[-1] / backtest.equity[0] - 1, abs=0.002)
    assert settled.newly_closed == settled.closed_trades
    assert tt.settle("run").newly_closed == 0


def follower(bars, level=0.0):
    return np.where(bars.close > level, 1.0, 0.0)


def tuned_follower(prices, **settings):
    space = {"level": 100.0} | settings.pop("space", {})
    tt.tune(
        follower, prices, space=space, out="run", audit=False, holdout=0, costs="free", warmup=0, **settings
    )


def test_the_broker_is_told_the_position_and_its_stop_and_never_to_re_enter_after_one():
    prices = table([99, 101, 102, 99, 99, 110, 120, (120, 120, 105, 115), 116])
    tuned_follower(prices[:5], space={"stop_loss": 0.1})
    told = tt.record_trades("run", prices[:6], **OLD)
    assert [(each["time"], each["target"]) for each in told.decisions] == [("2020-01-13", 1)]
    [position] = json.loads(Path(told.orders).read_text())["positions"]
    assert (position["weight"], position["units"], position["stop_price"]) == approx((1, 1e5 / 110, 99))
    assert tt.record_trades("run", prices[:7], **OLD).positions[0]["stop_price"] == approx(108)
    assert tt.settle("run", prices[:7]).trades.exit_reason.tolist() == ["open"]
    stopped = tt.record_trades("run", prices, **OLD)
    assert (stopped.decisions[0]["target"], stopped.positions[0]["units"]) == (1, 0)
    assert (stopped.recorded, stopped.late) == (2, 1)
    assert tt.settle("run", prices).closed_pnl == approx(-10_000)
    with pytest.raises(tt.InputError, match="would rewrite its past trades"):
        tt.record_trades("run", prices, overrides={"stop_loss": 0.2}, **OLD)


def test_recorded_targets_stand_when_a_split_rescales_history():
    prices = table([99, 101, 102, 99, 110, 120, 132, 66])
    tuned_follower({"A": prices[:4]})
    tt.record_trades("run", {"A": prices[:7]}, **OLD)
    before = tt.settle("run", {"A": prices[:7]}).total_return
    split = {"A": prices.assign(adj_close=[*prices.close[:7] / 2, 66])}
    assert "3 recorded decision(s) differ" in str(tt.record_trades("run", split, **OLD))
    assert tt.settle("run", split).total_return == approx(before) == approx(0.1)


def test_a_symbol_whose_bar_is_late_is_still_held():
    prices = {name: table([101, 102, 103, 104, 105, 106, 107]) for name in "AB"}
    tuned_follower({name: each[:4] for name, each in prices.items()})
    lagging = {"A": prices["A"], "B": prices["B"][:6]}
    assert [round(each["weight"], 1) for each in tt.record_trades("run", lagging, **OLD).positions] == [
        0.5,
        0.5,
    ]
    assert tt.settle("run", lagging).closed_trades == 0
    assert tt.record_trades("run", prices, **OLD).recorded == 1
    with pytest.raises(tt.InputError, match=r"symbol\(s\) B, which the data lacks"):
        tt.record_trades("run", {"A": prices["A"]}, **OLD)
    with pytest.raises(tt.Refused, match="the journal has seen"):
        tt.record_trades("run", {name: each[:6] for name, each in prices.items()}, **OLD)


def test_stale_data_is_refused_and_a_forming_bar_decides_nothing():
    today = pd.Timestamp.now("UTC").tz_localize(None).normalize()
    prices = walk(60, start=today - pd.Timedelta(days=59), freq="D")
    tuned_follower(prices[:40])
    with pytest.raises(tt.Refused, match="stale"):
        tt.record_trades("run", prices[:-4])
    assert journal().empty
    told = tt.record_trades("run", prices)
    assert [each["time"] for each in told.decisions] == [str((today - pd.Timedelta(days=1)).date())]
    assert not told.promoted
    assert not journal().promoted.any()


def test_data_is_overdue_later_after_a_friday():
    days = pd.bdate_range("2024-01-01", "2024-03-01").as_unit("ns").asi8
    assert (usual_age(days) / DAY, usual_age(days[:-1]) / DAY) == (5, 3)


@pytest.mark.slow
def test_an_override_is_flagged_and_changes_no_earlier_bet(command):
    case = CASES["markets"]
    case.tune()
    case.write(0.8)
    assert tt.record_trades("run", overrides={"min_edge": 0.03}, **OLD).overrides == {}
    earlier = tt.settle("run").trades
    case.write(0.9)
    told = command("record-trades", "run", "--min-edge", 0.12, "--max-age", "none", "--json").json
    assert told["overrides"] == {"min_edge": {"tuned": 0.03, "used": 0.12}}
    flagged = journal().overrides.notna()
    assert list(flagged) == [False] * len(earlier) + [True] * told["recorded"]
    later = tt.settle("run")
    assert later.trades.stake[: len(earlier)].tolist() == earlier.stake.tolist()
    assert earlier.edge.min() < 0.05 < 0.12 <= later.trades.edge[len(earlier) :].min()
    assert "made under an override" in str(later)
    assert command("record-trades", "run", "--json", expect=1).json["refused"]
    with pytest.raises(tt.InputError, match="did you mean 'min_edge'"):
        tt.record_trades("run", overrides={"minedge": 0.1})


def test_a_market_that_turns_up_after_its_time_is_not_bet_on_and_history_is_required():
    case = CASES["markets"]
    case.tune()
    whole = panel()
    tt.record_trades("run", whole[(whole.market_id % 2 == 0) | (whole.market_id < 600)], **OLD)
    tt.record_trades("run", whole, **OLD)
    bets = tt.settle("run", whole).trades
    assert set(bets[bets.entry_time < whole.decision_date.max()].instrument.astype(int) % 2) == {0}
    with pytest.raises(tt.InputError, match="no longer has that quote"):
        tt.settle("run", whole[whole.market_id != int(bets.instrument[0])])
    with pytest.raises(tt.InputError, match="give all of it"):
        tt.record_trades("run", whole[whole.market_id > 100], **OLD)


@pytest.mark.slow
def test_following_a_growing_stream_resumes_after_a_crash_with_the_same_bets():
    case, current = CASES["exchange"], []
    case.tune()
    shares = iter(np.linspace(0.4, 1, 90)[1:])
    for _ in range(2):
        steps = tt.follow_trades("run", idle="0s", **OLD)
        for number, step in enumerate(steps):
            current += step.decisions
            if number == 45 or (share := next(shares, None)) is None:
                break
            case.write(share)
        steps.close()
    assert current
    assert {each["id"] for each in current} == set(journal().query("late == 0").id)
    assert tt.record_trades("run", **OLD).recorded == 0
    assert_same_trades(tt.settle("run").trades, case.backtest().trades)


def test_after_a_gap_nothing_is_opened_until_the_indicators_are_warm():
    space = {"rsi_window": 2.0, "rsi_num_windows": 15.0, "rsi_overbought": 55.0, "rsi_oversold": 45.0}
    case = CASES["exchange"]
    case.tune(space=space, account={"max_gap": 30}, trials=30, guess=None)
    messages = [json.loads(line) for line in races().splitlines()]
    since_start = lambda time: (time - messages[0]["pt"]) % (4 * 3_600_000) / 1000  # noqa: E731
    Path("gaps.jsonl").write_text(
        "".join(json.dumps(each) + "\n" for each in messages if not 60 < since_start(each["pt"]) < 100)
    )

    def opened(data):
        tt.record_trades("run", data, journal=f"{data}.sqlite", **OLD)
        bets = tt.settle("run", data, journal=f"{data}.sqlite").trades.query("not hedge")
        return since_start(bets.entry_time.astype("int64") // 10**6)

    case.write(1)
    assert opened("races.jsonl").between(100, 129).any()
    assert not opened("gaps.jsonl").between(100, 129).any()
    assert (opened("gaps.jsonl") >= 130).any()
    with pytest.raises(tt.Refused, match="is not made again"):
        tt.record_trades("run", "gaps.jsonl", journal="races.jsonl.sqlite", **OLD)


def test_a_cancel_reaches_the_broker():
    Path("step.py").write_text(
        "import truetune as tt\n"
        "@tt.exchange_step(state={'sent': 0}, wait=[10.0, 10.5])\n"
        "def rest(market, state, wait=10.0):\n"
        "    runner = market.runners[0]\n"
        "    if market.watched > 20 and not state.sent:\n"
        "        state.sent = market.back(runner, 900.0, 2.0, keep=True) + market.back(runner, 1.01, 2.0)\n"
        "    if market.watched > 20 + wait:\n"
        "        market.cancel(runner)\n"
    )
    CASES["exchange"].write(0.5)
    tt.tune("step.py:rest", "races.jsonl", out="run", audit=False, workers=1)
    CASES["exchange"].write(1)
    tt.record_trades("run", **OLD)
    told = [json.loads(each) for each in journal().details[:3]]
    assert [(each["action"], each["bet"], each["keep"]) for each in told] == [
        ("place", 1, True),
        ("place", 2, False),
        ("cancel", 1, True),
    ]


def test_a_journal_is_kept_from_other_runs_other_files_and_later_edits():
    Path("rule.py").write_text("def rule(bars, level=100):\n    return 1.0 * (bars.close > level)\n")
    write_bars({"A": walk(100)}, 1)
    for out, level in (("run", 100), ("other", 95)):
        tt.tune("rule.py:rule", "bars", space={"level": level}, out=out, audit=False)
    with pytest.raises(tt.InputError, match="run record-trades first"):
        tt.settle("run")
    told = tt.record_trades("run", since="2010-03-01", **OLD)
    assert "prove nothing new" in str(told)
    with pytest.raises(tt.InputError, match="trades from 2010-03-01"):
        tt.record_trades("run", since="2010-04-01", **OLD)
    with pytest.raises(tt.RunError, match="is the journal of run"):
        tt.record_trades("other", journal=told.journal, **OLD)
    with pytest.raises(tt.RunError, match="not a truetune journal"):
        tt.record_trades("run", journal="run/trials.sqlite", **OLD)
    with pytest.raises(tt.InputError, match="only exchange streams"):
        next(tt.follow_trades("run"))
    Path("rule.py").write_text(Path("rule.py").read_text().replace(">", "<"))
    assert tt.record_trades("run", **OLD).positions == told.positions
    journal("PRAGMA user_version = 99")
    with pytest.raises(tt.RunError, match="newer truetune"):
        tt.record_trades("run", **OLD)


def test_the_default_account_agrees_with_a_venues_own_and_counts_only_what_was_decided_in_time(
    monkeypatch, clock
):
    prices = walk(330, memory=0.4)
    tt.tune(
        lambda bars, span: bars.returns(span) > 0,
        prices[:300],
        space={"span": [1, 2]},
        audit=False,
        workers=1,
        out="run",
    )
    tt.record_trades("run", prices, journal="own.sqlite", **OLD)
    own = tt.settle("run", prices, journal="own.sqlite")
    monkeypatch.setattr(BarSimulator, "paper", Simulator.paper)
    for end in (300, 320, 321, 322, 330):
        clock(prices.index[end - 1] + pd.Timedelta("23h"))
        told = tt.record_trades("run", prices[:end], keep_last_bar=True)
        assert [each["time"] for each in told.decisions] == [str(prices.index[end - 1].date())]
        settled = tt.settle("run", prices[:end])
        assert settled.periods == end - 300
    ended = settled.trades.dropna(subset="exit_time")
    assert len(ended) > 2 and list(ended["pnl"]) == approx(list(own.trades["pnl"][: len(ended)]))
    assert settled.total_return == approx(own.total_return, abs=0.002)  # a backtest pays to close
    assert settled.forward.outcomes == 4 and "hindsight" in settled.forward.reason
    with pytest.raises(tt.InputError, match="real fills is not supported"):
        tt.settle("run", prices, fills=pd.DataFrame())
