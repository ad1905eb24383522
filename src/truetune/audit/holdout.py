"""The hold-out test: did the pick beat a twin with its average exposure by more than chance would?"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import numpy as np

from truetune.audit import chance
from truetune.audit.effort import effort_for
from truetune.core.clock import Window
from truetune.core.errors import StrategyError
from truetune.core.idle_threads import side_by_side
from truetune.core.ledger import Ledger
from truetune.core.metrics import MetricCalculator, block_edges, measure
from truetune.core.progress import Progress
from truetune.core.protocols import Data, Pick
from truetune.core.seeds import derive, stream
from truetune.core.strategy import Strategy

_MOST_DRAWS, _FEWEST_DRAWS = 499, 199
_LARGE = 100_000  # bars, past which copies are slow and the fewest are drawn
_ENOUGH_MATCHES = 20
_PLAINLY_SMALL = 1e-4
_WORTH_SHARING = 0.02  # seconds a copy, above which threads gain more than they fight for the GIL
_AT_ONCE = 8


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
) -> HoldoutTest:
    """Sequential Monte Carlo: it stops early only where p is plainly large or plainly small."""
    draws, method = strategy.redrawn_timing(data, pick, window, derive(seed, "hold-out")), "redrawn outcomes"
    most, timing = _MOST_DRAWS, measure(ledger)["timing"]
    # Only a pick that decides afresh on each copy brings its twin's hindsight into the draws.
    claimed = timing - max(ledger.hindsight, 0)
    if draws is None and strategy.null_model.has_copies and effort_for(strategy).reruns_pick:
        draws = _on_copies(strategy, data, pick, window, seed, fixed_decisions)
        method = "edge-free copies of the hold-out"
        if fixed_decisions:
            method = f"its own decisions, filled on {method}"
        else:
            claimed = timing
        most = _FEWEST_DRAWS if len(data.times) * len(data.instruments) > _LARGE else most
    elif draws is None:
        draws, method = _with_signs_flipped(ledger, seed), "random sign flips of its lead over the twin"
    drawn: list[float] = []
    matched = 0
    for draw in islice(draws, most):
        drawn.append(draw)
        matched += chance.matches(claimed, [draw])
        if matched == _ENOUGH_MATCHES:
            break
        if len(drawn) == _FEWEST_DRAWS and chance.p_value(claimed, drawn) <= _PLAINLY_SMALL:
            break
        progress.update("Hold-out test", len(drawn), most)
    return HoldoutTest(timing, chance.p_value(claimed, drawn, matched == _ENOUGH_MATCHES), len(drawn), method)


def _on_copies(
    strategy: Strategy[Any, Any], data: Data, pick: Pick, window: Window, seed: int, fixed_decisions: bool
) -> Iterator[float]:
    """The pick is traded on each copy, so its stops, costs and lopsided payoffs are in the null too."""
    calculator = MetricCalculator.over(data.times[window.periods], data.periods_per_year)

    def timing(number: int) -> float:
        copy = strategy.null_model.copy(data, derive(seed, "hold-out", number), window.start, fixed_decisions)
        try:
            run = strategy.run_pick(copy, pick, window)
        except StrategyError:
            return np.inf
        return calculator.first(run)["timing"]

    began = time.perf_counter()
    yield timing(0)
    if time.perf_counter() - began < _WORTH_SHARING:
        yield from map(timing, count(1))
    else:
        for first in count(1, _AT_ONCE):
            yield from side_by_side(timing, range(first, first + _AT_ONCE))


def _with_signs_flipped(ledger: Ledger, seed: int) -> Iterator[float]:
    """Whole events, or stretches of time, flip together, since the periods inside one are not independent."""
    if ledger.groups is None:
        leads = np.add.reduceat(ledger.lead, block_edges(len(ledger.times))[:-1])
    else:
        leads = np.bincount(np.unique(ledger.groups, return_inverse=True)[1], weights=ledger.lead)
    random = stream(seed, "hold-out")
    while True:
        yield float(leads @ random.choice((-1.0, 1.0), len(leads)))
