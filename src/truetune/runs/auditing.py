"""Putting a search's winner through the audit, with what the research history holds against it."""

from dataclasses import replace

from truetune.audit.auditor import Auditor
from truetune.audit.case import HOLDOUT, Case
from truetune.audit.leaks import leak_check
from truetune.audit.verdict import Check, Verdict
from truetune.core.progress import Progress
from truetune.runs.research import Entered
from truetune.runs.result import Result
from truetune.runs.setup import MarketSetup
from truetune.search.loop import Searched
from truetune.search.picking import why_no_winner
from truetune.search.store import Store
from truetune.search.workers import Workers

_NO_WINNER = "Widen the space or ease the limits."


def audited(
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
    verdict = auditor.verdict(case, setup.repeats, pool, settings.search.timeout)
    entered.judge(verdict)
    evidence = None
    if settings.audit.evidence:
        evidence = auditor.evidence(result.best["params"], verdict.luck, pool, settings.search.timeout)
    notes = [
        f"The column {each.column!r} is not used, but gives away what happens later: {each.evidence}."
        for each in case.leaks.giveaways
        if not each.used
    ]
    if evidence and evidence.start_drift and evidence.start_drift.share_changed:
        notes.append(
            f"{evidence.start_drift.share_changed:.1%} of the later decisions change when the data starts later: "
            "a running total or a slow average depends on its start. Trade it on a history as long as this one."
        )
    return replace(result, audit=verdict, evidence=evidence, notes=(*notes, *result.notes))
