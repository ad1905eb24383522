"""How often selling options gets GO where the index is the fair price of variance, and where it is dear.

Each market is ten years long. A sold put, strangle or iron condor is tuned on it in turn, over a small grid
with a filter on the index's premium, free of costs. `MARKETS=20` in the environment makes a quick run.
"""

import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

import truetune
from benchmarks._tools import own_history, show

YEAR, MONTH = 365.25 * 5 / 7, 21  # weekdays
VOLATILITY, DRIFT = 0.2, 0.07
DAILY = VOLATILITY / YEAR**0.5
SPACE = {
    "side": "sell",
    "days": [14, 35],
    "take_profit": 0,
    "stop_loss": 0,
    "above": [0.0, 0.5],
    "below": 1.0,
}
SOLD = {
    "put": {"delta": [0.1, 0.3]},
    "strangle": {"delta": [0.1, 0.3]},
    "iron_condor": {"delta": [0.15, 0.3], "wing": 0.05},
}


def bars(shocks, index):
    close = 1000 * np.cumprod(1 + DRIFT / YEAR + np.maximum(shocks, -0.5))
    return pd.DataFrame({"close": close, "iv": index}, pd.bdate_range("2000-01-03", periods=len(close)))


def steady(random, days, markup=1.0):
    return bars(random.normal(0, DAILY, days), VOLATILITY * markup)


def stormy(random, days, markup=1.0):
    """GJR-GARCH with Student's t shocks. The index is the root of the variance expected over the next month."""
    shocks, expected, variance = random.standard_t(6, days) / 1.5**0.5, np.empty(days), DAILY**2
    lasting = np.mean(0.98 ** np.arange(MONTH))
    for day in range(days):
        shocks[day] *= variance**0.5
        variance = 0.02 * DAILY**2 + (0.02 + 0.14 * (shocks[day] < 0)) * shocks[day] ** 2 + 0.89 * variance
        expected[day] = DAILY**2 + (variance - DAILY**2) * lasting
    return bars(shocks, np.sqrt(expected * YEAR) * markup)


def wandering(random, days):
    """Heston's model, in which volatility has shocks of its own that lean against the price's."""
    shocks, own = random.standard_normal((2, days))
    expected, variance, lasting = np.empty(days), VOLATILITY**2, np.mean((1 - 4 / YEAR) ** np.arange(MONTH))
    for day in range(days):
        size = (variance / YEAR) ** 0.5
        variance += 4 / YEAR * (VOLATILITY**2 - variance) + 0.5 * size * (0.71 * own[day] - 0.7 * shocks[day])
        shocks[day], variance = shocks[day] * size, abs(variance)
        expected[day] = VOLATILITY**2 + (variance - VOLATILITY**2) * lasting
    return bars(shocks, np.sqrt(expected))


def crashing(random, days):
    """A quarter of the variance lies in falls of 25%, one in six years. A fifth of the samples see none."""
    chance = 0.25 * DAILY**2 / 0.25**2
    crashes = 0.25 * ((random.random(days) < chance) - chance)
    return bars(random.normal(0, DAILY * 0.75**0.5, days) - crashes, VOLATILITY)


KINDS = {
    "lognormal, flat smile": (steady, {"skew": 0}),
    "lognormal, default smile": (steady, {}),
    "fat tails and clusters": (stormy, {}),
    "rare crashes": (crashing, {}),
    "stochastic volatility": (wandering, {}),
    "index 40% too dear": (lambda random, days: stormy(random, days, 1.4), {}),
}


def judge(kind, seed, days=2610):
    make, smile = KINDS[kind]
    name, data = (
        [*SOLD][seed % len(SOLD)],
        make(np.random.default_rng([seed, days, [*KINDS].index(kind)]), days),
    )
    settings = {"space": SPACE | SOLD[name], "options": smile | {"signal": "iv_premium"}, "costs": "free"}
    with own_history():
        return truetune.tune(name, data, workers=1, seed=seed, audit={"evidence": False}, **settings)


def outcome(kind, seed):
    result = judge(kind, seed)
    return result.verdict == "GO", result.audit.p_value <= 0.05, result.holdout["total_pnl"] > 0


def main():
    def row(kind):
        count = int(os.environ.get("MARKETS", 200)) // (4 if "dear" in kind else 1)
        return kind, count, *np.sum(list(pool.map(outcome, [kind] * count, range(count))), axis=0)

    with ProcessPoolExecutor() as pool:
        show(["Market", "Markets", "GO", "p <= 0.05", "Hold-out profit"], map(row, KINDS))
