"""What the loop needs of the thing it tunes: parameter sets in, scores out."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from truetune.core.calling import Signature, explain
from truetune.core.objective import Objective, State
from truetune.core.space import Params, Space
from truetune.search.trials import Task, Trials


class Scorer(ABC):
    """A job for the workers. It pickles, and gives a point the same score wherever it runs."""

    space: Space
    objective: Objective
    thread_safe: ClassVar[bool] = True
    least_batch: int = 1  # as for a simulator
    can_prune: ClassVar[bool] = False  # it can score a first part of a trial's work

    @abstractmethod
    def __call__(self, task: Task) -> Trials: ...


@dataclass(frozen=True)
class FunctionScorer(Scorer):
    """Scores points with any function from parameters to one number."""

    function: Callable[..., Any]
    signature: Signature
    space: Space
    objective: Objective
    thread_safe: ClassVar[bool] = False  # an existing backtest may keep global state

    def value(self, params: Params) -> float:
        return as_number(self.signature.call(self.function, params))

    def __call__(self, task: Task) -> Trials:
        values, errors = np.full(len(task.points), np.nan), {}
        for row, params in enumerate(self.space.batch(task.points)):
            try:
                values[row] = self.value(params)
            except (Exception, SystemExit) as error:
                errors[row] = explain(error)
        states = np.where(np.isfinite(values), float(State.COMPLETE), float(State.UNDEFINED))
        states[list(errors)] = State.FAILED
        return Trials(task.points, {"score": self.objective.scores(values, states), "state": states}, errors)


def as_number(result: Any) -> float:
    if result is None or isinstance(result, str) or math.prod(np.shape(result)) != 1:
        raise TypeError(f"the function must return one number, not {type(result).__name__}")
    return float(np.asarray(result).item())
