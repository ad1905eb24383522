"""The `[search]` table, and the plan that fixes every trial of a search."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic import Field

from truetune.core.settings import Settings
from truetune.core.space import Params

MAX_TRIALS = 5_000_000


class SearchSettings(Settings):
    sampler: Any = "auto"  # a name, "file.py:Class", or a Sampler subclass
    trials: int | None = Field(None, ge=1, le=MAX_TRIALS)
    seconds: float | None = Field(None, gt=0)
    timeout: float | None = Field(None, gt=0)  # seconds that one trial may take
    prune: bool | None = None  # by default, for strategies that fit models under an adaptive sampler
    guess: dict[str, Any] | None = None  # the first trial


@dataclass(frozen=True)
class Plan:
    """With the scores, this alone decides the trials. Replaying it resumes or repeats a search."""

    sampler: Any  # a built-in sampler's name, or a Sampler subclass
    seed: int
    trials: int
    # The trial counts at which each leg ends. Annealing cools over a leg; raising `trials` adds one.
    legs: tuple[int, ...]
    costly: bool = False
    prune: bool = False
    guess: Params | None = None
    timed: bool = False  # the budget began as time alone, so a trial that costs no fit is all but free

    def progress(self, done: int) -> float:
        """How far `done` trials are through their leg, from 0 to 1."""
        start = 0
        for stop in self.legs:
            if done < stop:
                return (done - start) / (stop - start)
            start = stop
        return 1.0

    def choices(self) -> dict[str, Any]:
        """What a run stores, since its study alone would not give it again."""
        return {"sampler": self.sampler, "legs": self.legs, "prune": self.prune, "timed": self.timed}

    def bound_by(self, stored: Mapping[str, Any]) -> Self:
        """This plan with a run's stored `choices`, so that "auto" does not choose again."""
        sampler = stored["sampler"] if isinstance(self.sampler, str) else self.sampler
        legs = tuple(stored["legs"])
        return replace(self, sampler=sampler, legs=legs, prune=stored["prune"], timed=stored["timed"])

    def after(self, stored: Mapping[str, Any], done: int) -> Self:
        """This plan as the continuation of one that ran `done` trials with these `choices`."""
        old = self.bound_by(stored)
        begun = tuple(stop for start, stop in zip((0, *old.legs), old.legs, strict=False) if start < done)
        return replace(old, legs=begun + tuple(stop for stop in self.legs if stop > max(begun, default=0)))
