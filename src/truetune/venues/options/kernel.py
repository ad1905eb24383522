"""One symbol's options, day by day. What is decided at a close fills at the next close.

The index is known only at the close. A fill at the open would be priced at yesterday's volatility, which
makes options cheap after every gap.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types

from truetune.core.arrays import Floats, Ints
from truetune.core.jit import inner, kernel
from truetune.venues.bars.fills import ROUNDING
from truetune.venues.options import layout
from truetune.venues.options.layout import Record, Records
from truetune.venues.options.pricing import black
from truetune.venues.options.surface import INDEX_YEARS, carried, smile, wings_at

_NUMBERS = types.float64[::1]
EXIT = types.boolean(_NUMBERS, _NUMBERS)  # the fields of an OpenTrade, and the parameters
Exit = Callable[[Floats, Floats], bool]
# The spot less its dividends, the discount, the spread at the money, and the smile's wings.
Quote = tuple[float, float, float, float]


@inner
def _clock(date: int, week: int) -> int:
    """Days of trading since a Monday. Over a weekend prices hardly move, so options must not decay."""
    return (date + 3) // 7 * week + min((date + 3) % 7, week - 1)


@inner
def _quote(day: Record, terms: Record, trade: Record) -> Quote:
    years = (_clock(trade.expiry, terms.week) - _clock(day.date, terms.week)) * 7 / (365.25 * terms.week)
    share = carried(years, terms.reversion) / carried(INDEX_YEARS, terms.reversion)
    spread = math.exp(day.usual + (day.level - day.usual) * share) * math.sqrt(years)
    spot = day.spot * trade.basis * math.exp(-terms.dividend * years)
    return spot, math.exp(-day.rate * years), spread, wings_at(years, terms.wings)


@inner
def _price(quote: Quote, terms: Record, side: float, strike: float) -> tuple[float, float]:
    """The mid price and the delta."""
    spot, discount, spread, wings = quote
    if spread > 0 and spot > 0 and wings > 0:
        spread *= smile(math.log(strike * discount / spot) / spread, terms.skew, wings)
    price, delta, _ = black(side, spot, strike * discount, spread)
    return price, delta


@inner
def _strike(quote: Quote, terms: Record, leg: Record, step: float) -> float:
    """The listed strike nearest to the leg's delta. A call's delta falls as its strike rises."""
    wanted = leg.delta if leg.side > 0 else 1 - leg.delta
    reach = math.exp(min(10 * quote[2], 10.0))
    low, high = max(int(quote[0] / reach / step) - 1, 0), int(quote[0] * reach / step) + 2  # never chosen
    above, below = math.inf, math.inf
    while high - low > 1:
        middle = (low + high) // 2
        excess = _price(quote, terms, 1.0, middle * step)[1] - wanted
        if excess > 0:
            low, above = middle, excess
        else:
            high, below = middle, -excess
    return step * (low if above < below else high)


@inner
def _toll(terms: Record, mid: float) -> float:
    """What trading one share costs: half the spread, the fee and the commission."""
    return float(
        mid * (terms.slippage + terms.fee) + terms.half_spread + terms.per_contract / terms.multiplier
    )


@inner
def _payoff(legs: Records, spot: float) -> float:
    total = 0.0
    for leg in legs:
        total += leg.quantity * max(leg.side * (spot - leg.strike), 0.0)
    return total


@inner
def _open(day: Record, terms: Record, trade: Record, legs: Records, days: int) -> bool:
    """Fill every leg, or none."""
    trade.basis, trade.expiry = day.quoted / day.spot, day.date + days + (1 - day.date - days) % 7
    step = terms.step or (0.5 if day.quoted < 50 else 1.0 if day.quoted < 1000 else 5.0)
    quote = _quote(day, terms, trade)
    trade.value = trade.costs = trade.traded_in = trade.delta = 0.0
    for at in range(len(legs)):
        leg = legs[at]
        leg.strike = _strike(quote, terms, leg, step)
        mid, delta = _price(quote, terms, leg.side, leg.strike)
        if leg.quantity < 0 and mid * (1 - terms.slippage) <= terms.half_spread:
            return False  # it has no bid
        for other in legs[:at]:
            if other.strike == leg.strike and other.side == leg.side and other.quantity * leg.quantity < 0:
                return False  # the strikes are too far apart for this spread
        trade.value += leg.quantity * mid
        trade.delta += leg.quantity * delta
        trade.costs += abs(leg.quantity) * _toll(terms, mid)
        trade.traded_in += abs(leg.quantity) * mid
    # A sold call has no worst case, so the price is taken to end anywhere from nothing to double.
    least, furthest = _payoff(legs, 0.0), day.quoted
    for leg in legs:
        least, furthest = min(least, _payoff(legs, leg.strike)), max(furthest, leg.strike)
    trade.premium = trade.value + trade.costs
    trade.at_risk = trade.premium - min(least, _payoff(legs, 2 * furthest))
    if not trade.at_risk > 1e-6 * day.quoted:
        return False
    contracts = terms.stake / (trade.at_risk * terms.multiplier)
    trade.contracts = math.floor(contracts / terms.lot + 1e-9) * terms.lot if terms.lot else contracts
    trade.best_gain, trade.proxy = -math.inf, day.proxy
    return bool(trade.contracts > 0)


@inner
def _mark(quote: Quote, terms: Record, trade: Record, legs: Records) -> float:
    """Reprice the legs. Returns what it would cost to close them."""
    trade.value = trade.delta = trade.traded_out = toll = 0.0
    for leg in legs:
        mid, delta = _price(quote, terms, leg.side, leg.strike)
        trade.value += leg.quantity * mid
        trade.delta += leg.quantity * delta
        trade.traded_out += abs(leg.quantity) * mid
        # At expiry only an exercised leg costs its commission. A bought leg can always be abandoned.
        exercised = mid > ROUNDING * leg.strike
        own = _toll(terms, mid) if quote[2] > 0 else exercised * terms.per_contract / terms.multiplier
        toll += abs(leg.quantity) * (min(own, mid) if leg.quantity > 0 else own)
    return toll


@inner
def _reason_to_leave(terms: Record, seen: Floats) -> int:
    gain, days_left, bars_held = seen[0], seen[3], seen[4]
    if terms.stop_loss and gain <= ROUNDING - terms.stop_loss:
        return layout.STOP_LOSS
    if terms.take_profit and gain >= terms.take_profit - ROUNDING:
        return layout.TAKE_PROFIT
    if days_left <= terms.exit_days:
        return layout.EXIT_DAYS
    return layout.MAX_BARS if 0 < terms.max_bars <= bars_held + 1 else 0


@inner
def _close(terms: Record, trade: Record, toll: float, tally: Record) -> None:
    shares = trade.contracts * terms.multiplier
    trade.value -= toll
    trade.pnl = (trade.value - trade.premium) * shares
    trade.costs, trade.at_risk = (trade.costs + toll) * shares, trade.at_risk * shares
    tally.worst_case = min(tally.worst_case, trade.pnl) if tally.trades else trade.pnl
    tally.trades += 1
    tally.wins += trade.pnl > 0
    tally.costs += trade.costs
    tally.summed_returns += trade.pnl / trade.at_risk
    tally.proxy_trades += trade.proxy


@kernel
def never(seen: Floats, params: Floats) -> bool:
    return False


@kernel
def _simulate(
    exit: Exit,
    params: Floats,
    days: Records,
    all_terms: Records,
    choice: Ints,
    orders: Ints,
    all_legs: Records,
    series: Floats,
    seen: Floats,
    pnl: Floats,
    spent: Floats,
    tallies: Records,
    trades: Records,
    strikes: Floats,
) -> None:
    """`choice` is each bar's order or -1. An order is its first leg, its last and its days; it has a row of
    `leave` and of `watch` in `series`. With room for one trade only, none is kept. `spent` gains the premium
    that is paid out over each period.
    """
    terms, tally = all_terms[0], tallies[0]
    kept, holding, legs, trade = 0, False, all_legs[:0], trades[0]
    for row in range(terms.first, terms.stop):
        day, last = days[row], row + 1 == terms.stop
        if holding:
            before, shares = trade.value, trade.contracts * terms.multiplier
            tally.exposure += trade.delta * days[row - 1].spot * trade.basis * shares
            for period in range(days[row - 1].period + 1, day.period + 1):
                spent[period] += max(trade.premium, 0.0) * shares
            if day.date >= trade.expiry:  # after a holiday, at the close before it
                final = days[row - (day.date > trade.expiry)].spot * trade.basis
                toll, trade.reason = _mark((final, 1.0, 0.0, 0.0), terms, trade, legs), layout.EXPIRY
            elif math.isnan(day.level):  # no volatility: it keeps its last price
                toll = trade.costs
            else:
                toll = _mark(_quote(day, terms, trade), terms, trade, legs)
            trade.proxy |= day.proxy
            if last and not (trade.reason == layout.EXPIRY or (trade.reason and day.tradable)):
                trade.reason = layout.END if day.period == terms.last_period else layout.DELISTED
            if trade.reason >= layout.EXPIRY or (trade.reason and day.tradable):
                trade.exit, holding = row, False
                _close(terms, trade, toll, tally)
                kept += len(trades) > 1
            pnl[day.period] += (trade.value - before) * shares
        elif row and choice[row - 1] >= 0 and day.tradable and day.member:
            trade, order = trades[kept], orders[choice[row - 1]]
            legs = all_legs[order[0] : order[1]]
            holding = _open(day, terms, trade, legs, order[2])
            tally.unfilled += not holding
            if holding:
                trade.order, trade.entry, trade.reason = choice[row - 1], row, 0
                pnl[day.period] -= trade.costs * trade.contracts * terms.multiplier
                for at in range(len(legs)):
                    strikes[kept, at] = legs[at].strike
                if last:
                    toll = _mark(_quote(day, terms, trade), terms, trade, legs)
                    trade.exit, trade.reason, holding = row, layout.END, False
                    _close(terms, trade, toll, tally)
                    pnl[day.period] -= toll * trade.contracts * terms.multiplier
        if holding and not trade.reason:
            entry, profit = days[trade.entry], trade.value - trade.premium
            trade.best_gain = max(trade.best_gain, profit / abs(trade.premium))
            seen[0], seen[1], seen[2] = profit / abs(trade.premium), trade.best_gain, profit / trade.at_risk
            seen[3], seen[4], seen[5] = trade.expiry - day.date, row - trade.entry, day.spot / entry.spot - 1
            seen[6], seen[7], seen[8], seen[9] = trade.delta, day.iv, entry.iv, series[trade.order, 1, row]
            trade.reason = _reason_to_leave(terms, seen)
            if not trade.reason and (series[trade.order, 0, row] or not day.member or exit(seen, params)):
                trade.reason = layout.SIGNAL


@cache
def compiled_simulator() -> Callable[..., None]:
    """The kernel for any exit. Typed as a function pointer, the exit stays out of the kernel's disk cache."""

    def records(kind: np.dtype[Any]) -> Any:
        return numba.from_dtype(kind)[::1]

    dispatcher: Any = _simulate
    entry: Callable[..., None] = dispatcher.compile(
        (
            *(types.FunctionType(EXIT), _NUMBERS, records(layout.DAY), records(layout.TERMS)),
            *(types.int64[::1], types.int64[:, ::1], records(layout.LEG), types.float64[:, :, ::1]),
            *(
                _NUMBERS,
                _NUMBERS,
                _NUMBERS,
                records(layout.TALLY),
                records(layout.TRADE),
                types.float64[:, ::1],
            ),
        )
    )
    return entry
