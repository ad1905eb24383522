import tracemalloc
from collections import deque
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from truetune.core.cache import StageCache

MB = 2**20


@dataclass(slots=True)
class Slotted:
    table: object


class Plain:
    def __init__(self, table):
        self.table, self.itself = table, self


def closure(table):
    return lambda: table


HOLDERS = {
    "dict": lambda: {"inner": {"table": np.ones(MB // 8)}},
    "object": lambda: Plain(np.ones(MB // 8)),
    "slots": lambda: Slotted(np.ones(MB // 8)),
    "closure": lambda: closure(np.ones(MB // 8)),
    "deque": lambda: deque([bytes(MB)]),
    "a slice of a large array": lambda: np.ones(MB // 8)[:3],
    "a list of floats": lambda: np.arange(MB / 32).tolist(),
    "a table": lambda: pd.DataFrame(np.ones((MB // 32, 4))),
    "a column of objects": lambda: pd.Series([str(each) * 1024 for each in range(100, 440)], dtype=object),
}


@pytest.mark.parametrize("kind", HOLDERS)
def test_the_cache_counts_what_tracemalloc_sees(kind):
    cache = StageCache()
    HOLDERS[kind]()
    tracemalloc.start()
    try:
        cache.get("key", HOLDERS[kind])
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert cache.used_bytes == pytest.approx(held, rel=0.1)


def test_a_fitted_tree_counts():
    from sklearn.tree import DecisionTreeRegressor

    cache, rows = StageCache(), np.random.default_rng(0).random((2000, 2))
    tree = cache.get("tree", DecisionTreeRegressor().fit, rows, rows[:, 0])
    assert cache.used_bytes > 50 * tree.tree_.node_count


def test_a_shared_array_counts_once_and_until_its_last_holder_goes():
    cache, shared = StageCache(max_bytes=3 * MB), np.ones(MB // 8)
    for start in range(20):
        cache.get(start, lambda start=start: shared[start:])
    assert len(cache.values()) == 20 and MB < cache.used_bytes < 1.1 * MB
    cache.get("large", np.ones, int(2.5 * MB) // 8)
    assert len(cache.values()) == 1 and 2.5 * MB < cache.used_bytes < 2.6 * MB
