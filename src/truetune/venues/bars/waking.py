"""Which symbols need attention in a period.

On most bars a symbol's signal is as it was and no exit is in reach, so it sleeps, and is only marked to
market. Waking one too early is harmless: the simulator's steps then find nothing to do.
"""

import math

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from truetune.core.arrays import Floats
from truetune.core.jit import inner, prefetch
from truetune.venues.bars.exits import exit_levels, hair, has_levels
from truetune.venues.bars.layout import (
    ADD,
    AIM,
    AMEND,
    LEAVE_LONG,
    LEAVE_SHORT,
    LONG,
    SHORT,
    BarTape,
    Book,
    Flags,
    Record,
    Records,
    Signals,
)

_ONE, _EACH_BYTE = np.uint64(1), np.uint64(0x0101010101010101)


@inner
def wake_those_due(account: Record, book: Book, period: int) -> None:
    account.awake = 0
    for word in range(book.due.shape[1]):
        bits = book.due[period, word]
        while bits:
            book.awake[account.awake] = 64 * word + np.int64(trailing_zeros(bits))
            account.awake += 1
            bits &= bits - _ONE
        book.due[period, word] = 0


@inner
def wake_holders(account: Record, book: Book, period: int) -> None:
    """Add all that hold something. Those who are awake must have been brought up to the period."""
    for symbol in range(len(book.positions)):
        held: Record = book.positions[symbol]
        if held.units != 0 and held.woken != period:
            book.awake[account.awake] = symbol
            account.awake += 1


@inner
def _period_of(held: Record, bars: Records, row: int) -> int:
    """Without a look at the bar where that can be avoided, since it is seldom in the processor's cache yet."""
    period: int = bars[row].period if held.has_gaps else held.first_period + row - held.window_row
    return period


@inner
def catch_up(held: Record, tape: BarTape, period: int, log: Floats) -> None:
    """Bring a sleeper to the period's open."""
    bars, row = tape.bars, held.wake_row
    if not held.has_gaps:
        row = min(max(held.window_row + period - held.first_period, held.cursor), row)
    elif row >= held.stop_row or bars[row].period != period:
        low = held.cursor
        while low < row:
            middle = (low + row) // 2
            low, row = (middle + 1, row) if bars[middle].period < period else (low, middle)
    if len(log) and held.units != 0:
        log[held.cursor : row] = held.signal
    held.cursor, held.woken, held.mark = row, period, tape.opens[period, held.symbol]
    held.row = row if row < held.stop_row and _period_of(held, bars, row) == period else -1
    held.exit_reason, held.price, held.slip = 0, held.mark, held.slippage
    if held.is_future and row > held.window_row - (held.row >= 0):
        latest = row - (held.row < 0)
        held.shift, held.floor = tape.points[latest, 0], tape.points[latest, 1]


@inner
def set_alarm(held: Record, row: int, bars: Records, book: Book) -> None:
    held.wake_row = row = min(row, held.stop_row)
    book.lanes[AIM, held.symbol] = held.weight
    if row < held.stop_row:
        prefetch(bars, row)
        book.due[_period_of(held, bars, row), held.symbol >> 6] |= _ONE << np.uint64(held.symbol & 63)


@inner
def next_busy_row(held: Record, bars: Records, signals: Signals, as_orders: bool, at_close: int) -> int:
    """The first row from the cursor on which something can happen to the symbol."""
    row: int = held.cursor
    waiting = held.weight != held.acted or held.entering != 0
    if row >= held.stop_row or waiting or (held.units != 0 and (held.trapped or held.until)):
        return row
    busy: int = bars[row].next_rough
    if held.units != 0 and held.max_bars > 0:
        busy = min(busy, max(held.entry_row + int(held.max_bars) - at_close, row))
    unread = row - 1 + at_close
    if as_orders and held.units != 0 and signals.flags[row - 1] & AMEND:
        return row
    if as_orders:
        change = _next_order(signals.flags, unread, min(busy, held.stop_row), held.units)
    elif held.change_row > unread:
        change = held.change_row
    else:
        change = held.change_row = _next_change(signals, unread, held.stop_row, held.signal)
    busy = min(busy, change + 1 - at_close, held.stop_row)
    return _first_in_reach(held, bars, row, busy) if held.units != 0 and has_levels(held) else busy


@inner
def flag_changes(targets: Floats, flags: Flags) -> None:
    """Mark the targets that differ from the one before, since bytes are far quicker to search. NaN equals NaN."""
    bits, changed = targets.view(np.int64), flags[1:]
    later = bits[1:]
    for at in range(len(later)):
        changed[at] = later[at] != bits[at]


@inner
def _next_change(signals: Signals, first: int, stop: int, signal: float) -> int:
    """The first row from `first` on whose target may not be `signal`. NaN is 0."""
    if not len(signals.targets):
        return first + _none_with(signals.flags[first:stop], np.uint8(np.int8(signal)), np.uint8(255))
    target = signals.targets[first]
    if (0.0 if math.isnan(target) else target) != signal:
        return first
    change = first + 1 + _none_with(signals.flags[first + 1 : stop], np.uint8(0), np.uint8(1))
    prefetch(signals.targets, change)
    return change


@inner
def _none_with(flags: Flags, usual: np.uint8, bits: np.uint8) -> int:
    """How many of the first flags agree with `usual` in all of `bits`."""
    count = len(flags) - len(flags) % 8
    words, rest = flags[:count].view(np.uint64), flags[count:]
    for at in range(len(words)):  # eight at a time
        differing = (words[at] ^ (usual * _EACH_BYTE)) & (bits * _EACH_BYTE)
        if differing:
            return 8 * at + int(np.int64(trailing_zeros(differing))) // 8
    for at in range(len(rest)):
        if (rest[at] ^ usual) & bits:
            return count + at
    return len(flags)


@inner
def _next_order(flags: Flags, first: int, stop: int, units: float) -> int:
    heeded = LONG | SHORT
    if units != 0:
        heeded = (SHORT | LEAVE_LONG if units > 0 else LONG | LEAVE_SHORT) | ADD | AMEND
    return first + _none_with(flags[first:stop], np.uint8(0), np.uint8(heeded))


@inner
def _first_in_reach(held: Record, bars: Records, first: int, stop_row: int) -> int:
    stop, _, goal = exit_levels(held)
    if held.trailing_stop > 0:  # a new best price moves the stop
        goal = min(goal, held.best) if held.units > 0 else max(goal, held.best)
    floor, ceiling = (stop, goal) if held.units > 0 else (goal, stop)
    floor, ceiling, ahead = floor + 2 * hair(held), ceiling - 2 * hair(held), bars[first:stop_row]
    for at in range(len(ahead)):
        if (ahead[at].low <= floor) | (ahead[at].high >= ceiling):
            return first + at
    return stop_row
