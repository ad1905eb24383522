"""The steps of one period, for the symbols that are awake: its open, the bar itself, and its close."""

import math

import numpy as np

from truetune.core.jit import inner
from truetune.venues.bars.entries import (
    enter,
    enter_within,
    is_filled_within,
    meet_the_open,
    read_amendment,
    read_order,
    size_entry,
)
from truetune.venues.bars.exits import exit_reached, has_levels, is_out_of_time, live_through
from truetune.venues.bars.fills import close_out, side_of, value_at
from truetune.venues.bars.layout import (
    RUIN,
    SESSION,
    TAKE_PROFIT,
    TIME_LIMIT,
    UNTIL_CLOSE,
    UNTIL_OPEN,
    BarTape,
    Book,
    Log,
    OrderTerms,
    Record,
    Signals,
)
from truetune.venues.bars.sizing import (
    add,
    give_out_slots,
    grant,
    is_short_of_room,
    make_room,
    room_and_need,
    trim,
)
from truetune.venues.bars.waking import catch_up, wake_holders


@inner
def bring_up(account: Record, book: Book, tape: BarTape, period: int, first: int, log: Log) -> None:
    for at in range(first, account.awake):
        catch_up(book.positions[book.awake[at]], tape, period, log.held)


@inner
def wake_all(account: Record, book: Book, tape: BarTape, period: int, log: Log) -> None:
    first = account.awake
    wake_holders(account, book, period)
    bring_up(account, book, tape, period, first, log)


@inner
def _read(account: Record, held: Record, bar: Record, share: float, signals: Signals) -> None:
    """Take the target that was decided at the last close."""
    row, signal = held.cursor - 1, 0.0
    if row >= held.first_row:
        signal = signals.targets[row] if len(signals.targets) else float(np.int8(signals.flags[row]))
    if not math.isfinite(signal):
        if math.isinf(signal) and account.infinite_row == 0:
            account.infinite_row = row + 1
        signal = 0.0
    if len(signals.widths):
        if held.units != 0 and held.exit_reason == 0:
            signal = held.signal
        elif signal != 0:
            held.width = signals.widths[row]
    if side_of(signal) != held.blocked:
        held.blocked = 0.0
    if signal != held.signal:
        held.refused = held.change_row = 0
    held.signal = signal
    held.weight = signal * share if bar.member and held.blocked == 0 else 0.0


@inner
def _decide(
    account: Record, held: Record, tape: BarTape, period: int, signals: Signals, orders: OrderTerms | None
) -> None:
    """What the strategy, the clock and the calendar ask of a symbol, at the time of day when orders fill."""
    bar: Record = tape.bars[held.row]
    if held.units != 0 and bar.traded and held.exit_reason == 0 and is_out_of_time(held):
        _set_off(held, bar, TIME_LIMIT)
    as_targets = True
    if orders is not None and orders.as_orders:
        read_order(held, signals.flags, orders, bar, tape.terms[0].at_close)
        as_targets = False
    if as_targets:
        _read(account, held, bar, tape.periods[period].share, signals)
    if (bar.rebalances or account.drifted) and held.units != 0 and held.weight == held.acted:
        held.acted = math.nan


@inner
def _set_off(held: Record, bar: Record, reason: int) -> None:
    if held.units * bar.locked < 0:
        held.trapped = reason
    else:
        held.exit_reason = reason


@inner
def at_the_open(
    account: Record, book: Book, tape: BarTape, period: int, signals: Signals, orders: OrderTerms | None
) -> bool:
    """Say whether any symbol has something to trade there."""
    busy = False
    for at in range(account.awake):
        held: Record = book.positions[book.awake[at]]
        if held.row < 0:
            continue
        bar: Record = tape.bars[held.row]
        if orders is not None and orders.as_orders and held.units != 0:
            read_amendment(held, signals.flags, orders)
        if held.units != 0 and bar.traded:
            reason = held.trapped
            if reason == 0 and has_levels(held):
                reason = exit_reached(held, held.mark, held.mark)[0]
            if reason == 0 and held.until and bar.opens_session:
                reason = SESSION if held.until == UNTIL_OPEN or held.entry_row < held.row else 0
            if reason:
                _set_off(held, bar, reason)
        if orders is None or not tape.terms[0].at_close:
            _decide(account, held, tape, period, signals, orders)
            busy |= held.weight != held.acted or held.entering != 0
        if orders is not None and held.resting:
            meet_the_open(held, orders)
            busy = True
        busy |= held.exit_reason != 0
    return busy


@inner
def at_the_close(
    account: Record, book: Book, tape: BarTape, period: int, signals: Signals, orders: OrderTerms
) -> bool:
    busy, at_close = False, tape.terms[0].at_close
    for at in range(account.awake):
        held: Record = book.positions[book.awake[at]]
        held.exit_reason = 0
        if held.row < 0:
            continue
        bar: Record = tape.bars[held.row]
        if held.resting or bar.traded:  # an order to enter was good for this bar alone
            held.entering, held.resting = 0.0, 0
        held.order = 0.0
        if held.units != 0 and held.until == UNTIL_CLOSE and bar.ends_session and bar.traded:
            _set_off(held, bar, SESSION)
        if at_close and held.cursor < held.end_row:
            _decide(account, held, tape, period, signals, orders)
            busy |= held.weight != held.acted or held.entering != 0
        busy |= held.exit_reason != 0
    return busy


@inner
def trade(
    account: Record,
    book: Book,
    tape: BarTape,
    period: int,
    at_close: int,
    equity: float,
    signals: Signals,
    exits: Record,
    log: Log,
    orders: OrderTerms | None,
) -> None:
    """At the open or the close. Exits and trims free their cash and slots before anything is added."""
    terms: Record = tape.terms[0]
    prices, share = (tape.closes if at_close else tape.opens)[period], tape.periods[period].share
    adds = False
    for at in range(account.awake):
        held: Record = book.positions[book.awake[at]]
        if held.row < 0 or not tape.bars[held.row].traded:
            continue
        locked, is_its_time = tape.bars[held.row].locked, at_close == terms.at_close
        if held.exit_reason and held.until == UNTIL_OPEN and held.entry_row == held.cursor:
            _count_exposure(account, held, held.mark, 0.5, equity)  # it was held overnight, and on no bar
        if held.exit_reason or (held.weight != held.acted and (is_its_time or held.entering != 0)):
            if held.exit_reason and not is_its_time:
                held.weight = 0.0
            trim(account, held, equity, locked, book, log.refused)
        if orders is not None and held.entering != 0 and not (at_close and held.resting):
            size_entry(account, held, orders, equity, share, locked, log.refused)
        adds |= held.order != 0
    if not adds:
        return
    if account.open_positions + account.awake > terms.max_positions < len(book.positions):
        give_out_slots(account, book, terms.max_positions, log.refused)
    room, needed = room_and_need(account, book, prices, terms)
    makes_room = terms.keeps_weights and not (orders is not None and orders.as_orders)
    if terms.has_futures or (makes_room and is_short_of_room(room, needed)):
        first = account.awake
        wake_all(account, book, tape, period, log)
        for at in range(first, account.awake if at_close else first):
            _pass_the_bar(book.positions[book.awake[at]], tape, period, log)
        room, needed = room_and_need(account, book, prices, terms)
        if makes_room and is_short_of_room(room, needed):
            make_room(account, book, tape.bars, equity, needed - room)
            room, needed = room_and_need(account, book, prices, terms)
    for at in range(account.awake):
        held = book.positions[book.awake[at]]
        if held.order == 0:
            continue
        held.order = grant(account, held, room, needed, log.refused)
        if orders is not None and held.entering != 0 and held.weight == held.acted:
            if held.order != 0 and not held.resting:
                enter(account, held, signals.flags, orders, exits, share, book)
        else:
            add(account, held, held.order, book)
            held.order = 0.0


@inner
def through_the_bar(
    account: Record,
    book: Book,
    tape: BarTape,
    period: int,
    is_solvent: bool,
    signals: Signals,
    exits: Record,
    orders: OrderTerms | None,
) -> float:
    """Note the exits that the bar reaches. Returns the cash plus the worst that those awake were worth."""
    worth = 0.0
    for at in range(account.awake):
        held: Record = book.positions[book.awake[at]]
        held.exit_price, held.exit_reason = held.mark, 0
        if held.row < 0 or not is_solvent:
            worth += held.units * held.mark
            continue
        bar: Record = tape.bars[held.row]
        if orders is not None and held.order != 0:
            close, share = tape.closes[period, held.symbol], tape.periods[period].share
            is_unknown = tape.terms[0].last_is_unknown and period == len(tape.periods) - 1
            if not is_unknown and is_filled_within(held, orders, bar, close):
                worst = enter_within(account, held, signals.flags, orders, exits, share, bar, close, book)
                worth += held.units * worst
                continue
        if held.units != 0:
            worth += held.units * live_through(account, held, bar, held.mark, bar.low, bar.high)
    cash: float = account.cash
    return cash + worth


@inner
def _pass_the_bar(held: Record, tape: BarTape, period: int, log: Log) -> None:
    if held.row >= 0:
        if held.units != 0 and len(log.held):
            log.held[held.row] = held.signal
        held.cursor += 1
        held.mark = held.price = tape.closes[period, held.symbol]
        held.slip = held.slippage


@inner
def leave_within(
    account: Record, held: Record, tape: BarTape, period: int, opening: float, book: Book, log: Log
) -> None:
    """Bring a symbol to its close, or to the exit that came before."""
    _pass_the_bar(held, tape, period, log)
    if held.units != 0 and (held.exit_reason or account.ruined):
        price = held.exit_price
        if account.ruined and held.exit_reason == TAKE_PROFIT:
            price = tape.bars[held.row].low if held.units > 0 else tape.bars[held.row].high
        # An exit inside a bar held half of it.
        close_after(account, held, price, RUIN if account.ruined else held.exit_reason, 0.5, opening, book)


@inner
def _count_exposure(account: Record, held: Record, price: float, lived: float, equity: float) -> None:
    if equity > 0:
        share = lived * held.units * value_at(held, price) / equity
        held.exposure += share
        account.exposure += abs(share)


@inner
def close_after(
    account: Record, held: Record, price: float, reason: int, lived: float, opening: float, book: Book
) -> None:
    _count_exposure(account, held, price, lived, opening)
    close_out(account, held, price, reason, book)
