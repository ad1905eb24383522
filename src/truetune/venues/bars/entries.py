"""Orders inside the simulator: reading them, holding those that wait for a price, and filling them."""

import math

from truetune.core.arrays import Ints
from truetune.core.jit import inner
from truetune.venues.bars.exits import exit_reached, has_levels, live_through, take_exits
from truetune.venues.bars.fills import ROUNDING, close_out, fill, side_of, units_for, value_at
from truetune.venues.bars.layout import (
    ADD,
    AMEND,
    BELOW_ONE_LOT,
    LEAVE_LONG,
    LEAVE_SHORT,
    LIMIT_ENTRY,
    LOCKED,
    LONG,
    ORDER_TERMS,
    SHORT,
    SIGNAL,
    STOP_ENTRY,
    UNTIL_CLOSE,
    UNTIL_OPEN,
    Book,
    Flags,
    OrderTerms,
    Record,
)
from truetune.venues.bars.sizing import refuse

_SIZE, _LIMIT, _STOP, _STOP_LOSS, _TAKE_PROFIT, _TRAIL, _MAX_BARS, _STOP_PRICE, _TARGET = range(
    len(ORDER_TERMS)
)


@inner
def _term(orders: OrderTerms, which: int, row: int) -> float:
    values = orders.numbers[which]
    number: float = values[row if len(values) > 1 else 0]
    return number


@inner
def _price(orders: OrderTerms, which: int, row: int) -> float:
    price = _term(orders, which, row)
    return (
        price * float(orders.scales[row, 0]) + float(orders.scales[row, 1]) if len(orders.scales) else price
    )


@inner
def _or_else(given: float, usual: float) -> float:
    return usual if math.isnan(given) else given


@inner
def _amend(held: Record, orders: OrderTerms, row: int) -> None:
    if held.trailing_stop == 0 and held.cursor > held.entry_row:  # a new trail hangs from today's price
        held.best = held.price
    held.stop_loss = _or_else(_term(orders, _STOP_LOSS, row), held.stop_loss)
    held.take_profit = _or_else(_term(orders, _TAKE_PROFIT, row), held.take_profit)
    held.trailing_stop = _or_else(_term(orders, _TRAIL, row), held.trailing_stop)
    held.max_bars = _or_else(_term(orders, _MAX_BARS, row), held.max_bars)
    held.stop_price = _or_else(_price(orders, _STOP_PRICE, row), held.stop_price)
    held.target_price = _or_else(_price(orders, _TARGET, row), held.target_price)


@inner
def read_amendment(held: Record, flags: Flags, orders: OrderTerms) -> None:
    """Exits that were moved at the last close are in force at this open."""
    if flags[held.cursor - 1] & AMEND:
        _amend(held, orders, held.cursor - 1)


@inner
def read_order(held: Record, flags: Flags, orders: OrderTerms, bar: Record, at_close: int) -> None:
    """Take the order that was sent at the last close, by what was held then."""
    row, side = held.cursor - 1, side_of(held.units)
    sent = flags[row] if row >= held.first_row else 0
    held.blocked = 0.0
    if side == 0 or not bar.member or sent & (LEAVE_LONG if side > 0 else LEAVE_SHORT):
        held.signal = held.weight = 0.0
        if side == 0:
            held.acted = 0.0
    wanted = 1.0 if sent & LONG else -1.0 if sent & SHORT else 0.0
    has_stop = sent != 0 and not math.isnan(_term(orders, _STOP, row))
    has_limit = sent != 0 and not math.isnan(_term(orders, _LIMIT, row))
    outlives_its_session = bar.opens_session and not bar.ends_session
    if at_close:
        outlives_its_session = bar.ends_session and not (bar.opens_session and (has_stop or has_limit))
    if wanted == 0 or not bar.member or (sent & UNTIL_CLOSE and outlives_its_session):
        if held.entering == 0 and held.weight == held.acted:
            held.refused = 0
    elif wanted != side or (sent & ADD and held.signal != 0):
        held.entering, held.order_row = wanted * _term(orders, _SIZE, row), row
        held.resting = STOP_ENTRY if has_stop else LIMIT_ENTRY if has_limit else 0
        if wanted != side and not held.resting:
            held.signal = held.weight = 0.0


@inner
def _passes(price: float, limit: float, side: float, held: Record) -> bool:
    """Whether a price lies through a limit. At the limit itself, others are ahead in the queue."""
    return bool(side * (limit - price) > ROUNDING * value_at(held, limit))


@inner
def _reaches(price: float, stop: float, side: float, held: Record) -> bool:
    return bool(side * (price - stop) >= -ROUNDING * value_at(held, stop))


@inner
def meet_the_open(held: Record, orders: OrderTerms) -> None:
    """An order whose price the open has passed already is filled there, like one at the market."""
    side, limit = side_of(held.entering), _price(orders, _LIMIT, held.order_row)
    if held.resting == STOP_ENTRY and _reaches(held.mark, _price(orders, _STOP, held.order_row), side, held):
        held.resting = 0 if math.isnan(limit) else LIMIT_ENTRY
    if held.resting == LIMIT_ENTRY and _passes(held.mark, limit, side, held):
        held.resting = 0
    if not held.resting and side * held.units < 0:
        held.signal = held.weight = 0.0


@inner
def size_entry(
    account: Record, held: Record, orders: OrderTerms, equity: float, share: float, locked: int, refused: Ints
) -> None:
    """After the symbol's exits. An order that waits for its price claims its cash now, as at a broker."""
    side, row = side_of(held.entering), held.order_row
    if held.exit_reason and side == held.blocked:  # there is nothing left to add to
        return
    limit = _price(orders, _LIMIT, row)
    if held.resting:
        held.price = _price(orders, _STOP, row) if held.resting == STOP_ENTRY else limit
        if side * (held.price - limit) > 0:
            held.price = limit
    if not math.isnan(limit):  # slippage never takes it past its limit
        held.slip = min(held.slip, side * (limit - held.price) / value_at(held, held.price))
    if side * locked > 0 or (side * held.units < 0 and not held.resting):
        refuse(account, held, LOCKED, refused)
    elif held.order == 0:
        held.order = units_for(held, held.entering * share, equity)
        if held.order == 0:
            refuse(account, held, BELOW_ONE_LOT, refused)


@inner
def enter(
    account: Record, held: Record, flags: Flags, orders: OrderTerms, exits: Record, share: float, book: Book
) -> None:
    """Fill `held.order` at `held.price`, and give the trade the order's exits."""
    row = held.order_row
    if held.units == 0:
        take_exits(held, exits)
        held.until, held.signal = flags[row] & (UNTIL_CLOSE | UNTIL_OPEN), 0.0
    by_price = LIMIT_ENTRY if math.isnan(_term(orders, _STOP, row)) else STOP_ENTRY
    is_market = by_price == LIMIT_ENTRY and math.isnan(_term(orders, _LIMIT, row))
    fill(account, held, held.order, held.price, held.slip, SIGNAL if is_market else by_price, book)
    _amend(held, orders, row)
    held.signal += held.entering
    held.weight = held.acted = held.signal * share
    held.entering, held.order, held.resting, held.refused = 0.0, 0.0, 0, 0


@inner
def is_filled_within(held: Record, orders: OrderTerms, bar: Record, close: float) -> bool:
    side = side_of(held.order)
    dearest, cheapest = (bar.high, bar.low) if side > 0 else (bar.low, bar.high)
    if held.resting == LIMIT_ENTRY:
        return _passes(cheapest, held.price, side, held)
    stop = _price(orders, _STOP, held.order_row)
    # A limit short of its stop needs the price to come back, and only the close shows that it did.
    return _reaches(dearest, stop, side, held) and (
        held.price == stop or _passes(close, held.price, side, held)
    )


@inner
def enter_within(
    account: Record,
    held: Record,
    flags: Flags,
    orders: OrderTerms,
    exits: Record,
    share: float,
    bar: Record,
    close: float,
    book: Book,
) -> float:
    """Fill a waiting order inside its bar, and live through the rest. Returns the worst price met."""
    side, price, low, high = side_of(held.order), held.price, bar.low, bar.high
    if side * held.units < 0:  # the old position meets all but what lies beyond the new one's price
        lowest, highest = (price, high) if price < held.mark else (low, price)
        live_through(account, held, bar, held.mark, lowest, highest)
        reason = held.exit_reason
        close_out(account, held, held.exit_price if reason else price, reason or SIGNAL, book)
    old_stop = 0, 0.0, False
    if held.units != 0 and has_levels(held):
        if exit_reached(held, min(price, held.mark), max(price, held.mark))[0]:  # it ends on the way there
            return live_through(account, held, bar, held.mark, low, high)
        old_stop = exit_reached(held, low, low) if side > 0 else exit_reached(held, high, high)
    enter(account, held, flags, orders, exits, share, book)
    if side * (price - held.mark) < 0:  # prices fell to it, so their best may have come before the fill
        sure = max(price, close) if side > 0 else min(price, close)
        best = high if side > 0 else low
        if has_levels(held) and exit_reached(held, best, best)[0] and not exit_reached(held, sure, sure)[0]:
            account.ambiguous_bars += 1
        low, high = (low, sure) if side > 0 else (sure, high)
    worst = live_through(account, held, bar, price, low, high)
    if old_stop[0] and (held.exit_reason == 0 or side * (held.exit_price - old_stop[1]) > 0):
        held.exit_reason, held.exit_price = old_stop[0], old_stop[1]  # it may have been hit before it moved
        return old_stop[1]
    return worst
