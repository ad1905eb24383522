"""Price moves that may be faults of the data or splits. Each is settled here, once, for all that reads bars.

A real jump comes with a rush of volume and a wild day. A split comes on an ordinary day, and the number of
shares traded stays changed by its ratio.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from truetune.core.arrays import Bools, Floats, Ints
from truetune.core.clock import DAY, format_time
from truetune.venues.bars.reading.adjusting import nearest_split, restate_earlier
from truetune.venues.bars.reading.cleaning import STRAY
from truetune.venues.bars.reading.rows import Rows

Answers = str | Mapping[str, str | float]  # the option `jumps`

_SPIKE = np.log(3)
_UNIT_CHANGE = np.log(4.75)
_EXTREME = np.log(1.3)
# From here on, evidence can show a split by an odd ratio, or one that the vendor missed.
_ODD_SPLIT = np.log(1.6)
_WIDEST_SLACK = 0.12  # between a step and a ratio, for the day's own move
_LONG_HOLE = 40 * DAY
_FAR_OUTSIDE = 8  # times the usual move
_MEMORY = 40  # bars that set the usual move; only earlier ones, so that later data changes no verdict
Cause = Literal["split", "unit", "real", "unknown"]

_DAYS, _FEWEST_DAYS = 30, 3  # looked at on each side
_UNITS = (100, 1000)  # pence for pounds, and the like
# Columns that a split moves by its ratio, one way or the other.
_FACTORS = ("shrout", "shares_outstanding", "adj_factor", "adjustment_factor", "cfacpr", "cfacshr")
_LAST_CLOSES = ("prev_close", "prevclose", "previous_close", "prvs_clsg_pric")


def drop_spikes(rows: Rows) -> None:
    """Drops a bar whose close leaps and is back by the next open: 490, 49000, 492."""
    close = rows["close"]
    moves = _log_ratio(close, _previous(close))
    found = np.flatnonzero(np.abs(moves[:-1]) > _SPIKE)
    if not len(found):
        return
    next_open = np.where(rows["open"][found + 1] > 0, rows["open"][found + 1], close[found + 1])
    leap = np.abs(moves[found])
    is_back = np.abs(_log_ratio(next_open, close[found - 1])) < leap / 4
    # Some vendors copy each open from the last close, faults and all.
    is_back |= (np.abs(_log_ratio(close[found + 1], close[found - 1])) < leap / 4) & (leap > np.log(STRAY))
    spikes = np.zeros(len(rows), dtype=bool)
    spikes[found] = is_back & (leap > _FAR_OUTSIDE * _usual(moves, found))
    spikes[found] &= ~(rows.is_rush(found) & (leap < np.log(STRAY)))  # a traded pump or flash crash
    # Between two spikes, the sound bar looks like one too.
    for row in np.flatnonzero(spikes):
        spikes[row] = not spikes[row - 1]
    rows.drop("spike", spikes, lambda row: f"{_times(moves[row])}: closes {_show(close[row - 1 : row + 2])}")


def settle_jumps(rows: Rows, bar_length: int, knows_splits: bool, answers: Answers) -> Bools:
    """Rescales the bars before each split, and returns the jumps that neither evidence nor `answers` settle."""
    open_, close = rows["open"], rows["close"]
    previous = _previous(close)
    steps, moves = _log_ratio(open_, previous), _log_ratio(close, previous)
    found = np.flatnonzero(np.maximum(np.abs(steps), np.abs(moves)) > _EXTREME)
    holes = rows.time[found] - rows.time[found - 1]  # over a long one, prices wander further
    usual = _usual(moves, found) * np.where(holes > _LONG_HOLE, np.sqrt(holes / bar_length), 1)
    is_extreme = np.maximum(np.abs(steps[found]), np.abs(moves[found])) > _FAR_OUTSIDE * usual
    settled: dict[int, tuple[Cause, str]] = {}
    ratios = np.ones(len(rows))
    for row, usual_move in zip(found.tolist(), usual.tolist(), strict=True):
        slack = np.clip(4 * usual_move, 0.07 if open_[row] == close[row] else 0.04, _WIDEST_SLACK)
        ratios[row], is_near = _nearest_ratio(steps[row], slack)
        is_unusual = abs(steps[row]) > _FAR_OUTSIDE * usual_move
        if _may_be_split(steps[row], ratios[row], is_near, is_unusual, knows_splits):
            settled[row] = _answer(rows, row, ratios[row], answers)
        elif (
            is_unusual
            and abs(steps[row]) > _ODD_SPLIT
            and (is_near or not knows_splits)
            and answers != "real"
        ):
            odd = cause_of(rows, row, ratios[row])
            if odd[0] == "split":
                settled[row] = odd
    for row, answer in _dated(rows, answers).items():
        if np.isfinite(steps[row]):
            ratios[row] = _nearest_ratio(steps[row], _WIDEST_SLACK)[0] if isinstance(answer, str) else answer
            settled[row] = ("real" if answer == "real" else "split"), "as set in jumps"

    def rows_with(*causes: Cause) -> Bools:
        return np.isin(np.arange(len(rows)), [row for row, (cause, _) in settled.items() if cause in causes])

    def step(row: int) -> str:
        return (
            f"{_times(steps[row])}: close {previous[row]:.6g}, then open {open_[row]:.6g}; {settled[row][1]}"
        )

    extreme = np.zeros(len(rows), bool)
    extreme[found[is_extreme]] = True
    extreme[list(settled)] = False
    rows.report("extreme", extreme, lambda row: f"closes {_show(close[row - 1 : row + 1])}")
    if not settled:
        return np.zeros(len(rows), bool)
    rescaled, suspect = rows_with("split", "unit"), rows_with("unknown") & _can_matter(rows)
    rows.report("suspect_jump", suspect, step)
    rows.report("rescaled_jump", rescaled, step)
    rows.report("real_jump", rows_with("real"), step)
    rows.questions += [_question(rows, row, step(row)) for row in np.flatnonzero(suspect).tolist()]
    if rescaled.any():
        restate_earlier(rows, np.where(rescaled, ratios, 1), np.where(rows_with("split"), ratios, 1))
    return suspect


def _nearest_ratio(step: float, slack: float) -> tuple[float, bool]:
    """The new shares for an old one, were `step` a split, and whether that is within `slack` of a usual ratio."""
    ratio = float(nearest_split(np.exp([-step]))[0])
    miss = abs(np.log(ratio) + step)
    return (ratio if miss < _WIDEST_SLACK else float(np.exp(-step))), bool(
        miss < min(slack, abs(np.log(ratio)) / 5)
    )


def _may_be_split(step: float, ratio: float, is_near: bool, is_unusual: bool, knows_splits: bool) -> bool:
    if abs(step) > _UNIT_CHANGE:
        # Shares do lose 80% overnight. Where splits are accounted for, a fall must be by a power of ten.
        is_crash = knows_splits and -np.log(50) < step < 0 and not (is_near and ratio == 10)
        return not is_crash
    is_usual_ratio = is_near and ratio not in (1 / 1.5, 1 / 2.5)  # such reverse splits hardly exist
    return is_usual_ratio and is_unusual and abs(step) > _EXTREME and not knows_splits


def _answer(rows: Rows, row: int, ratio: float, answers: Answers) -> tuple[Cause, str]:
    by_name = {} if isinstance(answers, str) else answers
    given = answers if isinstance(answers, str) else by_name.get(rows.symbol, "suspect")
    if given == "suspect":
        found = cause_of(rows, row, ratio)
        if found[0] != "unknown" or "rest" not in by_name:
            return found
        given = by_name["rest"]
    return ("real" if given == "real" else "split"), "as set in jumps"


def _dated(rows: Rows, answers: Answers) -> dict[int, str | float]:
    """The answers that name a date, by the row of that day with the largest step."""
    found = {}
    for key, answer in (
        () if isinstance(answers, str) else sorted(answers.items(), key=lambda item: len(item[0]))
    ):
        symbol, _, date = key.rpartition(" ")
        if symbol in ("", rows.symbol) and re.fullmatch(r"\d{4}-\d\d-\d\d", date):
            day = np.flatnonzero((rows.clock.view("M8[ns]").astype("M8[D]").astype(str) == date)[1:]) + 1
            if len(day):
                steps = np.abs(_log_ratio(rows["open"][day], rows["close"][day - 1]))
                found[int(day[np.nan_to_num(steps).argmax()])] = answer
    return found


def _can_matter(rows: Rows) -> Bools:
    """All rows but those after a symbol has left the universe for good."""
    members = np.flatnonzero(rows["member"] != 0)
    return np.arange(len(rows)) <= (members[-1] + 1 if len(members) else len(rows))


def _question(rows: Rows, row: int, detail: str) -> str:
    key = f"{rows.symbol} {format_time(rows.clock[row] - rows.clock[row] % DAY)}"
    return (
        f"{rows.place(row)}: the jump of {key} ({detail}) may be a split or a real move, and the result depends "
        f'on which. Say so under read, as in jumps = {{ "{key}" = "split" }} or "real"'
    )


def _previous(close: Floats) -> Floats:
    return np.concatenate(([np.nan], close[:-1]))


def _log_ratio(new: Floats, old: Floats) -> Floats:
    """NaN where there is no earlier price, and for a delisting, which is no fault."""
    return np.log(np.where(new > 0, new, np.nan) / old)


def _usual(moves: Floats, rows: Ints) -> Floats:
    """The median size of the moves before each row. Before the first bar they count as 1%."""
    if not len(rows):
        return np.empty(0)
    sizes = np.concatenate((np.full(_MEMORY, 0.01), np.nan_to_num(np.abs(moves), nan=0.01)))
    windows = np.lib.stride_tricks.sliding_window_view(sizes, _MEMORY)
    return np.concatenate(
        [np.median(windows[part], axis=1) for part in np.array_split(rows, len(rows) // 10_000 + 1)]
    )


def _times(move: float) -> str:
    return f"{np.exp(move):.3g}x" if move < np.log(999) else f"{np.exp(move):.0f}x"


def _show(prices: Floats) -> str:
    return ", ".join(f"{price:.6g}" for price in prices)


def cause_of(rows: Rows, row: int, ratio: float) -> tuple[Cause, str]:
    """The cause and the evidence. `ratio` is the new shares for an old one, if the jump at `row` is a split."""
    if column := _restating_column(rows, row, ratio):
        return "split", f"{column} is restated"
    days, size = _Days.around(rows, row), abs(np.log(ratio))
    is_wild, surge, has_moved = days.is_wild(size), days.surge, days.volume_moved_by(ratio)
    if has_moved and (surge < 1 if ratio < 1 else surge < 2 * ratio and not is_wild):
        return "split", f"volume stays {days.level:.2g} times its earlier level"
    if round(max(ratio, 1 / ratio)) in _UNITS and not is_wild and not surge > 3:
        return "unit", "a change of unit on an ordinary day"
    # A busy day may fall on a split, so it takes more where the later volume speaks for one.
    if surge >= max(3 * ratio, 1.5 / ratio, 3) * (3 if has_moved and not is_wild else 1):
        return "real", f"on {surge:.3g} times the usual volume"
    # Large reverse splits are made by failing firms, whose days are wild anyway.
    wildness_tells = is_wild and (
        ratio > 1 / 3.5 if np.isnan(surge) else surge > max(1.5 * ratio, 0.75 / ratio)
    )
    if wildness_tells or days.often_moves(size):
        return "real", "among other wild moves"
    evidence = "the file has no volume" if np.isnan(surge) else f"on {surge:.2g} times the usual volume"
    return "unknown", evidence


def _restating_column(rows: Rows, row: int, ratio: float) -> str | None:
    def is_ratio(step: float) -> bool:
        return bool(step > 0 and abs(abs(np.log(step)) - abs(np.log(ratio))) < 0.1)

    for name in rows.extras.keys() & _LAST_CLOSES:
        if is_ratio(rows.numbers(name)[row] / rows["close"][row - 1]):
            return name
    for name in sorted(rows.extras.keys() & _FACTORS):
        before, after = rows.numbers(name)[row - 1 : row + 1]
        if before > 0 and is_ratio(after / before):
            return name
    return None


@dataclass(frozen=True)
class _Days:
    """The days round a jump, in logarithms. Day `at` begins with it."""

    at: int
    ranges: Floats
    moves: Floats
    volumes: Floats  # NaN where none traded

    @classmethod
    def around(cls, rows: Rows, row: int) -> Self:
        reach = np.searchsorted(rows.time, rows.time[row] + np.array([-45, 45]) * DAY)
        near = np.arange(max(reach[0], 1), reach[1])
        firsts = np.union1d(near[rows.clock[near] // DAY != rows.clock[near - 1] // DAY], [row])
        if len(near) == len(firsts) or np.searchsorted(firsts, row) < _FEWEST_DAYS:  # go by bars
            firsts = np.arange(max(row - _DAYS, 0), min(row + _DAYS, len(rows)))
            reach[1] = firsts[-1] + 1
        span, starts = slice(firsts[0], reach[1]), firsts - firsts[0]
        closes = rows["close"][np.append(firsts[1:], reach[1]) - 1]
        highs, lows = (
            np.maximum.reduceat(rows["high"][span], starts),
            np.minimum.reduceat(rows["low"][span], starts),
        )
        volumes = np.add.reduceat(rows["volume"][span], starts)
        with np.errstate(divide="ignore", invalid="ignore"):  # a delisting's price is 0
            ranges, moves = np.log(highs / lows), np.abs(np.diff(np.log(closes), prepend=np.log(closes[0])))
        return cls(
            int(np.searchsorted(firsts, row)), ranges, moves, np.log(np.where(volumes > 0, volumes, np.nan))
        )

    def _volumes(self) -> tuple[Floats, Floats]:
        before, after = np.split(self.volumes, [self.at])
        return before[np.isfinite(before)], after[np.isfinite(after)]

    @property
    def surge(self) -> float:
        """The day's volume over the usual before it; NaN where either is unknown."""
        before = self._volumes()[0]
        return (
            float(np.exp(self.volumes[self.at] - np.median(before)))
            if len(before) >= _FEWEST_DAYS
            else np.nan
        )

    @property
    def level(self) -> float:
        """The usual volume from the jump on, over that before it."""
        before, after = self._volumes()
        return float(np.exp(np.median(after) - np.median(before)))

    def volume_moved_by(self, ratio: float) -> bool:
        """Whether the level went over half way to `ratio`, not far past it, and beyond its own noise."""
        if np.isnan(self.surge):
            return False
        before, after = self._volumes()
        spread = 1.48 * np.median(np.abs(before - np.median(before)))
        error = 1.25 * spread * np.sqrt(1 / len(before) + 1 / len(after))  # of a difference of medians
        moved, size = np.log(self.level) * np.sign(np.log(ratio)), abs(np.log(ratio))
        return bool(max(size / 2, 2.5 * error) < moved < size + np.log(3))

    def is_wild(self, size: float) -> bool:
        """Whether the day's range, or the moves of the days beside it, are in keeping with a jump of `size`."""
        at = self.at
        beside = (self.moves[max(at - 3, 0) : at], self.moves[at + 1 : at + 4])
        swing = max(each.sum() / 3 for each in beside)
        is_wide = self.ranges[at] > max(size / 5, 3 * np.median(self.ranges[:at]))
        return bool(is_wide or swing > max(size / 8, 2.5 * np.median(self.moves[:at])))

    def often_moves(self, size: float) -> bool:
        """Whether such jumps were already a habit, as where a price is a few ticks."""
        return bool(np.count_nonzero(self.moves[: self.at] > max(size / 3, 0.25)) >= 2)
