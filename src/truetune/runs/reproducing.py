"""Running a record again, and saying what differs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from truetune.core.clock import parse_time
from truetune.core.errors import InputError
from truetune.core.metrics import Blocks
from truetune.core.progress import Progress
from truetune.core.space import Params
from truetune.io.documents import plain_data
from truetune.runs.folder import RECORD
from truetune.runs.grading import grade, imported
from truetune.runs.record import FORMAT_VERSION, READ_OTHERWISE, differences, library_versions, read_record
from truetune.runs.recorded import recorded_study
from truetune.runs.replacing import settle_results
from truetune.runs.setup import MarketSetup, Setup, prepare
from truetune.search.loop import Search
from truetune.search.picking import choose
from truetune.search.scorer import FunctionScorer, as_number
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
            head += " The search lands on the same parameters." * (self.search is not None)
        found = {
            "data": self.data,
            "code": self.code,
            "library": self.libraries,
            "search": self.search or [],
            "metric": self.metrics,
        }
        lines = [f"  {kind} differs: {each}" for kind, names in found.items() for each in names[:8]]
        more = sum(len(names[8:]) for names in found.values())
        return "\n".join([head, *lines, *[f"  and {more} more"] * (more > 0), *self.notes])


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
    pick = [imported(setup.scorer.space, params)[0][0] for params in record["pick"]]
    old = {
        f"{window}.{name}": value
        for window, metrics in record["metrics"].items()
        for name, value in metrics.items()
    }
    new = {
        f"{window}.{name}": value
        for window, metrics in _metrics(setup, pick, record).items()
        for name, value in metrics.items()
    }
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


def _metrics(setup: Setup, pick: list[Params], record: Mapping[str, Any]) -> Any:
    if not pick:
        return {}
    if isinstance(setup, MarketSetup):
        grades = grade(
            setup, pick, [name for name in record["metrics"] if name in setup.windows], with_twins=False
        )
        return plain_data({name: graded.metrics for name, graded in grades.items()})
    assert isinstance(setup.scorer, FunctionScorer)
    return plain_data(
        {"search": {"score": as_number(setup.scorer.signature.call(setup.scorer.function, pick[0]))}}
    )


def _same(was: float | None, now: float | None) -> bool:
    if was is None or now is None:
        return was is now
    return math.isclose(was, now, rel_tol=RELATIVE_TOLERANCE, abs_tol=ABSOLUTE_TOLERANCE)


def _search_again(
    setup: Setup, record: Mapping[str, Any], workers: int | None, progress: Progress
) -> list[str]:
    plan = replace(setup.plan.bound_by(record["tuning"]), trials=record["tuning"]["trials"])
    batches: list[tuple[int, Blocks]] = []
    keep = batches.append if setup.settings.pick == "blend" else None
    with Workers(workers) as pool:
        trials = (
            Search(
                setup.scorer,
                plan,
                pool,
                timeout=setup.settings.search.timeout,
                progress=progress,
                on_blocks=keep,
            )
            .run()
            .trials
        )
    pick = plain_data(choose(setup.settings.pick, setup.scorer, trials, batches, plan.seed))
    return [] if pick == record["pick"] else [f"it picked {record['pick']}, and now picks {pick}"]
