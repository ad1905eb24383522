"""From a file, folder or glob to the markets in it, whose tapes are kept in a cache named by content."""

import hashlib
import io
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, islice
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import IO, Any

import numpy as np
import orjson

from truetune.core.clock import format_time
from truetune.core.errors import DataError
from truetune.core.folders import cache_folder
from truetune.io.tables.files import find_files
from truetune.io.unpacking import THREADS, UNREADABLE, decompressed, members
from truetune.venues.exchange.reading.flatten import flatten
from truetune.venues.exchange.reading.messages import read_messages
from truetune.venues.exchange.tape import EVENT, MILLISECOND, Events, Listing, Recording, Tape

_SNIFFED = 5
_CHECKED = (
    "market_id",
    "event",
    "market_type",
    "market_time",
    "status",
    "went_in_play",
    "updates",
    "winners",
)
_FORMAT = 4  # of the cache; raise it when a file would give another tape
_FAULTS = (ValueError, *UNREADABLE)
_OTHER_FILES = {".md", ".py", ".pyc", ".toml", ".csv", ".tsv", ".html", ".parquet", ".pq", ".sqlite", ".db"}


@dataclass(frozen=True)
class Streams:
    markets: list[Recording]
    files: int
    lines: int
    notes: list[str]

    def summary(self) -> dict[str, Any]:
        listings = [market.listing for market in self.markets]
        return {
            "venue": "exchange",
            "files": self.files,
            "rows": self.lines,
            "first_timestamp": format_time(min(each.first_time for each in listings) * MILLISECOND),
            "last_timestamp": format_time(max(each.last_time for each in listings) * MILLISECOND),
            "events": len({each.event for each in listings}),
            "markets": [{name: getattr(each, name) for name in _CHECKED} for each in listings],
        }


def holds_streams(source: Any) -> bool:
    try:
        found = find_files(source, may_be_stream) if isinstance(source, str | os.PathLike) else []
    except DataError:
        return False
    return any(map(_is_stream, found[:_SNIFFED]))


def some(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:5]) + (f" and {len(listed) - 5:,} more" if len(listed) > 5 else "")


def stream_files(source: Any) -> list[Path]:
    if not isinstance(source, str | os.PathLike):
        raise DataError(f"exchange data is a path to Betfair stream files, not a {type(source).__name__}")
    return find_files(source, may_be_stream, "stream file")


def fullest(copies: Iterable[Recording]) -> Recording:
    return max(copies, key=lambda each: (each.listing.status == "CLOSED", each.listing.length))


def read_streams(source: Any, cached: bool = True) -> Streams:
    """A faulty file is named in the notes. Read a growing file with `cached` off: no version of it is kept."""
    paths = stream_files(source)
    with ThreadPoolExecutor(THREADS) as pool:
        files = list(pool.map(partial(read_file, cached=cached), paths))
    notes = [
        f"{member} in {path} {fault}." if member else f"{path} {fault}."
        for path, (contents, _) in zip(paths, files, strict=True)
        for member, fault in contents.faults
    ]
    copies: dict[str, list[Recording]] = {}
    for contents, tape in files:
        for market in contents.on(tape):
            copies.setdefault(market.listing.market_id, []).append(market)
    if not copies:
        raise DataError(f"no market could be read from {source}: {' '.join(notes[:3]) or 'it is empty'}")
    # Betfair's archives hold each market twice: in its own file and in its event's.
    if differing := [name for name, own in copies.items() if len({each.listing.digest for each in own}) > 1]:
        notes.append(
            f"Market(s) {some(differing)} stand in several files that differ, and the fullest settled one was "
            "used. If the files are parts of one recording, join them in order into one."
        )
    markets = list(map(fullest, copies.values()))
    return Streams(markets, len(paths), sum(contents.lines for contents, _ in files), notes)


@dataclass
class StreamFile:
    """What one file or archive holds."""

    lines: int = 0
    listings: list[Listing] = field(default_factory=list)
    faults: list[tuple[str, str]] = field(default_factory=list)  # the member of an archive or "", and why

    def on(self, tape: Tape) -> list[Recording]:
        starts = accumulate((listing.length for listing in self.listings), initial=0)
        return [Recording(each, tape, start) for each, start in zip(self.listings, starts, strict=False)]


def may_be_stream(path: PurePath) -> bool:
    """Stream files are named like 1.234567890, so only the plainly different can be passed over."""
    return not path.name.startswith(".") and not _OTHER_FILES.intersection(map(str.lower, path.suffixes[-2:]))


def _streams(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    return ((name, stream) for name, stream in members(path) if may_be_stream(PurePath(name)))


def _is_stream(path: Path) -> bool:
    with suppress(*_FAULTS):
        for member, stream in islice(_streams(path), 3):
            if b'"mc"' in decompressed(member or path.name, stream).read(2**16):
                return True
    return False


def _convert(member: str, name: str, stream: IO[bytes]) -> tuple[StreamFile, list[Events]]:
    try:
        messages = read_messages(decompressed(name, stream))
        markets = [flatten(*each) for each in messages.markets.items()]
    except _FAULTS as error:
        return StreamFile(faults=[(member, f"was left out: {error}")]), []
    faults = []
    if not markets and not messages.cut_off:
        faults.append('was left out: it holds no market changes (JSON lines with "mc")')
    elif messages.cut_off:
        faults.append("is cut off in its last line; the lines before it were used")
    if undefined := markets.count(None):
        faults.append(f"has {undefined:,} market(s) with no definition, which were left out")
    kept = [market for market in markets if market]
    contents = StreamFile(messages.lines, [each[0] for each in kept], [(member, fault) for fault in faults])
    return contents, [each[1] for each in kept]


def _converted(path: Path) -> Iterator[tuple[StreamFile, list[Events]]]:
    """Stream by stream, so that memory holds only a few members of an archive at a time."""
    with ThreadPoolExecutor(THREADS) as pool:
        running, fault = [], []
        try:
            for member, stream in _streams(path):
                if not member:
                    yield _convert("", path.name, stream)
                    continue
                running.append(pool.submit(_convert, member, member, io.BytesIO(stream.read())))
                if len(running) > 2 * THREADS:
                    yield running.pop(0).result()
        except _FAULTS as error:
            fault = [("", f"could not be read to its end: {error}")]
        yield from (each.result() for each in running)
        yield StreamFile(faults=fault), []


def _write_tape(path: Path, out: IO[bytes]) -> StreamFile:
    whole = StreamFile()
    for part, tapes in _converted(path):
        whole.lines += part.lines
        whole.listings += part.listings
        whole.faults += part.faults
        out.writelines(events.data for events in tapes)
    return whole


def read_file(path: Path, cached: bool) -> tuple[StreamFile, Tape]:
    try:
        with path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256")
            size = file.tell()
    except OSError as error:
        return StreamFile(faults=[("", f"was left out: {error.strerror}")]), Tape(np.empty(0, EVENT))
    if not (cached and (folder := cache_folder())):
        buffer = io.BytesIO()
        return _write_tape(path, buffer), Tape(np.frombuffer(buffer.getvalue(), EVENT))
    # The endings say how the content is unpacked.
    content.update(repr((_FORMAT, [each for each in path.suffixes if each[1:2].isalpha()])).encode())
    entry = folder / "streams" / content.hexdigest()[:32]
    if (contents := _stored(entry)) is not None:
        return contents, Tape(entry)
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=entry.parent) as drafts:
            events, index = Path(drafts, "events"), Path(drafts, "index")
            with events.open("wb") as out:
                contents = _write_tape(path, out)
            if path.stat().st_size != size:  # it grew as it was read, so the name is not its content's
                return contents, Tape(np.fromfile(events, EVENT))
            index.write_bytes(orjson.dumps(contents))
            events.replace(entry)
            index.replace(entry.with_suffix(".json"))
    except OSError as error:
        raise DataError(
            f"cannot write to {entry.parent}: {error.strerror}; set TRUETUNE_CACHE to another folder"
        ) from None
    return contents, Tape(entry)


def _stored(entry: Path) -> StreamFile | None:
    try:
        index = orjson.loads(entry.with_suffix(".json").read_bytes())
        listings = [Listing(**each) for each in index["listings"]]
        whole = entry.stat().st_size == sum(each.length for each in listings) * EVENT.itemsize
        return StreamFile(index["lines"], listings, index["faults"]) if whole else None
    except (OSError, ValueError, TypeError, KeyError):
        return None
