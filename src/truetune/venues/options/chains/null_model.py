"""Copies of the data in which real quotes are fair: the underlying moves as much as they promise, and no more.

Every chain stays on its date, with its smile, spreads and gaps, at the scale of the copy's price. So a seller
collects on a copy what the market really paid, and the path of implied volatility is no luck of the real
data alone. Only the underlying is redrawn. It keeps the part of each move that went with that day's change in
implied volatility, since that link is what a skew pays for.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats, Ints
from truetune.core.clock import DAY
from truetune.venues.bars.history import History
from truetune.venues.options.chains.chain import Chain
from truetune.venues.options.redrawing import CRASH, FEWEST_DAYS, Draws, day_moves, with_moves

# What a share of variance adds to a month's option at the money as crashes, beside what it adds as usual days.
_CRASH_WORTH = 0.25


@dataclass(frozen=True)
class QuotedDays:
    """One symbol's days to draw from. Moves are in the standard deviations that the day before promised."""

    rows: Ints
    own_moves: Floats  # of the four prices on those rows, less the `linked` part
    linked: Floats  # for every bar: the move that goes with its change in implied volatility
    size: Floats  # for every bar
    crash_chance: float

    @classmethod
    def of(cls, history: History, chain: Chain, week: int) -> "QuotedDays | None":
        dates, weekmask = history.time // DAY, "1" * week + "0" * (7 - week)
        index, days = chain.index(dates), dates.astype("M8[D]")
        lasts = np.sqrt(np.maximum(np.busday_count(np.roll(days, 1), days, weekmask), 1))
        size = pd.Series(chain.daily_volatility(dates, weekmask)).ffill().shift().to_numpy() * lasts
        rows = np.flatnonzero((size > 0) & history.traded & (history.low > 0))
        if len(rows) < FEWEST_DAYS:
            return None
        moves = day_moves(history, rows, size[rows])
        change = pd.Series(np.log(index)).ffill().diff().fillna(0.0).to_numpy() / lasts
        change -= change[rows].mean()
        linked = change * float(moves[-1] @ change[rows]) / max(float(change[rows] @ change[rows]), 1e-12)
        variance = max(float(moves[-1].var()), 1e-12)
        at_the_money = float(np.nanmedian(chain.index(dates, at_the_money=True) / index))
        unseen = min(max(1 - variance, 0.0), _share_in_the_wings(at_the_money))
        scale = ((1 - unseen) / variance) ** 0.5
        return cls(rows, (moves - linked[rows]) * scale, linked * scale, size, unseen / CRASH**2)

    def redrawn(self, history: History, periods: Ints, draws: Draws) -> History:
        rows, picks, crashed = draws.of(history, periods, self.rows, self.crash_chance)
        moves = (self.own_moves[:, picks] + self.linked[rows] - CRASH * crashed) * self.size[rows]
        return with_moves(history, rows, moves) if len(picks) else history


def _share_in_the_wings(at_the_money: float) -> float:
    """The share s of variance in crashes that puts the volatility at the money at this share of the index.

    It solves at_the_money = sqrt(1 - s) + _CRASH_WORTH * s.
    """
    ratio = min(max(at_the_money, 0.6), 1.0)
    usual = (1 - math.sqrt(1 - 4 * _CRASH_WORTH * (ratio - _CRASH_WORTH))) / (2 * _CRASH_WORTH)
    return 1 - usual**2
