"""Offering the parts of one task, such as a trial's folds, to workers that have nothing else to do."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

IDLE_THREADS: ContextVar[Executor | None] = ContextVar("idle threads", default=None)


def side_by_side(function: Callable[[T], R], parts: Sequence[T], worthwhile: bool = True) -> list[R]:
    """`function` of each part. The caller does every part that no idle thread has begun, so it never starves."""
    threads = IDLE_THREADS.get()
    if threads is None or len(parts) < 2 or not worthwhile:
        return [function(part) for part in parts]
    # Helpers start from the far end, where a walk forward has its largest folds.
    offers = [threads.submit(function, part) for part in reversed(parts)][::-1]
    try:
        return [
            function(part) if offer.cancel() else offer.result()
            for part, offer in zip(parts, offers, strict=True)
        ]
    finally:
        for offer in offers:
            offer.cancel()
