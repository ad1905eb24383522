"""A finished run's folder, and its strategy loaded again."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from truetune.audit.case import HOLDOUT
from truetune.core.clock import parse_time
from truetune.core.errors import InputError, RunError, unknown
from truetune.core.feed import Tuned
from truetune.core.space import Params
from truetune.core.strategy import Strategy
from truetune.core.venue import Venue
from truetune.io.documents import write_json
from truetune.runs.definitions.arrays import ARRAYS
from truetune.runs.definitions.capturing import Definitions
from truetune.runs.folder import EQUITY, MEMBERS, RECORD
from truetune.runs.picks import imported_pick
from truetune.runs.record import FORMAT_VERSION, read_record, study_places
from truetune.runs.recorded import RecordedFiles, recorded_study
from truetune.runs.setup import find_definition, make_venue
from truetune.runs.study import Study


@dataclass(frozen=True)
class Loaded:
    venue: Venue
    strategy: Strategy[Any, Any]
    pick: list[Params]
    files: RecordedFiles
    definitions: Definitions
    overrides: dict[str, dict[str, Any]]  # by name: the "tuned" value and the one "used"


@dataclass(frozen=True, repr=False)
class FinishedRun:
    folder: Path
    given: Mapping[str, Any] = field(default_factory=dict)  # what a record could not store
    record_name: str = RECORD  # another for a record that stands alone, as `capture_backtest` makes it

    @cached_property
    def record(self) -> dict[str, Any]:
        return read_record(self.folder / self.record_name)

    @property
    def run_id(self) -> str:
        return str(self.record["run_id"])

    @property
    def name(self) -> str:
        return str(self.record["study"]["strategy"].rpartition(":")[2])

    def require_winner(self) -> None:
        if "data" not in self.record or not self.record["pick"]:
            why = "it has no winner" if "data" in self.record else "it tuned a plain function"
            raise InputError(f"{self.folder} cannot be traded: {why}")

    def study(self, **changes: Any) -> tuple[Study, RecordedFiles]:
        """The record's study, to run on later data: a last date for reading is dropped."""
        self.require_winner()
        keys = self.record["study"]
        opened = {"read": keys["read"] | {"end": None}} if keys.get("read", {}).get("end") else {}
        opened |= {"data": None} if keys["data"] == "<table>" else {}
        if misspelt := self.given.keys() - keys.keys():
            known = ["journal", "overrides", "since", "max_age", "registry", *keys]
            raise InputError(unknown("argument", min(misspelt), known))
        return recorded_study(self.record, self.folder, {**opened, **self.given, **changes})

    def load(self, overrides: Mapping[str, Any] | None = None) -> Loaded:
        """The strategy as it was tuned, but for `overrides` of its parameters or its policy."""
        self.require_winner()
        members, policy = self.record["pick"], self.record["study"].get("policy")
        policy = policy if isinstance(policy, dict) else {}
        tuned, used = {**policy, **members[0]}, dict(overrides or {})
        if misspelt := used.keys() - tuned.keys():
            raise InputError(f"override: {unknown('parameter', min(misspelt), tuned)}")
        used = {
            name: used[name] for name in used if any(used[name] != (tuned | own)[name] for own in members)
        }
        own = {name: value for name, value in used.items() if name in members[0]}
        ruled = {name: value for name, value in used.items() if name not in own}
        study, files = self.study(**({"policy": policy | ruled} if ruled else {}))
        definition, venue_name = find_definition(study, files)
        venue = make_venue(venue_name, study, files, definition)
        strategy = venue.strategy()
        definitions = files.definitions(study.objects)
        may_grow = files.outside_series()
        if changed := [label for label in files.changed_code(definitions) if label not in may_grow]:
            raise RunError(
                f"the code has changed since {self.folder} was tuned: {', '.join(changed[:8])}. "
                "Undo the change, or tune again"
            )
        pick = imported_pick(strategy.space, [params | own for params in members])
        flagged = {name: {"tuned": tuned[name], "used": value} for name, value in used.items()}
        return Loaded(venue, strategy, pick, files, definitions, flagged)

    def source(self, data: Any = None) -> Any:
        """`data`, or else where the study's data lies."""
        if data is not None:
            return data
        study, files = self.study()
        if (data := study.settings.data) is None:
            raise InputError(f"{self.name} was tuned on a DataFrame, so the data has to be given")
        return files.path(data) if isinstance(data, str) else data

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The equity of the pick and its twins as tuned, with each period's window and time in nanoseconds."""
        own = self.record.get("equity")
        table = pd.DataFrame(own) if own else pd.read_csv(self.folder / EQUITY, engine="pyarrow")
        return table.assign(time=pd.to_datetime(table["time"]).dt.as_unit("ns").astype(np.int64))

    @cached_property
    def tuned(self) -> Tuned:
        data = self.record["data"]
        first, last = parse_time(data["first"]), parse_time(data["last"])
        beginnings = {name: parse_time(text) for name, text in data.get("instruments", {}).items()}
        return Tuned(self.name, first, last, data["periods"], data["fingerprint"], beginnings)

    @property
    def had_holdout(self) -> bool:
        return HOLDOUT in self.record["metrics"]

    def copy_record_to(self, folder: Path) -> None:
        """With all that it needs to load. The definitions of a version 1 record are taken now."""
        loaded, record = self.load(), dict(self.record)
        record["study_folder"] = study_places(loaded.files.folder, folder)
        if "definitions" not in record:
            loaded.definitions.write_arrays(folder)
            record = {
                key: value for key, value in record.items() if key not in ("code_copies", "working_state")
            }
            record |= {"code": loaded.definitions.digests, "definitions": loaded.definitions.content}
            record["format_version"] = FORMAT_VERSION
        for kept in (ARRAYS, MEMBERS):
            if (self.folder / kept).is_dir():
                shutil.copytree(self.folder / kept, folder / kept, dirs_exist_ok=True)
        write_json(folder / RECORD, record)
