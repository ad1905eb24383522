"""The simulator's prices where there are no quotes: Black's formula, on a smile around the index."""

import math

from truetune.core.jit import inner, kernel
from truetune.venues.options.layout import Record, Records
from truetune.venues.options.pricing import black, black_at, trading_days
from truetune.venues.options.surface import carried, smile, wings_at

# The spot less its dividends, the discount, the spread at the money, and the smile's wings.
_Surface = tuple[float, float, float, float]


@inner
def _surface(day: Record, terms: Record, trade: Record) -> _Surface:
    days = trading_days(trade.expiry, terms.week) - trading_days(day.date, terms.week)
    years = days * 7 / (365.25 * terms.week)
    share = carried(years, terms.reversion) / terms.carried_by_the_index
    spread = math.exp(day.usual + (day.level - day.usual) * share) * math.sqrt(years)
    spot = day.spot * trade.basis * (math.exp(-terms.dividend * years) if terms.dividend else 1.0)
    return spot, math.exp(-day.rate * years) if day.rate else 1.0, spread, wings_at(years, terms.wings)


@inner
def _price(surface: _Surface, terms: Record, side: float, strike: float) -> tuple[float, float]:
    """The mid price and the delta."""
    spot, discount, spread, wings = surface
    strike *= discount
    if not (spread > 0 and spot > 0 and strike > 0):
        price, delta, _ = black(side, spot, strike, 0.0)
        return price, delta
    moneyness = math.log(spot / strike)
    if wings > 0:
        spread *= smile(-moneyness / spread, terms.skew, wings)
    price, delta, _ = black_at(side, spot, strike, spread, moneyness)
    return price, delta


@inner
def _strike(surface: _Surface, terms: Record, leg: Record, step: float) -> float:
    """The listed strike nearest to the leg's delta. A call's delta falls as its strike rises."""
    wanted = leg.delta if leg.side > 0 else 1 - leg.delta
    reach = math.exp(min(10 * surface[2], 10.0))
    low, high = max(int(surface[0] / reach / step) - 1, 0), int(surface[0] * reach / step) + 2  # never chosen
    above, below = math.inf, math.inf
    # It is seldom more than a step or two from where the last trade's was, so the search widens from there.
    probe, stride = int(surface[0] * math.exp(leg.distance * surface[2]) / step), 1
    while high - low > 1:
        probe = probe if low < probe < high else (low + high) // 2
        excess = _price(surface, terms, 1.0, probe * step)[1] - wanted
        if excess > 0:
            low, above, probe = probe, excess, probe + stride
        else:
            high, below, probe = probe, -excess, probe - stride
        stride *= 2
    strike = step * (low if above < below else high)
    leg.distance = min(max(math.log(strike / surface[0]) / surface[2], -5.0), 5.0) if surface[2] > 0 else 0.0
    return strike


@inner
def choose_modelled(day: Record, terms: Record, trade: Record, legs: Records, days: int) -> None:
    """Set the expiry, which is the first Friday at least `days` away, and the strikes."""
    trade.expiry = day.date + days + (1 - day.date - days) % 7
    step = terms.step or (0.5 if day.quoted < 50 else 1.0 if day.quoted < 1000 else 5.0)
    surface = _surface(day, terms, trade)
    for leg in legs:
        if not leg.is_stock:
            leg.strike = _strike(surface, terms, leg, step)


@kernel
def price_modelled(day: Record, terms: Record, trade: Record, legs: Records) -> None:
    surface = _surface(day, terms, trade)
    for leg in legs:
        if not leg.is_stock:
            leg.mid, leg.slope = _price(surface, terms, leg.side, leg.strike)
