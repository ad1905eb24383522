"""P&L for every possible result, and the worst of them."""

import math
from typing import TYPE_CHECKING

from truetune.core.jit import inner
from truetune.venues.exchange.tape import BACK, COMPLETE, typed

if TYPE_CHECKING:
    from truetune.venues.exchange.market import Market

NONE = typed(0)


@inner
def gains(side: int, price: float, stake: float) -> tuple[float, float]:
    """What a matched bet makes if its runner wins, and if it loses."""
    backed = stake if side == BACK else -stake
    return backed * (price - 1), -backed


@inner
def suppose_matched_only(market: "Market") -> None:
    """Start a what-if: `_wins` and `_loses` are scratch copies of each runner's position."""
    for number in range(market._runner_count):
        runner = market._runners[number]
        runner._wins, runner._loses = runner.if_wins, runner.if_loses


@inner
def supposed_worst(market: "Market") -> float:
    """The what-if's P&L, before commission, if the runners that hurt most take the paid places."""
    total = 0.0
    for number in range(market._runner_count):
        runner = market._runners[number]
        total += runner._loses
        runner._swing = math.inf if runner._removed else runner._wins - runner._loses
    # With no fixed number of winners, or with entrants still to be listed, a listed runner need not win.
    may_skip = market.places == 0 or not market._flags & COMPLETE
    for _ in range(market.places if market.places else market._runner_count):
        worst = market._runners[0]
        for number in range(1, market._runner_count):
            if market._runners[number]._swing < worst._swing:
                worst = market._runners[number]
        if worst._swing == math.inf or (may_skip and worst._swing >= 0):
            break
        total += worst._swing
        worst._swing = math.inf
    return total


@inner
def worst_case(market: "Market", unmatched: int) -> float:
    """With the first `unmatched` live orders counted as matched where they lose, and as lapsed elsewhere."""
    suppose_matched_only(market)
    for place in range(unmatched):
        order = market._orders[market._live[place]]
        wins, loses = gains(order._side, order.price, order.remaining)
        market._runners[order.runner]._wins += min(wins, 0.0)
        market._runners[order.runner]._loses += min(loses, 0.0)
    return supposed_worst(market)
