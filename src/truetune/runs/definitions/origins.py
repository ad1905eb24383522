"""Whose code something is: the user's, which is stored, or a library's, which is only named."""

import sys
from collections.abc import Mapping
from functools import reduce
from importlib import import_module
from typing import Any

from truetune.core.calling import is_users_file


def is_users_scope(scope: Mapping[str, Any]) -> bool:
    """Given a module's globals. A notebook's have no file, nor have those of a folder without `__init__.py`."""
    if file := scope.get("__file__"):
        return is_users_file(file) and not file.endswith((".so", ".pyd"))
    return scope.get("__spec__") is None or any(map(is_users_file, scope.get("__path__", ())))


def library_name(value: Any, module: str | None, qualname: str) -> str | None:
    """ "module:name", by the shortest module on the way to `module`, since that is the likeliest to stay."""
    first, *rest = qualname.split(".")
    parts = (module or "").split(".")
    for length in range(1, len(parts) + 1):
        name = ".".join(parts[:length])
        scope = vars(import_module("truetune.api")) if name == "truetune" else _library_scope(name)
        if (
            first in scope
            and reduce(lambda owner, key: getattr(owner, key, None), rest, scope[first]) is value
        ):
            return f"{name}:{qualname}"
    return None


def name_of_constant(value: Any) -> str | None:
    """For an object that a library keeps beside its class, such as `os.environ` or `scipy.stats.norm`."""
    module = type(value).__module__
    names = [name for name, each in _library_scope(module).items() if each is value and name != "_"]
    return library_name(value, module, names[0]) if names else None


def name_anywhere(value: Any, name: str) -> str | None:
    """For an object that knows its name but not its module, such as a ufunc."""
    modules = sorted((each for each in list(sys.modules) if _library_scope(each).get(name) is value), key=len)
    return f"{modules[0]}:{name}" if modules else None


def _library_scope(module: str) -> Mapping[str, Any]:
    scope = getattr(sys.modules.get(module), "__dict__", {})
    return {} if module == "__main__" or is_users_scope(scope) else scope
