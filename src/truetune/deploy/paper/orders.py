"""The broker's file, whose orders stand until the time that it gives, and its place beside the journal."""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from truetune.core.clock import SECOND, format_time, parse_time
from truetune.core.errors import InputError
from truetune.deploy.registry.stored import StoredRun
from truetune.io.documents import read_json, read_versioned, write_json
from truetune.runs.record import study_places

FORMAT_VERSION = 2
_POINTER, _POINTER_VERSION = "paper.json", 1


def just_past() -> int:
    return time.time_ns() // SECOND * SECOND - SECOND


def write_orders(path: Path, content: Mapping[str, Any]) -> None:
    write_json(path, {"format_version": FORMAT_VERSION, **content})


def standing_orders(path: Path) -> dict[str, Any]:
    """Nothing if the file is missing or damaged: the next recording writes it afresh."""
    with suppress(InputError):
        return read_json(path, "a broker's file")
    return {}


def withdraw(path: Path, reason: str) -> None:
    """Make the file expire now, and say why."""
    orders, past = standing_orders(path), just_past()
    if not orders or (orders.get("valid_until") and parse_time(orders["valid_until"]) <= past):
        return
    ended = {"valid_until": format_time(past)}
    positions = orders.get("positions") and [each | ended for each in orders["positions"]]
    write_orders(path, {**orders, **ended, "decisions": [], "positions": positions, "withdrawn": reason})


def take_over(run: StoredRun) -> StoredRun:
    """The orders of the version that `run` replaces in production no longer stand."""
    path = orders_file(run, None)
    if standing_orders(path).get("strategy") != repr(run):
        withdraw(path, f"{run} has gone into production.")
    return run


def default_journal(run: StoredRun) -> Path:
    return _folder(run) / f"{run.run_id}{'' if run.promoted else '-unpromoted'}.sqlite"


def orders_file(run: StoredRun, journal: Path | None) -> Path:
    """Only what is in production writes to the file that a broker's script keeps reading."""
    if run.in_production and not journal:
        return _folder(run) / "orders.json"
    journal = journal or default_journal(run)
    return journal.with_name(f"{journal.stem}.orders.json")


def _folder(run: StoredRun) -> Path:
    """paper/<name> beside the registry, or in the study's folder for a run that is not promoted, wherever one starts.

    Journals of format 1 lie wherever their command was started. One that is found there stays where the broker's
    script expects it, and a pointer leads later calls to it.
    """
    owner = run.folder.resolve().parent if run.promoted else run.folder.resolve()
    if (owner / _POINTER).exists():
        pointer = read_versioned(owner / _POINTER, "a journal's place", _POINTER_VERSION, ["folder"])
        moved_too, stayed = ((owner / place).resolve() for place in reversed(pointer["folder"]))
        return _shown(moved_too if moved_too.is_dir() else stayed)
    study = run.study()[0].folder.resolve()
    bases = (owner.parents[1] if run.promoted else study, Path.cwd(), study)
    folders = [base / "paper" / run.name for base in bases]
    versions = [each.name for each in owner.iterdir()] if run.promoted else [f"{run.run_id}-unpromoted"]
    in_use = (folder for folder in folders for name in versions if (folder / f"{name}.sqlite").exists())
    if (found := next(in_use, folders[0])) != folders[0]:
        pointer = {"format_version": _POINTER_VERSION, "folder": study_places(found, owner)}
        write_json(owner / _POINTER, pointer)
    return _shown(found)


def _shown(folder: Path) -> Path:
    return folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
