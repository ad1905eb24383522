import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import truetune as tt
from tests.deploy.histories import OLD, panel, passed
from tests.making import walk
from tests.models.generated import bars
from truetune.audit.effective import effective_count
from truetune.deploy.registry.index import Index
from truetune.deploy.registry.stored import is_users_module
from truetune.learn import storing

RULE = """
import numpy as np
import truetune as tt
from helper import change

@tt.strategy(span=(1, 6))
def trend(bars, span=3):
    return np.sign(change(bars.close, span))
"""


def study(memory=0.4, count=900, seed=1, prices=None):
    Path("rule.py").write_text(RULE)
    Path("helper.py").write_text("import truetune as tt\ndef change(x, n):\n    return x - tt.lag(x, n)\n")
    (walk(count, seed, memory=memory) if prices is None else prices).to_csv("prices.csv")
    Path("study.toml").write_text('strategy = "rule.py:trend"\ndata = "prices.csv"\n')
    return "study.toml"


@pytest.mark.parametrize(("correlation", "known"), [(0.5, 44.37), (0.9, 5.74), (0, 100), (1, 1)])
def test_the_effective_trial_count_matches_known_values(correlation, known):
    sources = np.linalg.svd(np.ones((1, 102)))[2][1:]  # uncorrelated, and each sums to 0
    trials = correlation**0.5 * sources[0] + (1 - correlation) ** 0.5 * sources[1:]
    assert effective_count(np.split(trials + 3, 4), np.ones(102), 0, 200_000) == approx(known, rel=0.04)


@pytest.mark.slow
def test_by_default_a_clear_edge_is_promoted_and_noise_is_not(fresh_history, command):
    tt.tune(study(memory=0), out="runs/noise")
    assert "The verdict is NO_GO." in command("promote", "runs/noise", "--json", expect=1).json["reasons"]
    assert not Path("models").exists()
    fresh_history()
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    result = tt.tune(study(), out="runs/edge")
    for step in (["init", "-q"], ["add", "rule.py"], ["commit", "-qm", "rule"]):
        subprocess.run([*git, *step], check=True)
    told = command("promote", "runs/edge", "--json").json
    card, scores = told["card"], told["card"]["cv_scores"]
    assert card == json.loads(Path("models/trend", card["run_id"], "card.json").read_text())
    assert card["git_commit"] == subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert (card["name"], card["version"], card["type"], card["verdict"]) == ("trend", 1, "rule", "GO")
    assert (card["hyperparameters"], card["data_version"]) == (result.params, "2010-01-04:2013-06-14")
    assert (card["costs"]["fee_bps"], card["policy"]["account"]["cash"]) == (5, 100_000)
    assert (
        scores["deflated_sharpe"]
        == result.evidence.deflated_by_luck
        > scores["deflated_sharpe_threshold"]
        == 0.75
    )
    assert (scores["published_deflated_sharpe"], scores["n_trials"]) == (result.evidence.deflated_sharpe, 6)


def test_the_gate_needs_a_verdict_and_the_studys_deflated_sharpe():
    tt.tune(study(memory=0.2, seed=2), out="run", audit=False)
    with pytest.raises(tt.Refused, match="no verdict"):
        tt.promote("run")
    tt.tune("study.toml", out="run", audit={"repeats": 0, "evidence": False})
    with pytest.raises(tt.Refused, match=r"audit\.evidence"):
        tt.promote("run")
    tt.tune("study.toml", out="run", audit={"repeats": 0, "min_deflated_sharpe": 0.99999})
    with pytest.raises(tt.Refused, match=r"by the effective trials.* must exceed 0\.99999"):
        tt.promote("run")
    tt.tune("study.toml", out="run", audit={"repeats": 0, "min_deflated_sharpe": 0.6})
    scores = tt.promote("run").card["cv_scores"]
    assert 1 < scores["effective_trials"] <= scores["n_trials"]
    assert scores["deflated_sharpe_threshold"] == 0.6


def test_a_promoted_strategy_outlives_its_run_and_later_edits():
    tt.tune(study(), out="run", audit=False)
    tt.promote(passed("run"))
    shutil.rmtree("run")
    Path("rule.py").unlink()
    Path("helper.py").write_text("broken(")
    walk(950, 1, memory=0.4).to_csv("prices.csv")
    told = tt.record_trades("trend", **OLD)
    assert (told.promoted, told.recorded, Path(told.journal).parent) == (True, 51, Path("paper/trend"))
    assert tt.settle("trend").standing == "within"


def test_only_runs_judged_on_other_dates_are_marked():
    for name, count, keys in (
        ("a", 400, {"warmup": 5}),
        ("b", 400, {"warmup": 50}),
        ("c", 400, {"warmup": 5, "search_only": True}),
        ("d", 450, {"warmup": 5}),
    ):
        tt.backtest("sma_cross", walk(count), {"fast": 2, "slow": 5}, out=f"runs/{name}", **keys)
    runs = {Path(row["run"]).name: row for row in tt.list_runs().runs}
    assert [name for name, row in runs.items() if row["different_dates"]] == ["d"]
    assert runs["c"]["graded_on"] < runs["a"]["graded_on"] == runs["b"]["graded_on"]
    assert not tt.compare_runs("runs/a", "runs/b").notes


@pytest.mark.slow
def test_versions_are_listed_compared_and_rolled_back(command):
    for number in (1, 2, 3):
        tt.tune(
            study(count=400 + 50 * (number == 1)),
            out=f"runs/{number}",
            audit=False,
            space={"span": number},
            warmup=5,
        )
        assert tt.promote(passed(f"runs/{number}")).card["version"] == number
    assert tt.promote("runs/3").card["version"] == 3
    assert [row["in_production"] for row in tt.list_models().runs] == [False, False, True]
    assert [tt.rollback("trend").card["version"] for _ in range(2)] == [2, 1]
    with pytest.raises(tt.InputError, match="no version in production before"):
        tt.rollback("trend")
    assert "In production: trend version 3" in command("models", "rollback", "trend", "--to", 3).stdout
    compared = tt.compare_runs("trend@2", "trend")
    assert compared.differences == {"params.span": [2, 3], "space.span": [2, 3]}
    assert "trend@3 *" in str(compared)
    Path("runs/broken").mkdir()
    Path("runs/broken/record.json").write_text("{")
    listed = command("runs", "--json").json
    assert [row["different_dates"] for row in listed["runs"]] == [True, False, False]
    assert "broken" in listed["notes"][0]
    with pytest.raises(tt.InputError, match="did you mean 'trend'"):
        tt.load_model("trends")
    with pytest.raises(tt.InputError, match="cannot be a folder's name"):
        tt.promote("runs/1", name="../up")


@pytest.mark.parametrize("step", [(shutil, "copyfile"), (Path, "rename"), (Index, "switch_to")])
def test_a_promotion_that_is_killed_leaves_production_as_it_was(step):
    for number in (1, 2):
        tt.tune(study(count=300), out=str(number), audit=False, space={"span": number})
    tt.promote(passed("1"))
    if not (child := os.fork()):
        setattr(*step, lambda *_: os._exit(9))
        try:
            tt.promote(passed("2"))
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    assert [row["run"] for row in tt.list_models().runs] == ["trend@1"]
    assert tt.promote("2").card["version"] == tt.load_model("trend").card["version"] == 2


def promote_and_predict(studies):
    """Each study's predictions once it is promoted, which a new process must repeat exactly."""
    predictions = {}
    for name, (strategy, data, settings) in studies.items():
        tt.tune(strategy, data, out=name, trials=1, audit=False, **settings)
        predictions[name] = tt.promote(passed(name), name=name).predict()
    program = (
        "import truetune as tt, sys\nfor m in sys.argv[1:]: tt.load_model(m).predict().to_parquet(m + '.pq')"
    )
    subprocess.run([sys.executable, "-c", program, *studies], check=True)
    for name, predicted in predictions.items():
        pd.testing.assert_frame_equal(pd.read_parquet(f"{name}.pq"), predicted, check_exact=True)
    return predictions


@pytest.mark.deep
def test_a_promoted_network_predicts_alike_in_a_new_process():
    bars(600, edge=0.6).to_csv("A.csv")
    learn = {"features": [{"column": "hint"}, "log_return"], "train": 150, "refit": 200}
    small = {"lookback": 8, "d_model": 8, "n_layers": 1, "ffn_dim": 8, "epochs": 1, "threshold": 0.0}
    predictions = promote_and_predict({"patchtst": ("patchtst", "A.csv", {"learn": learn, "space": small})})
    assert predictions["patchtst"].score.nunique() > 1


def test_a_lost_index_is_rebuilt_and_no_stored_file_is_touched():
    for number in (1, 2):
        tt.tune(study(count=300), out=str(number), audit=False, space={"span": number})
    first, second = (tt.promote(passed(run), name="mine").folder for run in "12")
    stored = {path: path.read_bytes() for path in Path("models/mine").glob("*/**/*.*")}
    Path("models/mine/registry.json").unlink()
    with pytest.raises(tt.InputError, match="to rebuild it, promote"):
        tt.load_model("mine")
    assert tt.promote(second).card["version"] == 2
    assert [row["run"] for row in tt.list_models().runs] == ["mine@1", "mine@2"]
    assert {path: path.read_bytes() for path in stored} == stored

    (first / "card.json").unlink()
    for attempt in (lambda: tt.promote("1", name="mine"), lambda: tt.rollback("mine", 1)):
        with pytest.raises(tt.RunError, match="whole"):
            attempt()
    first.rename("kept")
    assert tt.promote("1", name="mine").card["version"] == 1


@pytest.mark.slow
def test_promoted_models_are_fitted_on_all_the_data_and_predict_alike_in_a_new_process():
    from truetune.runs.examples import copy_example

    learn = {"features": [{"column": "hint"}, "log_return"], "train": 150, "refit": 200}
    bars(600, edge=0.6).to_csv("A.csv")
    copy_example("markets", Path.cwd())
    panel().to_csv("panel.csv", index=False)
    studies = {
        "forest": ("forest", "A.csv", {"learn": learn, "space": {"n_estimators": 20}}),
        "meta": (
            "meta",
            "A.csv",
            {
                "learn": learn | {"monotone": {"hint": 1}, "meta_features": ["volatility"]},
                "space": {"n_estimators": 20},
            },
        ),
        "linear": ("linear", "A.csv", {"learn": learn}),
        "own": (
            "model.py:PriceAndSignal",
            "panel.csv",
            {"price_features": True, "calibration": "isotonic", "policy": {"min_edge": 0.02}},
        ),
    }
    predictions = promote_and_predict(studies)
    hint = bars(600, edge=0.6)["hint"]
    for name in ("forest", "meta", "linear"):
        assert np.corrcoef(predictions[name].score, hint[predictions[name].time])[0, 1] > 0.6
    assert tt.load_model("forest").card["feature_names"] == ["hint", "log_return"]

    from sklearn.linear_model import LogisticRegression

    [model, *_] = storing.from_bytes(
        (tt.load_model("own").folder / "model.skops").read_bytes(), is_users_module
    )
    price = (panel().bid + panel().ask) / 2
    fair = price / price.groupby(panel().market_id).transform("sum")
    rows = np.column_stack([np.log(fair / (1 - fair)), panel().feature_poll])
    literal = LogisticRegression(C=100).fit(rows, panel().outcome_label == panel().winning_label)
    assert model.estimator.regression.coef_ == approx(literal.coef_, abs=2e-3)
    unsettled = panel().tail(6).assign(winning_label=None, settled=None)
    assert (
        tt.load_model("own").predict(unsettled).probability.tolist()
        == predictions["own"].probability[-6:].tolist()
    )


@pytest.mark.parametrize("held", [os.getcwd, np.load, subprocess.Popen, tt.tune])
def test_a_stored_model_that_names_other_code_is_not_loaded(held):
    with pytest.raises(tt.RunError, match="never loaded from a file"):
        storing.from_bytes(storing.to_bytes([held]), lambda module: False)


def test_tuning_from_a_run_grades_its_winner_on_the_new_dates_alone(command):
    prices = walk(1100, 1, memory=0.4)
    old = tt.tune(study(prices=prices[:900]), out="runs/old", audit={"repeats": 0})
    with pytest.raises(tt.InputError, match="under 2 newer periods"):
        tt.tune("study.toml", from_run="runs/old")
    told = command("tune", study(prices=prices), "--from", "runs/old", "--no-audit", "--json").json
    alone = tt.backtest("study.toml", params=old.params, holdout=prices.index[900].date())
    assert told["previous"]["new_dates"] == [str(prices.index[at].date()) for at in (900, -1)]
    assert told["previous"]["metrics"]["total_pnl"] == alone.holdout["total_pnl"]
    assert (told["previous"]["decision"], told["out"]) == ("keep", "runs/study-from-old")
    again = tt.tune("study.toml", from_run="runs/old", audit={"repeats": 0})
    assert (again.verdict, again.previous["decision"]) == ("GO", "keep")


@pytest.mark.parametrize(("memory", "decision"), [(-0.5, "switch"), (0, "stop")])
def test_an_old_winner_that_stopped_working_is_replaced_only_by_a_go(memory, decision):
    def signed(bars, sign=1):
        return sign * np.sign(bars.close - tt.lag(bars.close, 1))

    early, later = walk(500, 1, memory=0.5), walk(2000, 2, memory=memory, start="2011-12-05")
    later[["open", "high", "low", "close"]] *= early.close.iloc[-1] / 100
    settings = {"space": {"sign": [1, -1]}, "audit": {"repeats": 0}}
    assert tt.tune(signed, early, out="old", **settings).verdict == "GO"
    old = tt.load_model("old", strategy=signed)
    result = tt.tune(signed, pd.concat([early, later]), from_run=old, **settings)
    assert result.previous["decision"] == decision
    assert "has stopped working" in result.next_step


def test_a_stray_file_has_no_say_in_a_promoted_model():
    Path("bars").mkdir()
    bars(400, edge=0.6).to_csv("bars/A.csv")
    learn = {"features": [{"column": "hint"}], "train": 150, "refit": 200}
    tt.tune("linear", "bars", learn=learn, trials=1, audit=False, workers=1, out="run")
    clean = tt.promote(passed("run"), name="clean")
    expected = clean.predict()
    bars(450, edge=-0.6).to_csv("bars/STRAY.csv")
    beside_a_stray = tt.promote("run", name="stray")
    assert beside_a_stray.card["data_fingerprint"] == clean.card["data_fingerprint"]
    pd.testing.assert_frame_equal(beside_a_stray.predict(), expected, check_exact=True)
