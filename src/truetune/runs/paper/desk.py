"""One step of paper trading: apply the strategy to the data, record what is new, and tell the broker."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import pandas as pd

from truetune.core.clock import SECOND, parse_time, spell, spell_duration
from truetune.core.errors import InputError, Refused, RunError
from truetune.core.exhibits import Table
from truetune.core.paper import Paper, Recorded
from truetune.core.waist import Data
from truetune.report.wording import value_text
from truetune.runs.documents import plain_data, plain_rows, utc_now, write_json
from truetune.runs.paper.journal import Journal, Row, open_journal
from truetune.runs.printed import Printed
from truetune.runs.registry.stored import StoredRun

ORDERS_VERSION = 1
_SHOWN = 20


@dataclass(frozen=True, repr=False)
class Recording(Printed):
    """`decisions` are those that can be acted on now, whether or not this call was the first to record them."""

    strategy: str
    promoted: bool
    overrides: dict[str, Any]
    as_of: str
    valid_until: str | None
    decisions: list[Row]
    positions: list[Row] | None
    recorded: int
    late: int  # of those
    journal: str
    orders: str
    notes: list[str]

    def parts(self) -> list[str | Table]:
        parts: list[str | Table] = [
            f"{self.strategy}: recorded {self.recorded:,} new decision(s), {self.late:,} of them too late to act on. "
            f"The data ends at {self.as_of}."
        ]
        for title, rows in (("Decisions to act on", self.decisions), ("Positions", self.positions)):
            if rows:
                names = [
                    name for name in rows[0] if name != "id" and any(row[name] is not None for row in rows)
                ]
                cells = [tuple(value_text(row[name]) for name in names) for row in rows[:_SHOWN]]
                parts.append(
                    Table(title + f" ({_SHOWN} of {len(rows):,})" * (len(rows) > _SHOWN), (*names,), cells)
                )
        return [*parts, *self.notes, f"Journal: {self.journal}\nFor the broker: {self.orders}"]


def default_journal(run: StoredRun) -> Path:
    return Path("paper", run.name, f"{run.run_id}{'' if run.promoted else '-unpromoted'}.sqlite")


@contextmanager
def open_desk(
    run: StoredRun, path: Path | None, overrides: Mapping[str, Any] | None, since: str | None = None
) -> Iterator["Desk"]:
    """With None for `overrides`, those that the journal last recorded with."""
    run.require_winner()
    # Only what is in production writes to the file that a broker's script keeps reading.
    orders = default_journal(run).with_name("orders.json") if run.in_production and not path else None
    path = path or default_journal(run)
    with open_journal(path) as journal:
        if journal.facts.get("run_id", run.run_id) != run.run_id:
            raise RunError(
                f"{path} is the journal of run {journal.facts['run_id']}, not of {run}; name another"
            )
        yield Desk(run, journal, path, orders or path.with_name(f"{path.stem}.orders.json"), overrides, since)


class Desk:
    def __init__(
        self,
        run: StoredRun,
        journal: Journal,
        path: Path,
        orders: Path,
        overrides: Mapping[str, Any] | None,
        since: str | None,
    ) -> None:
        self.run, self.journal, self.path, self.orders = run, journal, path, orders
        self.loaded = run.load(journal.facts.get("overrides") if overrides is None else overrides)
        self.tuned_until = parse_time(run.record["data"]["last"])
        asked = self.tuned_until + 1 if since is None else _moment(since)
        self.start: int = journal.facts.get("start", asked)
        if since is not None and asked != self.start:
            raise InputError(
                f"since: {path} trades from {spell(self.start)}; for another date, start another journal"
            )

    def apply(self, data: Data) -> Paper:
        strategy, facts, first = self.loaded.strategy, self.journal.facts, self.run.record["data"]["first"]
        if strategy.fits_models and data.times[0] != parse_time(first):
            raise InputError(
                f"the data starts at {spell(data.times[0])}, and {self.run.name} was tuned on data from {first}. Its "
                "models learn from that history and are refitted on a schedule counted from there; give all of it"
            )
        seen = facts.get("seen", self.start)
        paper = strategy.paper(data, self.loaded.pick, Recorded(self.start, seen, self.journal.by_instrument))
        if paper.pinned and paper.as_of < facts.get("seen", paper.as_of):
            raise Refused(
                "The data is stale.",
                [f"It ends at {spell(paper.as_of)}, and the journal has seen {spell(seen)}."],
            )
        if not paper.compounding and not paper.pinned and self.journal.returns().sum() <= -1:
            raise Refused("The paper account is lost.", ["Its backtest would bet no more."])
        return paper

    def record(self, paper: Paper, max_age: float | None, refuse_stale: bool) -> Recording:
        """Stale data that is not refused gives only late decisions. A `max_age` of None is the venue's own."""
        limit, age = paper.max_age if max_age is None else max_age, time.time_ns() - paper.as_of
        staleness = []
        if age > limit:
            staleness.append(
                f"It ends at {spell(paper.as_of)} UTC, {spell_duration(age - age % SECOND)} ago, and the limit is "
                f"{spell_duration(int(limit))}. Update it, or set --max-age (none to replay history)."
            )
            if refuse_stale:
                raise Refused("The data is stale.", staleness)
        decisions = _identified(paper, bool(staleness))
        if not paper.pinned:
            self._check_agrees(decisions)
        known, overrides = self.journal.lateness, plain_data(self.loaded.overrides)
        new = [each for each in decisions if each["id"] not in known]
        facts = {
            "run_id": self.run.run_id,
            "start": self.start,
            "seen": max(paper.as_of, self.journal.facts.get("seen", 0)),
            "overrides": {name: each["used"] for name, each in overrides.items()},
            "max_age": max_age if max_age is None or math.isfinite(max_age) else "none",
        }
        flags = {"promoted": self.run.promoted, "overrides": overrides, "recorded_at": utc_now()}
        self.journal.add(new, flags, facts)
        # The file follows from the journal, so a crash between the two is mended by the next run.
        told = {
            "strategy": repr(self.run),
            "promoted": self.run.promoted,
            "overrides": overrides,
            "as_of": spell(paper.as_of),
            "valid_until": spell(paper.as_of + int(limit)) if math.isfinite(limit) else None,
            "decisions": [
                {
                    "id": each["id"],
                    "time": spell(each["time"]),
                    "instrument": each["instrument"],
                    **each["details"],
                }
                for each in decisions
                if not (each["late"] or known[each["id"]])
            ],
            "positions": None if paper.positions is None else plain_rows(paper.positions),
        }
        write_json(self.orders, {"format_version": ORDERS_VERSION, **told})
        notes = [*(f"The data is stale. {why}" for why in staleness), *self._warnings(), *paper.notes]
        late = sum(each["late"] for each in new)
        return Recording(
            **told, recorded=len(new), late=late, journal=str(self.path), orders=str(self.orders), notes=notes
        )

    def _check_agrees(self, decisions: list[Row]) -> None:
        again: dict[str, list[Row]] = {}
        for each in decisions:
            again.setdefault(each["instrument"], []).append({"time": each["time"], **each["details"]})
        for instrument, now in again.items():
            for at, was in enumerate(self.journal.by_instrument.get(instrument, ())):
                if at >= len(now) or was != now[at]:
                    raise Refused(
                        "The journal and the data disagree, so nothing was recorded.",
                        [
                            f"The decision for {instrument} at {spell(was['time'])} is not made again: earlier data "
                            "or an override has changed. Restore it, or start another journal."
                        ],
                    )

    def _warnings(self) -> list[str]:
        notes = [
            f"Override: {name} is {each['used']!r}, but {each['tuned']!r} was tuned; the verdict does not cover it."
            for name, each in self.loaded.overrides.items()
        ]
        if not self.run.promoted:
            notes.append(
                f"This run is not promoted; its verdict is {self.run.record.get('verdict') or 'missing'}."
            )
        if self.start <= self.tuned_until:
            notes.append(
                f"Dates up to {spell(self.tuned_until)} were in the tuned data, so they prove nothing new."
            )
        return notes


def _moment(text: str) -> int:
    try:
        return pd.Timestamp(datetime.fromisoformat(text)).as_unit("ns").value
    except ValueError:
        raise InputError(f"since: {text!r} is not a date like 2024-01-31 or 2024-01-31T09:30") from None


def _identified(paper: Paper, stale: bool) -> list[Row]:
    """The decisions in time order, each with an id that every later run gives it again."""
    counts: Counter[str] = Counter()
    decisions = []
    for details in plain_rows(paper.decisions.sort_values("time", kind="stable")):
        moment, instrument, late = details.pop("time"), details.pop("instrument"), details.pop("late")
        counts[key := f"{instrument}@{spell(moment)}"] += 1
        id_ = f"{key}#{counts[key]}"
        decisions.append(
            {"id": id_, "time": moment, "instrument": instrument, "late": late or stale, "details": details}
        )
    return decisions
