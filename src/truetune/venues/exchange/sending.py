"""Sending a bet, within the exchange's rules and the exposure limit."""

import math
from typing import TYPE_CHECKING

from truetune.core.jit import inner
from truetune.venues.exchange.book import Runner
from truetune.venues.exchange.ladder import moved, pennies
from truetune.venues.exchange.orders import (
    AT_SP,
    LEAST_SP_LIABILITY,
    NO_SP,
    NOT_OPEN,
    OFF_LADDER,
    TOO_RISKY,
    TOO_SMALL,
    TOO_SMALL_FOR_SP,
)
from truetune.venues.exchange.risk import worst_case
from truetune.venues.exchange.tape import FINEST, LAY, OPEN

if TYPE_CHECKING:
    from truetune.venues.exchange.market import Market

_WIDEST_QUOTE = 1.25  # the lay price over the back price; a wider one tells no chance


@inner
def expect_at(market: "Market", time: float) -> None:
    """Something of this trial's reaches the exchange at `time`."""
    market._next_due, market._feed.next_due = min(market._next_due, time), min(market._feed.next_due, time)


@inner
def _note_first_chances(market: "Market") -> None:
    for number in range(market._feed.runner_count):
        runner = market._runners[number]
        if runner.best_lay <= runner.best_back * _WIDEST_QUOTE:
            runner._first_chance = 1 / runner._true_mid


@inner
def send(market: "Market", runner: Runner, side: int, price: float, stake: float, how: int) -> bool:
    """The bet starts on its way to the exchange, or is counted as refused."""
    feed = market._feed
    on_ladder, stake = moved(price, 0, feed.flags & FINEST != 0), pennies(stake)
    if not (feed.flags & OPEN and runner.active):
        refusal = NOT_OPEN
    elif how & AT_SP and not feed.takes_sp:
        refusal = NO_SP
    elif not abs(on_ladder - price) < 1e-6:
        refusal = OFF_LADDER
    elif how & AT_SP and side == LAY and stake < LEAST_SP_LIABILITY * market.min_stake:
        refusal = TOO_SMALL_FOR_SP
    elif not max(market.min_stake, 0.01) <= stake < math.inf:
        refusal = TOO_SMALL
    else:
        if market._order_count == market._most_orders:
            return False  # the kernel stops the trial
        order = market._orders[market._order_count]
        order.runner, order._side, order._terms = runner.index, side, how
        order.price = order._asked = on_ladder
        order.stake, order.remaining, order.matched = stake, stake, 0.0
        order._sent, order._cancel_at, order._arrived = feed.now, math.inf, False
        order._cancelled = math.inf
        order._due = feed.now + feed.job.latency
        order._delayed = feed.bet_delay == 0
        order._payout = order._pnl = order._risked = order._worth = 0.0
        market._live[market._live_count] = market._order_count
        market._live_count += 1
        worst = worst_case(market, market._live_count) + 1e-7
        if worst > -market.max_exposure or worst > worst_case(market, market._live_count - 1):
            if market._order_count == 0:
                _note_first_chances(market)
            market._order_count += 1
            feed.live_count += 1
            expect_at(market, order._due)
            runner.unmatched = pennies(runner.unmatched + stake)
            runner._in_flight += 1
            return True
        market._live_count -= 1
        refusal = TOO_RISKY
    market._refused[refusal] += 1
    return False
