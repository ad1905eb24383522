"""Paper trading: history fed piece by piece under kill -9, against the backtest; and what one call costs."""

import contextlib
import tempfile
import time

import truetune as tt
from benchmarks._tools import show
from tests.deploy.histories import CASES, OLD, assert_same_trades, feed_with_kills

PIECES = 20


def campaign(name, pieces=PIECES):
    case = CASES[name]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        case.tune()
        kills = feed_with_kills(case, pieces, seed=2)
        began = time.process_time()
        tt.record_trades("run", **OLD)
        seconds = time.process_time() - began
        booked = tt.settle("run").trades
        assert_same_trades(booked, case.backtest().trades)
        return name, pieces, kills, f"all {len(booked):,}", f"{seconds * 1000:.0f} ms"


def main():
    show(("Venue", "Pieces", "Kills", "Trades that match", "One call"), map(campaign, CASES))
