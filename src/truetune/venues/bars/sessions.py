"""When one symbol's bars fall on its market's own clock: the one notion of day, week and month."""

from dataclasses import dataclass, replace
from typing import Self

from truetune.core.arrays import Ints, Times
from truetune.core.clock import DAY


@dataclass(frozen=True, eq=False)
class Sessions:
    # Each bar's open on the local clock, moved so that a trading day runs from midnight to midnight.
    clock: Times
    end: Times  # when each bar closes, on the clock of `History.time`
    next_clock: int  # of the bar after the last: the true one in a cut of the data, else the calendar's
    zoned: bool = False  # whether `History.time` is UTC
    week_starts_on_sunday: bool = False

    @property
    def days(self) -> Times:
        return self.clock - self.clock % DAY

    def rows(self, which: slice | Ints) -> Self:
        count = len(self.clock)
        stop = which.indices(count)[1] if isinstance(which, slice) else count
        following = int(self.clock[stop]) if stop < count else self.next_clock
        return replace(self, clock=self.clock[which], end=self.end[which], next_clock=following)
