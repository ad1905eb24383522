"""How often `tune` says GO on simulated markets with no edge, and on ones with a planted edge.

Each market is tuned as a user would tune it: `sma_cross` by Sharpe ratio, the last quarter held out, the
default audit. Costs are 1 bp, low enough that the profit check stops few false GOs. `MARKETS=40` in the
environment makes a quick run, `ONLY=trends` is a pattern for the cells, and `WORKERS` sets the processes.
"""

import os
import re
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple

import numpy as np
import pandas as pd

import truetune
from benchmarks._tools import own_history, show

DAILY = 0.01  # volatility
SEARCHES = {
    "grid": {"sampler": "grid", "space": {"fast": (2, 50, 8), "slow": (20, 200, 20)}},
    "anneal": {"sampler": "anneal", "trials": 120, "space": {"fast": (2, 50), "slow": (20, 200, 5)}},
    "tpe": {"sampler": "tpe", "trials": 20, "space": {"fast": (2, 30), "slow": (10, 80, 5)}},
}


def bars(returns, random):
    close = 100 * np.cumprod(1 + np.maximum(returns, -0.25))
    before = np.concatenate([[100], close[:-1]])
    size = np.abs(returns)
    # A small gap; the open is as fair a price as the close, since the day's move comes on top of it.
    open_ = before * (1 + random.normal(0, 0.1 * DAILY, len(close)))
    close = 100 * np.cumprod(open_ / before * close / before)
    open_ = np.concatenate([[100], close[:-1]]) * open_ / before
    wicks = 1 + size * random.random((2, len(close))) / 2
    prices = {
        "open": open_,
        "high": np.maximum(open_, close) * wicks[0],
        "low": np.minimum(open_, close) / wicks[1],
    }
    return pd.DataFrame(
        prices | {"close": close}, np.busday_offset("2000-01-03", np.arange(len(close))).astype("M8[ns]")
    )


def stormy(random, days):
    """GJR-GARCH with Student's t shocks: volatility clusters, and rises after falls."""
    shocks, variance = random.standard_t(4, days) / 2**0.5, DAILY**2
    for day in range(days):
        shocks[day] *= variance**0.5
        variance = 0.02 * DAILY**2 + (0.02 + 0.14 * (shocks[day] < 0)) * shocks[day] ** 2 + 0.89 * variance
    return shocks + 0.0003


def trending(random, days, strength, memory=20):
    """A hidden drift with this standard deviation, which wanders with a memory of that many days."""
    drift, keep = np.empty(days), 1 - 1 / memory
    level = random.normal(0, strength)
    for day, shock in enumerate(random.normal(0, strength * (1 - keep**2) ** 0.5, days)):
        drift[day] = level = keep * level + shock
    return drift + random.normal(0, DAILY, days)


def correlated(random, days):
    common = stormy(random, days // 2)
    own = random.normal(random.normal(0, 0.0004, (8, 1)), DAILY * 0.7, (8, len(common)))
    return {f"S{number}": bars(common + each, random) for number, each in enumerate(own)}


NO_EDGE = {
    "plain": lambda random, days: bars(random.normal(0, DAILY, days), random),
    "rising": lambda random, days: bars(random.normal(0.0006, DAILY, days), random),
    "falling": lambda random, days: bars(random.normal(-0.0006, DAILY, days), random),
    "fat tails, clusters": lambda random, days: bars(stormy(random, days), random),
    "8 correlated symbols": correlated,
}
KINDS = NO_EDGE | {
    "slow trends, flat market": lambda random, days: bars(trending(random, days, 0.0016), random),
    "fast trends, rising market": lambda random, days: bars(
        trending(random, days, 0.002, 10) + 0.0003, random
    ),
}


def judge(search, kind, seed):
    """Whether it says GO, and whether p alone would. Then the pick's Sharpe ratio: on the search dates, as
    expected with its interval, and in truth, which is measured on 160 more years of the same kind of market.
    """
    random = np.random.default_rng([seed, [*KINDS].index(kind), [*SEARCHES].index(search)])
    data, costs = KINDS[kind](random, 1260 if search == "tpe" else 2520), {"fee_bps": 1, "slippage_bps": 0}
    settings = SEARCHES[search] | {"costs": costs, "audit": {"evidence": False}, "seed": seed}
    with own_history():
        result = truetune.tune("sma_cross", data, workers=1, **settings)
    sharpes = [np.nan] * 5
    if result.expected and kind != "8 correlated symbols":  # whose drifts are drawn anew each time
        later = KINDS[kind](random, 40_000).close.pct_change().to_numpy()[1:]
        price = pd.Series(np.cumsum(later)).pipe(np.exp)
        held = price.rolling(result.params["fast"]).mean() > price.rolling(result.params["slow"]).mean()
        made = (
            held.to_numpy()[:-1] * later[1:]
            - 1e-4 * held.astype(float).diff().abs().fillna(0).to_numpy()[:-1]
        )
        truth = made.mean() / made.std() * result.grades["search"].ledger.periods_per_year ** 0.5
        sharpes = [result.metrics["sharpe"], *astuple(result.expected), truth]
    return result.audit.go, (result.audit.p_value or 1) <= 0.05, *sharpes


def summary(judged):
    go, passed, searched, expected, low, high, truth = np.array(judged, dtype=float).T
    known = np.isfinite(truth)
    shares = [f"{np.mean(each):.1%}" for each in (go, passed)]
    if not known.any():
        return [*shares, "", "", ""]
    biases = (f"{np.nanmean(each - truth):+.2f}" for each in (searched, expected))
    return [*shares, *biases, f"{np.mean(((low <= truth) & (truth <= high))[known]):.0%}"]


def main():
    markets, began, rows = int(os.environ.get("MARKETS", 200)), time.perf_counter(), []
    cells = {
        (search, kind): [(search, kind, seed) for seed in range(markets)]
        for search in ("grid", "anneal")
        for kind in KINDS.keys() - NO_EDGE.keys()
    }
    for search, count in (("grid", 2 * markets), ("anneal", markets), ("tpe", markets // 8)):
        cells[search, "no edge"] = [(search, [*NO_EDGE][seed % 5], seed) for seed in range(count)]
    with ProcessPoolExecutor(int(os.environ.get("WORKERS", os.cpu_count()))) as pool:
        for (search, kind), cases in sorted(cells.items()):
            if re.search(os.environ.get("ONLY", ""), f"{search} {kind}"):
                judged = list(pool.map(judge, *zip(*cases, strict=True), chunksize=5))
                rows.append([search, kind, len(cases), *summary(judged)])
                print(*rows[-1], flush=True)
    header = ["Sampler", "Market", "Markets", "GO", "p <= 0.05"]
    show([*header, "Bias: search dates' Sharpe", "Bias: expected", "Interval covers"], rows)
    processor = sum(os.times()[2:4])
    print(f"{(time.perf_counter() - began) / 60:.0f} minutes; {processor / 60:.0f} of processor time")
