"""`combine`: weigh some finished runs on their search dates, and grade the mix as one more pick."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from truetune.audit.case import HOLDOUT, SEARCH
from truetune.audit.effective import Worth
from truetune.audit.finished import evidence_of
from truetune.audit.outlook import Stretch
from truetune.audit.verdict import decide
from truetune.core.errors import InputError, RunError
from truetune.core.numerals import number
from truetune.core.progress import Progress
from truetune.core.report_items import Table
from truetune.io.documents import plain_data
from truetune.io.files import claimed
from truetune.report.contents import WINDOW_NAMES, Graded
from truetune.runs.finished import FinishedRun
from truetune.runs.folder import RECORD, require_room_for_backtest
from truetune.runs.grading import grade
from truetune.runs.mixing.judging import case_of
from truetune.runs.mixing.members import Member
from truetune.runs.mixing.prepared import PreparedMix, cash_rate
from truetune.runs.mixing.weights import correlations, weights_of
from truetune.runs.record import differences
from truetune.runs.research import enter
from truetune.runs.result import Result
from truetune.runs.saving import save_rest, save_winner
from truetune.runs.venues import MIX
from truetune.search.workers import Workers

_MOST_MEMBERS = 50
_NOT_REBALANCED = (
    "Each run trades its share of the opening account and pays its own costs. Nothing is rebalanced."
)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Mix(Result):
    """What `combine` returns: a result whose `params` are the `weights`.

    `correlation` is of the runs' returns on the search dates. `members` has a row for each run: its weight, and by
    window its Sharpe ratio alone and what it adds to the mix's.
    """

    correlation: pd.DataFrame
    members: pd.DataFrame

    @property
    def is_chosen(self) -> bool:
        return True

    @property
    def weights(self) -> dict[str, float]:
        """Each run's share of the account. They sum to 1."""
        return dict(self.pick[0])

    def to_dict(self) -> dict[str, Any]:
        own = {"correlation": self.correlation.to_dict("index"), "members": self.members.to_dict("index")}
        told: dict[str, Any] = super().to_dict() | plain_data({"weights": self.weights, **own})
        return told


def run_combine(
    runs: Sequence[tuple[str, FinishedRun]],
    out: Path | None,
    search_only: bool,
    workers: int | None,
    progress: Progress,
) -> Mix:
    """Each run comes with a name to go by."""
    members = _members(runs)
    if out:
        _require_room(out, members)
    mix = PreparedMix.of(members, search_only, max(each.risk_free for each in members.values()))
    stretches = mix.before_any_holdout()
    weights = _weigh(stretches)
    if not math.isclose(rate := cash_rate(members, weights), mix.setup.settings.risk_free, abs_tol=1e-9):
        mix = PreparedMix.of(members, search_only, rate)
    setup, grades = mix.setup, _grades(mix, weights, search_only)
    # The members' luck tests have paid for their own trials.
    worth = Worth(1, sum(each.tries for each in members.values()), 1.0)
    entered = enter(setup, [weights], grades, worth=worth)
    ledgers = {name: graded.ledger for name, graded in grades.items()}
    with Workers(workers) as pool:
        case = case_of(
            mix, {name: own for name, own in weights.items() if own}, ledgers, entered, progress, pool
        )
    entered.judge(verdict := decide(case))
    alike = correlations(np.array([each.excess for each in stretches.values()]))
    correlation = pd.DataFrame(alike, [*members], [*members])
    shares, tries = _what_each_adds(mix, stretches, grades), case.tries * case.charges[SEARCH].times
    note = " ".join(
        f"{name}: {own}" for name, each in members.items() if (own := each.as_tuned.settings.note)
    )
    of_windows = [f"{WINDOW_NAMES[name]}: {own}" for name, each in ledgers.items() for own in each.notes]
    result = Mix(
        name=MIX,
        about=(", ".join(f"{weight:.0%} {name}" for name, weight in weights.items()),),
        space=setup.scorer.space,
        objective=setup.scorer.objective,
        pick=[weights],
        grades=grades,
        spent=entered.spent,
        audit=verdict,
        evidence=evidence_of(ledgers, setup.settings.risk_free, math.ceil(tries), tries),
        report_items=(_members_table(shares, [*grades]), _correlation_table(correlation)),
        note=note,
        notes=(*filter(None, [note]), _NOT_REBALANCED, *of_windows),
        folder=out,
        correlation=correlation,
        members=shares,
    )
    if out:
        with claimed(out):
            for member in members.values():
                member.keep_in(out)
            save_rest(result, save_winner(result, setup, out), out)
    return result


def _grades(mix: PreparedMix, weights: dict[str, float], search_only: bool) -> dict[str, Graded]:
    """Each benchmark is measured against its own rate on cash."""
    grades, benchmarks = (
        grade(mix.setup, [weights], [SEARCH] if search_only else mix.setup.windows),
        mix.simulator.benchmarks,
    )
    return {
        window: replace(
            graded, twin_metrics={name: mix.metrics(own, window) for name, own in benchmarks.items()}
        )
        for window, graded in grades.items()
    }


def _members(runs: Sequence[tuple[str, FinishedRun]]) -> dict[str, Member]:
    if not 2 <= len(runs) <= _MOST_MEMBERS:
        raise InputError(f"combine takes 2 to {_MOST_MEMBERS} runs, and was given {len(runs)}")
    members: dict[str, Member] = {}
    counts: Counter[str] = Counter()
    for given, run in runs:
        run.require_winner()
        if run.record["study"]["venue"] == MIX:
            raise InputError(f"{run.folder} is a mix already; give the runs that it is made of")
        if twice := [each.run.folder for each in members.values() if each.run.run_id == run.run_id]:
            raise InputError(f"{twice[0]} and {run.folder} are the same run; give it once")
        counts[stem := re.sub(r"[^\w.-]+", "_", given)] += 1
        name = stem if counts[stem] == 1 else f"{stem} {counts[stem]}"
        members[name] = member = Member(name, run)
        if changed := differences(run.tuned.fingerprint, member.as_tuned.data_fingerprint):
            raise InputError(
                f"{run.folder} was tuned on other data than its study now has ({changed[0]}); tune it again"
            )
    return members


def _require_room(out: Path, members: Mapping[str, Member]) -> None:
    """Another mix may be on paper from there, so it is never replaced."""
    require_room_for_backtest(out, is_mix=True)
    places = {name: each.place for name, each in members.items()}
    if (out / RECORD).exists() and FinishedRun(out).record["study"].get("members") != places:
        raise RunError(f"{out} holds another run, or a mix of other runs; use another folder")


def _weigh(stretches: Mapping[str, Stretch]) -> dict[str, float]:
    return dict(zip(stretches, weights_of([*stretches.values()]).tolist(), strict=True))


def _what_each_adds(
    mix: PreparedMix, stretches: Mapping[str, Stretch], grades: Mapping[str, Graded]
) -> pd.DataFrame:
    """What a member adds is how far the mix's Sharpe ratio falls when the others are weighed without it."""
    rows = {}
    for name, weight in _weigh(stretches).items():
        without = _weigh({other: own for other, own in stretches.items() if other != name})
        rows[name] = {"weight": weight}
        for window, graded in grades.items():
            rows[name][f"{window}_sharpe"] = graded.twin_metrics[f"{name} alone"]["sharpe"]
            rows[name][f"{window}_adds"] = graded.metrics["sharpe"] - mix.metrics(without, window)["sharpe"]
    return pd.DataFrame.from_dict(rows, orient="index")


def _members_table(members: pd.DataFrame, windows: Sequence[str]) -> Table:
    header = ["", "Weight"]
    for window in windows:
        header += [f"Sharpe, {'hold-out' if window == HOLDOUT else 'search'}", "Adds"]
    rows = [
        (
            str(name),
            f"{weight:.0%}",
            *(number(each, "{:+.2f}" if at % 2 else "{:.2f}") for at, each in enumerate(rest)),
        )
        for name, weight, *rest in members.itertuples()
    ]
    caption = (
        "Adds is how far the mix's Sharpe ratio falls without the run. Weights come from the search dates alone; "
        "dropping a run for its hold-out figures is one more look."
    )
    return Table("What each run adds", tuple(header), rows, caption, headline=True)


def _correlation_table(correlation: pd.DataFrame) -> Table:
    rows = [(str(name), *map(number, own)) for name, *own in correlation.itertuples()]
    caption = "Of returns on the search dates. Runs near 1 are one strategy, and share one weight."
    return Table("Correlation", ("", *correlation.columns), rows, caption, headline=True)
