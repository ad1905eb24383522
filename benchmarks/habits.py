"""How often scripted researchers get a GO, on markets with no edge and on ones with a planted edge.

Each works as a user would, in a research history of their own, and stops at their first GO. `MARKETS` sets the
edge-free markets a habit (those with an edge are a quarter as many), `ONLY` is a pattern for the habits' names,
and `WORKERS` sets the processes.
"""

import os
import re
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks._researchers import HABITS
from benchmarks._tools import own_history, show


def gets_go(habit, seed, edge):
    with own_history():
        return bool(HABITS[habit](np.random.default_rng([seed, edge, *habit.encode()]), edge))


def main():
    markets, began, rows = int(os.environ.get("MARKETS", 200)), time.perf_counter(), []
    with ProcessPoolExecutor(int(os.environ.get("WORKERS", os.cpu_count()))) as pool:
        for habit in filter(re.compile(os.environ.get("ONLY", "")).search, HABITS):
            shares = [
                np.mean([*pool.map(gets_go, [habit] * count, range(count), [edge] * count, chunksize=5)])
                for edge, count in ((False, markets), (True, markets // 4))
            ]
            rows.append([habit, f"{shares[0]:.1%}", f"{shares[1]:.0%}"])
            print(*rows[-1], f"({(time.perf_counter() - began) / 60:.1f} minutes so far)", flush=True)
    show(["Habit", f"GO with no edge, of {markets}", f"With an edge, of {markets // 4}"], rows)
