"""A store for results that many trials share, in bounded memory."""

import gc
import sys
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numpy as np

T = TypeVar("T")

DEFAULT_BYTES = 512 * 2**20
_ENTRY_BYTES = 400  # the key, the dictionary slots and the object header
_CONTAINERS = (tuple, list, dict, set, frozenset)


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
        self._footprints: dict[Hashable, tuple[int, list[np.ndarray]]] = {}  # the oldest first
        self._holders: dict[int, int] = {}  # by an array's id, the entries that hold it; it is counted once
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

    def clear(self) -> None:
        with self._lock:
            for kept in (self._values, self._footprints, self._holders, self._reused):
                kept.clear()
            self.used_bytes = 0

    def _keep(self, key: Hashable, value: Any) -> None:
        held = footprint(value, StageCache)
        with self._lock:
            if key in self._footprints:
                self._release(*self._footprints[key])
            self._values[key], self._footprints[key] = value, held
            self._hold(*held)
            while self.used_bytes > self.max_bytes and len(self._footprints) > 1:
                oldest = next(each for each in self._footprints if each != key)
                held = self._footprints.pop(oldest)
                if oldest in self._reused:  # it goes round once more
                    self._reused.discard(oldest)
                    self._footprints[oldest] = held
                else:
                    self._release(*held)
                    del self._values[oldest]

    def _hold(self, size: int, arrays: list[np.ndarray]) -> None:
        self.used_bytes += size + _ENTRY_BYTES
        for array in arrays:
            if id(array) not in self._holders:
                self.used_bytes += array.nbytes
            self._holders[id(array)] = self._holders.get(id(array), 0) + 1

    def _release(self, size: int, arrays: list[np.ndarray]) -> None:
        self.used_bytes -= size + _ENTRY_BYTES
        for array in arrays:
            self._holders[id(array)] -= 1
            if not self._holders[id(array)]:
                del self._holders[id(array)]
                self.used_bytes -= array.nbytes


def footprint(value: Any, boundary: type) -> tuple[int, list[np.ndarray]]:
    """The bytes that `value` holds outside arrays, and the arrays, which other values may share.

    A view keeps its whole array alive. An object with an `nbytes` is taken at its word. One that has a
    `boundary` as an attribute, as the data has its cache, lives on by itself and is not counted.
    """
    size, arrays, waiting = 0, [], [value]
    seen: dict[int, Any] = {}  # holding the objects keeps their ids from being reused
    while waiting:
        item = waiting.pop()
        if id(item) in seen or isinstance(item, (type, ModuleType, boundary)):
            continue
        seen[id(item)] = item
        if isinstance(item, np.ndarray):
            if isinstance(item.base, np.ndarray):
                waiting.append(item.base)
            else:
                arrays.append(item)
                waiting += item.ravel().tolist() if item.dtype == object else []
        elif type(item).__module__.startswith("pandas"):  # its own sizes leave out text, and repeat an index
            size += object.__sizeof__(item)
            waiting += gc.get_referents(item)
        elif isinstance(stated := getattr(item, "nbytes", None), int):
            size += stated
        elif not any(isinstance(part, boundary) for part in getattr(item, "__dict__", {}).values()):
            size += sys.getsizeof(item)
            waiting += _parts(item)
    return size, arrays


def _parts(item: Any) -> list[Any]:
    if isinstance(item, FunctionType):  # but not its module's globals
        return [item.__closure__, item.__defaults__]
    if not isinstance(item, _CONTAINERS) and any(
        "__getstate__" in vars(each) for each in type(item).__mro__[:-1]
    ):
        with suppress(Exception):  # a fitted tree's nodes are in C, and show only in its state
            return [item.__getstate__()]
    return gc.get_referents(item)
