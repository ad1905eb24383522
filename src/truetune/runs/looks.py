"""Counting looks: the different picks that have been graded on the same instruments and dates.

They are kept beside the study file, so a new run folder does not make a hold-out fresh again.
"""

import json
import sqlite3
from collections.abc import Collection
from contextlib import closing
from pathlib import Path

from truetune.core.errors import RunError

FORMAT_VERSION = 1


def count_look(folder: Path, pick: str, instruments: Collection[str], first: int, last: int) -> int:
    """Note that the pick with this digest was graded from `first` to `last`; return the looks so far."""
    path = folder / ".truetune" / "looks.sqlite"
    try:
        path.parent.mkdir(exist_ok=True)
        with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as db:
            db.execute("BEGIN IMMEDIATE")
            if db.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
                raise RunError(f"{path} was written by a newer truetune; upgrade to open it")
            db.execute(
                "CREATE TABLE IF NOT EXISTS looks (pick TEXT, instruments TEXT, first INTEGER, last INTEGER, "
                "PRIMARY KEY (pick, instruments, first, last))"
            )
            db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            db.execute(
                "INSERT OR IGNORE INTO looks VALUES (?, ?, ?, ?)",
                (pick, json.dumps(sorted(instruments)), first, last),
            )
            earlier = db.execute(
                "SELECT pick, instruments FROM looks WHERE first <= ? AND last >= ?", (last, first)
            ).fetchall()
            db.execute("COMMIT")
    except (OSError, sqlite3.Error) as error:
        raise RunError(
            f"cannot count this look in {path}: {error}; the study's folder must be writable"
        ) from None
    ours = {name.upper() for name in instruments}
    return len({other for other, names in earlier if any(name.upper() in ours for name in json.loads(names))})
