import json
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import numpy as np
import pandas as pd
import pytest

import truetune as tt
from tests.making import walk

RULES = """
import levels

def dip(bars, period=14):
    return bars.rsi(period) < levels.LOW
"""
STUDY = """
strategy = "rules.py:dip"
data = "prices.csv"
[costs]
fee_bps = 3
[space]
period = { low = 2, high = 30 }
stop_loss = { low = 0.01, high = 0.2 }
[search]
trials = 40
"""


@pytest.fixture
def project():
    folder = Path("project")
    folder.mkdir()
    walk(900)[:800].to_csv(folder / "prices.csv", index_label="date")
    for name, text in {"rules.py": RULES, "levels.py": "LOW = 30\n", "study.toml": STUDY}.items():
        (folder / name).write_text(text)
    tt.tune(folder / "study.toml", out=folder / "run", audit=False)
    return folder


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def change_a_price(path):
    prices = pd.read_csv(path)
    prices.loc[300, "high"] *= 1.01
    prices.to_csv(path, index=False)


def test_the_winner_replays_exactly_in_a_fresh_process(project, command):
    record = json.loads((project / "run/record.json").read_text())
    replay = command(
        "backtest", project / "study.toml", "--params", project / "run/params.json", "--json"
    ).json
    assert replay["score"] == record["tuning"]["best"]["score"]
    assert replay["metrics"] == record["metrics"]
    assert [each["pnl"] for each in replay["trades"]] == pd.read_csv(project / "run/trades.csv").pnl.tolist()


def test_parameters_that_are_missing_or_overridden_are_announced(project):
    notes = tt.backtest(project / "study.toml", params={"stop_loss": 0.1}, space={"stop_loss": 0.05}).notes
    assert "period was not given, so it is at its default of 14." in notes
    assert "stop_loss = 0.1 from the parameters replaces the study's 0.05." in notes
    with pytest.raises(tt.InputError, match="did you mean 'period'"):
        tt.backtest(project / "study.toml", params={"peroid": 3})


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda folder: edit(folder / "levels.py", "30", "70"), r"Changed code: levels\.py:LOW"),
        (lambda folder: edit(folder / "rules.py", "<", ">"), r"Changed code: rules\.py:dip"),
        (
            lambda folder: edit(folder / "study.toml", "fee_bps = 3", "fee_bps = 4"),
            r"costs\.fee_bps \(3\.0 is now 4\.0\)",
        ),
        (lambda folder: edit(folder / "study.toml", "high = 30", "high = 31"), r"space\.period\.high"),
        (lambda folder: edit(folder / "study.toml", '"rules.py:dip"', '"bollinger"'), "Changed code"),
        (lambda folder: change_a_price(folder / "prices.csv"), "Changed data: the bars of prices"),
    ],
)
def test_a_changed_study_is_named_and_never_mixed_into_a_run(project, change, named):
    before = (project / "run/record.json").read_bytes()
    change(project)
    with pytest.raises(tt.RunError, match=named):
        tt.tune(project / "study.toml", out=project / "run", audit=False)
    assert (project / "run/record.json").read_bytes() == before


def test_a_changed_constant_takes_effect_in_a_new_run(project):
    before = tt.backtest(project / "study.toml").score
    edit(project / "levels.py", "30", "70")
    assert tt.backtest(project / "study.toml").score != before


def test_comments_and_unrelated_code_are_no_change(project):
    edit(project / "rules.py", "import levels\n", "import levels\n\n# A remark.\nOTHER = 1\n")
    assert len(tt.tune(project / "study.toml", out=project / "run", audit=False, trials=50).trials) == 50


def test_a_notebooks_changed_value_is_named_but_its_own_counter_is_not():
    cell = {"__name__": "__main__", "LEVELS": {"low": 30}, "calls": []}
    exec("def dip(bars, period):\n    calls.append(1)\n    return bars.rsi(period) < LEVELS['low']", cell)
    settings = {"space": {"period": (2, 20)}, "out": "run", "audit": False}
    tt.tune(cell["dip"], walk(), trials=5, **settings)
    tt.tune(cell["dip"], walk(), trials=9, **settings)
    with pytest.raises(tt.InputError, match=r"reproduce\(record, strategy=\.\.\.\)"):
        tt.reproduce("run")
    assert tt.reproduce("run", strategy=cell["dip"]).reproduced
    cell["LEVELS"]["low"] = 40
    with pytest.raises(tt.RunError, match="Changed code: LEVELS"):
        tt.tune(cell["dip"], walk(), trials=9, **settings)


def test_a_run_whose_trials_all_failed_starts_again_once_mended(project):
    edit(project / "rules.py", "levels.LOW", "levels.LWO")
    with pytest.raises(tt.StrategyError, match=r"rules\.py, line 5"):
        tt.tune(project / "study.toml", out="again", audit=False)
    edit(project / "rules.py", "levels.LWO", "levels.LOW")
    assert tt.tune(project / "study.toml", out="again", audit=False).params


def test_unseeded_randomness_is_written_in_the_record():
    tt.tune(
        lambda bars, x: np.random.default_rng().random(len(bars)),
        walk(),
        space={"x": (1, 3)},
        audit=False,
        out="run",
    )
    assert "not repeatable" in " ".join(json.loads(Path("run/record.json").read_text())["notes"])


def test_the_record_spells_out_every_default(project):
    record = json.loads((project / "run/record.json").read_text())
    study = record["study"]
    assert record["format_version"] == 2
    assert (study["seed"], study["holdout"], study["objective"], study["audit"]["repeats"]) == (
        0,
        0.25,
        "sharpe",
        99,
    )
    assert (study["account"]["cash"], study["costs"]["slippage_bps"], study["limits"]["min_trades"]) == (
        100_000,
        5,
        1,
    )
    assert (record["tuning"]["sampler"], record["tuning"]["trials"]) == ("anneal", 40)
    assert {"numpy", "numba", "python"} <= record["libraries"].keys()
    tt.backtest(project / "study.toml", out="untuned")
    assert "tuning" not in json.loads(Path("untuned/record.json").read_text())
    assert tt.reproduce("untuned").reproduced


def test_a_record_reproduces_from_any_folder_and_after_a_move(project, command):
    moved = Path(shutil.move(project, "elsewhere")).resolve()
    assert command("reproduce", moved / "run/record.json", "--search", cwd="/").stdout.startswith(
        "REPRODUCED"
    )
    edit(moved / "levels.py", "30", "35")
    outcome = tt.reproduce(moved / "run")
    assert outcome.reproduced and "levels.py has been edited since" in str(outcome)
    outcome = tt.reproduce(moved / "run", strategy=f"{moved}/rules.py:dip")
    assert "code differs: levels.py:LOW" in str(outcome)
    assert "metric differs: search.score was" in str(outcome)
    for file in moved.glob("*.py"):
        file.unlink()
    assert tt.reproduce(moved / "run").reproduced


def test_a_file_that_has_only_grown_reproduces_and_a_changed_one_does_not(project):
    walk(900).to_csv(project / "prices.csv", index_label="date")
    assert tt.reproduce(project / "run", search=True).reproduced
    change_a_price(project / "prices.csv")
    outcome = tt.reproduce(project / "run")
    assert (outcome.reproduced, outcome.data) == (False, ["the bars of prices"])


def test_a_doctored_metric_fails_and_another_library_version_is_only_named(project):
    path = project / "run/record.json"
    record = json.loads(path.read_text())
    record["libraries"]["numpy"] = "1.0"
    path.write_text(json.dumps(record))
    assert "library differs: numpy was 1.0" in str(tt.reproduce(path))
    assert tt.reproduce(path).reproduced
    record["metrics"]["search"]["total_pnl"] *= 1 + 1e-8
    path.write_text(json.dumps(record))
    assert not tt.reproduce(path).reproduced


def test_a_scripts_run_reproduces_without_tuning_again():
    Path("script.py").write_text(
        "import truetune as tt\nfrom tests.making import walk\nLOW = 35\n"
        "def dip(bars, period=14):\n    return bars.rsi(period) < LOW\n"
        "tt.tune(dip, {'A': walk(seed=1), 'B': walk()}, space={'period': (2, 9)}, audit=False, out='run')\n"
        "open('finished', 'x')\n"
    )
    subprocess.run([sys.executable, "script.py"], check=True)
    assert tt.reproduce("run").reproduced


def test_a_folder_in_use_or_holding_other_files_is_left_alone(project):
    with (
        filelock.FileLock(project / "run/.lock"),
        pytest.raises(tt.RunError, match="another truetune command"),
    ):
        tt.tune(project / "study.toml", out=project / "run")
    (project / "trades.csv").write_text("mine")
    for run in (tt.tune, tt.backtest):
        with pytest.raises(tt.RunError, match=r"trades\.csv would be overwritten"):
            run(project / "study.toml", out=project)
    with pytest.raises(tt.RunError, match="holds a run of `tune`"):
        tt.backtest(project / "study.toml", out=project / "run")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[costs]", "[cost]", "did you mean 'costs'"),
        ("fee_bps", "fees_bps", r"costs: .*did you mean 'fee_bps'"),
        ("fee_bps = 3", "fee_bps = -3", r"costs\.fee_bps: .*not -3"),
        ("period =", "priod =", "did you mean 'period'"),
        ("rules.py:dip", "rules.py:dips", "did you mean 'dip'"),
        ("rules.py:dip", "rule.py:dip", r"did you mean 'rules\.py'"),
        ("rules.py:dip", "sma_cros", "did you mean 'sma_cross'"),
        ("prices.csv", "price.csv", r"prices\.csv"),
        ("trials = 40", 'sampler = "aneal"', "did you mean 'anneal'"),
        ("trials = 40", 'sampler = "grid"', r"give space\.stop_loss a step"),
        ("[costs]", 'objective = "sharp"\n[costs]', "did you mean 'sharpe'"),
        ("[costs]", "trials = 9\n[costs]", r"belongs in the \[search\] table"),
        ("[costs]", "holdout = 25\n[costs]", "neither a share"),
        ("[costs]", "holdout = 2030-01-01\n[costs]", "the data has 800, from 2010-01-04"),
        ("[costs]", "warmup = 700\n[costs]", "nothing is left to search on"),
        ("[costs]", 'constraints = ["period > 99"]\n[costs]', "no point of the space keeps period > 99"),
        ("high = 0.2", "high = 20", r"for 20% write 0\.2"),
        ("[search]", "[search", "line 9"),
    ],
)
def test_a_mistake_in_a_study_is_named_with_its_mend(project, old, new, message):
    edit(project / "study.toml", old, new)
    with pytest.raises(tt.InputError, match=message):
        tt.tune(project / "study.toml", out="new")


def test_notes_name_a_file_by_its_place_in_the_studys_folder(tmp_path):
    table = walk()
    table.iloc[300] = 0
    table.to_csv(tmp_path / "holed.csv", index_label="date")
    notes = " ".join(tt.backtest("sma_cross", "holed.csv", folder=tmp_path).notes)
    assert "holed.csv line 302" in notes and str(tmp_path) not in notes


def test_a_record_from_before_cash_earned_interest_keeps_its_figures():
    walk(200).to_csv("bars.csv", index_label="date")
    tt.backtest(
        "sma_cross", "bars.csv", {"fast": 3, "slow": 10}, risk_free=0.04, account={"cash_rate": 0}, out="old"
    )
    record = json.loads(Path("old/record.json").read_text())
    del record["study"]["account"]["cash_rate"]
    Path("old/record.json").write_text(json.dumps(record))
    assert tt.reproduce("old").reproduced


def test_a_stored_class_that_fills_in_an_abstract_base_can_be_made_again():
    class Scattered(tt.Sampler):
        def ask(self, seed):
            return self.untried(4, np.random.default_rng(seed), [])

    tt.tune(lambda x: -abs(x - 3), space={"x": (1, 9)}, sampler=Scattered, trials=6, workers=1, out="run")
    assert tt.reproduce("run", search=True, workers=1).reproduced
