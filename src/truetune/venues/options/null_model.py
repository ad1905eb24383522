"""Copies of the data in which the index is the fair price of variance, and no move can be foreseen.

Mirroring each move, as for bars, would keep its size, and the size is what options are bets on. So days are
redrawn instead. Each brings its move, in units of its volatility, and the index's own surprise on that day; the
fat tails, and the jump of the index on a fall, come along. The moves are then brought to the size that the
index promises. Whatever a strategy gains from the assumed smile, or from the index returning to its mean,
it gains on the copies too.

A seller's sample may simply have missed the crash that the premium pays for. So variance that the index
charged and the data never showed comes back as rare crashes, up to the share that the smile puts in its
wings; only the rest makes ordinary days larger. Real quotes have their own copies, in `chains.null_model`.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from truetune.core.arrays import Floats, Ints
from truetune.core.clock import DAY, YEAR
from truetune.core.jit import kernel
from truetune.core.protocols import NullModel
from truetune.venues.bars.history import History
from truetune.venues.options.chains.null_model import QuotedDays
from truetune.venues.options.data import OptionData
from truetune.venues.options.redrawing import CRASH, FEWEST_DAYS, Draws, day_moves, with_moves
from truetune.venues.options.surface import INDEX_YEARS, Smile
from truetune.venues.options.volatility import IV

_LAGS = 5
_LONGEST_BREAK = 5 * DAY  # longer ones are holes in the data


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
        if len(level) < FEWEST_DAYS:
            return None
        past = np.lib.stride_tricks.sliding_window_view(level, _LAGS + 1)
        sound = history.traded & (history.low > 0)
        rows = _LAGS + np.flatnonzero(np.isfinite(past.sum(axis=1)) & sound[_LAGS:])
        if len(rows) < FEWEST_DAYS:
            return None
        lagged = np.column_stack([np.ones(len(rows)), past[rows - _LAGS, -2::-1]])
        memory = np.linalg.lstsq(lagged, level[rows])[0]
        surprises = level[rows] - lagged @ memory
        # Counted, since 252 a year on a calendar without holidays would make the copies wilder than the index.
        bar_years = float(np.minimum(np.diff(history.time)[rows - 1], _LONGEST_BREAK).mean()) / YEAR
        size = _Size.fitted(level[rows - 1], bar_years)
        moves = day_moves(history, rows, size.of(level[rows - 1]))
        variance = max(float(moves[-1].var()), 1e-12)
        unseen = min(max(1 - variance, 0.0), 1 - smile.at_the_money**2)
        response = float(moves[-1] @ surprises) / len(rows) / variance
        moves *= ((1 - unseen) / variance) ** 0.5
        return cls(
            rows, moves, surprises, memory, size, unseen / CRASH**2, min(max(-CRASH * response, 0.0), 1.0)
        )

    def redrawn(self, history: History, periods: Ints, draws: Draws) -> History:
        """With new prices and a new index."""
        rows, picks, crashed = draws.of(history, periods, self.rows, self.crash_chance)
        if not len(picks):
            return history
        level = np.log(history.extras[IV])
        bounds = np.nanmin(level), np.nanmax(level) + self.crash_surprise
        level[: rows.start] = np.where(np.isnan(level[: rows.start]), np.nanmean(level), level[: rows.start])
        _remember(
            level, rows.start, self.surprises[picks] + self.crash_surprise * crashed, self.memory, *bounds
        )
        moves = (self.moves[:, picks] - CRASH * crashed) * self.size.of(level[rows.start - 1 : rows.stop - 1])
        iv = np.array(history.extras[IV])
        iv[rows] = np.where(np.isnan(iv[rows]), np.nan, np.exp(level[rows]))
        return replace(with_moves(history, rows, moves), extras={**history.extras, IV: iv})


class FairOptions(NullModel[OptionData, Any]):
    def copy(self, data: OptionData, seed: int, start: int, fixed_decisions: bool) -> OptionData:
        """Even fixed decisions see the copy's index: what a rule gains by its returning to its mean is no edge."""
        draws, copies = Draws(data.times, start, seed), []
        for symbol, (history, own) in enumerate(zip(data.histories, data.periods, strict=True)):
            days = data.cache.get(("days", symbol), _days_of, data, symbol)
            copies.append(days.redrawn(history, own, draws) if days else history)
        pairs = zip(data.histories, copies, strict=True)
        shown = (replace(real, extras={**real.extras, IV: copy.extras[IV]}) for real, copy in pairs)
        return replace(
            data, histories=tuple(copies), noisy=tuple(shown) if fixed_decisions else None, original=data
        )


def _days_of(data: OptionData, symbol: int) -> _DrawnDays | QuotedDays | None:
    if data.chains:
        return QuotedDays.of(data.histories[symbol], data.chains[symbol], data.week(symbol))
    return _DrawnDays.of(data.histories[symbol], data.smiles[symbol])


@kernel
def _remember(level: Floats, first: int, surprises: Floats, memory: Floats, low: float, high: float) -> None:
    for day in range(len(surprises)):
        value = memory[0] + surprises[day]
        for lag in range(1, len(memory)):
            value += memory[lag] * level[first + day - lag]
        level[first + day] = min(max(value, low), high)
