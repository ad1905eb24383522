"""Annotated classes that compiled code reads and writes in place, with their methods and properties.

A struct is passed as one pointer, which keeps a call to a user's step as cheap as a call in C.
"""

from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Annotated, Any, ClassVar, TypeVar, cast, get_args, get_origin

import numba
import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.core.errors import TypingError
from numba.extending import intrinsic, models, overload_attribute, overload_method, register_model
from numba.np.numpy_support import as_struct_dtype

from truetune.core.digest import digest
from truetune.core.errors import unknown
from truetune.core.jit import cached_on_disk

F = TypeVar("F", bound=Callable[..., Any])
_SCALARS = {float: types.float64, int: types.int64, bool: types.boolean}
_METHODS = {"error_model": "numpy", "forceinline": True}


class StructLayout(types.Record):  # type: ignore[misc]
    """A Numba record type that answers a misspelt name with the nearest one."""

    def __init__(self, label: str, fields: list[tuple[str, Any]], size: int, others: list[str]) -> None:
        super().__init__(fields, size, aligned=True)
        self.label, self.known = label, [name for name in (*self.fields, *others) if name[0] != "_"]
        self.name: str = f"{label}_{digest(self.name)}"

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return self.name, ()

    def typeof(self, key: str) -> Any:
        if key not in self.fields:
            raise TypingError(f"{self.label}: {unknown('name', key, self.known)}")
        return super().typeof(key)


register_model(StructLayout)(models.RecordModel)


class Struct:
    """Fields are floats, ints, bools, or `Annotated[list[item], capacity]`. Python never makes an instance."""

    layout: ClassVar[Any]
    dtype: ClassVar[np.dtype[np.void]]

    def __init_subclass__(cls) -> None:
        # Numba finds methods by the class of a type, and its cache finds that class by this name.
        names = {"__module__": cls.__module__, "__qualname__": f"{cls.__qualname__}.Type"}
        own = type("Type", (StructLayout,), names)
        setattr(cls, "Type", own)  # noqa: B010
        register_model(own)(models.RecordModel)
        fields, size = [], 0
        for name, annotation in cls.__annotations__.items():
            kind, length = _field(annotation)
            fields.append((name, {"type": kind, "offset": size}))
            size += length
        members = {name: each for name, each in vars(cls).items() if name[0] != "_" and name != "Type"}
        cls.layout = own(cls.__name__.lower(), fields, size, list(members))
        cls.dtype = as_struct_dtype(cls.layout)
        for name, member in members.items():
            function = getattr(member, "fget", member)
            # Numba returns an array only from code that counts references.
            options = _METHODS | {"_nrt": get_origin(function.__annotations__["return"]) is list}
            overload = overload_method if function is member else overload_attribute
            overload(own, name, jit_options=options, strict=False)(_giving(function))


def _field(annotation: Any) -> tuple[Any, int]:
    if get_origin(annotation) is Annotated:
        items, capacity = get_args(annotation)
        kind, size = _field(get_args(items)[0])
        return types.NestedArray(kind, (capacity,)), size * capacity
    return (
        (_SCALARS[annotation], 8) if annotation in _SCALARS else (annotation.layout, annotation.layout.size)
    )


def _giving(function: Any) -> Callable[..., Any]:
    return wraps(function)(lambda *arguments, **named: function)


def pointer_to(layout: Any) -> Callable[[Any], Any]:
    """A compiled function that reads the memory of an array as one record."""

    def reinterpret(_: Any, array: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            data = context.make_array(array)(context, builder, arguments[0]).data
            return builder.bitcast(data, context.get_value_type(layout))

        return layout(array), generate

    compiled: Callable[[Any], Any] = intrinsic(reinterpret)
    return compiled


_LINKED: dict[str, tuple[Any, Any]] = {}


def linked(part: F, result: type, *arguments: type) -> F:
    """An `inner` part that is compiled by itself and called by name, once `link` has run. It cannot raise.

    Numba would otherwise optimise a copy of it inside every user's step, which takes seconds each time.
    """
    function = cast(Any, part).py_func
    name, signature = (
        f"truetune_{function.__name__}",
        _field(result)[0](*(_field(each)[0] for each in arguments)),
    )
    _LINKED[name] = function, signature
    return cast(F, types.ExternalFunction(name, signature))


@cache
def link() -> list[Any]:
    """The result is cached because the compiled code lives only as long as it does."""
    compiled = []
    for name, (function, signature) in _LINKED.items():
        compiler = partial(numba.cfunc, signature, error_model="numpy", _nrt=False)
        compiled.append(cached_on_disk(compiler, function))
        add_symbol(name, compiled[-1].address)
    return compiled
