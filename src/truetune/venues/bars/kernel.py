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
from truetune.venues.bars.exits import take_exits
from truetune.venues.bars.layout import (
    DELISTED,
    DUST,
    END,
    EXPOSURE,
    FUTURE,
    UNITS,
    UNTIL_CLOSE,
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
    fetch_prices,
    funds,
    has_drifted,
    idle_cash,
    pay_carry,
    pay_interest,
    worth_and_gross,
)
from truetune.venues.bars.phases import (
    at_the_close,
    at_the_open,
    bring_up,
    close_after,
    leave_within,
    through_the_bar,
    trade,
    wake_all,
)
from truetune.venues.bars.quiet_bars import mark_quiet_bars
from truetune.venues.bars.waking import flag_changes, next_busy_row, set_alarm, wake_those_due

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
            if not is_alone:
                fetch_prices(tape, period + 1)
            at_stake = account.gross + (terms.max_leverage * opening if account.awake else 0.0)
            may_be_ruined = not opening - ruin > at_stake * now.reach
            bring_up(account, book, tape, period, 0, log)
            if may_be_ruined or is_last or account.drifted:
                wake_all(account, book, tape, period, log)
            if account.awake:
                opening = account.cash + worth_and_gross(lanes[UNITS], tape.opens[period])[0]
                if at_the_open(account, book, tape, period, signals, orders) and opening > ruin:
                    trade(account, book, tape, period, 0, opening, signals, exits, log, orders)
                if orders is None and not (may_be_ruined or is_last or account.drifted):
                    _doze(account, book, tape, signals)
                    if is_alone and not account.awake:  # then the bar is the first of a quiet run
                        busy = mark_quiet_bars(tape, equity, account, book, period, log.interest)
                        if busy > period:
                            period = busy
                            continue
            if terms.earns:
                idle = idle_cash(account, book, tape.opens[period], terms)
                interest = earn(account, idle, now.cash_rate, equity[period])
                account.cash += interest
                if len(log.interest):
                    log.interest[period] = interest

            # 2. See what the bar does to each position, and whether the account survives the worst of it.
            worst = through_the_bar(account, book, tape, period, opening > ruin, signals, exits, orders)
            account.ruined = may_be_ruined and worst <= ruin
            for at in range(account.awake):
                leave_within(account, book.positions[book.awake[at]], tape, period, opening, book, log)

            # 3. Pay for carrying the rest, close what cannot be held any longer, and mark to the close.
            pay_carry(account, lanes, tape, period)
            for at in range(account.awake):
                held = book.positions[book.awake[at]]
                if orders is not None and len(orders.states) and held.row >= 0:
                    ends_now = held.until == UNTIL_CLOSE and tape.bars[held.row].ends_session
                    _ask_the_step(held, held.row, held.units != 0 and not ends_now, signals, orders, step)
                if held.units != 0 and (is_last or held.cursor == held.end_row):
                    close_after(account, held, held.mark, END if is_last else DELISTED, 1.0, opening, book)
            closes = tape.closes[period]
            borrowed = -funds(account, lanes, closes, terms)
            if borrowed > ruin:
                pay_interest(account, lanes, closes, borrowed * now.interest)
            closing, account.gross = account.cash, 0.0
            if account.open_positions:
                closing += worth_and_gross(lanes[UNITS], closes)[0]
                if closing > ruin:
                    per_equity = 1 / closing
                    account.gross = add_exposure(lanes, tape.values[period], per_equity)
                    account.exposure += account.gross * per_equity

            # 4. Trade at the close, and let each symbol sleep for as long as it can.
            if orders is not None and account.awake and closing > ruin and not is_last:
                paid = account.costs
                if at_the_close(account, book, tape, period, signals, orders):
                    trade(account, book, tape, period, 1, closing, signals, exits, log, orders)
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
        if len(signals.targets):
            rows = slice(held.window_row, held.stop_row)
            flag_changes(signals.targets[rows], signals.flags[rows])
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
def _doze(account: Record, book: Book, tape: BarTape, signals: Signals) -> None:
    """Most often nothing more can happen to a symbol once it has traded at the open, so it sleeps at once."""
    count, account.awake = account.awake, 0
    for at in range(count):
        held: Record = book.positions[book.awake[at]]
        row = next_busy_row(held, tape.bars, signals, False, 0) if held.row > held.window_row else held.row
        if row > held.row:
            set_alarm(held, row, tape.bars, book)
        else:
            book.awake[account.awake] = held.symbol
            account.awake += 1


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
