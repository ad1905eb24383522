"""What the stamps of a data set mean: which date a daily bar belongs to, and which end of a bar they mark."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from truetune.core.arrays import Bools, Times
from truetune.core.clock import (
    DAY,
    FRIDAY,
    HOUR,
    MINUTE,
    MONDAY,
    SATURDAY,
    SECOND,
    SUNDAY,
    format_duration,
    weekday,
)
from truetune.core.errors import DataError
from truetune.venues.bars.reading.calendar import SHORTEST_BREAK, positive_steps, typical_step
from truetune.venues.bars.reading.options import ReadOptions
from truetune.venues.bars.reading.sources import Piece

_END_NAMES = ("closetime", "endtime", "timeclose", "timeend", "end", "timeperiodend")
_ENOUGH_VOTES = 4

Votes = tuple[int, int]  # for and against


def bar_times(pieces: Sequence[Piece], options: ReadOptions, last: int) -> tuple[list[Times], list[str]]:
    """Each piece's times, and the conventions found, in words. Rows after `last` have no say.

    Daily and slower bars get their local dates. Faster ones get their opening times, in UTC if that is known.
    """
    seen = [piece.stamps.local - piece.stamps.local % DAY <= last for piece in pieces]
    steps = [positive_steps(piece.stamps.utc[own]) for piece, own in zip(pieces, seen, strict=True)]
    _refuse_mixed_lengths(pieces, steps)
    pooled = np.concatenate(steps)
    if 2 * np.count_nonzero(pooled >= 20 * HOUR) >= len(pooled):
        return _dates(pieces, seen, int(np.median(pooled)) if len(pooled) else DAY, options)
    by_zone = {piece.stamps.zoned: piece for piece in pieces}
    if len(by_zone) > 1:
        zoned, unzoned = (by_zone[key].layout.table.place(int(by_zone[key].rows[0])) for key in (True, False))
        raise DataError(
            f"{zoned} has a time zone and {unzoned} has none; set timezone to the zone of the latter"
        )
    return _openings(pieces, seen, options)


def _refuse_mixed_lengths(pieces: Sequence[Piece], steps: Sequence[Times]) -> None:
    # The shortest steps, not the usual ones: a quiet symbol skips many bars.
    sized = [(piece, own) for piece, own in zip(pieces, steps, strict=True) if len(own) >= 10]
    if len({id(piece.layout.table) for piece, _ in sized}) > 1:
        lengths = {int(np.partition(own, len(own) // 50)[len(own) // 50]): piece for piece, own in sized}
        if max(lengths) > 3.5 * min(lengths):
            short, long = (
                f"{lengths[n].layout.table.source} has bars of {format_duration(n)}"
                for n in (min(lengths), max(lengths))
            )
            raise DataError(f"{short}, but {long}; give files of one bar length")


def _elect(pieces: Sequence[Piece], votes: Sequence[Votes], kinds: Sequence[Hashable]) -> list[bool | None]:
    """Each piece's answer: its symbol's own where that is plain, else that of the symbols of its kind.

    So one odd session or a short history sets no symbol apart. None where nothing tells.
    """
    own: dict[Hashable, list[int]] = defaultdict(lambda: [0, 0])
    for piece, (yes, no), kind in zip(pieces, votes, kinds, strict=True):
        own[piece.symbol, kind][0] += yes
        own[piece.symbol, kind][1] += no
    keys = [(piece.symbol, kind) for piece, kind in zip(pieces, kinds, strict=True)]
    plain = {key: _majority(*own[key]) if max(own[key]) >= _ENOUGH_VOTES else None for key in keys}
    pooled: dict[Hashable, list[int]] = defaultdict(lambda: [0, 0])
    for key in plain:
        if (answer := _majority(*own[key])) is not None:
            pooled[key[1]][not answer] += max(own[key])
    return [_majority(*pooled[key[1]]) if plain[key] is None else plain[key] for key in keys]


def _majority(yes: int, no: int) -> bool | None:
    return True if yes > 3 * no else False if no > 3 * yes else None


def _dates(
    pieces: Sequence[Piece], seen: Sequence[Bools], step: int, options: ReadOptions
) -> tuple[list[Times], list[str]]:
    days = [piece.stamps.local - piece.stamps.local % DAY for piece in pieces]
    if step > 8 * DAY:  # the weekdays of longer bars tell nothing
        return days, []
    late = [_is_late(piece) for piece in pieces]
    clocks = _usual_clocks([piece.stamps.local[own] for piece, own in zip(pieces, late, strict=True)])

    def count(rows: Sequence[Bools], yes: int, *no: int) -> list[Votes]:
        weekdays = (weekday(day[own & known]) for day, own, known in zip(days, rows, seen, strict=True))
        return [(int(np.sum(each == yes)), int(np.isin(each, no).sum())) for each in weekdays]

    # Midnight in Asia, and the open of a currency's day, fall on the evening before: Sunday's, never Friday's.
    forward = _elect(pieces, count(late, SUNDAY, FRIDAY), clocks)
    if options.timezone is None and len(set(clocks)) > 1:
        _refuse_undated(pieces, forward, clocks)
    # A day that is stamped with the midnight that ends it falls on Saturday, never on Sunday or Monday.
    ends = count([~own for own in late], SATURDAY, SUNDAY, MONDAY)
    ends = [(yes if yes >= _ENOUGH_VOTES and step < 2 * DAY else 0, no) for yes, no in ends]
    back = _elect(pieces, ends, [_header(piece) for piece in pieces])
    dates = [
        day + np.where(own, DAY if is_forward else 0, -DAY if is_back else 0)
        for day, own, is_forward, is_back in zip(days, late, forward, back, strict=True)
    ]
    words = _counted(pieces, forward, "evening stamps belong to the next day")
    return dates, words + _counted(pieces, back, "stamps from Tuesday to Saturday belong to the day before")


def _is_late(piece: Piece) -> Bools:
    """The stamps that may stand for the next day. In UTC, New Zealand's days begin at 11:00."""
    stamps = piece.stamps
    is_local = (stamps.local != stamps.utc).any()
    is_round = stamps.local % (15 * MINUTE) == 0  # any other is the time of a quote
    return np.asarray(is_round & (stamps.local % DAY >= (17 if is_local else 11) * HOUR))


def _usual_clocks(times: Sequence[Times]) -> list[int]:
    """The time of day that each is stamped at, or 0. The summer's and the winter's of one market count as one."""
    usual, alike = [0] * len(times), dict[int, int]()
    for number in sorted(range(len(times)), key=lambda each: -len(times[each])):
        clocks, counts = np.unique(times[number] % DAY, return_counts=True)
        if len(clocks):
            commonest = int(clocks[counts.argmax()])
            usual[number] = alike.setdefault(commonest, commonest)
            alike = dict.fromkeys(clocks[counts >= _ENOUGH_VOTES].tolist(), usual[number]) | alike
    return usual


def _refuse_undated(pieces: Sequence[Piece], forward: Sequence[bool | None], clocks: Sequence[int]) -> None:
    """Weekdays cannot date a market that never closes, and beside other symbols a day's error is foresight."""
    for piece, answer, clock in zip(pieces, forward, clocks, strict=True):
        if answer is None and 0 < clock < 23 * HOUR and (weekday(piece.stamps.local) == SUNDAY).any():
            raise DataError(
                f"{piece.layout.table.place(int(piece.rows[0]))}: {piece.stamps.isoformat(0)} could open the next "
                "day or close its own, and other symbols are stamped otherwise; set timezone to the zone whose "
                'dates these are, such as "Asia/Hong_Kong" or "UTC"'
            )


def _openings(
    pieces: Sequence[Piece], seen: Sequence[Bools], options: ReadOptions
) -> tuple[list[Times], list[str]]:
    length = typical_step([piece.stamps.utc[own] for piece, own in zip(pieces, seen, strict=True)])
    if options.stamps:
        at_end = [options.stamps == "close"] * len(pieces)
    else:
        votes = [_end_votes(piece.stamps.local[own], length) for piece, own in zip(pieces, seen, strict=True)]
        found = _elect(pieces, votes, [_header(piece) for piece in pieces])
        at_end = [
            bool(answer) or piece.layout.vendor.stamped_at_end or piece.layout.roles["time"].key in _END_NAMES
            for piece, answer in zip(pieces, found, strict=True)
        ]
    times = [
        _opened(piece.stamps.utc, length) if ends else piece.stamps.utc
        for piece, ends in zip(pieces, at_end, strict=True)
    ]
    return times, _counted(pieces, at_end, "stamps mark each bar's end, and were moved to its open")


def _end_votes(local: Times, length: int) -> Votes:
    """Sessions open and close at round times: 09:35 to 16:00 are bars' ends, and 09:30 to 15:55 their opens."""
    breaks = np.flatnonzero(np.diff(local) >= length + SHORTEST_BREAK)
    if not len(local) or length >= 30 * MINUTE:
        # Longer bars show only by a session's short last one: 14:30, 15:30, 16:00.
        lasts = breaks[breaks > 0]
        short = int(np.sum(local[lasts] - local[lasts - 1] < length))
        return short, len(lasts) - short
    firsts, lasts = local[np.append(0, breaks + 1)], local[np.append(breaks, -1)]
    round_time = (15 if length < 15 * MINUTE else 30) * MINUTE
    ends = int(np.sum((firsts % round_time == length) & (lasts % round_time == 0)))
    opens = int(np.sum((firsts % round_time == 0) & ((lasts + length) % round_time == 0)))
    # A quiet symbol's sessions start at any time, and now and then fit by chance.
    return (ends if ends > 1 and 2 * ends > len(firsts) else 0), opens


def _opened(ends: Times, length: int) -> Times:
    ends = ends + -ends % SECOND  # some write the last millisecond
    distinct, rows = np.unique(ends, return_inverse=True)
    return np.asarray(np.maximum(distinct - length, np.append(distinct[0] - length, distinct[:-1]))[rows])


def _header(piece: Piece) -> Hashable:
    return tuple(column.key for column in piece.layout.table.columns)


def _counted(pieces: Sequence[Piece], answers: Sequence[bool | None], words: str) -> list[str]:
    count = len({piece.symbol for piece, answer in zip(pieces, answers, strict=True) if answer})
    every = len({piece.symbol for piece in pieces})
    return [words if count == every else f"{words} ({count} of {every} symbols)"] if count else []
