"""Buy a dip while the trend is up, and sell into strength."""

import numpy as np

import truetune as tt


@tt.strategy(trend=(20, 250, 10), period=(2, 14), buy_below=(5, 45, 5), sell_above=(50, 90, 5))
def dip_in_uptrend(
    bars: tt.Bars, trend: int = 200, period: int = 2, buy_below: int = 10, sell_above: int = 70
) -> np.ndarray:
    rising = bars.close > bars.sma(trend)
    rsi = bars.rsi(period)
    return tt.hold(enter=rising & (rsi < buy_below), leave=rsi > sell_above)
