"""Sending bets, if the exchange and the exposure limit allow them, and hedging."""

import math
from typing import TYPE_CHECKING

from truetune.core.jit import inner
from truetune.venues.exchange import book, risk
from truetune.venues.exchange.ladder import DUST, moved, pennies
from truetune.venues.exchange.risk import NONE
from truetune.venues.exchange.tape import BACK, FINEST, LAY, OPEN

if TYPE_CHECKING:
    from truetune.venues.exchange.market import Market, Runner

MOST_ORDERS = 100_000  # in one market
KEEP, IMMEDIATE, ALL_OR_NONE, HEDGE = 1, 2, 4, 8
REFUSALS = (
    "the market was suspended or the runner was not active",
    "the price is not on the ladder",
    "the stake is under account.min_stake",
    "they would have passed account.max_exposure",
)
NOT_OPEN, OFF_LADDER, TOO_SMALL, TOO_RISKY = range(len(REFUSALS))


@inner
def terms(keep: bool, immediate: bool, all_or_none: bool) -> int:
    return KEEP * keep + IMMEDIATE * immediate + ALL_OR_NONE * all_or_none


@inner
def send(market: "Market", runner: "Runner", side: int, price: float, stake: float, how: int) -> bool:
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
        before = risk.worst_case(market, market._live_count)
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
        if risk.worst_case(market, market._live_count) > min(-market.max_exposure, before) - 1e-7:
            market._order_count += 1
            runner.unmatched = pennies(runner.unmatched + stake)
            runner._in_flight += 1
            return True
        market._live_count -= 1
        refusal = TOO_RISKY
    market._refused[refusal] += 1
    return False


@inner
def _plan(market: "Market", runner: "Runner", target: float) -> tuple[int, float, float, float]:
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
def hedge(market: "Market", runner: "Runner", target: float) -> bool:
    side, limit, stake, _ = _plan(market, runner, target)
    return stake > 0 and send(market, runner, side, limit, stake, IMMEDIATE | HEDGE)


@inner
def hedge_market(market: "Market") -> bool:
    """Bring all runners to one swing. Any swing levels the market, so take the one that locks in most."""
    for number in range(market._runner_count):
        if market._runners[number]._in_flight:
            return False
    best, chosen = risk.worst_case(market, NONE) + DUST, math.nan
    for candidate in range(-1, market._runner_count):
        leader = market._runners[max(candidate, 0)]
        target = 0.0 if candidate < 0 else leader.if_wins - leader.if_loses
        if candidate >= 0 and target == 0:
            continue
        risk.suppose_matched_only(market)
        for number in range(market._runner_count):
            runner = market._runners[number]
            side, _, stake, payout = _plan(market, runner, target)
            if stake > 0:
                wins, loses = risk.gains(side, payout / stake, stake)
                runner._wins, runner._loses = runner._wins + wins, runner._loses + loses
        worst = risk.supposed_worst(market)
        if worst > best:
            best, chosen = worst + DUST, target
    sent = False
    for number in range(0 if math.isnan(chosen) else market._runner_count):
        sent |= hedge(market, market._runners[number], chosen)
    return sent
