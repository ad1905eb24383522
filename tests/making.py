"""Small markets and backtests for the tests."""

from pathlib import Path

import numpy as np
import pandas as pd

from truetune.core.clock import Window
from truetune.core.costs import CostModel
from truetune.runs.setup import prepare
from truetune.runs.study import Study


def table(rows, start="2020-01-06", freq="B", **extras):
    """Bars from (open, high, low, close) rows. A single number is a bar that stays at that price."""
    prices = [(row,) * 4 if np.isscalar(row) else row for row in rows]
    index = pd.date_range(start, periods=len(rows), freq=freq)
    return pd.DataFrame(prices, index, ["open", "high", "low", "close"], float).assign(
        **{"volume": 1000.0} | extras
    )


def walk(count=600, seed=0, drift=0.0, volatility=0.01, memory=0.0, start="2010-01-04", freq="B"):
    """A random walk with gaps and true highs and lows. `memory` carries part of each move into the next bar."""
    random = np.random.default_rng(seed)
    ticks = random.normal(0, volatility / 4, (count, 16))
    for bar in range(1, count if memory else 0):
        ticks[bar, 1:] += memory * ticks[bar - 1].sum() / 15
    path = 100 * np.cumprod(1 + ticks + drift / 16).reshape(count, 16)
    return table(np.column_stack([path[:, 0], path.max(axis=1), path.min(axis=1), path[:, -1]]), start, freq)


def only(**costs):
    """These costs and no others."""
    return CostModel.parse("free").model_dump(exclude_unset=True) | costs


def ready(strategy, data, **settings):
    """A study made ready. It pays only the costs that are named, and by default scores every bar."""
    if isinstance(settings.get("costs"), dict):
        settings["costs"] = only(**settings["costs"])
    keys = {"strategy": strategy, "data": data, "holdout": 0, "warmup": 0, "costs": "free"} | settings
    return prepare(Study.of({key: value for key, value in keys.items() if value is not None}, Path.cwd()))


def trade(data, targets, exits=None, start=0, **settings):
    """The ledger of given targets: a list for one symbol, or lists by symbol as shares of the whole equity."""
    import truetune as tt

    several = isinstance(data, dict)
    rule = tt.strategy(universe=several)(lambda bars: targets if several else np.array(targets, float))
    setup = ready(rule, data, space=exits or {}, **settings)
    return setup.strategy.backtest(setup.data, [exits or {}], Window(start, len(setup.data.times)))
