"""How often each kind of bet, and each kind of close, gets GO on fair markets, and with a planted edge.

Trading is free, so that costs stop no false GO. `MARKETS` sets the fair tables of each kind, `PART` is "closes"
or "bets", and `WORKERS` sets the processes.
"""

import os
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import truetune
from benchmarks import _bets
from benchmarks._closes import CLOSES, closed_panel
from benchmarks._tools import own_history, show
from truetune.examples.elo.model import Elo
from truetune.examples.totals.model import Goals


def dutch(market, runners=2):
    chosen = np.argsort(-market.chance / market.price)[:runners]
    return {market.bins[at]: market.price[at] / market.price[chosen].sum() for at in chosen}


VALUE, EDGES = {"min_ev": [0.0, 0.05, 0.15]}, {"min_edge": [0.01, 0.03]}
ALL = {"selection": "all"}
BETS = {
    "Every bet over a value, with caps": (
        _bets.mispriced,
        {"policy": ALL | {"max_market_stake": 2}, "space": VALUE | {"max_odds": [3, 20]}},
    ),
    "Kelly across outcomes": (_bets.mispriced, {"policy": ALL | {"kelly": 0.03}, "space": VALUE}),
    "A dutch": (_bets.mispriced, {"policy": {"selection": dutch}, "space": {"runners": [1, 2]}}),
    "Targets and stops": (
        _bets.histories,
        {
            "policy": {"entry": "flat"},
            "space": EDGES | {"take_profit": [0.05, 0.3], "stop_loss": [0.2, 0.99]},
        },
    ),
    "Exits by time or forecast": (
        _bets.histories,
        {"policy": {"entry": "every", "exit_edge": 0.0}, "space": EDGES | {"max_hold": ["1d", "4d"]}},
    ),
    "Selling NO before a deadline": (
        _bets.deadlines,
        {"policy": {"min_edge": 0.0, "entry": "flat"}, "space": {"max_hold": ["1d", "3d"]}},
    ),
    "Resting bids": (
        _bets.quiet_histories,
        {"space": EDGES | {"bid_below": [0.0, 0.03], "bid_for": ["1d", "9d"]}},
    ),
    "Places": (_bets.places, {"read": {"market": "place"}, "policy": ALL, "space": VALUE}),
    "Asian handicaps": (_bets.matches, {"read": {"market": "handicap"}, "features": "PS", "space": VALUE}),
    "Elo": (_bets.matches, {"strategy": Elo, "min_train_rows": 300, "space": VALUE}),
    "A goals model on totals": (
        _bets.matches,
        {"strategy": Goals, "read": {"market": "totals"}, "space": VALUE},
    ),
}
# The search can lean on whichever odds the close favours.
ON_THE_CLOSE = {"policy": ALL, "space": {"min_ev": [0.0, 0.08], "min_odds": [1, 4], "max_odds": [2, 50]}}


def judge(make, study, name, edge, seed):
    table = make(np.random.default_rng([seed, zlib.crc32(name.encode()), int(100 * edge)]), edge=edge)
    usual = {
        "strategy": "column",
        "costs": "free",
        "settle_after": "1h",
        "audit": {"evidence": False, "repeats": 0},
    }
    with own_history():
        return truetune.tune(data=table, seed=seed, workers=1, **usual | study).audit.go


def main():
    count, part = int(os.environ.get("MARKETS", 100)), os.environ.get("PART")
    with ProcessPoolExecutor(int(os.environ.get("WORKERS", os.cpu_count()))) as pool:

        def row(name, make, study, edge, count=count):
            cells = [name]
            for planted, tables in ((0.0, count), (edge, count // 4)):
                judged = pool.map(partial(judge, make, study, name, planted), range(tables), chunksize=5)
                cells.append(f"{sum(judged)} of {tables}")
            print(*cells, sep=" | ", flush=True)
            return cells

        if part != "bets":
            study = ON_THE_CLOSE | {"objective": "closing_pnl"}
            rows = [row(name, partial(closed_panel, markets=1000, close=name), study, 0.1) for name in CLOSES]
            shared = partial(closed_panel, markets=5000, close="shares the forecast's error")
            rows.append(row("the same, on 5,000 markets", shared, study, 0.1, count // 2))
            rows.append(
                row(
                    "none",
                    partial(closed_panel, markets=1000),
                    ON_THE_CLOSE | {"read": {"closing": False}},
                    0.1,
                )
            )
            show(["Close", "Fair odds", "Planted edge"], rows)
        if part != "closes":
            show(
                ["Bet", "Fair prices", "Planted edge"], [row(name, *each, 0.5) for name, each in BETS.items()]
            )
