"""Copies of bars with the edge taken out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from truetune.core.arrays import Bools, Floats, Ints
from truetune.core.jit import kernel
from truetune.core.protocols import NullModel
from truetune.venues.bars.data import BarData
from truetune.venues.bars.history import History


@dataclass(frozen=True)
class _Moves:
    """What all copies of a symbol share. A gap leads from the last close to the open, a body on to the close."""

    rows: slice
    surprises: Floats  # the logarithm of each bar's growth, less that of the mean growth; 0 on a padded bar
    live: int  # the bars that are not padded, and so have a move to mirror
    gap_drift: float  # the logarithms that gaps and bodies are turned around
    body_drift: float
    has_bodies: bool

    @classmethod
    def of(cls, history: History, first: int, even_drift: bool) -> "_Moves | None":
        if history.points is not None:
            return None
        # The first bar has no move, and a fall to nothing has no mirror image.
        rows = slice(max(first, 1), int(np.count_nonzero(history.low > 0)))
        live = history.traded[rows]
        if np.count_nonzero(live) < 2:
            return None
        before, opens, closes = (
            history.close[rows.start - 1 : rows.stop - 1],
            history.open[rows],
            history.close[rows],
        )
        growth, has_bodies = float(np.log((closes / before)[live].mean())), bool((closes != opens).any())
        gaps, bodies = np.log(opens / before)[live], np.log(closes / opens)[live]
        gap_drift = _drift_of_gaps(gaps, bodies, growth, even_drift)
        surprises = (np.log(closes / before) - growth) * live
        return cls(rows, surprises, int(np.count_nonzero(live)), gap_drift, growth - gap_drift, has_bodies)


def _drift_of_gaps(gaps: Floats, bodies: Floats, growth: float, even_drift: bool) -> float:
    if not bodies.any():
        return growth
    return growth * float(gaps @ gaps / (gaps @ gaps + bodies @ bodies)) if even_drift else float(gaps.mean())


@dataclass(frozen=True)
class MirroredBars(NullModel[BarData, Any]):
    """With `even_drift`, nights earn the drift in proportion to their risk, so that holding only them is tested."""

    even_drift: bool = False

    def copy(self, data: BarData, seed: int, start: int, fixed_decisions: bool) -> BarData:
        return data.with_prices(
            mirrored(data, start, seed, self.even_drift), data.histories if fixed_decisions else None
        )


def mirrored(data: BarData, start: int, seed: int, even_drift: bool = False) -> tuple[History, ...]:
    """Copies in which each bar from period `start` on is, at random, turned upside down around the drift.

    All symbols turn together, which keeps their co-movement. Each bar keeps its size, and so volatility
    keeps its clusters. Each symbol ends at its true price. Volume and extra columns stay as they are.
    """
    moves, turn_chance = data.cache.get(
        ("moves to mirror", start, even_drift), _moves_and_odds, data, start, even_drift
    )
    turned = np.random.default_rng(seed).random(len(turn_chance)) < turn_chance
    copies = []
    for history, move, own in zip(data.histories, moves, data.periods, strict=True):
        if history.points is not None:
            copies.append(_mirror_in_points(history, int(own.searchsorted(start)), turned[own], even_drift))
        else:
            copies.append(history if move is None else _mirror(history, move, own, turned))
    return tuple(copies)


def _moves_and_odds(data: BarData, start: int, even_drift: bool) -> tuple[list[_Moves | None], Floats]:
    """Each symbol's moves, and the chance that each period is turned."""
    moves, surprise, symbols = [], np.zeros(len(data.times)), np.zeros(len(data.times))
    for history, own in zip(data.histories, data.periods, strict=True):
        moves.append(move := _Moves.of(history, int(np.searchsorted(own, start)), even_drift))
        if move is not None:
            surprise[own[move.rows]] += move.surprises
            symbols[own[move.rows]] += history.traded[move.rows]
    # A rise of x in logarithms pays more than a fall of x costs. Even odds would so make volatile spells
    # profitable to hold; odds of 1 to e^x for the rise make every bar a fair bet beyond the drift.
    return moves, 1 / (1 + np.exp(-surprise / np.maximum(symbols, 1)))


def _mirror_in_points(history: History, first: int, turned: Bools, even_drift: bool) -> History:
    """A future's moves keep their points, and a unit keeps the value that it had on the real prices."""
    assert history.points is not None
    first = max(first, 1)
    open_, high, low, close = (getattr(history, name)[first:] for name in ("open", "high", "low", "close"))
    before, value = history.close[first - 1 : -1], history.value_at(history.close)[first - 1 : -1]
    live = history.traded[first:] & (value > 0)
    if np.count_nonzero(live) < 2:
        return history
    gap, body, turned = open_ - before, close - open_, turned[first:] & live
    growth = float(((gap + body)[live] / value[live]).mean())
    gap_drift = _drift_of_gaps(gap[live] / value[live], body[live] / value[live], growth, even_drift)
    gaps = np.where(turned, 2 * gap_drift * value - gap, gap)
    bodies = np.where(turned, 2 * (growth - gap_drift) * value - body, body)
    (bodies if body.any() else gaps)[live] += (
        (gap + body - gaps - bodies).sum() * value[live] / value[live].sum()
    )
    upper, lower = high - np.maximum(open_, close), np.minimum(open_, close) - low
    closes = before[0] + np.cumsum(gaps + bodies)
    opens = closes - bodies
    made = {
        "open": opens,
        "high": np.maximum(opens, closes) + np.where(turned, lower, upper),
        "low": np.minimum(opens, closes) - np.where(turned, upper, lower),
        "close": closes,
    }
    points = history.points.copy()
    points[first + 1 :, 0] += (close - closes)[:-1]
    prices: dict[str, Any] = {
        name: np.append(getattr(history, name)[:first], own) for name, own in made.items()
    }
    return replace(history, points=points, **prices)


def _mirror(history: History, move: _Moves, periods: Ints, turned: Bools) -> History:
    prices = np.array([history.open, history.high, history.low, history.close])
    live = np.array(history.traded[move.rows])
    _turn(
        prices,
        move.rows.start,
        turned[periods[move.rows]] & live,
        live,
        move.surprises,
        (move.gap_drift, move.body_drift, float(move.live)),
        move.has_bodies,
    )
    return replace(history, open=prices[0], high=prices[1], low=prices[2], close=prices[3])


@kernel
def _turn(
    prices: Floats,
    first: int,
    turned: Bools,
    live: Bools,
    surprises: Floats,
    usual: tuple[float, float, float],
    has_bodies: bool,
) -> None:
    """Rewrite the open, high, low and close in `prices` from row `first` on."""
    gap_drift, body_drift, count = usual
    lost = 0.0
    for at in range(len(turned)):
        lost += 2 * surprises[at] * turned[at]
    gap_pivot, body_pivot, made_up = np.exp(2 * gap_drift), np.exp(2 * body_drift), np.exp(lost / count)
    opens, highs, lows, closes = prices[0, first:], prices[1, first:], prices[2, first:], prices[3, first:]
    true_close = close = prices[3, first - 1]
    for at in range(len(turned)):
        gap, body = opens[at] / true_close, closes[at] / opens[at]
        upper, lower = highs[at] / max(opens[at], closes[at]), min(opens[at], closes[at]) / lows[at]
        # Chosen without a branch, which the processor could only guess at.
        gaps, bodies, wicks, turn = (
            (gap, gap_pivot / gap),
            (body, body_pivot / body),
            (upper, lower),
            int(turned[at]),
        )
        share = made_up if live[at] else 1.0
        true_close = closes[at]
        opens[at] = close * (gaps[turn] * (1.0 if has_bodies else share))
        closes[at] = close = opens[at] * (bodies[turn] * (share if has_bodies else 1.0))
        highs[at] = max(opens[at], close) * wicks[turn]
        lows[at] = min(opens[at], close) / wicks[1 - turn]
