"""Running a job's tasks on several cores, with the results in order."""

import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import Token
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from truetune.core.errors import InputError
from truetune.core.idle_threads import IDLE_THREADS
from truetune.search.processes import Lost, WorkerProcess, pack

T = TypeVar("T")
R = TypeVar("R")

_WORTH_SPAWNING = 2.5  # seconds to be saved; processes take a second to start, and fill their caches anew
_WORTH_SENDING = 0.002  # CPU seconds in a task, below which passing it to a process costs more than it saves
_NO_GAIN = 1.25  # cores kept busy; threads that wait for cold caches keep more
_WATCH_FOR = 0.3  # seconds on threads before their use of the cores is judged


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

    task_seconds = 0.02  # long enough to hide the hand-over, short enough to keep all workers busy

    def __init__(self, count: int | None = None) -> None:
        if count is not None and count < 1:
            raise InputError(f"workers must be at least 1, not {count}")
        self.count = count or all_cores()
        self._threads = ThreadPoolExecutor(self.count, "truetune", self._offer_threads)
        self._processes = [WorkerProcess() for _ in range(self.count)]
        self._idle: SimpleQueue[WorkerProcess] = SimpleQueue()
        for process in self._processes:
            self._idle.put(process)
        self._job: Any = None
        self._packed: bytes | None = None  # the job, once it runs in processes
        self._may_move = self._one_thread = False
        self._wall = self._cpu = self._tasks = 0.0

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

        def submit(task: T) -> Future[R | Lost]:
            return self._threads.submit(self._run, job, self._packed, task, timeout)

        wall, cpu = time.perf_counter(), time.process_time()
        with closing(in_order(submit, tasks, lambda: 1 if self._one_thread else 2 * self.count)) as futures:
            for future in futures:
                yield future.result()
                self._wall += time.perf_counter() - wall
                self._cpu += time.process_time() - cpu
                self._tasks += 1
                wall, cpu = time.perf_counter(), time.process_time()

    def expect(self, seconds_left: float) -> None:
        """Judge how the job is doing on threads, given the work left at its present pace."""
        if not self._may_move or self._wall < _WATCH_FOR:
            return
        cores = self._cpu / self._wall
        idle = 1 - cores / min(self.count, all_cores())
        if idle <= 0.3:
            return
        # The first trials fill the caches, and so overstate what is left.
        settled = self._wall >= 3 * _WATCH_FOR
        if settled and seconds_left * idle >= _WORTH_SPAWNING and self._cpu / self._tasks > _WORTH_SENDING:
            self._may_move = False
            with suppress(InputError):  # threads still give the right answer
                self._packed = pack(self._job)
        # Threads that take turns at the GIL are slower than one thread alone.
        self._one_thread = not self.in_processes and (self._one_thread or cores < _NO_GAIN)

    def _adopt(self, job: Any, timeout: float | None) -> None:
        self._job, self._packed, self._one_thread = job, None, False
        self._wall = self._cpu = self._tasks = 0.0
        must_move = timeout is not None or (self.count > 1 and not getattr(job, "thread_safe", True))
        self._may_move = self.count > 1 and not must_move and not getattr(job, "shares_fits", False)
        if must_move:
            self._packed = pack(job)

    def _run(self, job: Callable[[T], R], packed: bytes | None, task: T, timeout: float | None) -> R | Lost:
        if packed is None:
            return job(task)
        process = self._idle.get()
        try:
            result: R | Lost = process.run(packed, task, timeout)
            return result
        finally:
            self._idle.put(process)
