"""The hold-out test: did the pick beat a twin with its average exposure by more than chance would?"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import numpy as np

from truetune.core.clock import Window
from truetune.core.errors import StrategyError
from truetune.core.ledger import Ledger
from truetune.core.metrics import Yardstick, block_edges, measure
from truetune.core.progress import Progress
from truetune.core.seeds import derive, stream
from truetune.core.spare import side_by_side
from truetune.core.waist import Data, Pick, Strategy

_MOST_DRAWS = 999
_LARGE = 100_000  # bars, past which copies are slow
_DRAWS_A_LOOK = 200  # on large data; p can still reach a tenth of GO's limit
_ENOUGH_MATCHES = 20
_WORTH_SHARING = 0.02  # seconds a copy, above which threads gain more than they fight for the GIL
_AT_ONCE = 8


@dataclass(frozen=True)
class HoldoutTest:
    timing: float  # the pick's summed returns less its twin's
    p_value: float
    draws: int
    method: str


def holdout_test(
    strategy: Strategy[Any],
    data: Data,
    pick: Pick,
    window: Window,
    ledger: Ledger,
    seed: int,
    looks: int,
    progress: Progress,
) -> HoldoutTest:
    """Sequential Monte Carlo (Besag and Clifford, 1991): it stops early only where p is plainly large."""
    draws, method = strategy.chance_timing(data, pick, window, derive(seed, "hold-out")), "redrawn outcomes"
    most = _MOST_DRAWS
    if draws is None and data.has_edge_free_copy and not strategy.fits_models:
        draws, method = _on_copies(strategy, data, pick, window, seed), "edge-free copies of the hold-out"
        if len(data.times) * len(data.instruments) > _LARGE:
            most = min(_DRAWS_A_LOOK * looks - 1, most)
    elif draws is None:
        draws, method = _with_signs_flipped(ledger, seed), "random sign flips of its lead over the twin"
    timing, matches = measure(ledger)["timing"], 0
    for done, draw in enumerate(islice(draws, most), start=1):
        matches += draw >= timing - 1e-12
        if matches == _ENOUGH_MATCHES:
            return HoldoutTest(timing, matches / done, done, method)
        progress.update("Hold-out test", done, most)
    return HoldoutTest(timing, (matches + 1) / (most + 1), most, method)


def _on_copies(strategy: Strategy[Any], data: Data, pick: Pick, window: Window, seed: int) -> Iterator[float]:
    """The pick decides afresh on each copy, so its stops, costs and lopsided payoffs are in the null too."""
    yardstick = Yardstick.over(data.times[window.periods], data.periods_per_year)

    def timing(number: int) -> float:
        copy = data.edge_free(derive(seed, "hold-out", number), window.start)
        try:
            return yardstick.first(strategy.run_pick(copy, pick, window))["timing"]
        except StrategyError:
            return np.inf

    began = time.perf_counter()
    yield timing(0)
    if time.perf_counter() - began < _WORTH_SHARING:
        yield from map(timing, count(1))
    else:
        for first in count(1, _AT_ONCE):
            yield from side_by_side(timing, range(first, first + _AT_ONCE))


def _with_signs_flipped(ledger: Ledger, seed: int) -> Iterator[float]:
    """Whole events, or stretches of time, flip together, since the periods inside one are not independent."""
    lead = ledger.returns - ledger.twin_returns
    if ledger.groups is None:
        leads = np.add.reduceat(lead, block_edges(len(lead))[:-1])
    else:
        leads = np.bincount(np.unique(ledger.groups, return_inverse=True)[1], weights=lead)
    random = stream(seed, "hold-out")
    while True:
        yield float(leads @ random.choice((-1.0, 1.0), len(leads)))
