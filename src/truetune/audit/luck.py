"""The luck test: what the same search finds on copies of the data that hold no edge."""

import math
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from truetune.core.errors import StrategyError
from truetune.core.progress import Progress
from truetune.core.seeds import derive
from truetune.search.backtests import BacktestScorer
from truetune.search.loop import Search
from truetune.search.plan import Plan
from truetune.search.processes import Lost
from truetune.search.store import Store
from truetune.search.trials import Trials
from truetune.search.workers import Workers

FEWEST_REPEATS = 19  # even when the answer is settled sooner, so that there is a distribution to show
Best = tuple[float, float]  # timing, Sharpe ratio
_UNKNOWN: Best = (math.inf, math.nan)  # a repeat that could not be run counts against GO


@dataclass(frozen=True)
class Luck:
    timing: float  # the best among the real trials
    copies: tuple[float, ...]  # the best timing on each copy
    copy_sharpes: tuple[float, ...]  # the best annual Sharpe ratio on each copy
    planned: int

    @property
    def matched(self) -> int:
        """Copies that did as well or better. A tie, to within rounding, counts."""
        return sum(copy >= self.timing - 1e-12 for copy in self.copies)

    @property
    def p_value(self) -> float:
        return (self.matched + 1) / (len(self.copies) + 1)

    def settled(self, p_needed: float) -> bool:
        """Whether the repeats still to come could no longer move the p-value across `p_needed`."""
        at_best = (self.matched + 1) / (self.planned + 1)
        at_worst = at_best + (self.planned - len(self.copies)) / (self.planned + 1)
        return len(self.copies) >= min(FEWEST_REPEATS, self.planned) and not at_best <= p_needed < at_worst

    def likely_left(self, p_needed: float) -> float:
        """Repeats until it is settled, if copies go on matching at this rate."""
        until_refuted = p_needed * (self.planned + 1) / self.p_value
        return min(max(until_refuted, FEWEST_REPEATS), self.planned) - len(self.copies)


def best_of(trials: Trials) -> Best:
    if not len(trials.complete):
        return -math.inf, math.nan
    timings, sharpes = (trials.columns[name][trials.complete] for name in ("timing", "sharpe"))
    return float(timings.max()), float(np.fmax.reduce(sharpes))


@dataclass(frozen=True)
class _Repeat:
    scorer: BacktestScorer
    plan: Plan

    def __call__(self, number: int, workers: Workers | None = None, timeout: float | None = None) -> Best:
        copy = self.scorer.edge_free(derive(self.plan.seed, "luck", number))
        try:
            return best_of(Search(copy, self.plan, workers, timeout=timeout).run().trials)
        except StrategyError:
            return _UNKNOWN

    def each(self, numbers: range, workers: Workers, timeout: float | None) -> Generator[Best]:
        if timeout is not None:  # a limit on each trial needs the workers inside the search
            yield from (self(number, workers, timeout) for number in numbers)
        else:
            with closing(workers.map(self, numbers)) as results:
                yield from (_UNKNOWN if isinstance(result, Lost) else result for result in results)


def luck_test(
    scorer: BacktestScorer,
    plan: Plan,
    trials: Trials,
    repeats: int,
    p_needed: float,
    workers: Workers,
    store: Store,
    timeout: float | None,
    progress: Progress,
) -> Luck:
    """Repeat the search until it is settled whether p <= `p_needed`. Finished repeats are stored."""
    fact = f"luck after {plan.trials} trials"
    stored: list[Best] = store.fact(fact, [])
    timing = best_of(trials)[0]

    def after(count: int) -> Luck:
        return Luck(
            timing,
            tuple(best[0] for best in stored[:count]),
            tuple(best[1] for best in stored[:count]),
            repeats,
        )

    for count in range(min(len(stored), repeats) + 1):
        if after(count).settled(p_needed):
            return after(count)
    began, earlier = time.perf_counter(), len(stored)
    with closing(_Repeat(scorer, plan).each(range(earlier, repeats), workers, timeout)) as results:
        for best in results:
            stored.append(best)
            store.remember(fact, stored)
            luck = after(len(stored))
            progress.update(
                "Luck test", len(stored), repeats, f"{luck.matched} of {len(stored)} copies did as well"
            )
            if luck.settled(p_needed):
                break
            workers.expect(
                (time.perf_counter() - began) / (len(stored) - earlier) * luck.likely_left(p_needed)
            )
    return after(len(stored))
