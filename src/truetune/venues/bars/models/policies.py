"""The built-in policies, written as any user would write them: a symbol's forecast in, its targets out."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from truetune.core.arrays import Floats
from truetune.learn.forecasts import Forecast
from truetune.venues.bars.features.rolling import over
from truetune.venues.bars.rules import strategy
from truetune.venues.bars.views import Bars

BY_SHARPE = "sharpe"
_THRESHOLDS, _VETOES = (0.0, 0.2, 0.01), (0.5, 0.6, 0.01)
_sized = strategy(threshold=_THRESHOLDS, veto=_VETOES, full_size=(0.6, 0.7, 0.01))


@strategy(threshold=_THRESHOLDS)
def side(bars: Bars, forecast: Forecast, threshold: float = 0.0, long_only: bool = False) -> Floats:
    """Fully long while the score is above `threshold`, and fully short while it is as far below 0."""
    return np.asarray(1.0 * (forecast.score > threshold) - ((forecast.score < -threshold) & (not long_only)))


def kelly_share(chance: ArrayLike, odds: float) -> Floats:
    """The share of equity to stake on a bet that wins `odds` for 1 (Kelly, 1956)."""
    return np.asarray(np.maximum(np.subtract(chance, np.subtract(1, chance) / odds), 0))


def _weight(forecast: Forecast, primary_weight: float | str) -> Floats | float:
    return forecast.sharpe_weight if primary_weight == BY_SHARPE else float(primary_weight)


@_sized
def ensemble(
    bars: Bars,
    forecast: Forecast,
    threshold: float = 0.0,
    long_only: bool = False,
    primary_weight: float | str = 0.6,
    veto: float = 0.55,
    full_size: float = 0.65,
    kelly_fraction: float = 0.25,
    win_loss_ratio: float = 1.0,
    volatility_target: float = 0.5,
) -> Floats:
    """The primary's side, sized by fractional Kelly at the two models' weighted chance that it is right.

    The chance only sizes the trade, so a confident meta-model deepens a short. The size rises from nothing
    where the meta-model's chance is `veto`, to all of it from `full_size`.
    """
    weight = _weight(forecast, primary_weight)
    chance = weight * forecast.confidence + (1 - weight) * forecast.meta
    ramp = np.clip((forecast.meta - veto) / max(full_size - veto, 1e-12), 0, 1)
    size = kelly_fraction * kelly_share(chance, win_loss_ratio) * over(volatility_target, forecast.volatility)
    return np.asarray(side(bars, forecast, threshold, long_only) * np.minimum(size, 1) * ramp)


@strategy(threshold=_THRESHOLDS, veto=_VETOES)
def weighted(
    bars: Bars,
    forecast: Forecast,
    threshold: float = 0.0,
    long_only: bool = False,
    primary_weight: float | str = 0.6,
    veto: float = 0.55,
) -> Floats:
    """A weighted sum of the primary's side and the meta-model's chance, on the calls that pass the `veto`.

    The chance has no sign, so it adds to a long and takes from a short.
    """
    weight, call = _weight(forecast, primary_weight), side(bars, forecast, threshold, long_only)
    target = (weight * call + (1 - weight) * forecast.meta) * ((call != 0) & (forecast.meta >= veto))
    return np.asarray(np.maximum(target, 0) if long_only else target)


POLICIES: dict[str, Callable[..., Floats]] = {
    "side": side,
    "kelly": _sized(partial(ensemble, primary_weight=0.0)),
    "ensemble": ensemble,
    "weighted": weighted,
}
