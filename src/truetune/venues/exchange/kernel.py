"""The kernel that replays markets, calling a step after each update.

Trials run side by side, each in a lane. The recording is read once for them all, and a lane holds only its own
bets, and its own best prices, which change far less often than the book does.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any

import numba
import numpy as np
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros

from truetune.core.arrays import Floats
from truetune.core.jit import inner, kernel
from truetune.venues.exchange import book, matching, settling, tape
from truetune.venues.exchange.book import LANES, Book
from truetune.venues.exchange.feed import Event, Job, MarketFeed
from truetune.venues.exchange.ladder import DUST
from truetune.venues.exchange.market import Market
from truetune.venues.exchange.orders import REFUSALS
from truetune.venues.exchange.structs import ELSEWHERE, Struct, caller_of, link, pointer_to
from truetune.venues.exchange.tape import BACK, LAY, MOST_RUNNERS, Cells

_USUAL_MOVE = 0.02  # about a tick, as a share of the price
_BITS = 64  # of the number that marks stale runners; each bit stands for every 64th of them


class Batch(Struct):
    lanes: Annotated[int, range(LANES + 1)]
    books: Annotated[list[Book], MOST_RUNNERS, ELSEWHERE]
    feed: MarketFeed
    markets: Annotated[list[Market], LANES]


STEP = types.void(Batch.layout)  # the user's step, for each lane
StepEntry = Callable[[Batch], None]
_batch_in, _call_step = pointer_to(Batch.layout), caller_of(STEP)


@inner
def _open(batch: Batch) -> None:
    feed, job = batch.feed, batch.feed.job
    feed.now = feed.stepped = -math.inf
    feed.start, feed.bet_delay, feed.next_due, feed.noise = math.nan, 0.0, math.inf, job.seed
    feed.places = feed.flags = feed.runner_count = feed.live_count = 0
    feed.takes_sp = feed.moved = False
    count = 0
    while job.events[count].kind == tape.PRICE:
        count += 1
    feed.price_count = count
    for number in range(job.runners):
        own = batch.books[number]
        own.volume = own.volume_at_sp = own.paid = own.factor = 0.0
        own.last_price = own.starting_price = math.nan
        own.blur, own.removed = 1.0, False
        for side in range(2):
            own.top[side] = own.floor[side] = 0
            for spot in range(count + 1):
                offer = book.level(own, side, spot)
                rank = spot - 1 if side == BACK else count - spot
                offer.price = job.events[rank].value if spot else math.nan
                offer.shown = offer.most_taken = 0.0
    for lane in range(batch.lanes):
        market = batch.markets[lane]
        market.min_stake, market.max_exposure, market._next_due = job.min_stake, job.max_exposure, math.inf
        market._order_count = market._live_count = market._fill_count = 0
        market._untidy = False
        for reason in range(len(REFUSALS)):
            market._refused[reason] = 0
        for number in range(job.runners):
            runner = market._runners[number]
            runner.index, runner._lane, runner.active, runner._in_flight = number, lane, False, 0
            runner.if_wins = runner.if_loses = runner.unmatched = 0.0
            runner.best_back = runner.best_lay = runner.mid = math.nan
            runner._true_mid = runner._first_chance = math.nan
            runner._best[BACK] = runner._best[LAY] = 0


@inner
def _requote(batch: Batch, stale: int) -> None:
    """Find each lane's best prices again, for the runners that `stale` marks."""
    while stale:
        number, stale = trailing_zeros(stale), stale & (stale - 1)
        while number < batch.feed.job.runners:
            own = batch.books[number]
            back, lay = book.best_shown(own, BACK), book.best_shown(own, LAY)
            any_taken = book.level(own, BACK, back).most_taken + book.level(own, LAY, lay).most_taken > 0
            for lane in range(batch.lanes):
                book.quote(batch.markets[lane]._runners[number], back, lay)
            for lane in range(batch.lanes if any_taken else 0):
                book.quote_what_is_left(batch.markets[lane]._runners[number])
            number += _BITS
    batch.feed.moved = True


@inner
def _apply(batch: Batch, event: Event) -> None:
    """The rare kinds of event, as far as they are the same for all lanes."""
    feed, own = batch.feed, batch.books[0 if event.kind == tape.STATUS else event.runner]
    if event.kind == tape.IMAGE:
        for number in range(feed.job.runners):
            own = batch.books[number]
            own.volume, own.last_price = 0.0, math.nan
            for side in range(2):
                for spot in range(feed.price_count + 1):
                    book.level(own, side, spot).shown = 0.0
    elif event.kind == tape.STATUS:
        feed.flags, feed.places, feed.bet_delay = event.spot, event.runner, event.value
    elif event.kind == tape.START:
        feed.start = event.value
    elif event.kind == tape.LISTED:
        feed.runner_count += 1
    elif event.kind == tape.ACTIVE or event.kind == tape.REMOVED:
        own.removed = event.kind == tape.REMOVED
    elif event.kind == tape.RESULT:
        own.removed, own.paid = False, event.value
    elif event.kind == tape.TAKES_SP:
        feed.takes_sp = event.value > 0
    elif event.kind == tape.FACTOR:
        own.factor = event.value
    elif event.kind == tape.STARTING_PRICE:
        own.starting_price, own.volume_at_sp = event.value, own.volume


@inner
def _apply_in_lane(market: Market, event: Event) -> None:
    runner = market._runners[0 if event.kind == tape.STATUS else event.runner]
    if event.kind == tape.STATUS:
        # Waiting bets outlast a suspension before the off.
        if event.spot & tape.INTERRUPTED and event.spot & tape.IN_PLAY:
            matching.lapse(market)
    elif event.kind == tape.LISTED:
        runner.selection_id, runner.handicap = int(event.value), event.spot / 100
    elif event.kind == tape.ACTIVE or event.kind == tape.RESULT:
        runner.active = event.kind == tape.ACTIVE
    elif event.kind == tape.REMOVED:
        matching.remove(market, runner, event.value)
    elif event.kind == tape.STARTING_PRICE:
        matching.match_at_sp(market, runner, event.value)


@inner
def _before_step(batch: Batch, cells: Cells, first_state: Floats) -> bool:
    """Whether the step is called now. After a gap in the data, its state starts afresh."""
    feed, job = batch.feed, batch.feed.job
    to_start = feed.start - feed.now
    if feed.runner_count == 0 or to_start > job.earliest or to_start < job.latest:
        return False
    if feed.flags & tape.CLOSED or (feed.flags & tape.IN_PLAY and not job.in_play):
        return False
    if feed.now - feed.stepped > job.max_gap:
        feed.since, feed.next_cell = feed.now, job.first_cell
        for lane in range(batch.lanes):
            state = batch.markets[lane]._state
            for name in range(len(first_state)):
                # A column is blank to its end, so that a step may take the least or the most of it.
                for number in range(job.runners if name < job.first_column else MOST_RUNNERS):
                    state[name * MOST_RUNNERS + number] = first_state[name]
    while feed.next_cell < job.last_cell and cells[feed.next_cell].known <= feed.now:
        cell = cells[feed.next_cell]
        place = (job.first_column + cell.column) * MOST_RUNNERS + cell.runner
        for lane in range(batch.lanes):
            batch.markets[lane]._state[place] = cell.value
        feed.next_cell += 1
    feed.stepped = feed.now
    feed.time, feed.to_start, feed.watched = feed.now / 1000, to_start / 1000, (feed.now - feed.since) / 1000
    for number in range(feed.runner_count if job.noise else 0):
        feed.noise = feed.noise * 48271 % 2147483647  # Park and Miller's generator
        uniform = feed.noise / 2147483647 - 0.5
        blur = batch.books[number].blur = 1 + job.noise * _USUAL_MOVE * math.sqrt(12) * uniform
        for lane in range(batch.lanes):
            runner = batch.markets[lane]._runners[number]
            runner.mid = runner._true_mid * blur
    return True


@inner
def _deliver(batch: Batch, time: float) -> None:
    batch.feed.next_due = math.inf
    for lane in range(batch.lanes):
        market = batch.markets[lane]
        if market._next_due < time:
            matching.deliver(market, time)
        batch.feed.next_due = min(batch.feed.next_due, market._next_due)


@kernel
def _replay(step: int, cells: Cells, first_state: Floats, memory: Any, jobs: Any, totals: Floats) -> None:
    batch = _batch_in(memory)
    feed, books = batch.feed, batch.books
    for number in range(len(jobs)):
        feed.job = jobs[number]
        _open(batch)
        stale = 0
        for at in range(feed.price_count, feed.job.event_count):
            event = feed.job.events[np.uint64(at)]
            if event.kind <= LAY:
                # With no branch, since the processor cannot guess which changes move a best price.
                runner = np.uint16(event.runner)  # unsigned, which spares the check for a negative index
                side: Any = np.uint16(event.kind)
                own, offer = books[runner], book.level(books[runner], side, event.spot)
                comes_or_goes = min(offer.shown, event.value) - offer.most_taken < DUST
                stale |= (comes_or_goes & (event.spot >= own.floor[side])) << (runner % _BITS)
                own.top[side], offer.shown = max(own.top[side], event.spot), event.value
                if offer.most_taken > event.value >= 0:
                    book.shrink_takings(own, side, event.spot, event.value)
            elif event.kind == tape.UPDATE:
                # The last update is whole, so the step sees it; then time moves on to this one.
                if stale:
                    _requote(batch, stale)
                    stale = 0
                if feed.live_count and feed.moved:
                    for lane in range(batch.lanes):
                        matching.meet_crossing_offers(batch.markets[lane])
                feed.moved = False
                if _before_step(batch, cells, first_state):
                    _call_step(step, batch)
                if event.value >= feed.job.cut:
                    break
                if feed.next_due < event.value:
                    _deliver(batch, event.value)
                feed.now = event.value
            elif event.kind == tape.TRADED:
                books[event.runner].volume += event.value
                for lane in range(batch.lanes if feed.live_count and feed.flags & tape.OPEN else 0):
                    matching.share_trade(batch.markets[lane], event.runner, event.spot / 100, event.value)
            elif event.kind == tape.LAST_PRICE:
                books[event.runner].last_price = event.value
            elif event.kind == tape.RESTATED:
                books[event.runner].volume += event.value
            else:
                _apply(batch, event)
                _requote(batch, ~0)  # which also has waiting bets looked at again
                for lane in range(batch.lanes):
                    _apply_in_lane(batch.markets[lane], event)
        settling.find_closing_chances(books, feed)
        for lane in range(batch.lanes):
            settling.settle(batch.markets[lane], totals[lane, feed.job.row])


@cache
def compiled_replay() -> Callable[..., None]:
    """The kernel for any step. Passed by its address, the step stays out of the kernel's disk cache."""
    link()
    tables = numba.from_dtype(tape.CELL)[::1], types.float64[::1], types.uint8[::1], Job.layout[::1]
    dispatcher: Any = _replay
    entry: Callable[..., None] = dispatcher.compile((types.int64, *tables, types.float64[:, :, ::1]))
    return entry
