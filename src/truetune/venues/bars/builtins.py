"""The built-in rules, written as any user would write them."""

from truetune.core.arrays import Bools
from truetune.venues.bars.indicators import hold, lag
from truetune.venues.bars.rules import strategy
from truetune.venues.bars.views import Bars


@strategy(fast=(2, 100), slow=(10, 300, 5), constraints="fast < slow")
def sma_cross(bars: Bars, fast: int = 20, slow: int = 100) -> Bools:
    """Long while the fast mean of the close is above the slow one."""
    return bars.sma(fast) > bars.sma(slow)


@strategy(period=(2, 30), buy_below=(5, 50), sell_above=(40, 95), constraints="buy_below < sell_above")
def rsi_reversion(bars: Bars, period: int = 14, buy_below: float = 30, sell_above: float = 70) -> Bools:
    """Long from when the RSI is low until it is high."""
    rsi = bars.rsi(period)
    return hold(rsi < buy_below, rsi > sell_above)


@strategy(period=(5, 100), width=(0.5, 3.5, 0.1))
def bollinger(bars: Bars, period: int = 20, width: float = 2.0) -> Bools:
    """Long from a close under the lower band until a close above the mean."""
    mean = bars.sma(period)
    return hold(bars.close < mean - width * bars.std(period), bars.close > mean)


@strategy(entry=(5, 200, 5), exit=(2, 100, 2))
def breakout(bars: Bars, entry: int = 20, exit: int = 10) -> Bools:
    """Long from a close above the last `entry` highs until a close under the last `exit` lows."""
    return hold(bars.close > lag(bars.highest(entry)), bars.close < lag(bars.lowest(exit)))
