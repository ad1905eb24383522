"""Counting looks: the different picks that have been graded on the same instruments and dates.

They are kept beside the study file, so a new run folder does not make a hold-out fresh again. Each is a
small file of its own, so commands that run together need no lock.
"""

from collections.abc import Collection
from pathlib import Path

from truetune.core.clock import parse_time
from truetune.core.digest import digest
from truetune.core.errors import RunError
from truetune.runs.documents import read_json, write_json

FORMAT_VERSION = 1


def count_look(study_folder: Path, pick: str, instruments: Collection[str], first: str, last: str) -> int:
    """Note that the pick with this digest was graded from `first` to `last`; return the looks so far."""
    folder, ours = study_folder / ".truetune" / "looks", {name.upper() for name in instruments}
    look = {
        "format_version": FORMAT_VERSION,
        "pick": pick,
        "first": first,
        "last": last,
        "instruments": sorted(ours),
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RunError(f"cannot count this look in {folder}: {error.strerror}; it must be writable") from None
    write_json(folder / f"{digest(look)}.json", look)
    picks = set()
    for path in folder.glob("*.json"):
        other = read_json(path, "a look")
        if other.keys() < look.keys() or other.get("format_version") != FORMAT_VERSION:
            raise RunError(f"{path} is damaged, or was written by a newer truetune")
        same_dates = parse_time(other["first"]) <= parse_time(last) and parse_time(first) <= parse_time(
            other["last"]
        )
        if same_dates and not ours.isdisjoint(other["instruments"]):
            picks.add(other["pick"])
    return len(picks)
