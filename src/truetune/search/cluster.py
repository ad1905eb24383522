"""A run on a Dask cluster: the host on each of its workers, and all of them behind the local workers' interface."""

import multiprocessing
import os
import sys
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import cloudpickle
from distributed import Client, Future, KilledWorker, Reschedule, Worker, WorkerPlugin, get_worker

from truetune.core.digest import digest
from truetune.core.errors import InputError, RunError
from truetune.core.progress import Progress
from truetune.search.processes import Lost, WorkerProcess, pack
from truetune.search.workers import R, T, Workers, in_order

_PREFIX = "truetune "  # of a Host's name; then come its client's id and its own
_ROUND_TRIP = 0.02  # seconds, through the scheduler and back
_TASK_SECONDS = 0.1  # the least that hides the scheduler's own time; it grows with the cluster
_RECOUNT_EVERY = 2.0  # seconds
_CONNECT_SECONDS = 15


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


def _connect(cluster: Any) -> Client:
    """A client for an address, a scheduler file, or one of Dask's cluster objects."""
    is_text = isinstance(cluster, str | os.PathLike)
    if not (str(cluster).strip() if is_text else hasattr(cluster, "scheduler_address")):
        raise InputError(f"cluster must be an address, a scheduler file or a Dask client, not {cluster!r}")
    place = {"address": str(cluster) if is_text else cluster}
    if is_text and str(cluster).endswith(".json"):
        if not (file := Path(cluster).expanduser()).is_file():  # Dask would wait for it without a word
            raise InputError(f"cluster: there is no scheduler file {file}; start the scheduler first")
        place = {"scheduler_file": str(file)}
    answers: SimpleQueue[Client | Exception] = SimpleQueue()

    def connect() -> None:
        try:
            answers.put(Client(**place, set_as_default=False, timeout=_CONNECT_SECONDS))
        except Exception as error:
            answers.put(error)

    # Dask's own timeout does not cover a port that accepts and stays silent, as its dashboard's does.
    threading.Thread(target=connect, daemon=True).start()
    try:
        answer = answers.get(timeout=_CONNECT_SECONDS)
    except Empty:
        answer = TimeoutError(f"no answer in {_CONNECT_SECONDS} s")
    if isinstance(answer, Exception):
        raise InputError(
            f"cluster: cannot reach a Dask scheduler at {cluster} ({answer}); "
            "give the address that `dask scheduler` printed, such as tcp://10.0.0.5:8786"
        )
    return answer


def _abandoned(dask_scheduler: Any) -> list[str]:
    """The Hosts of runs that were killed before they could clear up."""
    names = (name for name in dask_scheduler.worker_plugins if name.startswith(_PREFIX))
    return [name for name in names if name.split()[1] not in dask_scheduler.clients]


@contextmanager
def _cluster_faults() -> Iterator[None]:
    try:
        yield
    except (CancelledError, KilledWorker, OSError) as error:
        raise RunError(
            f"the cluster failed ({type(error).__name__}: {error}). Finished trials are stored in the run "
            "folder; the same command resumes, on a cluster or without one"
        ) from None
    except ImportError as error:
        raise InputError(
            f"a worker cannot load the strategy ({error}); install that on every worker"
        ) from None


class Cluster(Workers):
    """`shared`, which holds the data and the user's code, is sent once. Jobs that contain it only name it."""

    share_memory = False

    def __init__(self, cluster: Any, shared: object, progress: Progress) -> None:
        super().__init__(1)
        self._shared, self._progress = shared, progress
        self._counted, self._starts_here = -_RECOUNT_EVERY, False
        host = Host(pack(shared))
        with ExitStack() as stack:
            self._client = (
                cluster if isinstance(cluster, Client) else stack.enter_context(closing(_connect(cluster)))
            )
            self._host = f"{_PREFIX}{self._client.id} {uuid.uuid4().hex}"
            if self._client.status != "running":
                raise InputError(f"cluster: the Dask client is {self._client.status}; make a new one")
            stack.callback(self._withdraw, self._host)
            with _cluster_faults():
                for name in self._client.run_on_scheduler(_abandoned):
                    self._withdraw(name)
                self._client.register_plugin(host, name=self._host)
                self._count_workers()
            self._close = stack.pop_all().close

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        self._close()

    def map(
        self, job: Callable[[T], R], tasks: Iterable[T], timeout: float | None = None, alone: bool = False
    ) -> Generator[R | Lost]:
        if job is not self._job:
            self._job, self._packed, self._starts_here = job, pack(job, self._shared), False
        may_stay = (
            timeout is None and getattr(job, "thread_safe", True) and not getattr(job, "shares_fits", False)
        )
        waiting, packed, spent = iter(tasks), self._packed, 0.0
        # Annealing a fast rule makes hundreds of rounds that are each over before a task could be sent.
        while self._starts_here and spent < _ROUND_TRIP and (task := next(waiting, None)) is not None:
            began = time.perf_counter()
            result = job(task)
            spent += time.perf_counter() - began
            yield result

        def submit(task: T) -> Future[Any]:
            return self._client.submit(
                run_task, self._host, packed, cloudpickle.dumps(task), timeout, pure=False
            )

        with _cluster_faults(), closing(in_order(submit, waiting, lambda: 2 * self.count)) as futures:
            for future in futures:
                result, seconds = self._outcome(future)
                self._starts_here = may_stay and seconds < _ROUND_TRIP
                yield result

    def prepare(self, job: Any, seconds: float) -> None:
        """Jobs go to the cluster in any case."""

    def numbered(self, job: Callable[[int], R], most: int) -> Generator[R | Lost]:
        """Here, since such a job holds other data than the cluster was sent."""
        yield from map(job, range(most))

    def _outcome(self, future: Future[Any]) -> tuple[Any, float]:
        while True:
            self._count_workers()
            with suppress(TimeoutError):
                outcome: tuple[Any, float] = future.result(_RECOUNT_EVERY)
                return outcome

    def _count_workers(self) -> None:
        """Workers come and go. With none, as when they wait in a batch queue, the run waits too."""
        if self._client.status != "running":
            raise OSError("the scheduler is gone")
        if time.monotonic() - self._counted >= _RECOUNT_EVERY:
            self._counted, threads = time.monotonic(), sum(self._client.nthreads().values())
            if not threads:
                self._progress.update("Waiting for a worker to join the cluster", 0, 1)
            self.count = max(threads, 1)
            self.task_seconds = max(_TASK_SECONDS, _ROUND_TRIP * self.count)

    def _withdraw(self, host: str) -> None:
        # A lost scheduler holds nothing, and another run may have withdrawn an abandoned Host first.
        with suppress(OSError, ValueError, KeyError):
            if self._client.status == "running":
                self._client.unregister_worker_plugin(host)
