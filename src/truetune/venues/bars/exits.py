"""Where a position's stops and targets stand, and what a bar does to them."""

import math

from truetune.core.jit import inner
from truetune.venues.bars.fills import ROUNDING, side_of
from truetune.venues.bars.layout import STOP_LOSS, TAKE_PROFIT, TRAILING_STOP, Record


@inner
def take_exits(held: Record, exits: Record) -> None:
    """Those of the trial, which apply wherever an order names none of its own."""
    held.stop_loss, held.take_profit = exits.stop_loss, exits.take_profit
    held.trailing_stop, held.max_bars = exits.trailing_stop, exits.max_bars
    held.stop_price = held.target_price = math.nan
    held.until = 0


@inner
def has_levels(held: Record) -> bool:
    shares = held.width + held.stop_loss + held.take_profit + held.trailing_stop
    return bool(shares > 0 or not (math.isnan(held.stop_price) and math.isnan(held.target_price)))


@inner
def exit_levels(held: Record) -> tuple[float, int, float]:
    """The nearest stop with its kind, and the nearest target. One that is off lies out of reach."""
    side = side_of(held.units)
    stop, kind, target = -side * math.inf, STOP_LOSS, side * math.inf
    value = side * (held.entry + held.entry_shift)
    if held.stop_loss + held.width > 0:
        stop = held.entry - (held.stop_loss or held.width) * value
    if held.take_profit + held.width > 0:
        target = held.entry + (held.take_profit or held.width) * value
    if side * held.stop_price > side * stop:
        stop = held.stop_price
    if side * held.target_price < side * target:
        target = held.target_price
    if held.trailing_stop > 0:
        trail = held.best - side * held.trailing_stop * (held.best + held.entry_shift)
        if side * trail > side * stop:
            stop, kind = trail, TRAILING_STOP
    return stop, kind, target


@inner
def hair(held: Record) -> float:
    width: float = ROUNDING * abs(held.entry + held.entry_shift)
    return width


@inner
def exit_reached(held: Record, low: float, high: float) -> tuple[int, float, bool]:
    """The exit that prices from `low` to `high` set off (0 for none), its level, and whether both were.

    A bar does not say which came first, so the stop is taken to.
    """
    stop, kind, target = exit_levels(held)
    low, high = low - hair(held), high + hair(held)
    stopped, reached = (low <= stop, high >= target) if held.units > 0 else (high >= stop, low <= target)
    if stopped:
        return kind, stop, reached
    return (TAKE_PROFIT if reached else 0), target, False


@inner
def follow(held: Record, low: float, high: float) -> None:
    """Move the best price seen, which a trailing stop hangs from."""
    held.best = max(held.best, high) if held.units > 0 else min(held.best, low)


@inner
def is_out_of_time(held: Record) -> bool:
    return bool(0 < held.max_bars <= held.cursor - held.entry_row)


@inner
def live_through(account: Record, held: Record, bar: Record, start: float, low: float, high: float) -> float:
    """The worst price that the position meets from `start` on. Notes the exit, if those prices reach one."""
    worst = low if held.units > 0 else high
    held.exit_reason = 0
    if bar.traded and has_levels(held) and held.units * bar.locked >= 0:
        follow(held, start, start)
        held.exit_reason, level, ambiguous = exit_reached(held, low, high)
        if held.exit_reason:
            at_once, _, _ = exit_reached(held, start, start)
            if at_once:  # it was entered beyond its own bracket
                held.exit_reason, held.exit_price = at_once, start
                return start
            account.ambiguous_bars += ambiguous
            if held.exit_reason == TAKE_PROFIT:
                held.exit_price = level
                return worst
            worst = level
    held.exit_price = worst
    if held.exit_reason == 0:
        follow(held, low, high)
    return worst
