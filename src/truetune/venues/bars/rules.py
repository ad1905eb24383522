"""How a rule is written: a function from bars to target positions, with its parameter ranges."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truetune.core.arrays import Floats
from truetune.core.calling import explain
from truetune.core.errors import StrategyError, unknown
from truetune.core.jit import kernel
from truetune.venues.bars.data import BarData
from truetune.venues.bars.external.definition import library_of
from truetune.venues.bars.history import bar_returns
from truetune.venues.bars.views import View

F = TypeVar("F", bound=Callable[..., Any])
_FEWEST_TO_TELL = 20
_MARK_IT = "If the function is a backtest, which gives returns and not positions, mark it with @tt.external()"

# One thread at a time runs users' functions while the others simulate. The functions then need not be
# thread-safe, and threads do not fight over the GIL at every small NumPy call, which halves their speed.
USER_CODE = threading.RLock()


@contextmanager
def running_user_code() -> Iterator[None]:
    with USER_CODE, np.errstate(divide="ignore", invalid="ignore"):
        yield


@dataclass(frozen=True)
class RuleSpec:
    """What the decorators pin to a function, which stays an ordinary function."""

    space: Mapping[str, Any] = field(default_factory=dict)
    constraints: tuple[str, ...] = ()
    universe: bool = False
    state: Mapping[str, float] | None = None  # set for a per-bar step
    inputs: Callable[..., Mapping[str, Any]] | None = None


def spec_of(function: Any) -> RuleSpec:
    spec: RuleSpec = getattr(function, "truetune_rule", RuleSpec())
    return spec


def _pin(spec: RuleSpec) -> Callable[[F], F]:
    def pin(function: F) -> F:
        vars(function)["truetune_rule"] = spec
        return function

    return pin


def _listed(constraints: str | Iterable[str]) -> tuple[str, ...]:
    return (constraints,) if isinstance(constraints, str) else tuple(constraints)


def strategy(
    *, constraints: str | Iterable[str] = (), universe: bool = False, **space: Any
) -> Callable[[F], F]:
    """Give `function(bars, **params)` its parameter ranges.

    The function returns the position wanted at each bar's close, as a share of equity: 1 is fully long,
    -1 fully short, 0 or NaN flat. Or it returns `tt.orders(...)`.

    Args:
        constraints: Rules between parameters, such as "fast < slow".
        universe: The function sees all symbols at once, and returns a column for each.
        **space: For each parameter, `(low, high)`, `(low, high, step)` or a list of choices.

    Returns:
        A decorator. The function can still be called as it was.

    Example:
        >>> @tt.strategy(days=(20, 60, 20))
        ... def momentum(bars, days=40):
        ...     return bars.returns(days) > 0
        >>> tt.tune(momentum, "prices.csv.gz", audit=False).trials["days"].tolist()
        [20, 40, 60]
    """
    return _pin(RuleSpec(space, _listed(constraints), universe))


def step(
    *,
    state: Mapping[str, float] | None = None,
    inputs: Callable[..., Mapping[str, Any]] | None = None,
    constraints: str | Iterable[str] = (),
    **space: Any,
) -> Callable[[F], F]:
    """Mark `function(bar, state, **params)` as a rule that is compiled and called once for each bar.

    `state` gives the numbers it keeps between bars, with their first values. `inputs(bars, **params)` gives
    named series, such as indicators, that appear on `bar` beside its prices, its `position`, `entry_price` and
    `bars_held`. It returns a target, or else `tt.orders(...)` or None.
    """
    return _pin(RuleSpec(space, _listed(constraints), state=dict(state or {}), inputs=inputs))


def as_targets(result: Any, view: View, may_change: bool = True) -> NDArray[Any]:
    """What a rule returned for one symbol; a copy, if the rule may change it later."""
    if not (isinstance(result, np.ndarray) and result.shape == (len(view),)):
        result = _as_series(result, view)
    if result.dtype.kind not in "biuf":
        raise StrategyError(
            f"the strategy must return numbers or booleans, not values of type {result.dtype}"
        )
    targets: NDArray[Any] = result.copy() if may_change else result
    return targets


def compact(targets: NDArray[Any]) -> NDArray[Any]:
    """As bytes where all are 1, 0 or -1, since those are far quicker to pass on and to search."""
    if targets.itemsize != 8 or not targets.flags.carray:  # the kernel is compiled for the usual arrays alone
        return targets
    sides = np.empty(len(targets), np.int8)
    return sides if _as_sides(targets, sides) else targets


@kernel
def _as_sides(targets: NDArray[Any], sides: NDArray[np.int8]) -> bool:
    """Whether `sides` says all that they do. NaN is flat, but a NaN at the end may be one of only NaNs: a fault."""
    others = 0
    for at in range(len(targets)):
        side = 1.0 if targets[at] > 0 else -1.0 if targets[at] < 0 else 0.0
        sides[at] = np.int32(side)
        others += abs(targets[at] - side) > 0
    return len(targets) > 0 and not others and targets[-1] == targets[-1]


def pandas_hint(error: AttributeError) -> str | None:
    """For a function that was written for a DataFrame, and is run as a rule."""
    if not (isinstance(error.obj, np.ndarray) and hasattr(pd.Series, error.name or "")):
        return None
    return f"{explain(error)}. A rule's columns are arrays, and `bars.df` has them in pandas. {_MARK_IT}"


def objections_to(targets: NDArray[Any], data: BarData) -> dict[str, str]:
    """A backtest that is run as a rule has its returns traded as tiny positions, and that is not what was meant."""
    moves = np.concatenate([bar_returns(history) for history in data.histories])
    sizes = np.abs(np.nan_to_num(targets))
    is_held = sizes > 0
    are_moves = np.isclose(sizes[is_held], np.abs(moves[is_held]), rtol=1e-6, atol=0)
    if len(are_moves) < _FEWEST_TO_TELL or are_moves.mean() < 0.5:
        return {}
    return {"positions": f"Most of its positions are the size of that bar's own return. {_MARK_IT}."}


def _as_series(result: Any, view: View) -> Any:
    if library := library_of(type(result)):
        raise StrategyError(f"the strategy returned {library}'s {type(result).__name__}. {_MARK_IT}")
    if isinstance(result, pd.Series):
        if isinstance(result.index, pd.DatetimeIndex) and not result.index.equals(view.time):
            if view.time.tz is not None:  # a rule may have moved to local time, or dropped the zone
                result = result.tz_convert("UTC") if result.index.tz else result.tz_localize("UTC")
            if not result.index.isin(view.time).all():
                raise StrategyError("the strategy returned dates that are not in its bars; use only `bars`")
            result = result.reindex(view.time)
        return _checked(result.to_numpy(dtype=np.float64, na_value=np.nan), (len(view),))
    if result is None:
        raise StrategyError("the strategy returned None; return the target position for each bar")
    series = np.asarray(result)
    return np.broadcast_to(series, len(view)) if series.ndim == 0 else _checked(series, (len(view),))


def _checked(values: Any, shape: tuple[int, ...]) -> Any:
    if values.shape != shape:
        raise StrategyError(
            f"the strategy returned shape {values.shape}; the bars need {shape}, a target for each"
        )
    return values


def universe_rows(result: Any, data: BarData, blank: float = 0.0) -> NDArray[Any]:
    """A table, or a mapping from symbol to series, by row of the data. Symbols left out are `blank`."""
    universe = data.universe
    if isinstance(result, pd.DataFrame | Mapping):
        for symbol in result.keys() - set(universe.symbols) if isinstance(result, Mapping) else result:
            if symbol not in universe.symbols:
                raise StrategyError(f"the strategy returned an {unknown('symbol', symbol, universe.symbols)}")
        if isinstance(result, pd.DataFrame) and result.index.equals(universe.time):
            table = result.reindex(columns=list(universe.symbols)).to_numpy(dtype=np.float64, na_value=np.nan)
        else:
            table = np.full((len(universe), len(universe.symbols)), blank, order="F")
            for symbol, series in result.items():
                table[:, universe.symbols.index(symbol)] = as_targets(series, universe)
    else:
        table = np.asarray(result)
        table = table if table.dtype == bool else np.asarray(table, np.float64)
        table = _checked(table, (len(universe), len(universe.symbols)))
    return np.concatenate([table[rows, column] for column, rows in enumerate(universe.rows)])


def write_universe_targets(result: Any, data: BarData, out: Floats) -> None:
    out[:] = universe_rows(result, data)
