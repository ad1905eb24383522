"""Times as nanoseconds, and the windows of periods that get scored."""

import re
from dataclasses import dataclass

import numpy as np

from truetune.core.arrays import Times

SECOND = 10**9
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND
YEAR = int(365.25 * DAY)
MONDAY, FRIDAY, SATURDAY, SUNDAY = 0, 4, 5, 6
_UNITS = {"s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}
_DURATION = re.compile(r"(\d+(?:\.\d+)?) ?(s|sec|second|m|min|minute|h|hr|hour|d|day|w|week)s?")


def weekday(time: Times) -> Times:
    return (time // DAY + 3) % 7


def format_time(time: int) -> str:
    """A time as ISO text; a date alone at midnight."""
    moment = np.datetime64(int(time), "ns")
    if time % DAY == 0:
        return str(np.datetime_as_string(moment, unit="D"))
    return str(np.datetime_as_string(moment, unit="s" if time % SECOND == 0 else "auto"))


def parse_time(text: str) -> int:
    """The inverse of `format_time`."""
    return int(np.datetime64(text, "ns").astype(np.int64))


def format_duration(length: int) -> str:
    units = ((DAY, "day"), (HOUR, "hour"), (MINUTE, "minute"), (SECOND, "second"))
    size, unit = next((each for each in units if length >= each[0]), units[-1])
    return f"{length / size:.4g} {unit}" + ("" if length == size else "s")


def parse_duration(text: str) -> int:
    found = _DURATION.fullmatch(text.strip().lower())
    if not found or float(found[1]) * _UNITS[found[2][0]] > 20_000 * DAY:
        raise ValueError(f'{text!r} is not a length of time like "30min", "6h" or "2d"')
    return round(float(found[1]) * _UNITS[found[2][0]])


@dataclass(frozen=True)
class Window:
    """The periods from `start` up to but not including `stop`. Earlier ones may warm a strategy up."""

    start: int
    stop: int

    def __len__(self) -> int:
        return max(self.stop - self.start, 0)

    @property
    def periods(self) -> slice:
        return slice(self.start, self.stop)

    def first_part(self, share: float) -> "Window":
        return Window(self.start, self.start + max(round(len(self) * share), 1))

    def dates(self, times: Times) -> tuple[str, str]:
        return format_time(times[self.start]), format_time(times[self.stop - 1])


def years_spanned(times: Times, periods_per_year: float) -> float:
    """Calendar years from the start of the first period to the end of the last."""
    return float(times[-1] - times[0]) / YEAR + 1 / periods_per_year
