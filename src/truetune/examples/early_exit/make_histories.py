"""Writes histories.csv.gz, made-up hourly prices of daily markets:  python make_histories.py

News moves the fair chances by Bayes' rule. The prices overshoot them, and come back within hours: that is the edge.
"""

import numpy as np
import pandas as pd

DAYS, HOURS, BINS = 240, 12, ("19 or below", "20", "21 or above")


def make_histories(seed: int = 1) -> pd.DataFrame:
    random, shape = np.random.default_rng(seed), (DAYS, HOURS, len(BINS))
    winner = random.integers(len(BINS), size=DAYS)
    news = random.normal(size=shape) + 0.15 * np.eye(len(BINS))[winner, np.newaxis]
    weights = np.exp(0.15 * news.cumsum(axis=1) + random.normal(0, 0.25, shape))
    day, hour, label = np.indices(shape).reshape(3, -1)
    opens = pd.Timestamp("2026-04-01") + pd.to_timedelta(day, "D")
    return pd.DataFrame(
        {
            "event": opens.strftime("high-temperature-%Y-%m-%d"),
            "end_date": opens + pd.Timedelta(hours=HOURS),
            "bin": np.array(BINS)[label],
            "time": opens + pd.to_timedelta(hour, "h"),
            "price": (weights / weights.sum(axis=2, keepdims=True)).round(2).ravel(),
            "won": (label == winner[day]).astype(int),
        }
    )


if __name__ == "__main__":
    make_histories().to_csv("histories.csv.gz", index=False, compression={"method": "gzip", "mtime": 0})
