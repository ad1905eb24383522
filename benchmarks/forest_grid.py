"""A 750-point forest grid with 5 purged folds, beside scikit-learn's GridSearchCV on the same rows and splits.

Both get all cores. The peer runs a sample of the grid, and its time is scaled by the trees that it grew.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks._tools import real_data, show

GRID = {
    "n_estimators": list(range(1, 500, 10)),
    "max_features": [2, 3, 4],
    "min_samples_leaf": [2, 5, 8, 11, 14],
}
# Every setting of the other two parameters, at tree counts that spread over the range with the grid's mean.
SAMPLE = [
    {"n_estimators": [trees], "max_features": [2 + at % 3], "min_samples_leaf": [2 + at % 5 * 3]}
    for at, trees in enumerate((21, 471, 51, 441, 81, 411, 111, 381, 141, 351, 171, 321, 211, 281, 241))
]


def main():
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.model_selection import GridSearchCV

    import truetune
    from truetune.runs.setup import prepare
    from truetune.runs.study import Study

    prices = pd.read_csv(real_data("bars/daily/SPY.csv.gz"), index_col="Date", parse_dates=True).tail(1250)
    study = {
        "strategy": "forest",
        "data": prices,
        "learn": {
            "features": ["channel", "crossover", "bollinger", "rsi", "momentum"],
            "splits": "purged_kfold",
        },
        "space": {**GRID, "max_depth": 0, "max_samples": 1.0, "split_rule": "gini", "threshold": 0.0},
        "objective": "cv_error",
        "holdout": 0,
    }
    with tempfile.TemporaryDirectory() as folder:
        small = study | {"space": study["space"] | dict.fromkeys(GRID, 2)}
        truetune.tune(**small, audit=False, folder=folder)  # loads the compiled simulator
        began = time.perf_counter()
        trials = truetune.tune(
            **study, sampler="grid", audit=False, folder=folder, out=Path(folder, "run")
        ).trials
        ours = time.perf_counter() - began

    setup = prepare(Study.of(study, Path.cwd()))
    rows = setup.strategy.signal.trial(setup.data, setup.strategy.space.untuned).rows
    examples = rows.dataset
    known = np.flatnonzero(~np.isnan(examples.target))
    splits = [(leg.split.train, np.intersect1d(leg.split.test, known)) for leg in rows.searched[0]]
    data = examples.features[known], examples.target[known]
    search = {"estimator": RandomForestClassifier(random_state=0), "cv": splits, "n_jobs": -1, "refit": False}
    GridSearchCV(param_grid={"n_estimators": [1, 2]}, **search).fit(*data)  # starts its workers
    began = time.perf_counter()
    found = GridSearchCV(param_grid=SAMPLE, **search).fit(*data).cv_results_
    sampled = time.perf_counter() - began

    errors = trials.set_index(list(GRID))["cv_error"]
    apart = max(
        abs(errors[tuple(params[name] for name in GRID)] - (1 - score))
        for params, score in zip(found["params"], found["mean_test_score"], strict=True)
    )
    whole = sampled * trials["n_estimators"].sum() / sum(point["n_estimators"][0] for point in SAMPLE)
    show(
        ("Engine", "Points run", "Seconds", "Seconds for 750", "Times ours"),
        [
            ("truetune", len(trials), f"{ours:.1f}", f"{ours:.1f}", ""),
            ("GridSearchCV", len(SAMPLE), f"{sampled:.1f}", f"{whole:,.0f}", f"{whole / ours:.1f}"),
        ],
    )
    print(f"\n{len(known):,} rows. Largest difference in cross-validated error: {apart:.1e}")
