"""`tune` and `backtest`, from a study to its result."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from truetune.audit.case import HOLDOUT, SEARCH
from truetune.audit.effective import worth_of
from truetune.core.errors import InputError, RunError
from truetune.core.metrics import Blocks
from truetune.core.objective import State
from truetune.core.progress import Progress
from truetune.core.report_items import ReportItem
from truetune.core.space import Params
from truetune.io.documents import is_plain
from truetune.io.files import claimed
from truetune.report.contents import Graded
from truetune.report.wording import WINDOW_NAMES
from truetune.runs.auditing import audited
from truetune.runs.comparing import comparisons
from truetune.runs.folder import RECORD, RESULT_FILES, STORE, continued_plan, open_run
from truetune.runs.grading import enter, grade, imported
from truetune.runs.research import Entered
from truetune.runs.result import Result
from truetune.runs.saving import save_rest, save_winner
from truetune.runs.setup import MarketSetup, Setup, prepare
from truetune.runs.study import Study
from truetune.search.backtests import BacktestScorer
from truetune.search.inert import inert_parameters
from truetune.search.loop import Search, Searched
from truetune.search.picking import best_trial, choose, why_no_winner
from truetune.search.store import Store
from truetune.search.walk_forward import WalkForwardResult, walk_forward
from truetune.search.workers import Workers, open_workers

_NO_VERDICT = (
    "There is no verdict: a plain function shows neither its data nor its trades, so nothing can be held out "
    "or repeated without an edge. Its best score is in-sample. Write it as a strategy to have it audited."
)


def run_tune(
    study: Study,
    out: Path | None,
    workers: int | None,
    audit: bool,
    progress: Progress,
    cluster: Any = None,
    retune: Callable[[Setup], Callable[[Result], Result]] | None = None,
    search_only: bool = False,
) -> Result:
    """Search, grade the winner, audit it. With no `out`, nothing is kept but its entry in the research history."""
    if retune and search_only:
        raise InputError("--from grades the old winner on the newest dates, so it cannot leave them sealed")
    setup = prepare(study)
    if search_only and not (isinstance(setup, MarketSetup) and HOLDOUT in setup.windows):
        raise InputError("search_only keeps a hold-out sealed, and this study has none; set `holdout`")
    search = setup.settings.search
    if setup.settings.walk_forward and isinstance(setup, MarketSetup):
        setup.settings.walk_forward.split(setup.scorer.window)
    setup.plan  # noqa: B018 (a wrong sampler or budget is refused before the folder is touched)
    against_the_old = retune(setup) if retune else None
    with ExitStack() as stack:
        pool = stack.enter_context(open_workers(workers, cluster, setup.scorer, progress))
        store = stack.enter_context(open_run(out or Path(stack.enter_context(TemporaryDirectory())), setup))
        plan = continued_plan(store, setup)
        if isinstance(setup, MarketSetup) and not setup.strategy.model and search.timeout is None:
            progress.update("Compiling", 0, 1)
            setup.scorer.compile()
        searched = Search(
            setup.scorer, plan, pool, store, seconds=search.seconds, timeout=search.timeout, progress=progress
        ).run()
        store.flush_soon()
        result, entered = _winner(setup, searched, store, out, search_only)
        record = save_winner(result, setup, out) if out else {}
        if isinstance(setup, MarketSetup):
            if audit and entered:
                result = audited(result, setup, searched, entered, store, pool, progress)
            if setup.settings.walk_forward:
                result = replace(result, walk_forward=_walk(setup, searched, store, pool, progress))
        if against_the_old:
            result = against_the_old(result)
        if out:
            save_rest(result, record, out)
        return result


def _winner(
    setup: Setup, searched: Searched, store: Store, out: Path | None, search_only: bool
) -> tuple[Result, Entered | None]:
    scorer, trials = setup.scorer, searched.trials
    best = best_trial(trials, scorer.objective)
    notes = [why_no_winner(trials, scorer.objective)] if best is None else []
    in_money = scorer.objective.goal in ("worst_case", "total_pnl") and not scorer.objective.minimise
    if in_money and best is not None and trials.scores[best] <= 0:
        notes.append(
            f"The search prefers not to bet: doing nothing scores 0, and the best trial that bets "
            f"scores {trials.scores[best]:,.2f}."
        )
    if trials.errors:
        first = min(trials.errors)
        notes.append(
            f"{len(trials.errors):,} of {len(trials):,} trials failed; the first: {trials.errors[first]}"
        )
    for name in inert_parameters(
        scorer, trials, may_probe=not setup.costly and not setup.settings.search.timeout
    ):
        notes.append(
            f"The parameter {name} changes nothing: trials that differ only in it gave the same result."
        )
    pick = choose(setup.settings.pick, scorer, trials, store.blocks(), searched.plan.seed)
    grades: dict[str, Graded] = {}
    if isinstance(setup, MarketSetup) and best is not None:
        grades = grade(setup, pick, [SEARCH] if search_only else setup.windows)
        if len(pick) == 1 and not math.isclose(
            again := grades[SEARCH].metrics["score"], trials.scores[best], rel_tol=1e-9
        ):
            notes.append(
                f"This run is not repeatable: the winner scored {trials.scores[best]:.6g} as a trial and "
                f"{again:.6g} when run again. Seed any randomness in the strategy."
            )
    notes += _notes(setup, grades) if isinstance(setup, MarketSetup) else [_NO_VERDICT]
    compared = comparisons(scorer, trials) if isinstance(scorer, BacktestScorer) else []
    entered = _enter_search(setup, searched, store, pick, grades) if isinstance(setup, MarketSetup) else None
    result = Result(
        name=setup.name,
        space=scorer.space,
        objective=scorer.objective,
        pick=pick,
        searched=searched,
        best_trial=best,
        grades=grades,
        report_items=(*compared, *_report_items(setup, pick, grades)),
        models=_models(setup, pick),
        spent=entered.spent if entered else None,
        notes=tuple(notes),
        folder=out,
    )
    return result, entered


def _enter_search(
    setup: MarketSetup, searched: Searched, store: Store, pick: Sequence[Params], grades: Mapping[str, Graded]
) -> Entered:
    plan, space, count = searched.plan, setup.scorer.space, len(searched.trials)
    twin_returns = grades[SEARCH].ledger.twin_returns if grades else np.zeros(len(setup.scorer.window))
    whole_space = space.size is not None and count >= space.size
    worth = worth_of(
        store.blocks(), count, twin_returns, not (whole_space or plan.sampler in ("grid", "random"))
    )
    search = [space.describe(), space.constraints, setup.settings.limits, plan.sampler, plan.seed, plan.guess]
    return enter(setup, pick, grades, search, worth)


def _report_items(
    setup: Setup, pick: Sequence[Params], grades: Mapping[str, Graded]
) -> tuple[ReportItem, ...]:
    if not (isinstance(setup, MarketSetup) and grades):
        return ()
    return tuple(
        setup.strategy.report_items(setup.data, pick, {name: setup.windows[name] for name in grades})
    )


def _models(setup: Setup, pick: Sequence[Params]) -> Mapping[str, Any]:
    if not (isinstance(setup, MarketSetup) and pick and setup.strategy.model):
        return {}
    return setup.strategy.model.exports(setup.scorer.data, pick[0], setup.scorer.window)


def _notes(setup: MarketSetup, grades: Mapping[str, Graded]) -> list[str]:
    notes = [
        f"{WINDOW_NAMES[name]}: {note}" for name, graded in grades.items() for note in graded.ledger.notes
    ]
    # Reports get passed on, so files go by their place in the study's folder.
    of_data = [note.replace(f"{setup.study.folder}{os.sep}", "") for note in setup.data.notes]
    return [*filter(None, [setup.settings.note]), *notes, *of_data]


def _walk(
    setup: MarketSetup, searched: Searched, store: Store, pool: Workers, progress: Progress
) -> WalkForwardResult:
    """Each window's pick is stored as it is found, so that this resumes too."""
    settings, plan = setup.settings, searched.plan
    assert settings.walk_forward is not None
    done: list[BacktestScorer] = []

    def tune(scorer: BacktestScorer) -> Sequence[Params]:
        progress.update(
            "Walk-forward", len(done), settings.walk_forward.windows if settings.walk_forward else 0
        )
        done.append(scorer)
        fact = f"{settings.pick} of {plan.trials} trials on periods {scorer.window.start} to {scorer.window.stop}"
        if (stored := store.fact(fact)) is not None:
            return [imported(scorer.space, params)[0][0] for params in stored]
        batches: list[tuple[int, Blocks]] = []
        keep = batches.append if settings.pick == "blend" else None
        trials = Search(scorer, plan, pool, timeout=settings.search.timeout, on_blocks=keep).run().trials
        pick = choose(settings.pick, scorer, trials, batches, plan.seed)
        if is_plain(pick):
            store.remember(fact, pick)
        return pick

    return walk_forward(setup.scorer, settings.walk_forward, tune)


def run_backtest(study: Study, params: Mapping[str, Any], out: Path | None, search_only: bool) -> Result:
    """One backtest of given parameters on the study's windows. It enters the research history."""
    setup = prepare(study)
    if not isinstance(setup, MarketSetup):
        raise InputError("a backtest needs `data`; a plain function is its own backtest")
    if out and (out / STORE).exists():
        raise RunError(f"{out} holds a run of `tune`, whose results would be overwritten; use another folder")
    if (
        out
        and not (out / RECORD).exists()
        and (taken := [name for name in RESULT_FILES if (out / name).exists()])
    ):
        raise RunError(
            f"{out} is not a backtest's folder, and its {taken[0]} would be overwritten; use another folder"
        )
    pick, notes = imported(setup.strategy.space, params)
    windows = [SEARCH] if search_only else [*setup.windows]
    grades = grade(setup, pick, windows)
    if (state := grades[SEARCH].state) is not State.COMPLETE:
        notes.append(f"As a trial this would not count: {state.name.lower().replace('_', ' ')}.")
    result = Result(
        name=setup.name,
        space=setup.strategy.space,
        objective=setup.scorer.objective,
        pick=pick,
        grades=grades,
        report_items=_report_items(setup, pick, grades),
        models=_models(setup, pick),
        spent=enter(setup, pick, grades).spent,
        notes=(*notes, *_notes(setup, grades)),
        folder=out,
    )
    if out:
        with claimed(out):
            save_rest(result, save_winner(result, setup, out), out)
    return result
