"""What the luck test adds to a model's verdict: a linear model of past prices, with it and with the hold-out alone.

`MARKETS=40` in the environment makes a quick run.
"""

import os

import numpy as np

import truetune
from benchmarks._tools import own_history, show
from benchmarks.calibration import NO_EDGE, bars, trending

DAYS = 1500
STUDY = {
    "learn": {"features": ["log_return", "crossover", "rsi"], "refit": 0.5},
    "space": {"penalty": [1.0, 100.0], "horizon": 5, "threshold": [0.0, 0.02, 0.05]},
    "costs": "free",
    "workers": 1,
}


def verdicts(data, seed):
    passed = []
    for repeats in (39, 0):
        with own_history():
            audit = {"repeats": repeats, "evidence": False}
            passed.append(truetune.tune("linear", data, seed=seed, audit=audit, **STUDY).audit.go)
    return passed


def main():
    count, single = int(os.environ.get("MARKETS", 150)), [*NO_EDGE.values()][:4]
    kinds = {
        "no edge": (count, lambda random, seed: single[seed % 4](random, DAYS)),
        "trends": (count * 3 // 10, lambda random, seed: bars(trending(random, DAYS, 0.003), random)),
    }
    rows = []
    for name, (markets, make) in kinds.items():
        found = [verdicts(make(np.random.default_rng([seed, 1]), seed), seed) for seed in range(markets)]
        rows.append([name, markets, *(f"{share:.1%}" for share in np.mean(found, axis=0))])
    show(["Market", "Markets", "GO with the luck test", "With the hold-out alone"], rows)
