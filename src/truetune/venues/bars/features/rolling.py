"""Arithmetic that features share. It takes a series; `mean` and `spread` also a table with a column a symbol."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from truetune.core.arrays import Floats
from truetune.core.jit import kernel
from truetune.venues.bars.indicators import lag, whole_period


def _pandas(values: Floats) -> Any:
    finite = np.where(np.isfinite(values), values, np.nan)
    return pd.Series(finite) if finite.ndim == 1 else pd.DataFrame(finite)


def mean(values: Floats, period: float) -> Floats:
    return np.asarray(_pandas(values).rolling(whole_period(period)).mean())


def spread(values: Floats, period: float) -> Floats:
    return np.asarray(_pandas(values).rolling(whole_period(period)).std(ddof=0))


def weighted_mean(values: Floats, span: float) -> Floats:
    """Exponentially weighted; NaN for the first `span` values."""
    means = np.empty(len(values))
    _weighted_mean(np.array(values, np.float64), whole_period(span), means)
    return means


@kernel
def _weighted_mean(values: Floats, span: int, means: Floats) -> None:
    """What pandas' `ewm` gives, whose set-up takes ten times as long as this on a symbol's daily bars."""
    kept, mean, weight, seen = 1 - 2 / (span + 1), 0.0, 0.0, 0
    for bar, value in enumerate(values):
        weight *= kept
        if np.isfinite(value):
            mean = value if mean == value else (weight * mean + value) / (weight + 1)
            weight, seen = weight + 1, seen + 1
        means[bar] = mean if seen >= span else np.nan


def over(top: ArrayLike, bottom: ArrayLike) -> Floats:
    """`top / bottom`, but 0 where `bottom` is, so that a flat stretch leaves no hole in a feature."""
    return np.asarray(top, dtype=np.float64) / np.where(np.equal(bottom, 0), np.inf, bottom)


def z_score(values: Floats, period: float) -> Floats:
    return over(values - mean(values, period), spread(values, period))


def log_change(values: Floats, period: float = 1) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(values / lag(values, whole_period(period)))
