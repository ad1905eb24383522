"""1,000 option trials by the API and by the command: on SPY with VIX from 2000, and on 31 months of SPX's chains.

The last rows are whole verdicts, with a model as the signal and with every strategy. `AUDIT=1` adds one to all.
"""

import os
import tempfile
import time
from pathlib import Path

import truetune
from benchmarks._studies import HEADER, timed
from benchmarks._tools import own_history, real_data, show

MODELLED = """data = "{bars}/daily/SPY.csv.gz"
read.start = "2000-01-01"
options.iv = "{bars}/vol_indices/VIX.csv"
"""
QUOTED = 'options.chains = "{chains}/spx_optionsdx_*.csv.gz"\n'
FILTERED = 'options.signal = "iv_premium"\nsearch.trials = 1000\n'
STUDIES = {
    "put": ("put", MODELLED + FILTERED, False),
    "iron condor": ("iron_condor", MODELLED + FILTERED, False),
    "put, chains": ("put", QUOTED + FILTERED, False),
    "iron condor, chains": ("iron_condor", QUOTED + FILTERED, False),
    "put, a linear model, verdict": (
        "put",
        MODELLED + 'options.model = "linear"\nsearch.trials = 200\n',
        True,
    ),
    "all strategies, chains, verdict": ("all_options", QUOTED + FILTERED, True),
}


def main():
    rows, folders = [], {"bars": real_data("bars"), "chains": real_data("options")}
    for label, (name, keys, audit) in STUDIES.items():
        with tempfile.TemporaryDirectory() as folder, own_history():
            study = Path(folder, "study.toml")
            study.write_text(f'strategy = "{name}"\nspace.side = "sell"\n{keys.format(**folders)}')
            summary, _, cells = timed(study, audit=audit or bool(os.environ.get("AUDIT")))
            print(summary)
            rows.append([label, *cells])
    show(["Sold", *HEADER], rows)
    began = time.perf_counter()
    truetune.backtest("put", folders["chains"] / "spx_optionsdx_2011.csv.gz", search_only=True)
    print(f"A year of chains, loaded and backtested: {time.perf_counter() - began:.1f} s")
