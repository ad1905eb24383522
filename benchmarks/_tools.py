"""What the benchmarks share."""

import multiprocessing
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path

import numpy as np

SHARED = Path(__file__).parents[2] / "shared" / "data"


def real_data(name):
    path = SHARED / name
    if not path.exists():
        sys.exit(f"this benchmark needs real data that cannot be shipped: {path}")
    return path


def peak_megabytes():
    """Of this process alone: `getrusage` would carry over the peak of the process that started it."""
    return _peak(Path("/proc/self/status").read_text())


def _peak(status):
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def _measured(function, arguments):
    return function(*arguments), peak_megabytes()


def in_own_process(function, *arguments):
    """The function's result, and the peak memory of a new process that ran only it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, function, arguments).result()


def command(*arguments, cwd=None, **environment):
    """The seconds, peak megabytes and output of `truetune` in a new process. Streams are cached in `cwd`."""
    # The command reports its own peak, for the same reason.
    program = (
        "import atexit, sys, truetune.cli\n"
        "atexit.register(lambda: print(*(x for x in open('/proc/self/status') if 'HWM' in x), file=sys.stderr))\n"
        "truetune.cli.main()"
    )
    line, began = [sys.executable, "-c", program, *map(str, arguments)], time.perf_counter()
    own = os.environ | {"TRUETUNE_CACHE": ".cache"} | environment
    done = subprocess.run(line, cwd=cwd, env=own, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - began, _peak(done.stderr), done.stdout


def stored_by(run):
    """The count of trials, and the search's clock, as each batch of a run was stored."""
    with closing(sqlite3.connect(Path(run, "trials.sqlite"))) as store:
        return np.array(
            store.execute("SELECT first + count, seconds FROM batches ORDER BY first").fetchall()
        ).T


def show(header, rows):
    """Print a Markdown table."""
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


@contextmanager
def own_history():
    """An empty research history, as a new user has."""
    with tempfile.TemporaryDirectory() as home:
        os.environ["TRUETUNE_HOME"] = home
        try:
            yield
        finally:
            os.environ["TRUETUNE_HOME"] = os.environ["TRUETUNE_BENCHMARK"]
