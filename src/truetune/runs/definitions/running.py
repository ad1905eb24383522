"""Running a user's file, or some of its statements, as a module."""

import ast
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType

import cloudpickle

from truetune.core.calling import explain, is_users_file
from truetune.core.errors import StrategyError
from truetune.runs.definitions.scripts import SideEffect, without_side_effects

_loading = ContextVar("loading", default=False)
# Modules that came in with a user's file. They are dropped before the next load, so that edits are seen.
_brought_in: list[ModuleType] = []


class _Defined(BaseException):
    """Stops a file that is being loaded for its strategy at the point where it would start to tune."""


def stop_if_loading() -> None:
    if _loading.get():
        raise _Defined


def forget_earlier_loads() -> None:
    while _brought_in:
        module = _brought_in.pop()
        if sys.modules.get(module.__name__) is module:
            del sys.modules[module.__name__]


@contextmanager
def importing() -> Iterator[None]:
    """The user's modules that are imported in here are read afresh, and go to workers as they were read."""
    before = set(sys.modules)
    # Python trusts a cached .pyc whose source has the same size and second: 30 changed to 70 would be missed.
    wrote_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        for name in sys.modules.keys() - before:
            if is_users_file(getattr(sys.modules[name], "__dict__", {}).get("__file__")):
                _keep(sys.modules[name])


def _keep(module: ModuleType) -> None:
    _brought_in.append(module)
    cloudpickle.register_pickle_by_value(module)


def new_module(path: Path) -> ModuleType:
    module = ModuleType(f"truetune_user_{path.stem}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    _keep(module)
    return module


def run_statements(module: ModuleType, tree: ast.Module, file: str, harmless: bool) -> None:
    path, token = Path(str(module.__file__)), _loading.set(True)
    if str(path.parent) in sys.path:
        sys.path.remove(str(path.parent))
    sys.path.insert(0, str(path.parent))
    try:
        with importing(), without_side_effects() if harmless else nullcontext():
            exec(compile(tree, file, "exec", dont_inherit=True), vars(module))
    except _Defined:
        pass
    except SideEffect as effect:
        raise StrategyError(
            f"the strategy needs a value from the top level of {path.name}, where {effect}. A script is never run "
            'again: move that step under `if __name__ == "__main__":`, or pass the strategy in Python'
        ) from None
    except (Exception, SystemExit) as error:
        raise StrategyError(f"{path.name} failed to load: {explain(error)}") from error
    finally:
        _loading.reset(token)
