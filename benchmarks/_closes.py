"""Simulated three-way markets with closing odds, true or false."""

import numpy as np
import pandas as pd

from benchmarks._panels import softmax


def _with_a_power_margin(chance, total=1.12):
    power = np.ones((len(chance), 1))
    for _ in range(30):
        power += (np.sum(chance**power, axis=1, keepdims=True) - total) / 2
    return chance**power


# Each turns the true chances at the close into its prices. `error` is the forecast's own, in log-odds.
CLOSES = {
    "true": lambda random, chance, error: chance,
    "noisy": lambda random, chance, error: softmax(np.log(chance) + random.normal(0, 0.25, chance.shape)),
    "margin of 6%": lambda random, chance, error: chance * 1.06,
    "margin on long shots": lambda random, chance, error: _with_a_power_margin(chance),
    "favours long shots": lambda random, chance, error: softmax(0.85 * np.log(chance)),
    "favours one side": lambda random, chance, error: softmax(np.log(chance) + np.array([0, 0, 0.15])),
    "shares the forecast's error": lambda random, chance, error: softmax(np.log(chance) + error),
}


def closed_panel(random, markets, edge=0.0, close="true"):
    """The odds are fair but for `edge`, which the forecast knows. News comes before the close, which has both."""
    shape = (markets, 3)
    public, private = random.normal(0, 0.6, shape) + np.array([0.5, 0, -0.3]), random.normal(size=shape)
    error, truth = random.normal(0, 0.12, shape), softmax(public + edge * private)
    winner = (random.random((markets, 1)) > truth.cumsum(axis=1)[:, :-1]).sum(axis=1)
    news = random.normal(size=shape) + 0.15 * np.eye(3)[winner]
    closing = CLOSES[close](random, softmax(np.log(truth) + 0.15 * news), error)
    market, label = np.indices(shape).reshape(2, -1)
    return pd.DataFrame(
        {
            "market": market,
            "time": np.datetime64("2020-01-01") + market // 10,
            "bin": np.array([*"HDA"])[label],
            "won": (label == winner[market]).astype(int),
            "odds": 1 / softmax(public).ravel(),
            "closing": 1 / closing.clip(max=0.99).ravel(),
            "feature_view": softmax(np.log(truth) + error).ravel(),
        }
    )
