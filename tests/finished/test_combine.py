import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import truetune as tt
from tests.making import walk
from truetune.audit.outlook import Stretch
from truetune.runs.examples import copy_example
from truetune.runs.mixing.judging import joined_p
from truetune.runs.mixing.weights import weights_of


@tt.strategy(days=(1, 3))
def follow(bars, days=1):
    return np.sign(bars.close - tt.lag(bars.close, days))


@tt.strategy(days=(2, 4))
def above_mean(bars, days=2):
    return bars.close > bars.sma(days)


def peek(bars):
    return np.roll(bars.close, -2) > np.roll(bars.close, -1)


def run(rule, bars, name, **settings):
    return tt.backtest(rule, bars, out=name, **{"costs": "free", "search_only": True} | settings)


def stretches(*rows):
    return [Stretch(row, row, 0.0, 0.0, 0.0) for row in rows]


def test_weights_even_out_risk_share_it_between_twins_and_drop_losers():
    noise = np.linalg.qr(np.column_stack([np.ones(500), np.random.default_rng(0).normal(size=(500, 3))]))[
        0
    ].T[1:]
    one, two, loser = noise[0] + 0.005, noise[1] + 0.005, noise[2] - 0.005
    assert weights_of(stretches(one, 3 * two)) == pytest.approx([0.75, 0.25])
    assert weights_of(stretches(one, one, two)) == pytest.approx(np.array([1, 1, 1.8]) / 3.8)
    assert weights_of(stretches(one, two, loser, 0 * one)) == pytest.approx([0.5, 0.5, 0, 0], abs=1e-9)


def test_tests_that_are_alike_add_no_evidence():
    leads, p_values = np.random.default_rng(0).normal(size=(2, 20_000)), np.array([0.05, 0.05])
    assert joined_p(p_values, np.ones(2), leads) == pytest.approx(0.01, abs=0.001)
    assert joined_p(p_values, np.ones(2), leads[[0, 0]]) == pytest.approx(0.05)


def test_the_mix_is_its_members_accounts_and_the_holdout_sets_no_weight():
    first, second = walk(400, seed=1, memory=0.3), walk(400, seed=2, memory=0.3)
    runs = [
        run(follow, first, "a", search_only=False, note="Made up."),
        run(above_mean, second, "b", search_only=False),
    ]
    mix = tt.combine(runs)
    assert sum(mix.weights.values()) == pytest.approx(1) and min(mix.weights.values()) > 0
    held_out = [each.grades["holdout"].ledger for each in (*runs, mix)]
    assert held_out[2].equity == pytest.approx(
        mix.weights["a"] * held_out[0].equity + mix.weights["b"] * held_out[1].equity
    )
    assert held_out[2].trades["pnl"].sum() == pytest.approx(mix.holdout["total_pnl"])
    searched = pd.concat(
        [each.equity.query("window == 'search'").set_index("time")["equity"] for each in runs],
        axis=1,
        sort=True,
    )
    assert mix.correlation.loc["a", "b"] == pytest.approx(searched.pct_change().corr().iloc[0, 1], abs=0.02)
    assert mix.members.loc["a", "holdout_adds"] == pytest.approx(
        mix.holdout["sharpe"] - runs[1].holdout["sharpe"]
    )
    assert mix.note == "a: Made up." and "chosen here, so flattering" in repr(mix)
    assert mix.looks == 3 and mix.audit.charges["holdout"].times >= 100 and len(tt.history(first).runs) == 2

    second.iloc[300:, :4] = second.iloc[300:, :4].to_numpy()[::-1] * second.iloc[299, 3] / second.iloc[-1, 3]
    assert tt.combine(runs[0], run(above_mean, second, "c/b"), search_only=True).weights == mix.weights


def test_a_members_leak_and_its_looks_under_another_history_count(fresh_history):
    runs = [run(rule, walk(300), rule.__name__, search_only=False) for rule in (peek, follow)]
    fresh_history()
    tt.backtest(lambda bars: np.arange(len(bars)) % 7 == 0, walk(300))  # unlike either
    mix = tt.combine(runs)
    assert mix.finding == "untrustworthy" and mix.reasons[0].startswith("peek: ")
    assert mix.audit.charges["holdout"].times >= 4


def test_members_pay_for_the_markets_that_they_were_picked_among(fresh_history):
    quick = {"audit": {"repeats": 19, "evidence": False}, "search_only": True, "costs": "free", "workers": 1}
    runs = [tt.tune(follow, walk(200, seed, memory=0.2), out=str(seed), **quick) for seed in (0, 1)]
    fresh_history()
    alone = tt.combine(runs, search_only=True).audit.p_value
    fresh_history()
    for seed in range(2, 12):
        tt.tune(follow, walk(200, seed), **quick | {"audit": False})
    assert tt.combine(runs, search_only=True).audit.p_value > 5 * alone


def test_each_member_is_held_to_its_own_rate_on_cash():
    runs = [run(follow, walk(300, seed, memory=0.3), str(seed), risk_free=0.3 * seed) for seed in (0, 1)]
    mix = tt.combine(runs, search_only=True)
    assert mix.members["search_sharpe"].tolist() == pytest.approx([each.metrics["sharpe"] for each in runs])
    assert mix.objective.risk_free == pytest.approx(0.3 * mix.weights["1"])


def test_the_holdout_is_the_dates_that_none_searched_whatever_the_bars():
    daily = run(follow, walk(200, start="2020-01-06"), "daily", holdout="2020-07-01")
    hourly = run(follow, walk(1100, seed=1, start="2020-01-06", freq="6h"), "hourly", holdout="2020-08-03")
    mix = tt.combine(daily, hourly, out="mix")
    days = mix.equity.query("window == 'holdout'")["time"]
    assert days.iloc[0] == pd.Timestamp("2020-08-03") and (days.diff()[1:] == pd.Timedelta(days=1)).all()
    assert tt.combine(daily, hourly, search_only=True, out="mix").equity["time"].max() < pd.Timestamp(
        "2020-07-01"
    )
    assert tt.reproduce("mix").reproduced
    by_noon = run(
        follow, walk(1100, seed=1, start="2020-01-06", freq="6h"), "noon", holdout="2020-06-02 12:00"
    )
    assert tt.combine(daily, by_noon, search_only=True).equity["time"].max() == pd.Timestamp("2020-06-01")
    with pytest.raises(tt.RunError, match="a mix of other runs"):
        tt.combine({"one": daily, "two": hourly}, out="mix")
    with pytest.raises(tt.RunError, match="holds a mix"):
        run(follow, walk(100), "mix")


def test_what_cannot_be_mixed_is_named():
    early, late = (run(follow, walk(100, start=start), start) for start in ("2010-01-04", "2015-01-05"))
    walk(100).to_csv("bars.csv")
    changed = run(above_mean, "bars.csv", "changed")
    walk(100, seed=1).to_csv("bars.csv")
    for runs, message in [
        ([early], "2 to 50 runs"),
        ([early, early], "the same run"),
        ([early, late], "share no search dates"),
        ([early, changed], "other data"),
        ([early, tt.backtest(follow, walk(100))], "was not kept"),
    ]:
        with pytest.raises(tt.InputError, match=message):
            tt.combine(runs)


@pytest.mark.slow
def test_a_mix_of_sealed_edges_goes_into_production_and_trades_as_its_members_do():
    whole = {name: walk(760, seed=seed, memory=0.45) for seed, name in enumerate("AB")}
    for name, bars in whole.items():
        bars[:700].to_csv(f"{name}.csv")
    rules = {"a": (follow, "A.csv"), "b": (above_mean, "A.csv"), "c": (follow, "B.csv")}
    audit = {"repeats": 19, "evidence": False}
    for name, (rule, data) in rules.items():
        tt.tune(rule, data, out=name, search_only=True, audit=audit, workers=1)
    mix = tt.combine(*rules, out="mix")
    assert mix.verdict == "GO" and mix.audit.charges["holdout"].times == 1
    assert tt.combine(*rules, out="mix").audit.p_value == mix.audit.p_value
    for days in (730, 760):
        for name, bars in whole.items():
            bars[:days].to_csv(f"{name}.csv")
        if days == 730:
            assert tt.reproduce("mix").reproduced and tt.promote("mix").card["hyperparameters"] == mix.weights
            shutil.rmtree("mix")
        recorded = tt.record_trades("mix", max_age="none")
        alone = {name: tt.record_trades(name, max_age="none") for name in rules}
    returns = {name: tt.settle(name).total_return for name in rules}
    for name in rules:
        shutil.rmtree(name)
    assert tt.settle("mix").total_return == pytest.approx(
        sum(mix.weights[name] * returns[name] for name in rules)
    )
    units = {name: mix.weights[name] * alone[name].positions[0]["units"] for name in rules}
    netted = {each["instrument"]: each["units"] for each in recorded.positions}
    assert netted == pytest.approx({"A": units["a"] + units["b"], "B": units["c"]})
    assert tt.record_trades("mix", max_age="none").recorded == 0 < recorded.recorded


@pytest.mark.slow
def test_bets_and_bars_mix_through_the_command(command):
    copy_example("markets", Path("markets"))
    bets = tt.backtest("markets/study.toml", out="bets", search_only=True)
    first, last = bets.equity["time"].iloc[[0, -1]].dt.normalize()
    days = (last - first).days * 2
    run(follow, walk(days, start=first, freq="D", memory=0.2), "bars", holdout=str(last.date()))
    told = command("combine", "bets", "bars", "--json").json
    assert told["verdict"] and told["weights"].keys() == told["correlation"].keys() == {"bets", "bars"}
    assert tt.reproduce(told["out"]).reproduced
    data = {"bars": walk(days, start=first, freq="D", memory=0.2)}
    recorded = tt.record_trades(told["out"], data, since=str(last.date()), max_age="none")
    assert recorded.recorded and tt.settle(told["out"], data).closed_trades


@pytest.mark.slow
@pytest.mark.parametrize("example", ["options", "ratings"])
def test_options_and_exchange_bets_mix_with_bars(example):
    copy_example(example, Path(example))
    own = tt.backtest(f"{example}/study.toml", out="own")
    times = own.equity.groupby("window")["time"]
    first, split, last = times.min()["search"], times.min()["holdout"], times.max()["holdout"]
    step = (last - first) / 400 if example == "ratings" else pd.Timedelta(days=1)
    bars = walk(
        (last - first) // step + 2, start=first.floor("D") if step.days else first, freq=step.floor("min")
    )
    run(follow, bars, "bars", holdout=str(split))
    mix = tt.combine("own", "bars", out="mix", workers=1)
    alone = mix.grades["holdout"].twins["own alone"]
    assert alone.equity[-1] / alone.equity[0] - 1 == pytest.approx(own.holdout["total_return"], abs=0.01)
    assert alone.trades["pnl"].sum() == pytest.approx(alone.pnl.sum()) and len(alone.trades)
    assert mix.audit.charges["holdout"].times >= 100 and tt.reproduce("mix").reproduced
