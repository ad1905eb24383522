"""Numba compilation with the options that all of our kernels share."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

from truetune.core.folders import cache_folder

F = TypeVar("F", bound=Callable[..., Any])

# Kernels take their arrays from the caller and allocate nothing. That lets Numba drop reference counting,
# whose atomic operations would otherwise cost more than the arithmetic in calls between kernels.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}
_INNER = _OPTIONS | {
    "forceinline": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


def cached_on_disk(compiler: Callable[..., Any], function: Callable[..., Any]) -> Any:
    """`function` under one of Numba's decorators, with a disk cache wherever one can be kept."""
    # Numba raises if it can write neither beside the source nor in the user's home. For a user who has none,
    # it would make a folder named "~" in the working folder.
    with suppress(RuntimeError):
        if numba.config.CACHE_DIR or Path.home().is_absolute():
            return compiler(cache=True)(function)
    if folder := cache_folder():
        usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder / "numba")
        try:
            with suppress(RuntimeError):
                return compiler(cache=True)(function)
        finally:
            numba.config.CACHE_DIR = usual
    return compiler(cache=False)(function)


def kernel(function: F) -> F:
    """Compile `function`, cached on disk and free of the GIL. Never use it on a user's code."""
    return cast(F, cached_on_disk(partial(numba.njit, **_OPTIONS), function))


def inner(function: F) -> F:
    """A part of a kernel, which Python never calls. It is merged into its callers, and cached with them."""
    return cast(F, numba.njit(**_INNER)(function))


def vectorised(function: F) -> F:
    """An `inner` part that meets no NaN and whose sums may be regrouped, so that it runs in vector registers."""
    return cast(F, numba.njit(**_INNER, fastmath={"reassoc", "nsz", "nnan"})(function))


def _without_nan(name: str) -> Callable[[float, float], float]:
    """One of LLVM's functions of two floats, told that neither is NaN."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 2)
        function = builder.module.declare_intrinsic(name, [ir.DoubleType()], kind)
        return builder.call(function, values, fastmath=("nnan", "nsz"))

    def typed(context: Any, left: Any, right: Any) -> Any:
        return numba.float64(numba.float64, numba.float64), emit

    return cast(Callable[[float, float], float], intrinsic(typed))


# For `vectorised` loops: one that keeps a running `min` or `max` stays out of vector registers.
lower, higher = _without_nan("llvm.minnum"), _without_nan("llvm.maxnum")


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """In a kernel: start fetching an item into the processor's cache, without waiting for it."""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> None:
        first = context.make_array(signature.args[0])(context, builder, values[0]).data
        address, number = builder.gep(first, [values[1]]), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # For reading, into every level of the cache, as data.
        builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), number(0), number(3), number(1)])

    return numba.void(array, numba.intp), write


_scratch = threading.local()


def scratch(name: str, rows: int, columns: int, kind: DTypeLike = float) -> NDArray[Any]:
    """This thread's reusable table. Fresh memory for each batch would cost more in page faults than the work."""
    size = rows * columns * np.dtype(kind).itemsize
    buffer: NDArray[np.uint8] | None = getattr(_scratch, name, None)
    if buffer is None or len(buffer) < size:
        buffer = np.empty(size, np.uint8)
        setattr(_scratch, name, buffer)
    return np.ndarray((rows, columns), kind, buffer)
