"""`record-trades`, once or following a stream."""

import time
from collections.abc import Iterator

from truetune.core.errors import InputError
from truetune.runs.paper.desk import Recording, Request, length_of, open_desk

_POLL_SECONDS = 0.2


def run_record(request: Request) -> Recording:
    with open_desk(request) as desk:
        return desk.trade(desk.intake.read())


def run_follow(request: Request, idle: str | None) -> Iterator[Recording]:
    """A recording each time the files grow, until they have not for `idle`. Stale data is waited out."""
    patience, grew = length_of(idle or "none", "idle") or 0, time.monotonic_ns()
    with open_desk(request) as desk:
        if (stream := desk.loaded.venue.follow(desk.intake.source)) is None:
            raise InputError(
                "only exchange streams can be followed; run record-trades after each update instead"
            )
        for data in stream:
            if data is not None:
                yield desk.trade(desk.intake.markets(data), refuse_stale=False)
                grew = time.monotonic_ns()
            elif time.monotonic_ns() - grew >= patience:
                return
            else:
                time.sleep(_POLL_SECONDS)
