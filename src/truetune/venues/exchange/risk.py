"""The P&L of a market's bets under its worst result."""

import math
from typing import TYPE_CHECKING

from truetune.core.jit import inner
from truetune.venues.exchange.orders import (
    AT_SP,
    gains,
)
from truetune.venues.exchange.tape import COMPLETE

if TYPE_CHECKING:
    from truetune.venues.exchange.market import Market


@inner
def suppose_matched_only(market: "Market") -> None:
    """Start a what-if: `_wins` and `_loses` are scratch copies of each runner's position."""
    for number in range(market._feed.runner_count):
        runner = market._runners[number]
        runner._wins, runner._loses = runner.if_wins, runner.if_loses


@inner
def supposed_worst(market: "Market") -> float:
    """The what-if's P&L, before commission, if the runners that hurt most take the paid places."""
    total = 0.0
    for number in range(market._feed.runner_count):
        runner = market._runners[number]
        total += runner._loses
        runner._swing = math.inf if runner._book.removed else runner._wins - runner._loses
    # With no fixed number of winners, or with runners still to be listed, a listed runner need not win.
    feed = market._feed
    may_skip = feed.places == 0 or not feed.flags & COMPLETE
    for _ in range(feed.places if feed.places else feed.runner_count):
        worst = market._runners[0]
        for number in range(1, market._feed.runner_count):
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
        # What remains of a lay at the starting price is its liability, as a stake is at evens.
        wins, loses = gains(order._side, 2.0 if order._terms & AT_SP else order.price, order.remaining)
        market._runners[order.runner]._wins += min(wins, 0.0)
        market._runners[order.runner]._loses += min(loses, 0.0)
    return supposed_worst(market)
