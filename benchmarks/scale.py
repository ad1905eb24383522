"""Large searches and large data, each in a process of its own, and how fast the command starts."""

import tempfile
import time
from pathlib import Path

import numpy as np

import truetune
from benchmarks._tools import command, in_own_process, real_data, show, stored_by
from benchmarks.sweep import prices


def million():
    space = {"fast": (2, 201), "slow": (202, 701), "stop_loss": (0.02, 0.2, 0.02)}
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        result = truetune.tune(
            "sma_cross",
            prices(),
            space=space,
            sampler="grid",
            holdout=0,
            warmup=0,
            audit=False,
            folder=folder,
            out=f"{folder}/run",
        )
        whole = time.perf_counter() - began
        done, seconds = stored_by(f"{folder}/run")
        rates = 250_000 / np.diff(np.interp(np.arange(5) * 250_000, done, seconds))
        report = Path(folder, "run/report.html").stat().st_size / 1e6
    remark = f"by quarter {', '.join(f'{rate:,.0f}' for rate in rates)} a second; report {report:.1f} MB"
    return len(result.searched.trials), result.searched.seconds, whole, remark


def real(name, trials):
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        result = truetune.tune(
            "sma_cross", real_data(name), trials=trials, audit=False, folder=folder, out=f"{folder}/run"
        )
        return trials, result.searched.seconds, time.perf_counter() - began, ""


def main():
    jobs = {
        "5,000 bars, with stops": (million,),
        "91 daily symbols, 827,720 bars": (real, "bars/daily", 2000),
        "a year of 5-minute bars": (real, "bars/crypto_5m/BTCUSDT", 2000),
    }
    rows = []
    for name, job in jobs.items():
        (trials, search, whole, remark), megabytes = in_own_process(*job)
        rows.append([name, f"{trials:,}", f"{search:.1f} s", f"{whole:.1f} s", f"{megabytes:,.0f}", remark])
    show(["Data", "Trials", "Search", "Whole call", "Peak MB", ""], rows)
    print(f"truetune --help: {np.median([command('--help')[0] for _ in range(7)]):.2f} s")
