"""From one 30-day volatility index to the volatility of any strike and expiry."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from truetune.core.jit import kernel
from truetune.venues.options.pricing import black_scholes

INDEX_YEARS = 30 / 365
# Real far wings are dearer than the smile's. This power puts SPX's chain where it stood against VIX.
_FAR_WINGS = 1.35


class Smile(NamedTuple):
    """The SSVI smile (Gatheral and Jacquier, 2014) in standard deviations from the forward."""

    skew: float  # minus SSVI's rho: above 0, puts are dearer than calls
    wings: float  # SSVI's eta; 0 is a flat smile

    @property
    def at_the_money(self) -> float:
        """The at-the-money volatility as a share of the index, which also pays for the wings."""
        return _at_the_money(*self)


# Fitted to the Cboe chains of SPX and of AMD on 2023-08-18.
INDEX_SMILE, STOCK_SMILE = Smile(0.65, 0.8), Smile(0.15, 0.65)


@kernel
def smile(distance: float, skew: float, wings: float) -> float:
    """Volatility over that at the money, for a strike `distance` standard deviations above the forward."""
    away = wings * distance
    return math.sqrt((1 - skew * away + math.sqrt((away - skew) ** 2 + 1 - skew**2)) / 2)


@kernel
def wings_at(years: float, wings: float) -> float:
    """Real smiles flatten in their last month. Left steep, short puts would sell for far more than they do."""
    return wings * math.sqrt(min(years / INDEX_YEARS, 1.0))


@kernel
def carried(years: float, reversion: float) -> float:
    """The mean share, over an option's life, that is left of today's departure from the usual volatility."""
    return -math.expm1(-reversion * years) / (reversion * years) if reversion * years > 0 else 1.0


@cache
def _at_the_money(skew: float, wings: float) -> float:
    """Sum the out-of-the-money options as an index does, at a typical level of volatility."""
    if wings == 0:
        return 1.0
    spread, distances = 0.2 * math.sqrt(INDEX_YEARS), np.linspace(-12, 12, 481)
    strikes = np.exp(distances * spread)
    spreads = [spread * smile(each, skew, wings) for each in distances]
    prices = black_scholes(np.where(distances > 0, "call", "put"), 1.0, strikes, 1.0, spreads).price
    share = spread / math.sqrt(2 * np.trapezoid(prices / strikes, distances * spread))
    return float(share**_FAR_WINGS)
