"""How a strategy for an exchange is written, and compiling it for the kernel."""

import keyword
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numba
import numpy as np
from numba import types
from numba.core.errors import NumbaError

from truetune.core.arrays import Floats
from truetune.core.calling import name_of
from truetune.core.errors import InputError, StrategyError
from truetune.core.space import Params
from truetune.core.user_jit import compile_user_function, why_not_compiled
from truetune.venues.exchange.kernel import STEP, Step
from truetune.venues.exchange.structs import StructLayout, link, pointer_to
from truetune.venues.exchange.tape import MOST_RUNNERS

F = TypeVar("F", bound=Callable[..., Any])
_COMPILING = threading.Lock()


@dataclass(frozen=True)
class StepSpec:
    space: Mapping[str, Any]
    constraints: tuple[str, ...]
    state: Mapping[str, float]
    runner_state: Mapping[str, float]

    @property
    def first_state(self) -> Floats:
        return np.array([*self.state.values(), *self.runner_state.values()], dtype=np.float64)

    @property
    def layout(self) -> Any:
        """Every name gets a row with a number for each runner. The market's own use only the first."""
        kinds = dict.fromkeys(self.state, types.float64)
        kinds |= dict.fromkeys(self.runner_state, types.NestedArray(types.float64, (MOST_RUNNERS,)))
        row = 8 * MOST_RUNNERS
        fields = [(name, {"type": kinds[name], "offset": at * row}) for at, name in enumerate(kinds)]
        return StructLayout("state", fields, len(fields) * row, [])


def exchange_step(
    *,
    state: Mapping[str, float] | None = None,
    runner_state: Mapping[str, float] | None = None,
    constraints: str | Iterable[str] = (),
    **space: Any,
) -> Callable[[F], F]:
    """Mark `function(market, state, **params)` as a strategy that is compiled and called after each update.

    `state` names the numbers it keeps for a market, with their first values: `state.bets`. `runner_state`
    names those it keeps for each runner: `state.mean[runner.index]`. The report draws these, except
    for names that start with an underscore.
    """
    rules = (constraints,) if isinstance(constraints, str) else tuple(constraints)
    spec = StepSpec(space, rules, dict(state or {}), dict(runner_state or {}))
    for name, first in (*spec.state.items(), *spec.runner_state.items()):
        if not name.isidentifier() or keyword.iskeyword(name) or not isinstance(first, int | float):
            raise InputError(f"state is given as names with first numbers, not {name!r}: {first!r}")
        if name in spec.state and name in spec.runner_state:
            raise InputError(f"{name!r} is in both state and runner_state; rename one")

    def pin(function: F) -> F:
        vars(function).update(truetune_venue="exchange", truetune_step=spec)
        return function

    return pin


class CompiledMarketStep:
    """The step behind one signature, with its parameters in a row of floats. `kinds` says what each is."""

    def __init__(self, function: Any, spec: StepSpec, kinds: Mapping[str, type]) -> None:
        self.function, self.spec, self.kinds = function, spec, kinds
        self._entry: Step | str | None = None  # the text says why it does not compile

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledMarketStep, (self.function, self.spec, self.kinds)

    def rows(self, batch: Sequence[Params]) -> Floats:
        try:
            rows = np.array([[params[name] for name in self.kinds] for params in batch], dtype=np.float64)
        except (TypeError, ValueError):
            raise StrategyError(f"a step's parameters are numbers or booleans, not {batch[0]}") from None
        for column, (name, kind) in zip(rows.T, self.kinds.items(), strict=True):
            if kind is not float and (column % 1).any():
                raise StrategyError(f"{name} is a whole number in the step's defaults and space; give it one")
        return rows

    def compiled(self) -> Step:
        with _COMPILING:
            if self._entry is None:
                try:
                    self._entry = self._compile()
                except NumbaError as error:
                    self._entry = (
                        f"cannot compile the step {name_of(self.function)}: {why_not_compiled(error)}"
                    )
        if isinstance(self._entry, str):
            raise StrategyError(self._entry)
        return self._entry

    def _compile(self) -> Step:
        link()
        # Our own steps are kernels, and come from the disk cache.
        ours = self.function.__module__.startswith("truetune.venues.exchange.")
        step = self.function if ours else compile_user_function(self.function)
        arguments = "".join(f", {kind.__name__}(row[{at}])" for at, kind in enumerate(self.kinds.values()))
        scope = {"step": step, "state_in": pointer_to(self.spec.layout)}
        exec(f"def call(market, state, row):\n    step(market, state_in(state){arguments})", scope)
        entry: Step = numba.njit(STEP, nogil=True, _nrt=False, no_cpython_wrapper=True)(scope["call"])
        return entry
