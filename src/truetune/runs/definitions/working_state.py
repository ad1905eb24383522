"""What a run changes in the user's values, such as a counter or a cache, is no edit.

Each change is remembered by its key. While that key still holds what the run left there, the same code sees it
as it was before. A setting beside it in the same dict, or one that the user has set since, reads as it is. So
does everything for other code, which may well depend on what the run left.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from types import CellType
from typing import Any

import numpy as np

from truetune.runs.definitions.arrays import TABLES, Snapshot

Contents = dict[Any, Any]

_ABSENT = object()
_MOST_HOLDERS = 64  # remembering one keeps it, and whatever a run has put in it, alive


@dataclass(frozen=True)
class _Held:
    holder: Any
    code: frozenset[str]  # whose run it was
    before: Contents
    after: Contents  # once the run is over, both have only the keys that it changed


_changed: dict[int, _Held] = {}  # by the holder's id
_watched: ContextVar[dict[int, _Held] | None] = ContextVar("watched", default=None)


@contextmanager
def watching() -> Iterator[None]:
    """Around a command. Whatever changes in the values that it captures is the doing of its run."""
    watched: dict[int, _Held] = {}
    token = _watched.set(watched)
    try:
        yield
    finally:
        _watched.reset(token)
        for held in watched.values():
            with suppress(TypeError, ValueError):  # the run put something odd into a table
                _remember(held)
        for oldest in list(_changed)[: -max(_MOST_HOLDERS, len(watched))]:
            _changed.pop(oldest, None)


def as_the_user_set_it(holder: Any, code: frozenset[str]) -> Contents:
    """The contents of a container, an object, a closure's cell or a module's globals, for a run of `code`."""
    contents, earlier = _contents(holder), _changed.get(id(holder))
    if earlier and not earlier.code.isdisjoint(code):
        for key, left in earlier.after.items():
            if _alike(contents.get(key, _ABSENT), left):
                contents[key] = earlier.before[key]
        contents = {key: value for key, value in contents.items() if value is not _ABSENT}
    if (watched := _watched.get()) is not None:
        watched.setdefault(id(holder), _Held(holder, code, contents, {}))
    return contents


def _remember(held: _Held) -> None:
    before, after = held.before, _contents(held.holder)
    keys = [key for key in before | after if not _alike(before.get(key, _ABSENT), after.get(key, _ABSENT))]
    if keys:
        before, after = ({key: each.get(key, _ABSENT) for key in keys} for each in (before, after))
        _changed.pop(id(held.holder), None)  # so that it is the newest
        _changed[id(held.holder)] = _Held(held.holder, held.code, before, after)


def _contents(holder: Any) -> Contents:
    if isinstance(holder, dict):
        return dict(holder)
    if isinstance(holder, list | deque):
        return dict(enumerate(holder))
    if isinstance(holder, set):
        return dict.fromkeys(holder)
    if isinstance(holder, (np.ndarray, *TABLES)):
        return {0: Snapshot.of(holder)}
    if isinstance(holder, CellType):
        with suppress(ValueError):  # not assigned yet
            return {0: holder.cell_contents}
        return {}
    return dict(vars(holder))


def _alike(one: Any, other: Any) -> bool:
    by_value = type(one) is type(other) and isinstance(one, int | float | str | Snapshot)
    return one is other or (by_value and bool(one == other))
