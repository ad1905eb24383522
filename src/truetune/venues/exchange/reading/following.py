"""Following stream files as they grow, parsing each line once."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from truetune.core.arrays import Floats
from truetune.core.errors import DataError
from truetune.io.unpacking import PACKINGS, TARS
from truetune.venues.exchange.reading.flatten import flatten
from truetune.venues.exchange.reading.messages import read_messages
from truetune.venues.exchange.reading.reader import Streams, fullest, read_file, stream_files
from truetune.venues.exchange.tape import Recording, Tape

_CHUNK = 2**26


@dataclass
class _GrowingFile:
    path: Path
    inode: int
    offset: int = 0
    notes: list[str] = field(default_factory=list)
    unclosed: dict[str, list[tuple[Floats, Any]]] = field(default_factory=dict)

    def grown(self, size: int) -> Iterator[Recording]:
        """The markets that have changed, each from its start."""
        if self.path.suffix.lower() in (*PACKINGS, *TARS):
            (contents, tape), self.offset = read_file(self.path, cached=False), size
            self.notes = [f"{self.path} {fault}." for _, fault in contents.faults]
            yield from contents.on(tape)
            return
        with self.path.open("rb") as file:
            file.seek(self.offset)
            while not self.notes and (lines := file.read(_CHUNK) + file.readline()):
                try:
                    messages = read_messages(io.BytesIO(lines))
                    yield from filter(None, [self._extended(*each) for each in messages.markets.items()])
                except ValueError as error:
                    self.notes = [f"{self.path} is left out from byte {self.offset:,} on, where {error}."]
                    return
                if messages.cut_off:  # its writer is in the middle of a line
                    self.offset += lines.rfind(b"\n") + 1
                    return
                self.offset += len(lines)

    def _extended(self, market_id: str, parts: list[tuple[Floats, Any]]) -> Recording | None:
        times, changes = zip(*self.unclosed.pop(market_id, []), *parts, strict=True)
        whole = [(np.concatenate(times), pa.concat_arrays(changes))]
        market = flatten(market_id, whole)
        if market is None or market[0].status != "CLOSED":
            self.unclosed[market_id] = whole
        return market and Recording(market[0], Tape(market[1]), 0)


def follow_streams(source: Any) -> Iterator[Streams | None]:
    """Each time, the events that have changed or are unsettled; None when nothing has. The first has all."""
    files: dict[Path, _GrowingFile] = {}
    markets: dict[str, Recording] = {}
    settled: set[str] = set()
    while True:
        changed = set()
        for path in stream_files(source):
            now = path.stat()
            if path not in files or files[path].inode != now.st_ino or files[path].offset > now.st_size:
                files[path] = _GrowingFile(path, now.st_ino)
            for market in files[path].grown(now.st_size) if now.st_size > files[path].offset else ():
                if (name := market.listing.market_id) not in settled:
                    markets[name] = fullest([market, markets.get(name, market)])
                    changed.add(market.listing.event)
        notes = [note for file in files.values() for note in file.notes]
        if notes and not (markets or settled):
            raise DataError(f"no market could be read from {source}: {' '.join(notes[:3])}")
        yield Streams(list(markets.values()), len(files), 0, notes) if changed else None
        running = {each.listing.event for each in markets.values() if each.listing.status != "CLOSED"}
        settled |= {name for name, each in markets.items() if each.listing.event not in running}
        markets = {name: each for name, each in markets.items() if name not in settled}
