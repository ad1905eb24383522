"""One strategy through four doors: written natively, in pandas, for backtesting.py and for vectorbt.

It counts how often the verdicts agree on 25 markets with no edge and 25 with trends, how often each door says GO on
200 more with no edge, and what the slips get. `MARKETS=20` in the environment makes a quick run, and `ONLY` is a
pattern for the parts: agreement, edge-free and slips. It takes about half an hour of processor time, in
`WORKERS` processes.
"""

import os
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import truetune as tt
from benchmarks._doors import DOORS, tune_through
from benchmarks._slips import SLIPS, market, strategy_for
from benchmarks._tools import own_history, show
from benchmarks.calibration import NO_EDGE

BARS = 400
KINDS = ("plain", "rising", "falling", "fat tails, clusters")
AUDIT = {"evidence": False}


def judged(has_edge, seed, may_skip=False):
    """Each door's verdict and finding on one market.

    A pick that trails its twin on the hold-out cannot get GO. With `may_skip`, its audit is not run.
    """
    kind = NO_EDGE[KINDS[seed % len(KINDS)]]
    data = market(100 + seed, BARS, 0.004) if has_edge else kind(np.random.default_rng([seed, 91]), BARS)
    found = dict.fromkeys(DOORS, ("NO_GO", "skipped"))
    for door in DOORS:
        with own_history():
            if not may_skip or tune_through(door, data, audit=False, seed=seed).holdout["timing"] > 0:
                result = tune_through(door, data, audit=AUDIT, seed=seed)
                found[door] = result.verdict, result.finding
    print(
        "trends" if has_edge else "no edge", seed, *(each[1] for each in found.values()), sep=", ", flush=True
    )
    return found


def on_all_cores(function, seeds):
    with ProcessPoolExecutor(int(os.environ.get("WORKERS", os.cpu_count()))) as pool:
        return list(pool.map(function, seeds))


def counts(markets, word):
    return [sum(word in each[door] for each in markets) for door in DOORS]


def agreement(count):
    rows = []
    for name, has_edge in (("trends", True), ("no edge", False)):
        markets = on_all_cores(partial(judged, has_edge), range(count))
        same = sum(len({verdict for verdict, _ in each.values()}) == 1 for each in markets)
        rows.append([name, count, same, *counts(markets, "GO")])
    show(["Market", "Markets", "All four agree", *(f"GO: {door}" for door in DOORS)], rows)


def edge_free(count):
    markets = on_all_cores(partial(judged, False, may_skip=True), range(25, 25 + count))
    rows = [[word, *counts(markets, word)] for word in ("GO", "untrustworthy", "skipped")]
    show([f"Of {count} with no edge", *DOORS], rows)


def slips(count):
    rows = []
    for name, case in SLIPS.items():
        results = []
        for data in map(market, range(count)):
            with own_history():
                results.append(tt.tune(strategy_for(case, data), data, workers=1, audit=AUDIT))
        findings = [each.finding for each in results]
        rows.append([name, count, findings.count("edge"), findings.count("untrustworthy")])
    show(["Slip", "Markets with trends", "GO", "Untrustworthy"], rows)


def main():
    markets = int(os.environ.get("MARKETS", 200))
    parts = {
        "agreement": (agreement, min(markets, 25)),
        "edge-free": (edge_free, markets),
        "slips": (slips, 3),
    }
    for name, (part, count) in parts.items():
        if re.search(os.environ.get("ONLY", ""), name):
            part(count)
    print(f"{sum(os.times()[:4]) / 60:.0f} minutes of processor time")
