"""Loading the code that a study names as "file.py:name"."""

import ast
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from truetune.core.calling import explain, name_of
from truetune.core.errors import InputError, StrategyError, unknown
from truetune.core.venue import Resolver
from truetune.runs.definitions.capturing import Definitions, Scope, capture
from truetune.runs.definitions.running import forget_earlier_loads, importing, new_module, run_statements
from truetune.runs.definitions.scripts import is_script, statements_for


@dataclass
class _File:
    module: ModuleType
    tree: ast.Module
    done: list[ast.stmt] = field(default_factory=list)


class StudyFiles(Resolver):
    """Resolves names against a study's folder, and remembers the code it handed out."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.used: list[Any] = []
        self._named: dict[str, tuple[Scope, str]] = {}
        self._files: dict[Path, _File] = {}

    def path(self, name: str) -> str:
        return str(self.folder / Path(name).expanduser())

    def code(self, reference: Any) -> Any:
        if isinstance(reference, str):
            scope, name = self._named[reference] = self._find(reference)
            reference = scope[name]
        self.used.append(reference)
        return reference

    def reference(self, code: Any) -> str:
        return reference_to(code)

    def definitions(self, given: Mapping[tuple[str, ...], Any]) -> Definitions:
        """Of the code handed out so far, and of the objects that the study was `given`."""
        with importing() if self._files else nullcontext():
            return capture(self.used, self._named, given)

    def _may_run_whole(self, tree: ast.Module) -> bool:
        return not is_script(tree)

    def _find(self, reference: str) -> tuple[Scope, str]:
        named, _, name = reference.rpartition(":")
        if not named.endswith(".py"):
            raise InputError(f'name code as "file.py:function", not {reference!r}')
        path = Path(self.path(named)).resolve()
        file = self._files.get(path) or self._open(path)
        is_whole = len(file.done) == len(file.tree.body) or self._may_run_whole(file.tree)
        wanted = file.tree.body if is_whole else statements_for(file.tree, [name])
        if statements := [each for each in wanted if each not in file.done]:
            file.done += statements
            run_statements(file.module, ast.Module(statements, []), str(path), harmless=not is_whole)
        defined = vars(file.module)
        if name not in defined:
            own = [each.name for each in file.tree.body if isinstance(each, ast.FunctionDef | ast.ClassDef)]
            own += [key for key, value in defined.items() if callable(value) and key not in own]
            public = [key for key in own if not key.startswith("_") and key != name]
            raise InputError(f"in {path.name}: {unknown('function', name, public)}")
        return defined, name

    def _open(self, path: Path) -> _File:
        if not path.is_file():
            beside = [each.name for each in path.parent.glob("*.py")]
            raise InputError(f"in {path.parent}: {unknown('file', path.name, beside)}")
        try:
            tree = ast.parse(path.read_bytes(), path)
            compile(tree, path, "exec", dont_inherit=True)  # some mistakes show only now
        except (OSError, SyntaxError, ValueError) as error:
            raise StrategyError(f"{path.name} failed to load: {explain(error)}") from error
        if not self._files:
            forget_earlier_loads()
        self._files[path] = _File(new_module(path), tree)
        return self._files[path]


def reference_to(code: Any) -> str:
    """How a record names `code`: as "file.py:name" where a file defines it, else in angle brackets."""
    if isinstance(code, str):
        return code
    name, module = name_of(code), sys.modules.get(getattr(code, "__module__", ""))
    scope = getattr(code, "__globals__", None) or (vars(module) if module else {})
    if scope.get(name) is code and str(scope.get("__file__")).endswith(".py"):
        return f"{Path(scope['__file__']).resolve()}:{name}"
    return f"<{name}>"
