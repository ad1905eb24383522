"""Tune a trading strategy for the policy you really trade, and learn whether the result is real."""

from importlib import import_module
from inspect import ismodule
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from truetune.api import *  # noqa: F403
else:
    # The names load on first use, so that the command and worker processes start without them.
    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return import_module("importlib.metadata").version("truetune")
        if name == "__all__" or not name.startswith("_"):
            names = vars(import_module("truetune.api")).items()
            public = {key: value for key, value in names if not (key.startswith("_") or ismodule(value))}
            globals().update(public, __all__=sorted(public))
            if name in globals():
                return globals()[name]
        raise AttributeError(f"module 'truetune' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")
