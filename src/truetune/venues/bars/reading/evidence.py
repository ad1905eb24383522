"""Whether a jump in the price was traded or is a change of basis, by what went with it.

A real jump comes with a rush of volume and a wild day. A split comes on an ordinary day, and the number of
shares traded stays changed by its ratio.
"""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.clock import DAY
from truetune.venues.bars.reading.rows import Rows

Cause = Literal["split", "unit", "real", "unknown"]

_DAYS, _FEWEST_DAYS = 30, 3  # looked at on each side
_UNITS = (100, 1000)  # pence for pounds, and the like
# Columns that a split moves by its ratio, one way or the other.
_FACTORS = ("shrout", "shares_outstanding", "adj_factor", "adjustment_factor", "cfacpr", "cfacshr")
_LAST_CLOSES = ("prev_close", "prevclose", "previous_close", "prvs_clsg_pric")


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
    return "unknown", "the file has no volume" if np.isnan(
        surge
    ) else f"on {surge:.2g} times the usual volume"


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
