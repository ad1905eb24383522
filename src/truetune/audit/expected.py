"""The range that a backtest predicts for a later stretch of trading."""

import math
from dataclasses import dataclass

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.seeds import stream

_DRAWS, _FEWEST_PERIODS = 1000, 10


@dataclass(frozen=True)
class Expected:
    """The total return lies from `low` to `high` nine times in ten, and the drawdown below `drawdown` 19 in 20."""

    low: float
    middle: float
    high: float
    drawdown: float

    def standing(self, total: float) -> str:
        return "below" if total < self.low - 1e-12 else "above" if total > self.high + 1e-12 else "within"

    def words(self, total: float) -> str:
        return f"{self.standing(total)} the {self.low:+.1%} to {self.high:+.1%} that its backtest predicted"


def _growth(returns: Floats, compounding: bool) -> Floats:
    return np.append(1, np.cumprod(1 + returns) if compounding else 1 + np.cumsum(returns))


def total_of(returns: Floats, compounding: bool) -> float:
    return float(_growth(returns, compounding)[-1] - 1)


def drawdown_of(returns: Floats, compounding: bool) -> float:
    growth = _growth(returns, compounding)
    return float(min(1 - (growth / np.maximum.accumulate(growth)).min(), 1))


def expected_range(returns: Floats, periods: int, compounding: bool) -> Expected | None:
    """A circular block bootstrap of the backtest's `returns`; None when they are too few.

    The backtest's mean is itself a draw, so each path also takes the error of another resample's mean.
    """
    count, random = len(returns), stream(0, "expected range")
    if count < _FEWEST_PERIODS or not periods:
        return None
    length = round(count ** (1 / 3))

    def resample(size: int) -> Floats:
        starts = random.integers(count, size=(math.ceil(size / length), 1))
        return returns.take((starts + np.arange(length)).ravel()[:size], mode="wrap")

    paths = (resample(periods) + (returns.mean() - resample(count).mean()) for _ in range(_DRAWS))
    totals, drawdowns = np.array(
        [(total_of(path, compounding), drawdown_of(path, compounding)) for path in paths]
    ).T
    low, middle, high = np.quantile(totals, (0.05, 0.5, 0.95)).tolist()
    return Expected(low, middle, high, float(np.quantile(drawdowns, 0.95)))
