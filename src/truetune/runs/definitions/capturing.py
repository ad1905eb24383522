"""From live objects to definitions: every function and class of the user's that they reach, and what those read."""

import ast
import inspect
import json
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from truetune.core.calling import name_of
from truetune.core.digest import digest
from truetune.runs.definitions import classes, scripts
from truetune.runs.definitions.arrays import TABLES, Snapshot
from truetune.runs.definitions.sources import SourceCode, edition_of, is_users_scope, read_source, source_of
from truetune.runs.definitions.values import Node, ValueWriter
from truetune.runs.definitions.working_state import Contents

Scope = dict[str, Any]
_BY_NAME = {"globals", "getattr", "vars", "eval"}  # with these, code looks up names that it never spells
_SETTINGS = ("space", "constraints")
_NOT_CODE = ("module", "made", "reads", "name")  # an entry's keys that are no part of its digest


@dataclass(frozen=True)
class Definitions:
    digests: dict[str, str]  # under names such as "rules.py:LEVEL"
    content: dict[str, Any]  # JSON, as `loading` reads it
    arrays: Mapping[str, Snapshot]
    scopes: Mapping[str, Scope]  # the globals of each module, by its file's name
    unstored: list[str]  # the digests of what the study reads for itself, such as a feature's file

    def write_arrays(self, folder: Path) -> None:
        text = json.dumps(self.content) if self.arrays else ""
        for file, snapshot in self.arrays.items():
            if file in text:
                snapshot.write(folder)

    def outdated(self, tuned_until: int, now: int) -> list[str]:
        """A sentence for each dated table that the data has outrun. It is stored as it was, and never grows."""
        return [
            f"The code reads a table ({', '.join(map(str, table.labels[:3]))}) that ends on "
            f"{table.content.index.max():%Y-%m-%d}, as it did at tuning time, and the data goes on. Make it a column "
            "of the data or a feature's `file`, and tune again."
            for table in self.arrays.values()
            if table.runs_out(tuned_until, now)
        ]


def capture(
    used: Sequence[Any], named: Mapping[str, tuple[Scope, str]], given: Mapping[tuple[str, ...], Any]
) -> Definitions:
    """`used` is all the code that a study has asked for. Of that, `named` was found by "file.py:name", each in a
    module's globals under a name. `given` is what the study holds as objects, by its keys."""
    walk = _Walk(frozenset(map(_identity, used)))
    content: dict[str, Any] = {
        "given": [[list(keys), walk.write(value)] for keys, value in given.items()],
        "named": {reference: walk.read(scope, name) for reference, (scope, name) in named.items()},
    }
    walk.finish()
    unstored = [
        f"definition {number}"
        for number, value in enumerate(used, start=1)
        if not (walk.has(value) or hasattr(value, "truetune_venue"))  # a built-in goes by its name
    ]
    roots = [walk.first_written(value) for value in used]
    walk.finish()
    digests = walk.digests()
    for number, (value, node) in enumerate(zip(used, roots, strict=True), start=1):
        if isinstance(node, dict) and "defined" in node:
            node = digests[node["defined"]]
        elif isinstance(node, dict) and "import" in node:  # a built-in is the same wherever it is kept
            node = getattr(value, "__qualname__", node)
        digests[f"definition {number}"] = digest(walk.code_in(node))
    content |= {"modules": walk.stored_modules(), "defined": walk.defined, "imports": walk.submodules()}
    return Definitions(digests, content, walk.arrays, walk.scopes(), unstored)


@dataclass(eq=False)
class _Module:
    key: str  # its file's name; none for a notebook
    scope: Scope
    contents: Contents
    values: dict[str, Node]
    made: list[str]  # names whose values cannot be stored, so that the statements which make them are

    def label(self, name: str) -> str:
        return f"{self.key}:{name}" if self.key else name

    @cached_property
    def tree(self) -> ast.Module:
        with suppress(OSError, SyntaxError, ValueError):
            return ast.parse(read_source(self.scope.get("__file__") or ""))
        return ast.Module([], [])

    def may_make(self, name: str) -> bool:
        if scripts.binds(self.tree, name):
            self.made.append(name)
        return name in self.made


class _Walk(ValueWriter):
    def __init__(self, code: frozenset[str]) -> None:
        super().__init__(code)
        self.defined: dict[str, dict[str, Any]] = {}
        self._labels: dict[int, tuple[Any, str, bool]] = {}  # by id: the object, its label, if it has a gap
        self._modules: dict[int, _Module] = {}
        self._held: dict[int, _Module] = {}  # the user's modules that code holds as objects
        self._libraries: dict[str, ModuleType] = {}
        self._waiting: list[tuple[_Module, str]] = []
        self._shared_digests: dict[int, str] = {}
        self._names: set[str] = set()  # all that the code spells, any of which may be a held module's

    def read(self, scope: Scope, name: str) -> Node:
        module = self._module(scope)
        self._waiting.append((module, name))
        return {"global": [module.key, name]}

    def finish(self) -> None:
        """Write the globals that are waiting, and those that they lead to."""
        while True:
            for module in list(self._held.values()):
                # A package gains a name when one of its modules is imported, which may have been just now.
                scope = module.scope
                module.contents |= {name: each for name, each in scope.items() if inspect.ismodule(each)}
                self._waiting += [(module, name) for name in self._looked_up(module, self._names)]
            waiting = [(module, name) for module, name in self._waiting if name not in module.values]
            self._waiting = []
            if not waiting:
                return
            for module, name in dict.fromkeys(waiting):
                gaps = self.gaps
                module.values[name] = self.write(module.contents[name])
                if self.gaps > gaps:
                    module.may_make(name)

    def has(self, value: Any) -> bool:
        return id(value) in self._written or id(value) in self._labels

    def scopes(self) -> dict[str, Scope]:
        return {module.key: module.scope for module in self._modules.values()}

    def digests(self) -> dict[str, str]:
        parts = defaultdict(list)
        for label, entry in self.defined.items():
            parts[label].append({key: value for key, value in entry.items() if key not in _NOT_CODE})
        for module in self._modules.values():
            for name, node in module.values.items():
                if not _only_passes_on(name, node):
                    parts[module.label(name)].append(node)
        return {label: digest(self.code_in(own)) for label, own in parts.items()}

    def code_in(self, node: Any) -> Any:
        """`node` without our own numbering, or the ranges that our decorators pin, which are settings."""
        if isinstance(node, list):
            return [self.code_in(each) if isinstance(each, dict | list) else each for each in node]
        if not isinstance(node, dict):
            return node
        if node.keys() == {"same"} and isinstance(number := node["same"], int) and number < len(self.shared):
            if number not in self._shared_digests:
                self._shared_digests[number] = "itself"  # while it is being worked out
                self._shared_digests[number] = digest(self.code_in(self.shared[number]))
            return self._shared_digests[number]
        if str(node.get("import")).startswith("truetune."):  # ours is the same wherever it is kept
            return node["import"].partition(":")[2]
        kept = {key: self.code_in(value) for key, value in node.items() if key != "#"}
        for key, pin in kept.items():
            if key.startswith("truetune_") and isinstance(pin, dict):
                pinned = pin.get("attributes", {})
                pin["attributes"] = {name: pinned[name] for name in pinned if name not in _SETTINGS}
        return kept

    def stored_modules(self) -> dict[str, Any]:
        stored: dict[str, Any] = {}
        for module in self._modules.values():
            file = module.scope.get("__file__")
            stored[module.key] = {"file": file and str(Path(file).absolute()), "values": module.values}
            stored[module.key]["edition"] = file and edition_of(file)
            if module.made:
                statements = ast.Module(scripts.statements_for(module.tree, module.made), [])
                stored[module.key] |= {"made": module.made, "statements": ast.unparse(statements)}
                # Whatever they define must not come back a second time.
                for name in (each.name for each in statements.body if isinstance(each, scripts.DEFINITIONS)):
                    if known := self._labels.get(id(module.contents.get(name))):
                        self.defined[known[1]]["made"] = name
        return stored

    def submodules(self) -> list[str]:
        """Such as `scipy.stats`, which the code reaches through `scipy` only because a script imported it.
        So too a library that adds an accessor to pandas."""
        found, names = list(self._libraries), sorted(self._names)
        for name in found:
            found += [full for each in names if (full := f"{name}.{each}") in sys.modules]
        accessors = [getattr(kind, name) for kind in TABLES for name in names if name in vars(kind)]
        found += [each.__module__ for each in accessors if isinstance(each, type)]
        return [name for name in found[len(self._libraries) :] if not is_users_scope(vars(sys.modules[name]))]

    def write_module(self, value: ModuleType) -> Node:
        if not is_users_scope(vars(value)):
            self._libraries[value.__name__] = value
            return {"import": value.__name__}
        module = self._held[id(value)] = self._module(vars(value))
        return {"module": module.key}

    def write_definition(self, value: FunctionType | type) -> Node:
        if id(value) in self._labels:
            _, label, has_gap = self._labels[id(value)]
            self.gaps += has_gap
            return {"defined": label}
        module, gaps = self._module(_home_of(value)), self.gaps
        label = _unused(module.label(value.__qualname__), self.defined)
        self._labels[id(value)] = value, label, False
        entry = self.defined[label] = {"module": module.key, "name": value.__qualname__}
        entry |= self._class(value) if isinstance(value, type) else self._function(value, module)
        is_global = module.contents.get(value.__name__) is value
        if self.gaps > gaps and is_global and module.may_make(value.__name__):
            entry["made"], self.gaps = value.__name__, gaps
        self._labels[id(value)] = value, label, self.gaps > gaps
        return {"defined": label}

    def _module(self, scope: Scope) -> _Module:
        if id(scope) not in self._modules:
            file = Path(scope.get("__file__") or "")
            name = f"{file.parent.name}/{file.name}" if file.stem == "__init__" else file.name
            key = _unused(name, [each.key for each in self._modules.values()])
            self._modules[id(scope)] = _Module(key, scope, dict(self.contents_of(scope)), {}, [])
        return self._modules[id(scope)]

    def _class(self, cls: type) -> dict[str, Any]:
        outline = classes.outline_of(cls)
        members = classes.members_of(cls, self.contents_of(cls))
        if outline is None:
            fields = getattr(cls, "model_fields", None)  # pydantic's, with their defaults
            written = self.gap(f"a class of the kind {type(cls).__name__}", repr(fields))
        else:
            written = self.write(outline)
        return {"outline": written, "members": self.write_each(members)}

    def _function(self, function: FunctionType, module: _Module) -> dict[str, Any]:
        code = function.__code__
        if not is_users_scope(function.__globals__):
            wrapped = self.write(vars(function).get("__wrapped__"))
            return {"source": self.gap("a function that a library made", code.co_qualname), "wraps": wrapped}
        source = source_of(function)
        reads = self._reads(source, module)
        self._waiting += [(module, name) for name in reads]
        entry = {
            "source": source.text or self.gap("a function whose source Python has not kept", source.digest),
            "reads": reads,
            "defaults": self.write(function.__defaults__),
            "keyword_defaults": self.write_each(function.__kwdefaults__ or {}),
            "closure": self.write_each(dict(zip(code.co_freevars, function.__closure__ or (), strict=True))),
            "attributes": self.write_each(self.contents_of(function)),
        }
        return {key: value for key, value in entry.items() if value}

    def _reads(self, source: SourceCode, module: _Module) -> list[str]:
        for name, (imported, names, level) in source.imports.items():
            with suppress(Exception):  # the function will tell of it when it is called
                module.contents[name] = __import__(imported, module.scope, None, names, level)
        read = set(source.reads)
        if not source.names.isdisjoint(("query", "eval")):  # pandas reads "@LEVEL" from its caller
            read.update(*(re.findall(r"@(\w+)", text) for text in source.strings))
        by_name = source.names & _BY_NAME
        words = {word for text in source.strings for word in re.findall(r"\w+", text)} if by_name else set()
        self._names |= source.names | words
        if "globals" in source.reads or "eval" in source.reads:
            return self._looked_up(module, read | words | by_name)
        return self._looked_up(module, read - _BY_NAME)

    def _looked_up(self, module: _Module, names: set[str]) -> list[str]:
        """Where code may look up a name that it was handed, the module's own functions and constants count too."""
        found = names & module.contents.keys()
        if not names.isdisjoint(_BY_NAME):
            found |= {
                name
                for name, value in module.contents.items()
                if name.isupper() or (isinstance(value, FunctionType) and value.__globals__ is module.scope)
            }
        return sorted(name for name in found if not (name.startswith("__") and name.endswith("__")))


def _identity(code: Any) -> str:
    """It stays when a notebook's cell is run again."""
    if isinstance(code, FunctionType) and is_users_scope(code.__globals__):
        return f"{code.__qualname__} {source_of(code).digest}"
    return name_of(code)


def _home_of(value: FunctionType | type) -> Scope:
    """The globals that it was defined in. A notebook's are not always a module's."""
    functions = [value, inspect.unwrap(value)] if isinstance(value, FunctionType) else vars(value).values()
    scopes: Iterable[Scope] = [each.__globals__ for each in functions if isinstance(each, FunctionType)]
    if isinstance(value, type):
        module = getattr(sys.modules.get(value.__module__), "__dict__", {})
        scopes = [*(each for each in scopes if each.get("__name__") == value.__module__), module]
    return next((scope for scope in scopes if is_users_scope(scope)), {})


def _unused(label: str, taken: Collection[str]) -> str:
    """Two lambdas, or two closures of one function, have one name."""
    numbered = (f"{label} #{number}" for number in count(2))
    return next(each for each in numbered if each not in taken) if label in taken else label


def _only_passes_on(name: str, node: Node) -> bool:
    """Whether a global is just a definition, or a module of the user's, under its own name."""
    return isinstance(node, dict) and ("module" in node or node.get("defined", "").rpartition(":")[2] == name)
