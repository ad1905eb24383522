"""A store for results that many trials share, in bounded memory."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

T = TypeVar("T")

DEFAULT_BYTES = 512 * 2**20
_ENTRY_BYTES = 400  # the key, the dictionary slots and the object header


def size_of(value: Any) -> int:
    if isinstance(value, tuple | list):
        return sum(map(size_of, value))
    if hasattr(value, "memory_usage"):
        return int(value.size) * 8
    return int(getattr(value, "nbytes", 0))


class StageCache:
    """Computes each key once, even when threads ask together, and drops old entries that are not in use when full.

    Key an entry by its stage's parameters and those of the stages before it. A copy sent to another
    process starts empty.
    """

    def __init__(self, max_bytes: int = DEFAULT_BYTES) -> None:
        self.max_bytes = max_bytes
        self.used_bytes = 0
        self._values: dict[Hashable, Any] = {}
        self.peek: Callable[[Hashable], Any] = self._values.get  # None when absent; for the hottest paths
        self._sizes: dict[Hashable, int] = {}
        self._reused: set[Hashable] = set()
        self._computing: dict[Hashable, threading.Lock] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return StageCache, (self.max_bytes,)

    def get(self, key: Hashable, compute: Callable[..., T], *arguments: Any) -> T:
        """The value under `key`, from `compute(*arguments)` the first time."""
        value = self._values.get(key)
        if value is not None:
            self._reused.add(key)
        else:
            with self._computing.setdefault(key, threading.Lock()):
                try:
                    value = self._values.get(key)
                    if value is None:
                        value = compute(*arguments)
                        self._keep(key, value)
                finally:
                    self._computing.pop(key, None)
        return cast(T, value)

    def values(self) -> list[Any]:
        return list(self._values.values())

    def _keep(self, key: Hashable, value: Any) -> None:
        size = size_of(value) + _ENTRY_BYTES
        with self._lock:
            self.used_bytes += size - self._sizes.get(key, 0)
            self._values[key], self._sizes[key] = value, size
            while self.used_bytes > self.max_bytes and len(self._sizes) > 1:
                oldest = next(each for each in self._sizes if each != key)
                size = self._sizes.pop(oldest)
                if oldest in self._reused:  # it goes round once more
                    self._reused.discard(oldest)
                    self._sizes[oldest] = size
                else:
                    self.used_bytes -= size
                    del self._values[oldest]
