"""The luck test: what the same search finds on copies of the data that hold no edge."""

import math
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from truetune.audit import chance
from truetune.audit.effort import is_huge
from truetune.audit.significance import ALPHA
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

FEWEST_REPEATS = 19  # with which p can reach 0.05
USUAL_REPEATS = 10
_ENOUGH_MATCHES = 3
_HOPELESS = 0.01  # the chance of so many matches, were the p-value only just small enough
_PLAINLY_SMALL = 0.002  # a p-value that more copies could only lower
Best = tuple[float, float]  # timing, Sharpe ratio
_UNKNOWN: Best = (math.inf, math.nan)  # a repeat that could not be run counts against GO


@dataclass(frozen=True)
class Luck:
    timing: float  # the best among the real trials
    copies: tuple[float, ...]  # the best timing on each copy
    copy_sharpes: tuple[float, ...]  # the best annual Sharpe ratio on each copy
    planned: int
    fixed_decisions: bool = False  # each trial decided on the real data, and was filled on the copy

    @property
    def matched(self) -> int:
        return chance.matches(self.timing, self.copies)

    @property
    def stopped_early(self) -> bool:
        return len(self.copies) < self.planned

    @property
    def p_value(self) -> float:
        return chance.p_value(self.timing, self.copies, self.stopped_early)

    def settled(self, p_needed: float) -> bool:
        """Whether more copies would leave the p-value on the same side of `p_needed`."""
        drawn, matched = len(self.copies), self.matched
        if not self.stopped_early:
            return True
        if not matched:
            return drawn >= FEWEST_REPEATS and self.p_value <= min(_PLAINLY_SMALL, p_needed or 1)
        if matched < _ENOUGH_MATCHES:
            return False
        if not 0 < p_needed < 1 or matched + 1 > p_needed * (self.planned + 1):
            return True
        return _chance_of_so_many(matched, drawn, p_needed) <= _HOPELESS

    def likely_left(self, p_needed: float) -> float:
        """Repeats until it is settled, if copies go on matching at this rate."""
        needed = max(p_needed * (self.planned + 1) if p_needed < 1 else 0, _ENOUGH_MATCHES)
        return min(needed * (len(self.copies) + 1) / (self.matched + 1), self.planned) - len(self.copies)


def _chance_of_so_many(matches: int, draws: int, chance: float) -> float:
    from scipy.special import bdtrc

    return float(bdtrc(matches - 1, draws, chance))


def planned_repeats(most: int, p_needed: float) -> int:
    """Enough to tell `p_needed` as finely as `most` would tell 0.05.

    It is fixed before any copy is seen, so the p-value stays exact.
    """
    return min(max(math.ceil((most + 1) * ALPHA / (p_needed or 1)) - 1, FEWEST_REPEATS), most)


def best_of(trials: Trials) -> Best:
    if not len(trials.complete):
        return -math.inf, math.nan
    timings, sharpes = (trials.columns[name][trials.complete] for name in ("timing", "sharpe"))
    return float(timings.max()), float(np.fmax.reduce(sharpes))


@dataclass(frozen=True)
class Repeat:
    """The search again, on the copy with a given number."""

    scorer: BacktestScorer
    plan: Plan
    fixed_decisions: bool

    def __call__(self, number: int, workers: Workers | None = None, timeout: float | None = None) -> Best:
        if workers:
            workers.forget()
        copy = self.scorer.edge_free(derive(self.plan.seed, "luck", number), self.fixed_decisions)
        try:
            return best_of(Search(copy, self.plan, workers, timeout=timeout).run().trials)
        except StrategyError:
            return _UNKNOWN

    def each(self, numbers: range, workers: Workers, timeout: float | None) -> Generator[Best]:
        is_rule = self.scorer.strategy.model is None
        # A limit on each trial needs the workers inside the search, and so does holding one copy at a time.
        if timeout is not None or (is_rule and is_huge(self.scorer.data) and workers.share_memory):
            yield from (self(number, workers, timeout) for number in numbers)
        else:
            with closing(workers.map(self, numbers)) as results:
                yield from (_UNKNOWN if isinstance(result, Lost) else result for result in results)


def luck_test(
    repeat: Repeat,
    timing: float,
    repeats: int,
    p_needed: float,
    workers: Workers,
    store: Store,
    timeout: float | None,
    progress: Progress,
) -> Luck:
    """Repeat the search until it is settled whether p <= `p_needed`. Finished repeats are stored."""
    fact = f"luck {'of fixed decisions ' if repeat.fixed_decisions else ''}after {repeat.plan.trials} trials"
    stored: list[Best] = store.fact(fact, [])
    repeats = planned_repeats(repeats, p_needed)

    def after(count: int) -> Luck:
        timings, sharpes = (tuple(best[part] for best in stored[:count]) for part in (0, 1))
        return Luck(timing, timings, sharpes, repeats, repeat.fixed_decisions)

    for count in range(min(len(stored), repeats) + 1):
        if after(count).settled(p_needed):
            return after(count)
    began, earlier = time.perf_counter(), len(stored)
    with closing(repeat.each(range(earlier, repeats), workers, timeout)) as results:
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
