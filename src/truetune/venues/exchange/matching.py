"""What the exchange does with bets: arrival, queues, fills, cancels, lapses and non-runners."""

import math

from truetune.core.jit import inner
from truetune.venues.exchange import book
from truetune.venues.exchange.ladder import DUST, HIGHEST, LOWEST, moved, pennies
from truetune.venues.exchange.market import Market
from truetune.venues.exchange.orders import (
    ALL_OR_NONE,
    AT_SP,
    FILLS_AN_ORDER,
    IMMEDIATE,
    KEEP,
    MOST_ORDERS,
    NO_SP,
    NOT_OPEN,
    ExchangeOrder,
    Fill,
    gains,
)
from truetune.venues.exchange.sending import expect_at
from truetune.venues.exchange.tape import (
    BACK,
    CAN_KEEP,
    FINEST,
    IN_PLAY,
    LAY,
    OPEN,
    PASSIVE,
    PLACE,
    VOIDS_ALL,
)

# Reduction factors, in percent: the least that reprices a win market, and that cancels a place market's lays.
_LEAST_FACTOR, _LEAST_FOR_PLACE_LAYS = 2.5, 4.0
_TOO_MANY = f"its bets were matched in over {MOST_ORDERS * FILLS_AN_ORDER:,} parts in one market"


@inner
def _book_fill(market: Market, fill: Fill) -> None:
    order = market._orders[fill.order]
    runner = market._runners[order.runner]
    wins, loses = gains(order._side, fill.price, fill.stake)
    runner.if_wins, runner.if_loses = runner.if_wins + wins, runner.if_loses + loses
    order._payout += fill.price * fill.stake


@inner
def _withdraw(market: Market, order: ExchangeOrder, stake: float) -> None:
    runner = market._runners[order.runner]
    order.remaining, runner.unmatched = pennies(order.remaining - stake), pennies(runner.unmatched - stake)
    market._untidy = market._feed.moved = True


@inner
def _fill(market: Market, number: int, price: float, stake: float) -> None:
    if market._fill_count == market._most_orders * FILLS_AN_ORDER:
        raise RuntimeError(_TOO_MANY)
    order, fill = market._orders[number], market._fills[market._fill_count]
    fill.order, fill.price, fill.stake = number, price, stake
    fill.in_play = market._feed.flags & IN_PLAY != 0 and not order._terms & AT_SP
    market._fill_count += 1
    order.matched = pennies(order.matched + stake)
    _withdraw(market, order, order.remaining if order._terms & AT_SP else stake)
    _book_fill(market, fill)


@inner
def _take_offers(market: Market, number: int, waiting: bool) -> None:
    """An arriving bet gets the prices on offer. A waiting one is itself the offer, and gets its own."""
    order = market._orders[number]
    runner = market._runners[order.runner]
    side = order._side
    while order.remaining > 0 and book.meets(side, order.price, book.best_price(runner, side)):
        price = order.price if waiting else book.best_price(runner, side)
        stake = min(order.remaining, book.on_offer(runner, side, runner._best[side]))
        book.take(runner, side, stake)
        order._queue = 0.0
        _fill(market, number, price, stake)


@inner
def _priority(order: ExchangeOrder) -> float:
    """Lays from the highest price, then backs from the lowest, then bets on their way as they were sent."""
    return math.inf if not order._arrived else order.price if order._side == BACK else -order.price


@inner
def _tidy(market: Market) -> None:
    """Drop finished orders from the live list, and put the rest in line."""
    kept, market._untidy = 0, False
    for place in range(market._live_count):
        number = market._live[place]
        order = market._orders[number]
        if order.remaining > 0:
            at = kept
            while at > 0 and _priority(market._orders[market._live[at - 1]]) > _priority(order):
                market._live[at] = market._live[at - 1]
                at -= 1
            market._live[at] = number
            kept += 1
        elif not order._arrived:
            market._runners[order.runner]._in_flight -= 1
    market._feed.live_count += kept - market._live_count
    market._live_count = kept


@inner
def _arrive(market: Market, number: int, reachable: float) -> None:
    """`reachable` is how much is on offer within its limit."""
    order = market._orders[number]
    runner = market._runners[order.runner]
    order._arrived, order._queue = True, book.queue_at(runner, order._side, order.price)
    runner._in_flight -= 1
    is_open = market._feed.flags & OPEN != 0 and runner.active
    market._refused[NOT_OPEN] += not is_open
    if is_open and order._terms & AT_SP:
        is_open = market._feed.takes_sp
        market._refused[NO_SP] += not is_open
    elif is_open and (reachable > order.stake - DUST or not order._terms & ALL_OR_NONE):
        _take_offers(market, number, not order._arrived)
    if not is_open or order._terms & (IMMEDIATE | ALL_OR_NONE):
        _withdraw(market, order, order.remaining)


@inner
def deliver(market: Market, time: float) -> None:
    """Act on the bets and cancels that reach the exchange before `time`, against the book as it stands."""
    market._next_due = math.inf
    for place in range(market._live_count):
        number = market._live[place]
        order = market._orders[number]
        runner = market._runners[order.runner]
        if not order._arrived and order._due < time:
            reachable = book.reachable(runner, order._side, order.price)
            is_plain = order._terms & (KEEP | IMMEDIATE | ALL_OR_NONE | AT_SP) == 0
            skips_delay = market._feed.flags & PASSIVE != 0 and is_plain and reachable <= DUST
            if not (order._delayed or skips_delay):
                order._due, order._delayed = order._due + market._feed.bet_delay * 1000, True
            if order._due < time:
                _arrive(market, number, reachable)
        if order._arrived and order._cancel_at < time:
            if market._feed.flags & OPEN:  # the exchange takes no cancels while suspended
                _withdraw(market, order, order.remaining)
            order._cancel_at = math.inf
        expect_at(market, order._cancel_at if order._arrived else order._due)
    _tidy(market)


@inner
def _on_the_book(order: ExchangeOrder) -> bool:
    return order._arrived and not order._terms & AT_SP


@inner
def share_trade(market: Market, runner: int, price: float, traded: float) -> None:
    """Half of the volume, since feeds count both sides, serves each queue and then the bet behind it."""
    left = traded / 2
    for place in range(market._live_count):
        number = market._live[place]
        order = market._orders[number]
        if order.runner == runner and _on_the_book(order) and book.meets(order._side, order.price, price):
            ahead = min(order._queue, left) if order.remaining > 0 else 0.0
            stake = min(order.remaining, pennies(left - ahead - 0.005))  # an odd half penny is not filled
            order._queue, left = order._queue - ahead, max(left - ahead - stake, 0.0)
            if stake > 0:
                _fill(market, number, order.price, stake)


@inner
def meet_crossing_offers(market: Market) -> None:
    """An offer that moves through a waiting bet would have matched it."""
    for place in range(market._live_count if market._feed.flags & OPEN else 0):
        order = market._orders[market._live[place]]
        if _on_the_book(order) and market._runners[order.runner].active:
            _take_offers(market, market._live[place], order._arrived)
    if market._untidy:
        _tidy(market)


@inner
def match_at_sp(market: Market, runner: book.Runner, price: float) -> None:
    """The bets that wait for this runner's starting price get it whole, or lapse if it is past their limit."""
    for place in range(market._live_count):
        order = market._orders[market._live[place]]
        if order.runner == runner.index and order._terms & AT_SP and order.remaining > 0:
            # A layer never loses more than the liability, so the backer's stake is rounded down.
            stake = order.remaining if order._side == BACK else pennies(order.remaining / (price - 1) - 0.005)
            if order._arrived and stake > 0 and book.meets(order._side, order.price, min(price, HIGHEST)):
                _fill(market, market._live[place], price, stake)
            else:
                _withdraw(market, order, order.remaining)


@inner
def _kept(market: Market, order: ExchangeOrder) -> bool:
    may_stay = order._terms & KEEP != 0 and market._feed.flags & CAN_KEEP != 0
    return order._arrived and (may_stay or order._terms & AT_SP != 0)


@inner
def lapse(market: Market) -> None:
    for place in range(market._live_count):
        order = market._orders[market._live[place]]
        if not _kept(market, order):
            _withdraw(market, order, order.remaining)


@inner
def _reduced(market: Market, price: float, factor: float) -> float:
    if market._feed.flags & PLACE:
        price = 1 + (price - 1) * (1 - factor / 100)
    elif factor >= _LEAST_FACTOR:
        price *= 1 - factor / 100
    return max(pennies(price), LOWEST)


@inner
def _reduce_sp_lay(market: Market, order: ExchangeOrder, factor: float) -> None:
    """Its liability falls as the runner's chance rises, so that it takes about the same stake from backers."""
    others = 100.0 if market._feed.flags & PLACE else 100 - market._runners[order.runner]._book.factor
    _withdraw(market, order, pennies(order.remaining * (factor / others if factor < others else 1.0)))
    if order.price < HIGHEST:
        order.price = _reduced(market, order.price, factor)


@inner
def remove(market: Market, gone: book.Runner, factor: float) -> None:
    """Refund the bets on a non-runner, and reprice those that were matched on the others before the off."""
    gone.active, market._untidy = False, True
    cancels_lays = factor >= (_LEAST_FOR_PLACE_LAYS if market._feed.flags & PLACE else _LEAST_FACTOR)
    for place in range(market._live_count):
        order = market._orders[market._live[place]]
        affected = cancels_lays and order._side == LAY and not order._terms & AT_SP
        if order.runner == gone.index or factor == VOIDS_ALL or (affected and not _kept(market, order)):
            _withdraw(market, order, order.remaining)
        elif order._terms & AT_SP and order._side == LAY and factor > 0:
            _reduce_sp_lay(market, order, factor)
        elif affected:
            order.price = moved(_reduced(market, order.price, factor), 0, market._feed.flags & FINEST != 0)
            order._queue = book.queue_at(market._runners[order.runner], order._side, order.price)
    for number in range(market._feed.runner_count):
        market._runners[number].if_wins = market._runners[number].if_loses = 0.0
    for number in range(market._order_count):
        market._orders[number]._payout = 0.0
    for number in range(market._fill_count):
        fill = market._fills[number]
        if market._orders[fill.order].runner == gone.index or factor == VOIDS_ALL:
            fill.stake = 0.0
        elif not fill.in_play:
            fill.price = _reduced(market, fill.price, factor)
        _book_fill(market, fill)
