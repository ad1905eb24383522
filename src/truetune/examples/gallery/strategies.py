"""Well-known strategies on bars. Each has a study file of its name, and `bracket` has study.toml."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import truetune as tt


@tt.strategy(low=(5, 25, 5), trend=(100, 200, 50))
def rsi2(bars: tt.Bars, low: int = 10, trend: int = 200) -> ArrayLike:
    """Buy a sharp dip in an uptrend at the close, and sell on a close above the five-day mean."""
    return tt.hold((bars.rsi(2) < low) & (bars.close > bars.sma(trend)), bars.close > bars.sma(5))


def overnight(bars: tt.Bars) -> tt.Orders:
    """Buy at each close, and sell at the next open."""
    return tt.orders(True, until="open")


def channels(bars: tt.Bars, entry: int = 20, leave: int = 10) -> dict[str, ArrayLike]:
    return {
        "top": bars.highest(entry),
        "bottom": bars.lowest(entry),
        "floor": tt.lag(bars.lowest(leave)),
        "ceiling": tt.lag(bars.highest(leave)),
        "atr": bars.atr(20),
    }


@tt.step(state={"unit": 0.0, "first": 0.0}, inputs=channels, entry=(20, 60, 20), leave=(10, 20, 10))
def turtle(bar: Any, state: Any, risk: float = 0.005) -> tt.Orders | None:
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
def bracket(bars: tt.Bars, low: int = 30, risk: int = 2, reward: int = 3) -> tt.Orders:
    """Buy on a signal, and leave by the stop, the target or after ten bars."""
    atr = bars.atr(14)
    return tt.orders(
        bars.rsi(5) < low,
        stop_price=bars.close - risk * atr,
        target_price=bars.close + reward * atr,
        max_bars=10,
    )


@tt.strategy(depth=(0.25, 1.5, 0.25), days=(2, 6, 2))
def limit_dip(bars: tt.Bars, depth: float = 0.5, days: int = 4) -> tt.Orders:
    """After a fall in an uptrend, bid below the close; sell into the first rise."""
    change = bars.returns(1)
    setup = (change < 0) & (bars.close > bars.sma(100))
    return tt.orders(setup, leave=change > 0, limit=bars.close - depth * bars.atr(10), max_bars=days)


def opening_range(bars: tt.Bars, count: int) -> tuple[ArrayLike, ArrayLike]:
    """Its high and low, from when it is complete until the price first leaves it; NaN otherwise."""
    frame, day = bars.df, bars.day.to_numpy()
    number = frame.groupby(day).cumcount()
    high, low = frame.high.groupby(day).cummax(), frame.low.groupby(day).cummin()
    top, bottom = (each.where(number == count - 1).groupby(day).ffill() for each in (high, low))
    is_unbroken = (high == top) & (low == bottom)
    return top.where(is_unbroken).to_numpy(), bottom.where(is_unbroken).to_numpy()


@tt.strategy(count=(3, 12, 3), reward=(1, 3))
def range_breakout(bars: tt.Bars, count: int = 6, reward: int = 2) -> tt.Orders:
    """Buy the day's first break above its opening range, and be flat by the session's end."""
    top, bottom = bars.cached(opening_range, count)
    target = top + reward * (top - bottom)
    return tt.orders(True, stop=top, stop_price=bottom, target_price=target, until="close")


@tt.strategy(universe=True)
def sixty_forty(universe: tt.Universe, risky: str = "AAPL", steady: str = "IBM") -> dict[str, float]:
    return {risky: 0.6, steady: 0.4}


def monthly_return(universe: tt.Universe, months: int) -> NDArray[np.float64]:
    return universe.slower("MS", lambda monthly, count: monthly.returns(count), months)


@tt.strategy(universe=True, months=(3, 12, 3))
def dual_momentum(universe: tt.Universe, months: int = 12, hurdle: float = 0.02) -> ArrayLike:
    """Hold the strongest symbol while it has beaten a yearly hurdle, and cash otherwise."""
    strength = monthly_return(universe, months)
    return (universe.rank(strength, descending=True) <= 1) & (strength > hurdle * months / 12)


@tt.strategy(universe=True, months=(3, 12, 3), top=(1, 2))
def top_momentum(universe: tt.Universe, months: int = 6, top: int = 2) -> ArrayLike:
    """Equal weights in the strongest few, chosen each month."""
    return (universe.rank(monthly_return(universe, months), descending=True) <= top) / top


@tt.strategy(universe=True, days=(20, 100, 20), width=(1.0, 2.5, 0.5))
def pair(
    universe: tt.Universe, days: int = 60, width: float = 2.0, one: str = "IBM", other: str = "MSFT"
) -> dict[str, ArrayLike]:
    """Short the dearer of two and buy the cheaper, until their ratio is back at its mean."""
    spread = np.log(universe[one].close / universe[other].close)
    score = (spread - universe[one].sma(days, spread)) / universe[one].std(days, spread)
    side = 0.5 * tt.hold(score < -width, score > 0) - 0.5 * tt.hold(score > width, score < 0)
    return {one: side, other: -side}


@tt.strategy(fast=(10, 50, 20), slow=(100, 200, 50))
def futures_trend(bars: tt.Bars, fast: int = 30, slow: int = 150, risk: float = 0.01) -> tt.Orders:
    """Always in, with the trend. It works in points, so it serves back-adjusted prices: one ATR is `risk`."""
    return tt.orders(np.sign(bars.ema(fast) - bars.ema(slow)), size=risk * bars.unit_value / bars.atr(20))
