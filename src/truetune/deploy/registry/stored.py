"""A finished run as the registry knows it, and finding one by its name."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import pandas as pd

from truetune.core.errors import InputError, unknown
from truetune.core.protocols import Data
from truetune.deploy.registry.index import CARD, WEIGHTS, Index, folder_name, names_in, refuse_lost_index
from truetune.io.documents import read_versioned
from truetune.learn import storing
from truetune.runs.definitions.running import stop_if_loading
from truetune.runs.definitions.sources import is_users_scope
from truetune.runs.finished import FinishedRun, Loaded
from truetune.runs.folder import RECORD
from truetune.runs.replacing import settle_results

CARD_VERSION = 1


@dataclass(frozen=True, repr=False)
class StoredRun(FinishedRun):
    """A finished run or a promoted version, with its `record`, and if promoted its `card` and `predict`."""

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
        return self._index.folder.name if self.promoted else folder_name(super().name)

    def __repr__(self) -> str:
        if not self.promoted:
            return f"{self.name} (unpromoted run {self.run_id})"
        return f"{self.name} version {self.card['version']} ({self.run_id})"

    @property
    def verdict(self) -> str | None:
        """A promoted version may have earned its GO after it was tuned."""
        return (self.card if (self.folder / CARD).exists() else self.record).get("verdict")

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
