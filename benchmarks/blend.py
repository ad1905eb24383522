"""The hold-out Sharpe ratio of a blend against the single best trial, on each real daily symbol from 2000."""

import tempfile

import numpy as np

import truetune
from benchmarks._tools import real_data, show

RULES = ("sma_cross", "rsi_reversion", "bollinger", "breakout")


def held_out_sharpes(rule, file):
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "read": {"start": "2000-01-01"},
            "sampler": "random",
            "trials": 400,
            "audit": False,
            "workers": 1,
        }
        results = [
            truetune.tune(rule, file, pick=pick, folder=folder, **settings) for pick in ("best", "blend")
        ]
    # A pick that never trades on the hold-out earns nothing there.
    return [np.nan_to_num(result.holdout["sharpe"]) for result in results]


def row(name, pairs):
    best, blend = pairs.T
    gain, error = (blend - best).mean(), (blend - best).std(ddof=1) / len(pairs) ** 0.5
    shares = f"{gain / best.mean():+.0%} (± {error / best.mean():.0%})", f"{(blend > best).mean():.0%}"
    return [name, f"{best.mean():.3f}", f"{blend.mean():.3f}", *shares]


def main():
    files = sorted(real_data("bars/daily").glob("*.csv.gz"))
    sharpes = np.array([[held_out_sharpes(rule, file) for file in files] for rule in RULES])
    rows = [*map(row, RULES, sharpes), row("mean of the four", sharpes.mean(axis=0))]
    show(["Rule", "Best", "Blend", "Gain (standard error)", "Symbols where the blend won"], rows)
