import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import truetune as tt
from tests.making import ready, table, walk
from truetune.audit import luck
from truetune.audit.holdout import holdout_test
from truetune.core.progress import Progress
from truetune.core.protocols import NullModel
from truetune.search.store import Store

CHEAP = {"fee_bps": 1, "slippage_bps": 0, "borrow_rate": 0}
QUICK = {"costs": CHEAP, "audit": {"evidence": False, "repeats": 39}, "workers": 1}
EDGE = walk(1500, memory=0.3)


@tt.strategy(period=(1, 12))
def momentum(bars, period=5):
    return bars.returns(period) > 0


def failed(result):
    return [check.name for check in result.audit.checks if not check.passed]


def test_a_clear_edge_is_go():
    result = tt.tune(momentum, EDGE, **QUICK)
    assert (result.verdict, result.audit.luck.matched) == ("GO", 0)
    assert result.audit.p_value < 0.005


@pytest.mark.parametrize("drift", [0, 0.001, -0.001])
@pytest.mark.slow
def test_edge_free_markets_are_rarely_go_and_their_p_values_are_spread_evenly(drift):
    @tt.strategy(period=(1, 12), side=[-1, 1], bias=[0, 1])
    def anything(bars, period, side, bias):
        return (side * np.sign(bars.returns(period)) + bias * np.sign(drift)) / 2

    results = [tt.tune(anything, walk(500, seed, drift), **QUICK) for seed in range(30)]
    assert sum(result.verdict == "GO" for result in results) <= 4
    assert np.mean([result.audit.luck.p_value for result in results]) == approx(0.5, abs=0.16)
    assert np.mean([result.audit.holdout.p_value for result in results]) == approx(0.5, abs=0.16)


def test_holding_a_rising_market_is_no_edge():
    result = tt.tune(
        lambda bars, gap: np.arange(len(bars)) % gap > 0,
        walk(1500, 1, drift=0.002),
        space={"gap": (5, 15)},
        **QUICK,
    )
    assert result.holdout["sharpe"] > 1.5
    assert "not luck" in failed(result)


def test_a_leak_is_no_go_however_good_it_looks():
    result = tt.tune(
        lambda bars, ahead: np.roll(bars.close, -ahead) > bars.close,
        walk(800),
        space={"ahead": (1, 3)},
        **QUICK,
    )
    assert result.holdout["sharpe"] > 5
    assert "no leak" in failed(result)


def test_a_real_edge_that_costs_eat_is_no_go():
    result = tt.tune(momentum, EDGE, space={"period": [1, 2]}, **QUICK | {"costs": {"fee_bps": 60}})
    assert {"profit", "timing pays"} <= {*failed(result)}
    assert result.finding == "no edge"


def test_too_few_trades_say_how_much_more_data_is_needed():
    result = tt.tune("sma_cross", walk(1000), space={"fast": [40, 50], "slow": 150}, **QUICK)
    assert result.finding == "too little evidence"
    assert "enough trades" in failed(result)
    assert "more data" in next(check.remedy for check in result.audit.checks if check.name == "enough trades")


def test_a_payoff_that_has_never_lost_cannot_be_judged():
    wave = table(100 + 5 * np.sin(np.arange(1200) / 5))
    assert failed(tt.tune(momentum, wave, **QUICK)) == ["enough losses"]


def test_each_test_can_decide_alone_and_with_neither_there_is_no_go(fresh_history):
    alone = tt.tune(momentum, EDGE, **QUICK | {"audit": {"repeats": 0, "evidence": False}})
    assert (alone.verdict, alone.audit.luck) == ("GO", None)
    assert "the hold-out decides alone" in " ".join(alone.reasons)
    fresh_history()
    whole = tt.tune(momentum, EDGE, holdout=0, **QUICK)
    assert (whole.verdict, whole.audit.holdout) == ("GO", None)
    neither = tt.tune(momentum, EDGE, holdout=0, audit={"repeats": 0, "evidence": False})
    assert (failed(neither), neither.audit.p_value) == (["not luck"], None)


def test_sign_flips_stand_in_for_copies_where_there_are_none():
    def p_value(data):
        setup = ready(momentum, data, holdout=0.5)
        window, without_copies = setup.windows["holdout"], replace(setup.strategy, null_model=NullModel())
        ledger = setup.strategy.backtest(setup.data, [{"period": 1}], window)
        found = holdout_test(
            without_copies, setup.data, [{"period": 1}], window, ledger, 0, False, Progress()
        )
        assert "sign flips" in found.method
        return found.p_value

    assert p_value(EDGE) < 0.01
    assert np.mean([p_value(walk(600, seed, drift=0.002)) for seed in range(40)]) == approx(0.5, abs=0.13)


def test_the_repeats_are_the_same_search(monkeypatch):
    plans, search = [], luck.Search
    monkeypatch.setattr(
        luck,
        "Search",
        lambda scorer, plan, *rest, **named: plans.append((plan, scorer.objective)) or search(scorer, plan),
    )
    result = tt.tune(
        "sma_cross", walk(), sampler="anneal", trials=30, prune=True, limits={"min_trades": 2}, **QUICK
    )
    assert len(plans) == len(result.audit.luck.copies) >= 3
    assert all(each == (result.searched.plan, result.objective) for each in plans)


def test_the_winner_is_saved_before_the_audit_which_resumes(monkeypatch):
    repeat, numbers = luck.Repeat.__call__, []

    def interrupted(self, number):
        numbers.append(number)
        if len(numbers) == 8:
            raise KeyboardInterrupt
        return repeat(self, number)

    unbroken = tt.tune(momentum, EDGE, **QUICK)
    monkeypatch.setattr(luck.Repeat, "__call__", interrupted)
    with pytest.raises(KeyboardInterrupt):
        tt.tune(momentum, EDGE, out="run", **QUICK)
    assert json.loads(Path("run/params.json").read_text()) == unbroken.params
    assert json.loads(Path("run/record.json").read_text())["verdict"] is None
    assert tt.tune(momentum, EDGE, out="run", **QUICK).audit == unbroken.audit
    assert numbers[7:10] == [7, 7, 8]


def test_the_verdict_is_the_same_on_any_number_of_workers():
    assert (
        tt.tune(momentum, walk(), **QUICK).audit == tt.tune(momentum, walk(), **QUICK | {"workers": 3}).audit
    )


def test_the_evidence_counts_every_trial_and_finds_what_matters():
    @tt.strategy(period=(1, 30), idle=(1, 30))
    def two_knobs(bars, period, idle):
        return (bars.returns(period) > 0) * (1 - idle / 1000)

    settings = QUICK | {"sampler": "random", "out": "run", "audit": {"repeats": 19}}
    tt.tune(two_knobs, EDGE, trials=40, **settings | {"audit": False})
    result = tt.tune(two_knobs, EDGE, trials=120, **settings)
    evidence = result.evidence
    assert evidence.trials == 120
    assert evidence.deflated_sharpe < evidence.probabilistic_sharpe["search"]
    assert evidence.importance["period"] > 0.9
    assert evidence.overfit.probability < 0.2
    assert evidence.noise[-1].sharpe < evidence.noise[0].sharpe
    assert (
        evidence.intervals["holdout"].sharpe[0]
        < result.holdout["sharpe"]
        < evidence.intervals["holdout"].sharpe[1]
    )
    moved = next(each for each in evidence.neighbours if each.parameter == "period")
    assert (
        moved.score
        == tt.backtest(two_knobs, EDGE, result.params | {"period": moved.value}, costs=QUICK["costs"]).score
    )
    with Store(Path("run/trials.sqlite")) as store:
        sums = np.concatenate([blocks[:, 0].sum(axis=1) for _, blocks in store.blocks()])
    assert sums[result.best_trial] == approx(result.grades["search"].ledger.returns.sum(), rel=1e-5)


def test_a_blend_trades_the_average_position_of_bootstrap_winners():
    data = walk(1500, 5)
    result = tt.tune("sma_cross", data, pick="blend", trials=200, out="run", **QUICK)
    assert len(result.pick) == 25
    assert len({tuple(member.values()) for member in result.pick}) > 3
    averaged = tt.backtest(
        lambda bars: np.mean([bars.sma(each["fast"]) > bars.sma(each["slow"]) for each in result.pick], axis=0),
        data, costs=QUICK["costs"],
    )  # fmt: skip
    assert averaged.holdout["total_pnl"] == approx(result.holdout["total_pnl"])
    assert tt.backtest("sma_cross", data, "run/params.json", costs=QUICK["costs"]).holdout == result.holdout
    assert tt.reproduce("run", search=True).reproduced


@pytest.mark.parametrize("rolling", [False, True])
def test_walk_forward_tunes_each_window_on_earlier_dates_alone(rolling):
    def walked(data):
        settings = {"walk_forward": {"windows": 4, "rolling": rolling}, "holdout": 0, "warmup": 20}
        return tt.tune(momentum, data, costs=CHEAP, audit=False, **settings).walk_forward

    data = walk(1020, 2)
    whole = walked(data)
    assert [each.tuned_on[0] == whole.stretches[0].tuned_on[0] for each in whole.stretches[1:]] == [
        not rolling
    ] * 3
    assert all(each.tuned_on[1] < each.traded[0] for each in whole.stretches)
    assert whole.growth[-1] == approx(np.prod([1 + each.total_return for each in whole.stretches]))
    assert len(whole.times) == 600
    third = whole.stretches[2]
    by_hand = tt.tune(
        momentum,
        data[: third.tuned_on[1]],
        holdout=0,
        warmup=data.index.get_loc(third.tuned_on[0]),
        costs=CHEAP,
        audit=False,
    )
    assert [by_hand.params] == third.pick
    data.iloc[720:, :4] = data.iloc[:719:-1, :4].to_numpy()
    assert [each.pick for each in walked(data).stretches[:3]] == [each.pick for each in whole.stretches[:3]]
