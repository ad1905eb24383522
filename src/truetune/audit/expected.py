"""The range that a backtest predicts for a later stretch of trading."""

import math
from dataclasses import dataclass

import numpy as np

from truetune.audit.sequential import FEWEST_PERIODS, dependence
from truetune.core.arrays import Floats
from truetune.core.ledger import growth_of
from truetune.core.seeds import stream

_DRAWS = 1000
_CELLS = 250_000  # drawn at a time


@dataclass(frozen=True)
class Expected:
    """The total return lies from `low` to `high` nine times in ten, and the drawdown below `drawdown` 19 in 20.

    That holds for one look. `sequential.standing` is the test to read every day.
    """

    low: float
    middle: float
    high: float
    drawdown: float


def total_of(returns: Floats, compounding: bool) -> float:
    """A real account, unlike a predicted one, may end in debt."""
    return float(np.prod(1 + returns) - 1 if compounding else returns.sum())


def drawdown_of(growth: Floats) -> Floats:
    drawdown: Floats = 1 - (growth / np.maximum.accumulate(growth, axis=-1)).min(axis=-1)
    return drawdown


def expected_range(returns: Floats, periods: int, compounding: bool) -> Expected | None:
    """A circular block bootstrap of the backtest's `returns`; None when they are too few.

    The backtest is itself a draw, so each path takes its blocks from a resample of it. No path holds a return that
    the backtest did not make.
    """
    count, random = len(returns), stream(0, "expected range")
    if count < FEWEST_PERIODS or not periods:
        return None
    length = round(min(max(count ** (1 / 3), 3 * dependence(returns)), count / 4))
    at_once, totals, drawdowns = max(_CELLS // max(periods, count // length), 1), [], []
    for done in range(0, _DRAWS, at_once):
        draws = min(at_once, _DRAWS - done)
        resamples = random.integers(count, size=(draws, count // length))
        chosen = random.integers(count // length, size=(draws, math.ceil(periods / length)))
        rows = np.take_along_axis(resamples, chosen, axis=1)[:, :, np.newaxis] + np.arange(length)
        growth = growth_of(returns[rows.reshape(draws, -1)[:, :periods] % count], compounding)
        totals.append(growth[:, -1] - 1)
        drawdowns.append(drawdown_of(growth))
    low, middle, high = np.quantile(np.concatenate(totals), (0.05, 0.5, 0.95)).tolist()
    return Expected(low, middle, high, float(np.quantile(np.concatenate(drawdowns), 0.95)))
