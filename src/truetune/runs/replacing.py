"""Replacing a run folder's results, so that no finished one is lost.

New results are written into a hidden folder. Renaming that folder commits them; they are then moved into
place, the record last. The next command completes a move that was cut short.
"""

import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from truetune.core.errors import InputError, RunError
from truetune.io.documents import read_json, write_json
from truetune.io.files import claimed, writing
from truetune.runs.folder import RECORD, REPORT, RESULT_FILES

_DRAFT, _WHOLE = ".draft", ".whole"
_CONTENTS = ".contents.json"


def begin_results(folder: Path, tuned: bool) -> Path:
    """Where to write: a first result replaces nothing, so it goes straight into `folder`."""
    move_in_whole_results(folder)
    shutil.rmtree(folder / _DRAFT, ignore_errors=True)  # of a command that was cut short
    if not (folder / RECORD).exists():
        return folder
    if not tuned and "tuning" in _record_in(folder):
        raise RunError(f"{folder} holds tuned results, which a backtest would overwrite; use another folder")
    with writing(folder / _DRAFT):
        (folder / _DRAFT).mkdir()
    return folder / _DRAFT


def results_in_progress(folder: Path) -> Path:
    return folder / _DRAFT if (folder / _DRAFT).exists() else folder


def finish_results(folder: Path) -> None:
    """A verdict gives way only to one as full. It stays if it still applies, and else is kept under its date."""
    draft = folder / _DRAFT
    if not draft.exists():
        return
    old, new = _record_in(folder), _record_in(draft)
    with writing(folder):
        is_sealed = new["metrics"].keys() < old.get("metrics", {}).keys()  # it left the hold-out alone
        if old.get("verdict") and (is_sealed or not new.get("verdict")):
            if _what_was_judged(old, new["metrics"]) == _what_was_judged(new, new["metrics"]):
                shutil.rmtree(draft)
                return
            date = re.sub(r"\D", "", old["created"])[:14]
            for name in (RECORD, REPORT):
                if (folder / name).exists():
                    shutil.copyfile(folder / name, draft / name.replace(".", f"-{date}."))
        write_json(draft / _CONTENTS, {"files": [path.name for path in draft.iterdir()]})
        draft.rename(folder / _WHOLE)
    move_in_whole_results(folder)


def move_in_whole_results(folder: Path) -> None:
    """The caller holds the folder."""
    whole = folder / _WHOLE
    with writing(folder):
        if (whole / RECORD).exists():
            for name in {*RESULT_FILES} - {*read_json(whole / _CONTENTS, "a list of files")["files"]}:
                (folder / name).unlink(missing_ok=True)
            for path in sorted(whole.iterdir(), key=lambda path: path.name == RECORD):
                if path.name != _CONTENTS:
                    path.replace(folder / path.name)
        shutil.rmtree(whole, ignore_errors=True)


def settle_results(folder: Path) -> None:
    """For a reader, which must never see half of one result and half of another."""
    if (folder / _WHOLE).exists():
        with claimed(folder):
            move_in_whole_results(folder)


def _record_in(folder: Path) -> dict[str, Any]:
    try:
        return read_json(folder / RECORD, "a record")
    except InputError:  # a damaged one is what the user is now replacing
        return {}


def _what_was_judged(record: Mapping[str, Any], windows: Iterable[str]) -> tuple[Any, ...]:
    """The trial store has seen to the rest of the study."""
    metrics = [record["metrics"].get(name) for name in windows]
    trials = record.get("tuning", {}).get("trials")  # a mix is judged, and was not tuned
    return record["pick"], metrics, trials, record["study"].get("walk_forward")
