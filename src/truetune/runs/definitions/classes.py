"""A user's class taken apart into its bases and members, and put together again. Its body is never run twice."""

import collections
import dataclasses
import enum
import inspect
import types
from abc import ABCMeta, update_abstractmethods
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from truetune.runs.definitions.sources import is_users_scope

_DESCRIPTORS = (types.FunctionType, property, staticmethod, classmethod, cached_property)
_FIELD_OPTIONS = ("default", "default_factory", "init", "repr", "hash", "compare", "kw_only")
_DATACLASS_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")


def outline_of(cls: type) -> dict[str, Any] | None:
    """What must be known before the class is made; None for a kind that cannot be made from its parts."""
    own = vars(cls)
    if _runs_users_code_when_made(cls):
        return None
    if isinstance(cls, enum.EnumMeta):
        values: Mapping[str, Any] = cls.__members__
        return {"bases": cls.__bases__, "values": {name: each.value for name, each in values.items()}}
    if _is_named_tuple(cls):
        return {"fields": own["_fields"], "defaults": tuple(own["_field_defaults"].values())}
    fields = getattr(cls, "__dataclass_fields__", {}).values()
    if type(cls) not in (type, ABCMeta) or any("InitVar" in str(each.type) for each in fields):
        return None
    has_slots = "__slots__" in own and "__dataclass_fields__" not in own
    slots = {"__slots__": own["__slots__"]} if has_slots else {}
    return {"bases": own.get("__orig_bases__", cls.__bases__), "values": slots}


def members_of(cls: type, own: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `own` that the user wrote, rather than Python or a base class."""
    members = {name: member for name, member in own.items() if _is_written(cls, name, member)}
    if "__dataclass_fields__" in own:
        fields = {}
        for field in dataclasses.fields(cls):
            fields[field.name] = {key: getattr(field, key) for key in _FIELD_OPTIONS}
            if field.name in members and members[field.name] is field.default:
                del members[field.name]
        options = {key: getattr(own["__dataclass_params__"], key) for key in _DATACLASS_OPTIONS}
        members["__dataclass__"] = fields, options
    return members


def empty_class(qualname: str, module: str, outline: Mapping[str, Any]) -> type:
    name = qualname.rpartition(".")[2]
    if "fields" in outline:
        make: Any = collections.namedtuple
        made: type = make(name, outline["fields"], defaults=outline["defaults"])
    else:

        def fill(namespace: dict[str, Any]) -> None:
            for key, value in {"__module__": module, **outline["values"]}.items():
                namespace[key] = value  # an enum's namespace watches each assignment

        made = types.new_class(name, outline["bases"], exec_body=fill)
    made.__module__, made.__qualname__ = module, qualname
    return made


def fill_class(cls: type, members: dict[str, Any]) -> None:
    fields, options = members.pop("__dataclass__", (None, {}))
    for name, member in members.items():
        setattr(cls, name, member)
        if hasattr(type(member), "__set_name__"):
            member.__set_name__(cls, name)
    if fields is not None:
        cls.__annotations__ = dict.fromkeys(fields, Any)
        for name, field in fields.items():
            setattr(cls, name, dataclasses.field(**field))
        dataclasses.dataclass(**options)(cls)
        for name in fields.keys() & members.keys():  # it may have been set since the class was made
            setattr(cls, name, members[name])
    update_abstractmethods(cls)  # it was made empty, and so abstract if a base is


def _is_named_tuple(cls: type) -> bool:
    return tuple in cls.__bases__ and "_field_defaults" in vars(cls)


def _runs_users_code_when_made(cls: type) -> bool:
    hooks = [vars(base).get("__init_subclass__") for base in cls.__mro__[1:]]
    if isinstance(cls, enum.EnumMeta):
        hooks += [vars(cls).get(name) for name in ("__init__", "__new_member__")]
    return any(map(_is_users_function, hooks))


def _is_users_function(member: Any) -> bool:
    """Data classes and named tuples compile some of their methods from text."""
    function = inspect.unwrap(getattr(member, "__func__", member))
    if not isinstance(function, types.FunctionType) or not is_users_scope(function.__globals__):
        return False
    code = function.__code__
    return not (code.co_filename == "<string>" and code.co_qualname.startswith(("__create_fn__", "<lambda>")))


def _is_written(cls: type, name: str, member: Any) -> bool:
    if name.startswith(("__annotate", "_abc_", "_sklearn_")):
        return False
    is_special = name.startswith("_") and (isinstance(cls, enum.EnumMeta) or _is_named_tuple(cls))
    if is_special or (name.startswith("__") and dataclasses.is_dataclass(cls)):
        return _is_users_function(member)
    if isinstance(member, _DESCRIPTORS):
        return True
    if isinstance(cls, enum.EnumMeta) or name.startswith("__"):
        return False
    # Slots, a named tuple's fields and the like come back with the class.
    getter = getattr(type(member), "__get__", None)
    return getter is None or callable(member) or _is_users_function(getter)
