"""Taking a bookmaker's margin out of a market's prices, so that they sum to its number of winners."""

from functools import partial
from typing import Literal

import numpy as np

from truetune.core.arrays import Floats, Ints
from truetune.venues.markets.data import run_sums

Margin = Literal["proportional", "power", "shin"]
_NEWTON_STEPS, _HALVINGS = 30, 45
_CLOSE_ENOUGH = 1e-13


def without_margin(price: Floats, starts: Ints, method: Margin, places: Floats | float = 1.0) -> Floats:
    """`starts` has the first row of each market, then their number; `places` is for each row. NaN spoils its market."""
    summed = partial(run_sums, starts=starts)
    total = summed(price)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        fair = price
        if method == "power":  # the one power of every price that makes them sum up
            logs, power = np.log(np.clip(price, 1e-300, 1 - 1e-9)), np.ones(len(price))
            for _ in range(_NEWTON_STEPS):
                fair = np.exp(power * logs)
                step = (summed(fair) - places) / summed(fair * logs)
                power = np.clip(power - step, power / 2, power * 2)
                if not (np.abs(step) > _CLOSE_ENOUGH).any():
                    break
        elif method == "shin":  # the margin is a defence against insiders, whose share is sought
            squares, low, high = price**2 / (total * places), np.zeros(len(price)), np.ones(len(price))
            for _ in range(_HALVINGS):
                insiders = (low + high) / 2
                fair = (np.sqrt(insiders**2 + 4 * (1 - insiders) * squares) - insiders) / (2 * (1 - insiders))
                is_over = summed(fair) > 1
                low, high = np.where(is_over, insiders, low), np.where(is_over, high, insiders)
        scaled: Floats = np.minimum(fair * places / summed(fair), 1)
    return scaled
