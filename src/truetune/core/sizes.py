"""How much memory a value keeps alive."""

import gc
import sys
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

_CONTAINERS = (tuple, list, dict, set, frozenset)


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
