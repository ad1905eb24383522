"""What release 0.1.0 stored opens, reproduces and carries on. make_fixture.py says what the project holds."""

import json
import shutil
import sqlite3
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import truetune as tt
from truetune.core.objective import Objective
from truetune.venues.bars.data import BarData

STUDIES = ("rule", "builtin", "model", "markets", "exchange", "options", "eras", "function")
TRADED = ("rule", "model", "runs/markets", "runs/exchange", "runs/options")
# Runs whose numbers have been corrected since, each with the correction. CHANGELOG.md tells users the same.
CORRECTED = {}
# The upgrade steps of CHANGELOG.md that a study needs to resume its run: a default that has changed is spelled out.
UPGRADED = {"builtin": {"costs": {"borrow_rate": 0}}, "markets": {"costs": {"fee_bps": 30}}}


@pytest.fixture(autouse=True)
def _project(_in_a_fresh_folder):
    with tarfile.open(Path(__file__).with_name("0.1.0.tar.xz")) as archive:
        archive.extractall(filter="data")


def record_of(run):
    return json.loads(Path("runs", run, "record.json").read_text())


def decisions(journal):
    with closing(sqlite3.connect(journal)) as db:
        return db.execute("SELECT id, time, instrument, recorded_at FROM decisions ORDER BY rowid").fetchall()


def resume(run, **changes):
    settings = UPGRADED.get(run, {}) | changes
    return tt.tune(f"{run}.toml", out=f"runs/{run}", audit=False, workers=1, **settings)


def time_passes():
    shutil.copytree("later", "data", dirs_exist_ok=True)


def test_runs_and_versions_are_listed():
    assert len(tt.list_runs().runs) == len([*Path("runs").iterdir()])
    assert [row["run"] for row in tt.list_models().runs] == ["model@1", "rule@1", "script@1"]
    assert tt.load_model("rule").card["hyperparameters"] == record_of("rule")["pick"][0]


@pytest.mark.parametrize("run", [*STUDIES, "backtest"])
def test_a_run_reproduces_on_data_that_has_grown(run):
    if run != "markets":  # there, markets that were open have been settled since
        time_passes()
    outcome = tt.reproduce(f"runs/{run}")
    assert (outcome.data, outcome.code) == ([], [])
    assert outcome.reproduced == (run not in CORRECTED), outcome
    assert outcome.compared > 0
    assert ("corrected since" in str(outcome)) == (run in CORRECTED)


def test_a_scripts_runs_are_used_without_running_it():
    assert tt.reproduce("runs/script").reproduced and tt.reproduce("runs/script-second").reproduced
    tt.promote("runs/script", name="again")
    Path("research.py").unlink()
    time_passes()
    assert tt.record_trades("script", max_age="none").recorded == 100
    assert tt.record_trades("again", max_age="none").recorded > 100
    assert tt.load_model("again").run_id == tt.load_model("script").run_id
    assert not Path("script-ran.log").exists()


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [("0.01", "0.02", "helper.py:SETTINGS"), ("prices -", "prices +", "helper.py:change")],
)
def test_an_edit_since_the_release_is_named(old, new, named):
    if named.endswith("change") and sys.version_info[:2] != (3, 11):
        pytest.skip("the release's digests are of Python 3.11's bytecode")
    Path("helper.py").write_text(Path("helper.py").read_text().replace(old, new))
    assert tt.reproduce("runs/rule").code == [named]
    for refused in (lambda: resume("rule"), lambda: tt.promote("runs/rule", name="again")):
        with pytest.raises(tt.RunError, match=named):
            refused()


def test_data_that_is_read_otherwise_today_is_not_blamed_on_the_user(monkeypatch):
    monkeypatch.setattr(BarData, "fingerprint", lambda self: {})
    assert "If your data is unchanged" in str(tt.reproduce("runs/rule"))
    with pytest.raises(tt.RunError, match="If your data is unchanged"):
        resume("rule")


def test_a_corrected_calculation_is_told_and_its_old_trials_are_not_reused(monkeypatch):
    def corrected(self, metrics, pick=Objective.pick_metric):
        return pick(self, metrics) - 1

    before = pd.read_parquet("runs/rule/trials.parquet").score
    monkeypatch.setattr(Objective, "pick_metric", corrected)
    outcome = tt.reproduce("runs/rule")
    assert not outcome.reproduced and "corrected since" in str(outcome)
    assert resume("rule").trials.score.tolist() == pytest.approx((before - 1).tolist())
    [kept] = Path("runs/rule").glob("record-*.json")
    assert json.loads(kept.read_text())["verdict"] == "GO"


@pytest.mark.parametrize("run", STUDIES)
def test_a_run_resumes_with_its_trials(run):
    before = pd.read_parquet(f"runs/{run}/trials.parquet")
    result = resume(run)
    assert len(result.trials) == len(before)
    if run not in CORRECTED:
        assert result.trials.score.tolist() == pytest.approx(before.score.tolist(), nan_ok=True)
        assert result.params == record_of(run)["pick"][0]


def test_a_run_takes_more_trials_and_its_looks_still_count():
    assert len(resume("builtin", trials=12).trials) == 12
    assert tt.backtest("builtin.toml", params={"fast": 7, "slow": 29}).looks >= 3


def test_a_stored_model_predicts_as_it_did():
    predicted, stored = tt.load_model("model").predict(), pd.read_csv("predicted.csv")
    assert predicted.score.tolist() == pytest.approx(stored.score.tolist(), nan_ok=True)


def test_a_run_is_promoted_and_succeeded():
    assert tt.promote("runs/rule", name="again").card["verdict"] == "GO"
    time_passes()
    previous = tt.tune("rule.toml", from_run="rule", audit=False, workers=1).previous
    assert previous["metrics"]["total_return"] > 0


@pytest.mark.parametrize("run", TRADED)
def test_paper_trading_carries_on_in_its_journal(run):
    before = decisions(next(Path("paper").rglob(f"{tt.load_model(run).run_id}*.sqlite")))
    time_passes()
    recording = tt.record_trades(run, max_age="none")
    after = decisions(recording.journal)
    assert before and after[: len(before)] == before
    assert len(after) - len(before) == recording.recorded > 0
    assert tt.settle(run).newly_closed > 0
