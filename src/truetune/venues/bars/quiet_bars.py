"""The simulator's short cut for one symbol: passing over the bars on which nothing can happen.

Most bars are such. This only finds how far that holds and marks the account to each close; anything that
could trade is left to the simulator's steps.
"""

import math

from truetune.core.arrays import Floats
from truetune.core.jit import inner, vectorised
from truetune.venues.bars.fills import ROUNDING, carry, charge, earn, exit_levels, has_exits, short_proceeds
from truetune.venues.bars.layout import DUST, BarTape, Log, Record, Records

_CHUNK = 16  # signals compared at once


@inner
def skip_quiet_bars(
    tape: BarTape,
    target: Floats,
    exits: Record,
    equity: Floats,
    account: Record,
    held: Record,
    row: int,
    log: Log,
) -> int:
    """Move on from `row`, and return the first row on which something can happen."""
    units, ruin = held.units, DUST * tape.terms[0].cash
    borrowing = account.cash < -ruin and units != 0
    waiting = held.weight != held.acted or (held.trapped and units != 0)
    if row >= tape.stop - 1 or waiting or borrowing or not tape.bars[row - 1].member:
        return row
    count = min(tape.stop - 1 - row, tape.bars[row].calm)
    if units != 0 and exits.max_bars > 0:
        count = min(count, max(held.entry_row + int(exits.max_bars) - row, 0))
    signals, curve = target[row - 1 : row - 1 + count], equity[row - tape.start + 1 :]
    carries, cash = tape.carries[0] if units > 0 else tape.carries[1], account.cash
    if units != 0 and (carries or units < 0 or has_exits(held, exits)):
        count = _watch(tape.bars[row:], signals, curve, exits, account, held, ruin)
    else:
        count = _unchanged(signals, held.signal)
        curve[:count] = cash
    if tape.terms[0].cash_rate != 0:
        _add_interest(curve[:count], cash, tape, row, account, held, log.interest)
    if units != 0:
        exposure = _add_holding(curve[:count], tape.closes[row:], units)
        held.exposure += exposure
        account.exposure += abs(exposure)
        if len(log.held):
            log.held[row : row + count] = held.signal
    held.cursor += count
    held.mark = tape.closes[row + count - 1]
    return row + count


@inner
def _unchanged(signals: Floats, signal: float) -> int:
    """How many of the first signals are `signal`. NaN is 0."""
    count = 0
    while count + _CHUNK <= len(signals):
        chunk, same = signals[count:], 0
        for at in range(_CHUNK):
            same += chunk[at] == signal
        if same < _CHUNK:
            break
        count += _CHUNK
    rest = signals[count:]
    for at in range(len(rest)):
        if rest[at] != signal and not (signal == 0 and math.isnan(rest[at])):
            return count + at
    return len(signals)


@inner
def _watch(
    bars: Records, signals: Floats, cash: Floats, exits: Record, account: Record, held: Record, ruin: float
) -> int:
    """How many bars pass with the same signal and no exit or ruin in reach. Writes the cash after each."""
    stop, _, goal = exit_levels(held, exits)
    units, signal, left, paid = held.units, held.signal, account.cash, 0.0
    if exits.trailing_stop > 0:  # a new best price moves the stop
        goal = min(goal, held.best) if units > 0 else max(goal, held.best)
    floor, ceiling = (stop, goal) if units > 0 else (goal, stop)
    floor, ceiling = floor + 2 * ROUNDING * abs(held.entry), ceiling - 2 * ROUNDING * abs(held.entry)
    count = len(signals)
    for at in range(len(signals)):
        bar: Record = bars[at]
        due = carry(units, bar)
        in_reach = (bar.low <= floor) | (bar.high >= ceiling) | (left - paid + units * bar.high <= ruin)
        if (signals[at] != signal) | in_reach | (left - paid - due < -ruin):
            count = at
            break
        paid += due
        cash[at] = left - paid
    charge(account, held, paid)
    return count


@inner
def _add_interest(
    curve: Floats, cash: float, tape: BarTape, row: int, account: Record, held: Record, log: Floats
) -> None:
    """Add what it has earned to the cash after each bar. `cash` is that before the first."""
    rate, proceeds, earned = tape.terms[0].cash_rate, short_proceeds(held), 0.0
    for at in range(len(curve)):
        interest = earn(account, cash - proceeds, rate, cash + held.units * tape.closes[row + at - 1])
        earned += interest
        cash = curve[at] = curve[at] + earned
        if len(log):
            log[row + at] = interest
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
