"""What a recording shows of one market at the moment, which is the same for every trial."""

from typing import Annotated

import numba

from truetune.venues.exchange.structs import ELSEWHERE, Struct, Text
from truetune.venues.exchange.tape import EVENT, MOST_EVENTS, MOST_RUNNERS


class Event:
    """One row of a tape."""

    layout = numba.from_dtype(EVENT)
    kind: int
    runner: int
    spot: int
    value: float


class Job(Struct):
    """One market to replay, and the terms of its replay. Times are in milliseconds."""

    events: Annotated[list[Event], MOST_EVENTS, ELSEWHERE]
    event_count: int
    first_cell: int  # of its cells from the user's table
    last_cell: int
    first_column: int  # the row of the step's state that holds that table's first column
    runners: int
    row: int  # of the totals
    seed: int
    commission: float
    min_stake: float
    max_exposure: float
    latency: float
    cancel_latency: float
    max_gap: float
    earliest: float
    latest: float
    in_play: bool
    cut: float
    noise: float
    market_id: Text
    market_type: Text


class MarketFeed(Struct):
    # In seconds, as a step reads them.
    time: float
    to_start: float
    watched: float
    bet_delay: float
    flags: int
    places: int
    runner_count: Annotated[int, range(MOST_RUNNERS + 1)]
    takes_sp: bool
    # In milliseconds, as on the tape.
    now: float
    start: float
    since: float
    stepped: float
    next_due: float  # no bet or cancel of any trial reaches the exchange before this
    live_count: int  # of all trials' orders
    moved: bool  # a waiting bet may now meet an offer, or be finished
    price_count: int
    next_cell: int
    noise: int  # the state of the noise test's generator
    job: Job
