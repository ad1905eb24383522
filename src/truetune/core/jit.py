"""Numba compilation with the options that all of our kernels share."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Kernels take their arrays from the caller and allocate nothing. That lets Numba drop reference counting,
# whose atomic operations would otherwise cost more than the arithmetic in calls between kernels.
_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "_nrt": False}


def kernel(function: F) -> F:
    """Compile `function`, cached on disk and free of the GIL. Never use it on a user's code."""
    return cast(F, numba.njit(**_OPTIONS)(function))


def summing_kernel(function: F) -> F:
    """A `kernel` whose sums may be regrouped, so that they run in vector registers."""
    return cast(F, numba.njit(**_OPTIONS, fastmath={"reassoc", "nsz"})(function))
