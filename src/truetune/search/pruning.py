"""Stopping a costly trial that trails the earlier rounds on a first part of its work."""

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.objective import State
from truetune.core.space import Point, Space, as_points
from truetune.search.trials import Trials

RUNGS = (0.25, 0.5)  # shares of the work at which a trial is compared
_WITNESSES = 4  # trials that must have reached a rung before it stops any
_STOPPED = 2 / 3  # the share of those that a trial must beat


def rung_column(rung: int) -> str:
    return f"merit_at_rung_{rung + 1}"


class Pruner:
    """Sets each hurdle among the merits of the trials that reached its rung."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._merits: list[list[float]] = [[] for _ in RUNGS]
        self._fitted: set[Point] = set()

    def learn(self, trials: Trials) -> None:
        for rung, merits in enumerate(self._merits):
            reached = trials.columns.get(rung_column(rung), np.empty(0))
            merits.extend(reached[np.isfinite(reached)].tolist())
        whole = trials.points[trials.columns["state"] != State.PRUNED]
        self._fitted.update(map(self._space.fit_of, as_points(whole)))

    def hurdles(self, points: Floats) -> Floats:
        """A row for each point and a column for each rung. NaN where its fits are made, so stopping saves nothing."""
        levels = [
            np.quantile(seen, _STOPPED) if len(seen) >= _WITNESSES else -np.inf for seen in self._merits
        ]
        fitted = np.array([self._space.fit_of(point) in self._fitted for point in as_points(points)])
        return np.where(fitted[:, np.newaxis], np.nan, levels)
