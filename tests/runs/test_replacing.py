"""Finished results stand until their replacement is whole."""

import json
import time
from pathlib import Path

import pytest

import truetune as tt
from tests.making import walk
from truetune.runs import saving

QUICK = {"out": "run", "workers": 1, "audit": {"repeats": 0, "evidence": False}}


class Killed(BaseException):
    pass


def tune(trials, **changes):
    return tt.tune("sma_cross", walk(500), trials=trials, **QUICK | changes)


def results():
    return {path.name: path.read_bytes() for path in Path("run").glob("[!.]*") if "sqlite" not in path.name}


def record(name="record.json"):
    return json.loads(Path("run", name).read_text())


def test_a_second_tune_that_is_cut_short_changes_no_result(monkeypatch):
    def killed(result):
        raise Killed

    tune(5)
    before = results()
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(saving, "page", killed)
        tune(40)
    assert results() == before
    assert tune(40).params == record()["pick"][0]
    assert (results().keys(), record()["tuning"]["trials"]) == (before.keys(), 40)


def test_a_move_that_is_cut_short_is_completed_by_the_next_reader(monkeypatch):
    def killed_at_the_report(path, target, replace=Path.replace):
        if target == Path("run/report.html"):
            raise Killed
        return replace(path, target)

    tune(5)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Path, "replace", killed_at_the_report)
        tune(40)
    assert record()["verdict"] and Path("run/report.html").exists()
    assert tt.reproduce("run").reproduced
    assert record()["tuning"]["trials"] == 40
    assert [record("params.json")] == record()["pick"]


def test_tuning_again_without_the_audit_loses_no_verdict():
    verdict = tune(5).verdict
    before = results()
    tune(5, audit=False)
    tune(5, search_only=True)
    assert results() == before
    tune(40, audit=False)
    [kept] = Path("run").glob("record-*.json")
    assert (record()["verdict"], record(kept.name)["verdict"]) == (None, verdict)
    assert results()[kept.stem.replace("record", "report") + ".html"] == before["report.html"]
    assert tt.reproduce(kept).reproduced


def test_a_backtest_never_overwrites_tuned_results():
    tune(5)
    Path("run/trials.sqlite").unlink()
    with pytest.raises(tt.RunError, match="holds tuned results"):
        tt.backtest("sma_cross", walk(500), out="run")


def test_the_copy_of_a_table_overwrites_no_file_of_the_users():
    walk(100).to_parquet("data-1.parquet")
    with pytest.raises(tt.RunError, match="would be overwritten"):
        tt.backtest("sma_cross", walk(50), out=".")


@pytest.mark.slow
def test_defaults_that_hang_are_no_twin():
    def rule(bars, period=20):
        time.sleep(600 * (period == 20))
        return bars.close > bars.sma(period)

    result = tt.tune(rule, walk(), space={"period": [5, 6]}, warmup=20, timeout=0.5, audit=False, workers=1)
    assert "untuned defaults" not in result.grades["search"].twins
    assert result.grades["search"].twins
