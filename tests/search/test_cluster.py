import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from pandas.testing import assert_frame_equal

import truetune as tt
from benchmarks._loopback import loopback_cluster
from tests.making import walk
from truetune.search import cluster as cluster_module
from truetune.search.cluster import Host

RULE = """
import os
from pathlib import Path

from averages import mean

def above(bars, window=10, band=0.0):
    Path({folder!r}, f"parent-{{os.getppid()}}").touch()
    return bars.close > mean(bars, window) * (1 + band)
"""
STUDY = """
strategy = "rule.py:above"
data = "prices.csv"
space = { window = { low = 2, high = 21, step = 1 }, band = [0.0, 0.01] }
walk_forward = { windows = 2 }
audit = { evidence = false }
"""

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    file = tmp_path_factory.mktemp("dask") / "scheduler.json"
    with loopback_cluster(2, scheduler_file=str(file)) as running:
        running.file = file
        yield running


@pytest.fixture
def study(tmp_path):
    """Its strategy imports a file beside it, in a folder that the workers know nothing of."""
    walk(2000).to_csv("prices.csv", index_label="date")
    Path("averages.py").write_text(
        "def mean(bars, window):\n    return bars.df.close.rolling(window).mean().values\n"
    )
    Path("rule.py").write_text(RULE.format(folder=str(tmp_path)))
    Path("study.toml").write_text(STUDY)
    return Path("study.toml")


def parents():
    return {int(file.name.removeprefix("parent-")) for file in Path().glob("parent-*")}


def hosts(cluster):
    names = cluster.client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.worker_plugins))
    return [name for name in names if name.startswith("truetune")]


def test_trials_luck_test_and_folds_match_a_local_run_and_the_data_is_sent_once(cluster, study, monkeypatch):
    local = tt.tune(study, workers=1)
    sizes, pack = [], cluster_module.pack
    monkeypatch.setattr(cluster_module, "pack", lambda *given: sizes.append(pack(*given)) or sizes[-1])
    remote = tt.tune(study, cluster=cluster.client)

    assert_frame_equal(remote.trials, local.trials)
    assert remote.audit.luck == local.audit.luck and len(local.audit.luck.copies) >= 3
    assert remote.walk_forward.stretches == local.walk_forward.stretches
    assert {worker.pid for worker in cluster.workers} <= parents()
    first, *later = sizes  # then the search, the luck test and two folds
    assert len(first) > 50_000 and b"rolling" in first
    assert len(later) == 4 and all(len(job) < 1000 and b"rolling" not in job for job in later)
    assert cluster.client.status == "running" and not hosts(cluster)


def test_the_command_takes_a_scheduler_file_and_clears_what_a_killed_run_left(cluster, study, command):
    cluster.client.register_plugin(Host(b""), name="truetune Client-gone 1")
    study.write_text(STUDY.replace("walk_forward", "#"))
    told = command("tune", study, "--cluster", cluster.file, "--no-audit", "--json").json
    assert parents() & {worker.pid for worker in cluster.workers}
    assert told["best"]["score"] == tt.tune(study, workers=1, audit=False).best["score"]
    assert not hosts(cluster)


def test_a_model_search_matches_a_local_run(cluster):
    settings = {"data": walk(900, memory=0.3), "trials": 8, "audit": False}
    remote, local = (
        tt.tune("linear", cluster=cluster.address, **settings),
        tt.tune("linear", workers=1, **settings),
    )
    assert_frame_equal(remote.trials, local.trials)


def test_rounds_quicker_than_a_trip_stay_here_with_the_same_trials(cluster, monkeypatch):
    settings = {"data": walk(500), "sampler": "anneal", "trials": 400, "audit": False}
    sent, submit = [], cluster.client.submit
    monkeypatch.setattr(
        cluster.client, "submit", lambda *given, **named: sent.append(1) or submit(*given, **named)
    )
    remote = tt.tune("sma_cross", cluster=cluster.client, **settings)
    assert_frame_equal(remote.trials, tt.tune("sma_cross", workers=1, **settings).trials)
    assert 0 < len(sent) < 200


def test_a_trial_that_hangs_or_crashes_fails_alone_and_harms_no_worker(cluster):
    def fragile(x):
        time.sleep(60 * (x == 2))
        return os.kill(os.getpid(), signal.SIGKILL) if x == 5 else x

    tried = tt.tune(fragile, space={"x": (1, 6)}, timeout=3, cluster=cluster.client).trials
    assert tried.x[tried.state == "failed"].tolist() == [2, 5]
    assert "timeout of 3 s" in tried.error[1] and "died twice" in tried.error[4]
    assert all(worker.is_alive() for worker in cluster.workers)


def test_workers_with_other_code_or_a_missing_package_are_named(cluster, monkeypatch, tmp_path):
    (tmp_path / "only_here.py").write_text("def score(x):\n    return x\n")
    monkeypatch.syspath_prepend(tmp_path)
    from only_here import score

    with pytest.raises(tt.InputError, match=r"cannot load the strategy.*only_here"):
        tt.tune(score, space={"x": (1, 3)}, cluster=cluster.client)
    monkeypatch.setattr("truetune.search.cluster.installation", lambda: "Python 2.7")
    with pytest.raises(tt.InputError, match=r"the worker at tcp://127.0.0.1.*this machine has Python 2.7"):
        tt.tune(lambda x: x, space={"x": (1, 3)}, cluster=cluster.client)


def test_killed_workers_lose_no_trial_and_a_lost_scheduler_is_reported(tmp_path):
    midway = victim = None

    def score(x, y):
        if (x, y) == midway and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(victim or os.getppid(), signal.SIGKILL)
            time.sleep(3)
        return -((x - 7) ** 2) - abs(y - 3)

    def tune(**where):
        (tmp_path / "killed").unlink(missing_ok=True)
        return tt.tune(score, space={"x": (0, 30), "y": (0, 30)}, sampler="anneal", trials=40, **where).trials

    local = tune(workers=1)
    with loopback_cluster(2) as cluster:
        midway = (int(local.x[20]), int(local.y[20]))
        assert_frame_equal(tune(cluster=cluster.address), local)
        assert sorted(worker.is_alive() for worker in cluster.workers) == [False, True]

        # Now the last worker dies too, and the run waits for one that has never seen its data.
        survivor = next(worker for worker in cluster.workers if worker.is_alive())
        relief = threading.Thread(target=lambda: (survivor.join(), cluster.add_worker()))
        relief.start()
        assert_frame_equal(tune(cluster=cluster.address), local)
        relief.join()

        victim = cluster.scheduler.pid
        with pytest.raises(tt.RunError, match="the same command resumes"):
            tune(cluster=cluster.client)


def test_wrong_clusters_are_refused(monkeypatch):
    def refused(message, **where):
        with pytest.raises(tt.InputError, match=message):
            tt.tune(lambda x: x, space={"x": (1, 3)}, out="run", **where)
        assert not Path("run").exists()

    monkeypatch.setattr(cluster_module, "_CONNECT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        refused("cannot reach a Dask scheduler", cluster=address)
        refused("not both", cluster=address, workers=2)
        refused("no scheduler file", cluster="absent.json")
        refused("must be an address", cluster=" ")
        refused("must be an address", cluster=4)
        monkeypatch.setitem(sys.modules, "truetune.search.cluster", None)
        refused(r'pip install "\.\[cluster\]"', cluster=address)


def test_the_api_loads_neither_dask_nor_the_download_libraries():
    code = "import sys, truetune.api; print({'dask', 'distributed', 'httpx', 'yfinance'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
