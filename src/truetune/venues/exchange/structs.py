"""Annotated classes that compiled code reads and writes in place, with their methods and properties.

A struct is passed as one pointer, which keeps a call to a user's step as cheap as a call in C.
"""

from collections.abc import Callable
from functools import cache, lru_cache, partial, wraps
from typing import Annotated, Any, ClassVar, NewType, TypeVar, cast, get_args, get_origin

import numba
import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import (
    intrinsic,
    lower_getattr,
    models,
    overload_attribute,
    overload_method,
    register_model,
)
from numba.np.numpy_support import as_dtype, as_struct_dtype

from truetune.core.digest import digest
from truetune.core.errors import unknown
from truetune.core.jit import cached_on_disk

F = TypeVar("F", bound=Callable[..., Any])
ELSEWHERE = "elsewhere"  # marks a field that is held by its address, which is set as `<name>_address`
LONGEST_TEXT = 56
Letters = NewType("Letters", bytes)
_SCALARS = {float: types.float64, int: types.int64, bool: types.boolean}
_METHODS = {"error_model": "numpy", "forceinline": True}


class StructLayout(types.Record):  # type: ignore[misc]
    """A Numba record type that answers a misspelt name with the nearest one."""

    def __init__(
        self, label: str, fields: list[tuple[str, Any]], size: int, others: list[str], remote: dict[str, Any]
    ) -> None:
        super().__init__(fields, size, aligned=True)
        self.label, self.known = label, [name for name in (*self.fields, *others) if name[0] != "_"]
        self.remote = remote  # the types of the fields that lie ELSEWHERE
        self.name: str = f"{label}_{digest(self.name, str(remote))}"

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return self.name, ()

    def typeof(self, key: str) -> Any:
        if key in self.remote:
            return self.remote[key]
        if key not in self.fields:
            raise TypingError(f"{self.label}: {unknown('name', key, self.known)}")
        return super().typeof(key)


register_model(StructLayout)(models.RecordModel)


class Struct:
    """Fields are floats, ints, bools, structs, `Annotated[list[item], capacity]` or `Annotated[int, range(stop)]`.

    Python never makes an instance.
    """

    layout: ClassVar[Any]
    dtype: ClassVar[np.dtype[np.void]]

    def __init_subclass__(cls) -> None:
        # Numba finds methods by the class of a type, and its cache finds that class by this name.
        names = {"__module__": cls.__module__, "__qualname__": f"{cls.__qualname__}.Type"}
        own = type("Type", (StructLayout,), names)
        setattr(cls, "Type", own)  # noqa: B010
        register_model(own)(models.RecordModel)
        fields, remote, size = [], {}, 0
        for name, annotation in cls.__annotations__.items():
            kind, length = _field(annotation)
            if ELSEWHERE in get_args(annotation):
                remote[name] = kind
                lower_getattr(own, name)(partial(_follow_address, name))
            elif get_args(annotation)[:1] == (int,):
                lower_getattr(own, name)(partial(_load_in_range, name, get_args(annotation)[1]))
            if name in remote:
                name, kind, length = f"{name}_address", types.int64, 8
            fields.append((name, {"type": kind, "offset": size}))
            size += length
        members = {name: each for name, each in vars(cls).items() if name[0] != "_" and name != "Type"}
        cls.layout = own(cls.__name__.lower(), fields, size, list(members), remote)
        cls.dtype = as_struct_dtype(cls.layout)
        for name, member in members.items():
            function = getattr(member, "fget", member)
            # Numba returns an array only from code that counts references.
            options = _METHODS | {"_nrt": get_origin(function.__annotations__["return"]) is list}
            overload = overload_method if function is member else overload_attribute
            overload(own, name, jit_options=options, strict=False)(_giving(function))


def _field(annotation: Any) -> tuple[Any, int]:
    if get_origin(annotation) is Annotated:
        items, capacity, *_ = get_args(annotation)
        if capacity == ELSEWHERE or items is int:
            return _field(items)
        kind, size = _field(get_args(items)[0])
        return types.NestedArray(kind, (capacity,)), size * capacity
    if annotation is Letters:
        return types.CharSeq(LONGEST_TEXT), LONGEST_TEXT
    return (
        (_SCALARS[annotation], 8) if annotation in _SCALARS else (annotation.layout, annotation.layout.size)
    )


def _follow_address(name: str, context: Any, builder: Any, layout: Any, record: Any) -> Any:
    """Numba reads the field as the only one of a record that lies at its address."""
    stored = f"{name}_address"
    address = context.get_getattr(layout, stored)(context, builder, layout, record, stored)
    kind = layout.remote[name]
    holder = types.Record([("item", {"type": kind, "offset": 0})], as_dtype(kind).itemsize, aligned=True)
    pointer = builder.inttoptr(address, context.get_value_type(holder))
    return context.get_getattr(holder, "item")(context, builder, holder, pointer, "item")


def _load_in_range(name: str, known: range, context: Any, builder: Any, layout: Any, record: Any) -> Any:
    """Told the range of an index, the compiler drops its checks for a negative one and for the array's end."""
    whole = context.get_value_type(types.int64)
    value = builder.load(cgutils.get_record_member(builder, record, layout.offset(name), whole))
    value.set_metadata("range", builder.module.add_metadata([whole(known.start), whole(known.stop)]))
    return value


def _giving(function: Any) -> Callable[..., Any]:
    return wraps(function)(lambda *arguments, **named: function)


class Text(Struct):
    """ASCII, which `as_str` shows to compiled code."""

    length: int
    letters: Letters


def stored_text(text: str) -> tuple[int, bytes]:
    letters = text.encode("ascii", "replace")[:LONGEST_TEXT]
    return len(letters), letters


def _view_text(_: Any, text: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = cgutils.create_struct_proxy(types.unicode_type)(context, builder)
        view.length = context.get_getattr(text, "length")(context, builder, text, arguments[0], "length")
        view.data = cgutils.pointer_add(builder, arguments[0], text.offset("letters"), view.data.type)
        view.kind, view.is_ascii, view.hash = view.kind.type(1), view.is_ascii.type(1), view.hash.type(-1)
        return view._getvalue()

    return types.unicode_type(text), generate


as_str: Callable[[Text], str] = intrinsic(_view_text)  # it copies nothing, and so costs nothing


def pointer_to(layout: Any) -> Callable[[Any], Any]:
    """A compiled function that reads the memory of an array as one record."""

    def reinterpret(_: Any, array: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            data = context.make_array(array)(context, builder, arguments[0]).data
            return builder.bitcast(data, context.get_value_type(layout))

        return layout(array), generate

    compiled: Callable[[Any], Any] = intrinsic(reinterpret)
    return compiled


def caller_of(signature: Any) -> Callable[[int, Any], None]:
    """A compiled function that calls the one at an `address_of`, and passes on what it raises.

    Numba's own function pointers look that address up again on each call from Python, at 0.1 ms a time.
    """

    def call(_: Any, address: Any, argument: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            calling, kinds = context.call_conv, (signature.return_type, signature.args)
            function = builder.inttoptr(arguments[0], calling.get_function_type(*kinds).as_pointer())
            status = calling.call_function(builder, function, *kinds, arguments[1:])[0]
            with cgutils.if_unlikely(builder, status.is_error):
                calling.return_status_propagate(builder, status)
            return context.get_dummy_value()

        return types.void(address, argument), generate

    compiled: Callable[[int, Any], None] = intrinsic(call)
    return compiled


@lru_cache(maxsize=32)
def address_of(function: Any, signature: Any) -> int:
    """It holds for as long as `function` lives."""
    compiled = function.get_compile_result(signature)
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


_LINKED: dict[str, tuple[Any, Any]] = {}


def linked(part: F, result: type, *arguments: type) -> F:
    """An `inner` part that is compiled by itself and called by name, once `link` has run. It cannot raise.

    Numba would otherwise optimise a copy of it inside every user's step, which takes seconds each time.
    """
    function = cast(Any, part).py_func
    name = f"truetune_{function.__name__}"
    signature = _field(result)[0](*(_field(each)[0] for each in arguments))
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
