"""Running a record again, and saying what differs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from truetune.core.clock import parse_time
from truetune.core.errors import InputError
from truetune.core.progress import Progress
from truetune.io.documents import plain_data
from truetune.runs.folder import RECORD, flattened
from truetune.runs.grading import grade
from truetune.runs.picks import imported_pick
from truetune.runs.record import FORMAT_VERSION, READ_OTHERWISE, differences, library_versions, read_record
from truetune.runs.recorded import recorded_study
from truetune.runs.replacing import settle_results
from truetune.runs.setup import MarketSetup, Setup, prepare
from truetune.search.scorer import FunctionScorer
from truetune.search.workers import Workers

RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-9, 1e-12
_CORRECTED = (
    "An earlier truetune wrote this record, and no change was found in the data or in your code. Its changelog "
    "lists the calculations that have been corrected since; tune again for today's figures and verdict."
)


@dataclass(frozen=True)
class Reproduction:
    """Each list names what differs from the record. A library's version alone does not fail it."""

    compared: int
    data: list[str]
    code: list[str]
    libraries: list[str]
    metrics: list[str]
    search: list[str] | None = None  # None when the search was not repeated
    notes: list[str] = field(default_factory=list)

    @property
    def reproduced(self) -> bool:
        return not (self.data or self.code or self.metrics or self.search)

    def __str__(self) -> str:
        head = "NOT REPRODUCED"
        if self.reproduced:
            tolerances = f"rtol={RELATIVE_TOLERANCE}, atol={ABSOLUTE_TOLERANCE}; counts exact"
            head = f"REPRODUCED: {self.compared} metrics match ({tolerances})."
            head += "" if self.search is None else " The search lands on the same parameters."
        found = {
            "data": self.data,
            "code": self.code,
            "library": self.libraries,
            "search": self.search or [],
            "metric": self.metrics,
        }
        lines = [f"  {kind} differs: {each}" for kind, names in found.items() for each in names[:8]]
        if more := sum(len(names[8:]) for names in found.values()):
            lines.append(f"  and {more} more")
        return "\n".join([head, *lines, *self.notes])


def run_reproduce(
    path: Path, given: Mapping[str, Any], search: bool, workers: int | None, progress: Progress
) -> Reproduction:
    """`given` holds the parts of the study that the record could not store."""
    path = path / RECORD if path.is_dir() else path
    settle_results(path.parent)
    record = read_record(path)
    if search and "tuning" not in record:
        raise InputError(f"{path} records a backtest, so there is no search to repeat")
    if record["study"].get("venue") == "markets" and (held_out := record["windows"].get("holdout")):
        given = {"holdout": held_out[0], **given}  # format 1 took its share of the times, not of the markets
    study, files = recorded_study(record, path.parent, given)
    setup = prepare(study, parse_time(record["data"]["last"]) if "data" in record else None, files)
    libraries = library_versions()
    old, new = flattened(record["metrics"]), flattened(plain_data(_metrics(setup, record)))
    outcome = Reproduction(
        compared=len(old),
        data=differences(record.get("data", {}).get("fingerprint", {}), setup.data_fingerprint),
        code=files.changed_code(setup.definitions),
        libraries=[
            f"{name} was {was}, is {libraries.get(name)}"
            for name, was in record["libraries"].items()
            if was != libraries.get(name)
        ],
        metrics=[
            f"{name} was {was}, is {new.get(name)}"
            for name, was in old.items()
            if not _same(was, new.get(name))
        ],
        search=_search_again(setup, record, workers, progress) if search else None,
    )
    notes = [
        f"{name} has been edited since; this ran the code as it was tuned." for name in files.edited_files()
    ]
    same_version = record["libraries"].get("truetune") == libraries.get("truetune")
    if not (outcome.reproduced or outcome.code) and (
        record["format_version"] < FORMAT_VERSION or not same_version
    ):
        notes.append(READ_OTHERWISE if outcome.data else _CORRECTED)
    return replace(outcome, notes=notes)


def _metrics(setup: Setup, record: Mapping[str, Any]) -> dict[str, Mapping[str, float]]:
    if not (pick := imported_pick(setup.scorer.space, record["pick"])):
        return {}
    if isinstance(setup, MarketSetup):
        windows = [name for name in record["metrics"] if name in setup.windows]
        return {name: each.metrics for name, each in grade(setup, pick, windows, with_twins=False).items()}
    return {"search": {"score": cast(FunctionScorer, setup.scorer).value(pick[0])}}


def _same(was: float | None, now: float | None) -> bool:
    if was is None or now is None:
        return was is now
    return math.isclose(was, now, rel_tol=RELATIVE_TOLERANCE, abs_tol=ABSOLUTE_TOLERANCE)


def _search_again(
    setup: Setup, record: Mapping[str, Any], workers: int | None, progress: Progress
) -> list[str]:
    plan = replace(setup.plan.bound_by(record["tuning"]), trials=record["tuning"]["trials"])
    with Workers(workers) as pool:
        pick = plain_data(setup.search(setup.scorer, plan, pool, progress=progress)[1])
    return [] if pick == record["pick"] else [f"it picked {record['pick']}, and now picks {pick}"]
