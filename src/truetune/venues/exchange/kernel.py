"""The kernel that replays markets, calling a step after each update."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types

from truetune.core.arrays import Floats
from truetune.core.jit import inner, kernel
from truetune.venues.exchange import book, matching, tape
from truetune.venues.exchange.market import MOST_ORDERS, REFUSALS, Market, worst_case
from truetune.venues.exchange.structs import link, pointer_to
from truetune.venues.exchange.tape import Events

# One market to replay, and the terms of its replay. Times are in milliseconds.
JOB = np.dtype(
    [(name, "i8") for name in ("start", "stop", "runners", "row", "seed")]
    + [(name, "f8") for name in ("commission", "min_stake", "max_exposure", "latency", "cancel_latency")]
    + [(name, "f8") for name in ("max_gap", "earliest", "latest", "in_play", "cut", "noise")]
)
TOTALS = ("pnl", "worst_case", "trades", "wins", "commission", "staked")
PNL, WORST_CASE, TRADES, WINS, COMMISSION, STAKED = range(len(TOTALS))
_TOO_MANY = f"it sent {MOST_ORDERS:,} bets in one market, which is the limit"
_USUAL_MOVE = 0.02  # about a tick, as a share of the price

_NUMBERS = types.float64[::1]
STEP = types.void(Market.layout, _NUMBERS, _NUMBERS)  # the market, the state, the parameters
StepEntry = Callable[[Market, Floats, Floats], None]
_market_in = pointer_to(Market.layout)


@inner
def _open(market: Market, job: Any, events: Events) -> None:
    market.min_stake, market.max_exposure = job.min_stake, job.max_exposure
    market._latency, market._cancel_latency, market._noise = job.latency, job.cancel_latency, job.seed
    market._now = market._stepped = -math.inf
    market._start, market.bet_delay = math.nan, 0.0
    market.places = market._flags = market._runner_count = 0
    market._order_count = market._live_count = market._fill_count = 0
    for reason in range(len(REFUSALS)):
        market._refused[reason] = 0
    count = 0
    while events[job.start + count].kind == tape.PRICE:
        count += 1
    market._price_count = count
    for number in range(job.runners):
        runner = market._runners[number]
        runner.index, runner.active, runner._removed, runner._in_flight = number, False, False, 0
        runner.volume = runner.if_wins = runner.if_loses = runner.unmatched = runner._paid = 0.0
        runner._last_price, runner._blur = math.nan, 1.0
        for side in range(2):
            runner._top[side] = 0
            for spot in range(count + 1):
                offer = book.level(runner, side, spot)
                rank = spot - 1 if side == tape.BACK else count - spot
                offer.price = events[job.start + rank].value if spot else math.nan
                offer.shown = offer.taken = 0.0


@inner
def _apply(market: Market, event: Any, runners: int) -> None:
    """The rare kinds of event."""
    runner = market._runners[0 if event.kind == tape.STATUS else event.runner]
    if event.kind == tape.RESTATED:
        runner.volume += event.value
    elif event.kind == tape.IMAGE:
        for number in range(runners):
            runner = market._runners[number]
            runner.volume, runner._last_price = 0.0, math.nan
            for side in range(2):
                for spot in range(market._price_count + 1):
                    book.level(runner, side, spot).shown = 0.0
    elif event.kind == tape.STATUS:
        market._flags, market.places, market.bet_delay = event.spot, event.runner, event.value
        # Waiting bets outlast a suspension before the off.
        if event.spot & tape.INTERRUPTED and event.spot & tape.IN_PLAY:
            matching.lapse(market)
    elif event.kind == tape.START:
        market._start = event.value
    elif event.kind == tape.LISTED:
        runner.selection_id, runner.handicap = int(event.value), event.spot / 100
        market._runner_count += 1
    elif event.kind == tape.ACTIVE:
        runner.active, runner._removed = True, False
    elif event.kind == tape.REMOVED:
        matching.remove(market, runner, event.value)
    elif event.kind == tape.RESULT:
        runner.active, runner._removed, runner._paid = False, False, event.value


@inner
def _before_step(market: Market, job: Any, state: Floats, first_state: Floats) -> bool:
    """Whether the step is called now. After a gap in the data, its state starts afresh."""
    to_start = market._start - market._now
    if market._runner_count == 0 or to_start > job.earliest or to_start < job.latest:
        return False
    if market._flags & tape.CLOSED or (market._flags & tape.IN_PLAY and not job.in_play):
        return False
    if market._now - market._stepped > job.max_gap:
        market._since = market._now
        for name in range(len(first_state)):
            for number in range(job.runners):
                state[name * tape.MOST_RUNNERS + number] = first_state[name]
    market._stepped = market._now
    for number in range(market._runner_count if job.noise else 0):
        market._noise = market._noise * 48271 % 2147483647  # Park and Miller's generator
        uniform = market._noise / 2147483647 - 0.5
        market._runners[number]._blur = 1 + job.noise * _USUAL_MOVE * math.sqrt(12) * uniform
    return True


@inner
def _total(market: Market, commission: float, totals: Floats) -> None:
    if market._order_count == MOST_ORDERS:
        raise RuntimeError(_TOO_MANY)
    gross = matching.settle(market)
    worst = min(worst_case(market, 0), gross)
    totals[PNL] += gross - commission * max(gross, 0.0)
    totals[WORST_CASE] += worst - commission * max(worst, 0.0)
    totals[COMMISSION] += commission * max(gross, 0.0)
    for number in range(market._order_count):
        order = market._orders[number]
        totals[TRADES] += order.matched > 0
        totals[WINS] += order._pnl > 0
        totals[STAKED] += order.matched


@kernel
def _replay(
    step: StepEntry,
    events: Events,
    jobs: Any,
    params: Floats,
    first_state: Floats,
    state: Floats,
    memory: Floats,
    totals: Floats,
) -> None:
    market = _market_in(memory)
    for number in range(len(jobs)):
        job = jobs[number]
        for trial in range(len(params)):  # innermost, so that a market's tape stays in the processor's cache
            _open(market, job, events)
            for event in events[job.start + market._price_count : job.stop]:
                if event.kind <= tape.LAY:
                    runner = market._runners[np.uint16(event.runner)]
                    side, spot = np.uint16(event.kind), np.uint32(event.spot)
                    offer = runner._book[side * np.uint64(book.SPOTS) + spot]
                    offer.shown = event.value
                    if offer.taken and 0 <= event.value < offer.taken:
                        offer.taken = event.value
                    runner._top[side] = max(runner._top[side], event.spot)
                elif event.kind == tape.UPDATE:
                    # The last update is whole, so the step sees it; then time moves on to this one.
                    if market._live_count:
                        matching.meet_crossing_offers(market)
                        matching.tidy(market)
                    if _before_step(market, job, state, first_state):
                        step(market, state, params[trial])
                    if event.value >= job.cut:
                        break
                    if market._live_count:
                        matching.deliver(market, event.value)
                        matching.tidy(market)
                    market._now = event.value
                elif event.kind == tape.TRADED:
                    market._runners[event.runner].volume += event.value
                    if market._live_count and market._flags & tape.OPEN:
                        matching.share_trade(market, event.runner, event.spot / 100, event.value)
                elif event.kind == tape.LAST_PRICE:
                    market._runners[event.runner]._last_price = event.value
                else:
                    _apply(market, event, job.runners)
            _total(market, job.commission, totals[trial, job.row])


@cache
def compiled_replay() -> Callable[..., None]:
    """The kernel for any step. Typed as a function pointer, the step stays out of the kernel's disk cache."""
    link()
    events = types.Array(numba.from_dtype(tape.EVENT), 1, "C", readonly=True)
    tables = types.float64[:, ::1], _NUMBERS, _NUMBERS, _NUMBERS, types.float64[:, :, ::1]
    dispatcher: Any = _replay
    entry: Callable[..., None] = dispatcher.compile(
        (types.FunctionType(STEP), events, numba.from_dtype(JOB)[::1], *tables)
    )
    return entry
