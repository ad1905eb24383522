"""How right a model's forecasts were, apart from what they earned."""

import math

import numpy as np

from truetune.core.arrays import Bools, Floats
from truetune.learn.forecasts import Forecast

SCORECARD = {
    "call_precision": "Calls right",
    "meta_precision": "Meta precision",
    "share_vetoed": "Vetoed",
    "base_rate": "Base rate",
}


def error(predicted: Floats, target: Floats, classes: int) -> float:
    """The share of wrong classes, or the root mean square error, over the rows that have both."""
    misses = predicted - target
    misses = misses[~np.isnan(misses)]
    if not len(misses):
        return math.nan
    return float(np.mean(misses != 0) if classes else np.sqrt(np.mean(misses**2)))


def _share(part: Bools, whole: Bools) -> float:
    return np.count_nonzero(part & whole) / count if (count := int(np.count_nonzero(whole))) else math.nan


def scorecard(forecast: Forecast, returns: Floats, threshold: float, veto: float | None) -> dict[str, float]:
    """A call is a score beyond `threshold`. It is right when the price moved its way over the label."""
    graded = ~np.isnan(forecast.score + returns)
    calls, right = graded & (np.abs(forecast.score) > threshold), forecast.score * returns > 0
    kept = forecast.meta >= (veto or 0)
    return {
        "base_rate": max(_share(returns > 0, graded), _share(returns < 0, graded)),
        "call_precision": _share(right, calls),
        "meta_precision": math.nan if veto is None else _share(right, calls & kept),
        "share_vetoed": math.nan if veto is None else _share(~kept, calls),
    }
