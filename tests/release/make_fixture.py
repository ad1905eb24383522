"""Writes 0.1.0.tar.xz: a user's project as that release left it, on made-up data.

Run it with the release's own source first on the path, and name a folder that does not exist yet. Records hold
their study's full path, so choose a neutral one:

    PYTHONPATH=RELEASE/src python tests/release/make_fixture.py /project

`later/` holds the data files as they stand once more has happened. The reports are left out for their size.
"""

import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd

import truetune as tt
from truetune.examples.exchange.generate import streams
from truetune.examples.markets.make_panel import make_panel

CODE = {
    "helper.py": """import truetune as tt

SETTINGS = {"dead_zone": 0.01}


def change(prices, span):
    move = prices - tt.lag(prices, span)
    return move * (abs(move) > SETTINGS["dead_zone"])
""",
    "rule.py": '''import numpy as np
from helper import change

import truetune as tt


@tt.strategy(span=(1, 6))
def trend(bars, span=3):
    """Follow the latest move."""
    return np.sign(change(bars.close, span))


def bowl(x):
    return -((x - 3) ** 2)
''',
    "forecaster.py": """import numpy as np
from sklearn.linear_model import LogisticRegression


class Poll:
    def __init__(self, intercept=True):
        self.regression = LogisticRegression(fit_intercept=intercept)

    def inputs(self, X):
        return np.column_stack([np.log(X["fair_price"] / (1 - X["fair_price"])), X["feature_poll"]])

    def fit(self, X, y):
        self.regression.fit(self.inputs(X), y)

    def predict_proba(self, X):
        return self.regression.predict_proba(self.inputs(X))
""",
    "research.py": """import pandas as pd

import truetune as tt

with open("script-ran.log", "a") as log:
    log.write("once more\\n")
LEVELS = {"flat_below": 0.0}
LEVELS["flat_below"] += 0.001
prices = pd.read_csv("data/SCRIPT.csv", index_col=0, parse_dates=True)


@tt.strategy(span=(1, 3))
def first(bars, span=1):
    return bars.returns(span) > LEVELS["flat_below"]


tt.tune(first, "data/SCRIPT.csv", out="runs/script", workers=1, audit={"repeats": 19})


@tt.strategy(span=(1, 3))
def second(bars, span=1):
    return bars.returns(span) < -LEVELS["flat_below"]


tt.tune(second, prices, out="runs/script-second", workers=1, audit=False)
""",
}
STUDIES = {
    "rule": """strategy = "rule.py:trend"
data = "data/RULE.csv"
audit.repeats = 19
""",
    "builtin": """strategy = "sma_cross"
data = "data/BUILTIN.csv"
search.trials = 8
space = { fast = { low = 2, high = 8 }, slow = { low = 10, high = 30 }, stop_loss = 0.03 }
costs = { fee_bps = 2, slippage_bps = 3 }
""",
    "model": """strategy = "lightgbm"
data = "data/MODEL.csv"
audit.repeats = 19
learn = { features = ["log_return", "close_location"], train = 200, refit = 400 }
[space]
n_estimators = 20
learning_rate = 0.1
num_leaves = [3, 4]
min_child_samples = 20
subsample = 1.0
colsample_bytree = 1.0
reg_lambda = 1.0
threshold = 0.0
horizon = 1
""",
    "markets": """strategy = "forecaster.py:Poll"
data = "data/panel.csv"
price_features = true
stride = 14
policy = { min_edge = 0.03, stake = 10, bankroll = 5000 }
space.intercept = [true, false]
""",
    "exchange": """strategy = "exchange_rsi"
data = "data/races.jsonl"
search = { trials = 12, guess = { rsi_window = 1.0 } }
""",
    "options": """strategy = "straddle"
data = "data/OPTIONS.csv"
options.iv = "iv"
space.take_profit = 0.2
search.trials = 4
""",
    "eras": """strategy = "eras"
data = "data/ERAS.csv"
search.trials = 2
eras = { features = ["momentum", "rsi"], valid = 2012-06-01, test = 2013-03-01, horizon = 5, horizons = [5] }
""",
    "function": """strategy = "rule.py:bowl"
space.x = { low = 0, high = 20 }
search.trials = 6
""",
}
PROMOTED = ("rule", "model", "script")
TRADED = (*PROMOTED, "runs/markets", "runs/exchange", "runs/options")


def bars(count, seed, memory=0.0):
    """`memory` carries part of each move into the next bar."""
    random = np.random.default_rng(seed)
    ticks = random.normal(0, 0.0025, (count, 16))
    for bar in range(1, count):
        ticks[bar, 1:] += memory * ticks[bar - 1].sum() / 15
    path = 100 * np.cumprod(1 + ticks).reshape(count, 16)
    columns = {"open": path[:, 0], "high": path.max(axis=1), "low": path.min(axis=1), "close": path[:, -1]}
    table = pd.DataFrame(columns, pd.bdate_range("2010-01-04", periods=count, name="date")).assign(
        volume=1000
    )
    return table.round(2)


def write_data(folder, share):
    """Every data file as it stood when this share of its history was known."""
    folder.mkdir(exist_ok=True)
    tables = {
        "RULE": bars(1000, 1, memory=0.5),
        "BUILTIN": bars(400, 2),
        "MODEL": bars(1400, 3, memory=0.4),
        "OPTIONS": bars(700, 4).assign(iv=(20 + 5 * np.sin(np.arange(700) / 30)).round(1)),
        "ERAS": bars(1300, 5),
        "SCRIPT": bars(1000, 6, memory=0.5),
    }
    for name, table in tables.items():
        table[: round(len(table) * share)].to_csv(folder / f"{name}.csv")
    panel = make_panel().query("decision_date < '2024-04-01'")
    now = panel.decision_date.quantile(share)
    known = panel[panel.decision_date <= now].copy()
    known.loc[known.settled > now, ["winning_label", "settled"]] = None
    known.to_csv(folder / "panel.csv", index=False)
    (folder / "races.jsonl").write_bytes(streams(round(20 * share), seed=3, overshoot=0.08, updates=60))


def write_project():
    for name, text in {**CODE, **{f"{name}.toml": text for name, text in STUDIES.items()}}.items():
        Path(name).write_text(text)
    write_data(Path("data"), 0.8)
    for name in STUDIES:
        tt.tune(f"{name}.toml", out=f"runs/{name}", workers=1, audit=name in PROMOTED)
    tt.backtest("builtin.toml", params={"fast": 3, "slow": 12}, out="runs/backtest")
    subprocess.run([sys.executable, "research.py"], check=True)
    for name in PROMOTED:
        tt.promote(f"runs/{name}", name=name)
    tt.load_model("model").predict().to_csv("predicted.csv")
    write_data(Path("data"), 0.9)
    for run in TRADED:
        tt.record_trades(run, max_age="none")
        tt.settle(run)
    write_data(Path("data"), 0.8)
    write_data(Path("later"), 1.0)
    Path("script-ran.log").unlink()


def without_owner(member):
    name = Path(member.name).name
    if name in ("report.html", "__pycache__") or name.endswith(".lock"):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    archive, project = Path(__file__).resolve().with_name(f"{tt.__version__}.tar.xz"), Path(sys.argv[1])
    project.mkdir()
    try:
        os.chdir(project)
        write_project()
        with tarfile.open(archive, "w:xz") as packed:
            packed.add(".", filter=without_owner)
    finally:
        shutil.rmtree(project)
