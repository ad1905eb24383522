"""Laying one window of the bars out as the simulator reads it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Bools, Floats, Ints, Times
from truetune.core.clock import DAY, YEAR, Window
from truetune.core.costs import CostModel
from truetune.core.jit import kernel
from truetune.venues.bars import layout
from truetune.venues.bars.data import BarData
from truetune.venues.bars.fills import value_at
from truetune.venues.bars.flat_bars import limit_locks
from truetune.venues.bars.history import FUNDING_COLUMN, History
from truetune.venues.bars.layout import BarTape, Record, Records
from truetune.venues.bars.resampling import period_starts
from truetune.venues.bars.settings import Account

_VECTOR = 16  # tables of a multiple of this many columns leave no remainder for a slower loop
_MARGIN = 1.1  # on the most that a bar can take from a holding, for the costs of trading in it
_NO_POINTS = np.empty((0, 2))


class Policy(NamedTuple):
    """How targets turn into positions."""

    account: Account
    costs: CostModel
    equal_slots: bool
    sleeves: int


def lay_out(data: BarData, window: Window, policy: Policy, with_shorts: bool) -> tuple[BarTape, Records]:
    """The tape, and each symbol's position before any trading."""
    account, count = policy.account, len(data.histories)
    parts = [slice(*own.searchsorted((window.start, window.stop)).tolist()) for own in data.periods]
    costs = [policy.costs.of(history.symbol) for history in data.histories]
    symbols, periods = _symbols(data, parts, account, costs), _periods(data, window, policy)
    shape = len(window), count if count < 12 else -(-count // _VECTOR) * _VECTOR
    has_futures = bool(symbols["is_future"].any())
    opens, closes = np.zeros(shape), np.zeros(shape)
    values = np.zeros(shape) if has_futures or _has_gaps(data, parts, window) else closes
    funded = any(FUNDING_COLUMN in history.extras for history in data.histories)
    borrows = with_shorts and any(each.borrow_rate for each in costs)
    band = account.rebalance if isinstance(account.rebalance, float) else 0.0
    terms = (
        *(account.cash, account.max_leverage, band, _slots(policy, count), account.fill == "close"),
        *(bool(account.cash_rate), has_futures, not policy.equal_slots or bool(account.rebalance), False),
    )
    tape = BarTape(
        np.empty(data.offsets[-1], layout.BAR),
        periods,
        np.array([terms], layout.TERMS),
        opens,
        closes,
        closes.reshape(-1),
        values,
        np.zeros((2 if funded else int(borrows), *shape)),
        np.concatenate([_points(history) for history in data.histories]) if has_futures else _NO_POINTS,
    )
    for number, (history, part) in enumerate(zip(data.histories, parts, strict=True)):
        if part.stop > part.start:
            own = data.periods[number][part] - window.start
            _write_symbol(tape, symbols, number, history, part, own, account)
            if len(tape.carry_rates):
                _write_carry(
                    tape.carry_rates[:, :, number], history, part, own, costs[number], data.bar_length
                )
    return tape, symbols


def _slots(policy: Policy, count: int) -> int:
    return min((policy.account.max_positions or count) * policy.sleeves, count)


def _points(history: History) -> Floats:
    return np.zeros((len(history.time), 2)) if history.points is None else history.points


def _symbols(data: BarData, parts: list[slice], account: Account, costs: list[CostModel]) -> Records:
    symbols, firsts = np.zeros(len(parts), layout.POSITION), data.offsets[:-1]
    multipliers = [account.multiplier_of(history.symbol) for history in data.histories]
    symbols["symbol"], symbols["woken"] = np.arange(len(parts)), -1
    symbols["first_row"], symbols["end_row"] = firsts, data.offsets[1:]
    symbols["window_row"] = symbols["cursor"] = firsts + [part.start for part in parts]
    symbols["stop_row"] = firsts + [part.stop for part in parts]
    symbols["is_future"] = [each is not None for each in multipliers]
    symbols["lot"] = [account.lot_of(history.symbol) for history in data.histories]
    for name in ("fee", "slippage", "per_unit", "min_fee"):
        symbols[name] = [getattr(each, name) for each in costs]
    symbols["per_unit"] /= [each or 1.0 for each in multipliers]
    return symbols


def _periods(data: BarData, window: Window, policy: Policy) -> Records:
    periods, count = np.zeros(len(window), layout.PERIOD), len(data.histories)
    periods["share"] = 1 / policy.sleeves
    if policy.equal_slots and count > 1:
        periods["share"] = 1 / np.clip(_listed(data)[window.periods], 1, _slots(policy, count))
    rate, times = policy.account.cash_rate or 0.0, data.times[window.periods]
    rates = data.cash_rates.at(times) if data.cash_rates else rate if isinstance(rate, float) else 0.0
    periods["cash_rate"] = (1 + rates) ** (1 / data.periods_per_year) - 1
    # Borrowing for less than cash earns would make leverage an edge.
    periods["interest"] = np.maximum(policy.costs.borrow_rate, rates) * _years(
        data.times, window.periods, data.bar_length
    )
    return periods


def _listed(data: BarData) -> Ints:
    """How many symbols are members in each period. Between its bars a symbol stays as it was."""
    changes = np.zeros(len(data.times) + 1, np.int64)
    for history, own in zip(data.histories, data.periods, strict=True):
        if len(own):
            member = history.member
            changes[own[0]] += member[0]
            changes[own[-1] + 1] -= member[-1]
            if not member.all():
                changes[own[1:]] += np.subtract(member[1:], member[:-1], dtype=np.int64)
    return np.cumsum(changes)[:-1]


def _has_gaps(data: BarData, parts: list[slice], window: Window) -> bool:
    """Whether a symbol can be held through a period in which it has no bar."""
    return any(
        (window.stop if part.stop < len(own) else own[part.stop - 1] + 1) - own[part.start]
        > part.stop - part.start
        for own, part in zip(data.periods, parts, strict=True)
        if part.stop > part.start
    )


def _years(times: Times, part: slice, bar_length: int) -> Floats:
    """The calendar time since the close before each, weekends included."""
    before = times[part.start - 1] if part.start else times[0] - bar_length
    years: Floats = np.diff(times[part], prepend=before) / YEAR
    return years


def _write_carry(
    rates: Floats, history: History, part: slice, periods: Ints, costs: CostModel, bar_length: int
) -> None:
    funding = history.extras[FUNDING_COLUMN][part] if FUNDING_COLUMN in history.extras else 0.0
    borrowing = costs.borrow_rate if history.points is None else 0.0
    rates[0, periods] = borrowing * _years(history.time, part, bar_length) - funding
    rates[1:, periods] = funding


def _write_symbol(
    tape: BarTape,
    symbols: Records,
    number: int,
    history: History,
    part: slice,
    periods: Ints,
    account: Account,
) -> None:
    prices = np.array([getattr(history, name)[part] for name in ("open", "high", "low", "close")])
    sessions, earlier = history.sessions, max(part.start - 1, 0)
    following = sessions.clock[part.stop] if part.stop < len(history.time) else sessions.next_clock
    before = sessions.clock[earlier] - (0 if part.start else DAY)
    clock = np.concatenate([[before], sessions.clock[part], [following]])
    marks = np.zeros((3, len(periods)), bool)
    marks[0], marks[1] = history.traded[part], history.member[part]
    if isinstance(account.rebalance, str):
        marks[2] = np.diff(period_starts(clock[:-1], account.rebalance, sessions.week_starts_on_sunday)) > 0
    may_be_locked = history.points is None and (prices[1] == prices[2]).any()
    locks = limit_locks(history)[part] if may_be_locked else np.zeros(len(periods), np.int8)
    last = history.close[earlier] if part.start else history.open[0]
    last_value = last if history.points is None else history.value_at(history.close)[earlier]
    _write(tape, symbols, number, prices, marks, locks, clock, periods, float(last), float(last_value))


@kernel
def _write(
    tape: BarTape,
    symbols: Records,
    number: int,
    prices: Floats,
    marks: Bools,
    locks: NDArray[np.int8],
    clock: Times,
    periods: Ints,
    last: float,
    last_value: float,
) -> None:
    """`clock` has one more time at each end. `last` is the close before the first bar."""
    held: Record = symbols[number]
    first, count = held.window_row, len(periods)
    held.first_period, held.has_gaps = periods[0], periods[-1] - periods[0] >= count
    for at in range(count):
        open_, high, low, close, period = (
            prices[0, at],
            prices[1, at],
            prices[2, at],
            prices[3, at],
            periods[at],
        )
        bar: Record = tape.bars[first + at]
        bar.high, bar.low, bar.period, bar.locked = high, low, period, locks[at]
        bar.traded, bar.member, bar.rebalances = marks[0, at], marks[1, at], marks[2, at]
        day = clock[at + 1] // DAY
        bar.opens_session, bar.ends_session = clock[at] // DAY < day, day < clock[at + 2] // DAY
        if held.is_future:
            held.shift, held.floor = tape.points[first + at, 0], tape.points[first + at, 1]
        value, least = value_at(held, close), min(last_value, value_at(held, low), value_at(held, high))
        tape.opens[period, number], tape.values[period, number] = open_, value
        tape.closes[period, number] = close
        following = periods[at + 1] if at + 1 < count else len(tape.periods)
        for closed in range(period + 1, following):
            tape.opens[closed, number] = tape.closes[closed, number] = close
        reach = _MARGIN * (max(high, last) - min(low, last)) / least if least > 0 else math.inf
        if at and periods[at - 1] < period - 1:  # the account's last gross value has left this one out
            reach = math.inf
        tape.periods[period].reach = max(tape.periods[period].reach, reach)
        held.drift += (close - last) / last_value / count if last_value > 0 else 0.0
        last, last_value = close, value
    rough = held.end_row - 1
    for at in range(count - 1, -1, -1):
        resized = at and tape.periods[periods[at]].share != tape.periods[periods[at - 1]].share
        if resized or marks[2, at] or (at and marks[1, at] != marks[1, at - 1]):
            rough = first + at
        tape.bars[first + at].next_rough = rough
