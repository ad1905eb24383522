"""`tune --from`: how the old winner did on the new dates, and whether the new one should replace it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from truetune.audit.case import HOLDOUT, SEARCH
from truetune.audit.expected import total_of
from truetune.audit.stress import bootstrap_interval
from truetune.core.clock import Window, format_time, parse_time
from truetune.core.errors import InputError
from truetune.core.metrics import measure
from truetune.core.numerals import number
from truetune.core.report_items import Table
from truetune.deploy.registry.backtested import judge
from truetune.deploy.registry.stored import StoredRun
from truetune.runs.grading import grade
from truetune.runs.picks import imported_pick
from truetune.runs.research import enter
from truetune.runs.result import Result
from truetune.runs.setup import MarketSetup, Setup, prepare

_SHOWN = {"total_return": "{:+,.1%}", "sharpe": "{:.2f}", "max_drawdown": "{:.1%}", "trades": "{:,.0f}"}


class Retuning:
    """Made before the search, so that the old winner's grade owes nothing to it."""

    def __init__(self, old: StoredRun, new: Setup, out: Path | None) -> None:
        if out and out.resolve() == old.folder.resolve():
            raise InputError(f"--from: {out} holds the old run; tune into another folder")
        old.require_winner()
        if not isinstance(new, MarketSetup) or new.venue_name != old.record["study"]["venue"]:
            raise InputError(f"--from: {old} was tuned on another kind of data than this study's")
        self.old, self.new, last = old, new, old.tuned.last
        if np.count_nonzero(new.data.times > last) < 2:
            seen = f"{old} has seen the data up to {format_time(last)}"
            raise InputError(f"--from: {seen}; there are under 2 newer periods")
        today = new.with_defaults()
        as_today = {key: today[key] for key in ("read", "costs") if key in today}
        study, files = old.study(data=new.source, holdout=format_time(last + 1), **as_today)
        setup = prepare(replace(study, folder=new.study.folder), files=files)
        assert isinstance(setup, MarketSetup)
        if outdated := setup.definitions.outdated(last, int(setup.data.times[-1])):
            raise InputError(f"--from: {old} cannot be graded on the new dates. {outdated[0]}")
        self.setup, self.changed_code = setup, files.changed_code(setup.definitions)
        self.pick = imported_pick(setup.strategy.space, old.record["pick"])
        self.graded = grade(setup, self.pick, [HOLDOUT], with_twins=False)[HOLDOUT]
        enter(setup, self.pick, {HOLDOUT: self.graded})

    def judged(self, result: Result) -> Result:
        ledger, record = self.graded.ledger, self.old.record
        expected, standing = judge(self.old, ledger.returns, ledger.equity[0], ledger.compounding)
        dates = self.setup.windows[HOLDOUT].dates(self.setup.data.times)
        rows = [("old winner, new dates", *dates, self.graded.metrics)]
        contest, ahead = self._contest(result)
        decision, why = self._decide(result, standing, ahead)
        if changed := self.changed_code:
            why += f" The old winner ran on today's code, which differs: {', '.join(changed[:5])}."
        shown = [
            (name, first[:10], last[:10], *(number(own[key], form) for key, form in _SHOWN.items()))
            for name, first, last, own in [*rows, *contest]
        ]
        header = ("", "From", "To", "Return", "Sharpe", "Drawdown", "Trades")
        told = {
            "run": str(self.old.folder),
            "params": record["pick"],
            "new_dates": dates,
            "metrics": self.graded.metrics,
            "expected": expected,
            "standing": standing,
            "contest": {name: {"dates": own[:2], "metrics": own[2]} for name, *own in contest},
            "decision": decision,
            "reason": why,
        }
        table = Table(f"Against {self.old}", header, shown, why, headline=True)
        items = (table, *result.report_items)
        audit = result.audit and replace(result.audit, next_step=f"{why.partition('. ')[0]}.")
        return replace(result, audit=audit, previous=told, report_items=items, notes=(why, *result.notes))

    def _contest(self, result: Result) -> tuple[list[Any], bool | None]:
        """Both on the dates that neither search saw, and whether the new one is ahead beyond chance."""
        new, times = self.new, self.new.data.times
        if not result.pick or HOLDOUT not in new.windows:
            return [], None
        searched = int(np.searchsorted(times, parse_time(self.old.record["windows"][SEARCH][1]), "right"))
        window = Window(max(new.windows[HOLDOUT].start, searched), len(times))
        if len(window) < 2 or not np.array_equal(times, self.setup.data.times):
            return [], None
        old = self.setup.strategy.backtest(self.setup.data, self.pick, window)
        fresh = new.strategy.backtest(new.data, result.pick, window)
        lead = np.append(1, 1 + np.cumsum(fresh.returns - old.returns))
        interval = bootstrap_interval(replace(fresh, equity=lead, compounding=False), 0.0, new.settings.seed)
        dates, risk_free = window.dates(times), new.settings.risk_free
        rows = [
            (f"{name} winner, dates neither searched", *dates, measure(each, risk_free))
            for name, each in (("old", old), ("new", fresh))
        ]
        return rows, interval.annual_return[0] > 0 if interval else None

    def _decide(self, result: Result, standing: str | None, ahead: bool | None) -> tuple[str, str]:
        made = total_of(self.graded.ledger.returns, self.graded.ledger.compounding)
        failing = standing == "below" and made < 0
        grade = f"The old winner made {made:+.1%} on the new dates"
        grade += f", {standing} what its backtest predicted." if standing else "."
        if failing or self.old.verdict != "GO":
            flaw = "has stopped working" if failing else "never had a GO"
            if result.verdict == "GO":
                return "switch", f"Switch: the old winner {flaw}, and the new one is GO. {grade}"
            return "stop", f"Trade neither: the old winner {flaw}, and the new one has no GO. {grade}"
        if result.verdict != "GO":
            return "keep", f"Keep the old winner: the new one has no GO. {grade}"
        if ahead:
            why = "the new winner is GO, and ahead beyond chance where neither searched"
            return "switch", f"Switch: {why}. {grade}"
        why = "the new one is not clearly ahead"
        if ahead is None:
            why = "there are too few unsearched dates to compare on"
        return "keep", f"Keep the old winner: {why}. {grade}"
