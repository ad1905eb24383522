"""Indicator arithmetic: TA-Lib's, made safe for missing values, short histories and a period of 1."""

from collections.abc import Callable
from typing import Any

import numpy as np
import talib
from numpy.typing import ArrayLike, NDArray

from truetune.core.arrays import Bools, Floats
from truetune.core.errors import StrategyError, unknown
from truetune.core.jit import kernel


def whole_period(period: float) -> int:
    if not (period >= 1 and period == int(period)):
        raise StrategyError(
            f"an indicator's period must be a whole number of bars, at least 1, not {period!r}"
        )
    return int(period)


def in_runs(function: Callable[..., Any], inputs: list[Floats], **settings: Any) -> Any:
    """`function` over each unbroken run of `inputs`, so that one missing value does not spoil all later ones."""
    present = np.isfinite(inputs[0] if len(inputs) == 1 else np.sum(inputs, axis=0))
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
    from talib import abstract

    if name.upper() not in talib.get_functions():
        raise StrategyError(unknown("TA-Lib function", name, talib.get_functions()))
    wanted = getattr(abstract, name.upper()).input_names.values()
    columns = [each for group in wanted for each in ([group] if isinstance(group, str) else group)]
    return in_runs(getattr(talib, name.upper()), [column(each) for each in columns], **settings)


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
    series = np.asarray(values, dtype=np.float64)
    lagged = np.empty_like(series)
    lagged[:bars] = np.nan
    lagged[bars:] = series[: max(len(series) - bars, 0)]
    return lagged


@kernel
def _latch(enter: Bools, leave: Bools, holding: Bools) -> None:
    on = False
    for bar in range(len(enter)):
        on = (on | enter[bar]) & ~leave[bar]
        holding[bar] = on


def _is_true(values: ArrayLike) -> Bools:
    """NaN, as in a warm-up, is false."""
    series = np.asarray(values)
    return np.ascontiguousarray(np.abs(series) > 0 if series.dtype.kind == "f" else series, dtype=bool)


def hold(enter: ArrayLike, leave: ArrayLike) -> NDArray[np.bool_]:
    """True from each bar where `enter` is, until a bar where `leave` is. When both are, `leave` wins."""
    enters, leaves = _is_true(enter), _is_true(leave)
    if enters.shape != leaves.shape:
        raise StrategyError(f"hold() needs two series of one shape, not {enters.shape} and {leaves.shape}")
    if enters.ndim == 2:
        return np.column_stack([hold(*pair) for pair in zip(enters.T, leaves.T, strict=True)])
    holding = np.empty_like(enters)
    _latch(enters, leaves, holding)
    return holding
