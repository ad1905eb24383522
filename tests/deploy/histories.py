"""A history for each venue that can be written out in part, and feeding one to a journal under kill -9."""

import json
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import truetune as tt
from tests.making import walk
from tests.models.generated import bars
from truetune.examples.exchange.generate import streams
from truetune.examples.markets.make_panel import make_panel


@dataclass(frozen=True)
class Case:
    strategy: str
    data: str
    write: Callable[[float], None]  # the data as it stood when this share of it was known
    settings: dict
    tuned_on: float = 0.7

    def tune(self, out="run", **changes):
        self.write(self.tuned_on)
        settings = {"trials": 4, "audit": False, "workers": 1, **self.settings, **changes}
        return tt.tune(self.strategy, self.data, out=out, **settings)

    def backtest(self, run="run"):
        """The trades that a plain backtest of the whole history makes after the tuned dates."""
        self.write(1)
        record = tt.load_model(run).record
        after = (pd.Timestamp(record["data"]["last"]) + pd.Timedelta(1, "us")).isoformat()
        settings = {key: value for key, value in self.settings.items() if key not in ("trials", "guess")}
        result = tt.backtest(self.strategy, self.data, f"{run}/params.json", holdout=after, **settings)
        return result.grades["holdout"].ledger


def passed(folder):
    """Make a run's record say GO, to test what follows the gate on a quick search."""
    record = json.loads(Path(folder, "record.json").read_text())
    record |= {"verdict": "GO", "reasons": [], "evidence": {"deflated_by_luck": 0.9}}
    Path(folder, "record.json").write_text(json.dumps(record))
    return folder


def live(path):
    """What a broker's script would act on now."""
    orders, now = json.loads(Path(path).read_text()), pd.Timestamp(time.time_ns())
    listed = [*orders["decisions"], *(orders["positions"] or ())]
    return [each for each in listed if now < min(pd.Timestamp(own["valid_until"]) for own in (orders, each))]


def write_bars(tables, share):
    Path("bars").mkdir(exist_ok=True)
    dates = max(tables.values(), key=len).index
    for symbol, table in tables.items():
        table[: dates[round(len(dates) * share) - 1]].to_parquet(f"bars/{symbol}.parquet")


def _rules(share):
    write_bars({"A": walk(500, 1, memory=0.2), "B": walk(500, 2), "GONE": walk(420, 3)}, share)


def _model(share):
    write_bars({"A": bars(700, 1, edge=0.5), "B": bars(700, 2, edge=0.5)}, share)


def _options(share):
    write_bars({"A": walk(700, 4).assign(iv=20 + 5 * np.sin(np.arange(700) / 30))}, share)


@cache
def panel():
    table = make_panel()
    return table[table.decision_date < "2024-05-01"]


def _markets(share):
    now = panel().decision_date.quantile(share)
    known = panel()[panel().decision_date <= now].copy()
    known.loc[known.settled > now, ["winning_label", "settled"]] = None
    known.to_csv("panel.csv", index=False)


@cache
def races():
    return streams(16, seed=3, overshoot=0.08)


def _exchange(share):
    """The file only grows, and most shares end in the middle of a line."""
    with Path("races.jsonl").open("ab") as file:
        file.write(races()[file.tell() : round(len(races()) * share)])


_STOPS = {"fast": [3, 5], "slow": [10, 15], "stop_loss": 0.02, "trailing_stop": 0.03}
_TREES = {"n_estimators": 30, "learning_rate": 0.1, "num_leaves": 4, "min_child_samples": 20}
_LEARN = {"features": [{"column": "hint"}, "log_return"], "train": 150, "refit": 60}
_POLICY = {"min_edge": 0.03, "kelly": 0.3, "bankroll": 500}
CASES = {
    "bars": Case("sma_cross", "bars", _rules, {"space": _STOPS, "account": {"lot": 1}}),
    "bar model": Case("lightgbm", "bars", _model, {"space": _TREES, "learn": _LEARN, "trials": 2}),
    "markets": Case(
        "linear", "panel.csv", _markets, {"policy": _POLICY, "price_features": True, "stride": 7}
    ),
    "options": Case("straddle", "bars", _options, {"options": {"iv": "iv"}, "space": {"take_profit": 0.2}}),
    "exchange": Case(
        "exchange_rsi", "races.jsonl", _exchange, {"trials": 12, "guess": {"rsi_window": 1.0}}, 0.4
    ),
}


def assert_same_trades(booked, backtest):
    """Exactly, but that a backtest closes at the last bar what a journal keeps open."""
    is_open = booked.exit_time.isna().to_numpy()
    if "exit_reason" in backtest:
        assert list(is_open) == list(backtest.exit_reason == "end")
    assert len(booked) == len(backtest) > 3
    same = {"check_exact": True, "check_dtype": False}
    booked, backtest = (each.reset_index(drop=True) for each in (booked, backtest))
    booked = booked.astype({name: kind for name, kind in backtest.dtypes.items() if kind.kind in "Mf"})
    pd.testing.assert_frame_equal(booked[~is_open], backtest[~is_open], **same)
    entry = [
        name
        for name in ("instrument", "side", "legs", "entry_time", "entry_price", "stake")
        if name in booked
    ]
    pd.testing.assert_frame_equal(booked[entry], backtest[entry], **same)


def feed_with_kills(case, pieces, seed):
    """Each piece is recorded by forked processes that are killed at random moments. Returns the kills that hit."""
    random, hit, seconds = np.random.default_rng(seed), 0, 0.0
    for share in [*np.sort(random.uniform(case.tuned_on, 1, pieces - 1)), 1]:
        case.write(share)
        for _ in range(2 * (seconds > 0)):
            process = multiprocessing.get_context("fork").Process(
                target=tt.record_trades, args=["run"], kwargs=OLD
            )
            process.start()
            time.sleep(random.uniform(0.3, 1.5) * seconds)
            os.kill(process.pid, signal.SIGKILL)
            process.join()
            assert process.exitcode in (0, -signal.SIGKILL)
            hit += process.exitcode != 0
        if not seconds or share == 1 or random.random() < 0.5:  # otherwise, the next piece follows the crash
            began = time.perf_counter()
            tt.record_trades("run", **OLD)
            seconds = min(time.perf_counter() - began, 2 * seconds or 0.3)
    return hit


OLD = {"max_age": "none"}
