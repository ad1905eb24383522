"""Short digests of arrays and text, for telling whether something changed."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from truetune.core.arrays import Ints


def digest(*parts: Any) -> str:
    """Sixteen hex digits that change when any of the arrays, texts or plain values does."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype.kind == "f":
            part = np.where(np.isnan(part), np.nan, part)  # NaN has many bit patterns
        if isinstance(part, np.ndarray) and part.dtype.kind in "biufMm":
            part = part.tobytes()
        elif not isinstance(part, bytes):
            part = repr(part.tolist() if isinstance(part, np.ndarray) else part).encode()
        state.update(len(part).to_bytes(8))
        state.update(part)
    return state.hexdigest()[:16]


def hashed(values: Iterable[Any]) -> Ints:
    """The digest of each value, as a number."""
    return np.array([int(digest(value), 16) >> 1 for value in values], dtype=np.int64)
