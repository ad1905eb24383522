import gc
import json
import weakref
from pathlib import Path

import pytest

import truetune as tt
from tests.making import walk
from truetune.audit import duration
from truetune.audit.auditor import Auditor
from truetune.audit.duration import _START_UP, LUCK_BUDGET
from truetune.search.backtests import BacktestScorer
from truetune.venues.bars import broker

MODEL = {
    "learn": {"features": ["log_return"]},
    "space": {"penalty": 1.0},
    "trials": 2,
    "costs": "free",
    "workers": 1,
}


def recorded_repeats(run):
    return json.loads(Path(run, "record.json").read_text())["study"]["audit"]["repeats"]


def test_a_quick_model_gets_the_luck_test_and_its_run_keeps_that_on_a_slower_machine(monkeypatch):
    monkeypatch.setattr(duration, "LUCK_BUDGET", LUCK_BUDGET)
    monkeypatch.setattr(duration, "_START_UP", _START_UP)
    first = tt.tune("linear", walk(1200), out="run", audit={"evidence": False}, **MODEL)
    assert len(first.audit.luck.copies) >= 3 and recorded_repeats("run") == 39

    monkeypatch.setattr(duration, "LUCK_BUDGET", 1e-9)
    assert tt.tune("linear", walk(1200), out="run", audit={"evidence": False}, **MODEL).audit == first.audit
    assert (
        tt.tune("linear", walk(1200), audit={"evidence": False, "repeats": 39}, **MODEL).audit == first.audit
    )
    slow = tt.tune("linear", walk(1200), out="slow", audit={"evidence": False}, **MODEL)
    assert slow.audit.luck is None and recorded_repeats("slow") == 0
    assert any("Set audit.repeats" in note for note in slow.notes)


def test_only_a_long_audit_is_announced_and_before_it_starts(monkeypatch, capsys):
    settings = {"trials": 3, "audit": {"evidence": False}, "workers": 1}
    tt.tune("sma_cross", walk(300), **settings)
    assert not capsys.readouterr().err

    monkeypatch.setattr(duration, "_NEVER_LONG", 0)
    monkeypatch.setattr(duration, "_seconds_afresh", lambda *given: 2.0)
    tt.tune("sma_cross", walk(300), **settings)
    assert "The audit will take about 3 minutes, or up to 11 minutes" in capsys.readouterr().err
    tt.tune("sma_cross", walk(300), progress=True, **settings)
    told = capsys.readouterr().err
    assert told.index("Searching") < told.index("The audit will take") < told.index("Leak check")
    tt.tune("sma_cross", walk(300), progress=False, **settings)
    assert not capsys.readouterr().err


@tt.strategy(universe=True, days=(5, 30))
def leader(universe, days):
    return universe.rank(universe.returns(days)) == 2


@pytest.mark.parametrize("rule", ["sma_cross", leader])
def test_on_huge_data_one_copy_is_held_at_a_time_and_the_verdict_is_the_same(rule, monkeypatch):
    data, settings = {"A": walk(300), "B": walk(300, 1)}, {"trials": 12, "audit": {"evidence": False}}
    usual = tt.tune(rule, data, workers=1, **settings)
    alive, most, edge_free = weakref.WeakSet(), [], BacktestScorer.edge_free

    def watched(self, *given):
        most.append(len(alive))
        alive.add((scorer := edge_free(self, *given)).data.cache)
        return scorer

    monkeypatch.setattr(BacktestScorer, "edge_free", watched)
    gc.disable()  # which comes far too late for memory in arrays
    try:
        tt.tune(rule, data, workers=1, **settings)
        monkeypatch.setattr("truetune.audit.effort._HUGE", 0)
        assert tt.tune(rule, data, workers=2, **settings).audit == usual.audit
    finally:
        gc.enable()
    assert len(most) > 10 and max(most) <= 1


def test_on_huge_data_no_stage_holds_the_caches_of_the_one_before(monkeypatch):
    copies, seen, edge_free, evidence = weakref.WeakSet(), [], BacktestScorer.edge_free, Auditor.evidence

    def watched_copy(self, *given):
        copies.add((scorer := edge_free(self, *given)).data.cache)
        return scorer

    def watched_evidence(self, *given):
        seen.append((len(copies), self.data.cache.used_bytes))
        return evidence(self, *given)

    monkeypatch.setattr(BacktestScorer, "edge_free", watched_copy)
    monkeypatch.setattr(Auditor, "evidence", watched_evidence)
    monkeypatch.setattr("truetune.audit.effort._HUGE", 0)
    tt.tune("sma_cross", {"A": walk(300), "B": walk(300, 1)}, trials=12, workers=2)
    assert seen == [(0, 0)]


def test_a_result_keeps_its_positions_but_not_the_simulators_bars(monkeypatch):
    laid_out, lay_out = [], broker.lay_out

    def watched(*given):
        tape, symbols = lay_out(*given)
        laid_out.append(weakref.ref(tape.bars))
        return tape, symbols

    monkeypatch.setattr(broker, "lay_out", watched)
    result = tt.backtest("sma_cross", walk(600), {"fast": 5, "slow": 20})
    gc.collect()
    assert laid_out and not any(bars() is not None for bars in laid_out)
    assert len(result.positions)
