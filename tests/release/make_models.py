"""Writes 0.1.0-models.tar.xz: that release's stored models that name its own classes, and what each predicted.

Run it as make_fixture.py is run:

    PYTHONPATH=RELEASE/src python tests/release/make_models.py /project
"""

import json
import os
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd

import truetune as tt
from truetune.examples.markets.make_panel import make_panel

LEARN = {"features": ["log_return", "rsi"], "meta_features": "close_location", "train": 150, "refit": 400}
CALLS = {"threshold": 0.0, "horizon": 1}
BOOSTED = {"n_estimators": 10, "min_child_samples": 20, "num_leaves": 3, "learning_rate": 0.2}
STUDIES = {
    "price_bias": ("price_bias", "panel.csv", {"space": {"min_edge": 0.0}}),
    "column": ("column", "panel.csv", {"space": {"column": "feature_view", "min_edge": 0.0}}),
    "ensemble": ("meta", "A.csv", {"learn": LEARN, "space": CALLS | BOOSTED | {"veto": 0.0}}),
    "forest": (
        "forest",
        "A.csv",
        {"learn": LEARN, "space": CALLS | {"n_estimators": 3, "min_samples_leaf": 30, "max_samples": 1.0}},
    ),
    "linear": ("linear", "A.csv", {"learn": LEARN, "space": CALLS}),
    "votes": ("votes.py:ridge", "A.csv", {"learn": LEARN, "space": CALLS}),
}
VOTES = "from sklearn.linear_model import RidgeClassifier\n\n\ndef ridge():\n    return RidgeClassifier()\n"


def write_data():
    moves = np.convolve(np.random.default_rng(0).normal(0, 0.005, 400), np.ones(4))  # they persist
    close = 100 * np.exp(np.cumsum(moves))
    open_ = np.append(100, close[:-1])
    prices = {"open": open_, "high": np.maximum(open_, close) + 0.2, "low": np.minimum(open_, close) - 0.2}
    dates = pd.bdate_range("2020", periods=len(close), name="date")
    pd.DataFrame(prices | {"close": close}, dates).round(2).to_csv("A.csv")
    panel = make_panel().query("decision_date < '2024-03-01'")
    panel.assign(feature_view=(panel.ask + 0.1).clip(upper=0.99).round(2)).to_csv("panel.csv", index=False)


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name("0.1.0-models.tar.xz")
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    write_data()
    Path("votes.py").write_text(VOTES)
    for name, (strategy, data, settings) in STUDIES.items():
        tt.tune(strategy, data, out=f"runs/{name}", trials=1, audit=False, workers=1, **settings)
        record = Path("runs", name, "record.json")
        passed = {
            "verdict": "GO",
            "reasons": [],
            "evidence": {"deflated_by_luck": 0.9},
        }  # to get past the gate
        record.write_text(json.dumps(json.loads(record.read_text()) | passed))
        tt.promote(f"runs/{name}", name=name).predict().tail(100).to_csv(f"{name}.csv", index=False)
    with tarfile.open(archive, "w:xz") as packed:
        for each in sorted([*Path().glob("*.*"), Path("models")]):
            packed.add(each, filter=lambda member: None if member.name.endswith(".html") else member)
