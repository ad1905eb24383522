"""A runner, and its offers less what the strategy has already taken from them."""

from typing import Annotated

import numpy as np

from truetune.core.jit import inner
from truetune.venues.exchange.ladder import DUST
from truetune.venues.exchange.structs import Struct
from truetune.venues.exchange.tape import BACK, LAY, MOST_PRICES

SPOTS = MOST_PRICES + 1  # on one side


class Level(Struct):
    price: float
    shown: float
    taken: float  # by the strategy; the recording never saw that, and goes on showing it


class Runner(Struct):
    """A price is NaN where there is none, so that every comparison with it is false."""

    index: int
    selection_id: int
    handicap: float
    active: bool
    volume: float  # traded so far, counting both sides
    if_wins: float  # P&L of the matched bets on this runner, before commission
    if_loses: float
    unmatched: float  # stakes on their way or waiting
    _last_price: float
    _blur: float  # the noise test multiplies signal prices by this
    _removed: bool
    _paid: float  # the share of a stake that wins
    _in_flight: int
    _wins: float
    _loses: float
    _swing: float
    _top: Annotated[list[int], 2]  # on each side, a spot at or above the best offer
    _book: Annotated[list[Level], 2 * SPOTS]

    @property
    def best_back(self) -> float:
        return level(self, BACK, best(self, BACK)).price

    @property
    def best_lay(self) -> float:
        return level(self, LAY, best(self, LAY)).price

    @property
    def mid(self) -> float:
        # Summed in hundredths, so that 2.02 and 2.04 give exactly the 2.03 that a step compares it with.
        return float(np.rint((self.best_back + self.best_lay) * 100)) / 200 * self._blur

    @property
    def last_price(self) -> float:
        return self._last_price * self._blur

    def back_offer(self, rank: int = 0) -> tuple[float, float]:
        """The price and the size that can be backed, `rank` places from the best."""
        offer = ranked(self, BACK, rank)
        return offer.price, offer.shown - offer.taken

    def lay_offer(self, rank: int = 0) -> tuple[float, float]:
        offer = ranked(self, LAY, rank)
        return offer.price, offer.shown - offer.taken


@inner
def level(runner: Runner, side: int, spot: int) -> Level:
    return runner._book[side * SPOTS + spot]


@inner
def at_or_below(runner: Runner, side: int, spot: int) -> int:
    """The first spot from `spot` down that has something on offer; 0 if none has."""
    while spot > 0 and level(runner, side, spot).shown - level(runner, side, spot).taken < DUST:
        spot -= 1
    return spot


@inner
def best(runner: Runner, side: int) -> int:
    """Updates only ever raise `_top`, which costs them no branch; reading brings it back down."""
    runner._top[side] = at_or_below(runner, side, runner._top[side])
    return runner._top[side]


@inner
def ranked(runner: Runner, side: int, rank: int) -> Level:
    spot = best(runner, side)
    while rank > 0 and spot > 0:
        spot, rank = at_or_below(runner, side, spot - 1), rank - 1
    return level(runner, side, spot)


@inner
def meets(side: int, limit: float, price: float) -> bool:
    """Whether a bet with this limit accepts `price`."""
    return price >= limit if side == BACK else price <= limit


@inner
def reachable(runner: Runner, side: int, limit: float) -> float:
    """How much a bet with this limit could match at once."""
    total, spot = 0.0, best(runner, side)
    while meets(side, limit, level(runner, side, spot).price):
        total += max(level(runner, side, spot).shown - level(runner, side, spot).taken, 0.0)
        spot -= 1
    return total


@inner
def queue_at(runner: Runner, side: int, price: float) -> float:
    """What others already ask at this price. A waiting back is offered to layers, so it is on their side."""
    spot = runner._top[1 - side]
    while spot > 0 and level(runner, 1 - side, spot).price != price:
        spot -= 1
    return max(level(runner, 1 - side, spot).shown, 0.0)
