"""Tune a trading strategy for the policy you really trade, and learn whether the result is real."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from truetune.api import *  # noqa: F403
else:
    # The names load on first use, so that the command and worker processes start without them.
    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return import_module("importlib.metadata").version("truetune")
        if name == "__all__" or not name.startswith("_"):
            api = import_module("truetune.api")
            if name == "__all__" or name in api.__all__:
                return getattr(api, name)
        raise AttributeError(f"module 'truetune' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")
