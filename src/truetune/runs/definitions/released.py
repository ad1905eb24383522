"""Checking code against a version 1 record or trial store, which has digests of bytecode and no definitions."""

import sys
from collections.abc import Mapping, Sequence
from functools import reduce
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import pandas as pd

from truetune.core.digest import digest
from truetune.venues.bars.features.outside import Outside

_PINNED = ("universe", "state", "inputs", "runner_state", "function")


def changed_since_release(
    digests: Mapping[str, str], used: Sequence[Any], scopes: Mapping[str, Mapping[str, Any]], python: str
) -> list[str]:
    """The top-level functions, methods and plain values that differ. `scopes` are the code's modules, by file.

    Bytecode compares only within one minor version of Python, so under another only values do.
    """
    same_python = python == "{}.{}".format(*sys.version_info)
    changed, gone = [], []
    for label, was in digests.items():
        file, _, name = label.rpartition(":")
        try:
            if label.startswith("definition "):
                is_same = was in [digest(_described(each)) for each in used]
            elif "<" in label or label.startswith("module "):
                continue
            else:
                first, *rest = name.split(".")
                is_same = was in _digests(reduce(getattr, rest, scopes[file][first]), name, same_python)
        except (KeyError, AttributeError):
            gone.append(label)  # if the code no longer reads it, then what did so has changed
            continue
        except NotImplementedError:
            continue
        if not is_same:
            changed.append(label)
    return gone if len(gone) == len(digests) else changed


def _digests(value: Any, name: str, same_python: bool) -> list[str]:
    value = value.fget if isinstance(value, property) else getattr(value, "__func__", value)
    if isinstance(value, type) or hasattr(value, "__wrapped__"):
        raise NotImplementedError
    if not isinstance(value, FunctionType) or value.__qualname__ != name:
        return [digest(_described(value))]
    if not same_python:
        raise NotImplementedError
    pins = [vars(pin) for pin in vars(value).values() if hasattr(pin, "__dict__") and not callable(pin)]
    pinned = [{key: item for key, item in pin.items() if key in _PINNED} for pin in pins]
    return [digest(_described((value.__code__, value.__defaults__, value.__kwdefaults__, pinned)), None)]


def _described(value: Any, depth: int = 0) -> Any:
    if depth > 12:
        return None
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if isinstance(value, np.ndarray):
        return digest(value, value.shape)
    if isinstance(value, pd.Series | pd.DataFrame):
        return digest(pd.util.hash_pandas_object(value.astype(str) if value.size < 100 else value).to_numpy())
    if isinstance(value, Mapping):
        return [(_described(key, depth + 1), _described(item, depth + 1)) for key, item in value.items()]
    if isinstance(value, list | tuple | set | frozenset):
        items = [_described(item, depth + 1) for item in value]
        return items if isinstance(value, list | tuple) else sorted(map(repr, items))
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, value.co_varnames, _described(value.co_consts, depth + 1)
    if isinstance(value, FunctionType | type):
        return value.__qualname__
    if isinstance(value, Outside):  # a feature's file, which stands for code
        return _described((type(value), vars(value)), depth + 1)
    raise NotImplementedError
