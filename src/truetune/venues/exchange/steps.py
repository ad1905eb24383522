"""How a strategy for an exchange is written, and compiling it for the kernel."""

import keyword
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np
from numba import types

from truetune.core.arrays import Floats
from truetune.core.errors import InputError, StrategyError
from truetune.core.space import Params
from truetune.core.user_jit import UserFunction, names_in
from truetune.venues.exchange.book import LANES
from truetune.venues.exchange.kernel import STEP, StepEntry
from truetune.venues.exchange.structs import StructLayout, link, pointer_to
from truetune.venues.exchange.tape import MOST_RUNNERS

F = TypeVar("F", bound=Callable[..., Any])
_EACH_LANE = """
def call(batch):
    for lane in range(batch.lanes):
        market = batch.markets[lane]
        function(market, state_in(market._state){arguments})
"""


@dataclass(frozen=True)
class StepSpec:
    space: Mapping[str, Any]
    constraints: tuple[str, ...]
    state: Mapping[str, float]
    runner_state: Mapping[str, float]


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
    """The step behind one signature, with its parameters in a row of floats. `kinds` says what each is.

    `offered` are the columns of the user's table. Those that its code names follow its own state.
    """

    def __init__(
        self, function: Any, spec: StepSpec, kinds: Mapping[str, type], offered: Sequence[str] = ()
    ) -> None:
        self.step, self.spec, self.kinds = UserFunction(function, "step"), spec, kinds
        self.offered, self.columns = offered, columns_named(function, spec, offered)
        own = [*spec.state.values(), *spec.runner_state.values()]
        self.first_state = np.array([*own, *(math.nan for _ in self.columns)], dtype=np.float64)
        # Numba has one random generator a thread, so trials that seed it cannot take turns at it.
        self.lanes = 1 if any("seed" in name for name in names_in(function)) else LANES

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
        if entry := getattr(self.step.function, "truetune_lanes", None):
            return cast(StepEntry, entry)
        layout = state_layout(self.spec, self.columns, self.offered)
        arguments = "".join(
            f", {kind.__name__}(market._params[{at}])" for at, kind in enumerate(self.kinds.values())
        )
        source, scope = _EACH_LANE.format(arguments=arguments), {"state_in": pointer_to(layout)}
        return cast(StepEntry, self.step.called_by(source, scope, STEP, _nrt=False, no_cpython_wrapper=True))


def state_layout(spec: StepSpec, columns: Sequence[str] = (), offered: Sequence[str] = ()) -> Any:
    """Every name gets a row with a number for each runner. The market's own use only the first."""
    kinds = dict.fromkeys(spec.state, types.float64)
    kinds |= dict.fromkeys((*spec.runner_state, *columns), types.NestedArray(types.float64, (MOST_RUNNERS,)))
    row = 8 * MOST_RUNNERS
    fields = [(name, {"type": kinds[name], "offset": at * row}) for at, name in enumerate(kinds)]
    return StructLayout("state", fields, len(fields) * row, list(offered), {})


def columns_named(function: Any, spec: StepSpec, offered: Sequence[str]) -> tuple[str, ...]:
    """The table's columns that the step may read, in an order that the table's own does not change."""
    if hasattr(function, "truetune_lanes"):
        return ()
    named = names_in(function).intersection(offered)
    if clashes := named & {*spec.state, *spec.runner_state}:
        raise InputError(f"{min(clashes)!r} is in both the step's state and runner_table; rename one")
    return tuple(sorted(named))
