"""The hold-out test: did the pick beat a twin with its average exposure by more than chance would?"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from truetune.audit import chance
from truetune.audit.effort import effort_for, is_large
from truetune.core.clock import Window
from truetune.core.errors import StrategyError
from truetune.core.ledger import Ledger
from truetune.core.metrics import MetricCalculator, block_edges, measure
from truetune.core.progress import Progress
from truetune.core.protocols import Data, Pick
from truetune.core.seeds import derive, stream
from truetune.core.strategy import Strategy
from truetune.search.processes import Lost
from truetune.search.workers import Workers

_PLAINLY_SMALL = 1e-4


class _Drawing(NamedTuple):
    most: int
    fewest: int  # after which it may stop because p is plainly small
    enough_matches: int


_USUAL, _SPARING = _Drawing(499, 199, 20), _Drawing(199, 49, 10)


@dataclass(frozen=True)
class HoldoutTest:
    timing: float  # the pick's summed returns less its twin's
    p_value: float
    draws: int
    method: str


def holdout_test(
    strategy: Strategy[Any, Any],
    data: Data,
    pick: Pick,
    window: Window,
    ledger: Ledger,
    seed: int,
    fixed_decisions: bool,
    progress: Progress,
    workers: Workers | None = None,
) -> HoldoutTest:
    """Sequential Monte Carlo: it stops early only where p is plainly large or plainly small."""
    draws, method = strategy.redrawn_timing(data, pick, window, derive(seed, "hold-out")), "redrawn outcomes"
    drawing, timing = _USUAL, measure(ledger)["timing"]
    # Only a pick that decides afresh on each copy brings its twin's hindsight into the draws.
    claimed = timing - max(ledger.hindsight, 0)
    if draws is None and strategy.null_model.has_copies and effort_for(strategy).reruns_pick:
        drawing = _SPARING if is_large(data) else drawing
        draws = _TimingOnCopy(strategy, data, pick, window, seed, fixed_decisions).each(drawing.most, workers)
        method = "edge-free copies of the hold-out"
        if fixed_decisions:
            method = f"its own decisions, filled on {method}"
        else:
            claimed = timing
    elif draws is None:
        draws, method = _with_signs_flipped(ledger, seed), "random sign flips of its lead over the twin"
    drawn: list[float] = []
    matched = 0
    for draw in islice(draws, drawing.most):
        drawn.append(draw)
        matched += chance.matches(claimed, [draw])
        if matched == drawing.enough_matches:
            break
        if len(drawn) == drawing.fewest and chance.p_value(claimed, drawn) <= _PLAINLY_SMALL:
            break
        progress.update("Hold-out test", len(drawn), drawing.most)
    p_value = chance.p_value(claimed, drawn, matched == drawing.enough_matches)
    return HoldoutTest(timing, p_value, len(drawn), method)


@dataclass(frozen=True)
class _TimingOnCopy:
    """The pick is traded on each copy, so its stops, costs and lopsided payoffs are in the null too."""

    strategy: Strategy[Any, Any]
    data: Data
    pick: Pick
    window: Window
    seed: int
    fixed_decisions: bool

    @cached_property
    def _calculator(self) -> MetricCalculator:
        return MetricCalculator.over(self.data.times[self.window.periods], self.data.periods_per_year)

    def __call__(self, number: int) -> float:
        seed = derive(self.seed, "hold-out", number)
        copy = self.strategy.null_model.copy(self.data, seed, self.window.start, self.fixed_decisions)
        try:
            return self._calculator.first(self.strategy.run_pick(copy, self.pick, self.window))["timing"]
        except StrategyError:
            return np.inf

    def each(self, most: int, workers: Workers | None) -> Iterator[float]:
        timings = workers.numbered(self, most) if workers else map(self, range(most))
        return (np.inf if isinstance(timing, Lost) else timing for timing in timings)


def _with_signs_flipped(ledger: Ledger, seed: int) -> Iterator[float]:
    """Whole events, or stretches of time, flip together, since the periods inside one are not independent."""
    if ledger.groups is None:
        leads = np.add.reduceat(ledger.lead, block_edges(len(ledger.times))[:-1])
    else:
        leads = np.bincount(np.unique(ledger.groups, return_inverse=True)[1], weights=ledger.lead)
    random = stream(seed, "hold-out")
    while True:
        yield float(leads @ random.choice((-1.0, 1.0), len(leads)))
