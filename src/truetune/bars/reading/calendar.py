"""The clock that bars stand on: their length, their number in a year, and the gaps between them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from truetune.bars.reading.sources import Piece
from truetune.core.arrays import Bools, Times
from truetune.core.clock import DAY, HOUR, YEAR, spell_duration
from truetune.core.errors import DataError

_LONG_WEEKEND = 5 * DAY


def bar_times(pieces: Sequence[Piece], last: int) -> list[Times]:
    """Each piece's times: local dates for daily and slower bars, else UTC. Rows after `last` have no say."""
    days = [piece.stamps.local - piece.stamps.local % DAY for piece in pieces]
    steps = [_steps(piece.stamps.utc[day <= last]) for piece, day in zip(pieces, days, strict=True)]
    _refuse_mixed_lengths(pieces, steps)
    pooled = np.concatenate(steps)
    if 2 * np.count_nonzero(pooled >= 20 * HOUR) >= len(pooled):
        return [
            day + DAY if _opens_the_evening_before(p, day, last) else day
            for p, day in zip(pieces, days, strict=True)
        ]
    by_zone = {piece.stamps.zoned: piece for piece in pieces}
    if len(by_zone) > 1:
        zoned, unzoned = (by_zone[key].layout.table.place(int(by_zone[key].rows[0])) for key in (True, False))
        raise DataError(
            f"{zoned} has a time zone and {unzoned} has none; set timezone to the zone of the latter"
        )
    return [piece.stamps.utc for piece in pieces]


def _steps(time: Times) -> Times:
    steps = np.diff(time)
    return steps[steps > 0]


def _refuse_mixed_lengths(pieces: Sequence[Piece], steps: Sequence[Times]) -> None:
    # The shortest steps, not the usual ones: a quiet symbol skips many bars.
    sized = [(piece, own) for piece, own in zip(pieces, steps, strict=True) if len(own) >= 10]
    if len({id(piece.layout.table) for piece, _ in sized}) > 1:
        lengths = {int(np.partition(own, len(own) // 50)[len(own) // 50]): piece for piece, own in sized}
        if max(lengths) > 3.5 * min(lengths):
            short, long = (
                f"{lengths[n].layout.table.source} has bars of {spell_duration(n)}"
                for n in (min(lengths), max(lengths))
            )
            raise DataError(f"{short}, but {long}; give files of one bar length")


def _opens_the_evening_before(piece: Piece, days: Times, last: int) -> bool:
    """Whether UTC stamps run from Sunday evening to Thursday evening, as those of Asia and currencies do."""
    stamps, seen = piece.stamps, days < last
    if not stamps.zoned or (stamps.local != stamps.utc).any() or not seen.any():
        return False
    by_weekday = np.bincount(_weekday(days[seen]), minlength=7)
    return bool((stamps.utc[seen] % DAY >= 12 * HOUR).all() and by_weekday[6] and not by_weekday[4:6].any())


def _weekday(time: Times) -> Times:
    return (time // DAY + 3) % 7  # Monday is 0


def typical_step(times: Sequence[Times]) -> int:
    """The commonest step from one row to the next; a day where there is none."""
    lengths, counts = np.unique(np.concatenate([_steps(time) for time in times]), return_counts=True)
    return int(lengths[counts.argmax()]) if len(lengths) else DAY


@dataclass(frozen=True)
class Calendar:
    bar_length: int
    never_closes: bool  # trades at weekends too
    periods_per_year: float

    @classmethod
    def of(cls, times: Sequence[Times], bar_length: int) -> "Calendar":
        """From all symbols' times together, which is the axis that they are scored on."""
        time = times[0] if len(times) == 1 else _distinct(np.sort(np.concatenate(times)))
        steps = np.diff(time)
        by_weekday = np.bincount(_weekday(time), minlength=7)
        if time[-1] - time[0] >= 7 * DAY - bar_length:
            never_closes = bool(by_weekday.min() > 0.4 * by_weekday.max())
        else:  # too short to show a whole week
            overnight = bar_length < DAY and (time[0] - 1) // DAY < time[-1] // DAY
            never_closes = bool(by_weekday[5] or (overnight and (steps < 2 * HOUR + bar_length).all()))
        if bar_length > DAY:
            usual = min((52, 26, 12, 4, 2, 1), key=lambda count: abs(np.log(count * bar_length / YEAR)))
            usual = usual if bar_length >= 6 * DAY else round(YEAR / bar_length)
            periods = float(usual)
        elif never_closes:
            periods = 365 * DAY / bar_length
        else:
            per_day = np.unique(time // DAY, return_counts=True)[1] if bar_length < DAY else np.ones(1)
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


def _distinct(ordered: Times) -> Times:
    return ordered[np.diff(ordered, prepend=ordered[0] - 1) > 0]
