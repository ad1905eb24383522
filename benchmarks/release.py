"""Whole verdicts beside the first release, which is checked out from git; then the sweep beside monte-neo.

Each study runs in a new process with the default audit and the report, and with its kernels compiled. "Python" is
the call to `tune`, and "process" adds starting and importing. Memory and busy cores count worker processes too.
`ONLY=pandas` is a pattern for the rows.
"""

import io
import json
import os
import re
import resource
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks import sweep
from benchmarks._tools import real_data, show
from benchmarks.tenfold import ERAS, symbols

RELEASE = "bb23d5a"
ROOT = Path(__file__).parents[1]
TUNE = """
import json, sys, time, truetune
tune, began = truetune.tune, time.perf_counter()
result = tune("study.toml", out="run")
luck = result.audit.luck
print(json.dumps([time.perf_counter() - began, f"{result.verdict}, {len(luck.copies) if luck else 0}"]))
"""


class Study(NamedTuple):
    symbols: int  # real daily ones from 2005, or past 91, generated ones of 5,000 bars
    text: str
    in_release: str | None = None  # where it must be written otherwise there


def rule(name, trials):
    return f'strategy = "_rules.py:{name}"\nsearch.trials = {trials}'


STUDIES = {
    "A channel rule, 31 symbols, 1,000 trials": Study(31, rule("channel", 1000)),
    "A long-short rule, 91 symbols, 300 trials": Study(91, rule("two_sided", 300)),
    "A ranking, 31 symbols, 300 trials": Study(31, rule("leaders", 300), rule("leaders_in_pandas", 300)),
    "A rule in pandas, 10 symbols, 300 trials": Study(10, rule("z_score_in_pandas", 300)),
    "A channel rule, 900 symbols, 50 trials": Study(900, rule("channel", 50)),
    "An era study, 900 symbols": Study(900, ERAS),
}


class Measured(NamedTuple):
    seconds: float
    cores: float
    megabytes: float
    printed: str


def checked_out(folder):
    archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode:
        sys.exit(f"this benchmark needs a git clone that has the commit {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder / "src"


def measured(source, folder, *arguments):
    """Python with these arguments, the truetune in `source`, and an empty research history."""
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+") as printed:
        own = os.environ | {"PYTHONPATH": str(source), "TRUETUNE_HOME": home}
        own.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        began, before, peak = time.perf_counter(), _children_seconds(), 0
        process = psutil.Popen(
            [sys.executable, *arguments], cwd=folder, env=own, stdout=printed, stderr=printed
        )
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(True))))
                process.wait(0.1)
        seconds = time.perf_counter() - began
        printed.seek(0)
        text = printed.read()
    assert process.returncode == 0, text
    return Measured(seconds, (_children_seconds() - before) / seconds, peak / 2**20, text)


def _children_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def data_keys(count, folder):
    if count > 91:
        if not (folder / "data").exists():
            symbols(folder, count)
        return f"data = {json.dumps(str(folder / 'data'))}"
    chosen = Path(tempfile.mkdtemp(dir=folder))
    files = sorted(real_data("bars/daily").glob("*.csv.gz"))
    for number in range(count):
        shutil.copy(files[number * len(files) // count], chosen)
    return f'data = {json.dumps(str(chosen))}\nread.start = "2005-01-01"'


def tuned(source, keys):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(Path(__file__).with_name("_rules.py"), folder)
        Path(folder, "study.toml").write_text(keys)
        run = measured(source, folder, "-c", TUNE)
    return run, *json.loads(next(line for line in run.printed.splitlines() if line.startswith("[")))


def demo(source):
    with tempfile.TemporaryDirectory() as folder:
        run = measured(source, folder, "-m", "truetune", "demo")
    return run, None, ""


def row(name, old, new):
    (was, was_call, was_verdict), (now, call, verdict) = old, new
    return (
        name,
        f"{was_call:.1f} to {call:.1f} s ({was_call / call:.1f}x)" if call else "",
        f"{was.seconds:.1f} to {now.seconds:.1f} s ({was.seconds / now.seconds:.1f}x)",
        f"{was.megabytes:,.0f} to {now.megabytes:,.0f}",
        f"{was.cores:.1f} to {now.cores:.1f}",
        verdict and f"{was_verdict}; {verdict}",
    )


def rows(sources, folder, wanted):
    few = data_keys(3, folder)
    for name, study in STUDIES.items():
        if wanted(name):
            keys, texts = data_keys(study.symbols, folder), (study.in_release or study.text, study.text)
            for source, text in zip(sources, texts, strict=True):  # compiles
                tuned(source, f"{few}\naudit.repeats = 0\n{re.sub('trials = .*', 'trials = 5', text)}")
            yield row(
                name, *(tuned(source, f"{keys}\n{text}") for source, text in zip(sources, texts, strict=True))
            )
    if wanted(name := "`truetune demo`, warm"):
        yield row(
            name, *(min((demo(source) for _ in range(3)), key=lambda each: each[0]) for source in sources)
        )


def main():
    wanted = re.compile(os.environ.get("ONLY", ""), re.I).search
    with tempfile.TemporaryDirectory() as folder:
        sources = checked_out(Path(folder)), ROOT / "src"
        header = "Release to now", "Python", "Process", "Peak MB", "Cores busy", "Verdict and repeats"
        show(header, rows(sources, Path(folder), wanted))
    if wanted("sweep"):
        print()
        sweep.compare(slow_peers=False)
