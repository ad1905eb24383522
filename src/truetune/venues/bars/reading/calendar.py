"""The clock that bars stand on: their length, their number in a year, gaps, and where days and weeks begin."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from truetune.core.arrays import Bools, Ints, Times
from truetune.core.clock import DAY, FRIDAY, HOUR, MINUTE, SATURDAY, SUNDAY, YEAR, weekday
from truetune.core.errors import DataError
from truetune.io.tables import wall_clock
from truetune.venues.bars.history import Sessions
from truetune.venues.bars.reading.options import ReadOptions
from truetune.venues.bars.reading.rows import Rows

SHORTEST_BREAK = 45 * MINUTE  # between two sessions
_LONG_WEEKEND = 5 * DAY
# Currencies and most futures follow its clock changes, wherever they are stamped.
_NEW_YORK = "America/New_York"
_RECENT_DAYS = 10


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


def set_clocks(symbols: Sequence[Rows], bar_length: int, options: ReadOptions) -> list[str]:
    """Moves each `Rows.clock` so that trading days run from midnight, and says where they begin.

    Symbols that close at weekends get one answer, and those that never close another.
    """
    if bar_length >= DAY:
        for rows in symbols:
            rows.clock = rows.time
        _refuse_mixed_ends(symbols, bar_length)
        return []
    markets: dict[bool, list[Rows]] = {}
    for rows in symbols:
        markets.setdefault(bool(_open_weekdays(rows.clock).all()), []).append(rows)
    words = []
    for never_closes, market in markets.items():
        is_local = any((rows.clock != rows.time).any() for rows in market)
        is_utc = market[0].pieces[0].stamps.zoned and not is_local
        zone, start = options.timezone or ("UTC" if is_utc else "the file's clock"), 0
        if options.day_start:
            start = pd.Timedelta(f"{options.day_start}:00").value
        elif not never_closes:
            start, follows_new_york = _find_start(market, bar_length)
            if follows_new_york:
                zone = _NEW_YORK
                for rows in market:
                    rows.clock = wall_clock(rows.time, zone)
        if start:
            _start_days_at(market, start)
        who = f" for {market[0].symbol} and its like" if len(markets) > 1 else ""
        words.append(f"days start at {start // HOUR:02}:{start % HOUR // MINUTE:02} ({zone}){who}")
    return words


def _find_start(market: Sequence[Rows], bar_length: int) -> tuple[int, bool]:
    """The hour that cuts the fewest sessions in two, and whether it is one of New York's clock."""
    clock = distinct_times([rows.clock for rows in market])
    uncut, start = _best_hour(clock, bar_length)
    days = (clock[-1] - clock[0]) // DAY
    if uncut[0] >= days + 1 or not uncut.any():
        return 0, False
    # A gain must recur from week to week, or it may be a hole in the data.
    has_nights = (np.diff(clock) >= 8 * HOUR).any()
    needed = max(days / 35, 1 if has_nights else 2)
    best, start = (uncut.max(), start) if uncut.max() >= uncut[0] + needed else (uncut[0], 0)
    new_york = np.sort(wall_clock(distinct_times([rows.time for rows in market]), _NEW_YORK))
    uncut, new_york_start = _best_hour(new_york, bar_length)
    return (new_york_start, True) if uncut.max() >= best + needed else (start, False)


def _best_hour(clock: Times, bar_length: int) -> tuple[Ints, int]:
    """How often each hour strikes during a break; and of the best, the last before the week's opening."""
    steps = np.diff(clock)
    breaks = np.flatnonzero(steps >= bar_length + SHORTEST_BREAK)
    closed, opened, hours = clock[breaks], clock[breaks + 1], np.arange(24)
    uncut = np.array([np.sum((opened - at) // DAY - (closed - at) // DAY) for at in hours * HOUR])
    weekends = steps[breaks] > DAY
    opening = np.bincount(
        (opened[weekends] if weekends.any() else opened) % DAY // HOUR, minlength=24
    ).argmax()
    return uncut, int(min(hours[uncut == uncut.max()], key=lambda hour: (opening - hour) % 24)) * HOUR


def _start_days_at(market: Sequence[Rows], start: int) -> None:
    """A day that crosses midnight takes the date that keeps it off weekends, or else that of most of it."""
    weekdays = weekday(distinct_times([(rows.clock - start) // DAY * DAY for rows in market]))
    sundays, fridays = np.sum(weekdays == SUNDAY), np.sum(weekdays == FRIDAY)
    is_next_day = sundays > 2 * fridays or (fridays <= 2 * sundays and start >= 12 * HOUR)
    for rows in market:
        rows.clock = rows.clock - start + (DAY if is_next_day else 0)


def _open_weekdays(clock: Times) -> Bools:
    """Monday to Sunday. A special session does not open its weekday."""
    days = clock // DAY
    days = days[np.diff(days, prepend=days[0] - 1) != 0]
    counts = np.bincount(weekday(days * DAY), minlength=7)
    is_open: Bools = counts > 0.25 * counts.max()
    is_open[:FRIDAY] = True
    is_open[FRIDAY] |= not is_open[SUNDAY] or is_open[SATURDAY]
    return is_open


def _is_stamped_at_end(time: Times, bar_length: int) -> bool:
    """Of bars longer than a day: whether they carry the last date of their week or month."""
    if bar_length < 28 * DAY:
        return bool(np.mean(weekday(time) >= FRIDAY) > 0.5)
    return bool(np.median(pd.DatetimeIndex(time.view("M8[ns]")).day) > 20)


def _refuse_mixed_ends(symbols: Sequence[Rows], bar_length: int) -> None:
    if bar_length >= 6 * DAY:
        kinds = {_is_stamped_at_end(rows.time, bar_length): rows for rows in symbols if len(rows) > 3}
        if len(kinds) > 1:
            raise DataError(
                f"{kinds[True].place(0)} dates its bars by their ends, and {kinds[False].place(0)} by their "
                "starts, so one would see the other's future; date them all one way"
            )


def sessions_of(rows: Rows, bar_length: int) -> Sessions:
    is_open = _open_weekdays(rows.clock)
    lasts = DAY if bar_length >= 6 * DAY and _is_stamped_at_end(rows.time, bar_length) else bar_length
    shows_weekends = bar_length <= DAY and rows.clock[-1] - rows.clock[0] >= 6 * DAY
    end = rows.time + lasts
    end[:-1] = np.minimum(end[:-1], rows.time[1:])
    return Sessions(
        clock=rows.clock,
        end=end,
        next_clock=_next_clock(rows.clock, bar_length, is_open),
        zoned=bar_length < DAY and rows.pieces[0].stamps.zoned,
        week_starts_on_sunday=bool(is_open[SUNDAY] and not is_open[SATURDAY] and shows_weekends),
    )


def _next_clock(clock: Times, bar_length: int, is_open: Bools) -> int:
    """When the bar after the last should open, by the weekdays and hours that the market keeps."""
    last = int(clock[-1])
    if bar_length >= 28 * DAY:
        return (pd.Timestamp(last) + pd.DateOffset(months=round(bar_length / (30.4 * DAY)))).value
    if bar_length > DAY:
        return last + bar_length
    following, today = last + bar_length, last - last % DAY
    recent = clock[(clock < today) & (clock >= today - _RECENT_DAYS * DAY)]
    if len(recent) and last % DAY >= (recent % DAY).max():
        following = today + DAY
    while following >= today + DAY and not is_open[weekday(np.array(following))]:
        following += DAY
    return following
