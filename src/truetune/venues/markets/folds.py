"""When the model is refitted, and on what: only markets that settled before the fold's first decision."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from truetune.core.arrays import Floats, Ints, Times
from truetune.core.clock import DAY, Window
from truetune.core.errors import InputError
from truetune.learn.examples import Examples, Fold
from truetune.venues.markets.data import Panel

_GROWTH = 1.25  # with no set stride, the settled rows grow by at most this much between fits
_OLDEST, _OLDEST_SHARE = (
    30 * DAY,
    0.02,
)  # a model's greatest age: 30 days, or this share of the history so far
Stride = int | Literal["auto"] | None


@dataclass(frozen=True)
class Walk:
    """Folds that test every period from `starts[0]` on. Cutting the panel moves none of the earlier ones."""

    folds: tuple[Fold, ...]
    starts: Ints  # the first period of each fold
    final: Fold  # every settled row, for trading on
    rehearsal: Fold | None  # the same inside the first fold's training rows, for calibration

    def covering(self, window: Window) -> range:
        first = int(np.searchsorted(self.starts, window.start, side="right")) - 1
        return range(max(first, 0), int(np.searchsorted(self.starts, window.stop)))


def feature_rows(panel: Panel, names: tuple[str, ...]) -> Floats:
    return np.ascontiguousarray(panel.quotes.features[:, [panel.feature_names.index(name) for name in names]])


def plan_walk(
    panel: Panel, names: tuple[str, ...], min_train_rows: int, stride: Stride, learns: bool
) -> Walk:
    examples = Examples(feature_rows(panel, names), names, panel.payout, classes=2)
    # In order of settlement, each fold's rows are a prefix. Voids, dead heats and splits teach nothing,
    # and beside a non-runner a model would learn that every price is too low.
    clean = np.flatnonzero(((panel.payout == 0) | (panel.payout == 1)) & ~(panel.is_reduced & learns))
    order = clean[np.argsort(panel.settles_in[clean], kind="stable")]
    known = np.searchsorted(panel.settles_in[order], np.arange(len(panel.times)))
    winners = np.concatenate([[0], np.cumsum(panel.payout[order])])[known]
    both_kinds = (winners > 0) & (winners < known)

    def fold(start: int, stop: int) -> Fold:
        return Fold(examples, order[: known[start]], np.arange(panel.periods[start], panel.periods[stop]))

    ready = np.flatnonzero((both_kinds & (known >= min_train_rows)) | (not learns and not min_train_rows))
    if not len(ready):
        reduced = " Rows that a non-runner reduced do not count." if learns and panel.is_reduced.any() else ""
        raise InputError(
            f"nothing can be traded: by the last decision only {known[-1]:,} rows have settled, {winners[-1]:,.0f} "
            f"of them winners. A model needs min_train_rows = {min_train_rows:,}, with winners and losers; "
            f"lower that, shorten the hold-out, or add data.{reduced}"
        )
    starts = _refits(int(ready[0]), known, panel.times, stride)
    half = int(np.argmax(both_kinds & (2 * known >= known[starts[0]])))
    folds = tuple(map(fold, starts, [*starts[1:], len(known)]))
    return Walk(
        folds,
        np.array(starts),
        Fold(examples, order, order[:0]),
        fold(half, starts[0]) if half < starts[0] else None,
    )


def _refits(first: int, known: Ints, times: Times, stride: Stride) -> list[int]:
    """The periods that start with a fit. With no newly settled rows, a refit would change nothing."""
    if isinstance(stride, int):
        due = np.arange(first, len(known), stride)
        return due[np.diff(known[due], prepend=-1) > 0].tolist()  # type: ignore[no-any-return]
    starts, start = [], first
    while start < len(known):
        starts.append(start)
        later = np.searchsorted(known, np.ceil(known[start] * _GROWTH).astype(np.int64))
        if stride == "auto":
            oldest = max(_OLDEST, int(_OLDEST_SHARE * (times[start] - times[0])))
            later = min(later, np.searchsorted(times, times[start] + oldest))
        start = int(max(later, np.searchsorted(known, known[start], side="right")))
    return starts
