"""Compiling users' functions. They are never cached on disk, where a changed constant would be missed."""

import threading
from collections.abc import Callable, Hashable
from types import CodeType, FunctionType
from typing import Any, TypeVar, cast

import numba
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from truetune.core.calling import name_of, nested_code
from truetune.core.compile_errors import explain_compiling
from truetune.core.errors import StrategyError

T = TypeVar("T")
_COMPILING = threading.Lock()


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
                except (NumbaError, UnsupportedBytecodeError, KeyError) as error:
                    why = explain_compiling(error, _codes_of(self.function))
                    self._outcomes[key] = (
                        f"cannot compile the {self.role} {name_of(self.function)}: {why}{advice}"
                    )
        outcome: T = self._outcomes[key]
        if isinstance(outcome, str):
            raise StrategyError(outcome)
        return outcome


def names_in(function: Callable[..., Any]) -> set[str]:
    """Every global and attribute that `function` names, or a helper that it calls."""
    return {name for code in _codes_of(function) for name in code.co_names}


def _codes_of(function: Callable[..., Any]) -> list[CodeType]:
    """Its own code first, then that of what is nested in it and of its helpers."""
    codes: list[CodeType] = []
    functions = [getattr(function, "py_func", function)]
    for each in functions:
        codes += nested_code(each.__code__)
        named = (each.__globals__.get(name) for code in nested_code(each.__code__) for name in code.co_names)
        helpers = dict.fromkeys(filter(_is_helper, (getattr(one, "py_func", one) for one in named)))
        functions += [helper for helper in helpers if helper not in functions]
    return codes


def _is_helper(value: Any) -> bool:
    if not isinstance(value, FunctionType) or hasattr(value, "has_compiled_form"):
        return False
    return "site-packages" not in value.__code__.co_filename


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
        for name in {name for code in nested_code(function.__code__) for name in code.co_names}:
            if _is_helper(helper := scope.get(name)):
                scope[name] = _with_helpers(cast(FunctionType, helper), compiled)
    return compiled[function]
