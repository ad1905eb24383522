"""A record's study, with the code that it was tuned with."""

import ast
from collections.abc import Mapping
from glob import glob
from pathlib import Path
from typing import Any

import pandas as pd

from truetune.core.errors import InputError
from truetune.runs.code import StudyFiles
from truetune.runs.definitions.capturing import Definitions, Scope
from truetune.runs.definitions.loading import Loader
from truetune.runs.definitions.released import changed_since_release
from truetune.runs.definitions.sources import edition_of
from truetune.runs.study import Study, holds_code
from truetune.venues.bars.features.outside import Outside


class RecordedFiles(StudyFiles):
    """Takes the code from the record's definitions.

    A version 1 record has none. Its code comes from the registry's copies or else the user's files, of which
    only the statements that make it are run.
    """

    def __init__(self, record: Mapping[str, Any], run: Path, folder: Path, was_given_code: bool) -> None:
        super().__init__(folder)
        self._record, self.run, self._was_given_code = record, run, was_given_code
        self._stored = record.get("definitions", {"given": [], "named": {}, "modules": {}})
        self._loader = Loader(self._stored, run, self._moved)

    def path(self, name: str) -> str:
        copy = self._record.get("code_copies", {}).get(name)
        return str(self.run / copy) if copy else self._moved(super().path(name))

    def with_stored_objects(self, keys: Mapping[str, Any], but: Mapping[str, Any]) -> dict[str, Any]:
        """`keys`, with the objects that the study held where the record could only name them."""
        whole = dict(keys)
        for (key, *inner), node in self._stored["given"]:
            if key not in but:
                value = self._loader.load(node, key)
                whole[key] = {**whole.get(key, {}), inner[0]: value} if inner else value
        return whole

    def changed_code(self, now: Definitions) -> list[str]:
        """What differs from the tuned code. That can only be what did not come from the record's definitions."""
        record, was = self._record, self._record["code"]
        if "definitions" not in record:
            changed = changed_since_release(was, self.used, now.scopes, record["libraries"]["python"])
            return [label for label in changed if label not in record.get("working_state", ())]
        labels = now.digests.keys() if self._was_given_code else {*self._loader.made, *now.unstored}
        return [
            label
            for label, own in now.digests.items()
            if label in labels
            and own not in (was.values() if label.startswith("definition ") else [was.get(label)])
        ]

    def outside_series(self) -> list[str]:
        """The labels of the features that were read from files. Those grow, as the data does."""
        used = enumerate(self.used, start=1)
        return [f"definition {number}" for number, each in used if isinstance(each, Outside)]

    def edited_files(self) -> list[str]:
        """Those that the definitions came from, and whose code is no longer what it was."""
        was = {each["file"]: each["edition"] for each in self._stored["modules"].values() if each["edition"]}
        return [Path(file).name for file in was if edition_of(self._moved(file)) not in (was[file], None)]

    def _may_run_whole(self, tree: ast.Module) -> bool:
        return False

    def _find(self, reference: str) -> tuple[Scope, str]:
        if (node := self._stored["named"].get(reference)) is None:
            return super()._find(reference)
        self._loader.load(node, "strategy")
        module, name = node["global"]
        return vars(self._loader.module(module)), name

    def _moved(self, path: str) -> str:
        """A file that lay in the study's folder has gone along with it."""
        was = Path(self._record["study_folder"][0])
        moved = self.folder / Path(path).relative_to(was) if Path(path).is_relative_to(was) else None
        return str(moved) if moved and moved.exists() else path


def recorded_study(
    record: Mapping[str, Any], run: Path, given: Mapping[str, Any]
) -> tuple[Study, RecordedFiles]:
    """The study of a record that lies in the folder `run`. `given` replaces some of its keys."""
    keys = {**record["study"], **given}
    was_given_code = any(
        holds_code(value) or (key in ("strategy", "objective") and value != record["study"].get(key))
        for key, value in given.items()
        if key not in ("data", "costs")
    )
    files = RecordedFiles(record, run, _study_folder(record, run, keys), was_given_code)
    keys = files.with_stored_objects(keys, but=given)
    if isinstance(keys.get("data"), str) and keys["data"] == "<table>":
        keys["data"] = copied_data(record, run)
    for key in ("strategy", "objective"):
        if isinstance(keys.get(key), str) and keys[key].startswith("<"):
            raise InputError(
                f"the {key} {keys[key]} was not defined at the top of a file, so the record cannot load it; "
                f"in Python, call truetune.reproduce(record, {key}=...)"
            )
    return Study.of(keys, files.folder), files


def copied_data(record: Mapping[str, Any], run: Path) -> Any:
    """The run's copy of data that was passed as DataFrames."""
    copy = record["data"]["copy"]
    if isinstance(copy, str):
        return pd.read_parquet(run / copy)
    return {name: pd.read_parquet(run / file) for name, file in copy.items()}


def _study_folder(record: Mapping[str, Any], run: Path, keys: Mapping[str, Any]) -> Path:
    """The folder that the study was in may have moved with the run, or stayed where it was."""
    stayed, moved = (Path(run, place) for place in record["study_folder"])
    wanted = [keys.get("data"), str(keys["strategy"]).rpartition(":")[0]]
    names = [Path(name) for name in wanted if isinstance(name, str) and name]
    relative = [name.relative_to(stayed) if name.is_relative_to(stayed) else name for name in names]
    relative = [name for name in relative if not name.is_absolute()]
    found = {place: sum(_exists(place, name) for name in relative) for place in (moved, stayed)}
    return (moved if found[moved] >= max(found[stayed], 1) or not stayed.exists() else stayed).resolve()


def _exists(folder: Path, pattern: Path) -> bool:
    return (folder / pattern).exists() or bool(glob(str(pattern), root_dir=folder))  # noqa: PTH207
