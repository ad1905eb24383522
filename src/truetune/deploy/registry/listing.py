"""Runs and promoted versions, listed or side by side."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from truetune.audit.case import HOLDOUT, SEARCH
from truetune.core.errors import InputError
from truetune.core.report_items import Table
from truetune.deploy.registry.index import Index, names_in
from truetune.deploy.registry.promoting import deflation
from truetune.deploy.registry.stored import StoredRun
from truetune.report.wording import value_text
from truetune.runs.folder import RECORD, flattened
from truetune.runs.printed import Printed

_LISTED = {
    "verdict": "Verdict",
    "trials": "Trials",
    "score": "Score",
    "holdout_sharpe": "Hold-out Sharpe",
    "deflated_sharpe": "Deflated",
    "graded_on": "Graded on",
}
_MARKS = {"in_production": "*", "different_dates": "!"}
_COMPARED = {"run_id": "Run id", "strategy": "Strategy", "objective": "Objective", **_LISTED, "p_value": "p"}


@dataclass(frozen=True, repr=False)
class RunList(Printed):
    """A row for each run. With `differences`, the settings and parameters in which they are not all alike."""

    runs: list[dict[str, Any]]
    notes: list[str]
    differences: dict[str, list[Any]] | None = None

    def parts(self) -> list[str | Table]:
        if self.differences is None:
            rows = [(_label(row), *(_cell(row[key]) for key in _LISTED)) for row in self.runs]
            table = Table("", ("", *_LISTED.values()), rows)
        else:
            values = {title: [row[key] for row in self.runs] for key, title in _COMPARED.items()}
            rows = [(name, *map(_cell, own)) for name, own in (values | self.differences).items()]
            table = Table("", ("", *map(_label, self.runs)), rows)
        return [table if self.runs else "There are none.", *self.notes]


def _label(row: dict[str, Any]) -> str:
    return " ".join([row["run"], *(mark for flag, mark in _MARKS.items() if row[flag])])


def _cell(value: Any) -> str:
    return "-" if value is None else f"{value:.4g}" if isinstance(value, float) else value_text(value)


def _row(run: StoredRun) -> dict[str, Any]:
    record, study = run.record, run.record["study"]
    windows = record.get("windows", {})
    graded = windows.get(HOLDOUT if HOLDOUT in record["metrics"] else SEARCH, ())
    return {
        "run": f"{run.name}@{run.card['version']}" if run.promoted else str(run.folder),
        "folder": str(run.folder),
        "run_id": run.run_id,
        "in_production": run.in_production,
        "created": record.get("created"),
        "strategy": study["strategy"],
        "objective": study.get("objective"),
        "verdict": run.verdict,
        "p_value": record.get("p_value"),
        "trials": record.get("tuning", {}).get("trials"),
        "score": record["metrics"].get(SEARCH, {}).get("score"),
        "holdout_sharpe": record["metrics"].get(HOLDOUT, {}).get("sharpe"),
        "deflated_sharpe": deflation(record)["deflated_sharpe"],
        "params": record["pick"],
        "windows": windows,
        "graded_on": " to ".join(date[:10] for date in graded) or None,
    }


def _judged_on(row: dict[str, Any]) -> tuple[str, ...]:
    """Its hold-out, if it has one. A longer warm-up moves only the start of the search dates."""
    return tuple(row["windows"].get(HOLDOUT) or row["windows"][SEARCH])


def listing(runs: Iterable[StoredRun], compare: bool = False) -> RunList:
    """Oldest first, unless compared. Those judged on other dates than most are flagged."""
    rows, notes, records = [], [], []
    for run in runs:
        try:
            rows.append(_row(run))
            records.append(run.record)
        except InputError as error:  # one damaged folder must not hide the rest
            if compare:
                raise
            notes.append(f"Left out: {error}")
    if not compare:
        rows.sort(key=lambda row: (row["run"].rpartition("@")[0], row["created"] or ""))
    dated = [row for row in reversed(rows) if row["windows"]]
    counts = Counter(map(_judged_on, dated))
    usual = max(dated, key=lambda row: counts[_judged_on(row)], default=None)
    for row in rows:
        row["different_dates"] = bool(usual and row["windows"] and _judged_on(row) != _judged_on(usual))
    if any(row["in_production"] for row in rows):
        notes.append("* In production.")
    if usual and len(counts) > 1:
        notes.append(
            f"! Judged on other dates than {usual['run']}, so its figures do not compare with that run's."
        )
    return RunList(rows, notes, _differences(records) if compare else None)


def _differences(records: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    tables = [
        flattened({"params": each["pick"][0] if len(each["pick"]) == 1 else f"{len(each['pick'])} sets"})
        | flattened({**each["study"], "strategy": None, "objective": None, "dates": each.get("windows", {})})
        for each in records
    ]
    values = {key: [table.get(key) for table in tables] for table in tables for key in table}
    return {key: own for key, own in values.items() if any(value != own[0] for value in own)}


def runs_below(folder: Path) -> list[StoredRun]:
    if not folder.is_dir():
        raise InputError(f"there is no folder {folder}; name the one that holds your runs")
    records = [path for depth in ("", "*/", "*/*/") for path in sorted(folder.glob(depth + RECORD))]
    return [StoredRun(path.parent) for path in records if not path.parent.name.startswith(".")]


def versions_in(registry: Path, name: str | None) -> list[StoredRun]:
    indexes = [Index.named(each, registry) for each in ([name] if name else names_in(registry))]
    return [StoredRun(index.folder / run_id) for index in indexes for run_id in index.versions]
