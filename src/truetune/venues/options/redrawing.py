"""Redrawing the days of a history, for copies with modelled prices and with real quotes alike."""

from dataclasses import replace

import numpy as np

from truetune.core.arrays import Floats, Ints, Times
from truetune.core.clock import DAY
from truetune.venues.bars.history import History

CRASH = 20.0  # daily standard deviations: a fall of 25% with the index at 20
FEWEST_DAYS = 20
_PRICES = ("open", "high", "low", "close")


class Draws:
    """One copy's luck from period `start` on. All symbols draw the same days where they can."""

    def __init__(self, times: Times, start: int, seed: int) -> None:
        random, weekdays = np.random.default_rng(seed), times // DAY % 7
        self.start, self.drawn = start, np.empty(len(times), np.int64)
        for weekday in range(7):  # weekends show in both the moves and the index
            alike = np.flatnonzero(weekdays == weekday)
            self.drawn[alike] = random.choice(alike, len(alike))
        self.otherwise, self.crashes = random.random((2, len(times)))

    def of(self, history: History, own: Ints, pool: Ints, crash_chance: float) -> tuple[slice, Ints, Floats]:
        """The rows to redraw, the place in `pool` that each draws, and its crash less the one expected.

        `own` are the history's periods, and `pool` those of its rows that can be drawn.
        """
        first = max(int(np.searchsorted(own, self.start)), int(pool[0]))
        rows = slice(first, int(np.count_nonzero(history.low > 0)))
        periods = own[rows]
        picks = np.minimum(np.searchsorted(own[pool], self.drawn[periods]), len(pool) - 1)
        picks = np.where(own[pool[picks]] == self.drawn[periods], picks, self.otherwise[periods] * len(pool))
        return rows, picks.astype(np.int64), (self.crashes[periods] < crash_chance) - crash_chance


def day_moves(history: History, rows: Ints, size: Floats) -> Floats:
    """The four prices' distances from the last close, in units of `size` and without their drift."""
    moves = (
        np.array([getattr(history, name)[rows] for name in _PRICES]) / history.close[rows - 1] - 1
    ) / size
    return np.asarray(moves - moves[-1].mean())


def with_moves(history: History, rows: slice, moves: Floats) -> History:
    """The history with these distances from the last close on `rows`, and its own mean return."""
    before = slice(rows.start - 1, rows.stop - 1)
    # The data's drift is a noisy estimate already. With noise of their own on top, copies would trend more
    # than the data did, and sellers would do worse on them.
    drift = np.mean(history.close[rows] / history.close[before] - 1 - moves[-1])
    growth = np.maximum(1 + drift + moves, 0.05)
    last_close = history.close[before.start] * np.cumprod(np.append(1.0, growth[-1, :-1]))
    prices = {name: np.array(getattr(history, name)) for name in _PRICES}
    for column, ratio in zip(prices.values(), growth, strict=True):
        column[rows] = last_close * ratio
    return replace(history, **prices)  # type: ignore[arg-type]
