"""How often `tune` says GO on fairly priced prediction markets, and on ones with a planted edge.

Trading is free and fills at the quote, so that costs stop no false GO. `MARKETS=40` in the environment makes
a quick run, and `WORKERS` sets the processes.
"""

import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import truetune
from benchmarks._panels import KINDS
from benchmarks._tools import own_history, show

VIEWS = {"column": ["feature_view", "feature_other"], "min_edge": (0.0, 0.15, 0.03)}
STUDIES = {
    "prices alone": {"strategy": "price_bias"},
    "given forecasts": {"strategy": "column", "space": VIEWS | {"entry": ["once", "every"]}},
    "with the luck test": {"strategy": "column", "space": VIEWS, "audit": {"evidence": False, "repeats": 39}},
}


def judge(study, kind, seed):
    """Whether it says GO, and whether p alone would."""
    panel = KINDS[kind](np.random.default_rng([seed, [*KINDS].index(kind), [*STUDIES].index(study)]))
    settings = {"costs": "free", "settle_after": "1h", "audit": {"evidence": False}, **STUDIES[study]}
    with own_history():
        audit = truetune.tune(data=panel, seed=seed, workers=1, **settings).audit
    return audit.go, (audit.p_value or 1) <= 0.05


def main():
    panels, rows = int(os.environ.get("MARKETS", 200)), []
    with ProcessPoolExecutor(int(os.environ.get("WORKERS", os.cpu_count()))) as pool:
        for kind in KINDS:
            rows.append([kind])
            for study in STUDIES:
                judged = pool.map(judge, [study] * panels, [kind] * panels, range(panels), chunksize=5)
                rows[-1].append("{:.1%} ({:.1%})".format(*np.mean(list(judged), axis=0)))
            print(*rows[-1], flush=True)
    show([f"GO (p <= 0.05) of {panels}", *STUDIES], rows)
