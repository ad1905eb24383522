"""How often limit, stop, closing and futures strategies get GO on random walks that are built from finer steps.

They pay no costs, so that nothing but the tests stops a false GO. `MARKETS=40` in the environment makes a quick
run, and `ONLY=limit` is a pattern for the rows.
"""

import os
import re

import numpy as np
import pandas as pd

import truetune as tt
from benchmarks._tools import own_history, show
from benchmarks.calibration import stormy

DAYS, STEPS = 1500, 24


def walk(random, memory=0.0, night=0.0, common=0.0):
    """The first quarter of a day's steps pass overnight. `memory` carries part of each day's move into the next."""
    kind = random.integers(3)
    size = np.abs(stormy(random, DAYS)) / 2 + 0.006 if kind == 0 else np.full(DAYS, 0.01)
    ticks = (random.normal(size=(DAYS, STEPS)) + common) * size[:, np.newaxis] / STEPS**0.5
    for day in range(1, DAYS if memory else 0):
        ticks[day, STEPS // 4 :] += memory * ticks[day - 1].sum() / (0.75 * STEPS)
    ticks[:, 0] += night
    ticks[:, -1] -= night
    drift = 0 if memory or night else [0, 0.0005, -0.0005][kind]
    path = 100 * np.cumprod(1 + ticks + drift / STEPS).reshape(DAYS, STEPS)[:, STEPS // 4 - 1 :]
    prices = {"open": path[:, 0], "high": path.max(axis=1), "low": path.min(axis=1), "close": path[:, -1]}
    return pd.DataFrame(prices, np.busday_offset("2005-01-03", np.arange(DAYS)).astype("M8[ns]"))


def several(random, **edge):
    common = random.normal(size=(DAYS, STEPS))
    return {name: walk(random, common=common, **edge) for name in "ABCD"}


def back_adjusted(random, **edge):
    bars = walk(random, **edge)
    return bars - bars.close.median()


@tt.strategy(depth=(0.2, 1.0, 0.4), days=(1, 3, 2), reward=(0.5, 1.5, 1.0))
def limit_dip(bars, depth=0.6, days=1, reward=0.5):
    atr = bars.atr(10)
    limit = bars.close - depth * atr
    return tt.orders(bars.returns(1) < 0, limit=limit, target_price=limit + reward * atr, max_bars=days)


@tt.strategy(reach=(0.0, 0.6, 0.3), days=(1, 3, 2), risk=(1, 2))
def stop_breakout(bars, reach=0.3, days=1, risk=1):
    side, atr = np.sign(np.nan_to_num(bars.returns(1))), bars.atr(10)
    stop = bars.close + side * reach * atr
    return tt.orders(side, stop=stop, stop_price=stop - side * risk * atr, trailing_stop=0.03, max_bars=days)


@tt.strategy(low=(10, 40, 10), high=(50, 70, 10))
def dip(bars, low=20, high=60):
    return tt.hold(bars.rsi(2) < low, bars.rsi(2) > high)


@tt.strategy(side=[-1, 1], days=[1, 5, 20])
def overnight(bars, side=1, days=1):
    return tt.orders(side * (bars.returns(days) < 0.01), until="open")


@tt.strategy(fast=(1, 4), slow=(5, 25, 10))
def points_trend(bars, fast=2, slow=15):
    return tt.orders(np.sign(bars.sma(fast) - bars.sma(slow)), size=0.005 * bars.unit_value / bars.atr(20))


# The strategy, its market, its account, and the edge that is planted for it.
STUDIES = {
    "limit entries with a target": (limit_dip, walk, {}, {"memory": -0.2}),
    "limit entries on 4 symbols, 2 slots": (limit_dip, several, {"max_positions": 2}, {"memory": -0.2}),
    "stop entries with a stop and a trail": (stop_breakout, walk, {}, {"memory": 0.2}),
    "RSI(2) at the close": (dip, walk, {"fill": "close"}, {"memory": -0.2}),
    "overnight": (overnight, walk, {"fill": "close"}, {"night": 0.0006}),
    "a future that crosses 0": (
        points_trend,
        back_adjusted,
        {"multiplier": 1, "max_leverage": 5},
        {"memory": 0.2},
    ),
}


def is_go(name, seed, planted):
    rule, market, account, edge = STUDIES[name]
    data = market(np.random.default_rng([seed, [*STUDIES].index(name), planted]), **(edge if planted else {}))
    with own_history():
        result = tt.tune(
            rule, data, account=account, costs="free", audit={"evidence": False}, seed=seed, workers=1
        )
    return result.verdict == "GO"


def main():
    markets = int(os.environ.get("MARKETS", 200))

    def row(name):
        counts = (markets, markets // 8)
        found = [
            sum(is_go(name, seed, planted) for seed in range(count)) for planted, count in enumerate(counts)
        ]
        return [name, *(f"{go} of {count}" for go, count in zip(found, counts, strict=True))]

    names = [name for name in STUDIES if re.search(os.environ.get("ONLY", ""), name)]
    show(["Strategy", "GO with no edge", "GO with a planted edge"], map(row, names))
