"""Compiling users' functions, in memory only."""

import re
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba

_LIBRARY_FILE = re.compile(r'site-packages|[/\\"]numba[/\\]|truetune[/\\]venues[/\\]|"<string>"')


def compile_user_function(function: Callable[..., Any], _compiled: dict[Any, Any] | None = None) -> Any:
    """`function` under Numba, together with the plain Python helpers that it calls by name.

    Globals are read now, so a constant changed since an earlier compilation takes effect.
    """
    compiled = {} if _compiled is None else _compiled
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
                scope[name] = compile_user_function(helper, compiled)
    return compiled[function]


def why_not_compiled(error: Exception) -> str:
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
