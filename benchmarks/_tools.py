"""What the benchmarks share."""

import multiprocessing
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from pathlib import Path

SHARED = Path(__file__).parents[2] / "shared" / "data"


def real_data(name):
    path = SHARED / name
    if not path.exists():
        sys.exit(f"this benchmark needs real data that cannot be shipped: {path}")
    return path


def peak_megabytes():
    """Of this process alone: `getrusage` would carry over the peak of the process that started it."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def _measured(function, arguments):
    return function(*arguments), peak_megabytes()


def in_own_process(function, *arguments):
    """The function's result, and the peak memory of a new process that ran only it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, function, arguments).result()


def show(header, rows):
    """Print a Markdown table."""
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
