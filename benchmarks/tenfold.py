"""Each venue at its usual size and at ten times that, on generated files, by the command and from Python.

The search is the same at both sizes, and the default audit and the report are included. How many repeats the luck
test takes varies with the data, so they are shown. `ONLY=markets` runs the rows whose names hold that word.
"""

import json
import os
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv

import truetune
from benchmarks._panels import even, fair_panel
from benchmarks._tools import command, in_own_process, own_history, show
from benchmarks.calibration import bars
from truetune.examples.exchange.generate import streams


def symbols(folder, count):
    random = np.random.default_rng(0)
    (folder / "data").mkdir()
    for number in range(count):
        table = bars(random.normal(0.0003, 0.015, 5000), random).assign(
            volume=random.integers(1e5, 1e6, 5000)
        )
        columns = {"date": table.index.to_numpy("M8[D]"), **dict(table.round(4).items())}
        pyarrow.csv.write_csv(pyarrow.table(columns), folder / "data" / f"S{number}.csv")
    return "data"


def minutes(folder, count):
    random = np.random.default_rng(0)
    close = 100 * np.exp(np.cumsum(random.normal(0, 0.0005, count)))
    table = pd.DataFrame({"open": np.append(100, close[:-1]), "close": close})
    table = table.assign(high=table.max(axis=1) * 1.0002, low=table.min(axis=1) / 1.0002)
    table = table.assign(
        volume=random.integers(1, 999, count), time=pd.date_range("2020", periods=count, freq="min")
    )
    table.round({"open": 4, "high": 4, "low": 4, "close": 4}).to_csv(folder / "data.csv", index=False)
    return "data.csv"


def panel(folder, rows):
    random = np.random.default_rng(0)
    fair_panel(random, even(random, rows // 4, 4), per_day=50, planted=0.3).to_csv(
        folder / "data.csv", index=False, float_format="%.3f"
    )
    return "data.csv"


def races(folder, count):
    (folder / "data.jsonl").write_bytes(streams(count, seed=0, overshoot=0.07, runners=6, updates=600))
    return "data.jsonl"


TREES = """strategy = "lightgbm"
search.trials = 8
learn = { features = ["technical"], refit = 0.99 }
[space]
n_estimators = 40
learning_rate = 0.1
num_leaves = 8
min_child_samples = 100
subsample = 1.0
colsample_bytree = 1.0
reg_lambda = 1.0"""
ERAS = 'strategy = "eras"\neras = { valid = 2009-01-01, test = 2014-01-01, ablation = false }'
ORDERS = 'strategy = "_orders.py:buy_lower"\nsearch.trials = 200'
RSI = 'strategy = "exchange_rsi"\nsearch = { trials = 200, guess = { rsi_window = 1.0 } }'
JOBS = {
    "Rule, 200 trials: daily symbols": (symbols, 90, 'strategy = "sma_cross"\nsearch.trials = 200'),
    "Limit orders with exits, 200 trials: daily symbols": (symbols, 30, ORDERS),
    "Limit orders with exits, 200 trials: minute bars": (minutes, 100_000, ORDERS),
    "Rule, 500 trials: minute bars": (minutes, 100_000, 'strategy = "sma_cross"\nsearch.trials = 500'),
    "LightGBM, 8 policies: minute bars": (minutes, 100_000, TREES),
    "Era study: daily symbols": (symbols, 90, ERAS),
    "Options, 50 trials: daily symbols": (symbols, 9, 'strategy = "straddle"\nsearch.trials = 50'),
    "Prediction markets, 84 trials: rows": (panel, 100_000, 'strategy = "price_bias"'),
    "Exchange, 200 trials: markets": (races, 100, RSI),
}


def from_python(folder):
    """With the package imported, and nothing read or cached."""
    os.environ["TRUETUNE_CACHE"] = str(Path(folder, "other cache"))
    tune, began = truetune.tune, time.perf_counter()
    luck = tune(Path(folder, "study.toml"), out=Path(folder, "api")).audit.luck
    return time.perf_counter() - began, len(luck.copies) if luck else 0


def measured(name, size):
    write, _, study = JOBS[name]
    with tempfile.TemporaryDirectory() as folder, own_history():
        data = write(Path(folder), size)
        shutil.copy(Path(__file__).with_name("_orders.py"), folder)
        Path(folder, "study.toml").write_text(f'data = "{data}"\n{study}\n')
        seconds, megabytes, printed = command("tune", "study.toml", "--json", cwd=folder)
        api, repeats = in_own_process(from_python, folder)[0]
    return (
        name,
        f"{size:,}",
        f"{json.loads(printed)['search_seconds']:.1f} s",
        repeats,
        f"{api:.1f} s",
        f"{seconds:.1f} s",
        f"{megabytes:,.0f}",
    )


def main():
    wanted = [name for name in JOBS if os.environ.get("ONLY", "").lower() in name.lower()]
    rows = (measured(name, JOBS[name][1] * times) for name in wanted for times in (1, 10))
    show(("Study", "Size", "Search", "Repeats", "Python", "Command", "Peak MB"), rows)
