"""The prices that were traded, and the twin that only holds them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats, Times
from truetune.core.clock import DAY, format_time
from truetune.core.errors import DataError
from truetune.venues.bars.data import BarData
from truetune.venues.bars.external.positions import likeness
from truetune.venues.bars.history import History

_UNCOVERED = 0.02  # of the record's span, that the prices may lack at either end
_PERIODS_A_SYMBOL = 25  # that it takes to fit an exposure to each
FOLLOWS, _AS_FAR = 0.2, 0.7  # the least correlation with a market's returns, and with their sizes
_MEMORY = 20  # periods, of the market's recent volatility


@dataclass(frozen=True)
class Market:
    data: BarData

    def require_cover(self, first: int, last: int) -> Self:
        times = self.data.times
        leeway = max(_UNCOVERED * (last - first), 5 * DAY, 2 * self.data.bar_length)
        if times[0] > first + leeway or times[-1] < last - leeway:
            raise DataError(
                f"the prices run from {format_time(times[0])} to {format_time(times[-1])}, and the results from "
                f"{format_time(first)} to {format_time(last)}; give prices that cover them"
            )
        return self

    def histories_of(self, instruments: "pd.Series[str]") -> Mapping[str, History]:
        """The bars of those that can be found. One symbol's prices stand for a record of one instrument."""
        names, histories = instruments.unique(), self.data.histories
        if len(names) == len(histories) == 1:
            return {names[0]: histories[0]}
        known = {_plain(each.symbol): each for each in histories}
        return {name: known[_plain(name)] for name in names if _plain(name) in known}

    def returns(self, ends: Times, before: int) -> Floats:
        """A column a symbol, over the periods that end at `ends`. The first begins at `before`."""
        marks = np.append(before, ends)
        closes = np.array([close_at(each, marks) for each in self.data.histories]).T
        returns: Floats = np.divide(
            np.diff(closes, axis=0), closes[:-1], out=np.zeros_like(closes[1:]), where=closes[:-1] > 0
        )
        return returns


def _plain(symbol: str) -> str:
    """BTC/USDT:USDT and btcusdt are one."""
    return re.sub(r"\W|_", "", symbol.partition(":")[0].upper())


def close_at(history: History, times: Times) -> Floats:
    """Of the last bar that had opened by each time; before the first, its open."""
    closes: Floats = np.append(history.open[0], history.close)[
        np.searchsorted(history.time, times, side="right")
    ]
    return closes


def _closest_correlation(market: Floats, returns: Floats) -> float:
    centred = returns - returns.mean()
    sizes = np.linalg.norm(market, axis=0) * np.linalg.norm(centred) + 1e-300
    return float((np.abs(centred @ market) / sizes).max())


def follows(market: Floats, returns: Floats) -> bool:
    """Whether `returns` move with one symbol's, or as far as they do: it may be long and short by turns."""
    return _closest_correlation(market, returns) > FOLLOWS or likeness(returns, market[:, 0]) > _AS_FAR


def in_step(market: Floats, returns: Floats) -> Floats:
    """Tools stamp a period with its start or its end. A twin that is a period off would hold nothing."""
    if len(market) < 10:
        return market
    blank = np.zeros_like(market[:1])
    shifted = [market, np.vstack([blank, market[:-1]]), np.vstack([market[1:], blank])]
    fits = [_closest_correlation(each, returns) for each in shifted]
    return shifted[int(np.argmax(fits))] if max(fits) > max(FOLLOWS, 2 * fits[0]) else market


def twin_of(returns: Floats, market: Floats, rate: float) -> Floats:
    """The returns of the constant holding that `returns` follow most closely, with the rest in cash.

    Calm and stormy periods count alike. A plain regression would listen to the storms, and so credit a
    strategy that only holds less in them with the drift that it earns in between.
    """
    if market.shape[1] * _PERIODS_A_SYMBOL > len(market):
        market = market.mean(axis=1, keepdims=True)
    squares = (market**2).mean(axis=1)
    recent = (
        pd.Series(np.append(squares.mean(), squares[:-1])).ewm(span=_MEMORY, adjust=False).mean().to_numpy()
    )
    weights = (recent + 0.05 * squares.mean() + 1e-300) ** -0.5
    inputs = np.column_stack([market - rate, np.ones(len(market))])
    weights /= weights.max()
    exposures = np.linalg.lstsq(inputs * weights[:, np.newaxis], (returns - rate) * weights)[0]
    twin: Floats = rate + inputs[:, :-1] @ exposures[:-1]
    return twin
