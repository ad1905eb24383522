"""What a step sees and can do: send bets within the exposure limit, and hedge.

The classes describe compiled records: Python never makes one.
"""

import math
from typing import Annotated

from truetune.core.jit import inner
from truetune.venues.exchange import book
from truetune.venues.exchange.book import Runner
from truetune.venues.exchange.ladder import DUST, moved, pennies
from truetune.venues.exchange.structs import Struct, linked
from truetune.venues.exchange.tape import BACK, COMPLETE, FINEST, IN_PLAY, LAY, MOST_RUNNERS, OPEN, typed

_MATCHED_ONLY = typed(0)  # how many unmatched orders count
MOST_ORDERS = 100_000  # in one market
MOST_FILLS = 4 * MOST_ORDERS
KEEP, IMMEDIATE, ALL_OR_NONE, HEDGE = 1, 2, 4, 8
REFUSALS = (
    "the market was suspended or the runner was not active",
    "the price is not on the ladder",
    "the stake is under account.min_stake",
    "they would have passed account.max_exposure",
)
NOT_OPEN, OFF_LADDER, TOO_SMALL, TOO_RISKY = range(len(REFUSALS))


class ExchangeOrder(Struct):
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

    @property
    def is_back(self) -> bool:
        return self._side == BACK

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

    places: int  # the number of winners; 0 where it is not fixed
    bet_delay: float
    min_stake: float
    max_exposure: float
    _now: float  # private times are in milliseconds, as on the tape
    _start: float
    _since: float
    _stepped: float
    _latency: float
    _cancel_latency: float
    _flags: int
    _price_count: int
    _runner_count: int
    _order_count: int
    _live_count: int
    _fill_count: int
    _noise: int  # the state of the noise test's generator
    _refused: Annotated[list[int], len(REFUSALS)]
    _live: Annotated[list[int], MOST_ORDERS]  # the orders with something remaining, first in line first
    _orders: Annotated[list[ExchangeOrder], MOST_ORDERS]
    _fills: Annotated[list[Fill], MOST_FILLS]
    _runners: Annotated[list[Runner], MOST_RUNNERS]

    @property
    def time(self) -> float:
        """Since 1970."""
        return self._now / 1000

    @property
    def to_start(self) -> float:
        """Until the scheduled start; negative after it."""
        return (self._start - self._now) / 1000

    @property
    def watched(self) -> float:
        """Since the state was last fresh: the step's first call, or the end of a gap in the data."""
        return (self._now - self._since) / 1000

    @property
    def is_open(self) -> bool:
        return self._flags & OPEN != 0

    @property
    def in_play(self) -> bool:
        return self._flags & IN_PLAY != 0

    @property
    def runners(self) -> list[Runner]:
        return self._runners[: self._runner_count]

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
        return moved(float(price), int(ticks), self._flags & FINEST != 0)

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

    def cancel_order(self, order: ExchangeOrder) -> None:
        order._cancel_at = min(order._cancel_at, self._now + self._cancel_latency)
        if order.remaining > 0:
            order._cancelled = min(order._cancelled, self._now)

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
def gains(side: int, price: float, stake: float) -> tuple[float, float]:
    """What a matched bet makes if its runner wins, and if it loses."""
    backed = stake if side == BACK else -stake
    return backed * (price - 1), -backed


@inner
def _suppose_matched_only(market: Market) -> None:
    """Start a what-if: `_wins` and `_loses` are scratch copies of each runner's position."""
    for number in range(market._runner_count):
        runner = market._runners[number]
        runner._wins, runner._loses = runner.if_wins, runner.if_loses


@inner
def _supposed_worst(market: Market) -> float:
    """The what-if's P&L, before commission, if the runners that hurt most take the paid places."""
    total = 0.0
    for number in range(market._runner_count):
        runner = market._runners[number]
        total += runner._loses
        runner._swing = math.inf if runner._removed else runner._wins - runner._loses
    # With no fixed number of winners, or with runners still to be listed, a listed runner need not win.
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
def _worst_case(market: Market, unmatched: int) -> float:
    """With the first `unmatched` live orders counted as matched where they lose, and as lapsed elsewhere."""
    _suppose_matched_only(market)
    for place in range(unmatched):
        order = market._orders[market._live[place]]
        wins, loses = gains(order._side, order.price, order.remaining)
        market._runners[order.runner]._wins += min(wins, 0.0)
        market._runners[order.runner]._loses += min(loses, 0.0)
    return _supposed_worst(market)


@inner
def _terms(keep: bool, immediate: bool, all_or_none: bool) -> int:
    return KEEP * keep + IMMEDIATE * immediate + ALL_OR_NONE * all_or_none


@inner
def _send(market: Market, runner: Runner, side: int, price: float, stake: float, how: int) -> bool:
    """The bet starts on its way to the exchange, or is counted as refused."""
    on_ladder, stake = moved(price, 0, market._flags & FINEST != 0), pennies(stake)
    if not (market._flags & OPEN and runner.active):
        refusal = NOT_OPEN
    elif not abs(on_ladder - price) < 1e-6:
        refusal = OFF_LADDER
    elif not max(market.min_stake, 0.01) <= stake < math.inf:
        refusal = TOO_SMALL
    else:
        if market._order_count == MOST_ORDERS:
            return False  # the kernel stops the trial
        before = _worst_case(market, market._live_count)
        order = market._orders[market._order_count]
        order.runner, order._side, order._terms = runner.index, side, how
        order.price = order._asked = on_ladder
        order.stake, order.remaining, order.matched = stake, stake, 0.0
        order._sent, order._cancel_at, order._arrived = market._now, math.inf, False
        order._cancelled = math.inf
        order._due = market._now + market._latency
        order._delayed = market.bet_delay == 0
        order._payout = order._pnl = 0.0
        market._live[market._live_count] = market._order_count
        market._live_count += 1
        if _worst_case(market, market._live_count) > min(-market.max_exposure, before) - 1e-7:
            market._order_count += 1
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
    spot = book.best(runner, side) if runner.active and not runner._in_flight else 0
    while spot > 0 and abs(gap) - payout > DUST:
        offer = book.level(runner, side, spot)
        limit, part = offer.price, min(offer.shown - offer.taken, (abs(gap) - payout) / offer.price)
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
    for number in range(market._runner_count):
        if market._runners[number]._in_flight:
            return False
    best, chosen = _worst_case(market, _MATCHED_ONLY) + DUST, math.nan
    for candidate in range(-1, market._runner_count):
        leader = market._runners[max(candidate, 0)]
        target = 0.0 if candidate < 0 else leader.if_wins - leader.if_loses
        if candidate >= 0 and target == 0:
            continue
        _suppose_matched_only(market)
        for number in range(market._runner_count):
            runner = market._runners[number]
            side, _, stake, payout = _plan(market, runner, target)
            if stake > 0:
                wins, loses = gains(side, payout / stake, stake)
                runner._wins, runner._loses = runner._wins + wins, runner._loses + loses
        worst = _supposed_worst(market)
        if worst > best:
            best, chosen = worst + DUST, target
    sent = False
    for number in range(0 if math.isnan(chosen) else market._runner_count):
        sent |= _hedge(market, market._runners[number], chosen)
    return sent


send = linked(_send, bool, Market, Runner, int, float, float, int)
worst_case = linked(_worst_case, float, Market, int)
hedge_runner = linked(_hedge, bool, Market, Runner, float)
hedge_market = linked(_hedge_market, bool, Market)
