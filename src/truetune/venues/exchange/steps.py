"""How a strategy for an exchange is written, and compiling it for the kernel."""

import keyword
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numba import types

from truetune.core.arrays import Floats
from truetune.core.errors import InputError, StrategyError
from truetune.core.space import Params
from truetune.core.user_jit import UserFunction
from truetune.venues.exchange.kernel import STEP, StepEntry
from truetune.venues.exchange.structs import StructLayout, link, pointer_to
from truetune.venues.exchange.tape import MOST_RUNNERS

F = TypeVar("F", bound=Callable[..., Any])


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
        self.step, self.spec, self.kinds = UserFunction(function, "step"), spec, kinds

    def rows(self, batch: Sequence[Params]) -> Floats:
        try:
            rows = np.array([[params[name] for name in self.kinds] for params in batch], dtype=np.float64)
        except (TypeError, ValueError):
            raise StrategyError(f"a step's parameters are numbers or booleans, not {batch[0]}") from None
        for column, (name, kind) in zip(rows.T, self.kinds.items(), strict=True):
            if kind is not float and (column % 1).any():
                raise StrategyError(f"{name} is a whole number in the step's defaults and space; give it one")
        return rows

    def compiled(self) -> StepEntry:
        return self.step.once("entry", self._compile)

    def _compile(self) -> StepEntry:
        link()
        arguments = "".join(f", {kind.__name__}(row[{at}])" for at, kind in enumerate(self.kinds.values()))
        source = f"def call(market, state, row): function(market, state_in(state){arguments})"
        scope = {"state_in": pointer_to(self.spec.layout)}
        entry: StepEntry = self.step.called_by(source, scope, STEP, _nrt=False, no_cpython_wrapper=True)
        return entry
