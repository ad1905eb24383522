"""pmlab's side of the markets benchmark. It runs in pmlab's own Python, and takes and gives JSON.

pmlab 0.9.2's tuner takes no policy, so this is its loop written out: Optuna's TPE around its backtest.
"""

import json
import sys
import time

import numpy as np
import optuna
import pandas as pd
from pmlab.backtest.rolling_origin import rolling_origin_eval
from pmlab.core.policy import TradePolicy
from pmlab.modeling.lgbm_baseline import LGBMForecaster


class Given:
    """No model at all: the forecast is a column."""

    def fit(self, features, target):
        pass

    def predict_proba(self, features):
        chance = features["feature_rating"].to_numpy()
        return np.column_stack([1 - chance, chance])


def trial(panel, params, threads):
    began, params = time.perf_counter(), dict(params)
    policy = TradePolicy.live(min_edge=params.pop("min_edge"))
    model = LGBMForecaster(n_jobs=threads, **params) if params else Given()
    trades = rolling_origin_eval(panel, model, stride=1, policy=policy).trades
    return {
        "score": float(trades["realized_pnl"].sum()) if len(trades) else -1e9,
        "seconds": time.perf_counter() - began,
    }


def suggest(asked, name, spec):
    if not isinstance(spec, dict):
        return spec
    return (asked.suggest_int if isinstance(spec["low"], int) else asked.suggest_float)(name, **spec)


def run(job):
    panel = pd.read_parquet(job["panel"])
    if "params" in job:
        return [trial(panel, params, job["threads"]) for params in job["params"]]
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=job["seed"]))
    done = []
    for _ in range(job["trials"]):
        asked = study.ask()
        params = {name: suggest(asked, name, spec) for name, spec in job["space"].items()}
        done.append({"params": params, **trial(panel, params, job["threads"])})
        study.tell(asked, done[-1]["score"])
    return done


if __name__ == "__main__":
    print(json.dumps(run(json.load(sys.stdin))))
