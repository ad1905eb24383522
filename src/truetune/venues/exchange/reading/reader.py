"""From a file, folder or glob to the markets in it."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from truetune.core.clock import format_time
from truetune.core.errors import DataError
from truetune.io.tables.files import find_files
from truetune.venues.exchange.reading.files import THREADS, is_stream, may_be_stream, read_file
from truetune.venues.exchange.tape import MILLISECOND, Recording

_SNIFFED = 5
_CHECKED = ("market_id", "market_type", "market_time", "status", "went_in_play", "updates", "winners")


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
    return any(map(is_stream, found[:_SNIFFED]))


def some(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:5]) + f" and {len(listed) - 5:,} more" * (len(listed) > 5)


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
        f"{member}{' in ' * bool(member)}{path} {fault}."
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
