"""What one fill does to a position and the account, and where a position's exits stand."""

import math

from truetune.core.arrays import Floats
from truetune.core.jit import inner
from truetune.venues.bars.layout import STOP_LOSS, TAKE_PROFIT, TRAILING_STOP, Record, Records

# A price within this share of a level has reached it: 100 x 1.1 is a hair over 110, and many vendors keep
# prices in single precision.
ROUNDING = 1.5e-7


@inner
def side_of(amount: float) -> float:
    return 1.0 if amount > 0 else -1.0 if amount < 0 else 0.0


@inner
def cost_per_unit(price: float, side: float, terms: Record) -> float:
    """The equity lost to slippage and the fee by trading one unit at a quoted `price`."""
    cost: float = price * (terms.slippage + terms.fee * (1 + side * terms.slippage))
    return cost


@inner
def whole_lots(units: float, lot: float) -> float:
    """`units` rounded towards zero; a hair short of a lot is a rounding error, and counts as the lot."""
    return units if lot == 0 else side_of(units) * math.floor(abs(units) / lot * (1 + 1e-12)) * lot


@inner
def fill(
    account: Record, held: Record, change: float, price: float, period: int, terms: Record, turnover: Floats
) -> None:
    """Buy `change` units, or sell when it is negative. It must not cross from long to short."""
    side = side_of(change)
    cost = abs(change) * cost_per_unit(price, side, terms)
    paid = price * (1 + side * terms.slippage)
    if held.units == 0:
        held.entry = held.best = paid
        held.flow = held.costs = held.sold_units = held.sold_value = 0.0
        held.bought_value = change * paid
        held.entry_row, held.entry_period, held.trapped = held.row, period, 0
        account.open_positions += 1
    elif side == side_of(held.units):
        held.entry = (held.entry * held.units + paid * change) / (held.units + change)
        held.bought_value += change * paid
    else:
        held.sold_units += change
        held.sold_value += change * paid
    held.units += change
    account.cash -= change * price
    held.flow -= change * price
    charge(account, held, cost)
    if len(turnover):
        turnover[period] += abs(change) * price


@inner
def charge(account: Record, held: Record, amount: float) -> None:
    account.cash -= amount
    account.costs += amount
    held.flow -= amount
    held.costs += amount


@inner
def earn(account: Record, idle: float, rate: float, capital: float) -> float:
    """A period's interest on `idle` cash, for the caller to add. The twin earns the same, so it is no edge."""
    interest = rate * max(idle, 0.0)
    account.interest += interest
    account.twin_return += interest / capital
    return interest


@inner
def short_proceeds(held: Record) -> float:
    """They are the lender's collateral, and earn nothing."""
    proceeds: float = -held.units * held.entry if held.units < 0 else 0.0
    return proceeds


@inner
def close_out(
    account: Record,
    held: Record,
    price: float,
    reason: int,
    period: int,
    terms: Record,
    turnover: Floats,
    trades: Records,
) -> None:
    """Close the position and book its trade. After an exit of ours, its side waits for a fresh signal."""
    if reason >= STOP_LOSS and held.width == 0:  # with barriers, every signal is a bet of its own
        held.blocked = side_of(held.units)
    fill(account, held, -held.units, price, period, terms, turnover)
    held.acted = 0.0
    if len(trades):
        trade: Record = trades[int(account.trades)]
        trade.symbol, trade.units, trade.reason = held.symbol, -held.sold_units, reason
        trade.entry_period, trade.exit_period = held.entry_period, period
        trade.bars = held.cursor - held.entry_row
        # Means over all its fills, so that the prices of a resized trade agree with its profit.
        trade.entry_price = held.bought_value / trade.units
        trade.exit_price = held.sold_value / held.sold_units
        trade.costs, trade.pnl = held.costs, held.flow
    account.worst_case = held.flow if account.trades == 0 else min(account.worst_case, held.flow)
    account.trades += 1
    account.wins += held.flow > 0
    account.open_positions -= 1


@inner
def has_exits(held: Record, exits: Record) -> bool:
    return bool(held.width + exits.stop_loss + exits.take_profit + exits.trailing_stop + exits.max_bars > 0)


@inner
def exit_levels(held: Record, exits: Record) -> tuple[float, int, float]:
    """The nearer stop with its kind, and the profit target. One that is off lies out of reach."""
    side = side_of(held.units)
    stop, kind, target = -side * math.inf, STOP_LOSS, side * math.inf
    if held.width > 0:
        stop, target = held.entry * (1 - side * held.width), held.entry * (1 + side * held.width)
    if exits.stop_loss > 0:
        stop = held.entry * (1 - side * exits.stop_loss)
    if exits.trailing_stop > 0:
        trail = held.best * (1 - side * exits.trailing_stop)
        if side * trail > side * stop:
            stop, kind = trail, TRAILING_STOP
    if exits.take_profit > 0:
        target = held.entry * (1 + side * exits.take_profit)
    return stop, kind, target


@inner
def exit_reached(held: Record, exits: Record, low: float, high: float) -> tuple[int, float, bool]:
    """The exit that prices from `low` to `high` set off (0 for none), its level, and whether both were.

    A bar does not say which came first, so the stop is taken to.
    """
    stop, kind, target = exit_levels(held, exits)
    low, high = low - ROUNDING * abs(held.entry), high + ROUNDING * abs(held.entry)
    stopped, reached = (low <= stop, high >= target) if held.units > 0 else (high >= stop, low <= target)
    if stopped:
        return kind, stop, reached
    return (TAKE_PROFIT if reached else 0), target, False


@inner
def follow(held: Record, low: float, high: float) -> None:
    """Move the best price seen, which a trailing stop hangs from."""
    held.best = max(held.best, high) if held.units > 0 else min(held.best, low)


@inner
def carry(units: float, bar: Record) -> float:
    """Funding and borrowing for holding `units` through the bar's close."""
    cost: float = abs(units) * bar.close * (bar.long_carry if units > 0 else bar.short_carry)
    return cost
