"""2,000 annealing trials on 5,000 bars with the full audit and report, by the API and by the command.

A clear edge is the slow case, since its luck test cannot stop early.
"""

import tempfile
import time
from pathlib import Path

import numpy as np

import truetune
from benchmarks._tools import command, show
from benchmarks.calibration import bars, trending
from benchmarks.sweep import prices

STUDY = 'strategy = "sma_cross"\ndata = "prices.csv"\n[search]\nsampler = "anneal"\ntrials = 2000\n'


def main():
    random, rows = np.random.default_rng(1), []
    markets = {"SPY": prices(), "a planted edge": bars(trending(random, 5000, 0.003), random)}
    for name, table in markets.items():
        with tempfile.TemporaryDirectory() as folder:
            table.to_csv(Path(folder, "prices.csv"), index_label="date")
            (study := Path(folder, "study.toml")).write_text(STUDY)
            truetune.tune(study, trials=50, folder=folder, data=table.head(900))  # compiles and imports
            began = time.perf_counter()
            result = truetune.tune(study, out=Path(folder, "api"))
            api, whole = time.perf_counter() - began, command("tune", study, cwd=folder)[0]
            rows.append([name, len(result.audit.luck.copies), f"{api:.1f} s", f"{whole:.1f} s"])
    show(["Market", "Repeats of the search", "API", "Command"], rows)
