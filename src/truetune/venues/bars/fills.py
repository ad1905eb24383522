"""What one fill costs, and what it does to a position and the account."""

import math

from truetune.core.jit import inner
from truetune.venues.bars.layout import CARRIED, STOP_LOSS, UNITS, Book, Record

# A price within this share of a level has reached it: 100 x 1.1 is a hair over 110, and many vendors keep
# prices in single precision.
ROUNDING = 1.5e-7


@inner
def side_of(amount: float) -> float:
    return 1.0 if amount > 0 else -1.0 if amount < 0 else 0.0


@inner
def value_at(held: Record, price: float) -> float:
    """What a unit is worth, for sizes, leverage and costs: its price, but for a future that trades in points."""
    value: float = max(abs(price + held.shift), held.floor)
    return value


@inner
def fee_for(held: Record, change: float, value: float, slip: float) -> float:
    fee: float = abs(change) * (value * held.fee * (1 + side_of(change) * slip) + held.per_unit)
    return max(fee, float(held.min_fee))


@inner
def whole_lots(units: float, lot: float) -> float:
    """`units` rounded towards zero; a hair short of a lot is a rounding error, and counts as the lot."""
    return units if lot == 0 else side_of(units) * math.floor(abs(units) / lot * (1 + 1e-12)) * lot


@inner
def units_for(held: Record, weight: float, equity: float) -> float:
    """Sized at `held.price`, so that they are this share of the equity that is left after paying for them."""
    value, side, share = value_at(held, held.price), side_of(weight), abs(weight)
    if weight == 0 or value == 0:
        return 0.0
    slipped = value * (1 + share * held.slip)
    units = share * equity / (slipped + share * (value * held.fee * (1 + side * held.slip) + held.per_unit))
    if held.min_fee > 0:
        units = min(units, max(share * (equity - held.min_fee) / slipped, 0.0))
    return whole_lots(side * units, held.lot)


@inner
def fill(
    account: Record, held: Record, change: float, price: float, slip: float, reason: int, book: Book
) -> None:
    """Buy `change` units, or sell when it is negative. It must not cross from long to short."""
    side, value = side_of(change), value_at(held, price)
    paid, fee = price + side * slip * value, fee_for(held, change, value, slip)
    if held.units == 0:
        held.entry = held.best = paid
        held.entry_shift = value - price
        held.flow = held.costs = held.sold_units = held.sold_value = 0.0
        held.bought_value = change * paid
        held.entry_row, held.entry_period, held.trapped = held.cursor, held.woken, 0
        account.open_positions += 1
        account.shorts += change < 0
    elif side == side_of(held.units):
        held.entry = (held.entry * held.units + paid * change) / (held.units + change)
        held.bought_value += change * paid
    else:
        held.sold_units += change
        held.sold_value += change * paid
    held.units += change
    book.lanes[UNITS, held.symbol] = held.units
    cost = abs(change) * slip * value + fee
    account.cash -= change * price + cost
    account.costs += cost
    held.flow -= change * price + cost
    held.costs += cost
    if account.fills < len(book.fills):
        made: Record = book.fills[account.fills]
        made.symbol, made.period, made.row, made.reason = held.symbol, held.woken, held.row, reason
        made.units, made.price, made.fee, made.position = change, paid, fee, held.units
        made.value, made.order_row = abs(change) * value, held.order_row
    account.fills += 1


@inner
def close_out(account: Record, held: Record, price: float, reason: int, book: Book) -> None:
    """Close the position and book its trade. After an exit of ours, its side waits for a fresh signal."""
    if reason >= STOP_LOSS and held.width == 0:  # with barriers, every signal is a bet of its own
        held.blocked = side_of(held.units)
    account.shorts -= held.units < 0
    fill(account, held, -held.units, price, held.slippage, reason, book)
    carried = book.lanes[CARRIED, held.symbol]
    book.lanes[CARRIED, held.symbol] = held.acted = 0.0
    pnl = held.flow - carried
    if account.trades < len(book.trades):
        trade: Record = book.trades[int(account.trades)]
        trade.symbol, trade.units, trade.reason = held.symbol, -held.sold_units, reason
        trade.entry_period, trade.exit_period = held.entry_period, held.woken
        trade.bars = held.cursor - held.entry_row
        # Means over all its fills, so that the prices of a resized trade agree with its profit.
        trade.entry_price = held.bought_value / trade.units
        trade.exit_price = held.sold_value / held.sold_units
        trade.costs, trade.pnl = held.costs + carried, pnl
    account.worst_case = pnl if account.trades == 0 else min(account.worst_case, pnl)
    account.trades += 1
    account.holding_period += held.cursor - held.entry_row
    account.wins += pnl > 0
    account.open_positions -= 1
