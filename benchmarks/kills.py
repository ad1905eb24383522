"""Kill -9 at 100 random moments of `tune`, from reading the data to writing the report.

After each kill no stored trial may be gone, and each run must end with the files of an unbroken one.
"""

import contextlib
import json
import multiprocessing
import random
import shutil
import tempfile
import time
from pathlib import Path

import pandas as pd

import truetune
from benchmarks._tools import show
from truetune.runs.examples import copy_example
from truetune.search.store import Store

KILLS = 20  # of each study
STUDIES = {
    "bars, annealing, with the luck test": ("bars", {"trials": 400}),
    "bars, Sobol, a blend": ("bars", {"sampler": "random", "pick": "blend", "audit": {"repeats": 0}}),
    "markets, TPE with pruning": (
        "markets",
        {"sampler": "tpe", "trials": 40, "prune": True, "space": {"min_edge": (0.01, 0.3)}},
    ),
    "options": ("options", {"audit": {"repeats": 0}}),
    "exchange": ("exchange", {"trials": 300}),
}


def stored():
    with Store(Path("run/trials.sqlite")) as store:
        return len(store.trials())


def outcome(folder):
    record = json.loads(Path(folder, "record.json").read_text())
    tables = [Path(folder, name).read_bytes() for name in ("params.json", "trades.csv", "equity.csv")]
    return [record.get(key) for key in ("metrics", "verdict", "p_value", "looks")], tables


def campaign(name):
    (example, settings), chance = STUDIES[name], random.Random(name)

    def tune(out):
        truetune.tune("study.toml", out=out, **settings)

    def in_a_fork(out, seconds=None):
        process = multiprocessing.get_context("fork").Process(target=tune, args=[out])
        process.start()
        process.join(seconds)
        process.kill()
        process.join()
        assert process.exitcode in (0, -9)
        return process.exitcode != 0

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        copy_example(example, Path.cwd())
        tune("warm")
        began = time.perf_counter()
        in_a_fork("unbroken")
        seconds, kills, runs, searching = time.perf_counter() - began, 0, 0, 0
        trials = pd.read_parquet("unbroken/trials.parquet")
        while kills < KILLS:
            count, allowed = 0, min(KILLS - kills, 3)
            while allowed and in_a_fork("run", seconds * chance.random() ** 2):
                before, count = count, stored() if Path("run/trials.sqlite").exists() else 0
                assert count >= before
                kills, allowed, searching = kills + 1, allowed - 1, searching + (0 < count < len(trials))
            in_a_fork("run")
            pd.testing.assert_frame_equal(pd.read_parquet("run/trials.parquet"), trials, check_exact=True)
            assert outcome("run") == outcome("unbroken")
            assert not list(Path("run").glob(".*.part"))
            shutil.rmtree("run")
            runs += 1
    return name, kills, searching, f"all {runs}"


def main():
    show(("Study", "Kills", "In the search", "Runs that end as an unbroken one"), map(campaign, STUDIES))
