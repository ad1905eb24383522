"""The trial store: an append-only SQLite log with one row of columns for each batch of trials.

A batch holds its parameter codes and metrics as little-endian float64 columns, and each trial's returns folded into
blocks (sum, and sum of squares) as float32. It is committed as soon as it is scored. Facts about the run have a row
each, and every row has a checksum.
"""

import json
import sqlite3
import zlib
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from truetune.core.errors import RunError
from truetune.search.trials import Trials

FORMAT_VERSION = 1
_SCHEMA = f"""
PRAGMA synchronous = OFF;  -- there is nothing to lose yet
PRAGMA page_size = 16384;
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, json TEXT NOT NULL, crc INTEGER NOT NULL);
CREATE TABLE batches (
    first INTEGER PRIMARY KEY, count INTEGER NOT NULL, seconds REAL NOT NULL,
    layout TEXT NOT NULL,   -- JSON: the column names, and the errors by row
    numbers BLOB NOT NULL,  -- float64: a row of `count` for each parameter's code, then for each column
    numbers_crc INTEGER NOT NULL, blocks_crc INTEGER NOT NULL,
    blocks BLOB NOT NULL    -- float32: count x 2 x blocks; last, so that reading the rest skips it
);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_OUTSIDE_FAULTS = tuple(
    f"SQLITE_{name}" for name in ("FULL", "IOERR", "CANTOPEN", "READONLY", "BUSY", "PERM")
)


class Store:
    """Each batch is committed as it arrives, so a killed process loses none that it had finished."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._guard():
            self._db = sqlite3.connect(path, isolation_level=None)
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT_VERSION:
                raise RunError(f"{path} was written by a newer truetune; upgrade to open it")
            if version == 0:
                self._db.executescript(_SCHEMA)
            # A write-ahead log needs no disk flush to survive a killed process.
            self._db.execute("PRAGMA synchronous = NORMAL")
        self._flushing: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._flushing:
            wait([self._flushing])  # if it failed, closing tries again
        self._db.close()

    def flush_soon(self) -> None:
        """Start moving the trials from the log to the file on disk, while the caller gets on with its work."""

        def flush() -> None:
            with closing(sqlite3.connect(self.path)) as other:
                other.execute("PRAGMA wal_checkpoint(PASSIVE)")  # the kind that holds up no writer

        thread = ThreadPoolExecutor(1)
        self._flushing = thread.submit(flush)
        thread.shutdown(wait=False)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, ValueError, TypeError, AttributeError) as error:
            if getattr(error, "sqlite_errorname", "").startswith(_OUTSIDE_FAULTS):
                raise RunError(
                    f"cannot use {self.path}: {error}; mend that and run the same command again"
                ) from None
            raise self._damaged(str(error)[:80]) from None

    def _damaged(self, how: str) -> RunError:
        return RunError(f"{self.path} is damaged ({how}); restore it, or tune into a new folder")

    def fact(self, name: str, default: Any = None) -> Any:
        with self._guard():
            rows = self._db.execute("SELECT name, json, crc FROM facts").fetchall()
            if any(_crc(own, text.encode()) != crc for own, text, crc in rows):
                raise self._damaged("a stored fact does not match its checksum")
        return next((json.loads(text) for own, text, _ in rows if own == name), default)

    def remember(self, name: str, value: Any) -> None:
        text = json.dumps(value)
        with self._guard():
            self._db.execute(
                "INSERT OR REPLACE INTO facts VALUES (?, ?, ?)", (name, text, _crc(name, text.encode()))
            )

    def clear(self) -> None:
        with self._guard():
            self._db.executescript("BEGIN; DELETE FROM batches; DELETE FROM facts; COMMIT;")

    def append(self, first: int, trials: Trials, seconds: float) -> None:
        """Store `trials` from number `first` on, finished `seconds` into the search."""
        layout = json.dumps({"columns": list(trials.columns), "errors": trials.errors})
        numbers = np.vstack([trials.points.T, *trials.columns.values()]).astype("<f8", copy=False).tobytes()
        blocks = b"" if trials.blocks is None else np.ascontiguousarray(trials.blocks, "<f4").data
        row = (
            first,
            len(trials),
            seconds,
            layout,
            numbers,
            _crc(layout, numbers),
            zlib.crc32(blocks),
            blocks,
        )
        with self._guard():
            self._db.execute("INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    @property
    def count(self) -> int:
        with self._guard():
            row = self._db.execute("SELECT first + count FROM batches ORDER BY first DESC LIMIT 1").fetchone()
        return 0 if row is None else int(row[0])

    @property
    def seconds(self) -> float:
        """The time spent searching, over all the runs that added trials."""
        with self._guard():
            row = self._db.execute("SELECT seconds FROM batches ORDER BY first DESC LIMIT 1").fetchone()
        return 0.0 if row is None else float(row[0])

    def trials(self) -> Trials:
        parts: list[Trials] = []
        done = 0
        with self._guard():
            rows = self._db.execute(
                "SELECT first, count, layout, numbers, numbers_crc FROM batches ORDER BY first"
            )
            for first, count, layout, numbers, crc in rows:
                if first != done or _crc(layout, numbers) != crc:
                    raise self._damaged(f"the trials from number {done} on do not match their checksum")
                names, errors = json.loads(layout).values()
                table = np.frombuffer(numbers, dtype="<f8").reshape(-1, count)
                columns = dict(zip(names, table[-len(names) :], strict=True))
                parts.append(
                    Trials(table[: -len(names)].T, columns, {int(row): why for row, why in errors.items()})
                )
                done += count
        return Trials.join(parts, parts[0].points.shape[1] if parts else 0)

    def blocks(self) -> Iterator[tuple[int, NDArray[np.float32]]]:
        """Each batch's first trial number and blocks, one batch in memory at a time."""
        with self._guard():
            rows = self._db.execute("SELECT first, count, blocks, blocks_crc FROM batches ORDER BY first")
            for first, count, blocks, crc in rows:
                if zlib.crc32(blocks) != crc:
                    raise self._damaged(f"the returns of trial {first} do not match their checksum")
                if blocks:
                    yield first, np.frombuffer(blocks, dtype="<f4").reshape(count, 2, -1)


def _crc(label: str, content: bytes) -> int:
    return zlib.crc32(content, zlib.crc32(label.encode()))
