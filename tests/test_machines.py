"""Machines with little in them: nowhere to write, no programs, little memory."""

import os
import pwd
import runpy
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numba
import numpy as np
import psutil
import pytest

import truetune as tt
from tests.making import walk
from truetune.core.folders import cache_folder
from truetune.examples.exchange.generate import streams
from truetune.search import processes


@pytest.fixture
def homeless(tmp_path, monkeypatch):
    """Nothing can be made below a file, not even by root."""
    (tmp_path / "file").touch()
    (tmp_path / "tmp").mkdir()
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "file" / "home"))
    monkeypatch.delenv("TRUETUNE_CACHE")
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path / "tmp" / f"truetune-cache-{os.getuid()}"


def race():
    Path("race.jsonl").write_bytes(streams(races=1, seed=1, overshoot=0))
    return "race.jsonl"


def read_only_kernel():
    Path("__pycache__").touch()
    Path("kernels.py").write_text("from truetune.core.jit import kernel\ndouble = kernel(lambda x: 2 * x)\n")
    return runpy.run_path(str(Path("kernels.py").absolute()))["double"]


def test_with_no_home_kernels_and_streams_are_cached_in_a_private_folder(homeless):
    assert read_only_kernel()(21) == 42
    assert len(tt.check_data(race())["markets"]) == 1
    assert len([*homeless.glob("numba/*/*.nbi")]) == len([*homeless.glob("streams/*.json")]) == 1
    assert homeless.stat().st_mode & 0o777 == 0o700 and numba.config.CACHE_DIR == ""


def test_a_user_who_is_not_known_gets_no_folder_named_tilde(homeless, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert read_only_kernel()(21) == 42
    assert any(homeless.glob("numba/*/*.nbi")) and not Path("~").exists()


def test_a_temporary_cache_that_others_can_write_to_is_done_without(homeless):
    homeless.mkdir()
    homeless.chmod(0o777)
    assert cache_folder() is None
    assert read_only_kernel()(21) == 42
    assert len(tt.check_data(race())["markets"]) == 1
    assert not any(homeless.iterdir())


def test_a_hung_worker_is_ended_with_no_programs_on_the_path(monkeypatch):
    monkeypatch.setenv("PATH", str(Path.cwd()))
    worker, job = processes.WorkerProcess(), processes.pack(lambda wait: time.sleep(wait) or os.getpid())
    pid = worker.run(job, 0, None)
    assert "timeout" in worker.run(job, 60, 0.1).reason
    assert not psutil.pid_exists(pid)


def test_a_worker_ends_with_its_parent_where_getppid_never_changes(monkeypatch):
    program = (
        "import os, time; from truetune.search.processes import *\n"
        "worker = WorkerProcess()\n"
        "as_on_windows = lambda parent: setattr(os, 'getppid', lambda: parent) or os.getpid()\n"
        "print(worker.run(pack(as_on_windows), os.getpid(), None), flush=True); time.sleep(60)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
        deadline = time.monotonic() + 20
        with suppress(psutil.NoSuchProcess):
            while worker.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.05)


def test_running_out_of_memory_in_a_worker_is_one_line_and_the_run_resumes(command):
    Path("greedy.py").write_text(
        "import os\nimport numpy as np\n\n"
        "def score(x):\n    return len(np.empty(2**55 if x == 3 and os.path.exists('short') else x))\n"
    )
    Path("study.toml").write_text(
        'strategy = "greedy.py:score"\n[space]\nx = [1, 2, 3, 4]\n[search]\ntimeout = 60\n'
    )
    Path("short").touch()
    done = command("tune", "study.toml", "--workers", "1", "--json", expect=2)
    assert done.stderr.splitlines() == ["Searching...", f"error: {done.json['error']}"]
    assert done.json["error"].startswith("out of memory (Unable to") and "greedy.py, line 5" in done.stderr
    Path("short").unlink()
    assert tt.tune("study.toml", out="runs/study", workers=1).trials.score.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("std::bad_alloc")])
def test_a_rule_that_runs_out_of_memory_is_not_a_failed_trial(error):
    def rule(bars, period=2):
        if period == 3:
            raise error
        return np.sign(bars.close - bars.sma(period))

    with pytest.raises(MemoryError, match=r"test_machines\.py, line"):
        tt.tune(rule, walk(200), space={"period": [2, 3, 4]}, audit=False, workers=1)


def test_a_worker_that_is_always_killed_stops_the_run(monkeypatch):
    monkeypatch.setattr(processes, "_HOPELESS", 1)
    with pytest.raises(tt.StrategyError, match="dies at every trial: it runs out of memory"):
        tt.tune(lambda x: psutil.Process().kill(), space={"x": (1, 500)}, workers=1, timeout=60)
