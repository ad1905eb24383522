"""A runner's recorded offers, which all trials share, and each trial's view of them less what it has taken."""

from typing import Annotated

import numpy as np

from truetune.core.jit import inner
from truetune.venues.exchange.ladder import DUST
from truetune.venues.exchange.structs import ELSEWHERE, Struct
from truetune.venues.exchange.tape import BACK, LAY, MOST_PRICES, MOST_RUNNERS

SPOTS = MOST_PRICES + 1  # on one side
LANES = 16  # trials that share one pass over a recording; more would not fit the processor's cache


class Level(Struct):
    price: float
    shown: float
    most_taken: float  # by any trial; the recording never saw that, and goes on showing it


class Book(Struct):
    volume: float
    last_price: float
    blur: float  # the noise test multiplies signal prices by this
    removed: bool
    paid: float  # the share of a stake that wins
    factor: float  # its own reduction factor, in percent
    starting_price: float  # NaN until it is published
    volume_at_sp: float  # feeds clear the volume when they settle
    closing_chance: float  # the starting price, without its margin
    top: Annotated[list[int], 2]  # on each side, a spot at or above every lane's best
    floor: Annotated[list[int], 2]  # and one at or below
    levels: Annotated[list[Level], 2 * SPOTS]
    taken: Annotated[list[float], 2 * SPOTS * LANES]  # by level and lane; it counts only where some is taken


class Runner(Struct):
    """A price is NaN where there is none, so that every comparison with it is false."""

    index: Annotated[int, range(MOST_RUNNERS)]
    active: bool
    best_back: float
    best_lay: float
    mid: float
    if_wins: float  # P&L of the matched bets on this runner, before commission
    if_loses: float
    unmatched: float  # stakes on their way or waiting
    _book: Annotated[Book, ELSEWHERE]
    selection_id: int
    handicap: float
    _true_mid: float
    _first_chance: float  # by the prices when its trial first bet in this market; NaN if they were far apart
    _best: Annotated[list[int], 2]  # the spot on each side; 0 if nothing is on offer
    _lane: Annotated[int, range(LANES)]
    _in_flight: int
    _wins: float
    _loses: float
    _swing: float

    @property
    def volume(self) -> float:
        """Traded so far, counting both sides."""
        return self._book.volume

    @property
    def last_price(self) -> float:
        return self._book.last_price * self._book.blur

    def back_offer(self, rank: int = 0) -> tuple[float, float]:
        """The price and the size that can be backed, `rank` places from the best."""
        return _offer(self, BACK, rank)

    def lay_offer(self, rank: int = 0) -> tuple[float, float]:
        return _offer(self, LAY, rank)


@inner
def level(book: Book, side: int, spot: int) -> Level:
    return book.levels[np.uint64(side * SPOTS + spot)]


@inner
def _first_taken(side: int, spot: int) -> int:
    return (side * SPOTS + spot) * LANES


@inner
def on_offer(runner: Runner, side: int, spot: int) -> float:
    offer = level(runner._book, side, spot)
    if offer.most_taken:
        return offer.shown - runner._book.taken[_first_taken(side, spot) + runner._lane]
    return offer.shown


@inner
def at_or_below(runner: Runner, side: int, spot: int) -> int:
    """The first spot from `spot` down that has something on offer; 0 if none has."""
    while spot > 0 and on_offer(runner, side, spot) < DUST:
        spot -= 1
    return spot


@inner
def _offer(runner: Runner, side: int, rank: int) -> tuple[float, float]:
    spot = runner._best[side]
    while rank > 0 and spot > 0:
        spot, rank = at_or_below(runner, side, spot - 1), rank - 1
    return level(runner._book, side, spot).price, on_offer(runner, side, spot)


@inner
def quote(runner: Runner, back: int, lay: int) -> None:
    """Give the runner the prices at these spots as its best."""
    book = runner._book
    runner._best[BACK], runner._best[LAY] = back, lay
    runner.best_back, runner.best_lay = level(book, BACK, back).price, level(book, LAY, lay).price
    # Summed in hundredths, so that 2.02 and 2.04 give exactly the 2.03 that a step compares it with.
    runner._true_mid = float(np.rint((runner.best_back + runner.best_lay) * 100)) / 200
    runner.mid = runner._true_mid * book.blur


@inner
def quote_what_is_left(runner: Runner) -> None:
    """Move the runner's best prices down past the offers that its trial has emptied."""
    back, lay = at_or_below(runner, BACK, runner._best[BACK]), at_or_below(runner, LAY, runner._best[LAY])
    book = runner._book
    book.floor[BACK], book.floor[LAY] = min(book.floor[BACK], back), min(book.floor[LAY], lay)
    quote(runner, back, lay)


@inner
def best_shown(book: Book, side: int) -> int:
    """Changes only ever raise `top`; this brings it back down."""
    spot = book.top[side]
    while spot > 0 and level(book, side, spot).shown < DUST:
        spot -= 1
    book.top[side] = book.floor[side] = spot
    return spot


@inner
def take(runner: Runner, side: int, stake: float) -> None:
    """From the best offer."""
    book, spot = runner._book, runner._best[side]
    offer, first = level(book, side, spot), _first_taken(side, spot)
    for lane in range(0 if offer.most_taken else LANES):
        book.taken[first + lane] = 0.0
    book.taken[first + runner._lane] += stake
    offer.most_taken = max(offer.most_taken, book.taken[first + runner._lane])
    quote_what_is_left(runner)


@inner
def shrink_takings(book: Book, side: int, spot: int, size: float) -> None:
    """No more stays taken than is shown."""
    level(book, side, spot).most_taken, first = size, _first_taken(side, spot)
    for lane in range(LANES):
        book.taken[first + lane] = min(book.taken[first + lane], size)


@inner
def meets(side: int, limit: float, price: float) -> bool:
    """Whether a bet with this limit accepts `price`."""
    return price >= limit if side == BACK else price <= limit


@inner
def best_price(runner: Runner, side: int) -> float:
    return runner.best_back if side == BACK else runner.best_lay


@inner
def reachable(runner: Runner, side: int, limit: float) -> float:
    """How much a bet with this limit could match at once."""
    total, spot = 0.0, runner._best[side]
    while meets(side, limit, level(runner._book, side, spot).price):
        total += max(on_offer(runner, side, spot), 0.0)
        spot -= 1
    return total


@inner
def queue_at(runner: Runner, side: int, price: float) -> float:
    """What others already ask at this price. A waiting back is offered to layers, so it is on their side."""
    spot = runner._best[1 - side]  # an offer that this trial has emptied is no queue
    while meets(1 - side, price, level(runner._book, 1 - side, spot).price):
        if level(runner._book, 1 - side, spot).price == price:
            return max(level(runner._book, 1 - side, spot).shown, 0.0)
        spot -= 1
    return 0.0
