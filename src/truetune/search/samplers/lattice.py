"""Walking a grid of any size without building it."""

import math
from collections.abc import Iterator

import numpy as np

from truetune.core.space import Point, Space

_PART = 4096
_GIVE_UP_AFTER = 5_000_000  # points in a row that break a constraint
_GOLDEN = 0.6180339887498949


def walk_grid(space: Space, scattered: bool) -> Iterator[list[Point]]:
    """The allowed points, a part at a time. Scattered, any first few spread over the whole grid."""
    size = space.size
    if size is None:
        return
    stride = int(size * _GOLDEN) if scattered else 1
    while math.gcd(stride, size) != 1:
        stride += 1
    barren = 0
    for start in range(0, size, _PART):
        # Python's own integers where index x stride could overflow 64 bits.
        indices = np.arange(start, min(start + _PART, size)).astype(np.int64 if size < 2**31 else object)
        indices = indices * stride % size
        points = np.empty((len(indices), len(space.dimensions)))
        for column, dimension in reversed(list(enumerate(space.dimensions.values()))):
            points[:, column] = indices % dimension.size
            indices = indices // dimension.size
        allowed = space.allowed(points)
        barren = 0 if allowed else barren + _PART
        if barren > _GIVE_UP_AFTER:
            return
        yield allowed
