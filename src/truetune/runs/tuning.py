"""`tune` and `backtest`, from a prepared study to its result."""

import math
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from truetune.audit.auditor import Auditor, Evidence
from truetune.audit.case import HOLDOUT, SEARCH, Case
from truetune.audit.duration import LUCK_BUDGET, forewarning, repeats_in_budget
from truetune.audit.effective import worth_of
from truetune.audit.effort import is_large, make_room
from truetune.audit.leaks import LeakCheck, leak_check
from truetune.audit.verdict import Check, Verdict
from truetune.core.errors import InputError, needs_extra
from truetune.core.idle_threads import side_by_side
from truetune.core.numerals import percent
from truetune.core.objective import State
from truetune.core.progress import Progress
from truetune.core.space import Params
from truetune.io.documents import is_plain
from truetune.io.files import claimed
from truetune.report.contents import WINDOW_NAMES, traded_prices
from truetune.runs.comparing import comparisons
from truetune.runs.fitted import FittedModel, against_untuned, forecasts_of
from truetune.runs.folder import continued_plan, open_run, require_room_for_backtest
from truetune.runs.grading import grade
from truetune.runs.picks import imported, imported_pick
from truetune.runs.research import Entered, enter
from truetune.runs.result import Result
from truetune.runs.saving import save_rest, save_winner
from truetune.runs.setup import MarketSetup, Setup
from truetune.search.backtests import BacktestScorer
from truetune.search.inert import inert_parameters
from truetune.search.loop import Searched
from truetune.search.picking import best_trial, why_no_winner
from truetune.search.store import Store
from truetune.search.walk_forward import walk_forward
from truetune.search.workers import Workers

_NO_VERDICT = (
    "There is no verdict: a plain function shows neither its data nor its trades, so nothing can be held out "
    "or repeated without an edge. Its best score is in-sample. To have it audited, make it a function of the "
    "prices that returns its returns, mark it with @tt.external, and give the data."
)
_TOO_SLOW = (
    f"The luck test was left out, since repeating this search would take over {LUCK_BUDGET:.0f} seconds of "
    "processor time. Set audit.repeats to run it."
)
_NO_WINNER = "Widen the space or ease the limits."


def run_tune(
    setup: Setup,
    out: Path | None,
    workers: int | None,
    audit: bool,
    progress: Progress,
    cluster: Any = None,
    retune: Callable[[], Callable[[Result], Result]] | None = None,
    search_only: bool = False,
) -> Result:
    """Search, grade the winner, audit it. With no `out`, nothing is kept but its entry in the research history.

    `retune` grades an old winner before the search, and gives what sets the new result against it.
    """
    settings = setup.settings
    if retune and search_only:
        raise InputError("--from grades the old winner on the newest dates, so it cannot leave them sealed")
    if search_only and HOLDOUT not in setup.windows:
        raise InputError("search_only keeps a hold-out sealed, and this study has none; set `holdout`")
    # Wrong settings are refused here, before the folder or the history is touched.
    stretches = settings.walk_forward.split(setup.windows[SEARCH]) if settings.walk_forward else []
    plan = setup.plan
    against_the_old = retune() if retune else None
    with ExitStack() as stack:
        pool = stack.enter_context(_open_workers(workers, cluster, setup, progress))
        store = stack.enter_context(open_run(out or Path(stack.enter_context(TemporaryDirectory())), setup))
        plan = continued_plan(store, plan)
        setup.compile(progress)
        searched, pick = setup.search(
            setup.scorer, plan, pool, store, progress=progress, seconds=settings.search.seconds
        )
        result = _found(setup, searched, pick, out)
        if isinstance(setup, MarketSetup):
            result, entered = _winner(setup, result, searched, store, search_only)
            if audit and pick and setup.repeats is None:
                setup = setup.repeating(repeats_in_budget(setup.scorer, searched, pick, store))
                result = replace(result, notes=(*result.notes, *([] if setup.repeats else [_TOO_SLOW])))
            record = save_winner(result, setup, out) if out else {}
            if audit:
                result = _audited(result, setup, searched, entered, store, pool, progress)
            if stretches:
                tune = _stretch_tuner(setup, searched, store, pool, progress, len(stretches))
                result = replace(result, walk_forward=walk_forward(setup.scorer, stretches, tune))
        else:
            result = replace(result, notes=(*result.notes, _NO_VERDICT))
            record = save_winner(result, setup, out) if out else {}
        if against_the_old:
            result = against_the_old(result)
        if out:
            save_rest(result, record, out)
        return result


def run_backtest(
    setup: MarketSetup, params: Mapping[str, Any], out: Path | None = None, search_only: bool = False
) -> Result:
    """One backtest of given parameters on the study's windows. It enters the research history."""
    if out:
        require_room_for_backtest(out)
    pick, notes = imported(setup.strategy.space, params)
    result = _graded(setup, _result(setup, pick, [], out), search_only)
    if (state := result.grades[SEARCH].state) is not State.COMPLETE:
        notes.append(f"As a trial this would not count: {state.name.lower().replace('_', ' ')}.")
    result = replace(result, spent=enter(setup, pick, result.grades).spent, notes=(*notes, *result.notes))
    if out:
        with claimed(out):
            save_rest(result, save_winner(result, setup, out), out)
    return result


def _open_workers(cores: int | None, cluster: Any, setup: Setup, progress: Progress) -> Workers:
    if cluster is None:
        return Workers(cores)
    if cores is not None:
        raise InputError("give workers or cluster, not both: a cluster run uses all of the cluster's threads")
    with needs_extra("cluster", "a cluster run"):
        from truetune.search.cluster import Cluster
    return Cluster(cluster, setup.scorer, progress)


def _result(setup: Setup, pick: Sequence[Params], notes: Sequence[str], out: Path | None) -> Result:
    space, objective = setup.scorer.space, setup.scorer.objective
    return Result(name=setup.name, space=space, objective=objective, pick=pick, notes=(*notes,), folder=out)


def _found(setup: Setup, searched: Searched, pick: Sequence[Params], out: Path | None) -> Result:
    """What the trials alone tell."""
    objective, trials = setup.scorer.objective, searched.trials
    best = best_trial(trials, objective)
    notes = [why_no_winner(trials, objective)] if best is None else []
    in_money = objective.goal in ("worst_case", "total_pnl") and not objective.minimise
    if in_money and best is not None and trials.scores[best] <= 0:
        notes.append(
            f"The search prefers not to bet: doing nothing scores 0, and the best trial that bets "
            f"scores {trials.scores[best]:,.2f}."
        )
    if trials.errors:
        notes.append(trials.failures())
    may_probe = not setup.costly and not setup.settings.search.timeout
    notes += [
        f"The parameter {name} changes nothing where checked: trials that differ only in it gave the same result."
        for name in inert_parameters(setup.scorer, trials, may_probe)
    ]
    return replace(_result(setup, pick, notes, out), searched=searched, best_trial=best)


def _graded(setup: MarketSetup, result: Result, search_only: bool) -> Result:
    """`result` with its pick's backtests, and the notes on those and on the data in place of its own."""
    strategy, pick, notes = setup.strategy, result.pick, [*filter(None, [setup.settings.note])]
    if pick:
        windows = {SEARCH: setup.scorer.window} if search_only else setup.windows
        jobs: list[Callable[[], Any]] = [
            partial(grade, setup, pick, windows),
            partial(strategy.report_items, setup.data, pick, windows),
        ]
        grades, items = side_by_side(operator.call, jobs, is_large(setup.data))
        models = strategy.model.exports(setup.scorer.data, pick[0], windows[SEARCH]) if strategy.model else {}
        notes += [f"{WINDOW_NAMES[name]}: {note}" for name in grades for note in grades[name].ledger.notes]
        prices = traded_prices(setup.data_for([*windows][-1]), grades)
        result = replace(result, grades=grades, report_items=tuple(items), prices=prices, models=models)
        if signal := strategy.model:
            result = replace(
                result,
                report_items=(*items, *against_untuned(grades)),
                forecasts=forecasts_of(setup, signal, pick[0], grades),
                model=FittedModel.of(setup, signal, pick[0], last=[*grades][-1]),
            )
    # Reports get passed on, so files go by their place in the study's folder.
    notes += [note.replace(f"{setup.study.folder}{os.sep}", "") for note in setup.data.notes]
    return replace(result, note=setup.settings.note, notes=(*notes,))


def _winner(
    setup: MarketSetup, found: Result, searched: Searched, store: Store, search_only: bool
) -> tuple[Result, Entered]:
    """Grade the search's pick, and enter the search in the research history."""
    make_room(setup.strategy, setup.scorer.data)
    result, plan, space = _graded(setup, found, search_only), searched.plan, setup.scorer.space
    notes, first, again = [*found.notes], found.score, result.score
    if len(result.pick) == 1 and not math.isclose(first or 0, again or 0, rel_tol=1e-9):
        notes.append(
            f"This run is not repeatable: the winner scored {first:.6g} as a trial and {again:.6g} when run "
            "again. Seed any randomness in the strategy."
        )
    items = (*comparisons(setup.scorer, searched.trials), *result.report_items)
    search = [space.describe(), space.constraints, setup.settings.limits, plan.sampler, plan.seed, plan.guess]
    tried, grades = len(searched.trials), result.grades
    twin_returns = grades[SEARCH].ledger.twin_returns if grades else np.zeros(len(setup.scorer.window))
    is_adaptive = plan.sampler not in ("grid", "random") and tried < (space.size or math.inf)
    worth = worth_of(store.blocks(), tried, twin_returns, is_adaptive)
    entered = enter(setup, result.pick, grades, search, worth)
    return replace(result, report_items=items, notes=(*notes, *result.notes), spent=entered.spent), entered


def _audited(
    result: Result,
    setup: MarketSetup,
    searched: Searched,
    entered: Entered,
    store: Store,
    pool: Workers,
    progress: Progress,
) -> Result:
    if not result.pick:
        check = Check("a winner", False, why_no_winner(searched.trials, result.objective), _NO_WINNER)
        return replace(result, audit=Verdict((check,), "too little evidence", _NO_WINNER))
    settings, scorer, pick, sealed = setup.settings, setup.scorer, result.pick, entered.entry.sealed
    repeats = setup.repeats or 0
    make_room(setup.strategy, scorer.data, setup.data)
    if wait := forewarning(scorer, searched, pick, repeats):
        progress.announce(wait)
    data, holdout = (scorer.data, None) if sealed else (setup.data, setup.windows.get(HOLDOUT))
    ledgers = {name: graded.ledger for name, graded in result.grades.items()}
    case = Case(
        ledgers=ledgers,
        leaks=leak_check(
            setup.strategy, data, pick, scorer.window.start, searched.plan.seed, progress, setup.deciding_code
        ),
        charges=entered.charges(),
        tries=entered.entry.effective,
        looks=result.looks,
        sealed=sealed,
        risk_free=settings.risk_free,
    )
    auditor = Auditor(scorer, searched, store, data, holdout, pick, ledgers, progress)
    verdict = auditor.verdict(case, repeats, pool, settings.search.timeout)
    entered.judge(verdict)
    evidence = None
    if settings.audit.evidence:
        evidence = auditor.evidence(result.best["params"], verdict.luck, pool, settings.search.timeout)
    notes = (*_cautions(case.leaks, evidence), *result.notes)
    return replace(result, audit=verdict, evidence=evidence, notes=notes)


def _cautions(leaks: LeakCheck, evidence: Evidence | None) -> list[str]:
    notes = [
        f"The column {each.column!r} is not used, but gives away what happens later: {each.evidence}."
        for each in leaks.giveaways
        if not each.used
    ]
    if evidence and evidence.start_drift and (share := evidence.start_drift.share_changed):
        notes.append(
            f"{percent(share, '')} of the later decisions change when the data starts later: "
            "a running total or a slow average depends on its start. Trade it on a history as long as this one."
        )
    return notes


def _stretch_tuner(
    setup: MarketSetup, searched: Searched, store: Store, pool: Workers, progress: Progress, stretches: int
) -> Callable[[BacktestScorer], Sequence[Params]]:
    """For walk-forward tuning. Each window's pick is stored as it is found, so that this resumes too."""
    how, plan, done = setup.settings.pick, searched.plan, count()

    def tune(scorer: BacktestScorer) -> Sequence[Params]:
        progress.update("Walk-forward", next(done), stretches)
        fact = f"{how} of {plan.trials} trials on periods {scorer.window.start} to {scorer.window.stop}"
        if (stored := store.fact(fact)) is not None:
            return imported_pick(scorer.space, stored)
        _, pick = setup.search(scorer, plan, pool)
        if is_plain(pick):
            store.remember(fact, pick)
        return pick

    return tune
