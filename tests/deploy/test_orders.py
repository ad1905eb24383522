"""Orders are right or absent."""

import json
import os
import re
import shutil
import sqlite3
import tarfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import truetune as tt
from tests.deploy.histories import CASES, OLD, live, passed, races
from tests.making import walk

QUICK = {"audit": False, "workers": 1, "out": "run"}
CROSS = {"fast": [3], "slow": [30, 40]}


def after(prices):
    """A moment early on the day after the last bar."""
    return prices.index[-1] + pd.Timedelta("25h")


def leader(universe, days=5):
    return universe.frame(universe.returns(days)).rank(axis=1, ascending=False) == 1


def test_only_the_tuned_series_is_traded_under_whatever_name():
    ours, other = walk(260, 1), walk(260, 2)
    tt.tune("sma_cross", {"A": ours[:200]}, space=CROSS, **QUICK)
    with pytest.raises(tt.InputError, match="has B instead"):
        tt.record_trades("run", {"B": other}, **OLD)
    with pytest.raises(tt.InputError, match="not the prices"):
        tt.record_trades("run", {"A": other}, **OLD)
    tt.record_trades("run", {"A": ours[:230]}, **OLD)
    told = tt.record_trades("run", ours / 2, **OLD)
    assert (told.recorded, told.positions[0]["contract_id"]) == (30, "A")
    with_stray = tt.record_trades("run", {"A": ours, "C": walk(400, 3, freq="D")}, **OLD)
    assert with_stray.positions[0]["weight"] == approx(told.positions[0]["weight"])
    assert (len(with_stray.positions), with_stray.notes[0]) == (1, "Not tuned, so not traded: C.")


@pytest.mark.parametrize("kept", [np.s_[::4], np.r_[:800, 803:840:4]])
def test_bars_of_another_length_are_refused_even_after_the_right_ones(kept):
    prices = walk(840, freq="h")
    tt.tune("sma_cross", {"A": prices[:800]}, space=CROSS, **QUICK)
    with pytest.raises(tt.InputError, match=r"bar length is 4 hours.* 1 hour"):
        tt.record_trades("run", {"A": prices.iloc[kept]}, **OLD)


def test_a_shorter_history_is_traded_only_once_it_is_warm():
    def slow(bars, span=80):
        return bars.close > pd.Series(bars.close).rolling(span).mean().to_numpy()

    prices = {"A": walk(500, 1, drift=0.002), "B": walk(500, 2, drift=0.002)}
    early = {name: each[:300] for name, each in prices.items()}
    tt.tune(slow, early, space={"span": 80}, **QUICK)
    tt.tune("sma_cross", early, space=CROSS, **QUICK | {"out": "cross"})
    with pytest.raises(tt.InputError, match="decides the same on all of them"):
        tt.record_trades("run", {name: each[-70:] for name, each in prices.items()}, strategy=slow, **OLD)
    with pytest.raises(tt.InputError, match="history of B is too short"):
        tt.record_trades("cross", {"A": prices["A"], "B": prices["B"][-25:]}, **OLD)
    with pytest.raises(tt.InputError, match="no bars between"):
        tt.record_trades(
            "cross", {name: each.iloc[np.r_[:300, 495:500]] for name, each in prices.items()}, **OLD
        )
    enough = {name: each[-150:] for name, each in prices.items()}
    targets = []
    for name, data in (("enough", enough), ("whole", prices)):
        tt.record_trades("run", data, strategy=slow, journal=name, **OLD)
        with closing(sqlite3.connect(name)) as db:
            targets.append(set(db.execute("SELECT id, details ->> 'target' FROM decisions")))
    assert len(targets[0]) > 50
    assert targets[0] < targets[1]


def test_a_rotation_waits_for_a_late_file_however_late_but_not_for_a_closed_market(clock):
    rule = tt.strategy(universe=True)(leader)
    prices = {name: walk(160, seed) for seed, name in enumerate("AB")} | {"GONE": walk(60, 5)}

    def record(days, behind=0, **options):
        clock(after(prices["A"][:days]))
        data = {name: each[: days - behind * (name == "B")] for name, each in prices.items()}
        return tt.record_trades("run", data, strategy=rule, **options)

    tt.tune(rule, {name: each[:120] for name, each in prices.items()}, space={"days": 5}, **QUICK)
    orders = record(126).orders
    assert live(orders)
    for days in (127, 140):
        with pytest.raises(tt.Refused, match="for B"):
            record(days, behind=days - 126)
        assert not live(orders)
    assert "--closed B" in json.loads(Path(orders).read_text())["withdrawn"]
    assert record(140, behind=1, closed="B").recorded == 14 + 13
    assert record(141, behind=2).recorded == 1
    with pytest.raises(tt.Refused, match="for B"):
        record(143, behind=1)


def test_shares_are_not_awaited_at_a_weekend_and_a_late_one_gets_no_order(clock):
    prices = {"COIN": walk(200, 1, freq="D"), "SHARE": walk(143, 2)}

    def record(day, share_day=None):
        clock(pd.Timestamp(day) + pd.Timedelta("25h"))
        return tt.record_trades(
            "run", {"COIN": prices["COIN"][:day], "SHARE": prices["SHARE"][: share_day or day]}
        )

    tt.tune("sma_cross", {name: each[:"2010-06-01"] for name, each in prices.items()}, space=CROSS, **QUICK)
    assert {each["instrument"] for each in live(record("2010-06-13").orders)} == {"COIN", "SHARE"}
    late = record("2010-06-14", "2010-06-11")
    assert {each["instrument"] for each in live(late.orders)} == {"COIN"}
    assert "no bar of 2010-06-14 yet for SHARE" in str(late)


def test_an_evening_download_gives_the_days_decision_or_says_why_not(clock):
    prices = walk(203)

    def download(days, hours):
        prices[:days].to_csv("A.csv")
        moment = prices.index[days - 1] + pd.Timedelta(hours=hours)
        os.utime("A.csv", (moment.timestamp(),) * 2)
        clock(moment)

    download(190, 25)
    tt.tune("sma_cross", "A.csv", space=CROSS, **QUICK)
    download(202, 25)
    orders = tt.record_trades("run").orders
    download(203, 17)
    with pytest.raises(tt.Refused, match="--keep-last-bar"):
        tt.record_trades("run")
    assert not live(orders)
    tt.record_trades("run", keep_last_bar=True)
    assert live(orders)[0]["time"] == tt.settle("run").as_of == str(prices.index[-1].date())


def test_a_new_jump_stops_orders_until_it_is_explained(clock):
    prices = walk(220)[["close"]]
    tt.tune("sma_cross", {"A": prices[:200]}, space=CROSS, **QUICK)
    split = {"A": prices.assign(close=prices.close / np.where(np.arange(220) < 219, 1, 2))}
    clock(after(prices))
    with pytest.raises(tt.Refused, match="--jump"):
        tt.record_trades("run", split)
    tt.record_trades("run", split, jumps={"A": 2})
    whole = tt.record_trades("run", {"A": prices}, journal="whole")
    assert tt.settle("run", split).total_return == approx(
        tt.settle("run", {"A": prices}, journal="whole").total_return
    )
    clock(after(prices) + pd.Timedelta("2D 21h"))
    assert ["has no bar of" in " ".join(each.notes) for each in (whole, tt.record_trades("run", split))] == [
        False,
        True,
    ]


def test_a_replay_leaves_the_brokers_file_alone_and_a_new_version_withdraws_it(clock):
    prices = walk(230, 1, memory=0.4)
    prices[:200].to_csv("A.csv")
    for slow in (5, 6):
        tt.tune("sma_cross", "A.csv", space={"fast": 2, "slow": slow}, **QUICK | {"out": str(slow)})
    tt.promote(passed("5"), name="trend")
    clock(after(prices[:220]))
    told = tt.record_trades("trend", {"A": prices[:220]})
    orders = Path(told.orders).read_bytes()
    assert Path(told.orders) == Path("paper/trend/orders.json")
    replay = tt.record_trades("trend", {"A": prices[:220]}, **OLD)
    assert replay.decisions
    assert not live(replay.orders)
    assert Path(told.orders).read_bytes() == orders
    tt.promote("5", name="trend")
    assert live(told.orders)
    tt.promote(passed("6"), name="trend")
    assert not live(told.orders)


def test_one_journal_whatever_the_working_folder_even_one_that_began_elsewhere(monkeypatch):
    home, cron, other = (Path(name).resolve() for name in (".", "cron", "other"))
    walk(200).to_csv("A.csv")
    tt.tune("sma_cross", "A.csv", space=CROSS, **QUICK)
    walk(220).to_csv("A.csv")

    def journal_from(folder):
        folder.mkdir(exist_ok=True)
        monkeypatch.chdir(folder)
        return Path(tt.record_trades(home / "run", **OLD).journal).resolve()

    assert journal_from(cron) == journal_from(home)
    (home / "paper").rename(cron / "paper")
    assert journal_from(cron) == journal_from(other) == next(cron.rglob("*.sqlite"))
    assert not (home / "paper").exists()


def test_a_released_journal_is_migrated_and_its_endless_orders_end(monkeypatch):
    with tarfile.open(Path(__file__).parents[1] / "release/0.1.0.tar.xz") as archive:
        archive.extractall(filter="data")
    orders, registry = Path("paper/rule/orders.json").resolve(), Path("models").resolve()
    assert json.loads(orders.read_text())["valid_until"] is None
    shutil.copytree("later", "data", dirs_exist_ok=True)
    monkeypatch.chdir("later")
    told = tt.record_trades("rule", registry=registry, **OLD)
    assert (Path(told.journal).parent, live(orders)) == (orders.parent, [])
    with closing(sqlite3.connect(told.journal)) as db:
        assert db.execute(
            "SELECT *, (SELECT count(*) FROM outcomes) FROM pragma_user_version"
        ).fetchone() == (2, 0)


def test_the_worst_price_on_bars_gives_away_half_of_an_average_trades_edge():
    prices = walk(420, 1, memory=0.5)
    costs = {"fee_bps": 0, "slippage_bps": 2}
    holdout = tt.tune(
        "sma_cross", {"A": prices[:400]}, space={"fast": 2, "slow": 3}, costs=costs, **QUICK
    ).holdout
    room = min(holdout["timing"], holdout["total_return"]) / holdout["trades"] / 2 + 2e-4
    assert 2e-4 < room < 0.02
    held, seen = None, set()
    for days in range(401, 415):
        [order] = tt.record_trades("run", {"A": prices[:days]}, **OLD).decisions
        assert (order["contract_id"], order["price"]) == ("A", prices.close.iloc[days - 1])
        if held is not None and order["target"] != held:
            side = np.sign(order["target"] - held)
            assert order["worst_price"] / order["price"] - 1 == approx(side * room, rel=0.1)
            seen.add(side)
        held = order["target"]
    assert seen == {1, -1}


def test_an_option_order_names_its_contracts():
    case = CASES["options"]
    case.tune()
    case.write(0.75)
    [order] = tt.record_trades("run", **OLD).positions
    strike, expiry = float(order["legs"].split()[-1]), pd.Timestamp(order["expiry"])
    assert sorted(order["contract_id"]) == [f"A{expiry:%y%m%d}{kind}{strike * 1000:08.0f}" for kind in "CP"]
    assert order["worst_price"] == approx(order["price"], rel=0.11)


def test_an_exchange_bet_names_its_runner_and_ends_with_its_price_or_its_market(clock):
    case = CASES["exchange"]
    case.tune()
    case.write(1)
    tt.record_trades("run", journal="all", **OLD)
    bet = tt.settle("run", journal="all").trades.query("not hedge").iloc[-1]
    market, sent = bet.instrument.split("/")[0], bet.entry_time.value // 10**6
    lines = [line for line in races().splitlines(keepends=True) if json.loads(line)["pt"] <= sent]
    definition = next(
        each for line in lines[::-1] for each in json.loads(line)["mc"] if "marketDefinition" in each
    )

    def orders(seconds, stream):
        Path("now.jsonl").write_bytes(b"".join(stream))
        clock(bet.entry_time + pd.Timedelta(seconds=seconds))
        return tt.record_trades("run", "now.jsonl", journal=str(time.monotonic_ns()))

    order = orders(1, lines).decisions[-1]
    assert (order["market_id"], order["worst_price"]) == (market, bet.price)
    assert f"{market}/{order['selection_id']}" == order["contract_id"] == bet.instrument
    assert pd.Timestamp(order["valid_until"]) == bet.entry_time + pd.Timedelta("5s")
    suspension = {"id": market, "marketDefinition": definition["marketDefinition"] | {"status": "SUSPENDED"}}
    suspended = [*lines, json.dumps({"op": "mcm", "pt": sent + 500, "mc": [suspension]}).encode() + b"\n"]
    for told in (orders(6, lines), orders(1, suspended)):
        assert told.recorded
        assert not [each for each in told.decisions if each["action"] == "place"]
    other_sport = [
        re.sub(rb'("eventTypeId": ?")', rb"\g<1>9", line) if market.encode() in line else line
        for line in lines
    ]
    with pytest.raises(tt.Refused, match="Not tuned, so not traded: WIN in sport 9"):
        orders(1, other_sport)


def test_a_bet_names_its_contract_and_its_worst_price_and_ends_when_its_market_closes(clock):
    times = pd.date_range("2022-01-01 12:00", periods=300)
    panel = pd.DataFrame({"market": range(300), "time": times, "close_time": times + pd.Timedelta("1h")})
    panel = panel.assign(settled=times + pd.Timedelta("6h"), won=np.random.default_rng(0).random(300) < 0.7)
    panel = panel.assign(ask=0.5, bid=0.48, feature_chance=0.7, contract_id="T-" + panel.market.astype(str))
    policy, costs = {"min_edge": 0.1}, {"fee_bps": 0, "fee_rate": 0.04}
    tt.tune("column", panel[:290], policy=policy, costs=costs, **QUICK)
    panel = panel.assign(won=panel.won[:-1].astype(float), settled=panel.settled[:-1])
    clock(times[-1] + pd.Timedelta("10min"))
    [order] = live(tt.record_trades("run", panel).orders)
    assert (order["contract_id"], order["price"], order["odds"]) == ("T-299", 0.5, 2)
    worst = order["worst_price"]
    assert 0.1 <= 0.7 - worst - 0.04 * worst * (1 - worst) < 0.101
    assert pd.Timestamp(order["valid_until"]) == times[-1] + pd.Timedelta("1h")
    clock(times[-1] + pd.Timedelta("61min"))
    assert tt.record_trades("run", panel, max_age="30d").decisions == []
    assert "the feature feature_form" in str(
        tt.record_trades("run", panel.assign(feature_form=1.0), max_age="30d")
    )
    with pytest.raises(tt.InputError, match="lacks feature_chance"):
        tt.record_trades("run", panel.rename(columns={"feature_chance": "feature_form"}))


def test_orders_on_bars_fit_a_terminal():
    def dip(bars):
        return tt.orders(True, leave=bars.rsi(2) > 50, max_bars=3, stop_price=0.9 * bars.close)

    bars = {"SPY": walk(120), "QQQ": walk(120, seed=2)}
    tt.tune(dip, {name: own[:100] for name, own in bars.items()}, account={"fill": "close"}, **QUICK)
    lines = str(tt.record_trades("run", bars, max_age="none", strategy=dip)).splitlines()
    header = lines[lines.index("Last decisions of the replay") + 1]
    assert len(header) <= 80 and {"instrument", "enter", "max_bars", "stop_price"} <= {*header.split()}
    assert any(line.startswith(f"For all: time {bars['SPY'].index[-1].date()}, fill close") for line in lines)
