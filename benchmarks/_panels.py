"""Simulated prediction markets whose true chances are known."""

import numpy as np
import pandas as pd


def softmax(strength):
    return np.exp(strength) / np.exp(strength).sum(axis=-1, keepdims=True)


def fair_panel(random, opening, quotes=1, per_day=5, distort=None, planted=0.0, news=0.4):
    """`opening` has each market's chances by bin. Daily news moves them by Bayes' rule, so every price is fair.

    `distort` turns fair prices into quoted ones. With `planted`, `feature_view` knows that much more than they do.
    """
    markets, bins = opening.shape
    private = random.normal(size=opening.shape)
    truth = softmax(np.log(opening) + planted * private)
    winner = (random.random((markets, 1)) > truth.cumsum(axis=1)[:, :-1]).sum(axis=1)
    hints = random.normal(size=(quotes, markets, bins)) + news * np.eye(bins)[winner]
    hints[0] = 0
    fair = softmax(np.log(opening) + news * hints.cumsum(axis=0))
    price = (distort(fair) if distort else fair).clip(0.001, 0.999)
    day, market, label = np.indices(fair.shape).reshape(3, -1)
    return pd.DataFrame(
        {
            "market_id": market,
            "decision_date": np.datetime64("2024-01-01") + market // per_day + day,
            "outcome_label": label,
            "winning_label": winner[market],
            "market_price": price.ravel(),
            "feature_view": softmax(np.log(fair) + 0.5 * private).ravel(),
            "feature_other": softmax(np.log(fair) + 0.5 * random.normal(size=fair.shape)).ravel(),
        }
    )


def even(random, markets=1000, bins=3):
    return softmax(random.normal(0, 0.7, (markets, bins)))


def two_way(random, low, high, markets=1000):
    chance = random.uniform(low, high, markets)
    return np.column_stack([chance, 1 - chance])


def first_bin(panel):
    return panel[panel["outcome_label"] == 0].assign(won=lambda rows: rows.pop("winning_label") == 0)


def _scaled(random, low, high):
    return lambda fair: fair * random.uniform(low, high, (*fair.shape[:2], 1))


NO_EDGE = {
    "plain": lambda random: fair_panel(random, even(random)),
    "heavy favourites": lambda random: first_bin(fair_panel(random, two_way(random, 0.9, 0.98))),
    "long shots": lambda random: fair_panel(random, softmax(random.normal(0, 1.2, (600, 12)))),
    "8 quotes, sums 1.0 to 1.2": lambda random: fair_panel(
        random, even(random, 600), 8, distort=_scaled(random, 1.0, 1.2)
    ),
    "8 quotes, sums 0.8 to 1.1": lambda random: fair_panel(
        random, even(random, 600), 8, distort=_scaled(random, 0.8, 1.1)
    ),
    "8 quotes, 3 cents on each bin": lambda random: fair_panel(
        random, even(random, 600, 4), 8, distort=lambda fair: fair + 0.03
    ),
}
KINDS = NO_EDGE | {"planted edge": lambda random: fair_panel(random, even(random), planted=0.5)}
