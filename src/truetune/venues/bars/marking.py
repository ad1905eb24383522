"""The arithmetic of a period that touches every holding: their worth, their carry and the interest on cash."""

from truetune.core.arrays import Floats
from truetune.core.jit import inner, prefetch, vectorised
from truetune.venues.bars.layout import AIM, CARRIED, EXPOSURE, FUTURE, UNITS, BarTape, Book, Record

_LINE = 8  # prices that fill a line of the processor's cache


@inner
def fetch_prices(tape: BarTape, period: int) -> None:
    """Ahead of their use. The tables of a large universe are too long to stay in the cache between trials."""
    width = tape.closes.shape[1]
    for at in range(period * width, (period + 1) * width, _LINE):
        prefetch(tape.opens, at)
        prefetch(tape.closes, at)
        prefetch(tape.values, at)
        if len(tape.carry_rates):
            prefetch(tape.carry_rates, at)


@vectorised
def worth_and_gross(units: Floats, prices: Floats) -> tuple[float, float]:
    worth = gross = 0.0
    for symbol in range(len(units)):
        value = units[symbol] * prices[symbol]
        worth += value
        gross += abs(value)
    return worth, gross


@vectorised
def add_exposure(lanes: Floats, values: Floats, per_equity: float) -> float:
    """Add each holding's share of the equity to its sum. Returns their gross value."""
    units, exposure, gross = lanes[UNITS], lanes[EXPOSURE], 0.0
    for symbol in range(len(units)):
        value = units[symbol] * values[symbol]
        exposure[symbol] += value * per_equity
        gross += abs(value)
    return gross


@inner
def has_drifted(lanes: Floats, values: Floats, equity: float, band: float) -> bool:
    drifted = False
    for symbol in range(len(values)):
        value = lanes[UNITS, symbol] * values[symbol]
        drifted |= (value != 0) & (abs(value - lanes[AIM, symbol] * equity) > band * equity)
    return drifted


@vectorised
def _carry(lanes: Floats, values: Floats, rates: Floats, side: float) -> float:
    units, carried, total = lanes[UNITS], lanes[CARRIED], 0.0
    for symbol in range(len(units)):
        held = side * units[symbol]
        due = (held if held > 0 else 0.0) * values[symbol] * rates[symbol]
        carried[symbol] += due
        total += due
    return total


@inner
def charge(account: Record, amount: float) -> None:
    account.cash -= amount
    account.costs += amount


@inner
def pay_carry(account: Record, lanes: Floats, tape: BarTape, period: int) -> None:
    """Funding and borrowing, for what is held through the close."""
    rates = tape.carry_rates
    if account.shorts and len(rates):
        charge(account, _carry(lanes, tape.values[period], rates[0, period], -1.0))
    if len(rates) > 1:
        charge(account, _carry(lanes, tape.values[period], rates[1, period], 1.0))


@inner
def funds(account: Record, lanes: Floats, prices: Floats, terms: Record) -> float:
    """The cash as a broker would show it. Ours has paid for futures in full, and nobody does."""
    cash: float = account.cash
    if terms.has_futures:
        for symbol in range(len(prices)):
            cash += lanes[FUTURE, symbol] * lanes[UNITS, symbol] * prices[symbol]
    return cash


@inner
def pay_interest(account: Record, lanes: Floats, prices: Floats, interest: float) -> None:
    """Charge the interest on borrowed cash to the open trades by their size, so that they sum to the P&L."""
    gross = worth_and_gross(lanes[UNITS], prices)[1]
    if gross > 0:
        for symbol in range(len(prices)):
            lanes[CARRIED, symbol] += interest * abs(lanes[UNITS, symbol] * prices[symbol]) / gross
        charge(account, interest)


@inner
def short_proceeds(held: Record) -> float:
    """They are the lender's collateral, and earn nothing."""
    proceeds: float = -held.units * held.entry if held.units < 0 and not held.is_future else 0.0
    return proceeds


@inner
def earn(account: Record, idle: float, rate: float, capital: float) -> float:
    """A period's interest on `idle` cash, for the caller to add. The twin earns the same, so it is no edge."""
    interest = rate * max(idle, 0.0)
    account.interest += interest
    account.twin_return += interest / capital
    return interest


@inner
def idle_cash(account: Record, book: Book, prices: Floats, terms: Record) -> float:
    idle = funds(account, book.lanes, prices, terms)
    if account.shorts:
        for symbol in range(len(book.positions)):
            idle -= short_proceeds(book.positions[symbol])
    return idle
