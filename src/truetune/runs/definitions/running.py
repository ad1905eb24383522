"""Running a user's file, or some of its statements, as a module."""

import ast
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from truetune.core.calling import explain, is_users_file
from truetune.core.errors import StrategyError

_HARMFUL = {"os.remove", "os.rename", "os.rmdir", "os.truncate", "shutil.rmtree", "shutil.move"}
_HARMFUL |= {"os.system", "os.posix_spawn", "os.exec", "subprocess.Popen", "socket.connect"}
# None while no file of the user's is being run; otherwise, whether it must do no harm.
_harmless: ContextVar[bool | None] = ContextVar("harmless", default=None)
# Modules that came in with a user's file. They are dropped before the next load, so that edits are seen.
_brought_in: list[ModuleType] = []


class _Defined(BaseException):
    """Stops a file that is being loaded for its strategy at the point where it would start to tune."""


class SideEffect(BaseException):
    """No `except Exception` of the script's may swallow it."""


def stop_if_loading() -> None:
    if _harmless.get() is not None:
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
    """If `harmless`, Python code may read files, but not write or delete one, start a program or connect."""
    path, token = Path(str(module.__file__)), _harmless.set(harmless or bool(_harmless.get()))
    if harmless:
        _listen()
    if str(path.parent) in sys.path:
        sys.path.remove(str(path.parent))
    sys.path.insert(0, str(path.parent))
    try:
        with importing():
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
        _harmless.reset(token)


@cache
def _listen() -> None:
    sys.addaudithook(_refuse_harm)


def _refuse_harm(event: str, arguments: tuple[Any, ...]) -> None:
    if not _harmless.get():
        return
    opens_file = event == "open" and not isinstance(arguments[0], int)
    if not (event in _HARMFUL or (opens_file and arguments[2] & (os.O_WRONLY | os.O_RDWR))):
        return
    frame = sys._getframe(1)
    # A library may keep its own house while it is imported or compiles, and a log may be written.
    while frame.f_back and not is_users_file(frame.f_globals.get("__file__")):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if frame.f_code.co_name == "<module>" or package in ("logging", "numba"):
            return
        frame = frame.f_back
    what = f"write {arguments[0]}" if event == "open" else f"call {event}"
    raise SideEffect(f"{Path(frame.f_globals['__file__']).name}, line {frame.f_lineno}, would {what}")
