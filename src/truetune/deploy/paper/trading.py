"""`record-trades`, once or following a stream."""

import time
from collections.abc import Iterator

from truetune.core.errors import InputError
from truetune.deploy.paper.trader import PaperRequest, RecordedTrades, length_of, open_trader

_POLL_SECONDS = 0.2


def run_record(request: PaperRequest) -> RecordedTrades:
    with open_trader(request) as trader:
        return trader.trade(trader.intake.read())


def run_follow(request: PaperRequest, idle: str | None) -> Iterator[RecordedTrades]:
    """A recording each time the files grow, until they have not for `idle`. Stale data is waited out."""
    patience, grew = length_of(idle or "none", "idle") or 0, time.monotonic_ns()
    with open_trader(request) as trader:
        if (stream := trader.loaded.venue.follow(trader.intake.source)) is None:
            raise InputError(
                "only exchange streams can be followed; run record-trades after each update instead"
            )
        for data in stream:
            if data is not None:
                yield trader.trade(trader.intake.markets(data), refuse_stale=False)
                grew = time.monotonic_ns()
            elif time.monotonic_ns() - grew >= patience:
                return
            else:
                time.sleep(_POLL_SECONDS)
