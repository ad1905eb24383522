"""Compiling a user's per-bar step. It is never cached on disk, where a changed constant would be missed."""

import keyword
from collections import namedtuple
from collections.abc import Callable, Mapping
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError

from truetune.core.arrays import Floats
from truetune.core.calling import Signature, name_of
from truetune.core.errors import StrategyError
from truetune.core.space import Params
from truetune.core.user_jit import compile_user_function, why_not_compiled
from truetune.venues.bars.rules import RuleSpec, as_targets
from truetune.venues.bars.views import Bars


class CompiledStep:
    """Calls the step on each bar in turn. It sees that bar's numbers alone, so it cannot look ahead."""

    def __init__(
        self, function: Callable[..., Any], spec: RuleSpec, signature: Signature, inputs: Signature | None
    ):
        self.function, self.spec, self.signature, self.inputs = function, spec, signature, inputs
        first_values = spec.state or {"unused": 0.0}
        self._first_state = np.array(
            [tuple(first_values.values())], dtype=[(name, "f8") for name in first_values]
        )
        self._drivers: dict[tuple[str, ...], Callable[..., None]] = {}
        # By the kinds of value given: a failed compilation is as slow as a good one, and would fail again.
        self._refusals: dict[tuple[Any, ...], str] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledStep, (self.function, self.spec, self.signature, self.inputs)

    def __call__(self, bars: Bars, params: Params, out: Floats) -> None:
        columns = self._columns(bars, params)
        names = tuple(columns)
        if names not in self._drivers:
            self._drivers[names] = _driver(compile_user_function(self.function), names)
        arguments = tuple(params[name] for name in self.signature.names)
        kinds = (names, *(each.dtype for each in columns.values()), *map(_kind_of, arguments))
        if kinds in self._refusals:
            raise StrategyError(self._refusals[kinds])
        try:
            self._drivers[names](tuple(columns.values()), self._first_state.copy(), arguments, out)
        except NumbaError as error:
            self._refusals[kinds] = (
                f"cannot compile the step {name_of(self.function)}: {why_not_compiled(error)}. A step may use "
                f"numbers, math, state.{{{', '.join(self.spec.state or ())}}} and bar.{{{', '.join(names)}}}"
            )
            raise StrategyError(self._refusals[kinds]) from None

    def _columns(self, bars: Bars, params: Params) -> dict[str, Floats]:
        columns = {name: bars[name] for name in bars.columns if bars[name].dtype == np.float64}
        if self.spec.inputs is not None and self.inputs is not None:
            given = self.inputs.call(self.spec.inputs, params, bars)
            if not isinstance(given, Mapping):
                raise StrategyError("`inputs` must return a dict from names to series")
            for name, series in given.items():
                if not (isinstance(series, np.ndarray) and series.shape == (len(bars),)):
                    series = as_targets(series, bars).astype(np.float64)
                columns[name] = series
        return {name: values for name, values in columns.items() if _is_field(name)}


def _kind_of(value: Any) -> Any:
    """Values of one kind compile alike."""
    return type(value) if isinstance(value, int | float | str) else repr(value)


def _is_field(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name) and not name.startswith("_")


def _driver(step: Callable[..., Any], names: tuple[str, ...]) -> Callable[..., None]:
    # Written out column by column, the compiler drops the columns that the step never reads.
    fields = ", ".join(f"columns[{column}][row]" for column in range(len(names)))
    scope = {"Bar": namedtuple("Bar", names)}
    bar_at = numba.njit(inline="always")(eval(f"lambda columns, row: Bar({fields})", scope))

    def drive(columns: Any, states: Any, arguments: Any, out: Floats) -> None:
        state = states[0]
        for row in range(len(out)):
            out[row] = step(bar_at(columns, row), state, *arguments)

    driver: Callable[..., None] = numba.njit(nogil=True)(drive)
    return driver
