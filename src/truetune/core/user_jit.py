"""Compiling users' functions. They are never cached on disk, where a changed constant would be missed."""

import re
import threading
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any, TypeVar

import numba
from numba.core.errors import NumbaError

from truetune.core.calling import name_of
from truetune.core.errors import StrategyError

T = TypeVar("T")
_COMPILING = threading.Lock()
_LIBRARY_FILE = re.compile(r'site-packages|[/\\"]numba[/\\]|truetune[/\\]venues[/\\]|"<string>"')


class UserFunction:
    """A user's step or exit, as compiled code calls it. What was compiled is not pickled."""

    def __init__(self, function: Callable[..., Any], role: str) -> None:
        self.function, self.role = function, role
        self._outcomes: dict[Hashable, Any] = {}  # text says why it does not compile

    def __reduce__(self) -> tuple[Any, ...]:
        return UserFunction, (self.function, self.role)

    def called_by(self, source: str, scope: dict[str, Any], signature: Any = None, **options: Any) -> Any:
        """Compile `source`, which defines `call`, and knows the user's as `function`."""
        is_kernel = hasattr(self.function, "py_func") and self.function.__module__.startswith(
            "truetune.venues."
        )
        scope["function"] = self.function if is_kernel else _with_helpers(self.function, {})
        exec(source, scope)
        return numba.njit(signature, nogil=True, **options)(scope["call"])

    def once(self, key: Hashable, compile_it: Callable[[], T], advice: str = "") -> T:
        """What `compile_it` first gave for `key`. A failure is kept too, since it takes as long as a success."""
        if key not in self._outcomes:
            with _COMPILING:
                try:
                    self._outcomes[key] = self._outcomes.get(key) or compile_it()  # another thread's, maybe
                except NumbaError as error:
                    name = name_of(self.function)
                    self._outcomes[key] = f"cannot compile the {self.role} {name}: {_cause(error)}{advice}"
        outcome: T = self._outcomes[key]
        if isinstance(outcome, str):
            raise StrategyError(outcome)
        return outcome


def _with_helpers(function: Callable[..., Any], compiled: dict[Any, Any]) -> Any:
    """`function` under Numba, together with the plain Python helpers that it calls by name.

    Globals are read now, so a constant changed since an earlier compilation takes effect.
    """
    function = getattr(function, "py_func", function)
    if function not in compiled:
        scope = dict(function.__globals__)
        twin = FunctionType(
            function.__code__, scope, function.__name__, function.__defaults__, function.__closure__
        )
        compiled[function] = numba.njit(nogil=True, boundscheck=True)(twin)
        for name in function.__code__.co_names:
            helper = scope.get(name)
            if isinstance(helper, FunctionType) and "site-packages" not in helper.__code__.co_filename:
                scope[name] = _with_helpers(helper, compiled)
    return compiled[function]


def _cause(error: Exception) -> str:
    """Numba's pages about a failed compilation, cut down to the cause and its place in the user's file."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip() and "pipeline" not in line]
    places = [line.rstrip(":") for line in lines if line.startswith("File ")]
    place = next((each for each in places if not _LIBRARY_FILE.search(each)), "")
    # A call that fits no overload is told as a list of candidates, with the reason further down.
    cause = next((line for line in lines if not line.startswith("- Resolution failure")), "")
    if call := re.search(r">>> (\w+)\(", str(error)):
        reason = re.search(r"TypingError: (?!Failed in)(.+)", str(error))
        cause = f"{call[1]}() cannot be compiled with these arguments" + (f": {reason[1]}" if reason else "")
    return f"{cause[:200]} {place}"
