"""How a user's function takes its parameters, and how its failures are told."""

import inspect
import sys
import sysconfig
import textwrap
import threading
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from truetune.core.errors import InputError, TruetuneError, is_out_of_memory, unknown

_NOT_USERS = (
    str(Path(__file__).parents[1]),
    str(Path(inspect.__file__).parent),
    "<frozen",
    "pandas/",
    "numpy/",
)
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]))
_EXAMPLES = str(Path(__file__).parents[1] / "examples")


def is_users_file(path: str | None) -> bool:
    """Whether `path` is the user's own code, rather than a library's."""
    if not path or "site-packages" in path or "dist-packages" in path:
        return False
    return path.startswith(_EXAMPLES) or not path.startswith(_LIBRARY_FOLDERS)


@dataclass(frozen=True)
class Signature:
    """A function's parameters after its first `skip` arguments.

    It takes them by keyword, or all in one mapping when its only argument is not itself a parameter.
    """

    names: tuple[str, ...]
    defaults: Mapping[str, Any]
    takes_mapping: bool
    takes_any: bool

    @classmethod
    def of(cls, function: Callable[..., Any], skip: int, declared: Collection[str]) -> "Signature":
        """Read `function`, given the parameter names `declared` for it."""
        arguments = list(inspect.signature(function).parameters.values())
        if len(arguments) < skip:
            raise InputError(
                f"{name_of(function)} must take at least {skip} argument(s) before its parameters"
            )
        named = [
            each for each in arguments[skip:] if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]
        if len(named) == 1 and named[0].default is named[0].empty and _is_bundle(named[0].name, declared):
            return cls((), {}, takes_mapping=True, takes_any=True)
        defaults = {each.name: each.default for each in named if each.default is not each.empty}
        takes_any = any(each.kind is each.VAR_KEYWORD for each in arguments)
        return cls(tuple(each.name for each in named), defaults, takes_mapping=False, takes_any=takes_any)

    def joined(self, other: "Signature") -> "Signature":
        """What two functions take between them."""
        names = tuple(dict.fromkeys(self.names + other.names))
        return Signature(names, {**other.defaults, **self.defaults}, False, self.takes_any or other.takes_any)

    def check(self, given: Collection[str], reserved: Collection[str] = ()) -> None:
        """Refuse a parameter that nothing takes, and one that is needed but has no range or value."""
        for name in given:
            if not self.takes_any and name not in self.names and name not in reserved:
                raise InputError(f"space: {unknown('parameter', name, [*self.names, *reserved])}")
        for name in self.names:
            if name not in given and name not in self.defaults:
                raise InputError(
                    f"the parameter {name!r} has no default; give it a range or a value in the space"
                )

    def call(self, function: Callable[..., Any], params: Mapping[str, Any], *leading: Any) -> Any:
        if self.takes_mapping:
            return function(*leading, dict(params))
        if self.takes_any or len(params) == len(self.names):
            return function(*leading, **params)
        return function(*leading, **{name: params[name] for name in self.names})


def _is_bundle(argument: str, declared: Collection[str]) -> bool:
    # With one parameter declared under a near name, a misspelling is likelier than a bundle.
    misspelt = len(declared) == 1 and "did you mean" in unknown("", argument, declared)
    return bool(declared) and argument not in declared and not misspelt


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of the functions, classes and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def words_in(code: CodeType) -> frozenset[str]:
    """The names and the strings that it spells."""
    used = (word for each in nested_code(code) for word in (*each.co_names, *each.co_consts))
    return frozenset(word for word in used if isinstance(word, str))


def explain(error: BaseException) -> str:
    """An exception in one line, with the last place in the user's own code that it passed through.

    A lack of memory is raised instead. It is the machine's fault, and a trial that was marked as failed for it
    would change the pick, or weaken a search on edge-free data and so flatter the verdict.
    """
    if is_out_of_memory(error):
        places = _users_places(traceback.walk_tb(error.__traceback__))
        raise MemoryError(", at ".join(filter(None, [str(error), *places[-1:]]))) from error
    text = str(error) if isinstance(error, TruetuneError) else f"{type(error).__name__}: {error}"
    stack = [*traceback.walk_tb(error.__traceback__)]
    if not isinstance(error, TruetuneError):
        text = _misspelt_column(error, stack) or textwrap.shorten(text, 300, placeholder=" ...")
    places = _users_places(stack)
    return f"{text} ({places[-1]})" if places else text


def _misspelt_column(error: BaseException, stack: Iterable[tuple[FrameType, int]]) -> str | None:
    """pandas names only the key that a table lacks."""
    for frame, _ in stack if isinstance(error, KeyError) else ():
        table, key = frame.f_locals.get("self"), frame.f_locals.get("key")
        if frame.f_code.co_name == "__getitem__" and isinstance(key, str) and hasattr(table, "columns"):
            return f"KeyError: {unknown('column', key, map(str, getattr(table, 'columns', ())))}"
    return None


def running_at(stop: KeyboardInterrupt) -> str:
    """Where the user's own code was when Ctrl-C came, on this thread or another; empty if nowhere."""
    stacks = [reversed([*traceback.walk_tb(stop.__traceback__)])]
    others = (frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident())
    places = {
        place for stack in (*stacks, *map(traceback.walk_stack, others)) for place in _users_places(stack)[:1]
    }
    return f"; your code is at {' and '.join(sorted(places))}" if places else ""


def _users_places(stack: Iterable[tuple[FrameType, int]]) -> list[str]:
    return [
        f"{Path(file).name}, line {line}"
        for frame, line in stack
        if not (file := frame.f_code.co_filename).startswith(_NOT_USERS) and "site-packages" not in file
    ]
