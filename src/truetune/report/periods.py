"""A ledger's returns by calendar period, and its drawdowns."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.ledger import Ledger, returns_of


def returns_by(ledger: Ledger, unit: Literal["Y", "M", "D"]) -> tuple[np.ndarray, Floats]:
    """Each year, month or day in which the ledger has periods, and its return."""
    first, last = ledger.times[[0, -1]].view("M8[ns]").astype(f"M8[{unit}]")
    step = np.timedelta64(1, unit)
    dates = np.arange(first, last + step, step)
    starts = np.append(
        np.searchsorted(ledger.times, dates.astype("M8[ns]").view(np.int64)), len(ledger.times)
    )
    return dates[np.diff(starts) > 0], returns_of(ledger.equity[np.unique(starts)], ledger.compounding)


@dataclass(frozen=True)
class Drawdown:
    depth: float
    peak: int  # times
    trough: int
    end: int
    recovered: bool

    @property
    def length(self) -> int:
        return self.end - self.peak


def drawdowns(ledger: Ledger, most: int) -> list[Drawdown]:
    """The `most` deepest, deepest first, and then the longest if it is not among them."""
    below, times = ledger.drawdown, ledger.times
    starts, stops = np.flatnonzero(np.diff(below > 1e-12, prepend=False, append=False)).reshape(-1, 2).T
    if not len(starts):
        return []
    depths = np.maximum.reduceat(below, starts)
    peaks, ends = times[np.maximum(starts - 1, 0)], times[np.minimum(stops, len(times) - 1)]
    chosen = dict.fromkeys(
        [*np.argsort(-depths, kind="stable")[:most].tolist(), int(np.argmax(ends - peaks))]
    )
    return [
        Drawdown(
            float(depths[at]),
            int(peaks[at]),
            int(times[starts[at] + np.argmax(below[starts[at] : stops[at]])]),
            int(ends[at]),
            bool(stops[at] < len(times)),
        )
        for at in chosen
    ]
