"""What the reader hands to the rest of the venue: a symbol's bars, and when they fall on its market's clock."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Bools, Floats, Ints, Times
from truetune.core.clock import DAY

FUNDING_COLUMN = "funding_paid"
_RECENT = 20  # bars, that show a usual move


@dataclass(frozen=True, eq=False)
class Sessions:
    # Each bar's open on the local clock, moved so that a trading day runs from midnight to midnight.
    clock: Times
    end: Times  # when each bar closes, on the clock of `History.time`
    next_clock: int  # of the bar after the last: the true one in a cut of the data, else the calendar's
    zoned: bool = False  # whether `History.time` is UTC
    week_starts_on_sunday: bool = False

    @property
    def days(self) -> Times:
        return self.clock - self.clock % DAY

    def rows(self, which: slice | Ints) -> Self:
        count = len(self.clock)
        stop = which.indices(count)[1] if isinstance(which, slice) else count
        following = int(self.clock[stop]) if stop < count else self.next_clock
        return replace(self, clock=self.clock[which], end=self.end[which], next_clock=following)


@dataclass(frozen=True)
class History:
    """One symbol's clean, adjusted bars in strictly rising time.

    Prices are finite and positive with low <= open, close <= high. The one exception is a last bar that
    falls to 0: a delisting. A bar with no usable open has open = high = low = close, so orders fill at
    its close. A future trades in points, and its prices may be 0 or below.
    """

    symbol: str
    time: Times  # when each bar opens; daily and slower bars stand at midnight of their local date
    open: Floats
    high: Floats
    low: Floats
    close: Floats
    volume: Floats  # NaN where the file has none
    traded: Bools  # False on a padded bar, where no order can fill
    suspect: Bools  # the step from the last close to this open is kept as real, but may be a split
    member: Bools  # False while the symbol is outside the universe
    sessions: Sessions
    extras: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # float64 where numeric, else text
    adjusted_by: float = 1.0  # what adjusting has multiplied the first price by, beside the last
    price_extras: frozenset[str] = frozenset()  # the extra columns on the basis of the prices
    # Of a future, by row: what to add to a price to get the value of a unit, and the least that value is.
    points: Floats | None = None

    COLUMNS: ClassVar = ("time", "open", "high", "low", "close", "volume", "traded", "suspect", "member")

    @property
    def lacks_volume(self) -> bool:
        return len(self.volume) > 0 and bool(np.isnan(self.volume).all())

    def rows(self, which: slice | Ints) -> "History":
        columns = {name: getattr(self, name)[which] for name in self.COLUMNS}
        extras = {name: values[which] for name, values in self.extras.items()}
        points = None if self.points is None else self.points[which]
        return replace(self, **columns, sessions=self.sessions.rows(which), extras=extras, points=points)

    @property
    def levels(self) -> Floats:
        """The closes; or where they are not all above 0, a series that is, with the same returns."""
        if self.points is None or (self.close > 0).all():
            return self.close
        return np.exp(np.cumsum(bar_returns(self)))

    def value_at(self, prices: Floats) -> Floats:
        """What a unit is worth at a price on each bar, for sizes, leverage, costs and returns."""
        if self.points is None:
            return prices
        values: Floats = np.maximum(np.abs(prices + self.points[:, 0]), self.points[:, 1])
        return values


def bar_returns(history: History) -> Floats:
    """Close-to-close returns; the first bar's is from its open."""
    before: Floats = np.concatenate([history.open[:1], history.close[:-1]])
    if history.points is None:
        return history.close / before - 1
    values = np.concatenate([history.value_at(history.open)[:1], history.value_at(history.close)[:-1]])
    returns: Floats = np.divide(history.close - before, values, out=np.zeros(len(values)), where=values > 0)
    return returns


def usual_moves(history: History) -> Floats:
    """The root mean square of the latest returns, each bar's own included."""
    totals = np.cumsum(np.append(np.zeros(_RECENT), bar_returns(history) ** 2))
    counts = np.minimum(np.arange(1, len(history.time) + 1), _RECENT)
    moves: Floats = np.sqrt((totals[_RECENT:] - totals[:-_RECENT]) / counts)
    return moves
