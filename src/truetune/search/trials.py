"""Trials as columns, so that bookkeeping costs little beside a backtest of microseconds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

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
        """All the parts in order, without their blocks. A column that a part lacks is NaN there."""
        points = np.concatenate([np.empty((0, dimensions)), *(part.points for part in parts)])
        names = dict.fromkeys(["score", "state", *(name for part in parts for name in part.columns)])
        blanks = np.full(max(map(len, parts), default=0), np.nan)
        columns = {
            name: np.concatenate(
                [
                    blanks[:0],
                    *(part.columns[name] if name in part.columns else blanks[: len(part)] for part in parts),
                ]
            )
            for name in names
        }
        starts = accumulate(map(len, parts), initial=0)
        errors = {
            start + row: why
            for start, part in zip(starts, parts, strict=False)
            for row, why in part.errors.items()
        }
        return cls(points, columns, errors)


@dataclass(frozen=True)
class Task:
    """Points to score, with the merit that each must reach at each rung to escape pruning."""

    points: Floats
    hurdles: tuple[float, ...] = ()
