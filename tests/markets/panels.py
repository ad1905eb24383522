"""Small panels for the market tests."""

import numpy as np
import pandas as pd

import truetune as tt
from truetune.core.clock import Window
from truetune.core.venue import StrategySpec
from truetune.venues.markets.venue import MarketVenue

FREE = {"fee_bps": 0, "half_spread": 0, "price_floor": 0}


def ready(panel, model="column", space=None, **tables):
    """The strategy and the data of a study."""
    definition = MarketVenue.builtins[model] if isinstance(model, str) else model
    venue = MarketVenue(tables, None, StrategySpec(definition, space or {}))
    return venue.strategy(), venue.load(panel)


def betting(strategy, data, params):
    """The bets of every period that can be traded."""
    orders = strategy.orders(data, [params], None)
    return strategy.simulator.betting(data, orders, Window(orders.first_period, len(data.times)))


def bet(*quotes, costs=None, **policy):
    """The backtest of hand-made quotes, which follow two settled markets that let trading start."""
    start = [{"market": f"early {won}", "time": "2020-01-01", "won": won, "price": 0.5} for won in "01"]
    usual = {"market": "m", "bin": "a", "time": "2026-06-01", "won": "1", "feature_p": 0.9}
    panel = pd.DataFrame([usual | row for row in (*start, *quotes)])
    policy = {"min_edge": 0.0} | policy
    strategy, data = ready(panel, min_train_rows=1, costs=FREE | (costs or {}), policy=policy)
    return betting(strategy, data, {}).ledger()


def two_models():
    """A is right about the favourite; B has no opinion in most markets and a strong one in a few."""
    three = pd.DataFrame(
        {
            "bin": [*"xyz"],
            "price": [0.5, 0.3, 0.2],
            "feature_a": [0.6, 0.2, 0.2],
            "feature_b": [0.33, 0.34, 0.33],
        }
    )
    two = pd.DataFrame(
        {"bin": [*"xy"], "price": [0.9, 0.1], "feature_a": [0.9, 0.1], "feature_b": [0.55, 0.45]}
    )
    day, slot = np.indices((48, 5)).reshape(2, -1)
    winner = np.where(slot < 4, np.array([*"xxxyz"])[(day + slot) % 5], np.where(day % 6, "x", "y"))
    markets = pd.DataFrame(
        {"market": day * 5 + slot, "date": np.datetime64("2026-01-01") + day, "winner": winner}
    )
    return pd.concat(
        [markets[slot < 4].merge(three, how="cross"), markets[slot == 4].merge(two, how="cross")]
    )


class Feature:
    """Forecasts whatever one feature says."""

    def __init__(self, name):
        self.name = name

    def fit(self, X, y):
        pass

    def predict_proba(self, X):
        return np.column_stack([1 - X[self.name], X[self.name]])


def quick_tune(strategy, panel, **settings):
    usual = {"costs": FREE, "settle_after": "1h", "audit": {"evidence": False}, "workers": 1}
    return tt.tune(strategy, panel, **usual | settings)
