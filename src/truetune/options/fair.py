"""Copies of the data in which the index is the fair price of variance, and no move can be foreseen.

Mirroring each move, as for bars, would keep its size, and the size is what options are bets on. So days are
redrawn instead. Each brings its move, in units of the index, and the index's own surprise on that day; the
fat tails, and the jump of the index on a fall, come along. The moves are then brought to the size that the
index promises. Whatever a strategy gains from the assumed smile, or from the index returning to its mean,
it gains on the copies too.

A seller's sample may simply have missed the crash that the premium pays for. So variance that the index
charged and the data never showed comes back as rare crashes, up to the share that the smile puts in its
wings; only the rest makes ordinary days larger.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from truetune.bars.data import BarData
from truetune.bars.history import History
from truetune.core.arrays import Floats, Ints
from truetune.core.clock import DAY
from truetune.core.jit import kernel
from truetune.options.surface import Smile
from truetune.options.volatility import IV

CRASH = 15.0  # daily standard deviations: a fall of 19% with the index at 20
_LAGS = 5
_FEWEST_DAYS = 4 * _LAGS
_PRICES = ("open", "high", "low", "close")


@dataclass(frozen=True)
class _Days:
    """One symbol's days to draw from."""

    rows: Ints
    moves: Floats  # the four prices' distances from the last close, in the index's daily moves
    surprises: Floats  # of the logarithm of the index
    memory: Floats  # that logarithm's constant, and its weights on its last values
    crash_chance: float
    crash_surprise: float

    @classmethod
    def of(cls, history: History, smile: Smile, periods_per_year: float) -> "_Days | None":
        level = np.log(history.extras[IV])
        if len(level) < _FEWEST_DAYS:
            return None
        past = np.lib.stride_tricks.sliding_window_view(level, _LAGS + 1)
        sound = history.traded & ~history.suspect & (history.low > 0)
        rows = _LAGS + np.flatnonzero(np.isfinite(past.sum(axis=1)) & sound[_LAGS:])
        if len(rows) < _FEWEST_DAYS:
            return None
        lagged = np.column_stack([np.ones(len(rows)), past[rows - _LAGS, -2::-1]])
        memory = np.linalg.lstsq(lagged, level[rows])[0]
        surprises = level[rows] - lagged @ memory
        prices = np.array([getattr(history, name)[rows] for name in _PRICES])
        moves = (prices / history.close[rows - 1] - 1) / np.exp(level[rows - 1]) * periods_per_year**0.5
        moves -= moves[-1].mean()
        variance = max(float(moves[-1].var()), 1e-12)
        unseen = min(max(1 - variance, 0.0), 1 - smile.at_the_money**2)
        response = float(moves[-1] @ surprises) / len(rows) / variance
        moves *= ((1 - unseen) / variance) ** 0.5
        return cls(rows, moves, surprises, memory, unseen / CRASH**2, min(max(-CRASH * response, 0.0), 1.0))


def fairly_priced(data: BarData, smiles: Sequence[Smile], start: int, seed: int) -> tuple[History, ...]:
    """New prices and a new index from period `start` on. All symbols draw the same days where they can."""
    random, count = np.random.default_rng(seed), len(data.times)
    weekdays, drawn = data.times // DAY % 7, np.empty(count, np.int64)
    for weekday in range(7):  # weekends show in both the moves and the index
        alike = np.flatnonzero(weekdays == weekday)
        drawn[alike] = random.choice(alike, len(alike))
    otherwise, crashes = random.random((2, count))
    copies = []
    for history, own, smile in zip(data.histories, data.periods, smiles, strict=True):
        days = data.cache.get(("days", history.symbol), _Days.of, history, smile, data.periods_per_year)
        first = max(int(np.searchsorted(own, start)), int(days.rows[0])) if days else len(own)
        rows = slice(first, int(np.count_nonzero(history.low > 0)))
        if days and len(periods := own[rows]):
            picks = np.minimum(np.searchsorted(own[days.rows], drawn[periods]), len(days.rows) - 1)
            picks = np.where(
                own[days.rows[picks]] == drawn[periods], picks, otherwise[periods] * len(days.rows)
            )
            crashed = (crashes[periods] < days.crash_chance) - days.crash_chance
            history = _redrawn(history, rows, days, picks.astype(np.int64), crashed, data.periods_per_year)
        copies.append(history)
    return tuple(copies)


def _redrawn(
    history: History, rows: slice, days: _Days, picks: Ints, crashed: Floats, year: float
) -> History:
    level, before = np.log(history.extras[IV]), slice(rows.start - 1, rows.stop - 1)
    bounds = np.nanmin(level), np.nanmax(level) + days.crash_surprise
    level[: rows.start] = np.where(np.isnan(level[: rows.start]), np.nanmean(level), level[: rows.start])
    _remember(level, rows.start, days.surprises[picks] + days.crash_surprise * crashed, days.memory, *bounds)
    drift = np.mean(history.close[rows] / history.close[before] - 1)
    moves = (days.moves[:, picks] - CRASH * crashed) * np.exp(level[before]) / year**0.5
    growth = np.maximum(1 + drift + moves, 0.05)
    last_close = history.close[before.start] * np.cumprod(np.append(1.0, growth[-1, :-1]))
    prices = {name: np.array(getattr(history, name)) for name in _PRICES}
    for column, ratio in zip(prices.values(), growth, strict=True):
        column[rows] = last_close * ratio
    iv = np.array(history.extras[IV])
    iv[rows] = np.where(np.isnan(iv[rows]), np.nan, np.exp(level[rows]))
    return replace(history, **prices, extras={**history.extras, IV: iv})  # type: ignore[arg-type]


@kernel
def _remember(level: Floats, first: int, surprises: Floats, memory: Floats, low: float, high: float) -> None:
    for day in range(len(surprises)):
        value = memory[0] + surprises[day]
        for lag in range(1, len(memory)):
            value += memory[lag] * level[first + day - lag]
        level[first + day] = min(max(value, low), high)
