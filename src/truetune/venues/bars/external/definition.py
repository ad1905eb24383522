"""What marks a backtest as an outside one. Nothing here imports an engine."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

BACKTESTING, FREQTRADE, VECTORBT = "backtesting", "freqtrade", "vectorbt"


@dataclass(frozen=True)
class ExternalSpec:
    """What the decorator pins to a function or a class, which stays as it was."""

    space: Mapping[str, Any] = field(default_factory=dict)
    constraints: tuple[str, ...] = ()


def external(*, constraints: str | Iterable[str] = (), **ranges: Any) -> Callable[[F], F]:
    """Mark `function(frame, **params)` as a whole backtest, and give it its parameter ranges.

    `frame` has one symbol's `open`, `high`, `low`, `close` and `volume` by time, and the data's other columns.
    The function returns each bar's return after costs, dated at the bar that earned it. It may instead return a
    table of `returns` and `position`, a vectorbt portfolio, or what backtesting.py's `Backtest.run` gives.

    Args:
        constraints: Rules between parameters, such as "fast < slow".
        **ranges: For each parameter, `(low, high)`, `(low, high, step)` or a list of choices.

    Returns:
        A decorator. The function can still be called as it was.

    Example:
        >>> @tt.external(days=(20, 60, 20))
        ... def momentum(frame, days=40):
        ...     held = (frame.close.pct_change(days) > 0).astype(float).shift(1)
        ...     return held * frame.close.pct_change() - 0.001 * held.diff().abs()
        >>> tt.tune(momentum, "prices.csv.gz", audit=False).trials["days"].tolist()
        [20, 40, 60]
    """

    def pin(function: Any) -> Any:
        rules = (constraints,) if isinstance(constraints, str) else tuple(constraints)
        function.truetune_external = ExternalSpec(ranges, rules)
        return function

    return pin


def spec_of(definition: Any) -> ExternalSpec:
    spec: ExternalSpec = getattr(definition, "truetune_external", ExternalSpec())
    return spec


def library_of(kind: Any) -> str | None:
    """The engine that a class comes from, or builds on."""
    packages = {each.__module__.partition(".")[0] for each in getattr(kind, "__mro__", ())}
    return next((name for name in (BACKTESTING, FREQTRADE, VECTORBT) if name in packages), None)


def outside_venue(definition: Any) -> str | None:
    """The venue that runs an outside backtest; None for anything else."""
    library = library_of(definition)
    if library == FREQTRADE:
        return FREQTRADE
    return "external" if library == BACKTESTING or hasattr(definition, "truetune_external") else None
