"""Fitted models in files, without pickle. skops writes JSON and arrays, and builds only the types allowed."""

import io
import re
import sys
import zipfile
from collections.abc import Callable
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from truetune.core.errors import RunError, StrategyError
from truetune.core.moved import todays_name
from truetune.learn.model import Fitted

_LIBRARIES = ("sklearn", "lightgbm", "xgboost", "catboost", "collections", "pandas")


def to_bytes(fitted: Any) -> bytes:
    import skops.io

    try:
        return bytes(skops.io.dumps(fitted, compression=zipfile.ZIP_DEFLATED))
    except Exception as error:
        raise StrategyError(
            f"the fitted model cannot be stored without pickle ({error}); give its class a __getstate__ and a "
            "__setstate__ that use numbers, text, arrays and scikit-learn estimators"
        ) from error


def from_bytes(stored: bytes, is_users: Callable[[ModuleType], bool]) -> Any:
    """`is_users` tells which of the loaded modules hold the user's own code, whose definitions are allowed."""
    import skops.io

    stored = _with_todays_modules(stored)
    named = skops.io.get_untrusted_types(data=stored)
    if refused := [name for name in named if not _allowed(name, is_users)]:
        raise RunError(
            f"the model holds {', '.join(refused)}, which is never loaded from a file; keep it out of the "
            "model's state, with a __getstate__ and a __setstate__"
        )
    return skops.io.loads(stored, trusted=named)


def _with_todays_modules(stored: bytes) -> bytes:
    with zipfile.ZipFile(io.BytesIO(stored)) as old:
        schema = old.read("schema.json").decode()
        renamed = re.sub(r'(?<="__module__": ")[\w.]+', lambda module: todays_name(module[0]), schema)
        if renamed == schema:
            return stored
        with zipfile.ZipFile(copy := io.BytesIO(), "w") as new:
            for name in old.namelist():
                new.writestr(name, renamed if name == "schema.json" else old.read(name))
    return copy.getvalue()


def _allowed(name: str, is_users: Callable[[ModuleType], bool]) -> bool:
    module, _, own_name = name.rpartition(".")
    package = module.partition(".")[0]
    if name == "numpy.dtype":
        return True
    if module in sys.modules and is_users(sys.modules[module]):  # but not what it imports
        return getattr(vars(sys.modules[module]).get(own_name), "__module__", None) == module
    if package not in (*_LIBRARIES, "truetune") or "__main__" in module:
        return False
    try:
        found = resolve_name(f"{module}:{own_name}")
    except (ImportError, AttributeError, ValueError):
        return False
    if getattr(found, "__module__", "").partition(".")[0] != package:
        return False
    if package == "truetune":
        return isinstance(found, type) and issubclass(found, Fitted)
    return isinstance(found, type) or module.startswith("sklearn.feature_selection")
