"""A market's history as one flat array of events, and what is known about it without replaying them."""

from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

Events = NDArray[np.void]
EVENT = np.dtype([("kind", "i2"), ("runner", "i2"), ("spot", "i4"), ("value", "f8")])
# A value from the user's table, and the time in milliseconds from which a step may see it.
Cells = NDArray[np.void]
CELL = np.dtype([("known", "f8"), ("runner", "i4"), ("column", "i4"), ("value", "f8")])


def typed(constant: int) -> int:
    """Numba compiles a function again for each plain integer constant that it is called with; not for these."""
    return cast(int, np.int64(constant))


# The kinds of event. A tape opens with its PRICE events; each update then starts with an UPDATE.
(
    BACK,  # what can be backed at `spot` is now `value`; HIDDEN where a feed of best prices lost sight of it
    LAY,  # the same for laying. On both sides a higher spot is a better price, and spot 0 is no price
    UPDATE,  # `value` is its time in milliseconds; the last one is at infinity
    TRADED,  # `value` more was traded, counting both sides, at a price of `spot` hundredths
    RESTATED,  # the traded volume moved by `value` with no trade, as when a non-runner reprices it
    LAST_PRICE,
    PRICE,  # the next of the prices ever offered in this market, from the lowest
    IMAGE,  # the whole book follows
    STATUS,  # `spot` holds the flags below, `runner` the number of winners and `value` the bet delay
    START,  # the scheduled start, in milliseconds
    LISTED,  # `value` is the runner's selection id, and `spot` its handicap in hundredths
    ACTIVE,
    REMOVED,  # `value` is the reduction factor in percent, or VOIDS_ALL
    RESULT,  # `value` is the share of a stake that wins
    TAKES_SP,  # `value` is 1 while bets at the starting price are taken
    FACTOR,  # `value` is the runner's own reduction factor, just before another is removed
    STARTING_PRICE,
) = map(typed, range(17))
HIDDEN = VOIDS_ALL = -1.0
# INTERRUPTED marks the turn in play, and a suspension with a new version.
OPEN, CLOSED, IN_PLAY, INTERRUPTED, CAN_KEEP, COMPLETE, PASSIVE, PLACE, FINEST = (
    1 << bit for bit in range(9)
)

MOST_RUNNERS, MOST_PRICES, MOST_EVENTS = 1000, 2047, 100_000_000  # in one market
MILLISECOND = 10**6  # in the nanoseconds of `Times`
_LARGEST_SENT = 2**28  # bytes of one file's events that are pickled whole; a larger one is opened by its path


@lru_cache(maxsize=128)  # each map holds a file open
def _mapped(path: Path) -> Events:
    return np.asarray(np.memmap(path, EVENT, mode="r"))


@dataclass(frozen=True, eq=False)
class Tape:
    """The events of all the markets of one file: in memory, or mapped from the cache when asked for."""

    source: Events | Path

    @property
    def events(self) -> Events:
        return _mapped(self.source) if isinstance(self.source, Path) else self.source

    def __reduce__(self) -> tuple[Any, ...]:
        return Tape, (self.events if self.events.nbytes <= _LARGEST_SENT else self.source,)


@dataclass(frozen=True)
class Listing:
    """One market of a file, as its last definition has it. Times are in milliseconds."""

    market_id: str
    name: str
    event: str  # markets with one `event` share a result, as the win and place markets of a race do
    league: str  # the course, or else the country; streams name no competition
    sport: str  # Betfair's event type id
    market_type: str | None
    market_time: str | None
    status: str
    went_in_play: bool
    base_rate: float | None  # the commission, as a share
    runners: list[str]  # the selection id, with the handicap if it has one
    runner_names: list[str]
    winners: list[int]
    updates: int
    first_time: int
    last_time: int
    unusable: str | None  # why it cannot be traded
    doubt: str | None  # why its settlement may be inexact
    digest: str
    length: int  # in events


@dataclass(frozen=True)
class Recording:
    """A market's listing, and where its events lie."""

    listing: Listing
    tape: Tape
    start: int
    cells: Cells = field(default_factory=lambda: np.empty(0, CELL), compare=False)  # the earliest first

    @property
    def events(self) -> Events:
        return self.tape.events[self.start : self.start + self.listing.length]
