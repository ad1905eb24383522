"""Compiling a user's per-bar step."""

import keyword
from collections import namedtuple
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.calling import Signature
from truetune.core.errors import StrategyError
from truetune.core.space import Params
from truetune.core.user_jit import UserFunction
from truetune.venues.bars.rules import RuleSpec, as_targets
from truetune.venues.bars.views import Bars

_DRIVER = """
def call(columns, states, arguments, out):
    state = states[0]
    for row in range(len(out)):
        out[row] = function(Bar({fields}), state, *arguments)
"""


class CompiledStep:
    """Calls the step on each bar in turn. It sees that bar's numbers alone, so it cannot look ahead."""

    def __init__(
        self, function: Callable[..., Any], spec: RuleSpec, signature: Signature, inputs: Signature | None
    ):
        self.step, self.spec, self.signature, self.inputs = (
            UserFunction(function, "step"),
            spec,
            signature,
            inputs,
        )
        first_values = spec.state or {"unused": 0.0}
        self._first_state = np.array(
            [tuple(first_values.values())], dtype=[(name, "f8") for name in first_values]
        )

    def __call__(self, bars: Bars, params: Params, out: Floats) -> None:
        columns = self._columns(bars, params)
        names, arguments = tuple(columns), tuple(params[name] for name in self.signature.names)
        given = (tuple(columns.values()), self._first_state.copy(), arguments, out)
        driver, advice = self.step.once(names, lambda: self._driver(names))
        kinds = (names, *(each.dtype for each in columns.values()), *map(_kind_of, arguments))
        self.step.once(kinds, lambda: driver.compile(tuple(map(driver.typeof_pyval, given))), advice)
        driver(*given)

    def _driver(self, names: tuple[str, ...]) -> tuple[Any, str]:
        """The loop over bars with these columns, and what to tell a user whose step does not fit it."""
        state, bar = ", ".join(self.spec.state or ()), ", ".join(names)
        advice = f". A step may use numbers, math, state.{{{state}}} and bar.{{{bar}}}"
        # Written out column by column, the compiler drops the columns that the step never reads.
        fields = ", ".join(f"columns[{column}][row]" for column in range(len(names)))
        return self.step.called_by(_DRIVER.format(fields=fields), {"Bar": namedtuple("Bar", names)}), advice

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
