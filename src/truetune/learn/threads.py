"""Keeping numerical libraries to one thread while a model is fitted.

Trials already run side by side. A library's own threads would fight them for the cores, many times slower,
and make sums depend on the machine.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

_lock = threading.Lock()
# BLAS has one setting a process: the first fit in lowers it, the last out restores it.
_holders: list[Any] = []


@lru_cache(maxsize=1)
def _libraries(modules_loaded: int) -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def one_thread() -> Iterator[None]:
    with _lock:
        libraries = _libraries(len(sys.modules))
        _holders.append(_holders[0] if _holders else libraries.limit(limits=1, user_api="blas"))
    try:
        with libraries.select(user_api="openmp").limit(limits=1):
            yield
    finally:
        with _lock:
            limit = _holders.pop()
            if not _holders:
                limit.restore_original_limits()
