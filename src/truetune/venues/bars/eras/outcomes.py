"""What followed each bar. It is read from the true bars, even where features are shown noise."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats, Ints
from truetune.core.cache import StageCache
from truetune.core.errors import InputError, unknown
from truetune.venues.bars.data import BarData
from truetune.venues.bars.features.prices import volatility
from truetune.venues.bars.history import History
from truetune.venues.bars.labels import forward_return, last_rows, triple_barrier
from truetune.venues.bars.views import Bars


def _by_row(data: BarData, outcome: Callable[[History], Floats]) -> Floats:
    return np.concatenate([outcome(history) for history in data.histories])


def _delisted(history: History) -> bool:
    return bool(len(history.close) and history.close[-1] == 0)


def label_ends(data: BarData, horizon: int) -> Ints:
    """The period in which each row's label is known; one past the last where the data ends too soon."""
    parts = []
    for history, own in zip(data.histories, data.periods, strict=True):
        beyond = own[-1] if _delisted(history) else len(data.times)
        parts.append(np.append(own, beyond)[np.minimum(last_rows(history, horizon), len(own))])
    return np.concatenate(parts)


def returns(data: BarData, horizon: int) -> Floats:
    return _by_row(data, lambda history: forward_return(history, horizon).returns)


def barriers(data: BarData, horizon: int, width: float) -> Floats:
    """1 or -1 for the barrier reached first, each `width` usual moves away; 0 for neither."""

    def own(history: History) -> Floats:
        usual = volatility(Bars(history, data.bar_length, StageCache())) * np.sqrt(horizon)
        return triple_barrier(history, horizon, width * usual).value

    return _by_row(data, own)


def excess_returns(data: BarData, horizon: int, benchmark: str | None) -> Floats:
    """`returns` less the market's over the same dates: the `benchmark` symbol's, or else the members' mean."""
    symbols = [name.upper() for name in data.instruments]
    if benchmark is not None and benchmark.upper() not in symbols:
        raise InputError(f"eras.benchmark: {unknown('symbol', benchmark, data.instruments)}")
    opening, closing, members = np.zeros((3, len(data.times) + 1))
    for symbol, history, own in zip(symbols, data.histories, data.periods, strict=True):
        counts = history.member if benchmark is None else symbol == benchmark.upper()
        before = np.append(history.open[:1], history.close[:-1])
        opening[own] += counts * (history.open / before - 1)
        closing[own] += counts * (history.close / before - 1)
        members[own] += counts
    close = np.cumprod(1 + closing / np.maximum(members, 1))
    open_ = pd.Series(close).shift(fill_value=1.0).to_numpy() * (1 + opening / np.maximum(members, 1))
    entries = np.concatenate([np.append(own, len(data.times))[1:] for own in data.periods])
    ends = label_ends(data, horizon)
    with np.errstate(divide="ignore", invalid="ignore"):
        excess = returns(data, horizon) - (close[ends] / open_[entries] - 1)
    return np.where(members[entries] > 0, excess, np.nan).round(12)  # the benchmark's own is exactly 0
