"""A GO earned on new data, by decisions that were recorded before their outcomes."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from truetune.audit.sequential import ALPHA, dependence, evidence_of_edge, p_value, worst_case
from truetune.core.clock import DAY
from truetune.core.errors import RunError
from truetune.core.folders import user_home
from truetune.deploy.paper.journal import Journal
from truetune.deploy.registry.stored import StoredRun
from truetune.io.documents import read_versioned, write_json

FORMAT_VERSION = 1
_FEWEST_OUTCOMES = 20


@dataclass(frozen=True)
class ForwardTest:
    verdict: str
    p_value: float  # after paying for the other picks
    outcomes: int  # periods or events that count
    picks: int  # journals on trial at the same time, this one among them
    reason: str


def _entry(trial: str) -> Path:
    return user_home() / "forward" / f"{trial}.json"


def _days(path: Path) -> tuple[int, int]:
    entry = read_versioned(path, "a forward trial", FORMAT_VERSION, ("first_day", "last_day"))
    return entry["first_day"], entry["last_day"]


def enter_trial(trial: str, run: StoredRun) -> None:
    """Note in the user's home that this journal was on trial today. Without that note it can earn no GO."""
    path, today = _entry(trial), time.time_ns() // DAY
    first, last = _days(path) if path.exists() else (today, None)
    if last != today:
        entry = {"run_id": run.run_id, "first_day": first, "last_day": today}
        with suppress(OSError, RunError):  # orders must not depend on a writable home
            path.parent.mkdir(parents=True, exist_ok=True)
            write_json(path, {"format_version": FORMAT_VERSION, **entry})


def _picks_on_trial(trial: str | None) -> int:
    if trial is None or not _entry(trial).exists():
        return 0
    first, last = _days(_entry(trial))
    spans = map(_days, _entry(trial).parent.glob("*.json"))
    return sum(begun <= last and first <= ended for begun, ended in spans)


def forward_test(run: StoredRun, journal: Journal) -> ForwardTest:
    """From what `settle` last booked."""
    outcomes = journal.outcomes()
    outcomes = outcomes[outcomes["time"] > run.tuned.last]
    leads, at_risk = outcomes["lead"].to_numpy(), outcomes["at_risk"].to_numpy()
    if not journal.facts.get("stakes_bound_loss"):
        moves = run.curves.groupby("window")["equity"].pct_change().dropna().to_numpy()
        at_risk = np.maximum(at_risk, worst_case(moves, leads))
    shares, known = leads / at_risk, ~np.isnan(leads)
    # An open bet counts as lost until it is settled, since those that settle first may be the winners.
    overlap = dependence(shares[known]) if known.any() else 1
    evidence = evidence_of_edge(np.where(known, shares, -1.0), overlap)
    picks, count = _picks_on_trial(journal.facts.get("trial")), int(known.sum())
    paid = min(p_value(evidence[_FEWEST_OUTCOMES - 1 :]) * max(picks, 1), 1.0)
    gain, timing = outcomes["gain"].sum(), outcomes["timing"].sum()
    told = (
        f"On {count:,} outcome(s) decided in advance it made {gain:+.1%}, which is {timing:+.1%} against its twin: "
        f"p = {paid:.3f}" + (f", paying for {picks:,} picks on trial." if picks > 1 else ".")
    )
    if not count:
        told, lacking = "", "No settled outcome was decided in advance yet; a replay does not count."
    elif journal.facts.get("objections"):
        lacking = " ".join(journal.facts["objections"])
    elif not picks:
        lacking = f"The picks on trial cannot be counted: {user_home()} must be writable, and be kept."
    elif paid > ALPHA:
        lacking = f"GO needs {ALPHA} or less."
    elif min(gain, timing) <= 0:
        lacking = "GO needs both above 0."
    else:
        return ForwardTest("GO", paid, count, picks, told)
    return ForwardTest("NO_GO", paid, count, picks, f"{told} {lacking}".strip())
