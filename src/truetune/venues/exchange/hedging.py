"""The bets that level a runner or a market, at the prices on offer."""

import math
from typing import TYPE_CHECKING

from truetune.core.jit import inner
from truetune.venues.exchange import book
from truetune.venues.exchange.book import Runner
from truetune.venues.exchange.ladder import DUST, pennies
from truetune.venues.exchange.orders import (
    HEDGE,
    IMMEDIATE,
    gains,
)
from truetune.venues.exchange.risk import suppose_matched_only, supposed_worst, worst_case
from truetune.venues.exchange.sending import send
from truetune.venues.exchange.tape import BACK, LAY, typed

if TYPE_CHECKING:
    from truetune.venues.exchange.market import Market

_MATCHED_ONLY = typed(0)  # how many unmatched orders count
_UNDER_HALF = 0.4999


@inner
def _plan(market: "Market", runner: Runner, target: float) -> tuple[int, float, float, float]:
    """The bet that brings the runner's swing to `target` at the prices on offer: side, limit, stake, payout."""
    gap = runner.if_wins - runner.if_loses - target
    side = LAY if gap > 0 else BACK
    limit = stake = payout = 0.0
    price = book.best_price(runner, side)
    # Most runners are level already, to within half the least stake at an offer that covers the rest.
    at_best = book.on_offer(runner, side, runner._best[side])
    if abs(gap) < price * min(_UNDER_HALF * market.min_stake, at_best):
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
def hedge_runner(market: "Market", runner: Runner, target: float) -> bool:
    side, limit, stake, _ = _plan(market, runner, target)
    return stake > 0 and send(market, runner, side, limit, stake, IMMEDIATE | HEDGE)


@inner
def hedge_market(market: "Market") -> bool:
    """Bring all runners to one swing. Any swing levels the market, so take the one that locks in most."""
    if market._fill_count == 0:
        return False
    for number in range(market._feed.runner_count):
        if market._runners[number]._in_flight:
            return False
    best, chosen = worst_case(market, _MATCHED_ONLY) + DUST, math.nan
    for candidate in range(-1, market._feed.runner_count):
        leader = market._runners[max(candidate, 0)]
        target = 0.0 if candidate < 0 else leader.if_wins - leader.if_loses
        if candidate >= 0 and target == 0:
            continue
        suppose_matched_only(market)
        for number in range(market._feed.runner_count):
            runner = market._runners[number]
            side, _, stake, payout = _plan(market, runner, target)
            if stake > 0:
                wins, loses = gains(side, payout / stake, stake)
                runner._wins, runner._loses = runner._wins + wins, runner._loses + loses
        worst = supposed_worst(market)
        if worst > best:
            best, chosen = worst + DUST, target
    sent = False
    for number in range(0 if math.isnan(chosen) else market._feed.runner_count):
        sent |= hedge_runner(market, market._runners[number], chosen)
    return sent
