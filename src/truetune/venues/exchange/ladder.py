"""The prices that a bet may have, and rounding to pennies."""

import math

import numpy as np

from truetune.core.jit import inner

LOWEST, HIGHEST = 1.01, 1000.0
# The classic ladder in hundredths: each band's top, and its step.
_TOPS = (200, 300, 400, 600, 1_000, 2_000, 3_000, 5_000, 10_000, 100_000)
_STEPS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1_000)
CLASSIC = np.concatenate(
    [np.arange(low + step, top + 1, step) for low, top, step in zip((100, *_TOPS), _TOPS, _STEPS, strict=False)]
) / 100  # fmt: skip
DUST = 0.004  # money below this is rounding error


@inner
def pennies(amount: float) -> float:
    """To the nearest 0.01."""
    return float(np.floor(amount * 100 + 0.500001) / 100)


@inner
def moved(price: float, ticks: int, finest: bool) -> float:
    """`ticks` along the ladder from the highest price at or below `price`, stopping at the ends."""
    if math.isnan(price):
        return price
    if finest:
        return min(max(float(np.floor(price * 100 + 1e-6) + ticks) / 100, LOWEST), HIGHEST)
    low, high = 0, len(CLASSIC)
    while high - low > 1:
        middle = (low + high) // 2
        if CLASSIC[middle] <= price + 1e-9:
            low = middle
        else:
            high = middle
    return float(CLASSIC[min(max(low + ticks, 0), len(CLASSIC) - 1)])
