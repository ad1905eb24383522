"""`combine`: weigh some finished runs on their search dates, and grade the mix as one more pick."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from truetune.audit.case import HOLDOUT, SEARCH
from truetune.audit.effective import Worth
from truetune.audit.finished import evidence_of
from truetune.audit.outlook import Stretch
from truetune.audit.verdict import decide
from truetune.core.clock import format_time
from truetune.core.errors import InputError, RunError
from truetune.core.metrics import measure
from truetune.core.progress import Progress
from truetune.core.report_items import Table
from truetune.io.documents import plain_data
from truetune.io.files import claimed
from truetune.report.contents import WINDOW_NAMES
from truetune.report.wording import number
from truetune.runs.finished import FinishedRun
from truetune.runs.folder import RECORD, require_room_for_backtest
from truetune.runs.grading import grade
from truetune.runs.mixing.data import MixData
from truetune.runs.mixing.judging import case_of
from truetune.runs.mixing.members import Member
from truetune.runs.mixing.simulator import MixSimulator
from truetune.runs.mixing.venue import OWN_DATA, Gathered, MixVenue
from truetune.runs.mixing.weights import correlations, weights_of
from truetune.runs.record import differences
from truetune.runs.research import enter
from truetune.runs.result import Result
from truetune.runs.saving import save_rest, save_winner
from truetune.runs.setup import MarketSetup, prepare_market
from truetune.runs.study import Study
from truetune.runs.venues import MIX
from truetune.search.workers import Workers

_MOST_MEMBERS = 50
_FEWEST_PERIODS = 20  # to set weights by


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Mix(Result):
    """What `combine` returns: a result whose `params` are the `weights`.

    `correlation` is of the runs' returns on the search dates. `members` has a row for each run: its weight, and by
    window its Sharpe ratio alone and what it adds to the mix's.
    """

    correlation: pd.DataFrame
    members: pd.DataFrame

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
    setup = _prepare(members, search_only)
    assert isinstance(setup.venue, MixVenue)
    simulator, risk_free = setup.venue.simulator, setup.settings.risk_free
    stretches = _before_any_holdout(setup, simulator)
    weights = _weigh(stretches)
    grades = grade(setup, [weights], [SEARCH] if search_only else setup.windows)
    # The members' luck tests have paid for their own trials.
    entered = enter(
        setup, [weights], grades, worth=Worth(1, sum(each.tries for each in members.values()), 1.0)
    )
    ledgers = {name: graded.ledger for name, graded in grades.items()}
    traded = {name: weight for name, weight in weights.items() if weight}
    with Workers(workers) as pool:
        case = case_of(setup, simulator, traded, ledgers, entered, progress, pool)
    entered.judge(verdict := decide(case))
    correlation = pd.DataFrame(
        correlations(np.array([each.excess for each in stretches.values()])), [*members], [*members]
    )
    shares = _what_each_adds(
        setup, simulator, stretches, {name: each.metrics["sharpe"] for name, each in grades.items()}
    )
    tries = case.tries * case.charges[SEARCH].times
    mix = Mix(
        name=MIX,
        about=(", ".join(f"{weight:.0%} {name}" for name, weight in weights.items()),),
        space=setup.scorer.space,
        objective=setup.scorer.objective,
        pick=[weights],
        grades=grades,
        spent=entered.spent,
        audit=verdict,
        evidence=evidence_of(ledgers, risk_free, math.ceil(tries), tries),
        report_items=(_members_table(shares, [*grades]), _correlation_table(correlation)),
        notes=(
            "Each run trades its share of the opening account and pays its own costs. Nothing is rebalanced.",
            *(f"{WINDOW_NAMES[name]}: {note}" for name, each in ledgers.items() for note in each.notes),
        ),
        folder=out,
        correlation=correlation,
        members=shares,
    )
    if out:
        with claimed(out):
            for member in members.values():
                member.keep_in(out)
            save_rest(mix, save_winner(mix, setup, out), out)
    return mix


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
    require_room_for_backtest(out)
    places = {name: each.place for name, each in members.items()}
    if (out / RECORD).exists() and FinishedRun(out).record["study"].get("members") != places:
        raise RunError(f"{out} holds another run, or a mix of other runs; use another folder")


def _prepare(members: Mapping[str, Member], search_only: bool) -> MarketSetup:
    """The mix's hold-out is the dates that no member searched. If it is to stay sealed, those that any held out."""
    first = max(each.scored_from for each in members.values())
    last = min(each.run.tuned.last for each in members.values())
    splits = [each.held_out_from or each.run.tuned.last + 1 for each in members.values()]
    if first >= min(splits):
        spans = "; ".join(
            f"{name}: {' to '.join(each.run.record['windows'][SEARCH])}" for name, each in members.items()
        )
        raise InputError(
            f"the runs share no search dates to set weights on ({spans}); tune them on the same dates"
        )
    split = min(splits) if search_only else max(splits)
    if search_only and split >= last:
        raise InputError("search_only keeps a hold-out sealed, and these runs have none")
    keys = {
        "strategy": MIX,
        "venue": MIX,
        "data": OWN_DATA,
        "holdout": format_time(split) if split < last else 0,
        "risk_free": max(each.as_tuned.settings.risk_free for each in members.values()),
    }
    return prepare_market(Study.of(keys, Path.cwd()), files=Gathered(Path.cwd(), members))


def _before_any_holdout(setup: MarketSetup, simulator: MixSimulator) -> dict[str, Stretch]:
    data, window, members = setup.scorer.data, setup.windows[SEARCH], simulator.members
    assert isinstance(data, MixData)
    earliest = min(each.held_out_from or each.run.tuned.last + 1 for each in members.values())
    # A period counts if the next begins by then, or else a part of it was held out.
    ends = np.append(setup.data.times, setup.data.times[-1] + 1)[window.start + 1 : window.stop + 1]
    if (count := int(np.searchsorted(ends, earliest, side="right"))) < _FEWEST_PERIODS:
        raise InputError(
            f"the runs share {count} period(s) of search dates, and weights need {_FEWEST_PERIODS}; tune them on "
            "the same dates"
        )
    return {
        name: Stretch.of(ledger, members[name].tries, setup.settings.risk_free, slice(count))
        for name, ledger in simulator.alone(data, window).items()
    }


def _weigh(stretches: Mapping[str, Stretch]) -> dict[str, float]:
    return dict(zip(stretches, weights_of([*stretches.values()]).tolist(), strict=True))


def _what_each_adds(
    setup: MarketSetup,
    simulator: MixSimulator,
    stretches: Mapping[str, Stretch],
    sharpes: Mapping[str, float],
) -> pd.DataFrame:
    """What a member adds is how far the mix's Sharpe ratio falls when the others are weighed without it."""

    def sharpe(weights: Mapping[str, float], window: str) -> float:
        ledger = setup.strategy.backtest(setup.data_for(window), [dict(weights)], setup.windows[window])
        return measure(ledger, setup.settings.risk_free)["sharpe"]

    rows = {}
    for name, weight in _weigh(stretches).items():
        without = _weigh({other: own for other, own in stretches.items() if other != name})
        rows[name] = {"weight": weight}
        for window, mixed in sharpes.items():
            rows[name] |= {
                f"{window}_sharpe": sharpe({name: 1.0}, window),
                f"{window}_adds": mixed - sharpe(without, window),
            }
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
