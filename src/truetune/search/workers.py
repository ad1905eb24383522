"""Running a job's tasks on several cores, with the results in order."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import ContextVar, Token
from queue import SimpleQueue
from typing import Any, Self, TypeVar

import psutil

from truetune.core.errors import InputError
from truetune.core.idle_threads import IDLE_THREADS
from truetune.search.processes import Lost, WorkerProcess, pack

T = TypeVar("T")
R = TypeVar("R")

_WORTH_SPAWNING = 2.5  # seconds to be saved; processes take a second to start, and fill their caches anew
_WORTH_INSTALLING = 0.3  # the same, where they are running already
_BYTES_A_SECOND = 10e6  # of a job, to send it and fill the caches again
_MEMORY_PER_BYTE = 10  # that a process comes to hold
_WORTH_HANDING_OVER = (
    0.005  # seconds in a task that is mostly Python, below which threads only fight for the GIL
)
_LEAST_AT_WORK = 0.25  # cores; a job that seems to use fewer may be waiting for a disk or a network
_LITTLE_IDLE = 0.3  # of the cores
_WORTH_SENDING = 0.002  # seconds in a task, below which passing it to a process costs more than it saves
_NO_GAIN = 1.25  # cores kept busy; threads that wait for cold caches keep more
_WATCH_FOR = 0.3  # seconds on threads before their use of the cores is judged
_UNWANTED: ContextVar[threading.Event | None] = ContextVar("unwanted", default=None)


def stop_if_unwanted() -> None:
    """For a long task to call now and then: it ends here once nobody waits for its result."""
    if (unwanted := _UNWANTED.get()) and unwanted.is_set():
        raise CancelledError


def all_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(submit: Callable[[T], Any], tasks: Iterable[T], most: Callable[[], int]) -> Generator[Any]:
    """The future of each task, with at `most` so many under way. Those not handed out are cancelled."""
    running: deque[Any] = deque()
    waiting = iter(tasks)
    try:
        while True:
            while len(running) < most() and (task := next(waiting, None)) is not None:
                running.append(submit(task))
            if not running:
                return
            yield running.popleft()
    finally:
        for future in running:
            future.cancel()


class Workers:
    """Threads, which start at once and share caches, or processes where threads will not do.

    A job moves to processes when it needs a timeout, is not thread-safe, or turns out to hold the GIL
    for long enough to matter; a short job that holds the GIL keeps to one thread.
    A job whose tasks share model fits stays on threads, where each fit is made once.
    Where a task runs never changes its result.
    """

    share_memory = True  # they are all on this machine
    task_seconds = 0.05  # long enough to hide the hand-over, short enough to keep all workers busy

    def __init__(self, count: int | None = None) -> None:
        if count is not None and count < 1:
            raise InputError(f"workers must be at least 1, not {count}")
        self.count = count or all_cores()
        # Nothing that it holds may refer back to it, or a copy of the data would outlive its search.
        self._threads = ThreadPoolExecutor(self.count, "truetune")
        self._processes = [WorkerProcess() for _ in range(self.count)]
        self._idle: SimpleQueue[WorkerProcess] = SimpleQueue()
        for process in self._processes:
            self._idle.put(process)
        self._job: Any = None
        self._packed: bytes | None = None  # the job, once it runs in processes
        self._busy: set[WorkerProcess] = set()
        self._may_move = self._one_thread = self._spawned = False
        self._wall = self._cpu = self._tasks = 0.0
        self._idle_share = 0.0  # of the cores, when a job on threads was last judged

    def _offer_threads(self) -> Token[Executor | None]:
        return IDLE_THREADS.set(self._threads if self.count > 1 else None)

    def __enter__(self) -> Self:
        self._offer = self._offer_threads()
        return self

    def __exit__(self, *error: object) -> None:
        IDLE_THREADS.reset(self._offer)
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process in self._processes:
            process.close()

    @property
    def in_processes(self) -> bool:
        return self._packed is not None

    def map(
        self, job: Callable[[T], R], tasks: Iterable[T], timeout: float | None = None, alone: bool = False
    ) -> Generator[R | Lost]:
        """`job` of each task. Tasks are drawn only as workers free up; `alone` says there is just one."""
        if job is not self._job:
            self._adopt(job, timeout)
        if not self.in_processes and (self.count == 1 or alone):
            yield from map(job, tasks)
            return
        unwanted = threading.Event()

        def submit(task: T) -> Future[R | Lost]:
            return self._threads.submit(self._run, job, task, timeout, unwanted)

        wall, cpu = time.perf_counter(), time.process_time()
        try:
            with closing(
                in_order(submit, tasks, lambda: 1 if self._one_thread else 2 * self.count)
            ) as futures:
                for future in futures:
                    yield future.result()
                    self._wall += time.perf_counter() - wall
                    self._cpu += time.process_time() - cpu
                    self._tasks += 1
                    wall, cpu = time.perf_counter(), time.process_time()
        finally:
            unwanted.set()
            if (
                self._wall > _WORTH_SPAWNING * self._tasks / self.count
            ):  # quicker started anew than waited for
                for process in list(self._busy):
                    process.close()

    def numbered(self, job: Callable[[int], R], most: int) -> Generator[R | Lost]:
        """`job` of 0, 1, 2 and so on, for a caller who stops when it has enough. Quick ones stay on this thread."""
        began = time.perf_counter()
        first = job(0)
        each = time.perf_counter() - began
        yield first
        if each < _WORTH_HANDING_OVER:
            yield from map(job, range(1, most))
            return
        self.prepare(job, each * most / 4)
        with closing(self.map(job, range(1, most))) as results:
            for done, result in enumerate(results, start=2):
                yield result
                self.expect(each * min(most - done, most / 4 + done))

    def forget(self) -> None:
        """Let go of the last job, and so of its data."""
        self._job = None

    def prepare(self, job: Any, seconds: float) -> None:
        """Say that a job of about this length comes next. If an earlier one needed processes, so will it."""
        self._adopt(job, None)
        if self._spawned:  # else it is judged by itself: whole searches share the cores better than trials do
            self._move_if_worthwhile(seconds)

    def expect(self, seconds_left: float) -> None:
        """Judge how the job is doing on threads, given the work left at its present pace."""
        if not self._may_move or self._wall < _WATCH_FOR:
            return
        cores = self._cpu / self._wall
        self._idle_share = 1 - cores / min(self.count, all_cores())
        if self._idle_share <= _LITTLE_IDLE:
            return
        # The first trials fill the caches, and so overstate what is left.
        if self._wall >= 3 * _WATCH_FOR and self._wall / self._tasks > _WORTH_SENDING:
            # Time that other programs took from it is no time that processes would save.
            self._move_if_worthwhile(seconds_left * min(max(cores, _LEAST_AT_WORK), 1))
        # Threads that take turns at the GIL are slower than one thread alone.
        self._one_thread = not self.in_processes and (self._one_thread or cores < _NO_GAIN)

    def _move_if_worthwhile(self, seconds_left: float) -> None:
        saved, cost = seconds_left * self._idle_share, _WORTH_INSTALLING if self._spawned else _WORTH_SPAWNING
        if not self._may_move or self._idle_share <= _LITTLE_IDLE or saved < cost:
            return
        self._may_move = False
        with suppress(InputError):  # threads still give the right answer
            packed = pack(self._job)
            has_room = _MEMORY_PER_BYTE * len(packed) * self.count < psutil.virtual_memory().available
            if has_room and saved > len(packed) / _BYTES_A_SECOND:
                self._packed, self._spawned = packed, True

    def _adopt(self, job: Any, timeout: float | None) -> None:
        self._job, self._packed, self._one_thread = job, None, False
        self._wall = self._cpu = self._tasks = 0.0
        must_move = timeout is not None or (self.count > 1 and not getattr(job, "thread_safe", True))
        shares_work = getattr(job, "shares_fits", False) or getattr(job, "least_batch", 1) > 1
        self._may_move = self.count > 1 and not must_move and not shares_work
        if must_move:
            self._packed = pack(job)

    def _run(
        self, job: Callable[[T], R], task: T, timeout: float | None, unwanted: threading.Event
    ) -> R | Lost:
        self._offer_threads()
        packed, token = self._packed, _UNWANTED.set(unwanted)
        try:
            stop_if_unwanted()  # and so `packed` is this job's
            return job(task) if packed is None else self._in_a_process(packed, task, timeout)
        finally:
            _UNWANTED.reset(token)

    def _in_a_process(self, packed: bytes, task: Any, timeout: float | None) -> Any:
        if (process := self._idle.get()).closed:
            self._processes.append(process := WorkerProcess())
        self._busy.add(process)
        try:
            return process.run(packed, task, timeout)
        finally:
            self._busy.discard(process)
            self._idle.put(process)
