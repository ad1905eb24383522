"""Numba compilation with the options that all of our kernels share."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from truetune.core.arrays import Floats

F = TypeVar("F", bound=Callable[..., Any])

# Kernels take their arrays from the caller and allocate nothing. That lets Numba drop reference counting,
# whose atomic operations would otherwise cost more than the arithmetic in calls between kernels.
_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "_nrt": False}
_INNER = _OPTIONS | {
    "cache": False,
    "forceinline": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


def kernel(function: F) -> F:
    """Compile `function`, cached on disk and free of the GIL. Never use it on a user's code."""
    return cast(F, numba.njit(**_OPTIONS)(function))


def inner(function: F) -> F:
    """A part of a kernel, which Python never calls. It is merged into its callers, and cached with them."""
    return cast(F, numba.njit(**_INNER)(function))


def vectorised(function: F) -> F:
    """An `inner` part that meets no NaN and whose sums may be regrouped, so that it runs in vector registers."""
    return cast(F, numba.njit(**_INNER, fastmath={"reassoc", "nsz", "nnan"})(function))


_scratch = threading.local()


def scratch(name: str, rows: int, columns: int) -> Floats:
    """This thread's reusable table. Fresh memory for each batch would cost more in page faults than the work."""
    buffer: Floats | None = getattr(_scratch, name, None)
    if buffer is None or len(buffer) < rows * columns:
        buffer = np.empty(rows * columns)
        setattr(_scratch, name, buffer)
    return buffer[: rows * columns].reshape(rows, columns)
