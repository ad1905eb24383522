"""What a step sees and can do: send bets within the exposure limit, and hedge.

The classes describe compiled records: Python never makes one.
"""

import math
from typing import Annotated

from truetune.core.jit import inner
from truetune.venues.exchange import book
from truetune.venues.exchange.book import Runner
from truetune.venues.exchange.feed import MarketFeed
from truetune.venues.exchange.ladder import DUST, HIGHEST, LOWEST, moved, pennies
from truetune.venues.exchange.structs import ELSEWHERE, Struct, as_str, linked
from truetune.venues.exchange.tape import BACK, COMPLETE, FINEST, IN_PLAY, LAY, MOST_RUNNERS, OPEN, typed

_MATCHED_ONLY = typed(0)  # how many unmatched orders count
_ANY_NUMBER = 2**27
_UNDER_HALF = 0.4999
_WIDEST_QUOTE = 1.25  # the lay price over the back price; a wider one tells no chance
MOST_ORDERS, FILLS_AN_ORDER = 100_000, 4  # in one market
KEEP, IMMEDIATE, ALL_OR_NONE, HEDGE, AT_SP = 1, 2, 4, 8, 16
_LEAST_SP_LIABILITY = 10  # times the least stake
REFUSALS = (
    "the market was suspended or the runner was not active",
    "the price is not on the ladder",
    "the stake is under account.min_stake",
    "they would have passed account.max_exposure",
    "the market has no starting price, or was past it",
    f"the liability of a lay at the starting price is under {_LEAST_SP_LIABILITY} times account.min_stake",
)
NOT_OPEN, OFF_LADDER, TOO_SMALL, TOO_RISKY, NO_SP, TOO_SMALL_FOR_SP = range(len(REFUSALS))


class ExchangeOrder(Struct):
    """At the starting price, `price` is the limit, and a lay's `stake` and `remaining` are its liability."""

    runner: int
    price: float
    stake: float
    matched: float
    remaining: float  # on its way or waiting; 0 once matched, cancelled or lapsed
    _asked: float  # the price as sent; a non-runner can reprice a kept lay
    _side: int
    _terms: int
    _sent: float
    _due: float
    _delayed: bool  # the bet delay is in `_due`
    _arrived: bool
    _cancel_at: float
    _cancelled: float  # when the step first asked for that
    _queue: float
    _payout: float  # matched stakes times their prices
    _pnl: float
    _risked: float  # what its matched part could lose
    _worth: float  # the P&L that the starting price expects of it; NaN with none, or if matched in play

    @property
    def is_back(self) -> bool:
        return self._side == BACK

    @property
    def at_sp(self) -> bool:
        return self._terms & AT_SP != 0

    @property
    def sent(self) -> float:
        return self._sent / 1000


class Fill(Struct):
    order: int
    price: float
    stake: float
    in_play: bool


class Market(Struct):
    """Times are in seconds."""

    _feed: Annotated[MarketFeed, ELSEWHERE]
    _state: Annotated[list[float], _ANY_NUMBER, ELSEWHERE]  # a row of MOST_RUNNERS for each name
    _params: Annotated[list[float], _ANY_NUMBER, ELSEWHERE]
    _param_count: int
    min_stake: float
    max_exposure: float
    _live_count: int
    _next_due: float  # in milliseconds; none of its bets or cancels reaches the exchange before this
    _untidy: bool  # the live orders may be out of line, or finished
    _order_count: int
    _fill_count: int
    _most_orders: int
    _live: Annotated[
        list[int], MOST_ORDERS, ELSEWHERE
    ]  # the orders with something remaining, first in line first
    _orders: Annotated[list[ExchangeOrder], MOST_ORDERS, ELSEWHERE]
    _fills: Annotated[list[Fill], MOST_ORDERS * FILLS_AN_ORDER, ELSEWHERE]
    _refused: Annotated[list[int], len(REFUSALS)]
    _runners: Annotated[list[Runner], MOST_RUNNERS]

    @property
    def market_id(self) -> str:
        """Such as "1.195453609"."""
        return as_str(self._feed.job.market_id)

    @property
    def market_type(self) -> str:
        """Betfair's code, such as "WIN" or "MATCH_ODDS"."""
        return as_str(self._feed.job.market_type)

    @property
    def time(self) -> float:
        """Since 1970."""
        return self._feed.time

    @property
    def to_start(self) -> float:
        """Until the scheduled start; negative after it."""
        return self._feed.to_start

    @property
    def watched(self) -> float:
        """Since the state was last fresh: the step's first call, or the end of a gap in the data."""
        return self._feed.watched

    @property
    def is_open(self) -> bool:
        return self._feed.flags & OPEN != 0

    @property
    def in_play(self) -> bool:
        return self._feed.flags & IN_PLAY != 0

    @property
    def takes_sp(self) -> bool:
        """Whether bets at the starting price are still taken."""
        return self._feed.takes_sp

    @property
    def places(self) -> int:
        """The number of winners; 0 where it is not fixed."""
        return self._feed.places

    @property
    def bet_delay(self) -> float:
        return self._feed.bet_delay

    @property
    def runners(self) -> list[Runner]:
        return self._runners[: self._feed.runner_count]

    @property
    def orders(self) -> list[ExchangeOrder]:
        """Every bet sent in this market, oldest first."""
        return self._orders[: self._order_count]

    @property
    def worst_case(self) -> float:
        """The P&L of the matched bets under the worst result, before commission."""
        return worst_case(self, 0)

    @property
    def exposure(self) -> float:
        """The most that can be lost, counting unmatched bets."""
        return max(-worst_case(self, self._live_count), 0.0)

    def tick(self, price: float, ticks: int = 0) -> float:
        """The ladder price `ticks` above the one at or below `price`."""
        return moved(float(price), int(ticks), self._feed.flags & FINEST != 0)

    def rank(self, runner: Runner, values: list[float] | None = None, highest: bool = False) -> float:
        """1 for the active runner with the lowest of `values`, or the `highest`. By default, for the favourite.

        Ties share the better rank. A runner that is not active, or has no value, is ranked NaN.
        """
        own, rank = _ranked_by(runner, values), 1.0
        for number in range(self._feed.runner_count):
            value = _ranked_by(self._runners[number], values)
            rank += value > own if highest else value < own
        return math.nan if math.isnan(own) else rank

    def back(
        self,
        runner: Runner,
        price: float,
        stake: float,
        keep: bool = False,
        immediate: bool = False,
        all_or_none: bool = False,
    ) -> bool:
        """Back at `price` or better. False if the bet is refused."""
        return send(self, runner, BACK, price, stake, _terms(keep, immediate, all_or_none))

    def lay(
        self,
        runner: Runner,
        price: float,
        stake: float,
        keep: bool = False,
        immediate: bool = False,
        all_or_none: bool = False,
    ) -> bool:
        """Lay a backer's `stake` at `price` or lower."""
        return send(self, runner, LAY, price, stake, _terms(keep, immediate, all_or_none))

    def back_at_sp(self, runner: Runner, stake: float, limit: float = LOWEST) -> bool:
        """Back at the starting price, if that is `limit` or more. It cannot be cancelled."""
        return send(self, runner, BACK, limit, stake, AT_SP)

    def lay_at_sp(self, runner: Runner, liability: float, limit: float = HIGHEST) -> bool:
        """Lay to lose `liability` at the starting price, if that is `limit` or less."""
        return send(self, runner, LAY, limit, liability, AT_SP)

    def cancel_order(self, order: ExchangeOrder) -> None:
        if order.remaining > 0 and not order._terms & AT_SP:
            order._cancel_at = min(order._cancel_at, self._feed.now + self._feed.job.cancel_latency)
            order._cancelled = min(order._cancelled, self._feed.now)
            expect_at(self, order._cancel_at)

    def cancel(self, runner: Runner) -> None:
        """Cancel the runner's unmatched bets."""
        for place in range(self._live_count):
            if self._orders[self._live[place]].runner == runner.index:
                self.cancel_order(self._orders[self._live[place]])

    def hedge(self, runner: Runner) -> bool:
        """Take the offers that make the runner's bets pay the same whether it wins or loses."""
        return hedge_runner(self, runner, 0.0)

    def hedge_all(self) -> bool:
        """Take the offers that make every result pay the same, if that improves the worst case."""
        return hedge_market(self)


@inner
def _ranked_by(runner: Runner, values: list[float] | None) -> float:
    if values is None:
        value = runner.mid if runner.mid > 0 else runner._book.last_price * runner._book.blur
    else:
        value = values[runner.index]
    return value if runner.active else math.nan


@inner
def expect_at(market: Market, time: float) -> None:
    """Something of this trial's reaches the exchange at `time`."""
    market._next_due, market._feed.next_due = min(market._next_due, time), min(market._feed.next_due, time)


@inner
def gains(side: int, price: float, stake: float) -> tuple[float, float]:
    """What a matched bet makes if its runner wins, and if it loses."""
    backed = stake if side == BACK else -stake
    return backed * (price - 1), -backed


@inner
def _suppose_matched_only(market: Market) -> None:
    """Start a what-if: `_wins` and `_loses` are scratch copies of each runner's position."""
    for number in range(market._feed.runner_count):
        runner = market._runners[number]
        runner._wins, runner._loses = runner.if_wins, runner.if_loses


@inner
def _supposed_worst(market: Market) -> float:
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
def _worst_case(market: Market, unmatched: int) -> float:
    """With the first `unmatched` live orders counted as matched where they lose, and as lapsed elsewhere."""
    _suppose_matched_only(market)
    for place in range(unmatched):
        order = market._orders[market._live[place]]
        # What remains of a lay at the starting price is its liability, as a stake is at evens.
        wins, loses = gains(order._side, 2.0 if order._terms & AT_SP else order.price, order.remaining)
        market._runners[order.runner]._wins += min(wins, 0.0)
        market._runners[order.runner]._loses += min(loses, 0.0)
    return _supposed_worst(market)


@inner
def _terms(keep: bool, immediate: bool, all_or_none: bool) -> int:
    return KEEP * keep + IMMEDIATE * immediate + ALL_OR_NONE * all_or_none


@inner
def _note_first_chances(market: Market) -> None:
    for number in range(market._feed.runner_count):
        runner = market._runners[number]
        if runner.best_lay <= runner.best_back * _WIDEST_QUOTE:
            runner._first_chance = 1 / runner._true_mid


@inner
def _send(market: Market, runner: Runner, side: int, price: float, stake: float, how: int) -> bool:
    """The bet starts on its way to the exchange, or is counted as refused."""
    feed = market._feed
    on_ladder, stake = moved(price, 0, feed.flags & FINEST != 0), pennies(stake)
    if not (feed.flags & OPEN and runner.active):
        refusal = NOT_OPEN
    elif how & AT_SP and not feed.takes_sp:
        refusal = NO_SP
    elif not abs(on_ladder - price) < 1e-6:
        refusal = OFF_LADDER
    elif how & AT_SP and side == LAY and stake < _LEAST_SP_LIABILITY * market.min_stake:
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
        worst = _worst_case(market, market._live_count) + 1e-7
        if worst > -market.max_exposure or worst > _worst_case(market, market._live_count - 1):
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


@inner
def _plan(market: Market, runner: Runner, target: float) -> tuple[int, float, float, float]:
    """The bet that brings the runner's swing to `target` at the prices on offer: side, limit, stake, payout."""
    gap = runner.if_wins - runner.if_loses - target
    side = LAY if gap > 0 else BACK
    limit = stake = payout = 0.0
    price = book.best_price(runner, side)
    # Most runners are level already, to within half the least stake at an offer that covers the rest.
    if abs(gap) < price * min(
        _UNDER_HALF * market.min_stake, book.on_offer(runner, side, runner._best[side])
    ):
        return side, limit, stake, payout
    spot = runner._best[side] if runner.active and not runner._in_flight else 0
    while spot > 0 and abs(gap) - payout > DUST:
        limit = book.level(runner._book, side, spot).price
        part = min(book.on_offer(runner, side, spot), (abs(gap) - payout) / limit)
        stake, payout = stake + part, payout + part * limit
        spot = book.at_or_below(runner, side, spot - 1)
    # The least stake overshoots, but leaves less than it found when over half of it is needed.
    rounded = pennies(max(stake, market.min_stake)) if stake > market.min_stake / 2 else 0.0
    return side, limit, rounded, payout + (rounded - stake) * limit if rounded else 0.0


@inner
def _hedge(market: Market, runner: Runner, target: float) -> bool:
    side, limit, stake, _ = _plan(market, runner, target)
    return stake > 0 and _send(market, runner, side, limit, stake, IMMEDIATE | HEDGE)


@inner
def _hedge_market(market: Market) -> bool:
    """Bring all runners to one swing. Any swing levels the market, so take the one that locks in most."""
    if market._fill_count == 0:
        return False
    for number in range(market._feed.runner_count):
        if market._runners[number]._in_flight:
            return False
    best, chosen = _worst_case(market, _MATCHED_ONLY) + DUST, math.nan
    for candidate in range(-1, market._feed.runner_count):
        leader = market._runners[max(candidate, 0)]
        target = 0.0 if candidate < 0 else leader.if_wins - leader.if_loses
        if candidate >= 0 and target == 0:
            continue
        _suppose_matched_only(market)
        for number in range(market._feed.runner_count):
            runner = market._runners[number]
            side, _, stake, payout = _plan(market, runner, target)
            if stake > 0:
                wins, loses = gains(side, payout / stake, stake)
                runner._wins, runner._loses = runner._wins + wins, runner._loses + loses
        worst = _supposed_worst(market)
        if worst > best:
            best, chosen = worst + DUST, target
    sent = False
    for number in range(0 if math.isnan(chosen) else market._feed.runner_count):
        sent |= _hedge(market, market._runners[number], chosen)
    return sent


send = linked(_send, bool, Market, Runner, int, float, float, int)
worst_case = linked(_worst_case, float, Market, int)
hedge_runner = linked(_hedge, bool, Market, Runner, float)
hedge_market = linked(_hedge_market, bool, Market)
