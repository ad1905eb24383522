"""A fingerprint of user code: each function it can reach, and each value those read.

Comments, layout and unrelated code in the same file are no part of it. Libraries count by name alone;
the record lists their versions.
"""

import dis
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from truetune.core.calling import is_users_file
from truetune.core.digest import digest

_DEEPEST = 12  # levels of containers and objects


def code_fingerprint(roots: Iterable[Any]) -> dict[str, str]:
    """A digest for each function and value, under a name such as "rules.py:LEVEL"."""
    walk = _Walk()
    for number, root in enumerate(roots, start=1):
        described = walk.describe(root)
        if not isinstance(root, FunctionType) or not walk.prints:
            walk.prints[f"definition {number}"] = digest(described)
    return walk.prints


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _is_users(scope: Mapping[str, Any]) -> bool:
    """A notebook's or a prompt's functions have no file, and are the user's too."""
    if scope.get("__file__"):
        return is_users_file(scope["__file__"])
    return scope.get("__spec__") is None


def _label(scope: Mapping[str, Any], name: str) -> str:
    return f"{Path(scope['__file__']).name}:{name}" if scope.get("__file__") else name


class _Walk:
    def __init__(self) -> None:
        self.prints: dict[str, str] = {}
        self._seen: dict[int, Any] = {}  # holding the objects keeps their ids from being reused

    def describe(self, value: Any, depth: int = 0) -> Any:
        """Plain data that changes when `value` does."""
        if value is None or isinstance(value, str | bytes | int | float) or depth > _DEEPEST:
            return value if depth <= _DEEPEST else None
        if isinstance(value, np.ndarray):
            return digest(value, value.shape)
        if isinstance(value, pd.Series | pd.DataFrame):
            return digest(
                pd.util.hash_pandas_object(value.astype(str) if value.size < 100 else value).to_numpy()
            )
        if isinstance(value, Mapping):
            return [
                (self.describe(key, depth + 1), self.describe(item, depth + 1)) for key, item in value.items()
            ]
        if isinstance(value, list | tuple | set | frozenset):
            items = [self.describe(item, depth + 1) for item in value]
            return items if isinstance(value, list | tuple) else sorted(map(repr, items))
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, value.co_varnames, self.describe(value.co_consts, depth + 1)
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, FunctionType | type):
            return self._definition(value)
        return self._object(value, depth + 1)

    def _object(self, value: Any, depth: int) -> Any:
        if isinstance(value, partial):
            return self.describe((value.func, value.args, value.keywords), depth)
        if isinstance(value, MethodType):
            return self.describe((value.__func__, value.__self__), depth)
        if isinstance(value, property):
            return self.describe(value.fget, depth)
        wraps = callable(value) or isinstance(value, classmethod)
        if wraps and (wrapped := getattr(value, "py_func", None) or getattr(value, "__wrapped__", None)):
            return self.describe(wrapped, depth)
        if hasattr(value, "get_params"):  # a scikit-learn estimator, whose repr is cut short
            return self.describe((type(value), value.get_params(deep=False)), depth)
        module = sys.modules.get(type(value).__module__)
        if hasattr(value, "__dict__") and (
            module is None or _is_users(vars(module)) or module.__name__.startswith("truetune")
        ):
            return self.describe((type(value), vars(value)), depth)
        return re.sub(r"0x[0-9a-fA-F]+", "", repr(value))

    def _definition(self, value: FunctionType | type) -> str:
        module = sys.modules.get(value.__module__)
        scope = value.__globals__ if isinstance(value, FunctionType) else vars(module) if module else {}
        if id(value) in self._seen:
            return value.__qualname__
        self._seen[id(value)] = value
        if not _is_users(scope):
            self.describe(vars(value).get("__wrapped__"))  # a library's decorator on the user's function
            return value.__qualname__
        label = _label(scope, value.__qualname__)
        if isinstance(value, type):
            members = {
                name: item
                for name, item in vars(value).items()
                if callable(item) or not name.startswith("__")
            }
            self._add(label, (value.__bases__, members))
        else:
            self._add(label, (value.__code__, value.__defaults__, value.__kwdefaults__, _pinned_code(value)))
            self._follow(value, label)
        return value.__qualname__

    def _add(self, label: str, value: Any) -> None:
        # Two lambdas, or two closures of one function, share a label.
        self.prints[label] = digest(self.describe(value), self.prints.get(label))

    def _follow(self, function: FunctionType, label: str) -> None:
        """Add what the function reads: closed-over values, globals, and names in the user's modules."""
        codes = list(_nested(function.__code__))
        names = sorted({name for code in codes for name in code.co_names})
        modules = []
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            try:
                held = cell.cell_contents
            except ValueError:  # not assigned yet
                continue
            self._add(f"{label}:{name}", held)
            modules += [held] if isinstance(held, ModuleType) else []
        steps = [step for code in codes for step in dis.get_instructions(code)]
        read = sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
        modules += self._read(function.__globals__, read)
        for module in modules:  # grows as modules name further modules
            if is_users_file(vars(module).get("__file__")) or vars(module).get("__file__", "") is None:
                modules += [found for found in self._read(vars(module), names) if found not in modules]
        for step in steps:
            if step.opname == "IMPORT_NAME" and step.argval:
                self._late_import(step.argval)

    def _read(self, scope: Mapping[str, Any], names: Iterable[str]) -> list[ModuleType]:
        values = {name: scope[name] for name in names if name in scope and not name.startswith("__")}
        for name, value in values.items():
            if isinstance(value, FunctionType | type) and value.__name__ == name:
                self.describe(value)
            elif not isinstance(value, ModuleType):
                self.prints[_label(scope, name)] = digest(self.describe(value))
        return [value for value in values.values() if isinstance(value, ModuleType)]

    def _late_import(self, name: str) -> None:
        """A module imported inside a function is not loaded yet, so its files stand for it."""
        try:
            spec = find_spec(name.partition(".")[0])
        except ValueError:
            return
        if spec and spec.has_location and is_users_file(spec.origin):
            origin = Path(str(spec.origin))
            files = sorted(origin.parent.rglob("*.py")) if spec.submodule_search_locations else [origin]
            self.prints[f"module {spec.name}"] = digest(*(file.read_bytes() for file in files))


def _pinned_code(function: FunctionType) -> list[Any]:
    """What decorators attached to it, less the ranges, which are settings."""
    pins = [vars(pin) for pin in vars(function).values() if hasattr(pin, "__dict__") and not callable(pin)]
    return [{key: item for key, item in pin.items() if key not in ("space", "constraints")} for pin in pins]
