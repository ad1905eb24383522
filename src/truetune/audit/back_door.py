"""History that reaches a user's code other than through its data, where it can be neither cut nor copied."""

import datetime
import dis
import gc
import os
import re
import sys
import zoneinfo
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from truetune.core.calling import is_users_file, name_of, nested_code, words_in

_FEWEST_DATED_ROWS = 30
_UNDATED_ROWS = (100, 2000)  # half the data's periods, but within these
_SMALL_FILE = 4096  # bytes of text: settings, or a small table
_TEXT_FILES = (".csv", ".tsv", ".txt", ".json", ".toml", ".yaml", ".yml", ".ini", ".cfg", ".env")
_MOST_VISITED = 20_000
_CODE_FILES = (".py", ".pyc", ".nbi", ".nbc", ".so", ".pyd")
_SIGNS_OF_A_FIT = {"n_features_in_", "_n_features_in", "_Booster", "_handle", "coef_", "_results"}
# These open files in compiled code, where `watching_files` cannot see it.
_UNSEEN_READERS = {
    "read_parquet",
    "scan_parquet",
    "ParquetFile",
    "read_ipc",
    "scan_csv",
    "read_hdf",
    "duckdb",
}
_opened: ContextVar[dict[str, None] | None] = ContextVar("opened", default=None)


def held_history(code: Iterable[Any], periods: int) -> list[str]:
    """The tables, series and fitted models that `code` can reach: globals, closures, defaults and attributes."""
    walk = _Reach(int(np.clip(periods // 2, *_UNDATED_ROWS)))
    for root in code:
        walk.visit(name_of(root), root, frozenset(), is_root=True)
    return walk.found


class _Reach:
    def __init__(self, undated_rows: int) -> None:
        self.undated_rows = undated_rows
        self.found: list[str] = []
        self._seen: dict[tuple[int, frozenset[str]], Any] = {}

    def visit(self, name: str, value: Any, words: frozenset[str], is_root: bool = False) -> None:
        """`words` are the names and strings of the code that got here: it can use only those parts of `value`."""
        if value is None or isinstance(value, str | bytes | int | float) or len(self._seen) > _MOST_VISITED:
            return
        key = id(value), frozenset() if isinstance(value, FunctionType) else words
        if key in self._seen:
            return
        self._seen[key] = value
        if what := self._as_history(value, is_root):
            self.found += [] if f"`{name}` ({what})" in self.found else [f"`{name}` ({what})"]
        elif isinstance(value, FunctionType):
            if is_users_file(value.__code__.co_filename):
                own = words_in(value.__code__)
                self.found += [f"a file, through `{reader}`" for reader in sorted(own & _UNSEEN_READERS)]
                words |= own
            for own_name, part in _reached_by(value):
                self.visit(own_name, part, words)
        else:
            for own_name, part in _parts(name, value, words, is_root):
                self.visit(own_name, part, words)

    def _as_history(self, value: Any, is_root: bool) -> str | None:
        if isinstance(value, type | ModuleType | FunctionType):
            return None
        if hasattr(type(value), "predict") and getattr(value, "__dict__", {}).keys() & _SIGNS_OF_A_FIT:
            return None if is_root else "a model fitted on dates that are not known"
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufV":
            rows = max(value.shape, default=0)
        elif hasattr(type(value), "to_pandas"):  # Arrow and Polars
            rows = len(value)
        elif (table := _as_numbers(value)) is None:
            return None
        elif any(map(_is_date, (*_first_keys(table), *table.iloc[0]))):
            return f"{len(table):,} dated rows"
        else:
            rows = len(table) * (not isinstance(table.index[0], str))  # a table by symbol has no time in it
        return f"{rows:,} rows" if rows >= self.undated_rows else None


def _as_numbers(value: Any) -> pd.DataFrame | None:
    """None for a small table, and for dates or names alone, such as holidays or sectors."""
    if (
        not isinstance(value, Mapping | list | tuple | pd.Series | pd.DataFrame)
        or len(value) < _FEWEST_DATED_ROWS
    ):
        return None
    if not isinstance(value, pd.Series | pd.DataFrame):
        rows = [*value.values()] if isinstance(value, Mapping) else value
        if not isinstance(rows[0], int | float | np.number | np.bool_ | tuple | list | dict):
            return None
        try:
            value = pd.DataFrame(rows, [*value] if isinstance(value, Mapping) else None)
        except (TypeError, ValueError):  # its items are not alike, so it is no table
            return None
    table = pd.DataFrame(value).infer_objects()
    return None if table.select_dtypes(["number", "bool"]).empty else table


def _first_keys(table: pd.DataFrame) -> tuple[Any, ...]:
    key = table.index[0]
    return key if isinstance(key, tuple) else (key,)


def _is_date(value: Any) -> bool:
    if isinstance(value, str):
        return re.match(r"\d{4}[-/]\d\d|\d\d?[-/.]\d\d?[-/.]\d{4}", value) is not None
    return isinstance(value, datetime.date | np.datetime64 | pd.Period)


def _reached_by(function: FunctionType) -> Iterator[tuple[str, Any]]:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        for value in gc.get_referents(cell):  # none while the cell is empty
            if callable(value) or is_users_file(code.co_filename):
                yield name, value
    if not is_users_file(code.co_filename):
        return
    for step in (step for each in nested_code(code) for step in dis.get_instructions(each)):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield step.argval, function.__globals__.get(step.argval)
        elif step.opname == "IMPORT_NAME":
            yield step.argval, sys.modules.get(step.argval)
    if {"globals", "eval"} & (words := words_in(code)):
        yield from ((name, function.__globals__[name]) for name in words & function.__globals__.keys())
    names = code.co_varnames[: code.co_argcount]
    yield from zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)
    yield from (function.__kwdefaults__ or {}).items()
    yield from ((f"{function.__name__}.{name}", value) for name, value in vars(function).items())


def _parts(name: str, value: Any, words: frozenset[str], is_root: bool) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        # Code that names some keys is taken to use no others.
        for key in [key for key in value if isinstance(key, str) and key in words] or value:
            yield f"{name}[{key!r}]", value[key]
    elif isinstance(value, list | tuple):
        yield from ((f"{name}[{at}]", part) for at, part in enumerate(value[:_FEWEST_DATED_ROWS]))
    elif isinstance(value, partial):
        yield from ((name, part) for part in (value.func, *value.args, *value.keywords.values()))
    elif isinstance(value, MethodType):
        yield from ((name, part) for part in (value.__func__, value.__self__))
    elif isinstance(value, property | staticmethod | classmethod) or hasattr(type(value), "cache_info"):
        yield from ((name, part) for part in gc.get_referents(value) if not isinstance(part, type))
    elif "py_func" in getattr(value, "__dict__", ()):  # compiled by Numba
        yield name, value.py_func
    else:
        yield from _attributes(name, value, words, is_root)


def _attributes(name: str, value: Any, words: frozenset[str], is_root: bool) -> Iterator[tuple[str, Any]]:
    if isinstance(value, ModuleType):
        named = vars(value) if is_users_file(vars(value).get("__file__")) else {}
        yield from ((f"{name}.{key}", named[key]) for key in words & named.keys())
        return
    members: dict[str, Any] = {}
    for kind in reversed((value if isinstance(value, type) else type(value)).__mro__):
        module = sys.modules.get(kind.__module__)
        if kind.__module__ == "__main__" or module is None or is_users_file(vars(module).get("__file__")):
            members |= vars(kind)
    methods = [each for key, each in members.items() if isinstance(each, FunctionType)]
    # An object's own methods may use any attribute that they name.
    used = words.union(*(words_in(each.__code__) for each in methods if each.__name__ != "__init__"))
    own = {} if isinstance(value, type) else getattr(value, "__dict__", {})
    slots = {key: getattr(value, key, None) for key in members.get("__slots__", ())}
    for key, part in {**members, **slots, **own}.items():
        is_our_spec = type(value).__module__.startswith("truetune.") and callable(part)
        if key in used or is_our_spec or (isinstance(part, FunctionType) and (is_root or key == "__call__")):
            yield f"{name}.{key}", part


@contextmanager
def watching_files(opened: dict[str, None]) -> Iterator[None]:
    """Notes in `opened` the data files, databases and connections that users' code opens in this thread."""
    _listen()
    token = _opened.set(opened)
    try:
        yield
    finally:
        _opened.reset(token)


@cache
def _listen() -> None:
    sys.addaudithook(_note_opening)  # a hook cannot be removed, so it is idle outside `watching_files`


def _note_opening(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "sqlite3.connect", "socket.connect") or (opened := _opened.get()) is None:
        return
    frame: Any = sys._getframe(1)
    while frame and not is_users_file(frame.f_code.co_filename):
        if frame.f_code.co_filename.startswith("<frozen importlib") or frame.f_code.co_name == "leak_check":
            return
        frame = frame.f_back
    if frame is None:
        return
    if event == "socket.connect":
        opened["a network connection"] = None
    elif isinstance(arguments[0], str | os.PathLike) and (event != "open" or not arguments[2] & os.O_WRONLY):
        path = Path(arguments[0]).absolute()
        if path.is_file() and _may_hold_history(path):
            opened[f"the file {path.name}"] = None


def _may_hold_history(path: Path) -> bool:
    if path.suffix in _CODE_FILES or (path.suffix in _TEXT_FILES and path.stat().st_size <= _SMALL_FILE):
        return False
    return is_users_file(str(path)) and not str(path).startswith(
        (*zoneinfo.TZPATH, "/proc/", "/sys/", "/etc/")
    )
