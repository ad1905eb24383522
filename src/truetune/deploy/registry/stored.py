"""A finished run, in its own folder or in the registry, and its strategy loaded again."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from truetune.audit.case import HOLDOUT
from truetune.core.clock import parse_time
from truetune.core.errors import InputError, RunError, unknown
from truetune.core.feed import Tuned
from truetune.core.protocols import Data
from truetune.core.space import Params
from truetune.core.strategy import Strategy
from truetune.core.venue import Venue
from truetune.deploy.registry.index import CARD, WEIGHTS, Index, folder_name, names_in, refuse_lost_index
from truetune.io.documents import read_versioned
from truetune.learn import storing
from truetune.runs.definitions.capturing import Definitions
from truetune.runs.definitions.running import stop_if_loading
from truetune.runs.definitions.sources import is_users_scope
from truetune.runs.folder import EQUITY, RECORD
from truetune.runs.grading import imported_pick
from truetune.runs.record import read_record
from truetune.runs.recorded import RecordedFiles, recorded_study
from truetune.runs.replacing import settle_results
from truetune.runs.setup import find_definition, make_venue
from truetune.runs.study import Study

CARD_VERSION = 1


@dataclass(frozen=True)
class Loaded:
    venue: Venue
    strategy: Strategy[Any, Any]
    pick: list[Params]
    files: RecordedFiles
    definitions: Definitions
    overrides: dict[str, dict[str, Any]]  # by name: the "tuned" value and the one "used"


@dataclass(frozen=True, repr=False)
class StoredRun:
    """A finished run or a promoted version, with its `record`, and if promoted its `card` and `predict`."""

    folder: Path
    given: Mapping[str, Any] = field(default_factory=dict)  # what a record could not store
    record_name: str = RECORD  # another for a record that stands alone, as `capture_backtest` makes it

    @cached_property
    def record(self) -> dict[str, Any]:
        return read_record(self.folder / self.record_name)

    @property
    def run_id(self) -> str:
        return str(self.record["run_id"])

    @cached_property
    def _index(self) -> Index:
        return Index.read(self.folder.resolve().parent)

    @property
    def promoted(self) -> bool:
        return self.run_id in self._index.versions

    @property
    def in_production(self) -> bool:
        return self.promoted and self._index.current == self.run_id

    @cached_property
    def card(self) -> dict[str, Any]:
        if not (self.folder / CARD).exists():
            raise InputError(f"{self} has no model card; promote it first")
        needed = ("name", "version", "cv_scores")
        return read_versioned(self.folder / CARD, "a model card", CARD_VERSION, needed)

    @property
    def name(self) -> str:
        strategy = self.record["study"]["strategy"].rpartition(":")[2]
        return self._index.folder.name if self.promoted else folder_name(strategy)

    def __repr__(self) -> str:
        if not self.promoted:
            return f"{self.name} (unpromoted run {self.run_id})"
        return f"{self.name} version {self.card['version']} ({self.run_id})"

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
    def verdict(self) -> str | None:
        """A promoted version may have earned its GO after it was tuned."""
        return (self.card if (self.folder / CARD).exists() else self.record).get("verdict")

    @property
    def had_holdout(self) -> bool:
        return HOLDOUT in self.record["metrics"]

    def predict(self, data: Any = None) -> pd.DataFrame:
        """The stored model's forecast for each row of `data`, or of the study's own instruments. Nothing is fitted."""
        venue = (loaded := self.load()).venue
        rows = venue.load_tuned(self.source(), self.tuned)[0] if data is None else venue.load(data)
        return self.forecasts(loaded, rows)

    def forecasts(self, loaded: Loaded, rows: Data) -> pd.DataFrame:
        if (model := loaded.strategy.model) is None or not (self.folder / WEIGHTS).exists():
            raise InputError(f"{self} has no stored model: only a promoted strategy that fits one does")
        weights = storing.from_bytes((self.folder / WEIGHTS).read_bytes(), is_users_module)
        taken, features = self.card["feature_names"], list(model.feature_names(rows, loaded.pick[0]))
        if features != taken:
            raise InputError(f"the model takes the features {taken}; the data gives {features}")
        return model.forecasts(rows, loaded.pick[0], weights)


def is_users_module(module: ModuleType) -> bool:
    return module is sys.modules["__main__"] or is_users_scope(vars(module))


def find_run(reference: "str | Path | StoredRun", registry: Path, given: Mapping[str, Any]) -> StoredRun:
    """A run folder, a record, a promoted name, or NAME@VERSION."""
    stop_if_loading()
    if isinstance(reference, StoredRun):
        return StoredRun(reference.folder, {**reference.given, **given}, reference.record_name)
    path, (name, _, version) = Path(reference).expanduser(), str(reference).partition("@")
    folder = path.parent if path.name == RECORD else path
    if isinstance(reference, str) and name in names_in(registry):
        return StoredRun(registry / name / Index.named(name, registry).find(version or None), given)
    if (folder / RECORD).is_file():
        settle_results(folder)
        return StoredRun(folder, given)
    if path.suffix.lower() == ".json" and path.is_file():
        return StoredRun(path.parent, given, path.name)
    if (index := Index.read(folder)).versions:
        return StoredRun(folder / index.current, given)
    refuse_lost_index(registry / name)
    raise InputError(
        f"{folder} has no {RECORD}, so it is no finished run; in {registry}: "
        f"{unknown('promoted strategy', name, names_in(registry))}"
    )
