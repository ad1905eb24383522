"""Writes panel.csv.gz, the example's made-up markets:  python make_panel.py

Each day has eight markets of three bins. The prices miss two things. A poll knows a little about every
market; a tip is silent in most, and in a few says that the favourite is in trouble.
"""

import numpy as np
import pandas as pd

DAYS, MARKETS_A_DAY, BINS = 400, 8, ("low", "mid", "high")


def chances(strength: np.ndarray) -> np.ndarray:
    weights: np.ndarray = np.exp(strength)
    return weights / weights.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]


def make_panel() -> pd.DataFrame:
    random, count = np.random.default_rng(1), DAYS * MARKETS_A_DAY
    public, poll = random.normal(0, 0.6, (count, 3)), random.normal(size=(count, 3)).round(1)
    price = chances(public).round(2).clip(0.03, 0.95)
    tipped = (random.random((count, 1)) < 0.06) & (public == public.max(axis=1, keepdims=True))
    truth = chances(public + 0.3 * poll - 1.6 * tipped)
    winner = (random.random((count, 1)) > truth.cumsum(axis=1)[:, :2]).sum(axis=1)
    days = pd.date_range("2024-01-01", periods=DAYS)
    return pd.DataFrame(
        {
            "market_id": np.repeat(np.arange(1, count + 1), 3),
            "decision_date": days.repeat(3 * MARKETS_A_DAY),
            "settled": (days + pd.Timedelta(days=2)).repeat(3 * MARKETS_A_DAY),
            "outcome_label": np.tile(BINS, count),
            "winning_label": np.array(BINS)[winner].repeat(3),
            "bid": (price - 0.01).round(2).ravel(),
            "ask": (price + 0.01).round(2).ravel(),
            "feature_poll": (poll - poll.mean(axis=1, keepdims=True)).round(1).ravel(),
            "feature_tip": -tipped.astype(int).ravel(),
        }
    )


if __name__ == "__main__":
    make_panel().to_csv("panel.csv.gz", index=False, compression={"method": "gzip", "mtime": 0})
