"""How often `verify` gives GO to a record of real trading, and `combine` to a mix: with no edge, and with one.

`MARKETS` sets the edge-free cases a row (those with an edge are a quarter as many), and `ONLY` is a pattern for
the rows' names. `SEED` is the first case's.
"""

import os
import re
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import truetune as tt
from benchmarks._records import RECORDS, market
from benchmarks._tools import own_history, show


@tt.strategy(days=(1, 6))
def follow(bars, days=1):
    return np.sign(bars.close - tt.lag(bars.close, days))


@tt.strategy(days=(2, 7))
def above_mean(bars, days=2):
    return bars.close > bars.sma(days)


def bars_of(closes):
    opens = closes.shift().bfill()
    highs, lows = np.maximum(opens, closes), np.minimum(opens, closes)
    return pd.DataFrame({"open": opens, "high": highs, "low": lows, "close": closes})


def record_gets_go(make, random, edge):
    return tt.verify(*make(random, edge), real=True).verdict == "GO"


def mix_gets_go(sealed, random, edge):
    """Three runs: two rules on one market, and one on another that moves with it. The best two are mixed."""
    one, other = (market(random, 800, memory=0.2 * edge) for _ in range(2))
    other = (one * other) ** 0.5
    audit = {"repeats": 19, "evidence": False}
    with tempfile.TemporaryDirectory() as folder:
        tune = partial(tt.tune, costs="free", audit=audit, workers=1, search_only=sealed)
        runs = [
            tune(rule, bars_of(prices), out=Path(folder, str(at)))
            for at, (rule, prices) in enumerate([(follow, one), (above_mean, one), (follow, other)])
        ]
        runs.sort(key=lambda run: (run.holdout or run.metrics)["timing"])
        return tt.combine(runs[1:]).verdict == "GO"


CASES = {name: partial(record_gets_go, make) for name, make in RECORDS.items()} | {
    "Mix of the best 2 of 3 sealed runs": partial(mix_gets_go, True),
    "Mix of the 2 of 3 runs with the best hold-outs": partial(mix_gets_go, False),
}


def share_of_go(name, edge, seeds):
    def gets_go(seed):
        with own_history():
            return CASES[name](np.random.default_rng([seed, edge, *name.encode()]), edge)

    return np.mean([*map(gets_go, seeds)])


def main():
    cases, first, rows = int(os.environ.get("MARKETS", 200)), int(os.environ.get("SEED", 1000)), []
    for name in filter(re.compile(os.environ.get("ONLY", "")).search, CASES):
        began = time.process_time()
        false = share_of_go(name, False, range(first, first + cases))
        power = share_of_go(name, True, range(first, first + cases // 4))
        rows.append([name, f"{false:.1%}", f"{power:.0%}"])
        print(*rows[-1], f"({time.process_time() - began:.1f} processor seconds)", flush=True)
    show(["", f"GO with no edge, of {cases}", f"With an edge, of {cases // 4}"], rows)
