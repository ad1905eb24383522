"""Writes made-up races, and ratings for them:  python generate.py

Starting prices are fair to all that the market knows. The ratings add a hint of their own at the winner, as sharp
as `skill`; with `skill=0` they only add noise to the market's view, and no bet has an edge.
"""

import bz2
import json
from pathlib import Path

import numpy as np
import pandas as pd

from truetune.examples.exchange.generate import race

_NOISE = 0.4  # of a rating with no skill


def races_and_ratings(races: int, seed: int, skill: float, runners: int = 5) -> tuple[bytes, pd.DataFrame]:
    random, lines, rows = np.random.default_rng(seed), [], []
    for number in range(races):
        messages = list(race(number, seed, 0.0, runners, updates=2, starting_prices=True))
        lines += [json.dumps(message, separators=(",", ":")) + "\n" for message in messages]
        [closing] = messages[-1]["mc"]
        field = closing["marketDefinition"]["runners"]
        won = np.array([runner["status"] == "WINNER" for runner in field])
        hints = (skill or _NOISE) * random.normal(size=runners) + skill**2 * won
        chances = np.exp(hints) / [runner["bsp"] for runner in field]
        known = pd.Timestamp(messages[0]["pt"], unit="ms").floor("min") - pd.Timedelta(hours=1)
        odds = (chances.sum() / chances).round(2)
        rows += [(closing["id"], runner["id"], known, own) for runner, own in zip(field, odds, strict=True)]
    return "".join(lines).encode(), pd.DataFrame(
        rows, columns=["market_id", "selection_id", "known_at", "rated_odds"]
    )


if __name__ == "__main__":
    content, ratings = races_and_ratings(500, seed=1, skill=0.7)
    Path(__file__).with_name("races.jsonl.bz2").write_bytes(bz2.compress(content))
    ratings.to_csv(Path(__file__).with_name("ratings.csv"), index=False)
