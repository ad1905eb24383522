"""From stored definitions back to live objects. Only what is asked for is built."""

import ast
import linecache
import re
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from types import CellType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from truetune.core.calling import explain
from truetune.core.digest import digest
from truetune.core.errors import InputError, RunError, TruetuneError
from truetune.core.moved import todays_name
from truetune.runs.definitions import classes
from truetune.runs.definitions.arrays import read_array
from truetune.runs.definitions.running import run_statements
from truetune.runs.definitions.sources import compiled
from truetune.runs.definitions.values import Node

_FROM_HEX: dict[str, Callable[[str], Any]] = {"float": float.fromhex, "bytes": bytes.fromhex}
_CONTAINERS = {"list": list, "set": set, "dict": dict, "cell": CellType}


class Loader:
    def __init__(self, content: Mapping[str, Any], folder: Path, moved: Callable[[str], str]) -> None:
        """`folder` holds the record. `moved` gives a file's path as it is today, for code that reads `__file__`."""
        self.content, self._folder, self._moved = content, folder, moved
        self._modules: dict[str, ModuleType] = {}
        self._built: dict[Any, Any] = {}  # by a definition's label, a global's place or a value's number
        self.made: set[str] = set()  # the labels of what came from statements, and so may have changed
        self._building: list[str] = []
        self._unread: list[tuple[str, str]] = []  # globals come last, since they may hold what reads them

    def load(self, node: Node, key: str) -> Any:
        """`key` is the study's, under which the user may pass what could not be stored."""
        self._building = [f"the {key}"]
        try:
            for name in self.content["imports"]:
                with suppress(ImportError):
                    import_module(name)
            value = self._build(node)
            while self._unread:
                self._global(*self._unread.pop(0))
            return value
        except _Gap as gap:
            raise InputError(
                f"{self._building[-1]} is or holds {gap}, which the run could not store; in Python, pass the code "
                f"itself, as in truetune.reproduce(record, {key}=...)"
            ) from None
        except TruetuneError:
            raise
        except Exception as error:
            what = self._building[-1]
            raise RunError(f"cannot rebuild {what} from {self._folder}: {explain(error)}") from error

    def module(self, key: str) -> ModuleType:
        if key not in self._modules:
            stored = self.content["modules"][key]
            # A stored model names its classes by their module, so this name is the same in every process.
            name = "truetune_stored_" + re.sub(r"\W", "_", key.replace(".py", ""))
            module = self._modules[key] = sys.modules[name] = ModuleType(name)
            cloudpickle.register_pickle_by_value(module)
            if stored["file"]:
                module.__file__ = self._moved(stored["file"])
        return self._modules[key]

    @cached_property
    def _shared(self) -> dict[int, Node]:
        return {node["#"]: node for node in _nodes_in(self.content) if "#" in node}

    def _made(self, key: str, name: str) -> Any:
        """A value that could not be stored comes from the statements that made it."""
        scope = vars(self.module(key))
        self.made.add(f"{key}:{name}")
        if ("made", key) not in self._built:
            text, loaded = self.content["modules"][key]["statements"], dict(scope)
            file = f"<{digest(text)}>/stored {key}"
            linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
            run_statements(self.module(key), ast.parse(text), file, harmless=True)
            self._built["made", key] = dict(scope)
            scope.update(loaded)
            # What it reads is put back as that was at tuning time.
            self._unread += [(key, each) for each in self.content["modules"][key]["values"]]
        return self._built["made", key][name]

    def _global(self, key: str, name: str) -> Any:
        scope, stored = vars(self.module(key)), self.content["modules"][key]
        if (key, name) not in self._built:
            self._building.append(f"{key}:{name}".lstrip(":"))
            is_made = name in stored.get("made", ())
            scope[name] = self._made(key, name) if is_made else self._build(stored["values"][name])
            self._built[key, name] = True
            self._building.pop()
        return scope[name]

    def _build(self, node: Node) -> Any:
        if not isinstance(node, dict):
            return node
        if node.get("#") in self._built:
            return self._built[node["#"]]
        kind = next(key for key in node if key != "#")
        content = node[kind]
        match kind:
            case "float" | "bytes":
                return _FROM_HEX[kind](content)
            case "tuple" | "frozenset":
                return (tuple if kind == "tuple" else frozenset)(map(self._build, content))
            case "import":
                return resolve_name(todays_name(content))
            case "same":
                return self._build(self._shared[content])
            case "global":
                return self._global(*content)
            case "defined":
                return self._defined(content)
            case "module":
                return self._whole_module(content)
            case "gap":
                raise _Gap(content)
        value = self._empty(kind, node)
        if "#" in node:
            value = self._built.setdefault(node["#"], value)
        self._fill(value, kind, node)
        return value

    def _each(self, nodes: Mapping[str, Node]) -> dict[str, Any]:
        return {name: self._build(node) for name, node in nodes.items()}

    def _empty(self, kind: str, node: Node) -> Any:
        """It is filled only once it is known, since it may hold itself."""
        match kind:
            case "call":
                arguments = map(self._build, node["arguments"])
                return self._build(node["call"])(*arguments, **self._each(node.get("keywords", {})))
            case "array":
                labels = [*map(self._build, node["labels"])]
                return read_array(self._folder, node["array"], node["kind"], labels)
            case "cached":
                return lru_cache(**node["options"])(self._build(node["cached"]))
            case "numba":
                decorator = resolve_name(f"numba:{node['decorator']}")
                return decorator(**node["options"])(self._build(node["numba"]))
            case "deque":
                return deque(maxlen=node["maxlen"])
        return _CONTAINERS[kind]()

    def _fill(self, value: Any, kind: str, node: Node) -> None:
        items = node[kind] if kind in ("list", "set", "deque", "cell") else node.get("items", ())
        for item in map(self._build, items):
            if kind == "cell":
                value.cell_contents = item
            else:
                (value.add if kind == "set" else value.append)(item)
        for key, item in node.get("dict", node.get("pairs", ())):
            value[self._build(key)] = self._build(item)
        for name, item in self._each(node.get("attributes", {})).items():
            if hasattr(value, "__dict__"):
                vars(value)[name] = item
            else:
                object.__setattr__(value, name, item)
        if "state" in node:
            _set_state(value, self._build(node["state"]))

    def _whole_module(self, key: str) -> ModuleType:
        if ("whole", key) not in self._built:
            self._built["whole", key] = True
            self._unread += [(key, name) for name in self.content["modules"][key]["values"]]
        return self.module(key)

    def _defined(self, label: str) -> Any:
        if label not in self._built:
            entry = self.content["defined"][label]
            self._building.append(label)
            if "made" in entry:
                self._built[label] = self._made(entry["module"], entry["made"])
            elif "outline" in entry:
                self._class(label, entry)
            else:
                self._function(label, entry)
            self._building.pop()
        return self._built[label]

    def _class(self, label: str, entry: Mapping[str, Any]) -> None:
        module, outline = self.module(entry["module"]), self._build(entry["outline"])
        cls = self._built[label] = classes.empty_class(entry["name"], module.__name__, outline)
        vars(module).setdefault(cls.__name__, cls)
        classes.fill_class(cls, self._each(entry["members"]))

    def _function(self, label: str, entry: Mapping[str, Any]) -> None:
        cells: Mapping[str, Node] = entry.get("closure", {})
        code = compiled(self._build(entry["source"]), f"stored {label}", entry["name"], tuple(cells))
        # A cell may hold this very function, so the cells are filled last.
        unfilled, closure = [], []
        for name in code.co_freevars:
            node = self._shared[cells[name]["same"]] if "same" in cells[name] else cells[name]
            closure.append(self._built.get(node.get("#"), cell := CellType()))
            if closure[-1] is cell:
                unfilled.append((cell, node))
                self._built |= {node["#"]: cell} if "#" in node else {}
        scope = vars(self.module(entry["module"]))
        function = self._built[label] = FunctionType(code, scope, closure=tuple(closure))
        function.__qualname__, function.__name__ = entry["name"], entry["name"].rpartition(".")[2]
        function.__defaults__ = self._build(entry.get("defaults"))
        function.__kwdefaults__ = self._each(entry.get("keyword_defaults", {})) or None
        vars(function).update(self._each(entry.get("attributes", {})))
        for cell, node in unfilled:
            self._fill(cell, "cell", node)
        self._unread += [(entry["module"], name) for name in entry.get("reads", ())]


class _Gap(Exception):
    """A value that could not be stored is needed."""


def _nodes_in(content: Any) -> Iterator[dict[str, Any]]:
    if isinstance(content, dict):
        yield content
    for each in content.values() if isinstance(content, dict) else content:
        if isinstance(each, dict | list):
            yield from _nodes_in(each)


def _set_state(value: Any, state: Any) -> None:
    if hasattr(value, "__setstate__"):
        value.__setstate__(state)
        return
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    for name, item in {**(attributes or {}), **slots}.items():
        object.__setattr__(value, name, item)
