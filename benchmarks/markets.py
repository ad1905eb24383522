"""Prediction-market searches beside pmlab 0.9.2, on a 30,000-row panel with 29 folds.

pmlab needs Python 3.12: install it and Optuna there, and name that interpreter in `PMLAB_PYTHON`. Its searches
take about ten minutes each, so they are kept in the folder `PMLAB_RUNS` if that is set, and their time is
measured beside ours by running three trials again: the middle one of each third by cost, on one thread or
all, whichever is faster. pmlab grades both winners. `SEARCH="model only"` runs one part.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import truetune
from benchmarks._panels import softmax
from benchmarks._tools import show

TREES = {
    "n_estimators": {"low": 20, "high": 200, "step": 20},
    "learning_rate": {"low": 0.01, "high": 0.2, "log": True},
    "num_leaves": {"low": 4, "high": 32},
    "min_child_samples": {"low": 10, "high": 200},
}
EDGES = {"low": 0.02, "high": 0.3, "step": 0.01}
SEARCHES = {"model and policy": {**TREES, "min_edge": EDGES}, "model only": {**TREES, "min_edge": 0.05}}
TRIALS, SEED, OUR_SEEDS = 100, 0, (0, 1, 2)


def make_panel() -> pd.DataFrame:
    """30 dates of 250 four-bin markets. The prices miss part of what three of the eight features know."""
    random, shape = np.random.default_rng(0), (30 * 250, 4)

    public, private = random.normal(0, 0.7, shape), random.normal(size=(6, *shape))
    truth = softmax(public + 0.35 * private[0] + 0.25 * private[1] * (private[2] > 0))
    winner = (random.random((len(truth), 1)) > truth.cumsum(axis=1)).sum(axis=1).clip(max=3)
    price = softmax(public).round(3).clip(0.02, 0.98)
    return pd.DataFrame(
        {
            "market_id": np.repeat([f"m{number}" for number in range(len(truth))], 4),
            "decision_date": np.repeat(pd.date_range("2025-01-01", periods=30).strftime("%Y-%m-%d"), 1000),
            "outcome_label": np.tile(list("abcd"), len(truth)),
            "winning_label": np.repeat(np.array(list("abcd"))[winner], 4),
            "market_price": price.ravel(),
            "feature_price": price.ravel(),
            "feature_rating": softmax(public + random.normal(0, 0.4, shape) + 0.2 * private[0]).ravel(),
            **{f"feature_{number}": each.ravel() for number, each in enumerate(private)},
        }
    )


def ask_peer(panel: Path, **job: object) -> list[dict]:
    command = [os.environ["PMLAB_PYTHON"], str(Path(__file__).parent / "peers" / "pmlab_trials.py")]
    job_text = json.dumps({"panel": str(panel), **job})
    return json.loads(
        subprocess.run(command, input=job_text, stdout=subprocess.PIPE, text=True, check=True).stdout
    )


def tune(strategy, panel, space, folder, trials, seed=SEED):
    """A search on the peer's terms, with its wall time from the DataFrame to the result."""
    terms = {"stride": 1, "min_train_rows": 20, "holdout": 0, "policy": {"bankroll": 1e6}}
    costs = {"fee_bps": 30, "half_spread": 0, "price_floor": 0}
    began = time.perf_counter()
    result = truetune.tune(
        strategy,
        panel,
        space=space,
        trials=trials,
        seed=seed,
        audit=False,
        costs=costs,
        folder=folder,
        **terms,
    )
    return result, time.perf_counter() - began


def policy_only(panel, file):
    """The forecast is a column, which is the peer's best case: with a model it would refit in every trial."""
    space = {"column": "feature_rating", "min_edge": (0.0002, 0.2, 0.0002)}
    tune("column", panel, space, file.parent, 2)  # loads the kernels
    result, seconds = tune("column", panel, space, file.parent, 1000)
    sample = result.trials.iloc[::200]
    peer = ask_peer(file, params=[{"min_edge": edge} for edge in sample["min_edge"]], threads=1)
    np.testing.assert_allclose([each["score"] for each in peer], sample["score"], rtol=1e-6)
    theirs, ours = np.median([each["seconds"] for each in peer]), seconds / 1000
    return [
        "one policy trial",
        f"{theirs * 1e3:,.0f} ms",
        f"{ours * 1e3:.2f} ms",
        f"{theirs / ours:,.0f}x",
        "",
        "",
    ]


def search(name, panel, file):
    kept = Path(os.environ.get("PMLAB_RUNS", file.parent), f"peer {name}.json")
    if not kept.exists():
        kept.write_text(json.dumps(ask_peer(file, space=SEARCHES[name], trials=TRIALS, seed=SEED, threads=1)))
    trials = json.loads(kept.read_text())
    best = max(trials, key=lambda each: each["score"])["params"]
    runs = [
        tune(truetune.LGBMForecaster, panel, SEARCHES[name], file.parent, TRIALS, seed) for seed in OUR_SEEDS
    ]
    ours = np.mean([seconds for _, seconds in runs])
    by_cost = sorted(
        (each["params"] for each in trials), key=lambda each: each["n_estimators"] * each["num_leaves"]
    )
    sample = by_cost[TRIALS // 6 :: TRIALS // 3]
    seconds = []
    for threads in (1, os.cpu_count()):
        seconds.append([each["seconds"] for each in ask_peer(file, params=sample, threads=threads)])
        print(f"pmlab on {threads} thread(s): {np.round(seconds[-1], 1)} s a trial", flush=True)
    theirs = TRIALS * np.min(seconds, axis=0).mean()
    graded = ask_peer(file, params=[best, *(result.params for result, _ in runs)], threads=1)
    first, *others = (f"{each['score']:,.0f}" for each in graded)
    scores = first, "; ".join(others)
    return [f"{TRIALS} trials, {name}", f"{theirs:.0f} s", f"{ours:.0f} s", f"{theirs / ours:.1f}x", *scores]


def main():
    if "PMLAB_PYTHON" not in os.environ:
        sys.exit("set PMLAB_PYTHON to a Python 3.12 that has pmlab 0.9.2 and Optuna")
    panel, wanted = make_panel(), os.environ.get("SEARCH")
    with tempfile.TemporaryDirectory() as folder:
        panel.to_parquet(file := Path(folder, "panel.parquet"))
        rows = [policy_only(panel, file)] if wanted in (None, "policy only") else []
        rows += [search(name, panel, file) for name in SEARCHES if wanted in (None, name)]
    show(["Work", "pmlab", "truetune", "Faster", "pmlab's winner", "truetune's winner"], rows)
