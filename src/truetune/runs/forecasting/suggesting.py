"""A space written as a function of an Optuna trial, as a `Space` for our own search."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from truetune.core.dimensions import Choice, Dimension, Range
from truetune.core.errors import InputError
from truetune.core.space import Params, Space

_PROBES = 200  # random walks through the function, to meet the parameters behind its conditions


@dataclass
class Suggester:
    """Stands in for `optuna.Trial`. It answers with the nearest allowed to `values`, or else at random."""

    values: Mapping[str, Any]
    seed: int = 0
    params: Params = field(default_factory=dict)
    asked: dict[str, Dimension] = field(default_factory=dict)

    def suggest_float(
        self, name: str, low: float, high: float, *, step: float | None = None, log: bool = False
    ) -> Any:
        return self._suggest(name, Range(float(low), float(high), step, log))

    def suggest_int(self, name: str, low: int, high: int, step: int = 1, log: bool = False) -> Any:
        return self._suggest(name, Range(int(low), int(high), step, log))

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        return self._suggest(name, Choice(list(choices)))

    def _suggest(self, name: str, dimension: Dimension) -> Any:
        if name in self.values:
            code = dimension.code(self.values[name])
        else:
            code = float(dimension.spread(np.random.default_rng([self.seed, len(self.asked)]).random(1))[0])
        self.asked[name] = dimension
        return self.params.setdefault(name, dimension.value(code))


def suggested(function: Callable[[Any], Any], trial: Suggester) -> Params:
    params = function(trial)
    if not isinstance(params, Mapping):
        raise InputError(f"param_space must return a dict of parameters, not {type(params).__name__}")
    return dict(params)


def space_of(function: Callable[[Any], Any]) -> Space:
    """Every parameter that the function asks for, each over the widest of the ranges it is given."""
    dimensions: dict[str, Dimension] = {}
    for probe in range(_PROBES):
        suggested(function, trial := Suggester({}, probe))
        for name, new in trial.asked.items():
            old = dimensions.setdefault(name, new)
            if isinstance(old, Range) and isinstance(new, Range):
                dimensions[name] = replace(old, low=min(old.low, new.low), high=max(old.high, new.high))
            elif isinstance(old, Choice) and isinstance(new, Choice):
                dimensions[name] = Choice([*old.choices, *new.choices])
            else:
                raise InputError(
                    f"param_space asks for {name!r} both as a number and as a choice; use two names"
                )
    return Space.parse(dimensions)
