"""Features of a squeeze: a stretch of unusually quiet prices, after John Carter's TTM Squeeze.

Three switches each swap one rule: `compression`, `average` and `flip`.
"""

from typing import Literal, get_args

import numpy as np

from truetune.core.arrays import Bools, Floats, Ints
from truetune.core.errors import StrategyError, unknown
from truetune.venues.bars.features.rolling import over
from truetune.venues.bars.indicators import lag, trailing
from truetune.venues.bars.views import Bars

Compression = Literal["keltner", "history"]
Average = Literal["simple", "exponential"]
Flip = Literal["fit", "awesome"]
SWITCHES = {"compression": get_args(Compression), "average": get_args(Average), "flip": get_args(Flip)}
_HISTORY = 126  # bars


def _is_usual(switch: str, value: str) -> bool:
    if value not in SWITCHES[switch]:
        raise StrategyError(unknown(switch, value, SWITCHES[switch]))
    return bool(value == SWITCHES[switch][0])


def _mean(values: Floats, period: int, average: str) -> Floats:
    return trailing("SMA" if _is_usual("average", average) else "EMA", values, period)


def _reach(bars: Bars, period: int, average: str) -> Floats:
    return _mean(bars.ta("TRANGE"), period, average)


def _latest(marked: Bools) -> Ints:
    """For each bar the latest marked one, itself included; -1 before the first."""
    return np.maximum.accumulate(np.where(marked, np.arange(len(marked)), -1))


def _summed_over_the_squeeze(values: Floats, depth: Floats) -> Floats:
    total = np.concatenate([[0.0], np.cumsum(np.where(depth > 0, values, 0.0))])
    return np.where(np.isnan(depth), np.nan, total[1:] - total[_latest(~(depth > 0)) + 1])


def squeeze_depth(
    bars: Bars, period: int = 20, compression: Compression = "keltner", average: Average = "simple"
) -> Floats:
    """From 0 outside a squeeze to 1: how far the Bollinger bands lie inside the Keltner channel.

    With `compression="history"`, how far they are under three quarters of their own usual width.
    """
    bands = 2 * bars.std(period)
    if _is_usual("compression", compression):
        limit = 1.5 * bars.cached(_reach, period, average)
    else:
        limit = 0.75 * _mean(over(bands, bars.close), _HISTORY, average) * bars.close
    return np.maximum(over(limit - bands, limit), 0.0)


def squeeze_clock(
    bars: Bars, period: int = 20, compression: Compression = "keltner", average: Average = "simple"
) -> Floats:
    """The bars that the squeeze has lasted."""
    return _summed_over_the_squeeze(
        np.ones(len(bars)), bars.cached(squeeze_depth, period, compression, average)
    )


def squeeze_energy(
    bars: Bars, period: int = 20, compression: Compression = "keltner", average: Average = "simple"
) -> Floats:
    """The depth, summed over those bars."""
    depth = bars.cached(squeeze_depth, period, compression, average)
    return _summed_over_the_squeeze(depth, depth)


def _fired(energy: Floats) -> Ints:
    return _latest((lag(energy) > 0) & (energy == 0))


def squeeze_decay(
    bars: Bars,
    period: int = 20,
    half_life: float = 10,
    compression: Compression = "keltner",
    average: Average = "simple",
) -> Floats:
    """The energy of the last squeeze to end, halving every `half_life` bars since it fired."""
    energy = bars.cached(squeeze_energy, period, compression, average)
    fired = _fired(energy)
    left = np.where(fired > 0, energy[fired - 1] * np.exp2((fired - np.arange(len(bars))) / half_life), 0.0)
    return np.where(np.isnan(energy), np.nan, left)


def squeeze_release(
    bars: Bars,
    period: int = 20,
    half_life: float = 10,
    compression: Compression = "keltner",
    average: Average = "simple",
    flip: Flip = "fit",
) -> Floats:
    """`squeeze_decay`, signed as `squeeze_momentum` was when it fired, or with `flip` as `awesome` was."""
    gauge = (
        bars.cached(squeeze_momentum, period, average) if _is_usual("flip", flip) else bars.cached(awesome)
    )
    fired = _fired(bars.cached(squeeze_energy, period, compression, average))
    side = np.nan_to_num(np.sign(gauge[fired]))
    return np.asarray(side * squeeze_decay(bars, period, half_life, compression, average))


def squeeze_momentum(bars: Bars, period: int = 20, average: Average = "simple") -> Floats:
    """The end of a line fitted to the close's distance from its midline, in average true ranges."""
    middle = ((bars.highest(period) + bars.lowest(period)) / 2 + _mean(bars.close, period, average)) / 2
    return over(trailing("LINEARREG", bars.close - middle, period), bars.cached(_reach, period, average))


def awesome(bars: Bars, fast: int = 5, slow: int = 34) -> Floats:
    """Bill Williams's oscillator: a fast mean of the bars' midpoints less a slow one, as a share of the close."""
    middle = (bars.high + bars.low) / 2
    return (trailing("SMA", middle, fast) - trailing("SMA", middle, slow)) / bars.close
