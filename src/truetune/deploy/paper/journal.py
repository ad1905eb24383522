"""The journal: a SQLite file of decisions, which are only ever added to, and of their booked results."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import orjson
import pandas as pd

from truetune.core.arrays import Floats
from truetune.core.clock import SECOND, format_time, parse_time
from truetune.core.errors import RunError
from truetune.core.paper import OUTCOME, Paper
from truetune.io.documents import plain_rows
from truetune.io.files import replace_file

FORMAT_VERSION = 2
_APPLICATION = 0x74747061  # tells a journal from any other SQLite file
_SCHEMA = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE decisions (
    id TEXT NOT NULL UNIQUE, time TEXT NOT NULL, instrument TEXT NOT NULL,
    details TEXT NOT NULL,     -- JSON: the venue's columns
    late INTEGER NOT NULL,     -- too old to act on when it was recorded
    promoted INTEGER NOT NULL,
    overrides TEXT,            -- JSON: each name with its tuned value and the one used
    recorded_at TEXT NOT NULL
);
CREATE TABLE trades (
    instrument TEXT NOT NULL, entry_time TEXT NOT NULL, exit_time TEXT, pnl REAL, details TEXT NOT NULL
);
CREATE INDEX trades_by_instrument ON trades (instrument);
CREATE TABLE returns (period TEXT PRIMARY KEY, time INTEGER NOT NULL, value REAL NOT NULL);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = 1;
COMMIT;
"""
# From each version to the next.
_MIGRATIONS = {
    1: """CREATE TABLE outcomes (
        name TEXT PRIMARY KEY, time INTEGER NOT NULL, gain REAL, timing REAL, lead REAL, at_risk REAL
    );"""
}
_ADD_DECISION = "INSERT INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
_TRADE = ("instrument", "entry_time", "exit_time", "pnl")
Row = dict[str, Any]


def _json(value: Any) -> str:
    return orjson.dumps(value).decode()


class Journal:
    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self._db, self.path = db, path
        self.facts: Row = {name: orjson.loads(text) for name, text in db.execute("SELECT * FROM facts")}
        self.by_instrument: dict[str, list[Row]] = defaultdict(list)
        self.lateness: dict[str, bool] = {}  # by id
        query = "SELECT id, time, instrument, details, late FROM decisions ORDER BY rowid"
        for id_, time, instrument, details, late in db.execute(query):
            self.by_instrument[instrument].append({"time": parse_time(time), **orjson.loads(details)})
            self.lateness[id_] = bool(late)

    def add(self, decisions: Sequence[Row], promoted: bool, overrides: Row, now: int, facts: Row) -> None:
        """Each decision has an id, a time, an instrument, `late` and `details`. All is stored, or nothing."""
        recorded_at = datetime.fromtimestamp(now // SECOND, UTC).isoformat()
        flags = promoted, _json(overrides) if overrides else None, recorded_at
        with self._db:
            for each in decisions:
                row = each["id"], format_time(each["time"]), each["instrument"], _json(each["details"])
                self._db.execute(_ADD_DECISION, (*row, each["late"], *flags))
            self._note(facts)
        for each in decisions:
            self.by_instrument[each["instrument"]].append({"time": each["time"], **each["details"]})
            self.lateness[each["id"]] = each["late"]

    def _note(self, facts: Row) -> None:
        changed = [(name, _json(value)) for name, value in facts.items() if self.facts.get(name) != value]
        self._db.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", changed)
        self.facts |= facts

    def clock(self) -> dict[tuple[str, int], int]:
        """As `Recorded.clock`. Of decisions made together, the last to be recorded counts."""
        query = """SELECT instrument, time, max(recorded_at) FROM decisions
            GROUP BY instrument, time HAVING NOT max(late OR overrides IS NOT NULL)"""
        return {
            (instrument, parse_time(time)): int(datetime.fromisoformat(recorded_at).timestamp()) * SECOND
            for instrument, time, recorded_at in self._db.execute(query)
        }

    def book(self, paper: Paper) -> None:
        """Replace the results of what `paper` covers, and keep the rest."""
        covered = {*paper.decisions["instrument"], *paper.trades["instrument"]}
        rows = [(*(trade.pop(name) for name in _TRADE), _json(trade)) for trade in plain_rows(paper.trades)]
        with self._db:
            if paper.pinned:
                for table in ("trades", "returns", "outcomes"):
                    self._db.execute(f"DELETE FROM {table}")
            outcomes = paper.outcomes()[OUTCOME].itertuples(False)
            self._db.executemany("INSERT OR REPLACE INTO outcomes VALUES (?, ?, ?, ?, ?, ?)", outcomes)
            self._note({"objections": list(paper.objections), "stakes_bound_loss": paper.stakes_bound_loss})
            self._db.executemany("DELETE FROM trades WHERE instrument = ?", [(name,) for name in covered])
            self._db.executemany("INSERT INTO trades VALUES (?, ?, ?, ?, ?)", rows)
            returns = paper.returns[["period", "time", "value"]].itertuples(False)
            self._db.executemany("INSERT OR REPLACE INTO returns VALUES (?, ?, ?)", returns)

    def trades(self) -> list[Mapping[str, Any]]:
        rows = self._db.execute("SELECT * FROM trades ORDER BY rowid")
        return [dict(zip(_TRADE, row, strict=False)) | orjson.loads(row[-1]) for row in rows]

    def returns(self) -> Floats:
        return np.array(self._db.execute("SELECT value FROM returns ORDER BY time").fetchall(), float).ravel()

    def outcomes(self) -> pd.DataFrame:
        rows = self._db.execute("SELECT * FROM outcomes ORDER BY time, name").fetchall()
        return pd.DataFrame(rows, columns=OUTCOME).astype(dict.fromkeys(OUTCOME[2:], float))

    def copy_to(self, path: Path) -> None:
        def write(draft: Path) -> None:
            with closing(sqlite3.connect(draft)) as copy:
                self._db.backup(copy)

        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, write)

    def flag_counts(self) -> dict[str, int]:
        query = "SELECT count(*), total(late), count(overrides), total(NOT promoted) FROM decisions"
        counts = map(int, self._db.execute(query).fetchone())
        return dict(zip(("all", "late", "overridden", "unpromoted"), counts, strict=True))


@contextmanager
def open_journal(path: Path, run_id: str) -> Iterator[Journal]:
    """One command at a time holds it. The operating system frees the lock of a killed one."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with (
            filelock.FileLock(path.with_name(f".{path.name}.lock"), timeout=0),
            closing(sqlite3.connect(path)) as db,
        ):
            application, version, tables = db.execute(
                "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
            ).fetchone()
            if not tables:
                db.executescript(_SCHEMA)
                version = 1
            elif application != _APPLICATION:
                raise RunError(f"{path} is not a truetune journal; name another file")
            elif version > FORMAT_VERSION:
                raise RunError(f"{path} was written by a newer truetune; upgrade to open it")
            for old in range(version, FORMAT_VERSION):
                db.executescript(f"BEGIN; {_MIGRATIONS[old]} PRAGMA user_version = {old + 1}; COMMIT;")
            journal = Journal(db, path)
            if (own := journal.facts.get("run_id", run_id)) != run_id:
                raise RunError(f"{path} is the journal of run {own}, not of {run_id}; name another")
            yield journal
    except filelock.Timeout:
        raise RunError(f"another truetune command is using {path}; wait for it, or stop it") from None
    except sqlite3.Error as error:
        raise RunError(f"cannot use the journal {path}: {error}; nothing was recorded") from None
