"""1,000 option trials on SPY with VIX from 2000, by the API and by the command. `AUDIT=1` adds the verdict."""

import os
import tempfile
from pathlib import Path

from benchmarks._studies import HEADER, timed
from benchmarks._tools import real_data, show

STUDY = """strategy = "{}"
data = "{bars}/daily/SPY.csv.gz"
read = {{ start = "2000-01-01" }}
space = {{ side = "sell" }}
options = {{ iv = "{bars}/vol_indices/VIX.csv", signal = "iv_premium" }}
search = {{ trials = 1000 }}
"""


def main():
    rows = []
    for name in ("put", "iron_condor"):
        with tempfile.TemporaryDirectory() as folder:
            (study := Path(folder, "study.toml")).write_text(STUDY.format(name, bars=real_data("bars")))
            summary, _, cells = timed(study, audit=bool(os.environ.get("AUDIT")))
            print(summary)
            rows.append([name, *cells])
    show(["Sold", *HEADER], rows)
