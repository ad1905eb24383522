"""Opening stream files and archives, and keeping their tapes in a cache named by content."""

import bz2
import gzip
import hashlib
import io
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import accumulate, islice
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import IO, Any

import numpy as np
import orjson

from truetune.core.cache_folder import cache_folder
from truetune.core.errors import DataError
from truetune.venues.exchange.reading.flatten import flatten
from truetune.venues.exchange.reading.messages import read_messages
from truetune.venues.exchange.tape import EVENT, Events, Listing, Recording, Tape

THREADS = min(os.cpu_count() or 1, 8)
_FORMAT = 1  # of the cache; raise it when a file would give another tape
_UNPACKERS: dict[str, Callable[[IO[bytes]], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_FAULTS = (ValueError, OSError, EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)
_OTHER_FILES = {".md", ".py", ".pyc", ".toml", ".csv", ".tsv", ".html", ".parquet", ".pq", ".sqlite", ".db"}


@dataclass
class StreamFile:
    """What one file or archive holds."""

    lines: int = 0
    listings: list[Listing] = field(default_factory=list)
    faults: list[tuple[str, str]] = field(default_factory=list)  # the member of an archive or "", and why

    def on(self, tape: Tape) -> list[Recording]:
        starts = accumulate((listing.length for listing in self.listings), initial=0)
        return [
            Recording(listing, tape, start) for listing, start in zip(self.listings, starts, strict=False)
        ]


def may_be_stream(path: PurePath) -> bool:
    """Stream files are named like 1.234567890, so only the plainly different can be passed over."""
    return not path.name.startswith(".") and not _OTHER_FILES.intersection(map(str.lower, path.suffixes[-2:]))


def _streams(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Each stream in a file, with its name if it is a member of an archive. Each may still be packed."""
    endings = [ending.lower() for ending in path.suffixes[-2:]]
    if {".tar", ".tgz"}.intersection(endings):
        with tarfile.open(path) as archive:
            for member in archive:
                if member.isfile() and may_be_stream(PurePath(member.name)):
                    yield member.name, archive.extractfile(member) or io.BytesIO()
            archive.fileobj.seek(archive.offset)
            if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile just stops
                raise EOFError("the archive is cut off or corrupt")
    elif endings[-1:] == [".zip"]:
        with zipfile.ZipFile(path) as folder:
            for name in folder.namelist():
                if not name.endswith("/") and may_be_stream(PurePath(name)):
                    yield name, folder.open(name)
    else:
        with path.open("rb") as file:
            yield "", file


def _unpacked(name: str, stream: IO[bytes]) -> IO[bytes]:
    unpack = _UNPACKERS.get(PurePath(name).suffix.lower())
    return unpack(stream) if unpack else stream


def is_packed(path: Path) -> bool:
    return path.suffix.lower() in (*_UNPACKERS, ".tar", ".tgz", ".zip")


def is_stream(path: Path) -> bool:
    try:
        for member, stream in islice(_streams(path), 3):
            if b'"mc"' in _unpacked(member or path.name, stream).read(2**16):
                return True
    except _FAULTS:
        pass
    return False


def _convert(member: str, name: str, stream: IO[bytes]) -> tuple[StreamFile, list[Events]]:
    try:
        messages = read_messages(_unpacked(name, stream))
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
