"""1,000 option trials on SPY with VIX from 2000, by the API and by the command. `AUDIT=1` adds the verdict."""

import os
import tempfile
from pathlib import Path

from benchmarks._tools import by_api_and_command, real_data, show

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
            result, cells = by_api_and_command(study, audit=bool(os.environ.get("AUDIT")))
            print(result)
            rows.append([name, f"{result.searched.seconds:.1f} s", *cells])
    show(["Sold", "Search", "API", "Command", "Its peak memory"], rows)
