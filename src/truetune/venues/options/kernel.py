"""One symbol's options, day by day. What is decided at a close fills at the next close.

The index and the chains are known only at the close. A fill at the open would be priced at yesterday's
volatility, which makes options cheap after every gap. Prices come from `modelled` or from `chains.prices`.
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
from truetune.venues.options.chains.prices import choose_listed, price_listed
from truetune.venues.options.layout import Record, Records
from truetune.venues.options.modelled import choose_modelled, price_modelled
from truetune.venues.options.pricing import black, trading_days

_NUMBERS = types.float64[::1]
EXIT = types.boolean(_NUMBERS, _NUMBERS)  # the fields of an OpenTrade, and the parameters
Exit = Callable[[Floats, Floats], bool]
Quotes = tuple[Records, Records]  # a chain's listings and their quotes


@inner
def _price_stock(terms: Record, trade: Record, legs: Records, spot: float, date: int) -> None:
    """With the dividends that it has earned."""
    for leg in legs:
        if leg.is_stock:
            leg.mid, leg.slope = spot + trade.spot * terms.dividend * (date - trade.date) / 365.25, 1.0


@inner
def _reprice(day: Record, terms: Record, chain: Quotes, trade: Record, legs: Records) -> bool:
    """Whether the prices are ones that can be traded at."""
    _price_stock(terms, trade, legs, day.spot * trade.basis, day.date)
    if terms.has_chain:
        trade.is_quoted = price_listed(day, terms, trade, legs, chain[0], chain[1])
        return bool(trade.is_quoted)
    price_modelled(day, terms, trade, legs)
    return True


@inner
def _settle(terms: Record, trade: Record, legs: Records, spot: float) -> None:
    for leg in legs:
        leg.mid, leg.slope, _ = black(leg.side, spot, leg.strike, 0.0)
    _price_stock(terms, trade, legs, spot, trade.expiry)


@inner
def _concession(terms: Record, leg: Record) -> float:
    """How far from the mid a share is traded. `slippage` is a share of a premium, so stock pays none."""
    return float(leg.half + terms.half_spread + (0.0 if leg.is_stock else leg.mid * terms.slippage))


@inner
def _toll(terms: Record, leg: Record) -> float:
    """What trading one share costs: that, the fee and the commission."""
    return float(_concession(terms, leg) + leg.mid * terms.fee + terms.per_contract / terms.multiplier)


@inner
def _payoff(legs: Records, spot: float) -> float:
    total = 0.0
    for leg in legs:
        total += leg.quantity * max(leg.side * (spot - leg.strike), 0.0)
    return total


@inner
def _open(day: Record, terms: Record, chain: Quotes, trade: Record, legs: Records, days: int) -> bool:
    """Fill every leg, or none."""
    trade.basis, trade.spot, trade.date = day.quoted / day.spot, day.quoted, day.date
    if not terms.has_chain:
        choose_modelled(day, terms, trade, legs, days)
    elif not choose_listed(day, trade, legs, days, chain[0], chain[1]):
        return False
    _reprice(day, terms, chain, trade, legs)
    trade.value = trade.costs = trade.traded_in = trade.delta = trade.net_premium = 0.0
    for at in range(len(legs)):
        leg = legs[at]
        if leg.quantity < 0 and leg.mid <= _concession(terms, leg):
            return False  # it has no bid
        for other in legs[:at]:
            if other.strike == leg.strike and other.side == leg.side and other.quantity * leg.quantity < 0:
                return False  # the strikes are too far apart for this spread
        value, toll = leg.quantity * leg.mid, abs(leg.quantity) * _toll(terms, leg)
        trade.value += value
        trade.costs += toll
        trade.delta += leg.quantity * leg.slope
        trade.traded_in += abs(value)
        trade.net_premium += 0.0 if leg.is_stock else value + toll
    # A sold call has no worst case, so the price is taken to end anywhere from nothing to double.
    least, furthest = _payoff(legs, 0.0), day.quoted
    for leg in legs:
        least, furthest = min(least, _payoff(legs, leg.strike)), max(furthest, leg.strike)
    trade.premium = trade.value + trade.costs
    trade.net_premium = abs(trade.net_premium or trade.premium)
    trade.at_risk = trade.premium - min(least, _payoff(legs, 2 * furthest))
    if not trade.at_risk > 1e-6 * day.quoted:
        return False
    contracts = terms.stake / (trade.at_risk * terms.multiplier)
    trade.contracts = math.floor(contracts / terms.lot + 1e-9) * terms.lot if terms.lot else contracts
    trade.best_gain, trade.proxy = -math.inf, day.proxy
    return bool(trade.contracts > 0)


@inner
def _mark(terms: Record, trade: Record, legs: Records) -> float:
    """Sum the legs at their latest prices. Returns what it would cost to close them."""
    trade.value = trade.delta = trade.traded_out = toll = 0.0
    for leg in legs:
        trade.value += leg.quantity * leg.mid
        trade.delta += leg.quantity * leg.slope
        trade.traded_out += abs(leg.quantity) * leg.mid
        own = _toll(terms, leg)
        if trade.reason == layout.EXPIRY and not leg.is_stock:  # only an exercised leg costs its commission
            own = terms.per_contract / terms.multiplier if leg.mid > ROUNDING * leg.strike else 0.0
        # A bought leg can always be abandoned.
        toll += abs(leg.quantity) * (min(own, leg.mid) if leg.quantity > 0 else own)
    return toll


@inner
def _expire(before: Record, day: Record, terms: Record, trade: Record, legs: Records, tally: Record) -> None:
    """After a holiday, at the close before it. If the data only lacks the day, that would hand a seller the time
    value for nothing. So legs that were still quoted, or that had more than a day left, keep their last prices.
    """
    trade.reason = layout.EXPIRY
    unseen = trading_days(trade.expiry, terms.week) - trading_days(before.date, terms.week)
    if day.date == trade.expiry:
        _settle(terms, trade, legs, day.spot * trade.basis)
    elif trade.is_quoted or unseen > 1:
        tally.holes += 1
    else:
        _settle(terms, trade, legs, before.spot * trade.basis)


@inner
def _carry(
    before: Record, day: Record, terms: Record, chain: Quotes, trade: Record, legs: Records, tally: Record
) -> tuple[float, bool]:
    """Bring an open trade to this close. Returns what it would cost to leave, and whether it can be left."""
    trade.proxy |= day.proxy
    can_leave = day.tradable != 0
    if day.date >= trade.expiry:
        _expire(before, day, terms, trade, legs, tally)
    elif terms.has_chain or not math.isnan(day.level):
        is_firm = _reprice(day, terms, chain, trade, legs)
        can_leave &= is_firm
        tally.marks += 1
        tally.estimates += not is_firm
        tally.waits += trade.reason > 0 and not is_firm
    else:  # with no volatility it keeps its last price
        return trade.costs, can_leave
    return _mark(terms, trade, legs), can_leave


@inner
def _show(seen: Floats, day: Record, entry: Record, trade: Record, bars_held: int, watch: float) -> None:
    """Fill in the fields of an OpenTrade."""
    profit = trade.value - trade.premium
    trade.best_gain = max(trade.best_gain, profit / trade.net_premium)
    seen[0], seen[1], seen[2] = profit / trade.net_premium, trade.best_gain, profit / trade.at_risk
    seen[3], seen[4], seen[5] = trade.expiry - day.date, bars_held, day.spot / entry.spot - 1
    seen[6], seen[7], seen[8], seen[9] = trade.delta, day.iv, entry.iv, watch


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


@inner
def _keep(legs: Records, out: Records) -> None:
    for at in range(len(legs)):
        out[at] = legs[at]


@kernel
def never(seen: Floats, params: Floats) -> bool:
    return False


@kernel
def _simulate(
    exit: Exit,
    params: Floats,
    days: Records,
    listings: Records,
    quotes: Records,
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
    filled: Records,
) -> None:
    """`choice` is each bar's order or -1. An order is its first leg, its last and its days; it has a row of
    `leave` and of `watch` in `series`. With room for one trade only, none is kept. `spent` gains the premium
    that is paid out over each period, and `filled` each trade's legs as they were at its entry and its exit.
    """
    terms, tally, chain = all_terms[0], tallies[0], (listings, quotes)
    kept, holding, legs, trade = 0, False, all_legs[:0], trades[0]
    for row in range(terms.first, terms.stop):
        day, last = days[row], row + 1 == terms.stop
        if holding:
            before, shares = trade.value, trade.contracts * terms.multiplier
            tally.exposure += trade.delta * days[row - 1].spot * trade.basis * shares
            for period in range(days[row - 1].period + 1, day.period + 1):
                spent[period] += max(trade.premium, 0.0) * shares
            toll, can_leave = _carry(days[row - 1], day, terms, chain, trade, legs, tally)
            if last and not (trade.reason == layout.EXPIRY or (trade.reason and can_leave)):
                trade.reason = layout.END if day.period == terms.last_period else layout.DELISTED
            if trade.reason >= layout.EXPIRY or (trade.reason and can_leave):
                trade.exit, holding = row, False
                _close(terms, trade, toll, tally)
                _keep(legs, filled[kept, 1])
                kept += len(trades) > 1
            pnl[day.period] += (trade.value - before) * shares
        elif row and choice[row - 1] >= 0 and day.tradable and day.member:
            trade, order = trades[kept], orders[choice[row - 1]]
            legs = all_legs[order[0] : order[1]]
            holding = _open(day, terms, chain, trade, legs, order[2])
            tally.unfilled += not holding
            if holding:
                trade.order, trade.entry, trade.reason = choice[row - 1], row, 0
                pnl[day.period] -= trade.costs * trade.contracts * terms.multiplier
                _keep(legs, filled[kept, 0])
                if last:
                    toll = _mark(terms, trade, legs)
                    trade.exit, trade.reason, holding = row, layout.END, False
                    _close(terms, trade, toll, tally)
                    pnl[day.period] -= toll * trade.contracts * terms.multiplier
        if holding and not trade.reason:
            _show(seen, day, days[trade.entry], trade, row - trade.entry, series[trade.order, 1, row])
            trade.reason = _reason_to_leave(terms, seen)
            if not trade.reason and (series[trade.order, 0, row] or not day.member or exit(seen, params)):
                trade.reason = layout.SIGNAL


@cache
def compiled_simulator() -> Callable[..., None]:
    """The kernel for any exit. Typed as a function pointer, the exit stays out of the kernel's disk cache."""

    def records(kind: np.dtype[Any]) -> Any:
        return numba.from_dtype(kind)[::1]

    dispatcher: Any = _simulate
    market = map(records, (layout.DAY, layout.LISTING, layout.QUOTE, layout.TERMS))
    asked = types.int64[::1], types.int64[:, ::1], records(layout.LEG), types.float64[:, :, ::1]
    kept = records(layout.TALLY), records(layout.TRADE), numba.from_dtype(layout.LEG)[:, :, ::1]
    entry: Callable[..., None] = dispatcher.compile(
        (types.FunctionType(EXIT), _NUMBERS, *market, *asked, _NUMBERS, _NUMBERS, _NUMBERS, *kept)
    )
    return entry
