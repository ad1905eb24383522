"""Well-known strategies on bars. Each has a study file of its name, and `bracket` has study.toml."""

import numpy as np

import truetune as tt


@tt.strategy(low=(5, 25, 5), trend=(100, 200, 50))
def rsi2(bars, low=10, trend=200):
    """Buy a sharp dip in an uptrend at the close, and sell on a close above the five-day mean."""
    return tt.hold((bars.rsi(2) < low) & (bars.close > bars.sma(trend)), bars.close > bars.sma(5))


def overnight(bars):
    """Buy at each close, and sell at the next open."""
    return tt.orders(True, until="open")


def channels(bars, entry=20, leave=10):
    return {
        "top": bars.highest(entry),
        "bottom": bars.lowest(entry),
        "floor": tt.lag(bars.lowest(leave)),
        "ceiling": tt.lag(bars.highest(leave)),
        "atr": bars.atr(20),
    }


@tt.step(state={"unit": 0.0, "first": 0.0}, inputs=channels, entry=(20, 60, 20), leave=(10, 20, 10))
def turtle(bar, state, risk=0.005):
    """Enter on a breakout, add each half ATR up to four units, and leave two ATRs back or by the short channel."""
    if bar.position == 0:
        side = 1 if bar.top - bar.close < bar.close - bar.bottom else -1
        state.unit, state.first = risk * bar.close / bar.atr, bar.top if side > 0 else bar.bottom
        return tt.orders(side, size=state.unit, stop=state.first, stop_price=state.first - 2 * side * bar.atr)
    side, units = np.sign(bar.position), round(abs(bar.position) / state.unit)
    if bar.close < bar.floor if side > 0 else bar.close > bar.ceiling:
        return tt.orders(0, leave=True)
    if units < 4:
        level = state.first + side * units * bar.atr / 2
        return tt.orders(side, add=True, size=state.unit, stop=level, stop_price=level - 2 * side * bar.atr)
    return None


@tt.strategy(low=(20, 40, 10), risk=(1, 3), reward=(1, 4))
def bracket(bars, low=30, risk=2, reward=3):
    """Buy on a signal, and leave by the stop, the target or after ten bars."""
    atr = bars.atr(14)
    return tt.orders(
        bars.rsi(5) < low,
        stop_price=bars.close - risk * atr,
        target_price=bars.close + reward * atr,
        max_bars=10,
    )


@tt.strategy(depth=(0.25, 1.5, 0.25), days=(2, 6, 2))
def limit_dip(bars, depth=0.5, days=4):
    """After a fall in an uptrend, bid below the close; sell into the first rise."""
    change = bars.returns(1)
    setup = (change < 0) & (bars.close > bars.sma(100))
    return tt.orders(setup, leave=change > 0, limit=bars.close - depth * bars.atr(10), max_bars=days)


def opening_range(bars, count):
    """Its high and low, from when it is complete until the price first leaves it; NaN otherwise."""
    frame, day = bars.df, bars.day.to_numpy()
    number = frame.groupby(day).cumcount()
    high, low = frame.high.groupby(day).cummax(), frame.low.groupby(day).cummin()
    top, bottom = (each.where(number == count - 1).groupby(day).ffill() for each in (high, low))
    is_unbroken = (high == top) & (low == bottom)
    return top.where(is_unbroken).to_numpy(), bottom.where(is_unbroken).to_numpy()


@tt.strategy(count=(3, 12, 3), reward=(1, 3))
def range_breakout(bars, count=6, reward=2):
    """Buy the day's first break above its opening range, and be flat by the session's end."""
    top, bottom = bars.cached(opening_range, count)
    target = top + reward * (top - bottom)
    return tt.orders(True, stop=top, stop_price=bottom, target_price=target, until="close")


@tt.strategy(universe=True)
def sixty_forty(universe, risky="AAPL", steady="IBM"):
    return {risky: 0.6, steady: 0.4}


def monthly_return(universe, months):
    return universe.slower("MS", lambda monthly, count: monthly.returns(count), months)


@tt.strategy(universe=True, months=(3, 12, 3))
def dual_momentum(universe, months=12, hurdle=0.02):
    """Hold the strongest symbol while it has beaten a yearly hurdle, and cash otherwise."""
    strength = monthly_return(universe, months)
    return (universe.rank(strength, descending=True) == 1) & (strength > hurdle * months / 12)


@tt.strategy(universe=True, months=(3, 12, 3), top=(1, 2))
def top_momentum(universe, months=6, top=2):
    """Equal weights in the strongest few, chosen each month."""
    return (universe.rank(monthly_return(universe, months), descending=True) <= top) / top


@tt.strategy(universe=True, days=(20, 100, 20), width=(1.0, 2.5, 0.5))
def pair(universe, days=60, width=2.0, one="IBM", other="MSFT"):
    """Short the dearer of two and buy the cheaper, until their ratio is back at its mean."""
    spread = np.log(universe[one].close / universe[other].close)
    score = (spread - universe[one].sma(days, spread)) / universe[one].std(days, spread)
    side = 0.5 * tt.hold(score < -width, score > 0) - 0.5 * tt.hold(score > width, score < 0)
    return {one: side, other: -side}


@tt.strategy(fast=(10, 50, 20), slow=(100, 200, 50))
def futures_trend(bars, fast=30, slow=150, risk=0.01):
    """Always in, with the trend. It works in points, so it serves back-adjusted prices: one ATR is `risk`."""
    return tt.orders(np.sign(bars.ema(fast) - bars.ema(slow)), size=risk * bars.unit_value / bars.atr(20))
