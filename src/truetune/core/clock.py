"""Times as nanoseconds, and the windows of periods that get scored."""

from dataclasses import dataclass

import numpy as np

from truetune.core.arrays import Times

DAY = 86_400 * 10**9
YEAR = int(365.25 * DAY)


def spell(time: int) -> str:
    """A time as ISO text; a date alone at midnight."""
    moment = np.datetime64(int(time), "ns")
    if time % DAY == 0:
        return str(np.datetime_as_string(moment, unit="D"))
    return str(np.datetime_as_string(moment, unit="s" if time % 10**9 == 0 else "auto"))


def parse_time(text: str) -> int:
    """The inverse of `spell`."""
    return int(np.datetime64(text, "ns").astype(np.int64))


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

    def dates(self, times: Times) -> tuple[str, str]:
        return spell(times[self.start]), spell(times[self.stop - 1])


def years_spanned(times: Times, periods_per_year: float) -> float:
    """Calendar years from the start of the first period to the end of the last."""
    return float(times[-1] - times[0]) / YEAR + 1 / periods_per_year
