"""Copies of bars with the edge taken out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from truetune.core.arrays import Bools, Floats, Ints
from truetune.core.protocols import NullModel
from truetune.venues.bars.data import BarData
from truetune.venues.bars.history import History


@dataclass(frozen=True)
class _Moves:
    """A run of bars in logarithms. `gap` leads from the last close to the open, `body` on to the close."""

    rows: slice
    gap: Floats
    body: Floats
    live: Bools  # padded bars have no move to mirror
    growth: float  # the logarithm of the mean growth of a bar

    @classmethod
    def of(cls, history: History, first: int) -> "_Moves | None":
        # The first bar has no move, and a fall to nothing has no mirror image.
        rows = slice(max(first, 1), int(np.count_nonzero(history.low > 0)))
        live = history.traded[rows]
        if np.count_nonzero(live) < 2:
            return None
        gap = np.log(history.open[rows] / history.close[rows.start - 1 : rows.stop - 1])
        body = np.log(history.close[rows] / history.open[rows])
        return cls(rows, gap, body, live, float(np.log(np.exp(gap + body)[live].mean())))


class MirroredBars(NullModel[BarData, Any]):
    def copy(self, data: BarData, seed: int, start: int, fixed_decisions: bool) -> BarData:
        histories = mirrored(data.histories, data.periods, len(data.times), start, seed)
        return replace(data, histories=histories, noisy=data.histories if fixed_decisions else None)


def mirrored(
    histories: Sequence[History], periods: Sequence[Ints], length: int, start: int, seed: int
) -> tuple[History, ...]:
    """Copies in which each bar from period `start` on is, at random, turned upside down around the drift.

    All symbols turn together, which keeps their co-movement. Each bar keeps its size, and so volatility
    keeps its clusters. Each symbol ends at its true price. Volume and extra columns stay as they are.
    """
    moves = [
        _Moves.of(history, int(np.searchsorted(own, start)))
        for history, own in zip(histories, periods, strict=True)
    ]
    surprise, symbols = np.zeros(length), np.zeros(length)
    for move, own in zip(moves, periods, strict=True):
        if move is not None:
            surprise[own[move.rows]] += (move.gap + move.body - move.growth) * move.live
            symbols[own[move.rows]] += move.live
    # A rise of x in logarithms pays more than a fall of x costs. Even odds would so make volatile spells
    # profitable to hold; odds of 1 to e^x for the rise make every bar a fair bet beyond the drift.
    turn_chance = 1 / (1 + np.exp(-surprise / np.maximum(symbols, 1)))
    turned = np.random.default_rng(seed).random(length) < turn_chance
    return tuple(
        history if move is None else _mirror(history, move, turned[own[move.rows]] & move.live)
        for history, move, own in zip(histories, moves, periods, strict=True)
    )


def _mirror(history: History, move: _Moves, turned: Bools) -> History:
    rows, has_bodies = move.rows, bool(move.body.any())
    gap_drift = move.gap[move.live].mean() if has_bodies else move.growth
    gap = np.where(turned, 2 * gap_drift - move.gap, move.gap)
    body = np.where(turned, 2 * (move.growth - gap_drift) - move.body, move.body)
    shortfall = (move.gap + move.body - gap - body).sum() / np.count_nonzero(move.live)
    (body if has_bodies else gap)[move.live] += shortfall

    open_, high, low, close = (np.array(getattr(history, name)) for name in ("open", "high", "low", "close"))
    upper = high[rows] / np.maximum(open_[rows], close[rows])
    lower = np.minimum(open_[rows], close[rows]) / low[rows]
    close[rows] = close[rows.start - 1] * np.exp(np.cumsum(gap + body))
    open_[rows] = close[rows] * np.exp(-body)
    high[rows] = np.maximum(open_[rows], close[rows]) * np.where(turned, lower, upper)
    low[rows] = np.minimum(open_[rows], close[rows]) / np.where(turned, upper, lower)
    return replace(history, open=open_, high=high, low=low, close=close)
