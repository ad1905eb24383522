"""Black-Scholes-Merton prices, greeks and implied volatility of European options."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from truetune.core.arrays import Floats
from truetune.core.errors import InputError
from truetune.core.jit import inner, kernel

_ROOT_HALF, _ROOT_TWO_PI = math.sqrt(0.5), math.sqrt(2 * math.pi)
_MOST_SPREAD = 40.0  # volatility times the root of time, at which any price is within rounding of its ceiling


class Greeks(NamedTuple):
    """Vega and rho are per 1.00 of volatility and rate, and theta is per year."""

    price: Any
    delta: Any
    gamma: Any
    vega: Any
    theta: Any
    rho: Any


@inner
def normal_cdf(x: float) -> float:
    return 0.5 * math.erfc(-x * _ROOT_HALF)


@inner
def trading_days(date: int, week: int) -> int:
    """Since a Monday, with `week` of them a week. Over a weekend prices hardly move, so options must not decay."""
    return (date + 3) // 7 * week + min((date + 3) % 7, week - 1)


@inner
def black(side: float, spot: float, strike: float, spread: float) -> tuple[float, float, float]:
    """The price, its slope in `spot`, and d1. A call's `side` is 1 and a put's -1.

    `spot` and `strike` are discounted to today, and `spread` is the volatility times the root of time.
    """
    if spread == 0 or spot == 0 or strike == 0:
        in_the_money = side * (spot - strike) > 0
        return max(side * (spot - strike), 0.0), side * in_the_money, math.inf
    return black_at(side, spot, strike, spread, math.log(spot / strike))


@inner
def black_at(
    side: float, spot: float, strike: float, spread: float, moneyness: float
) -> tuple[float, float, float]:
    """`black` for a caller that has the logarithm of spot over strike already."""
    d1 = moneyness / spread + spread / 2
    slope = side * normal_cdf(side * d1)
    return spot * slope - side * strike * normal_cdf(side * (d1 - spread)), slope, d1


@kernel
def _greeks(inputs: Floats, out: Floats) -> None:
    for at in range(inputs.shape[1]):
        side, spot, strike, years, rate, dividend, volatility = inputs[:, at]
        kept, spread = math.exp(-dividend * years), volatility * math.sqrt(years)
        price, slope, d1 = black(side, spot * kept, strike * math.exp(-rate * years), spread)
        density = kept * math.exp(-d1 * d1 / 2) / _ROOT_TWO_PI
        shares = spot * kept * slope
        borrowed = shares - price
        out[0, at], out[1, at] = price, kept * slope
        out[2, at] = density / (spot * spread) if density != 0 else 0.0
        out[3, at] = spot * density * math.sqrt(years)
        decay = spot * density * spread / (2 * years) if density != 0 else 0.0
        out[4, at], out[5, at] = dividend * shares - rate * borrowed - decay, years * borrowed


@inner
def implied_spread(side: float, spot: float, strike: float, price: float) -> float:
    """The `spread` at which `black` gives `price`, or NaN."""
    if not max(side * (spot - strike), 0.0) < price < (spot if side > 0 else strike):
        return math.nan
    low, high, spread = 0.0, _MOST_SPREAD, 0.3
    for _ in range(200):  # Newton's steps, halving the bracket wherever one would leave it
        value, _slope, d1 = black(side, spot, strike, spread)
        low, high = (low, spread) if value > price else (spread, high)
        step = (price - value) * _ROOT_TWO_PI / (spot * math.exp(-d1 * d1 / 2))
        if abs(step) < 1e-13 * spread or high - low < 1e-15:
            break
        spread = spread + step if low < spread + step < high else (low + high) / 2
    return spread


@kernel
def _implied(inputs: Floats, out: Floats) -> None:
    for at in range(inputs.shape[1]):
        side, spot, strike, years, rate, dividend, price = inputs[:, at]
        spot, strike = spot * math.exp(-dividend * years), strike * math.exp(-rate * years)
        out[at] = implied_spread(side, spot, strike, price) / math.sqrt(years) if years > 0 else math.nan


def _rows(kind: ArrayLike, **numbers: ArrayLike) -> tuple[Floats, tuple[int, ...]]:
    words, codes = np.unique(np.asarray(kind, dtype=str), return_inverse=True)
    sides = [{"call": 1.0, "c": 1.0, "put": -1.0, "p": -1.0}.get(word.strip().lower()) for word in words]
    if None in sides:
        raise InputError(f'an option\'s kind is "call" or "put", not {str(words[sides.index(None)])!r}')
    arrays = {name: np.asarray(values, dtype=np.float64) for name, values in numbers.items()}
    for name, values in arrays.items():
        if name in ("rate", "dividend") and (np.abs(values) >= 1).any():
            raise InputError(f"{name} is a share a year: for 5% write 0.05")
        if name not in ("rate", "dividend", "price") and (values < 0).any():
            raise InputError(f"{name} cannot be below 0, but one is {np.nanmin(values):g}")
    columns = np.broadcast_arrays(np.array(sides, dtype=np.float64)[codes], *arrays.values())
    return np.array(columns).reshape(len(columns), -1), columns[0].shape


def black_scholes(
    kind: ArrayLike,
    spot: ArrayLike,
    strike: ArrayLike,
    years: ArrayLike,
    volatility: ArrayLike,
    rate: ArrayLike = 0.0,
    dividend: ArrayLike = 0.0,
) -> Greeks:
    """The price and greeks of a "call" or "put". Arguments broadcast; rates are continuous, a year."""
    inputs, shape = _rows(
        kind, spot=spot, strike=strike, years=years, rate=rate, dividend=dividend, volatility=volatility
    )
    out = np.empty((len(Greeks._fields), inputs.shape[1]))
    _greeks(inputs, out)
    out[:, np.isnan(inputs).any(axis=0)] = np.nan
    return Greeks(*out.reshape(len(out), *shape))


def implied_volatility(
    kind: ArrayLike,
    price: ArrayLike,
    spot: ArrayLike,
    strike: ArrayLike,
    years: ArrayLike,
    rate: ArrayLike = 0.0,
    dividend: ArrayLike = 0.0,
) -> Any:
    """The volatility at which `black_scholes` gives `price`; NaN in each row where none does."""
    inputs, shape = _rows(
        kind, spot=spot, strike=strike, years=years, rate=rate, dividend=dividend, price=price
    )
    out = np.empty(inputs.shape[1])
    _implied(inputs, out)
    return out.reshape(shape)[()]
