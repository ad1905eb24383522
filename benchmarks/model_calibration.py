"""How often a search over a model and its policy gets GO on generated markets with no edge, and with one."""

import numpy as np
import pandas as pd

import truetune
from benchmarks._tools import own_history, show

MARKETS, BARS = 100, 1500
POLICY = {"horizon": 8, "threshold": [0.0, 0.05, 0.1]}
STUDIES = {
    "forest": {
        "learn": {"splits": "purged_kfold", "folds": 3},
        "space": {"n_estimators": [4, 8], "max_features": 2, "min_samples_leaf": 20, "max_depth": 8}
        | {"max_samples": 0.5, "split_rule": "gini"},
    },
    "meta": {
        "learn": {"splits": "combinatorial", "folds": 3, "meta_features": ["volatility_ratio"]},
        "space": {"n_estimators": 20, "learning_rate": 0.2, "num_leaves": 4, "min_child_samples": 20}
        | {
            "subsample": 1.0,
            "colsample_bytree": 1.0,
            "reg_lambda": 1.0,
            "veto": [0.45, 0.5],
            "full_size": 0.65,
        },
    },
}


def market(seed, edge):
    """It drifts up 8% a year. With an `edge`, a slow column sets the mean of the next move too."""
    random = np.random.default_rng(seed)
    hint = pd.Series(random.standard_normal(BARS)).ewm(span=20).mean().to_numpy() * 20**0.5
    moves = 0.08 / 252 + 0.01 * (random.standard_normal(BARS) + edge * np.append(0, hint[:-1]))
    return pd.DataFrame(
        {"close": 100 * np.cumprod(1 + moves), "hint": hint}, pd.bdate_range("2010", periods=BARS)
    )


def share_of_go(model, edge, markets):
    learn = STUDIES[model]["learn"] | {"features": [{"column": "hint"}, "crossover", "rsi"], "refit": 0.5}
    settings = {
        "learn": learn,
        "space": STUDIES[model]["space"] | POLICY,
        "costs": "free",
        "audit": {"evidence": False},
    }
    passed = 0
    for seed in range(markets):
        with own_history():
            passed += truetune.tune(model, market(seed, edge), **settings, workers=1).verdict == "GO"
    return f"{passed} of {markets}"


def main():
    rows = (
        (model, share_of_go(model, 0, MARKETS), share_of_go(model, 0.3, MARKETS // 5)) for model in STUDIES
    )
    show(("Model", "GO on drift alone", "GO on a planted edge"), rows)
