"""Users' rules for `release`. The first release must run them too, and nothing was tuned for speed on them."""

import numpy as np

import truetune as tt


@tt.strategy(period=(10, 100, 5), width=(0.5, 3.0, 0.25), trend=(50, 250, 25))
def channel(bars, period=20, width=1.5, trend=100):
    middle = bars.ema(period)
    breaks_out = (bars.close > middle + width * bars.atr(14)) & (bars.returns(trend) > 0)
    return tt.hold(breaks_out, bars.close < middle)


@tt.strategy(days=(20, 260, 10), calm=(10, 100, 10), floor=(0.0, 0.2, 0.02))
def two_sided(bars, days=120, calm=20, floor=0.0):
    move, size = bars.returns(days), np.where(bars.std(calm) < bars.std(250), 1.0, 0.5)
    return np.where(move > floor, size, np.where(move < -floor, -size / 2, 0.0))


@tt.strategy(universe=True, days=(20, 260, 10), count=(2, 12), trend=(50, 250, 50))
def leaders(universe, days=120, count=5, trend=200):
    chosen = universe.rank(-universe.returns(days)) <= count
    return (chosen & (universe.close > universe.sma(trend))) / count


@tt.strategy(universe=True, days=(20, 260, 10), count=(2, 12), trend=(50, 250, 50))
def leaders_in_pandas(universe, days=120, count=5, trend=200):
    chosen = universe.frame(-universe.returns(days)).rank(axis=1) <= count
    return (chosen & (universe.close > universe.sma(trend))) / count


@tt.strategy(window=(10, 120, 5), depth=(0.25, 2.5, 0.25), span=(50, 250, 50))
def z_score_in_pandas(bars, window=20, depth=1.0, span=100):
    close = bars.df["close"]
    z = (close - close.rolling(window).mean()) / close.rolling(window).std()
    return ((z < -depth) & (close > close.ewm(span=span).mean())).astype(float)
