"""Stopping a costly trial that trails the earlier rounds on the first part of the window."""

import numpy as np

from truetune.search.trials import Trials

RUNGS = (0.25, 0.5)  # shares of the window at which a trial is compared
_WITNESSES = 8  # trials that must have reached a rung before it stops any


def rung_column(rung: int) -> str:
    return f"merit_at_rung_{rung + 1}"


class Pruner:
    """Sets each hurdle at the median of the trials that reached its rung."""

    def __init__(self) -> None:
        self._merits: list[list[float]] = [[] for _ in RUNGS]

    def learn(self, trials: Trials) -> None:
        for rung, merits in enumerate(self._merits):
            reached = trials.columns.get(rung_column(rung), np.empty(0))
            merits.extend(reached[np.isfinite(reached)].tolist())

    def hurdles(self) -> tuple[float, ...]:
        return tuple(float(np.median(seen)) if len(seen) >= _WITNESSES else -np.inf for seen in self._merits)
