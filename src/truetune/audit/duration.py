"""What an audit will cost: whether a model's search can be repeated in time, and how long the user must wait."""

import time
from collections.abc import Callable
from contextlib import suppress

from truetune.audit.effort import effort_for, is_huge
from truetune.audit.luck import USUAL_REPEATS
from truetune.core.errors import StrategyError
from truetune.core.objective import State
from truetune.core.protocols import Pick
from truetune.core.space import as_points
from truetune.search.backtests import BacktestScorer
from truetune.search.loop import Searched
from truetune.search.store import Store

LUCK_BUDGET = 120.0  # processor seconds for all the repeats that a model gets by default
_START_UP = 60.0  # the most that loading and compiling can have added to a search
_NEVER_LONG = 0.2  # seconds of searching
_USUAL_WAIT, _LONGEST_WAIT = 15.0, 60.0  # seconds, from either of which the user is told
_USUAL_DRAWS, _MOST_DRAWS = 60, 300


def repeats_in_budget(scorer: BacktestScorer, searched: Searched, pick: Pick, store: Store) -> int:
    """A model's default repeats if they fit `LUCK_BUDGET`, else 0.

    The clock is asked once. The store keeps the answer for a resume, and the record spells it out.
    """
    repeats, fact = effort_for(scorer.strategy).repeats, f"repeats of {len(searched.trials)} trials"
    if (fits := store.fact(fact)) is None:
        allowed, cost = LUCK_BUDGET / repeats, searched.processor_seconds
        if allowed < cost < allowed + _START_UP and not is_huge(scorer.data):
            cost = _fits(scorer, searched) * _seconds_afresh(scorer, pick, time.process_time)
        store.remember(fact, fits := cost <= allowed)
    return repeats if fits else 0


def forewarning(scorer: BacktestScorer, searched: Searched, pick: Pick, repeats: int) -> str | None:
    """How long the audit will take, if that is long."""
    if searched.seconds < _NEVER_LONG:
        return None
    effort, search = effort_for(scorer.strategy), searched.seconds
    usual = longest = effort.leak_cuts / 2 + len(effort.noise_levels) * effort.noise_draws  # backtests
    if effort.reruns_pick:
        each = _seconds_afresh(scorer, pick, time.perf_counter)
        usual, longest = usual + _USUAL_DRAWS, longest + _MOST_DRAWS
    else:
        fits = _fits(scorer, searched)
        if search * (repeats + longest) > _LONGEST_WAIT and search < _START_UP:
            search = min(search, fits * _seconds_afresh(scorer, pick, time.perf_counter))
        each = search / fits
    usual, longest = usual * each + search * min(repeats, USUAL_REPEATS), longest * each + search * repeats
    if usual < _USUAL_WAIT and longest < _LONGEST_WAIT:
        return None
    told = f"The audit will take about {_in_words(usual)}"
    if _in_words(longest) != _in_words(usual):
        told += f", or up to {_in_words(longest)} if the verdict is close"
    if repeats:
        told += f": it repeats the search up to {repeats} times, and fewer trials would shorten it"
    return f"{told}."


def _fits(scorer: BacktestScorer, searched: Searched) -> float:
    """The whole fits that a search is worth. A pruned trial did about a third of one."""
    points, pruned = searched.trials.points, searched.trials.columns["state"] == State.PRUNED
    begun, whole = (
        {scorer.space.fit_of(each) for each in as_points(own)} for own in (points, points[~pruned])
    )
    return len(whole) + len(begun - whole) / 3


def _seconds_afresh(scorer: BacktestScorer, pick: Pick, clock: Callable[[], float]) -> float:
    """For one backtest of the pick on data for which nothing is cached."""
    began = clock()
    with suppress(StrategyError):
        has_copies = scorer.strategy.null_model.has_copies
        data = scorer.edge_free(0).data if has_copies else scorer.data.shaken(0.1, 0)
        scorer.strategy.run_pick(data, pick, scorer.window)
    return clock() - began


def _in_words(seconds: float) -> str:
    if seconds < 100:
        return f"{max(round(seconds / 5), 1) * 5} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 6000 else f"{seconds / 3600:,.1f} hours"
