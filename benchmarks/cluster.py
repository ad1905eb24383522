"""What a Dask cluster costs over local workers, for trials of 100 ms, and that its trials are the same.

The rule's work releases the GIL, so the local run keeps to threads, which start at once: its best case.
"""

import hashlib
import time

import numpy as np
from pandas.testing import assert_frame_equal

import truetune
from benchmarks._loopback import loopback_cluster
from benchmarks._tools import show
from benchmarks.calibration import bars, trending

TRIALS, TRIAL_SECONDS, WORKERS = 400, 0.1, 2


def slow_rule(bars, window=20, band=0.0):
    until = time.thread_time() + TRIAL_SECONDS
    while time.thread_time() < until:
        hashlib.pbkdf2_hmac("sha256", b"", b"", 2000)
    return bars.close > truetune.lag(bars.close, window) * (1 + band)


def timed(data, sampler, trials=TRIALS, **where):
    space = {"window": (2, 201), "band": [0.0, 0.005, 0.01, 0.02]}
    began = time.perf_counter()
    result = truetune.tune(slow_rule, data, space=space, sampler=sampler, trials=trials, audit=False, **where)
    return result.trials, time.perf_counter() - began


def rows(data, cluster):
    for sampler in ("grid", "tpe"):
        local, here = timed(data, sampler, workers=WORKERS)
        remote, there = timed(data, sampler, cluster=cluster.address)
        assert_frame_equal(remote, local)
        yield [sampler, f"{here:.1f} s", f"{there:.1f} s", f"{there / here - 1:.1%}"]


def main():
    random = np.random.default_rng(1)
    data = bars(trending(random, 5000, 0.002), random)
    timed(data, "tpe", 12, workers=WORKERS)  # compiles and imports
    with loopback_cluster(WORKERS) as cluster:
        show(["Sampler", "Local", "Cluster", "Overhead"], rows(data, cluster))
