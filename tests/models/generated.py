"""Generated bars for the model tests."""

from pathlib import Path

import numpy as np
import pandas as pd

from truetune.core.venue import StrategySpec
from truetune.runs.code import StudyFiles
from truetune.venues.bars.venue import BarVenue


def bars(count=2000, seed=0, edge=0.0, step="D", start="2010-01-01"):
    """A random walk. With an `edge`, the column `hint` moves the next bar by that many standard deviations."""
    random = np.random.default_rng(seed)
    hint = random.standard_normal(count)
    moves = 0.01 * (random.standard_normal(count) + edge * np.append(0, hint[:-1]))
    close = 100 * np.exp(np.cumsum(moves - 0.00005))
    open_ = np.append(100, close[:-1])
    reach = np.exp(np.abs(random.normal(0, 0.002, (2, count))))
    columns = {
        "open": open_,
        "high": np.maximum(open_, close) * reach[0],
        "low": np.minimum(open_, close) / reach[1],
        "close": close,
        "volume": random.lognormal(10, 0.5, count),
        "hint": hint,
    }
    return pd.DataFrame(columns, index=pd.date_range(start, periods=count, freq=step, name="date"))


def files():
    return StudyFiles(Path.cwd())


def load(source, **tables):
    return BarVenue(tables, files(), StrategySpec()).load(source)


FEATURES = [{"column": "hint"}, "rsi", "log_return"]
_BOOSTED = {
    "n_estimators": 40,
    "early_stopping_rounds": 5,
    "learning_rate": 0.2,
    "num_leaves": 4,
    "min_child_samples": 20,
    "subsample": 1.0,
    "colsample_bytree": 1.0,
    "reg_lambda": 1.0,
}
QUICK = {
    "forest": {
        "n_estimators": 8,
        "max_features": 2,
        "min_samples_leaf": 20,
        "max_depth": 8,
        "max_samples": 0.5,
        "split_rule": "gini",
    },
    "lightgbm": _BOOSTED,
    "meta": _BOOSTED,
    "linear": {"penalty": 1.0},
}


def study(model, space=None, audit=True, **learn):
    """Settings for one quick, cost-free trial of `model`, changed by `space` and `learn`."""
    fixed = {"horizon": 1, "threshold": 0.0} | (QUICK.get(model, {}) if isinstance(model, str) else {})
    usual = {"features": FEATURES, "meta_features": "close_location", "train": 400, "refit": 0.9}
    return {
        "space": fixed | ({"veto": 0.5, "full_size": 0.65} if model == "meta" else {}) | (space or {}),
        "learn": usual | learn,
        "costs": "free",
    } | ({"audit": {"evidence": False}} if audit else {})
