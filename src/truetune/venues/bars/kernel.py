"""The bar simulator: targets or orders in, equity out, for a batch of trials.

Each period goes through the same steps: trade at the open, live through the bar, pay for what is held, and
trade at the close. Only the symbols that are awake take them; the rest are marked together. Every backtest,
search trial and twin runs this one source.

With `orders` None, Numba compiles a copy that lacks all that only orders and closing fills need.
"""

import math
from collections.abc import Callable

from truetune.core.arrays import Floats
from truetune.core.jit import inner, kernel
from truetune.venues.bars.entries import (
    enter,
    enter_within,
    is_filled_within,
    meet_the_open,
    read_amendment,
    read_order,
    size_entry,
)
from truetune.venues.bars.exits import exit_reached, has_levels, is_out_of_time, live_through, take_exits
from truetune.venues.bars.fills import close_out, side_of, value_at
from truetune.venues.bars.layout import (
    DELISTED,
    DUST,
    END,
    EXPOSURE,
    FUTURE,
    RUIN,
    SESSION,
    TAKE_PROFIT,
    TIME_LIMIT,
    UNITS,
    UNTIL_CLOSE,
    UNTIL_OPEN,
    BarTape,
    Book,
    Flags,
    Log,
    OrderTerms,
    Record,
    Records,
    Signals,
)
from truetune.venues.bars.marking import (
    add_exposure,
    earn,
    funds,
    has_drifted,
    idle_cash,
    pay_carry,
    pay_interest,
    worth_and_gross,
)
from truetune.venues.bars.quiet_bars import mark_quiet_bars
from truetune.venues.bars.sizing import (
    add,
    give_out_slots,
    grant,
    is_short_of_room,
    make_room,
    room_and_need,
    trim,
)
from truetune.venues.bars.waking import catch_up, next_busy_row, set_alarm, wake_holders, wake_those_due

# Given the columns, a state, the arguments, a row, and the position's size, entry price and bars: a target
# or an order's flags, and then the order's numbers.
Step = Callable[[Floats, Floats, Floats, int, float, float, int], tuple[float, ...]]


@kernel
def simulate(
    tape: BarTape,
    symbols: Records,
    targets: Floats,
    flags: Flags,
    widths: Floats,
    all_exits: Records,
    equities: Floats,
    accounts: Records,
    book: Book,
    log: Log,
    orders: OrderTerms | None,
    step: Step,
) -> None:
    """Fill `equities` and `accounts`. These, `targets`, `flags` and `all_exits` have a row a trial."""
    terms: Record = tape.terms[0]
    ruin, lanes, is_alone = DUST * terms.cash, book.lanes, len(symbols) == 1
    may_doze = is_alone and orders is None
    # The steps stand here, and not in a function of their own, because each level is compiled over again.
    for trial in range(len(accounts)):
        account: Record = accounts[trial]
        signals, exits, equity = (
            Signals(targets[trial], flags[trial], widths),
            all_exits[trial],
            equities[trial],
        )
        period, account.cash, equity[0] = 0, terms.cash, terms.cash
        _open_book(book, symbols, exits, tape.bars, signals, orders, step)
        while period < len(tape.periods):
            # 1. Wake the symbols that something can happen to, and trade at the open.
            now: Record = tape.periods[period]
            is_last, opening = period == len(tape.periods) - 1, equity[period]
            wake_those_due(account, book, period)
            at_stake = account.gross + (terms.max_leverage * opening if account.awake else 0.0)
            may_be_ruined = not opening - ruin > at_stake * now.reach
            _bring_up(account, book, tape, period, 0, log)
            if may_be_ruined or is_last or account.drifted:
                _wake_all(account, book, tape, period, log)
            if account.awake:
                opening = account.cash + worth_and_gross(lanes[UNITS], tape.opens[period])[0]
                if _at_the_open(account, book, tape, period, signals, orders) and opening > ruin:
                    _trade(account, book, tape, period, 0, opening, signals, exits, log, orders)
                if may_doze and period > 0 and opening > ruin and not account.drifted:
                    # Most often nothing more happens in the bar, which is then the first of a quiet run.
                    held: Record = book.positions[0]
                    held.wake_row = _next_row(held, tape, signals, orders)
                    busy = mark_quiet_bars(tape, equity, account, book, period, log.interest)
                    if busy > period:
                        set_alarm(held, held.wake_row, tape.bars, book)
                        period = busy
                        continue
            if terms.earns:
                idle = idle_cash(account, book, tape.opens[period], terms)
                interest = earn(account, idle, now.cash_rate, equity[period])
                account.cash += interest
                if len(log.interest):
                    log.interest[period] = interest

            # 2. See what the bar does to each position, and whether the account survives the worst of it.
            worst = _through_the_bar(account, book, tape, period, opening > ruin, signals, exits, orders)
            account.ruined = may_be_ruined and worst <= ruin
            for at in range(account.awake):
                _leave_within(account, book.positions[book.awake[at]], tape, period, opening, book, log)

            # 3. Pay for carrying the rest, close what cannot be held any longer, and mark to the close.
            pay_carry(account, lanes, tape, period)
            for at in range(account.awake):
                held = book.positions[book.awake[at]]
                if orders is not None and len(orders.states) and held.row >= 0:
                    ends_now = held.until == UNTIL_CLOSE and tape.bars[held.row].ends_session
                    _ask_the_step(held, held.row, held.units != 0 and not ends_now, signals, orders, step)
                if held.units != 0 and (is_last or held.cursor == held.end_row):
                    _close_after(account, held, held.mark, END if is_last else DELISTED, 1.0, opening, book)
            closes = tape.closes[period]
            borrowed = -funds(account, lanes, closes, terms)
            if borrowed > ruin:
                pay_interest(account, lanes, closes, borrowed * now.interest)
            closing, account.gross = account.cash, 0.0
            if account.open_positions:
                closing += worth_and_gross(lanes[UNITS], closes)[0]
                if closing > ruin:
                    account.gross = add_exposure(lanes, tape.values[period], closing)
                    account.exposure += account.gross / closing

            # 4. Trade at the close, and let each symbol sleep for as long as it can.
            if orders is not None and account.awake and closing > ruin and not is_last:
                paid = account.costs
                if _at_the_close(account, book, tape, period, signals, orders):
                    _trade(account, book, tape, period, 1, closing, signals, exits, log, orders)
                    closing -= account.costs - paid
                    account.gross = max(account.gross, terms.max_leverage * closing)
            for at in range(account.awake):
                held = book.positions[book.awake[at]]
                if orders is not None and terms.at_close and not held.resting:
                    held.entering = 0.0
                set_alarm(held, _next_row(held, tape, signals, orders), tape.bars, book)
            account.drifted = terms.band > 0 and has_drifted(lanes, tape.values[period], closing, terms.band)
            period += 1
            equity[period] = closing
            if account.ruined:
                equity[period:], book.due[:] = closing, 0
                break
            if is_alone:
                period = mark_quiet_bars(tape, equity, account, book, period, log.interest)
        _close_book(book, account, len(tape.periods))


@inner
def _open_book(
    book: Book,
    symbols: Records,
    exits: Record,
    bars: Records,
    signals: Signals,
    orders: OrderTerms | None,
    step: Step,
) -> None:
    book.lanes[:] = 0.0
    for symbol in range(len(symbols)):
        book.positions[symbol] = symbols[symbol]
        held: Record = book.positions[symbol]
        take_exits(held, exits)
        book.lanes[FUTURE, symbol] = held.is_future
        set_alarm(held, held.window_row, bars, book)
        if orders is not None and len(orders.states):
            for row in range(held.first_row, held.window_row):
                _ask_the_step(held, row, False, signals, orders, step)


@inner
def _close_book(book: Book, account: Record, periods: int) -> None:
    for symbol in range(len(book.positions)):
        held: Record = book.positions[symbol]
        held.exposure += book.lanes[EXPOSURE, symbol]
        account.twin_return += held.exposure * held.drift
    account.exposure /= periods
    account.holding_period = account.holding_period / account.trades if account.trades else math.nan


@inner
def _bring_up(account: Record, book: Book, tape: BarTape, period: int, first: int, log: Log) -> None:
    for at in range(first, account.awake):
        catch_up(book.positions[book.awake[at]], tape, period, log.held)


@inner
def _wake_all(account: Record, book: Book, tape: BarTape, period: int, log: Log) -> None:
    first = account.awake
    wake_holders(account, book, period)
    _bring_up(account, book, tape, period, first, log)


@inner
def _next_row(held: Record, tape: BarTape, signals: Signals, orders: OrderTerms | None) -> int:
    if orders is None:
        return next_busy_row(held, tape.bars, signals, False, 0)
    if len(orders.states):
        return int(held.cursor)
    return next_busy_row(held, tape.bars, signals, orders.as_orders, tape.terms[0].at_close)


@inner
def _ask_the_step(
    held: Record, row: int, holds: bool, signals: Signals, orders: OrderTerms, step: Step
) -> None:
    size, entry, bars = 0.0, math.nan, 0
    if holds:
        size, entry, bars = held.signal, held.entry, held.cursor - held.entry_row
        if len(orders.scales):
            entry = (entry - orders.scales[row, 1]) / orders.scales[row, 0]
    answer = step(orders.columns, orders.states[held.symbol], orders.arguments, row, size, entry, bars)
    if len(orders.pinned) and orders.pinned[row]:
        return
    if not orders.as_orders:
        signals.targets[row] = answer[0]
        return
    signals.flags[row] = answer[0]
    for which in range(len(orders.numbers) if answer[0] else 0):
        orders.numbers[which][row] = answer[which + 1]


@inner
def _read(account: Record, held: Record, bar: Record, share: float, signals: Signals) -> None:
    """Take the target that was decided at the last close."""
    row, signal = held.cursor - 1, 0.0
    if row >= held.first_row:
        signal = float(signals.flags[row]) if len(signals.flags) else signals.targets[row]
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
def _at_the_open(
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
def _at_the_close(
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
def _trade(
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
        _wake_all(account, book, tape, period, log)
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
def _through_the_bar(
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
def _leave_within(
    account: Record, held: Record, tape: BarTape, period: int, opening: float, book: Book, log: Log
) -> None:
    """Bring a symbol to its close, or to the exit that came before."""
    _pass_the_bar(held, tape, period, log)
    if held.units != 0 and (held.exit_reason or account.ruined):
        price = held.exit_price
        if account.ruined and held.exit_reason == TAKE_PROFIT:
            price = tape.bars[held.row].low if held.units > 0 else tape.bars[held.row].high
        # An exit inside a bar held half of it.
        _close_after(account, held, price, RUIN if account.ruined else held.exit_reason, 0.5, opening, book)


@inner
def _count_exposure(account: Record, held: Record, price: float, lived: float, equity: float) -> None:
    if equity > 0:
        share = lived * held.units * value_at(held, price) / equity
        held.exposure += share
        account.exposure += abs(share)


@inner
def _close_after(
    account: Record, held: Record, price: float, reason: int, lived: float, opening: float, book: Book
) -> None:
    _count_exposure(account, held, price, lived, opening)
    close_out(account, held, price, reason, book)
