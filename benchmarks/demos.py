"""Each demo through the command, cold (with nothing compiled) and warm, and from Python; then its other commands."""

import tempfile
import time
from pathlib import Path

import truetune
from benchmarks._tools import command, in_own_process, show
from truetune.runs.examples import example_names


def _second_call(folder):
    study = Path(folder, "cold", "example", "study.toml")
    truetune.tune(study)
    began = time.perf_counter()
    truetune.tune(study, out=Path(folder, "api"))
    return time.perf_counter() - began


def measured(name):
    with tempfile.TemporaryDirectory() as folder:
        empty = {"NUMBA_CACHE_DIR": f"{folder}/kernels"}
        lines = [["demo", name, "--out", out] for out in ("cold", "warm")]
        lines += [
            ["backtest", "warm/example/study.toml", "--params", "warm/params.json"],
            ["reproduce", "warm"],
        ]
        lines += [["record-trades", "warm", "--max-age", "none"], ["settle", "warm"]]
        seconds = [command(*line, cwd=folder, **empty)[0] for line in lines]
        seconds.insert(2, in_own_process(_second_call, folder)[0])
    return f"`{name}`", *(f"{each:.1f}" for each in seconds)


def main():
    header = (
        "Demo, seconds",
        "Cold",
        "Warm",
        "Python",
        "`backtest`",
        "`reproduce`",
        "`record-trades`",
        "`settle`",
    )
    show(header, map(measured, example_names()))
