"""Loading the code that a study names as "file.py:name"."""

import sys
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from truetune.core.calling import explain, is_users_file, name_of
from truetune.core.errors import InputError, StrategyError, unknown
from truetune.core.waist import Resolver

_loading = ContextVar("loading", default=False)
# Modules that came in with a user's file. They are dropped before the next load, so that edits are seen.
_brought_in: list[ModuleType] = []


class _Defined(BaseException):
    """Stops a script that is being loaded for its strategy at the point where it would start to tune."""


def stop_if_loading() -> None:
    if _loading.get():
        raise _Defined


def _forget_earlier_loads() -> None:
    while _brought_in:
        module = _brought_in.pop()
        if sys.modules.get(module.__name__) is module:
            del sys.modules[module.__name__]


def _load(path: Path) -> ModuleType:
    module = ModuleType(f"truetune_user_{path.stem}")
    module.__file__ = str(path)
    before = set(sys.modules)
    sys.modules[module.__name__] = module
    if str(path.parent) in sys.path:
        sys.path.remove(str(path.parent))
    sys.path.insert(0, str(path.parent))
    # Python trusts a cached .pyc whose source has the same size and second: 30 changed to 70 would be missed.
    wrote_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    token = _loading.set(True)
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except _Defined:
        pass
    except (Exception, SystemExit) as error:
        raise StrategyError(f"{path.name} failed to load: {explain(error)}") from error
    finally:
        _loading.reset(token)
        sys.dont_write_bytecode = wrote_bytecode
        for name in {*sys.modules} - before | {module.__name__}:
            loaded = sys.modules[name]
            if loaded is module or is_users_file(vars(loaded).get("__file__")):
                _brought_in.append(loaded)
                cloudpickle.register_pickle_by_value(loaded)  # workers run the code as it was loaded
    return module


class StudyFiles(Resolver):
    """Resolves names against a study's folder, and remembers the code it handed out."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.used: list[Any] = []
        self._modules: dict[Path, ModuleType] = {}

    def path(self, name: str) -> str:
        return str(self.folder / Path(name).expanduser())

    def code(self, reference: Any) -> Any:
        found = self._find(reference) if isinstance(reference, str) else reference
        self.used.append(found)
        return found

    def reference(self, code: Any) -> str:
        return reference_to(code)

    def _find(self, reference: str) -> Any:
        file, _, name = reference.rpartition(":")
        if not file.endswith(".py"):
            raise InputError(f'name code as "file.py:function", not {reference!r}')
        path = Path(self.path(file)).resolve()
        if not path.is_file():
            beside = [each.name for each in path.parent.glob("*.py")]
            raise InputError(f"in {path.parent}: {unknown('file', path.name, beside)}")
        if path not in self._modules:
            if not self._modules:
                _forget_earlier_loads()
            self._modules[path] = _load(path)
        defined = vars(self._modules[path])
        if name not in defined:
            own = [key for key, value in defined.items() if callable(value) and not key.startswith("_")]
            raise InputError(f"in {path.name}: {unknown('function', name, own)}")
        return defined[name]


def reference_to(code: Any) -> str:
    """How a record names `code`: as "file.py:name" where a file defines it, else in angle brackets."""
    if isinstance(code, str):
        return code
    name, module = name_of(code), sys.modules.get(getattr(code, "__module__", ""))
    scope = getattr(code, "__globals__", None) or (vars(module) if module else {})
    if scope.get(name) is code and str(scope.get("__file__")).endswith(".py"):
        return f"{Path(scope['__file__']).resolve()}:{name}"
    return f"<{name}>"
