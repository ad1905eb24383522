"""The clock that bars stand on: their length, their number in a year, and the gaps between them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from truetune.core.arrays import Bools, Ints, Times
from truetune.core.clock import DAY, HOUR, MINUTE, SATURDAY, YEAR, weekday

SHORTEST_BREAK = 45 * MINUTE  # between two sessions
_LONG_WEEKEND = 5 * DAY


def positive_steps(time: Times) -> Times:
    steps = np.diff(time)
    return steps[steps > 0]


def distinct_times(times: Sequence[Times]) -> Times:
    ordered = np.sort(np.concatenate(times), kind="stable")
    return ordered[np.diff(ordered, prepend=ordered[0] - 1) > 0]


def typical_step(times: Sequence[Times]) -> int:
    """The commonest step from one row to the next; a day where there is none."""
    lengths, counts = np.unique(np.concatenate([positive_steps(time) for time in times]), return_counts=True)
    return int(lengths[counts.argmax()]) if len(lengths) else DAY


def _bars_by_day(times: Sequence[Times], clocks: Sequence[Times]) -> Ints:
    firsts = np.unique(np.concatenate(times), return_index=True)[1]
    return np.unique(np.concatenate(clocks)[firsts] // DAY, return_counts=True)[1]


@dataclass(frozen=True)
class Calendar:
    bar_length: int
    never_closes: bool  # trades at weekends too
    periods_per_year: float

    @classmethod
    def of(cls, times: Sequence[Times], clocks: Sequence[Times], bar_length: int) -> "Calendar":
        """From all symbols' times together, which is the axis that they are scored on."""
        time = distinct_times(times)
        steps = np.diff(time)
        by_weekday = np.bincount(weekday(time), minlength=7)
        if time[-1] - time[0] >= 7 * DAY - bar_length:
            never_closes = bool(by_weekday.min() > 0.4 * by_weekday.max())
        else:  # too short to show a whole week
            overnight = bar_length < DAY and (time[0] - 1) // DAY < time[-1] // DAY
            never_closes = bool(by_weekday[SATURDAY] or (overnight and (steps < 2 * HOUR + bar_length).all()))
        if bar_length > DAY:
            usual = min((52, 26, 12, 4, 2, 1), key=lambda count: abs(np.log(count * bar_length / YEAR)))
            usual = usual if bar_length >= 6 * DAY else round(YEAR / bar_length)
            periods = float(usual)
        elif never_closes:
            periods = 365 * DAY / bar_length
        else:
            per_day = _bars_by_day(times, clocks) if bar_length < DAY else np.ones(1)
            periods = 252 * float(np.sort(per_day)[len(per_day) // 2])
        # Count, where a long history breaks the convention. A long hole is missing data, not a holiday.
        unbroken = steps[steps <= max(14 * DAY, 3 * bar_length)]
        span = float(unbroken.sum(dtype=float))
        if (
            span > max(90 * DAY, 20 * bar_length)
            and abs(np.log(len(unbroken) * YEAR / span / periods)) > 0.07
        ):
            periods = float(round(len(unbroken) * YEAR / span))
        return cls(bar_length, never_closes, periods)

    def gaps(self, time: Times) -> Bools:
        """The bars that follow a hole which no night, weekend or holiday explains."""
        steps = np.diff(time, prepend=time[0])
        gaps = steps > 1.5 * self.bar_length
        if self.never_closes or self.bar_length > DAY or not gaps.any():
            return gaps
        routine = gaps & (steps <= _LONG_WEEKEND)
        if self.bar_length < DAY:
            rows = np.flatnonzero(routine)
            _, group, counts = np.unique(time[rows] % DAY, return_inverse=True, return_counts=True)
            days = (time[-1] - time[0]) / DAY
            # A night or a lunch.
            routine[rows] = (steps[rows] >= 8 * HOUR) | (counts[group] >= max(2, days / 7))
        return gaps & ~routine
