"""The simulator's prices from real quotes."""

import math

from truetune.core.jit import inner, kernel
from truetune.venues.options.layout import Record, Records
from truetune.venues.options.pricing import black, trading_days

FURTHEST_DELTA = 0.25  # from the one that is asked for; beyond it the contract is another trade
_SAME = 1e-9


@inner
def _rows(listing: Record, side: float) -> tuple[int, int]:
    return (listing.first_call, listing.stop) if side > 0 else (listing.first_put, listing.first_call)


@kernel
def choose_listed(
    day: Record, trade: Record, legs: Records, days: int, listings: Records, quotes: Records
) -> bool:
    """Set the expiry and the strikes that are nearest to those asked for. Of two expiries as near, the later."""
    chosen, least = -1, math.inf
    for at in range(day.first_listing, day.stop_listing):
        away = abs(listings[at].expiry - day.date - days)
        if listings[at].expiry > day.date and away <= least:
            chosen, least = at, away
    if chosen < 0:
        return False
    trade.expiry = listings[chosen].expiry
    for leg in legs:
        if not leg.is_stock:
            first, stop = _rows(listings[chosen], leg.side)
            least = math.inf
            for quote in quotes[first:stop]:
                if abs(quote.delta - leg.delta) < least:
                    least, leg.strike, leg.root = abs(quote.delta - leg.delta), quote.strike, quote.root
            if least > FURTHEST_DELTA:
                return False
    return True


@inner
def _around(quotes: Records, rows: tuple[int, int], strike: float) -> tuple[int, int]:
    """The quotes on either side of `strike`: the same one twice where it is listed, and -1 beyond the ends."""
    low, high = rows[0], rows[1] - 1
    if high < low or not quotes[low].strike * (1 - _SAME) <= strike <= quotes[high].strike * (1 + _SAME):
        return -1, -1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if quotes[middle].strike <= strike else (low, middle)
    if quotes[low].strike >= strike * (1 - _SAME):
        return low, low
    return (high, high) if quotes[high].strike <= strike * (1 + _SAME) else (low, high)


@inner
def _paid(terms: Record, quote: Record) -> float:
    """With no bid, nobody would meet an order halfway."""
    return float(quote.half * (terms.spread_paid if quote.mid > quote.half else 1.0))


@kernel
def price_listed(
    day: Record, terms: Record, trade: Record, legs: Records, listings: Records, quotes: Records
) -> bool:
    """Whether every leg has a quote. One that has none is marked at its neighbours' volatility, or at its last.

    After a split, and on a copy of the data, the chain stands at another scale than the trade. A strike is then
    worth what its place among the listed ones is, and can be traded at that.
    """
    spot, listing = day.spot * trade.basis, -1
    scale = day.quoted / spot
    for at in range(day.first_listing, day.stop_listing):
        if listings[at].expiry == trade.expiry and spot > 0:
            listing = at
    root_of_time = math.sqrt(trading_days(trade.expiry, terms.week) - trading_days(day.date, terms.week))
    is_firm = True
    for leg in legs:
        if leg.is_stock:
            continue
        strike, forward, low, high = leg.strike * scale, spot, -1, -1
        if listing >= 0:
            forward = listings[listing].forward / scale
            low, high = _around(quotes, _rows(listings[listing], leg.side), strike)
        is_quoted = low >= 0 and low == high
        is_firm &= is_quoted or (low >= 0 and abs(scale - 1) > _SAME)
        if listing >= 0 and low < 0:  # a put and a call on one strike share their volatility
            low, high = _around(quotes, _rows(listings[listing], -leg.side), strike)
        if low >= 0:
            below, above = quotes[low], quotes[high]
            share = (strike - below.strike) / (above.strike - below.strike) if high > low else 0.0
            spread = below.spread + share * (above.spread - below.spread)
            leg.daily_volatility = spread / max(root_of_time, 1.0)
            if is_firm or is_quoted:
                leg.half = (_paid(terms, below) * (1 - share) + _paid(terms, above) * share) / scale
        if is_quoted:
            leg.mid, leg.slope = quotes[low].mid / scale, quotes[low].slope
        else:
            leg.mid, leg.slope, _ = black(leg.side, forward, leg.strike, leg.daily_volatility * root_of_time)
    return is_firm
