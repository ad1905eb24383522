import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import truetune as tt


@pytest.mark.slow
def test_the_demo_gives_a_verdict_and_a_whole_run_folder(command):
    told = command("demo", "--out", "run", "--json").json
    assert told["verdict"] in ("GO", "NO_GO")
    assert told["trials"] == 1000
    assert told["search_seconds"] > 0
    assert told["best"]["score"] == pd.read_parquet("run/trials.parquet").score.max()
    assert {"untuned defaults", "buy and hold"} <= told["twins"]["holdout"].keys()
    files = {"record.json", "params.json", "report.html", "trials.sqlite", "trades.csv", "equity.csv"}
    assert files <= {file.name for file in Path("run").iterdir()}
    again = command("demo", "--out", "run").stdout
    assert f"Verdict: {told['verdict']}" in again
    assert "Report: run/report.html" in again


def test_init_writes_a_study_that_runs_and_never_overwrites_an_edit(command):
    command("init", "bars")
    Path("strategy.py").write_text(Path("strategy.py").read_text() + '\nprint("chatter")\n')
    done = command("tune", "study.toml", "--no-audit", "--json")
    assert (done.json["verdict"], done.json["out"]) == (None, "runs/study")
    assert "chatter" in done.stderr
    assert "strategy.py exists and differs" in command("init", "bars", expect=2).stderr


def test_bad_input_exits_with_2_and_one_json_object(command):
    assert "missing.toml" in command("tune", "missing.toml", "--json", expect=2).json["error"]


def test_data_check_says_what_was_read(command):
    Path("p.csv").write_text("Tag;Kurs\n01/02/2024;1,5\n02/02/2024;1,6\n02/02/2024;1,6\n05/02/2024;1,7\n")
    options = ["--column", "close=Kurs", "--date-format", "%d/%m/%Y"]
    found = command("data", "check", "p.csv", *options, "--json").json
    assert (found["rows"], found["first_timestamp"], found["last_close"]) == (4, "2024-02-01", 1.7)
    assert "was kept" in command("data", "check", "p.csv", *options).stdout


def test_help_and_the_api_load_nothing_they_do_not_need():
    def loaded(module):
        program = f"import sys, {module}; print(*sys.modules)"
        return set(
            subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.split()
        )

    assert {"typer"} == loaded("truetune.cli") & {"typer", "numpy", "pandas", "numba", "pydantic"}
    assert {"numba"} == loaded("truetune.api") & {
        "numba",
        "optuna",
        "sklearn",
        "lightgbm",
        "torch",
        "scipy.stats",
    }


@pytest.mark.slow
def test_all_real_daily_symbols_and_a_year_of_five_minute_bars_tune(shared_data):
    for folder, symbols, year in (("daily", 91, 252), ("crypto_5m", 3, 105_120)):
        result = tt.tune("sma_cross", shared_data / "bars" / folder, trials=20, audit=False)
        ledger = result.grades["holdout"].ledger
        assert (ledger.trades.instrument.nunique(), ledger.periods_per_year) == (symbols, year)
        assert result.score == result.best["score"]
        assert abs(ledger.trades.pnl.sum() / ledger.pnl.sum() - 1) < 1e-9
