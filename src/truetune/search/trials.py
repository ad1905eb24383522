"""Trials as columns, so that bookkeeping costs little beside a backtest of microseconds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats, Ints
from truetune.core.objective import State


@dataclass(frozen=True)
class Trials:
    """Consecutive trials. `columns` always has `score` and `state`, and any metrics beside them."""

    points: Floats
    columns: Mapping[str, Floats]
    errors: Mapping[int, str] = field(default_factory=dict)
    blocks: NDArray[np.float32] | None = None  # see core.metrics; they go to the store, not to memory

    def __len__(self) -> int:
        return len(self.points)

    @property
    def scores(self) -> Floats:
        return self.columns["score"]

    @property
    def complete(self) -> Ints:
        """The numbers of the trials that count."""
        return np.flatnonzero(self.columns["state"] == State.COMPLETE)

    def fates(self) -> Counter[State]:
        counts = np.bincount(self.columns["state"].astype(np.int64))
        return Counter({State(code): int(count) for code, count in enumerate(counts) if count})

    def failures(self) -> str:
        return (
            f"{len(self.errors):,} of {len(self):,} trials failed; the first: {self.errors[min(self.errors)]}"
        )

    def part(self, start: int, stop: int) -> "Trials":
        return Trials(
            self.points[start:stop],
            {name: values[start:stop] for name, values in self.columns.items()},
            {row - start: error for row, error in self.errors.items() if start <= row < stop},
        )

    @classmethod
    def failed(cls, points: Floats, reason: str, worst: float) -> "Trials":
        columns = {"score": np.full(len(points), worst), "state": np.full(len(points), float(State.FAILED))}
        return cls(points, columns, dict.fromkeys(range(len(points)), reason))

    @classmethod
    def join(cls, parts: Sequence["Trials"], dimensions: int) -> "Trials":
        log = TrialLog(sum(map(len, parts)), dimensions)
        for part in parts:
            log.add(part)
        return log.trials()


class TrialLog:
    """Gathers trials into columns made once. Memory that is reserved but not yet written costs nothing."""

    def __init__(self, capacity: int, dimensions: int) -> None:
        self.count = 0
        self.errors: dict[int, str] = {}
        self._points = np.empty((capacity, dimensions))
        self._columns = {"score": np.empty(capacity), "state": np.empty(capacity)}

    def add(self, trials: Trials) -> None:
        """Append `trials`, without their blocks. A column that some trials lack is NaN for them."""
        rows = slice(self.count, self.count + len(trials))
        for name in trials.columns:
            if name not in self._columns:
                self._columns[name] = np.empty(len(self._points))
                self._columns[name][: self.count] = np.nan
        for name, column in self._columns.items():
            column[rows] = trials.columns.get(name, np.nan)
        self._points[rows] = trials.points
        self.errors.update({self.count + row: why for row, why in trials.errors.items()})
        self.count = rows.stop

    def trials(self) -> Trials:
        columns = {name: column[: self.count] for name, column in self._columns.items()}
        return Trials(self._points[: self.count], columns, self.errors)


@dataclass(frozen=True)
class Task:
    """Points to score, with the merit that each must reach at each rung to escape pruning."""

    points: Floats
    hurdles: Floats | None = None

    def part(self, start: int, stop: int) -> "Task":
        return Task(self.points[start:stop], None if self.hurdles is None else self.hurdles[start:stop])
