"""Writes made-up races in Betfair's stream format:  python generate.py

Betfair's own data may not be shipped. Here each runner's true chance moves as news arrives, and the quotes
overshoot it and come back. That overshoot is a planted edge; with `overshoot=0` no strategy has one.
"""

import bz2
import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from truetune.venues.exchange.ladder import CLASSIC

FIRST_START = 1_767_268_800_000  # 1 January 2026, in milliseconds
BETWEEN_RACES, BETWEEN_UPDATES = 4 * 3_600_000, 2_000
Message = dict[str, Any]


def race(
    number: int,
    seed: int,
    overshoot: float,
    runners: int = 4,
    updates: int = 90,
    starting_prices: bool = False,
) -> Iterator[Message]:
    random, start = np.random.default_rng([seed, number]), FIRST_START + number * BETWEEN_RACES
    opening = random.dirichlet(np.full(runners, 3.0))
    winner = random.choice(runners, p=opening)
    # Noisy hints at the winner, weighed by Bayes' rule, make the true chances fair at every moment.
    hints = 0.01 * random.normal(size=(updates, runners)) + 0.01**2 * (np.arange(runners) == winner)
    chances = opening * np.exp(np.cumsum(hints, axis=0))
    chances /= chances.sum(axis=1, keepdims=True)

    def message(update: int, **change: Any) -> Message:
        time = start + (update - updates) * BETWEEN_UPDATES
        return {"op": "mcm", "pt": time, "mc": [{"id": f"1.{900_000_000 + number}", **change}]}

    def definition(status: str, version: int) -> Message:
        results = ["WINNER" if runner == winner else "LOSER" for runner in range(runners)]
        priced = starting_prices and status != "OPEN"
        prices = [{"bsp": round(1 / chance, 2)} if priced else {} for chance in chances[-1].tolist()]
        return {
            **({"bspMarket": True, "bspReconciled": priced} if starting_prices else {}),
            "name": f"made-up race {number + 1}",
            "eventId": str(number),
            "eventTypeId": "7",
            "marketType": "WIN",
            "marketTime": datetime.fromtimestamp(start / 1000, UTC).isoformat(),
            "marketBaseRate": 5,
            "numberOfWinners": 1,
            "status": status,
            "version": version,
            "runners": [
                {"id": runner + 1, "name": f"Runner {runner + 1}", "status": result, **prices[runner]}
                for runner, result in enumerate(results if status == "CLOSED" else ["ACTIVE"] * runners)
            ],
        }

    yield message(-1, marketDefinition=definition("OPEN", 1))
    errors = np.zeros(runners)
    shown: dict[tuple[int, str], dict[float, int]] = {}
    for update in range(updates):
        shocks = random.normal(size=runners) * (random.random(runners) < 0.05)
        errors = 0.9 * errors + overshoot * shocks
        ticks = np.clip(np.searchsorted(CLASSIC, np.exp(errors) / chances[update]), 2, len(CLASSIC) - 2)
        changes = []
        for runner, tick in enumerate(ticks.tolist()):
            change: Message = {}
            for side, prices in (("atb", CLASSIC[tick - 2 : tick]), ("atl", CLASSIC[tick : tick + 2])):
                old = shown.get((runner, side), {})
                new = {price: old.get(price) or 20 * int(random.integers(1, 9)) for price in prices.tolist()}
                if entries := [[price, new.get(price, 0)] for price in sorted(old.keys() ^ new.keys())]:
                    change[side], shown[runner, side] = entries, new
            if random.random() < chances[update, runner]:
                traded, price = shown.setdefault((runner, "trd"), {}), float(CLASSIC[tick - update % 2])
                traded[price] = traded.get(price, 0) + 400
                change |= {"trd": [[price, traded[price]]], "ltp": price}
            changes += [{"id": runner + 1, **change}] if change else []
        yield message(update, rc=changes)
    yield message(updates, marketDefinition=definition("SUSPENDED", 2))
    yield message(updates + 30, marketDefinition=definition("CLOSED", 3))


def streams(races: int, seed: int, overshoot: float, **shape: Any) -> bytes:
    messages = (message for number in range(races) for message in race(number, seed, overshoot, **shape))
    return "".join(json.dumps(message, separators=(",", ":")) + "\n" for message in messages).encode()


if __name__ == "__main__":
    Path(__file__).with_name("races.jsonl.bz2").write_bytes(
        bz2.compress(streams(160, seed=1, overshoot=0.07))
    )
