"""How often options get GO on listed quotes that are fair, and on quotes that are dear.

Each market is three years long. Its quotes are the mean payoffs of paths simulated from each day's volatility,
so they hold the smile and the term structure of that market, and nothing of ours. One of six trades is tuned on
it in turn, with a filter on the implied volatility's premium, at no spread and no cost. `MARKETS=6` makes a quick run.
"""

import os
from functools import cache

import numpy as np
import pandas as pd

import truetune
from benchmarks._tools import own_history, show
from benchmarks.fair_options import DAILY, DRIFT, YEAR

LONGEST, PATHS = 30, 20_000  # weekdays to expiry
LEVELS = np.log(DAILY) + np.linspace(-1.2, 1.8, 13)  # of tomorrow's volatility
DISTANCES = np.linspace(-14, 8, 221)  # of a strike, in standard deviations


def steady(random, variance):
    return random.standard_normal(variance.shape) * variance**0.5, variance


def stormy(random, variance):
    """GJR-GARCH with Student's t shocks."""
    shock = random.standard_t(6, variance.shape) * (variance / 1.5) ** 0.5
    return shock, 0.02 * DAILY**2 + (0.02 + 0.14 * (shock < 0)) * shock**2 + 0.89 * variance


def wandering(random, variance):
    """Volatility has shocks of its own, which lean against the price's."""
    shock, own = random.standard_normal((2, *variance.shape))
    level = 0.975 * np.log(variance / DAILY**2) + 0.13 * (0.71 * own - 0.7 * shock)
    return shock * variance**0.5, DAILY**2 * np.exp(level)


def crashing(random, variance):
    """A third of the variance lies in falls of 20%, one in three years. Over a third of the samples see none."""
    chance = DAILY**2 / 3 / 0.2**2
    crashes = 0.2 * ((random.random(variance.shape) < chance) - chance)
    return random.standard_normal(variance.shape) * (variance * 2 / 3) ** 0.5 - crashes, variance


@cache
def put_prices(step, markup):
    """By level, weekdays left and distance; as shares of the spot, over the standard deviation."""
    table = np.zeros((len(LEVELS), LONGEST + 1, len(DISTANCES)))
    for level in range(len(LEVELS)) if step in (stormy, wandering) else [None]:
        daily, random = DAILY if level is None else np.exp(LEVELS[level]), np.random.default_rng(0)
        variance = np.full(PATHS if level is not None else 20 * PATHS, daily**2)
        spot = np.ones(len(variance))
        for left in range(1, LONGEST + 1):
            shock, variance = step(random, variance)
            spot *= 1 + np.maximum(shock * markup, -0.5)
            ends, spread = np.sort(spot / spot.mean()), daily * left**0.5
            strikes = np.exp(DISTANCES * spread)
            below = np.searchsorted(ends, strikes)
            payoffs = below * strikes - np.append(0, ends.cumsum())[below]
            table[level if level is not None else slice(None), left] = payoffs / len(ends) / spread
    return table


def chains(step, random, days=783, markup=1.0):
    """Expiries every second Friday, and strikes 1.5% apart. A `markup` prices them as if every move were larger."""
    from scipy.ndimage import map_coordinates

    variance, shocks, daily = np.array([DAILY**2]), np.empty(days), np.empty(days)
    for day in range(days):
        (shocks[day],), variance = step(random, variance)
        daily[day] = variance[0] ** 0.5
    spots = np.round(1000 * np.cumprod(1 + DRIFT / YEAR + np.maximum(shocks, -0.5)), 2)
    day, cycle, rung = (each.ravel() for each in np.mgrid[:days, :3, -14:8])
    left, spot = (3 - day) % 10 + 1 + 10 * cycle, spots[day]
    strike = np.round(1.015 ** (np.round(np.log(spot) / np.log(1.015)) + rung), 1)
    spread = daily[day] * left**0.5
    places = [
        np.interp(each, axis, range(len(axis)))
        for each, axis in ((np.log(daily[day]), LEVELS), (np.log(strike / spot) / spread, DISTANCES))
    ]
    put = map_coordinates(put_prices(step, markup), [places[0], left, places[1]], order=1) * spread * spot
    put = np.round(np.maximum(put, strike - spot), 2)
    call, dates = np.round(put + spot - strike, 2), pd.bdate_range("2000-01-03", periods=days + LONGEST)
    quotes = {"p_bid": put, "p_ask": np.maximum(put, 0.01), "c_bid": call, "c_ask": np.maximum(call, 0.01)}
    return pd.DataFrame(
        {"date": dates[day], "expiry": dates[day + left], "strike": strike, "underlying_last": spot, **quotes}
    )


SPACE = {"days": [14, 35], "take_profit": [0, 0.5], "stop_loss": 0, "above": [0.0, 0.5], "below": 1.0}
TRADES = (
    ("put", {"side": "sell", "delta": [0.1, 0.3]}),
    ("strangle", {"side": "sell", "delta": [0.1, 0.3]}),
    ("iron_condor", {"delta": [0.2, 0.3], "wing": 0.05}),
    ("covered_call", {"delta": [0.1, 0.3]}),
    ("put", {"side": "buy", "delta": [0.1, 0.3]}),
    ("straddle", {"side": "buy"}),
)
KINDS = {
    "lognormal": (steady, 1.0),
    "fat tails and clusters": (stormy, 1.0),
    "stochastic volatility": (wandering, 1.0),
    "rare crashes": (crashing, 1.0),
    "lognormal, quotes 25% too dear": (steady, 1.25),
    "stochastic volatility, quotes 40% too dear": (wandering, 1.4),
}


def judge(kind, seed, days=783):
    step, markup = KINDS[kind]
    name, space = TRADES[seed % (3 if markup > 1 else len(TRADES))]  # only sellers gain from dear quotes
    data = chains(step, np.random.default_rng([seed, days, [*KINDS].index(kind)]), days, markup)
    settings = {"space": SPACE | space, "options": {"signal": "iv_premium", "rank": 60}, "costs": "free"}
    with own_history():
        return truetune.tune(name, data, workers=1, seed=seed, audit={"evidence": False}, **settings)


def main():
    def row(kind):
        count = min(int(os.environ.get("MARKETS", 78)), 24 if "dear" in kind else 10**6)
        results = (judge(kind, seed) for seed in range(count))
        found = [
            (each.verdict == "GO", each.audit.p_value <= 0.05, each.holdout["total_pnl"] > 0)
            for each in results
        ]
        return kind, count, *np.sum(found, axis=0)

    show(["Market", "Markets", "GO", "p <= 0.05", "Hold-out profit"], map(row, KINDS))
