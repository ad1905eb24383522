"""Features of one symbol's prices. None depends on the price level, so symbols can share a model."""

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.clock import DAY
from truetune.venues.bars.features.rolling import log_change, mean, over, spread, weighted_mean
from truetune.venues.bars.indicators import lag
from truetune.venues.bars.views import Bars


def log_return(bars: Bars, period: int = 1) -> Floats:
    """The log return over `period` bars."""
    return log_change(bars.close, period)


def volatility(bars: Bars, span: int = 60) -> Floats:
    """The exponentially weighted root mean square of log returns."""
    return np.asarray(bars.cached(_volatility, span))


def _volatility(bars: Bars, span: int) -> Floats:
    return np.sqrt(weighted_mean(log_return(bars) ** 2, span))


def momentum(bars: Bars, period: int = 12) -> Floats:
    """The log return over `period` bars, in standard deviations."""
    return over(log_return(bars, period), volatility(bars) * np.sqrt(period))


def parkinson(bars: Bars, period: int = 20) -> Floats:
    """Volatility from highs and lows (Parkinson, 1980)."""
    return np.sqrt(mean(np.log(bars.high / bars.low) ** 2 / (4 * np.log(2)), period))


def garman_klass(bars: Bars, period: int = 20) -> Floats:
    """Volatility from all four prices (Garman and Klass, 1980)."""
    reach, body = np.log(bars.high / bars.low), np.log(bars.close / bars.open)
    return np.sqrt(mean(reach**2 / 2 - (2 * np.log(2) - 1) * body**2, period))


def rogers_satchell(bars: Bars, period: int = 20) -> Floats:
    """Volatility that a drift does not inflate (Rogers and Satchell, 1991)."""
    terms = [np.log(edge / bars.close) * np.log(edge / bars.open) for edge in (bars.high, bars.low)]
    return np.sqrt(mean(terms[0] + terms[1], period))


def volatility_ratio(bars: Bars, span: int = 10) -> Floats:
    """Recent volatility over the usual."""
    return over(volatility(bars, span), volatility(bars))


def volatility_of_volatility(bars: Bars, period: int = 20) -> Floats:
    """The standard deviation of `volatility`, as a share of it."""
    return over(spread(volatility(bars), period), volatility(bars))


def close_location(bars: Bars) -> Floats:
    """Where the close lies in the bar, from -1 at the low to 1 at the high."""
    return over(2 * bars.close - bars.high - bars.low, bars.high - bars.low)


def time_of_day(bars: Bars) -> Floats:
    """The share of the local trading day that has passed when the bar opens."""
    return bars.history.sessions.clock % DAY / DAY


def channel(bars: Bars, period: int = 20) -> Floats:
    """The close within the range of the `period` bars before it: beyond 1 or -1 is a breakout."""
    high, low = lag(bars.highest(period)), lag(bars.lowest(period))
    return over(2 * bars.close - high - low, high - low)


def crossover(bars: Bars, fast: int = 10, slow: int = 50) -> Floats:
    """How far the fast mean of the close lies above the slow one, as a share."""
    return bars.sma(fast) / bars.sma(slow) - 1


def bollinger(bars: Bars, period: int = 20) -> Floats:
    """The close's distance from its mean, in standard deviations."""
    return over(bars.close - bars.sma(period), spread(bars.close, period))


def rsi(bars: Bars, period: int = 14) -> Floats:
    """Wilder's relative strength index."""
    return bars.rsi(period)


def macd(bars: Bars, fast: int = 12, slow: int = 26, signal: int = 9) -> Floats:
    """The MACD histogram as a share of the close."""
    line = bars.ema(fast) - bars.ema(slow)
    return (line - bars.ema(signal, of=line)) / bars.close


def atr(bars: Bars, period: int = 14) -> Floats:
    """The average true range as a share of the close."""
    return bars.atr(period) / bars.close


def adx(bars: Bars, period: int = 14) -> Floats:
    """Wilder's average directional index: the strength of a trend."""
    return ta(bars, "ADX", timeperiod=period)


def ta(bars: Bars, function: str, output: int = 0, **settings: float) -> Floats:
    """Any TA-Lib function; `output` picks one of several."""
    result = bars.ta(function, **settings)
    return np.asarray(result[output] if isinstance(result, tuple) else result, dtype=np.float64)
