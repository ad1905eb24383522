"""What a source of data is asked for, and what it has to do."""

import json
import os
from abc import ABC, abstractmethod
from calendar import timegm
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import ClassVar, Self

import httpx
from pydantic import HttpUrl, model_validator

from truetune.core.clock import DAY, SECOND
from truetune.core.errors import InputError
from truetune.core.settings import Settings
from truetune.io.downloads.archive import Archive
from truetune.io.downloads.service import Service

Report = Callable[[float, str], None]  # the share of one name that is done, and a detail


class Request(Settings):
    start: date | None = None  # by default, that of the earlier download, or else all there is
    end: date | None = None  # inclusive
    interval: str | None = None
    address: HttpUrl | None = None  # a mirror, in place of the service's own hosts

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.start and self.end and self.start > self.end:
            raise ValueError(f"start, {self.start}, is after end, {self.end}")
        return self


class Source(ABC):
    """A new source is a subclass and a line in `runs.fetching.SOURCES`. Times are in epoch seconds."""

    name: ClassVar[str]
    intervals: ClassVar[tuple[str, ...]]  # the first is the default
    earliest: ClassVar[date]  # before the service's first record

    def __init__(self, request: Request, folder: Path, client: httpx.Client) -> None:
        self.request, self.folder, self._client = request, folder, client
        self.interval = request.interval or self.intervals[0]
        if self.interval not in self.intervals:
            raise InputError(
                f"{self.name} has no interval {self.interval!r}; choose from: {', '.join(self.intervals)}"
            )
        if os.environ.get("TRUETUNE_OFFLINE") and not request.address:
            raise InputError(
                f"TRUETUNE_OFFLINE is set, so {self.name} is not contacted; unset it, or give an address"
            )
        self.archives: list[Archive] = []
        self.notes: list[str] = []
        self.connect()

    @abstractmethod
    def connect(self) -> None:
        """Make the services ready. Nothing is sent yet."""

    @abstractmethod
    def update(self, name: str, report: Report) -> None:
        """Bring the files of one symbol or series up to date."""

    @staticmethod
    def spelled(name: str) -> str:
        return name.upper()

    def study_lines(self) -> str:
        """What a study needs in order to read the download."""
        return f"data = {self.quoted()}"

    def quoted(self, part: str = "") -> str:
        return json.dumps((self.folder / part).as_posix(), ensure_ascii=False)

    def service(self, address: str, per_second: float) -> Service:
        return Service(self._client, str(self.request.address or address), per_second)

    def archive(self, name: str, part: str = "") -> Archive:
        origin = f"{self.name} {part or 'prices'} at {self.interval}"
        self.archives.append(Archive(self.folder / part / f"{name}.parquet", origin))
        return self.archives[-1]

    def start_of(self, archive: Archive) -> int:
        """A file never shrinks: a later start than its own changes nothing, and an earlier one extends it."""
        asked, stored = self.request.start, archive.facts.get("start")
        start = timegm((asked or self.earliest).timetuple())
        return int(start if stored is None else min(start, stored) if asked else stored)

    def end_by(self, now: float) -> int:
        end = self.request.end
        return int(min(now, timegm(end.timetuple()) + DAY // SECOND) if end else now)
