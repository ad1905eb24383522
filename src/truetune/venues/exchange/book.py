"""Reading a runner's offers, less what the strategy has already taken from them."""

from typing import TYPE_CHECKING

from truetune.core.jit import inner
from truetune.venues.exchange.ladder import DUST
from truetune.venues.exchange.tape import BACK, MOST_PRICES

if TYPE_CHECKING:
    from truetune.venues.exchange.market import Level, Runner

SPOTS = MOST_PRICES + 1  # on one side


@inner
def level(runner: "Runner", side: int, spot: int) -> "Level":
    return runner._book[side * SPOTS + spot]


@inner
def at_or_below(runner: "Runner", side: int, spot: int) -> int:
    """The first spot from `spot` down that has something on offer; 0 if none has."""
    while spot > 0 and level(runner, side, spot).shown - level(runner, side, spot).taken < DUST:
        spot -= 1
    return spot


@inner
def best(runner: "Runner", side: int) -> int:
    """Updates only ever raise `_top`, which costs them no branch; reading brings it back down."""
    runner._top[side] = at_or_below(runner, side, runner._top[side])
    return runner._top[side]


@inner
def ranked(runner: "Runner", side: int, rank: int) -> "Level":
    spot = best(runner, side)
    while rank > 0 and spot > 0:
        spot, rank = at_or_below(runner, side, spot - 1), rank - 1
    return level(runner, side, spot)


@inner
def meets(side: int, limit: float, price: float) -> bool:
    """Whether a bet with this limit accepts `price`."""
    return price >= limit if side == BACK else price <= limit


@inner
def reachable(runner: "Runner", side: int, limit: float) -> float:
    """How much a bet with this limit could match at once."""
    total, spot = 0.0, best(runner, side)
    while meets(side, limit, level(runner, side, spot).price):
        total += max(level(runner, side, spot).shown - level(runner, side, spot).taken, 0.0)
        spot -= 1
    return total


@inner
def queue_at(runner: "Runner", side: int, price: float) -> float:
    """What others already ask at this price. A waiting back is offered to layers, so it is on their side."""
    spot = runner._top[1 - side]
    while spot > 0 and level(runner, 1 - side, spot).price != price:
        spot -= 1
    return max(level(runner, 1 - side, spot).shown, 0.0)
