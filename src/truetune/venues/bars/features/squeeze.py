"""Features of a squeeze: a stretch of unusually quiet prices, after John Carter's TTM Squeeze.

Three switches each swap one rule: `compression`, `average` and `flip`.
"""

from typing import Literal, NamedTuple, get_args

import numpy as np

from truetune.core.arrays import Floats, Ints
from truetune.core.errors import StrategyError, unknown
from truetune.core.jit import kernel
from truetune.venues.bars.features.rolling import over
from truetune.venues.bars.indicators import trailing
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


class _Squeeze(NamedTuple):
    depth: Floats
    clock: Floats
    energy: Floats
    fired: Ints  # the bar on which the last squeeze ended; -1 before the first


def _squeeze(bars: Bars, period: int, compression: str, average: str) -> _Squeeze:
    bands = 2 * bars.std(period)
    if _is_usual("compression", compression):
        limit = 1.5 * bars.cached(_reach, period, average)
    else:
        limit = 0.75 * _mean(over(bands, bars.close), _HISTORY, average) * bars.close
    count = len(bars)
    depth = np.maximum(over(limit - bands, limit), 0.0)
    squeeze = _Squeeze(depth, np.empty(count), np.empty(count), np.empty(count, np.int64))
    _follow(*squeeze)
    return squeeze


@kernel
def _follow(depth: Floats, clock: Floats, energy: Floats, fired: Ints) -> None:
    total, at_its_start, lasted, ended = 0.0, 0.0, 0, -1
    for bar in range(len(depth)):
        if depth[bar] > 0:
            total, lasted = total + depth[bar], lasted + 1
        else:
            ended = bar if lasted and depth[bar] == 0 else ended
            at_its_start, lasted = total, 0
        blank = depth[bar] * 0  # NaN in the warm-up
        clock[bar], energy[bar], fired[bar] = lasted + blank, total - at_its_start + blank, ended


def _of(bars: Bars, period: int, compression: str, average: str) -> _Squeeze:
    return _Squeeze(*bars.cached(_squeeze, period, compression, average))


def squeeze_depth(
    bars: Bars, period: int = 20, compression: Compression = "keltner", average: Average = "simple"
) -> Floats:
    """From 0 outside a squeeze to 1: how far the Bollinger bands lie inside the Keltner channel.

    With `compression="history"`, how far they are under three quarters of their own usual width.
    """
    return _of(bars, period, compression, average).depth


def squeeze_clock(
    bars: Bars, period: int = 20, compression: Compression = "keltner", average: Average = "simple"
) -> Floats:
    """The bars that the squeeze has lasted."""
    return _of(bars, period, compression, average).clock


def squeeze_energy(
    bars: Bars, period: int = 20, compression: Compression = "keltner", average: Average = "simple"
) -> Floats:
    """The depth, summed over those bars."""
    return _of(bars, period, compression, average).energy


def squeeze_decay(
    bars: Bars,
    period: int = 20,
    half_life: float = 10,
    compression: Compression = "keltner",
    average: Average = "simple",
) -> Floats:
    """The energy of the last squeeze to end, halving every `half_life` bars since it fired."""
    return np.asarray(bars.cached(_decay, period, half_life, compression, average))


def _decay(bars: Bars, period: int, half_life: float, compression: str, average: str) -> Floats:
    *_, energy, fired = _of(bars, period, compression, average)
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
    gauge = squeeze_momentum(bars, period, average) if _is_usual("flip", flip) else bars.cached(awesome)
    at_firing = gauge[_of(bars, period, compression, average).fired]
    side = (at_firing > 0).astype(np.int8) - (at_firing < 0)
    return np.asarray(side * squeeze_decay(bars, period, half_life, compression, average))


def squeeze_momentum(bars: Bars, period: int = 20, average: Average = "simple") -> Floats:
    """The end of a line fitted to the close's distance from its midline, in average true ranges."""
    return np.asarray(bars.cached(_momentum, period, average))


def _momentum(bars: Bars, period: int, average: str) -> Floats:
    middle = ((bars.highest(period) + bars.lowest(period)) / 2 + _mean(bars.close, period, average)) / 2
    return over(trailing("LINEARREG", bars.close - middle, period), bars.cached(_reach, period, average))


def awesome(bars: Bars, fast: int = 5, slow: int = 34) -> Floats:
    """Bill Williams's oscillator: a fast mean of the bars' midpoints less a slow one, as a share of the close."""
    middle = (bars.high + bars.low) / 2
    return (trailing("SMA", middle, fast) - trailing("SMA", middle, slow)) / bars.close
