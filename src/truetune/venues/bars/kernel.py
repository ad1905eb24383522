"""The bar simulator: target positions in, equity out, for a batch of trials.

Each period goes through the same steps: mark to the open, exit and trim, add within the cash and slots
on offer, then live through the bar. Every backtest, search trial and twin runs this one source.
"""

import math

from truetune.core.arrays import Floats, Ints
from truetune.core.jit import inner, kernel
from truetune.venues.bars.fills import (
    carry,
    charge,
    close_out,
    cost_per_unit,
    earn,
    exit_reached,
    fill,
    follow,
    has_exits,
    short_proceeds,
    side_of,
    whole_lots,
)
from truetune.venues.bars.layout import (
    BELOW_ONE_LOT,
    DELISTED,
    DUST,
    END,
    LOCKED,
    NO_CASH,
    NO_SLOT,
    RUIN,
    SIGNAL,
    TAKE_PROFIT,
    TIME_LIMIT,
    BarTape,
    Log,
    Record,
    Records,
)
from truetune.venues.bars.quiet_bars import skip_quiet_bars

_SMALLEST_FILL = 0.01  # of an order; when cash allows less, the order waits
_NOTABLY_REDUCED = 0.9


@kernel
def simulate(
    tape: BarTape,
    targets: Floats,
    exits: Records,
    equity: Floats,
    accounts: Records,
    book: Records,
    log: Log,
    several: int | None,
) -> None:
    """Fill `equity` and `accounts`, a row a trial. `targets[trial, row]` is decided at that row's close.

    `several` is the number of symbols, or None for one: Numba then compiles a copy without the loops over them.
    """
    count = 1 if several is None else several
    terms: Record = tape.terms[0]
    for trial in range(len(targets)):
        account: Record = accounts[trial]
        account.cash = equity[trial, 0] = terms.cash
        for symbol in range(count):
            held: Record = book[symbol]
            held.symbol, held.cursor = symbol, tape.symbols[symbol].window_row
            held.units = held.signal = held.weight = held.acted = held.blocked = 0.0
            held.mark = held.order = held.exposure = held.width = 0.0
            held.refused = 0
        _run(tape, targets[trial], exits[trial], equity[trial], account, book, count, log)
        for symbol in range(count):
            account.twin_return += book[symbol].exposure * tape.symbols[symbol].drift
        account.exposure /= tape.stop - tape.start


@inner
def _run(
    tape: BarTape,
    target: Floats,
    exits: Record,
    equity: Floats,
    account: Record,
    book: Records,
    count: int,
    log: Log,
) -> None:
    bars, terms = tape.bars, tape.terms[0]
    period, ruin = tape.start, DUST * terms.cash
    while period < tape.stop:
        # 1. Mark to the open, and read the signals decided at the last close.
        worth, busy, at = 0.0, False, tape.periods[period].first_bar
        for symbol in range(count):
            held: Record = book[symbol]
            listing: Record = tape.symbols[symbol]
            held.row = -1
            if at < len(bars) and bars[at].period == period and bars[at].symbol == symbol:
                held.row, held.at = held.cursor, at
                at += 1
                signal = target[held.row - 1] if held.row > listing.first_row else 0.0
                busy |= _open(account, held, tape, signal, tape.periods[period].share, exits)
            worth += held.units * held.mark
        opening = account.cash + worth

        # 2. Exits and trims free their cash and slots before anything is added.
        if busy and opening > ruin:
            for symbol in range(count):
                held = book[symbol]
                if held.row >= 0 and bars[held.at].traded and (held.exit_reason or held.weight != held.acted):
                    _trim(account, held, opening, tape, period, log)
            _add(account, book, count, tape.symbols, period, terms, log)
        if terms.cash_rate != 0:
            _earn_interest(account, book, count, terms.cash_rate, equity[period - tape.start], period, log)

        # 3. See what the bar does to each position, and whether the account survives the worst of it.
        worst = account.cash
        for symbol in range(count):
            held = book[symbol]
            if held.units != 0:
                held.exit_price, held.exit_reason = held.mark, 0
                if held.row >= 0 and opening > ruin:
                    worst += held.units * _worst_price(account, held, bars[held.at], exits)
                else:
                    worst += held.units * held.mark
        account.ruined = worst <= ruin

        # 4. Close what must close, pay for carrying the rest, and mark it to the close.
        worth = 0.0
        for symbol in range(count):
            held = book[symbol]
            if held.row >= 0:
                held.cursor += 1
            if held.units != 0:
                _settle(account, held, tape, period, opening, log)
                worth += held.units * held.mark
        if account.cash < -ruin and worth != 0:
            _pay_interest(account, book, count, -account.cash * tape.periods[period].interest)
        closing, gross = account.cash + worth, 0.0
        for symbol in range(count):
            held = book[symbol]
            if held.row >= 0 and held.units != 0 and closing > ruin:
                share = held.units * held.mark / closing
                held.exposure += share
                gross += abs(share)
        account.exposure += gross
        equity[period - tape.start + 1] = closing
        period += 1
        if account.ruined:
            equity[period - tape.start + 1 :] = closing
            return
        if count == 1:
            period = skip_quiet_bars(tape, target, exits, equity, account, book[0], period, log)


@inner
def _open(account: Record, held: Record, tape: BarTape, signal: float, share: float, exits: Record) -> bool:
    """Bring one symbol to its bar's open; say whether it has something to trade there."""
    bar: Record = tape.bars[held.at]
    held.mark = bar.open
    if not math.isfinite(signal):
        if math.isinf(signal) and account.infinite_row == 0:
            account.infinite_row = held.row
        signal = 0.0
    held.exit_reason = 0
    if held.units != 0 and bar.traded and has_exits(held, exits):
        held.exit_reason = held.trapped or exit_reached(held, exits, bar.open, bar.open)[0]
        if held.exit_reason == 0 and 0 < exits.max_bars <= held.row - held.entry_row:
            held.exit_reason = TIME_LIMIT
        if held.units * bar.locked < 0:
            held.trapped, held.exit_reason = held.exit_reason, 0
    if len(tape.widths):
        if held.units != 0 and held.exit_reason == 0:
            signal = held.signal
        elif signal != 0:
            held.width = tape.widths[held.row - 1]
    if side_of(signal) != held.blocked:
        held.blocked = 0.0
    if signal != held.signal:
        held.refused = 0
    held.signal = signal
    held.weight = signal * share if bar.member and held.blocked == 0 else 0.0
    return bool(held.exit_reason != 0 or held.weight != held.acted)


@inner
def _trim(account: Record, held: Record, opening: float, tape: BarTape, period: int, log: Log) -> None:
    """Do the part of a symbol's trading that lowers its position, and leave the rest as `held.order`."""
    terms, lot = tape.terms[0], tape.symbols[held.symbol].lot
    if held.exit_reason:
        close_out(account, held, held.mark, held.exit_reason, period, terms, log.turnover, log.trades)
        if side_of(held.signal) == held.blocked:
            held.weight = 0.0
        else:
            held.blocked = 0.0
    wanted = 0.0
    if held.weight != 0 and held.mark > 0:
        # Sized so that the position is this share of the equity left after paying for it.
        outlay = held.mark + abs(held.weight) * cost_per_unit(held.mark, side_of(held.weight), terms)
        wanted = whole_lots(held.weight * opening / outlay, lot)
    if (wanted - held.units) * tape.bars[held.at].locked > 0:
        _refuse(account, held, LOCKED, log.refused)
        return
    if held.units != 0 and side_of(wanted) != side_of(held.units):
        close_out(account, held, held.mark, SIGNAL, period, terms, log.turnover, log.trades)
    if abs(wanted) < abs(held.units):
        fill(account, held, wanted - held.units, held.mark, period, terms, log.turnover)
    elif wanted != held.units:
        held.order = wanted - held.units
        return
    if wanted == 0 and held.weight != 0:
        _refuse(account, held, BELOW_ONE_LOT, log.refused)
    else:
        held.acted = held.weight


@inner
def _add(
    account: Record, book: Records, count: int, symbols: Records, period: int, terms: Record, log: Log
) -> None:
    """Fill the orders that raise positions. Short of cash they all shrink alike, whatever their order."""
    newcomers = 0
    for symbol in range(count):
        newcomers += book[symbol].order != 0 and book[symbol].units == 0
    for _ in range(account.open_positions + newcomers - terms.max_positions):
        # Slots go to the largest targets, then to the symbols first in the alphabet.
        weakest = -1
        for symbol in range(count):
            held: Record = book[symbol]
            waiting = held.order != 0 and held.units == 0
            if waiting and (weakest < 0 or abs(held.signal) <= abs(book[weakest].signal)):
                weakest = symbol
        book[weakest].order = 0.0
        _refuse(account, book[weakest], NO_SLOT, log.refused)

    room, needed = terms.max_leverage * account.cash, 0.0
    for symbol in range(count):
        held = book[symbol]
        room += (terms.max_leverage * held.units - abs(held.units)) * held.mark
        if held.order != 0:
            cost = cost_per_unit(held.mark, side_of(held.order), terms)
            needed += abs(held.order) * (held.mark + terms.max_leverage * cost)
    if needed == 0:
        return
    granted = 1.0 if needed <= room * (1 + 1e-12) else room / needed
    for symbol in range(count):
        held = book[symbol]
        if held.order != 0:
            change = (
                whole_lots(held.order * granted, symbols[symbol].lot) if granted >= _SMALLEST_FILL else 0.0
            )
            if change != 0:
                account.reduced_orders += abs(held.units + change) < _NOTABLY_REDUCED * abs(
                    held.units + held.order
                )
                fill(account, held, change, held.mark, period, terms, log.turnover)
            if held.units == 0:
                _refuse(account, held, NO_CASH, log.refused)
            else:
                held.acted = held.weight
            held.order = 0.0


@inner
def _refuse(account: Record, held: Record, why: int, refused: Ints) -> None:
    """An order that is turned down is tried again at each open, but counted once."""
    if held.refused != why:
        held.refused = why
        account.rejected_orders += 1
        if len(refused):
            refused[held.row] = why


@inner
def _worst_price(account: Record, held: Record, bar: Record, exits: Record) -> float:
    """The worst price that the position meets in this bar. Notes the exit, if the bar reaches one."""
    worst: float = bar.low if held.units > 0 else bar.high
    if bar.traded and has_exits(held, exits) and held.units * bar.locked >= 0:
        follow(held, bar.open, bar.open)
        held.exit_reason, level, ambiguous = exit_reached(held, exits, bar.low, bar.high)
        account.ambiguous_bars += ambiguous
        if held.exit_reason == TAKE_PROFIT:
            held.exit_price = level
            return worst
        if held.exit_reason:
            worst = min(level, bar.open) if held.units > 0 else max(level, bar.open)
    held.exit_price = worst
    return worst


@inner
def _settle(account: Record, held: Record, tape: BarTape, period: int, opening: float, log: Log) -> None:
    """End the period for an open position."""
    reason, price, lived = held.exit_reason, held.exit_price, 0.5  # an exit inside a bar held half of it
    if held.row >= 0 and len(log.held):
        log.held[held.row] = held.signal
    if account.ruined:
        if reason == TAKE_PROFIT:
            price = tape.bars[held.at].low if held.units > 0 else tape.bars[held.at].high
        reason = RUIN
    elif reason == 0:
        if held.row >= 0:
            bar: Record = tape.bars[held.at]
            follow(held, bar.low, bar.high)
            held.mark = bar.close
            if bar.long_carry != 0 or held.units < 0:
                charge(account, held, carry(held.units, bar))
        price, lived = held.mark, 1.0
        if period == tape.stop - 1:
            reason, held.last_units = END, held.units
        elif held.cursor == tape.symbols[held.symbol].end_row:
            reason = DELISTED
    if reason:
        if opening > 0:
            share = lived * held.units * price / opening
            held.exposure += share
            account.exposure += abs(share)
        close_out(account, held, price, reason, period, tape.terms[0], log.turnover, log.trades)


@inner
def _earn_interest(
    account: Record, book: Records, count: int, rate: float, capital: float, period: int, log: Log
) -> None:
    """On the cash that the open's trades have left idle."""
    idle = account.cash
    for symbol in range(count):
        idle -= short_proceeds(book[symbol])
    interest = earn(account, idle, rate, capital)
    account.cash += interest
    if len(log.interest):
        log.interest[period] = interest


@inner
def _pay_interest(account: Record, book: Records, count: int, interest: float) -> None:
    """Charge the interest on borrowed cash to the open trades by their size, so that they sum to the P&L."""
    gross = 0.0
    for symbol in range(count):
        gross += abs(book[symbol].units) * book[symbol].mark
    for symbol in range(count):
        held: Record = book[symbol]
        if held.units != 0:
            charge(account, held, interest * abs(held.units) * held.mark / gross)
