"""`data fetch`, from a source's name to files that `tune` reads."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from truetune.core.clock import format_time
from truetune.core.errors import DownloadError, InputError, unknown
from truetune.core.progress import Progress
from truetune.io.files import claimed

# By name, so that httpx and yfinance load only for a download.
SOURCES = {
    "yahoo": "truetune.venues.bars.sources.yahoo:Yahoo",
    "binance": "truetune.venues.bars.sources.binance:Binance",
    "binance-futures": "truetune.venues.bars.sources.binance:BinanceFutures",
    "polymarket": "truetune.venues.markets.sources.polymarket:Polymarket",
    "kalshi": "truetune.venues.markets.sources.kalshi:Kalshi",
}
_NAME = re.compile(r"[\w^][\w^=.&-]{0,150}")  # it becomes a file's name, and part of an address


@dataclass(frozen=True)
class DownloadedFile:
    """One file of a download, with the rows that it has and those that were added."""

    path: str
    rows: int
    new_rows: int
    first_timestamp: str
    last_timestamp: str


@dataclass(frozen=True)
class Download:
    """What `fetch_data` stored: its `files`, any `notes`, and the lines of a `study` that read them."""

    files: tuple[DownloadedFile, ...]
    notes: tuple[str, ...]
    study: str  # the lines of a study file that read these files

    def __str__(self) -> str:
        files = [
            f"{file.path}: {file.rows:,} rows, {file.new_rows:,} new, {file.first_timestamp} to {file.last_timestamp}"
            for file in self.files
        ]
        return "\n".join([*files, *self.notes, "", "In a study:", self.study])


def run_fetch(
    kind: str, names: str | Iterable[str], out: Path | None, options: Mapping[str, Any], progress: Progress
) -> Download:
    """A name that fails does not stop the others, unless the service itself is out."""
    import httpx

    from truetune.io.downloads import Outage, Request, Source

    if (kind := kind.lower()) not in SOURCES:
        raise InputError(unknown("source", kind, SOURCES))
    request, source_class = Request.parse(options), resolve_name(SOURCES[kind])
    words = re.findall(r"[^\s,]+", names if isinstance(names, str) else " ".join(names))
    if not (wanted := list(dict.fromkeys(map(source_class.canonical, words)))):
        raise InputError("name at least one symbol or series")
    if odd := [name for name in wanted if not _NAME.fullmatch(name)]:
        raise InputError(f"{odd[0]!r} is not a symbol or a series; write it like SPY, BTCUSDT or KXHIGHNY")
    folder = out or Path("data", f"{kind}-{request.interval or source_class.intervals[0]}")

    def report(number: int, share: float, detail: str) -> None:
        progress.update("Downloading", number + min(share, 1), len(wanted), f"{wanted[number]} {detail}")

    faults, done = [], 0
    with httpx.Client(timeout=30, headers={"User-Agent": "truetune"}) as client:
        source: Source = source_class(request, folder, client)
        with claimed(folder):
            for number, name in enumerate(wanted):
                try:
                    report(number, 0, "")
                    source.update(name, partial(report, number))
                    done += 1
                except DownloadError as error:
                    faults.append(f"{name}: {error}")
                    if isinstance(error, Outage):
                        break
                except (LookupError, TypeError, ValueError, AttributeError) as error:
                    faults.append(f"{name}: the answer is not in {kind}'s documented form ({error!r})")
    if faults:
        ending = f"{done} of {len(wanted)} are up to date in {folder}, and nothing stored there was lost"
        raise DownloadError("\n".join([*faults, ending]))
    files = [
        DownloadedFile(
            str(each.path),
            len(each.rows),
            each.new_rows,
            *(format_time(each.rows["time"].iloc[at].value) for at in (0, -1)),
        )
        for each in source.archives
    ]
    return Download(tuple(files), tuple(source.notes), source.study_lines())
