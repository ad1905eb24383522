"""Keeping under a service's rate limit, and trying again after a passing fault."""

from collections.abc import Callable
from time import monotonic, sleep
from typing import TypeVar

from truetune.core.errors import DownloadError

T = TypeVar("T")

_PAUSES = (1, 2, 4, 8, 16, 32)  # seconds before each new try; together they outlast a limit by the minute
_LONGEST_WAIT = 300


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
