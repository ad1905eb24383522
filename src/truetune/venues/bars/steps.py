"""Compiling a user's per-bar step."""

import keyword
import math
from collections import namedtuple
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from truetune.core.arrays import Floats
from truetune.core.calling import Signature
from truetune.core.errors import StrategyError
from truetune.core.space import Params
from truetune.core.user_jit import UserFunction
from truetune.venues.bars.broker import STEP, LiveStep
from truetune.venues.bars.data import BarData
from truetune.venues.bars.layout import ORDER_TERMS
from truetune.venues.bars.rules import RuleSpec, as_targets
from truetune.venues.bars.views import Bars

_OF_THE_POSITION = ("position", "entry_price", "bars_held")
_NO_NUMBERS = (math.nan,) * len(ORDER_TERMS)
_LOOP = """
def call(columns, states, arguments, out):
    state = states[0]
    for row in range(len(out)):
        out[row] = function(Bar({fields}), state, *arguments)
"""
_ONE_BAR = """
def call(columns, state, numbers, row, position, entry_price, bars_held):
    return answer_of(function(Bar({fields}), state.view(STATE)[0], {arguments}))
"""


class CompiledStep:
    """Calls the step on each bar in turn. It sees that bar's numbers alone, so it cannot look ahead.

    One that returns targets from the bars alone runs ahead of the simulator, which is quicker. One that reads its
    position or sends orders is called by the simulator.
    """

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

    def __call__(self, data: BarData, params: Params) -> Floats | LiveStep:
        columns = [self._columns(bars, params) for bars, _ in data.listed]
        arguments, targets = tuple(params[name] for name in self.signature.names), np.empty(data.offsets[-1])
        for own, (_, rows) in zip(columns, data.listed, strict=True):
            given = (tuple(own.values()), self._first_state.copy(), arguments, targets[rows])
            try:
                loop = self._loop(tuple(own), given)
            except StrategyError:
                return self._live(columns, arguments)
            loop(*given)
        return targets

    def _loop(self, names: tuple[str, ...], given: tuple[Any, ...]) -> Any:
        # Written out column by column, the compiler drops the columns that the step never reads.
        def driver() -> Any:
            fields = ", ".join(f"columns[{column}][row]" for column in range(len(names)))
            return self.step.called_by(_LOOP.format(fields=fields), {"Bar": namedtuple("Bar", names)})

        loop = self.step.once(names, driver)
        kinds = (names, *(each.dtype for each in given[0]), *map(_kind_of, given[2]))
        self.step.once(kinds, lambda: loop.compile(tuple(map(loop.typeof_pyval, given))))
        return loop

    def _live(self, columns: list[dict[str, Floats]], arguments: tuple[Any, ...]) -> LiveStep:
        kinds = {name: each.dtype for name, each in columns[0].items() if all(name in own for own in columns)}
        is_number = [isinstance(each, int | float) for each in arguments]
        key: Any = (
            *kinds.items(),
            *(type(each) if isinstance(each, int | float) else repr(each) for each in arguments),
        )
        fields = ", ".join([*kinds, *(name for name in _OF_THE_POSITION if name not in kinds)])
        advice = (
            f". A step may use numbers, math, state.{{{', '.join(self.spec.state or ())}}} and bar.{{{fields}}}, "
            "and returns either targets, or tt.orders(...) and None"
        )
        call, as_orders = self.step.once(key, lambda: self._compiled(kinds, arguments), advice)
        table = np.empty((len(kinds), sum(len(own["close"]) for own in columns)))
        for row, name in zip(table, kinds, strict=True):
            np.concatenate([own[name] for own in columns], out=row)
        numbers = np.array(
            [each if fits else 0 for each, fits in zip(arguments, is_number, strict=True)], float
        )
        return LiveStep(call, as_orders, table, self._first_state.view(np.float64), numbers)

    def _compiled(self, kinds: Mapping[str, np.dtype[Any]], arguments: tuple[Any, ...]) -> tuple[Any, bool]:
        """The step behind the simulator's one signature, and whether it returns orders."""
        own = [name for name in _OF_THE_POSITION if name not in kinds]
        scope = {
            "Bar": namedtuple("Bar", [*kinds, *own]),
            "STATE": self._first_state.dtype,
            "answer_of": _answer_of,
        }
        fields, passed = [], []
        for at, kind in enumerate(kinds.values()):
            scope[f"column_{at}"] = kind.type
            fields.append(f"column_{at}(columns[{at}, row])")
        for at, value in enumerate(arguments):
            is_number = isinstance(value, int | float)
            scope[f"given_{at}"] = type(value) if is_number else value
            passed.append(f"given_{at}(numbers[{at}])" if is_number else f"given_{at}")
        source = _ONE_BAR.format(fields=", ".join([*fields, *own]), arguments=", ".join(passed))
        call = self.step.called_by(source, scope, STEP)
        compiled: Any = scope["function"]
        return call, _is_order(compiled.nopython_signatures[-1].return_type)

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


def _is_order(returned: Any) -> bool:
    return isinstance(returned.type if isinstance(returned, types.Optional) else returned, types.BaseTuple)


def _answer_of(returned: Any) -> tuple[float, ...]:
    """What a step returned, as the simulator takes it. It exists only in compiled code."""
    raise NotImplementedError


@overload(_answer_of)  # type: ignore[untyped-decorator]
def _compiled_answer(returned: Any) -> Callable[[Any], tuple[float, ...]]:
    def of_an_order(returned: Any) -> tuple[float, ...]:
        return (0.0, *_NO_NUMBERS) if returned is None else returned

    def of_a_target(returned: Any) -> tuple[float, ...]:
        return (0.0 if returned is None else returned * 1.0, *_NO_NUMBERS)

    return of_an_order if _is_order(returned) else of_a_target


def _kind_of(value: Any) -> Any:
    """Values of one kind compile alike."""
    return type(value) if isinstance(value, int | float | str) else repr(value)


def _is_field(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name) and not name.startswith("_")
