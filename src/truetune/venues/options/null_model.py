"""Copies of the data in which the index is the fair price of variance, and no move can be foreseen.

Mirroring each move, as for bars, would keep its size, and the size is what options are bets on. So days are
redrawn instead. Each brings its move, in units of its volatility, and the index's own surprise on that day; the
fat tails, and the jump of the index on a fall, come along. The moves are then brought to the size that the
index promises. Whatever a strategy gains from the assumed smile, or from the index returning to its mean,
it gains on the copies too.

A seller's sample may simply have missed the crash that the premium pays for. So variance that the index
charged and the data never showed comes back as rare crashes, up to the share that the smile puts in its
wings; only the rest makes ordinary days larger.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from truetune.core.arrays import Floats, Ints
from truetune.core.clock import DAY, YEAR
from truetune.core.jit import kernel
from truetune.core.protocols import NullModel
from truetune.venues.bars.data import BarData
from truetune.venues.bars.history import History
from truetune.venues.options.data import OptionData
from truetune.venues.options.surface import INDEX_YEARS, Smile
from truetune.venues.options.volatility import IV

CRASH = 20.0  # daily standard deviations: a fall of 25% with the index at 20
_LAGS = 5
_LONGEST_BREAK = 5 * DAY  # longer ones are holes in the data
_FEWEST_DAYS = 4 * _LAGS
_PRICES = ("open", "high", "low", "close")


class _Size(NamedTuple):
    """Tomorrow's volatility, given the index. The index averages a month in which volatility returns to its
    mean, so tomorrow's lies further from that mean than the index does.
    """

    scale: float
    power: float

    @classmethod
    def fitted(cls, level: Floats, bar_years: float) -> "_Size":
        away, month = level - level.mean(), min(round(INDEX_YEARS / bar_years), len(level))
        if away.std() < 1e-9:
            return cls(bar_years**0.5, 1.0)
        lasting = np.mean([away[lag:] @ away[: len(away) - lag] for lag in range(month)]) / (away @ away)
        power = 1 / max(float(lasting), 0.5)  # a noisy index must not blow up
        return cls(float(bar_years * np.exp(2 * level).sum() / np.exp(2 * power * level).sum()) ** 0.5, power)

    def of(self, level: Floats) -> Floats:
        return self.scale * np.exp(self.power * level)


@dataclass(frozen=True)
class _DrawnDays:
    """One symbol's days to draw from."""

    rows: Ints
    moves: Floats  # the four prices' distances from the last close, in the day's standard deviations
    surprises: Floats  # of the logarithm of the index
    memory: Floats  # that logarithm's constant, and its weights on its last values
    size: _Size
    crash_chance: float
    crash_surprise: float

    @classmethod
    def of(cls, history: History, smile: Smile) -> "_DrawnDays | None":
        level = np.log(history.extras[IV])
        if len(level) < _FEWEST_DAYS:
            return None
        past = np.lib.stride_tricks.sliding_window_view(level, _LAGS + 1)
        sound = history.traded & (history.low > 0)
        rows = _LAGS + np.flatnonzero(np.isfinite(past.sum(axis=1)) & sound[_LAGS:])
        if len(rows) < _FEWEST_DAYS:
            return None
        lagged = np.column_stack([np.ones(len(rows)), past[rows - _LAGS, -2::-1]])
        memory = np.linalg.lstsq(lagged, level[rows])[0]
        surprises = level[rows] - lagged @ memory
        prices = np.array([getattr(history, name)[rows] for name in _PRICES])
        # Counted, since 252 a year on a calendar without holidays would make the copies wilder than the index.
        bar_years = float(np.minimum(np.diff(history.time)[rows - 1], _LONGEST_BREAK).mean()) / YEAR
        size = _Size.fitted(level[rows - 1], bar_years)
        moves = (prices / history.close[rows - 1] - 1) / size.of(level[rows - 1])
        moves -= moves[-1].mean()
        variance = max(float(moves[-1].var()), 1e-12)
        unseen = min(max(1 - variance, 0.0), 1 - smile.at_the_money**2)
        response = float(moves[-1] @ surprises) / len(rows) / variance
        moves *= ((1 - unseen) / variance) ** 0.5
        return cls(
            rows, moves, surprises, memory, size, unseen / CRASH**2, min(max(-CRASH * response, 0.0), 1.0)
        )


class FairOptions(NullModel[OptionData, Any]):
    def copy(self, data: OptionData, seed: int, start: int, fixed_decisions: bool) -> OptionData:
        """Even fixed decisions see the copy's index: what a rule gains by its returning to its mean is no edge."""
        copies = fairly_priced(data, data.smiles, start, seed)
        pairs = zip(data.histories, copies, strict=True)
        shown = (replace(real, extras={**real.extras, IV: copy.extras[IV]}) for real, copy in pairs)
        return replace(data, histories=copies, noisy=tuple(shown) if fixed_decisions else None)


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
        days = data.cache.get(("days", history.symbol), _DrawnDays.of, history, smile)
        first = max(int(np.searchsorted(own, start)), int(days.rows[0])) if days else len(own)
        rows = slice(first, int(np.count_nonzero(history.low > 0)))
        if days and len(periods := own[rows]):
            picks = np.minimum(np.searchsorted(own[days.rows], drawn[periods]), len(days.rows) - 1)
            picks = np.where(
                own[days.rows[picks]] == drawn[periods], picks, otherwise[periods] * len(days.rows)
            )
            crashed = (crashes[periods] < days.crash_chance) - days.crash_chance
            history = _redrawn(history, rows, days, picks.astype(np.int64), crashed)
        copies.append(history)
    return tuple(copies)


def _redrawn(history: History, rows: slice, days: _DrawnDays, picks: Ints, crashed: Floats) -> History:
    level, before = np.log(history.extras[IV]), slice(rows.start - 1, rows.stop - 1)
    bounds = np.nanmin(level), np.nanmax(level) + days.crash_surprise
    level[: rows.start] = np.where(np.isnan(level[: rows.start]), np.nanmean(level), level[: rows.start])
    _remember(level, rows.start, days.surprises[picks] + days.crash_surprise * crashed, days.memory, *bounds)
    moves = (days.moves[:, picks] - CRASH * crashed) * days.size.of(level[before])
    # The data's drift is a noisy estimate already. With noise of their own on top, copies would trend more
    # than the data did, and sellers would do worse on them.
    drift = np.mean(history.close[rows] / history.close[before] - 1 - moves[-1])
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
