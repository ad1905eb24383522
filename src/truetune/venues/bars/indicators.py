"""Indicator arithmetic: TA-Lib's, made safe for missing values, short histories and a period of 1."""

from collections.abc import Callable
from functools import cache, reduce
from typing import Any, cast

import numpy as np
import talib
from numpy.typing import ArrayLike, NDArray

from truetune.core.arrays import Bools, Floats, Ints
from truetune.core.errors import StrategyError, unknown
from truetune.core.jit import kernel
from truetune.venues.bars.stacked import Stacked

_MOST_TO_COUNT, _STRETCH = 200, 256  # symbols; periods that fit the processor's cache together


def whole_period(period: float) -> int:
    if not (period >= 1 and period == int(period)):
        raise StrategyError(
            f"an indicator's period must be a whole number of bars, at least 1, not {period!r}"
        )
    return int(period)


def in_runs(function: Callable[..., Any], inputs: list[Floats], **settings: Any) -> Any:
    """`function` over each unbroken run of `inputs`, so that one missing value does not spoil all later ones."""
    present = reduce(np.logical_and, map(np.isfinite, inputs))
    if present.all():
        return function(*inputs, **settings)
    edges = np.flatnonzero(np.diff(present, prepend=False, append=False)).reshape(-1, 2)
    shape = np.atleast_2d(function(*(np.ones(1) for _ in inputs), **settings)).shape
    outputs = np.full((shape[0], len(present)), np.nan)
    for start, stop in edges:
        outputs[:, start:stop] = function(*(values[start:stop] for values in inputs), **settings)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def trailing(name: str, values: Floats, period: float) -> Floats:
    """The TA-Lib function `name` of one series."""
    period = whole_period(period)
    if period == 1 and name == "RSI":
        return np.asarray(50 + 50 * np.sign(np.diff(values, prepend=np.nan)))
    if period == 1:
        return values * (0.0 if name == "STDDEV" else 1.0)
    result: Floats = in_runs(getattr(talib, name), [values], timeperiod=period)
    return result


def any_function(name: str, column: Callable[[str], Floats], settings: dict[str, Any]) -> Any:
    """Any TA-Lib function, given a way to get the price columns it asks for."""
    inputs = [column(each) for each in _inputs_of(name)]
    return in_runs(getattr(talib, name.upper()), inputs, **settings)


@cache
def _inputs_of(name: str) -> list[str]:
    from talib import abstract

    if name.upper() not in talib.get_functions():
        raise StrategyError(unknown("TA-Lib function", name, talib.get_functions()))
    wanted = getattr(abstract, name.upper()).input_names.values()
    return [each for group in wanted for each in ([group] if isinstance(group, str) else group)]


def warm_up(series: Any) -> int:
    """How many rows pass before the first number, in an indicator or in the slowest of a tuple of them."""
    if isinstance(series, tuple):
        return max(map(warm_up, series), default=0)
    if not (isinstance(series, np.ndarray) and series.dtype.kind == "f" and series.ndim and len(series)):
        return 0
    return int(np.argmin(np.isnan(series).reshape(len(series), -1).all(axis=1)))


def lag(values: ArrayLike, bars: int = 1) -> Floats:
    """`values` as they stood `bars` bars ago; NaN where there is no such bar."""
    if bars < 0:
        raise StrategyError(f"lag({bars}) would look into the future")
    if isinstance(values, Stacked):
        return cast(Floats, Stacked.by_symbol(_lag_each, values, bars))
    series = np.asarray(values, dtype=np.float64)
    lagged = np.empty_like(series)
    lagged[:bars] = np.nan
    lagged[bars:] = series[: max(len(series) - bars, 0)]
    return lagged


def _lag_each(values: Floats, bars: int, offsets: Ints) -> Floats:
    lagged = lag(values, bars)
    for first in offsets.tolist():
        lagged[first : first + bars] = np.nan
    return lagged


_LOWEST_BITS, _WHOLE_BYTE, _LAST_BYTE = np.uint64(0x0101010101010101), np.uint64(255), np.uint64(56)


@kernel
def _latch(enter: Bools, leave: Bools, holding: Bools, offsets: Ints) -> None:
    """Eight bars at a time: a holding runs on through bars without an exit, as a carry does through a sum."""
    for symbol in range(len(offsets) - 1):
        first, stop, on = offsets[symbol], offsets[symbol + 1], np.uint64(0)
        rest = stop - (stop - first) % 8
        enters, leaves = enter[first:rest].view(np.uint64), leave[first:rest].view(np.uint64)
        holds = holding[first:rest].view(np.uint64)
        for word in range(len(holds)):
            stays = (leaves[word] ^ _LOWEST_BITS) * _WHOLE_BYTE
            starts = enters[word] * _WHOLE_BYTE & stays
            holds[word] = bars = (starts | (stays & ~(stays + starts + on))) & _LOWEST_BITS
            on = bars >> _LAST_BYTE
        is_on = bool(on)
        for bar in range(rest, stop):
            holding[bar] = is_on = (is_on | enter[bar]) & ~leave[bar]


def _is_true(values: ArrayLike) -> Bools:
    """NaN, as in a warm-up, is false."""
    series = np.asarray(values)
    return np.asarray(np.abs(series) > 0 if series.dtype.kind == "f" else series, dtype=bool)


def _hold_each(enter: ArrayLike, leave: ArrayLike, offsets: Ints | None) -> Bools:
    enters, leaves = _is_true(enter), _is_true(leave)
    if enters.shape != leaves.shape:
        raise StrategyError(f"hold() needs two series of one shape, not {enters.shape} and {leaves.shape}")
    holding = np.empty(enters.size, bool)
    offsets = np.arange(0, enters.size + 1, max(len(enters), 1)) if offsets is None else offsets
    _latch(enters.ravel("F"), leaves.ravel("F"), holding, offsets)
    return holding.reshape(enters.shape, order="F")


def hold(enter: ArrayLike, leave: ArrayLike) -> NDArray[np.bool_]:
    """True from each bar where `enter` is, until a bar where `leave` is. When both are, `leave` wins."""
    if isinstance(enter, Stacked):
        return cast(Bools, Stacked.by_symbol(_hold_each, enter, leave))
    return _hold_each(enter, leave, None)


def ranks(table: Floats) -> Floats:
    """1 for the lowest of each row, and NaN where the table is. Equal values share the mean of their ranks."""
    ranked = np.empty(table.shape, order="F")
    if table.shape[1] > _MOST_TO_COUNT:
        from scipy.stats import rankdata

        ranked[:] = rankdata(np.where(np.isnan(table), np.inf, table), axis=1)
        # An infinity has tied with the NaNs, and only its equals should count.
        ranked -= np.where(table == np.inf, np.isnan(table).sum(axis=1, keepdims=True) / 2, 0)
        ranked[np.isnan(table)] = np.nan
    else:
        _count_below(np.require(table.T, requirements=["C", "W"]), ranked.T)
    return ranked


@kernel
def _count_below(values: Floats, ranked: Floats) -> None:
    """A row a symbol. Among few symbols, comparing every pair in vector registers is quicker than sorting."""
    for first in range(0, values.shape[1], _STRETCH):
        for symbol in range(len(values)):
            own, rank = values[symbol, first : first + _STRETCH], ranked[symbol, first : first + _STRETCH]
            for at in range(len(own)):
                rank[at] = 0.5 if own[at] == own[at] else np.nan
            for rival in range(len(values)):
                other = values[rival, first : first + _STRETCH]
                for at in range(len(own)):
                    rank[at] += (0.5 if other[at] < own[at] else 0.0) + (0.5 if other[at] <= own[at] else 0.0)
