"""From wanted weights to fills: exits and trims first, then additions within the cash and slots on offer."""

import math

from truetune.core.arrays import Floats, Ints
from truetune.core.jit import inner
from truetune.venues.bars.fills import close_out, fee_for, fill, side_of, units_for, value_at, whole_lots
from truetune.venues.bars.layout import (
    BELOW_ONE_LOT,
    LOCKED,
    NO_CASH,
    NO_SLOT,
    REBALANCE,
    SIGNAL,
    UNITS,
    Book,
    Record,
    Records,
)
from truetune.venues.bars.marking import worth_and_gross

_SMALLEST_FILL = 0.01  # of an order; when cash allows less, the order waits
_NOTABLY_REDUCED = 0.9
_WORTH_MAKING_ROOM = 0.01  # of the orders; for a smaller shortfall nothing is sold


@inner
def refuse(account: Record, held: Record, why: int, refused: Ints) -> None:
    """An order that is turned down may be tried again at each open, but is counted once."""
    if held.refused != why:
        held.refused = why
        account.rejected_orders += 1
        if len(refused):
            refused[held.row] = why


@inner
def _why_resized(held: Record) -> int:
    return REBALANCE if math.isnan(held.acted) else SIGNAL


@inner
def trim(account: Record, held: Record, equity: float, locked: int, book: Book, refused: Ints) -> None:
    """Do the part of a symbol's trading that lowers its position, and leave the rest as `held.order`."""
    if held.exit_reason:
        close_out(account, held, held.mark, held.exit_reason, book)
        if side_of(held.signal) == held.blocked:
            held.weight = 0.0
        else:
            held.blocked = 0.0
    wanted = units_for(held, held.weight, equity)
    if (wanted - held.units) * locked > 0:
        refuse(account, held, LOCKED, refused)
        return
    if held.units != 0 and side_of(wanted) != side_of(held.units):
        close_out(account, held, held.mark, SIGNAL, book)
    if abs(wanted) < abs(held.units):
        fill(account, held, wanted - held.units, held.mark, held.slippage, _why_resized(held), book)
    elif wanted != held.units:
        held.order = wanted - held.units
        return
    if wanted == 0 and held.weight != 0:
        refuse(account, held, BELOW_ONE_LOT, refused)
    else:
        held.acted = held.weight


@inner
def give_out_slots(account: Record, book: Book, slots: int, refused: Ints) -> None:
    """They go to the largest targets, then to the symbols first in the alphabet."""
    newcomers = 0
    for at in range(account.awake):
        held: Record = book.positions[book.awake[at]]
        newcomers += held.order != 0 and held.units == 0
    for _ in range(account.open_positions + newcomers - slots):
        weakest, least = -1, math.inf
        for at in range(account.awake):
            held = book.positions[book.awake[at]]
            size = abs(held.entering or held.signal)
            if held.order != 0 and held.units == 0 and (size, -held.symbol) < (least, -weakest):
                weakest, least = held.symbol, size
        book.positions[weakest].order = 0.0
        refuse(account, book.positions[weakest], NO_SLOT, refused)


@inner
def room_and_need(account: Record, book: Book, prices: Floats, terms: Record) -> tuple[float, float]:
    """The value that may still be added within the leverage limit, and how much of it the orders would take."""
    needed = gross_of_awake = freed = 0.0
    for at in range(account.awake):
        held: Record = book.positions[book.awake[at]]
        gross_of_awake += abs(held.units) * value_at(held, held.mark)
        if held.order != 0:
            value = value_at(held, held.price)
            cost = abs(held.order) * value * held.slip + fee_for(held, held.order, value, held.slip)
            needed += abs(held.order) * value + terms.max_leverage * cost
            if held.order * held.units < 0:  # an order that waits to reverse the position
                freed += abs(held.units) * value_at(held, held.mark)
    if needed == 0:
        return 0.0, 0.0
    worth, gross = worth_and_gross(book.lanes[UNITS], prices)
    gross = gross_of_awake if terms.has_futures else gross  # all that hold futures are awake for this
    return terms.max_leverage * (account.cash + worth) - gross + freed, needed


@inner
def is_short_of_room(room: float, needed: float) -> bool:
    return needed - room > _WORTH_MAKING_ROOM * needed > 0


@inner
def _excess(held: Record, bars: Records, equity: float) -> float:
    """The units by which a holding has outgrown its weight, if they can be traded now."""
    if held.row < 0 or held.order != 0 or held.weight * held.units <= 0:
        return 0.0
    if not bars[held.row].traded or held.units * bars[held.row].locked < 0:
        return 0.0
    excess: float = abs(held.units) - abs(held.weight) * equity / value_at(held, held.mark)
    return max(excess, 0.0)


@inner
def make_room(account: Record, book: Book, bars: Records, equity: float, lacking: float) -> None:
    """Trim the holdings that have outgrown their weights, each by the same part of its excess. All are awake."""
    total = 0.0
    for at in range(account.awake):
        held: Record = book.positions[book.awake[at]]
        total += _excess(held, bars, equity) * value_at(held, held.mark)
    for at in range(account.awake if total > 0 else 0):
        held = book.positions[book.awake[at]]
        sold = whole_lots(_excess(held, bars, equity) * min(lacking / total, 1.0) + held.lot / 2, held.lot)
        if 0 < sold < abs(held.units):
            fill(account, held, -side_of(held.units) * sold, held.mark, held.slippage, REBALANCE, book)


@inner
def grant(account: Record, held: Record, room: float, needed: float, refused: Ints) -> float:
    """The units that an order may have. Short of room, all orders shrink alike, whatever their sequence."""
    share = 1.0 if needed <= room * (1 + 1e-12) else room / needed
    change = whole_lots(held.order * share, held.lot) if share >= _SMALLEST_FILL else 0.0
    kept = held.units if held.units * held.order > 0 else 0.0
    if change != 0:
        account.reduced_orders += abs(kept + change) < _NOTABLY_REDUCED * abs(kept + held.order)
    elif kept == 0 or held.entering != 0:
        refuse(account, held, NO_CASH, refused)
    return change


@inner
def add(account: Record, held: Record, change: float, book: Book) -> None:
    if change != 0:
        fill(account, held, change, held.mark, held.slippage, _why_resized(held), book)
    if held.units != 0:
        held.acted = held.weight
