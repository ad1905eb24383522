"""What all downloads share: pacing and retries, HTTP paging, files that only ever grow, and what a source does."""

import json
import os
from abc import ABC, abstractmethod
from calendar import timegm
from collections.abc import Callable, Iterator, Mapping
from datetime import date
from functools import partial
from operator import itemgetter
from pathlib import Path
from time import monotonic, sleep
from typing import Any, ClassVar, Self, TypeVar

import httpx
import orjson
import pandas as pd
import pyarrow
import pyarrow.parquet
from pydantic import HttpUrl, model_validator

from truetune.core.clock import DAY, SECOND
from truetune.core.errors import DownloadError, InputError
from truetune.core.settings import Settings
from truetune.io.files import replace_file

T = TypeVar("T")

_PAUSES = (1, 2, 4, 8, 16, 32)  # seconds before each new try; together they outlast a limit by the minute
_LONGEST_WAIT = 300
Query = Mapping[str, str | int | None]

_TURNED_AWAY = (401, 403, 418, 451)  # Binance bans with 418, and refuses whole countries with 451
FORMAT = 2  # 1 has no kinds of funding, and no dated fees
_KEY = b"truetune"
Report = Callable[[float, str], None]  # the share of one name that is done, and a detail


class Passing(Exception):
    """A fault that may be gone on the next try. `wait` is how many seconds the service asked for."""

    def __init__(self, what: str, wait: float = 0) -> None:
        super().__init__(what)
        self.wait = wait


class Outage(DownloadError):
    """The service is down or turns this machine away, so asking for other symbols is no use."""


class Pace:
    def __init__(self, per_second: float) -> None:
        self._gap, self._next = 1 / per_second, 0.0

    def call(self, request: Callable[[], T]) -> T:
        pauses = iter(_PAUSES)
        while True:
            sleep(max(self._next - monotonic(), 0))
            self._next = monotonic() + self._gap
            try:
                return request()
            except Passing as fault:
                if fault.wait > _LONGEST_WAIT:
                    raise Outage(f"{fault}; it asks for a pause of {fault.wait:,.0f} s") from None
                if (pause := next(pauses, None)) is None:
                    raise Outage(f"{fault}, {len(_PAUSES) + 1} times in a row; try again later") from None
                sleep(max(pause, fault.wait))


class Service:
    def __init__(self, client: httpx.Client, address: str, per_second: float) -> None:
        self._client, self._address, self._pace = client, address.rstrip("/"), Pace(per_second)

    def get(self, path: str, query: Query | None = None, has_rows: Callable[[Any], object] = bool) -> Any:
        """The answer. An empty one is asked for twice, lest it leave a hole."""
        given = {name: value for name, value in (query or {}).items() if value is not None}
        ask = partial(self._pace.call, partial(self._once, self._address + path, given))
        answer = ask()
        return answer if has_rows(answer) else ask()

    def pages(self, path: str, query: Query, rows: str, cursor: str, sent_as: str) -> Iterator[Any]:
        """The `rows` of every page. `cursor` is the next page's place in an answer, such as "paging.next"."""
        seen: set[str | None] = set()
        position: Any = None
        while position not in seen:
            seen.add(position)
            position = self.get(path, {**query, sent_as: position}, itemgetter(rows))
            yield from position[rows] or ()
            for key in cursor.split("."):
                position = position.get(key)
            if not position:
                return
        raise DownloadError(f"{self._address}{path} gives the same page again and again; try again later")

    def _once(self, url: str, query: Query) -> Any:
        try:
            response = self._client.get(url, params=query)
            if response.is_success:
                return orjson.loads(response.content)
        except (httpx.RequestError, orjson.JSONDecodeError) as error:
            raise Passing(f"{url} gave no whole answer ({error})") from None
        said = f"{url} answered {response.status_code} {' '.join(response.text.split())[:200]}".rstrip()
        if response.status_code in (408, 429) or response.is_server_error:
            wait = response.headers.get("Retry-After", "")
            raise Passing(said, int(wait) if wait.isdecimal() else 0)
        raise (Outage if response.status_code in _TURNED_AWAY else DownloadError)(said)


class Archive:
    """`origin` names the source and the interval; a file of any other origin is left alone."""

    def __init__(self, path: Path, origin: str) -> None:
        self.path, self.rows = path, pd.DataFrame()
        self.facts: dict[str, Any] = {"format": FORMAT, "origin": origin}  # with what an update needs to know
        if path.exists():
            try:
                table = pyarrow.parquet.read_table(path)
            except MemoryError:
                raise
            except (pyarrow.ArrowException, OSError) as error:
                raise DownloadError(
                    f"{path} cannot be read ({error}); move it away to start afresh"
                ) from None
            self.facts = orjson.loads((table.schema.metadata or {}).get(_KEY, b"{}"))
            if (found := self.facts.get("origin", "something else")) != origin:
                raise DownloadError(f"{path} holds {found}, not {origin}; use another folder")
            if self.facts["format"] > FORMAT:
                raise DownloadError(f"{path} was written by a newer truetune; upgrade to update it")
            self.rows = table.to_pandas()
        self._rows_before = len(self.rows)

    def save(self, rows: pd.DataFrame, **facts: Any) -> None:
        facts = self.facts | facts | {"format": FORMAT}
        table = pyarrow.Table.from_pandas(rows, preserve_index=False)
        table = table.replace_schema_metadata({_KEY: orjson.dumps(facts)})
        self.path.parent.mkdir(exist_ok=True)
        replace_file(self.path, lambda draft: pyarrow.parquet.write_table(table, draft, compression="zstd"))
        self.rows, self.facts = rows, facts

    @property
    def new_rows(self) -> int:
        return len(self.rows) - self._rows_before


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
    def canonical(name: str) -> str:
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
