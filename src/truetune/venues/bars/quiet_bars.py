"""The simulator's short cut for one symbol: marking a whole run of bars on which it sleeps."""

from truetune.core.arrays import Floats
from truetune.core.jit import inner, vectorised
from truetune.venues.bars.layout import CARRIED, DUST, EXPOSURE, BarTape, Book, Record
from truetune.venues.bars.marking import charge, earn, short_proceeds

_VECTOR = 16


@inner
def mark_quiet_bars(
    tape: BarTape, equity: Floats, account: Record, book: Book, period: int, log: Floats
) -> int:
    """Move on from `period`, and return the first one that needs the simulator's steps."""
    held: Record = book.positions[0]
    terms: Record = tape.terms[0]
    units, cash, ruin = held.units, account.cash, DUST * terms.cash
    count: int = min(held.wake_row, held.stop_row - 1) - held.window_row - period
    if count <= 0 or (units != 0 and (cash < -ruin or held.is_future or terms.band > 0)):
        return period
    curve, closes = equity[period + 1 :], tape.first_closes
    pays_carry = units < 0 or (units > 0 and len(tape.carry_rates) > 1)
    if pays_carry:
        count = _pay_carry(tape, period, curve[:count], account, book, ruin)
    elif terms.earns or units == 0:
        curve[: _rounded_up(count)] = cash
    if terms.earns:
        _add_interest(curve[:count], cash, equity[period], tape, period, account, held, log)
    if units != 0:
        if pays_carry or terms.earns:
            exposure = _add_holding(curve[:count], closes[period:], units)
        else:
            exposure = _write_holding(curve[: _rounded_up(count)], closes[period:], units, cash, count)
        book.lanes[EXPOSURE, 0] += exposure
        account.exposure += abs(exposure)
    if count:
        account.gross = abs(units) * closes[period + count - 1]
    return period + count


@inner
def _rounded_up(count: int) -> int:
    """Whole vectors leave no remainder for a slower loop. The bars past `count` are written again in their turn."""
    return (count + _VECTOR - 1) & -_VECTOR


@inner
def _pay_carry(tape: BarTape, period: int, cash: Floats, account: Record, book: Book, ruin: float) -> int:
    """How many bars pass with no ruin or loan in reach. Writes the cash after each."""
    held: Record = book.positions[0]
    units, left, paid, count = held.units, account.cash, 0.0, len(cash)
    bars, table = tape.bars[held.window_row + period :], int(units > 0)
    has_rates = len(tape.carry_rates) > table
    for at in range(len(cash)):
        rate = tape.carry_rates[table, period + at, 0] if has_rates else 0.0
        due = abs(units) * tape.closes[period + at, 0] * rate
        if (left - paid + units * bars[at].high <= ruin) | (left - paid - due < -ruin):
            count = at
            break
        paid += due
        cash[at] = left - paid
    charge(account, paid)
    book.lanes[CARRIED, 0] += paid
    return count


@inner
def _add_interest(
    curve: Floats,
    cash: float,
    capital: float,
    tape: BarTape,
    period: int,
    account: Record,
    held: Record,
    log: Floats,
) -> None:
    """Add what it has earned to the cash after each bar. `cash` and `capital` are those before the first."""
    proceeds, earned = short_proceeds(held), 0.0
    for at in range(len(curve)):
        interest = earn(account, cash - proceeds, tape.periods[period + at].cash_rate, capital)
        earned += interest
        cash = curve[at] = curve[at] + earned
        capital = cash + held.units * tape.closes[period + at, 0]
        if len(log):
            log[period + at] = interest
    account.cash += earned


@vectorised
def _add_holding(curve: Floats, closes: Floats, units: float) -> float:
    """Turn cash into equity. Returns the holding's share of it, summed over the bars."""
    exposure = 0.0
    for at in range(len(curve)):
        value = units * closes[at]
        curve[at] += value
        exposure += value / curve[at]
    return exposure


@vectorised
def _write_holding(curve: Floats, closes: Floats, units: float, cash: float, count: int) -> float:
    """The same in one pass, where the cash stands still. Only the first `count` bars are summed."""
    exposure = 0.0
    for at in range(len(curve)):
        value = units * closes[at]
        curve[at] = cash + value
        exposure += (value if at < count else 0.0) / (cash + value if at < count else 1.0)
    return exposure
