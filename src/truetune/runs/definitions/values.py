"""Values as JSON: plain ones as they are, and an object as its class with its plain state."""

import copyreg
import enum
import math
import re
import sys
from abc import ABC, abstractmethod
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cached_property, reduce
from importlib import import_module
from itertools import accumulate
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from truetune.core.digest import digest
from truetune.runs.definitions.arrays import TABLES, Snapshot
from truetune.runs.definitions.sources import is_users_scope
from truetune.runs.definitions.working_state import Contents, as_the_user_set_it

Node = Any  # a number, text or None as itself; all else as a dict whose first key tells its kind

_DEEPEST = 50  # levels of containers and objects
_SCALARS = {type(None), bool, int, str}
_HEAP_TYPE = 1 << 9  # in `__flags__`: the class was made by Python code
# Objects of these packages are rebuilt from their state. Another's state may be anything, a pickle included.
_PLAIN_PACKAGES = {"builtins", "collections", "dataclasses", "datetime", "decimal", "fractions", "functools"}
_PLAIN_PACKAGES |= {"argparse", "logging", "operator", "pathlib", "random", "re"}
_PLAIN_PACKAGES |= {"types", "typing", "zoneinfo"}
_PLAIN_PACKAGES |= {"lightgbm", "numpy", "pandas", "scipy", "sklearn", "truetune"}


class ValueWriter(ABC):
    """What cannot be stored leaves a gap, which still has a digest."""

    def __init__(self, code: frozenset[str]) -> None:
        self._code = code
        self.arrays: dict[str, Snapshot] = {}
        self.gaps = 0
        self._resources = 0  # the gaps that are files, locks, connections and the like
        self._depth = 0
        self.shared: list[Node] = []  # the values that are held more than once, by their number
        self._written: dict[int, tuple[Any, Node, bool]] = {}  # by id: the value, its node, if it has a gap

    @abstractmethod
    def write_definition(self, value: FunctionType | type) -> Node: ...

    @abstractmethod
    def write_module(self, value: ModuleType) -> Node: ...

    def write(self, value: Any) -> Node:
        kind = type(value)
        if kind in _SCALARS or (kind is float and math.isfinite(value)):
            return value
        if kind is float or kind is bytes:
            return {kind.__name__: value.hex()}
        if isinstance(value, np.number | np.bool_ | np.str_) and value.dtype.kind != "m":
            return self._call(kind, value.item())
        if isinstance(value, ModuleType):
            return self.write_module(value)
        if name := _name_in_library(value):
            return {"import": name}
        if self._depth > _DEEPEST:
            return self._resource(value)
        self._depth += 1
        try:
            if kind is FunctionType or (isinstance(value, type) and value.__flags__ & _HEAP_TYPE):
                return self.write_definition(value)
            if kind is tuple or kind is frozenset:
                return self._items(kind, value)
            return self._once(value)
        finally:
            self._depth -= 1

    def contents_of(self, holder: Any) -> Contents:
        return as_the_user_set_it(holder, self._code)

    def write_each(self, values: Mapping[str, Any]) -> dict[str, Node]:
        return {name: self.write(value) for name, value in values.items()}

    def first_written(self, value: Any) -> Node:
        return self._written[id(value)][1] if id(value) in self._written else self.write(value)

    def gap(self, what: str, content: Any) -> Node:
        self.gaps += 1
        return {"gap": what, "digest": digest(content)}

    def _once(self, value: Any) -> Node:
        """A value that is held in two places must come back as one."""
        if id(value) in self._written:
            _, node, has_gap = self._written[id(value)]
            self.gaps += has_gap
            if "#" not in node:
                node["#"] = len(self.shared)
                self.shared.append(node)
            return {"same": node["#"]}
        node, gaps = {}, self.gaps
        self._written[id(value)] = value, node, False
        node |= self._contents(value)
        self._written[id(value)] = value, node, self.gaps > gaps
        return node

    def _contents(self, value: Any) -> Node:
        kind = type(value)
        if kind in (list, set, deque, CellType):
            contents = self.contents_of(value)
            node = self._items(kind, contents if kind is set else contents.values())
            return node | {"maxlen": value.maxlen} if kind is deque else node
        if kind in (dict, OrderedDict, Counter, defaultdict):
            pairs = [[self.write(key), self.write(item)] for key, item in self.contents_of(value).items()]
            empty = self._call(kind, *([value.default_factory] if kind is defaultdict else []))
            return {"dict": pairs} if kind is dict else empty | {"pairs": pairs}
        if kind is np.ndarray and value.dtype == object:
            return self._call(np.array, value.tolist(), "object")
        try:
            if kind is np.ndarray or (isinstance(value, TABLES) and kind.__module__.startswith("pandas")):
                return self._array(value)
            return self._wrapper(value) or self._object(value)
        except Exception:
            return self._resource(value)

    def _items(self, kind: type, items: Any) -> Node:
        nodes = [item if type(item) in _SCALARS else self.write(item) for item in items]
        return {kind.__name__: sorted(nodes, key=repr) if kind in (set, frozenset) else nodes}

    def _call(self, make: Any, *arguments: Any, **keywords: Any) -> Node:
        node = {"call": self.write(make), "arguments": [*map(self.write, arguments)]}
        return node | {"keywords": self.write_each(keywords)} if keywords else node

    def _array(self, value: Any) -> Node:
        try:
            snapshot: Snapshot = self.contents_of(value)[0]
        except (TypeError, ValueError):
            return self.gap("a table with a column of mixed kinds", value.to_numpy())
        self.arrays[snapshot.file] = snapshot
        kind = next(each.__name__ for each in (np.ndarray, *TABLES) if isinstance(value, each))
        return {"array": snapshot.file, "kind": kind, "labels": [*map(self.write, snapshot.labels)]}

    def _wrapper(self, value: Any) -> Node:
        """The usual wrappers of a function, which have no state to be rebuilt from."""
        kind = type(value)
        if kind in (staticmethod, classmethod):
            return self._call(kind, value.__func__)
        if kind is property:
            return self._call(kind, value.fget, value.fset, value.fdel)
        if kind is cached_property:
            return self._call(kind, value.func)
        if kind.__name__ == "_lru_cache_wrapper":
            return {"cached": self.write(value.__wrapped__), "options": value.cache_parameters()}
        if kind.__name__ in ("CPUDispatcher", "DUFunc"):
            dispatcher = getattr(value, "_dispatcher", value)
            given = dispatcher.targetoptions
            options = {key: each for key, each in given.items() if type(each) in (bool, str)}
            pins = {key: each for key, each in vars(value).items() if key.startswith("truetune_")}
            decorator = "jit" if dispatcher is value else "vectorize"
            node = {"numba": self.write(dispatcher.py_func), "decorator": decorator, "options": options}
            return node | {"attributes": self.write_each(pins)}
        return None

    def _object(self, value: Any) -> Node:
        kind = type(value)
        is_users = not _name_in_library(kind) and kind.__flags__ & _HEAP_TYPE
        if not is_users and (name := _name_of_constant(value)):
            return {"import": name}
        if not is_users and _is_unfitted_estimator(value):
            return self._call(kind, **value.get_params(deep=False))
        reducer = copyreg.dispatch_table.get(kind)
        parts = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(parts, str):
            return {"import": name} if (name := _name_anywhere(value, parts)) else self._resource(value)
        if is_users or isinstance(value, enum.Enum) or kind.__module__.partition(".")[0] in _PLAIN_PACKAGES:
            return self._parts(value, *parts)
        return self._foreign(value, parts)

    def _parts(
        self, value: Any, make: Any, arguments: Any, state: Any = None, items: Any = None, pairs: Any = None
    ) -> Node:
        node: dict[str, Any] = self._call(make, *arguments)
        if _is_just_attributes(state, value):
            node["attributes"] = self.write_each(self.contents_of(value))
        elif is_dataclass(value) and "__slots__" in vars(type(value)):  # its class comes back without slots
            node["attributes"] = {each.name: self.write(getattr(value, each.name)) for each in fields(value)}
        elif state is not None:
            node["state"] = self.write(state)
        if items is not None:
            node["items"] = [*map(self.write, items)]
        if pairs is not None:
            node["pairs"] = [[self.write(key), self.write(item)] for key, item in pairs]
        return node

    def _foreign(self, value: Any, parts: Any) -> Node:
        """Its state tells when it changes, but stays out of the run's files."""
        known, resources = len(self._written), self._resources
        content = value.detach().cpu().numpy() if hasattr(value, "detach") else self._parts(value, *parts)
        for key in list(self._written)[known:]:
            del self._written[key]
        if self._resources > resources:  # the state of a client or a progress bar changes by itself
            return self._resource(value)
        return self.gap(f"a {type(value).__name__}", content)

    def _resource(self, value: Any) -> Node:
        self._resources += 1
        return self.gap(f"a {type(value).__name__}", re.sub(r"0x[0-9a-fA-F]+", "", repr(value)))


def _name_in_library(value: Any) -> str | None:
    scope = value.__globals__ if type(value) is FunctionType else {}
    if not callable(value) or (scope.get("__file__") and is_users_scope(scope)):
        return None
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    return _shortest_name(value, getattr(value, "__module__", None), name) if isinstance(name, str) else None


def _shortest_name(value: Any, module: str | None, qualname: str) -> str | None:
    """As "module:name", by the shortest module on the way to `module`, since that is the likeliest to stay."""
    first, *rest = qualname.split(".")
    for name in accumulate((module or "").split("."), "{}.{}".format):
        scope = vars(import_module("truetune.api")) if name == "truetune" else _library_scope(name)
        if reduce(lambda owner, key: getattr(owner, key, None), rest, scope.get(first)) is value:
            return f"{name}:{qualname}"
    return None


def _name_of_constant(value: Any) -> str | None:
    """For an object that a library keeps beside its class, such as `os.environ` or `scipy.stats.norm`."""
    module = type(value).__module__
    names = [name for name, each in _library_scope(module).items() if each is value and name != "_"]
    return _shortest_name(value, module, names[0]) if names else None


def _name_anywhere(value: Any, name: str) -> str | None:
    """For an object that knows its name but not its module, such as a ufunc."""
    modules = sorted((each for each in list(sys.modules) if _library_scope(each).get(name) is value), key=len)
    return f"{modules[0]}:{name}" if modules else None


def _library_scope(module: str) -> Mapping[str, Any]:
    scope = getattr(sys.modules.get(module), "__dict__", {})
    return {} if module == "__main__" or is_users_scope(scope) else scope


def _is_unfitted_estimator(value: Any) -> bool:
    """Its parameters then say all, unless `set_output` was called on it."""
    if not hasattr(type(value), "get_params") or hasattr(value, "_sklearn_output_config"):
        return False
    if hasattr(value, "__sklearn_is_fitted__"):
        return not value.__sklearn_is_fitted__()
    return not any(name.endswith("_") and not name.startswith("__") for name in vars(value))


def _is_just_attributes(state: Any, value: Any) -> bool:
    state = {} if state is None else state
    if not hasattr(value, "__dict__") or hasattr(value, "__setstate__") or type(state) is not dict:
        return False
    return state.keys() == vars(value).keys() and all(state[name] is vars(value)[name] for name in state)
