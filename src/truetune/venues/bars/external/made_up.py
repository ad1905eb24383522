"""Made-up bars that an outside backtest is run on, to learn what its returns do not say."""

from dataclasses import replace

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats
from truetune.core.seeds import stream
from truetune.venues.bars.external.outcome import earlier, moves_of
from truetune.venues.bars.history import History

_STEPS = 8  # within a bar
_NEARBY = 21  # bars, over which a walk takes its volatility from the real prices


def with_flat_bars(history: History, count: int) -> History:
    """With more bars at the last close, on which an engine fills the orders that it has just given."""
    bars = len(history.time)
    longer = history.rows(np.append(np.arange(bars), np.full(count, bars - 1)))
    for prices in (longer.open, longer.high, longer.low):
        prices[bars:] = history.close[-1]
    step = max(history.sessions.next_clock - int(history.sessions.clock[-1]), 1)
    longer.time[bars:] += step * np.arange(1, count + 1)
    return longer


def ending_with(history: History, bar: int, stale: bool = False, **prices: float) -> History:
    """The bars up to `bar`, with other prices on that one. If `stale`, its other columns repeat the bar before."""
    cut = history.rows(np.arange(bar + 1))
    for name, price in prices.items():
        getattr(cut, name)[-1] = price
    for column in (cut.volume, *cut.extras.values()) if stale else ():
        column[-1] = column[-2]
    return cut


def with_prices(history: History, open_: Floats, high: Floats, low: Floats, close: Floats) -> History:
    """Columns that hold a price, such as a vwap to fill at, keep their place beside the close."""
    with np.errstate(all="ignore"):
        extras = {
            name: values * close / history.close
            if values.dtype == np.float64 and np.mean(np.abs(values / history.close - 1) < 0.2) > 0.5
            else values
            for name, values in history.extras.items()
        }
    high, low = np.maximum.reduce([high, open_, close]), np.minimum.reduce([low, open_, close])
    return replace(history, open=open_, high=high, low=low, close=close, extras=extras)


def with_smaller_moves(history: History, share: float) -> History:
    """Every price's move from the last close is less by this share."""
    last = earlier(history.close, first=history.close[0])
    moves = [
        1 + (1 - share) * (prices / last - 1)
        for prices in (history.open, history.high, history.low, history.close)
    ]
    new_last = history.close[0] * earlier(np.cumprod(moves[-1], dtype=np.float64), first=1.0)
    return with_prices(history, *(new_last * each for each in moves))


def random_walk(history: History, number: int) -> History:
    """The same dates and about the same volatility, on which every order is a fair bet.

    The luck test's copies keep the drift and what happened inside each bar, so that some honest rules gain on them.
    Here nothing does: prices have no drift, and move through every level between a bar's high and its low.
    """
    random, bars = stream(number, "random walk"), len(history.time)
    gap_size, step_size = (_volatility(moves_of(history, basis)) for basis in ("overnight", "session"))
    step_size = step_size[:, np.newaxis] / np.sqrt(_STEPS)
    gap = gap_size * random.standard_normal(bars) - gap_size**2 / 2
    steps = step_size * random.standard_normal((bars, _STEPS)) - step_size**2 / 2
    # The extremes of a Brownian bridge over each step.
    reach = np.sqrt(steps**2 - 2 * step_size**2 * np.log1p(-random.random((2, bars, _STEPS)))) / 2
    middles, body = np.cumsum(steps, axis=1) - steps / 2, steps.sum(axis=1)
    open_ = history.open[0] * np.exp(np.cumsum(gap + earlier(body)))
    ends = (middles + reach[0]).max(axis=1), (middles - reach[1]).min(axis=1), body
    return with_prices(history, open_, *(open_ * np.exp(each) for each in ends))


def _volatility(moves: Floats) -> Floats:
    """Half from the bar's own move, so that a rule which waits for a large one still meets some."""
    squares = np.minimum(moves**2, 0.1)
    nearby = pd.Series(squares).rolling(_NEARBY, min_periods=1, center=True).mean().to_numpy()
    sizes: Floats = np.sqrt((squares + np.maximum(nearby, 0)) / 2)
    return sizes
