"""The research history: every search and backtest that a user has run, kept by the content of its data."""

import math
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np

from truetune.core.arrays import Floats, Ints, Times
from truetune.core.errors import RunError

FORMAT_VERSION = 1
_REPEATED = (
    "data",
    "search",
    "pick",
    "trials",
    "first",
    "searched_until",
    "last",
)  # what makes a run the same
_SCHEMA = (
    "CREATE TABLE data (id TEXT PRIMARY KEY, name TEXT, first INTEGER, last INTEGER, landmarks BLOB, faint BLOB)",
    f"""CREATE TABLE entries (
        number INTEGER PRIMARY KEY, data TEXT, created TEXT, strategy TEXT, params TEXT,
        idea TEXT, search TEXT, pick TEXT, first INTEGER, searched_until INTEGER, last INTEGER, sealed INTEGER,
        instruments INTEGER, trials INTEGER, effective REAL, reach REAL, search_p REAL, verdict TEXT,
        lead BLOB,  -- int64: the shift and the first stretch; then float32 sums
        UNIQUE ({", ".join(_REPEATED)})
    )""",
    "CREATE INDEX by_idea ON entries (idea)",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_WAIT_SECONDS = 120  # for other processes
_STRETCHES = 2048
_MOST, _FEWEST_FAINT = 0.75, 20  # of the faint marks of the smaller data set


@dataclass(frozen=True, eq=False)
class Lead:
    """A pick's returns less its twin's, summed in stretches of 2**`shift` nanoseconds since 1970.

    Studies on other dates and bar lengths so share one grid, and can be set side by side.
    """

    shift: int
    start: int
    sums: Floats

    @classmethod
    def of(cls, times: Times, leads: Floats) -> Self:
        shift = math.ceil(math.log2(max(int(times[-1] - times[0]), _STRETCHES) / _STRETCHES))
        stretches = times >> shift
        sums = np.bincount(stretches - stretches[0], np.nan_to_num(leads))
        return cls(shift, int(stretches[0]), sums.astype(np.float64))

    def between(self, first: int, last: int, shift: int) -> Floats:
        """The sums from time `first` to time `last`, in stretches at least as long as its own."""
        places = ((self.start + np.arange(len(self.sums))) >> (shift - self.shift)) - (first >> shift)
        count = (last >> shift) - (first >> shift) + 1
        inside = (places >= 0) & (places < count)
        return np.bincount(places[inside], self.sums[inside], count).astype(np.float64)

    def packed(self) -> bytes:
        return np.array([self.shift, self.start], "<i8").tobytes() + self.sums.astype("<f4").tobytes()

    @classmethod
    def unpacked(cls, packed: bytes) -> Self:
        shift, start = np.frombuffer(packed, "<i8", 2).tolist()
        return cls(shift, start, np.frombuffer(packed, "<f4", offset=16).astype(np.float64))


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One search or backtest. It chose by the dates up to `searched_until`, and saw those up to `last`."""

    number: int | None = None  # its place in the order, once it is stored
    data: str
    created: str
    strategy: str
    params: str
    idea: str  # a digest of the code and the account
    search: str  # of all that decides the trials, but for their number, costs and data
    pick: str  # of the code, the parameters and the account
    first: int
    searched_until: int
    last: int
    sealed: bool = False  # there was a hold-out, and it stayed unseen
    instruments: int = 1
    trials: int = 1
    effective: float = 1.0  # the independent trials that they are worth
    reach: float = 1.0  # the same, counting what an adaptive sampler could have found on other data
    search_p: float | None = None  # of its own luck test, before any charge
    verdict: str | None = None
    lead: Lead | None = None

    def saw_any_of(self, first: int, last: int) -> bool:
        return self.first <= last and first <= self.last


_COLUMNS = [each.name for each in fields(Entry)]


@dataclass(frozen=True)
class DataSet:
    id: str
    name: str
    first: int
    last: int
    landmarks: Ints  # in rising order, as are the faint ones
    faint_marks: Ints

    def overlaps(self, landmarks: Ints, faint_marks: Ints) -> bool:
        """Whether data with these marks is the same history, in whole or in part."""
        fewest = min(len(faint_marks), len(self.faint_marks))
        if _shared(landmarks, self.landmarks):
            return True
        return _shared(faint_marks, self.faint_marks) >= max(_MOST * fewest, _FEWEST_FAINT)


def _shared(marks: Ints, rising: Ints) -> int:
    if not len(rising):
        return 0
    return int(np.count_nonzero(rising.take(np.searchsorted(rising, marks), mode="clip") == marks))


class HistoryFile:
    """One SQLite file, which any number of processes may use at once."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        """One transaction."""
        try:
            with closing(sqlite3.connect(self.path, timeout=_WAIT_SECONDS, isolation_level=None)) as db, db:
                db.execute("PRAGMA synchronous = NORMAL")
                db.execute("BEGIN IMMEDIATE")
                (version,) = db.execute("PRAGMA user_version").fetchone()
                if version > FORMAT_VERSION:
                    raise RunError(f"{self.path} was written by a newer truetune; upgrade to open it")
                for statement in () if version else _SCHEMA:
                    db.execute(statement)
                yield db
        except sqlite3.DatabaseError as error:
            raise RunError(
                f"cannot use the research history {self.path}: {error}. Mend or restore it; moving it away "
                "starts a new one, in which earlier work no longer counts"
            ) from None

    def add(self, data: DataSet, entries: Sequence[Entry]) -> int:
        """Store the entries, and return the number of the last. A repeat keeps the number that it had."""
        with self._opened() as db:
            marks = (each.astype("<i8").tobytes() for each in (data.landmarks, data.faint_marks))
            row = (data.id, data.name, data.first, data.last, *marks)
            db.execute("INSERT OR IGNORE INTO data VALUES (?, ?, ?, ?, ?, ?)", row)
            for entry in entries:
                values = vars(entry) | {"lead": entry.lead and entry.lead.packed()}
                db.execute(f"INSERT OR IGNORE INTO entries VALUES (:{', :'.join(_COLUMNS)})", values)
            same = " AND ".join(f"{key} = :{key}" for key in _REPEATED)
            return int(db.execute(f"SELECT number FROM entries WHERE {same}", values).fetchone()[0])

    def judge(self, number: int, verdict: str, search_p: float | None) -> None:
        with self._opened() as db:
            db.execute(
                "UPDATE entries SET verdict = ?, search_p = coalesce(?, search_p) WHERE number = ?",
                (verdict, search_p, number),
            )

    def overlapping(self, data: DataSet) -> list[str]:
        """The ids of the data sets that are the same history as `data`, in whole or in part."""
        with self._opened() as db:
            same_dates = "SELECT id, landmarks, faint FROM data WHERE first <= ? AND last >= ?"
            return [
                id_
                for id_, *marks in db.execute(same_dates, (data.last, data.first))
                if id_ == data.id or data.overlaps(*(np.frombuffer(each, "<i8") for each in marks))
            ]

    def on(self, data_sets: Sequence[str] | None, with_leads: bool = True) -> list[Entry]:
        """The work on the data sets with these ids, or on all, oldest first."""
        with self._opened() as db:
            if data_sets is None:
                return _entries(db, "1", (), with_leads)
            db.execute("CREATE TEMP TABLE same (id TEXT)")
            db.executemany("INSERT INTO same VALUES (?)", zip(data_sets))
            return _entries(db, "data IN same", (), with_leads)

    def of_idea(self, idea: str) -> list[Entry]:
        """The work with this code on any data, without its leads."""
        with self._opened() as db:
            return _entries(db, "idea = ?", (idea,), with_leads=False)

    def names(self) -> dict[str, str]:
        with self._opened() as db:
            return dict(db.execute("SELECT id, name FROM data"))


def _entries(db: sqlite3.Connection, where: str, values: tuple[Any, ...], with_leads: bool) -> list[Entry]:
    columns = _COLUMNS if with_leads else _COLUMNS[:-1]
    found = []
    for row in db.execute(f"SELECT {', '.join(columns)} FROM entries WHERE {where} ORDER BY number", values):
        named = dict(zip(columns, row, strict=True))
        if named.get("lead"):
            named["lead"] = Lead.unpacked(named["lead"])
        found.append(Entry(**named))
    return found
