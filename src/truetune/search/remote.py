"""The part of a cluster run that lives on each Dask worker."""

import multiprocessing
import sys
import threading
import time
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

import cloudpickle
from distributed import Reschedule, Worker, WorkerPlugin, get_worker

from truetune.core.digest import digest
from truetune.core.errors import InputError
from truetune.search.processes import WorkerProcess


@cache
def installation() -> str:
    """What must be the same on both ends for pickled code to run, and to give the same scores."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"), key=Path.as_posix)
    source = digest(*(file.read_text("utf-8") for file in files))
    return f"Python {sys.version_info.major}.{sys.version_info.minor} and truetune source {source}"


class Host(WorkerPlugin):
    """Holds a run's data and code. The scheduler hands it to every worker, those that join later too.

    Each of the worker's threads drives a process of its own. So a trial can be timed out or can crash, as in
    a local run, without harm to the worker, and a strategy that holds the GIL still uses every core.
    """

    def __init__(self, shared: bytes) -> None:
        self.shared, self.installation = shared, installation()

    def setup(self, worker: Worker) -> None:
        # Dask starts its workers as daemons, which may have no children lest they leave orphans. Ours leave none.
        multiprocessing.current_process().daemon = False
        self._processes: dict[int, WorkerProcess] = defaultdict(lambda: WorkerProcess(self.shared))
        self._closed = False

    def teardown(self, worker: Worker) -> None:
        self._closed = True
        for process in list(self._processes.values()):
            process.close()

    def run(self, job: bytes, task: bytes, timeout: float | None) -> tuple[Any, float]:
        if self.installation != installation():
            raise InputError(
                f"the worker at {get_worker().address} has {installation()}, but this machine has "
                f"{self.installation}; install the same on both, and restart the worker"
            )
        process = self._processes[threading.get_ident()]
        began = time.perf_counter()
        try:
            result = None if self._closed else process.run(job, cloudpickle.loads(task), timeout)
        finally:
            if self._closed:  # the worker is being shut down, which is no fault of the trial's
                raise Reschedule
        return result, time.perf_counter() - began


def run_task(host: str, job: bytes, task: bytes, timeout: float | None) -> tuple[Any, float]:
    """The task's result, and the seconds it took."""
    plugin: Any = get_worker().plugins[host]
    outcome: tuple[Any, float] = plugin.run(job, task, timeout)
    return outcome
