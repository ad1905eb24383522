"""One worker process, which can hang or die without harming the others."""

import io
import marshal
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType
from typing import Any

import cloudpickle
import loky
import psutil

from truetune.core.errors import InputError, StrategyError

_COMPILING_SECONDS = 60
_HOPELESS = 5  # tasks that killed a worker which has never finished one
# loky takes a worker whose caches have grown for a leaking one, and would swap in one that has no job.
_NEVER_RECYCLE = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}
_shared: Any  # set in the worker, once for all jobs
_job: Callable[[Any], Any]  # set in the worker, once for all of a job's tasks


@dataclass(frozen=True)
class Lost:
    """Stands in for the result of a task that timed out, or that killed its worker twice."""

    reason: str


def pack(job: Any, shared: object = None) -> bytes:
    """`job` for a worker. Where it holds `shared`, the worker puts in the copy that it already has."""

    class Packer(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, CodeType):  # cloudpickle would drop the name of its file, which errors need
                return marshal.loads, (marshal.dumps(value),)
            return (_shared_copy, ()) if value is shared else super().reducer_override(value)

    try:
        Packer(packed := io.BytesIO()).dump(job)
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"the function cannot be sent to a worker process ({error}); open files and "
            "connections inside the function, or use one local worker and no timeout"
        ) from None
    return packed.getvalue()


def _shared_copy() -> Any:
    return _shared


def _watch(parent_id: int) -> None:
    # Not by `os.getppid`, which on Windows never changes.
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_id)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    os._exit(1)


def _start(parent: int) -> None:
    # Ctrl-C is the parent's to handle; a parent that is killed outright must leave no orphans.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_watch, args=(parent,), daemon=True).start()


def _share(packed: bytes) -> None:
    global _shared
    _shared = cloudpickle.loads(packed)


def _install(packed_job: bytes) -> None:
    global _job
    _job = cloudpickle.loads(packed_job)


def _compile() -> None:
    getattr(_job, "compile", lambda: None)()


def _run(task: Any) -> Any:
    return _job(task)


class WorkerProcess:
    """Runs one task at a time, and starts afresh after a fault."""

    def __init__(self, shared: bytes | None = None) -> None:
        self._shared = shared
        self._pool: Any = None
        self._holds: bytes | None = None
        self.closed = self._compiling_failed = self._has_finished = False
        self._lost = 0

    def run(self, packed_job: bytes, task: Any, timeout: float | None) -> Any:
        for _ in range(2):
            if self.closed:
                break
            try:
                if self._pool is None:
                    self._pool = loky.ProcessPoolExecutor(
                        1, initializer=_start, initargs=(os.getpid(),), env=_NEVER_RECYCLE
                    )
                pool = self._pool
                if self._holds is None and self._shared is not None:
                    pool.submit(_share, self._shared).result()
                if self._holds != packed_job:
                    pool.submit(_install, packed_job).result()
                    self._holds = packed_job
                    if timeout is not None and not self._compiled(pool, timeout):
                        return self.run(packed_job, task, timeout)
                result = pool.submit(_run, task).result(timeout)
                self._has_finished = True
                return result
            except TimeoutError:
                self._stop()
                return Lost(f"it ran past the timeout of {timeout:g} s")
            except BrokenExecutor:
                self._stop()
        self._lost += 1
        if self._lost >= _HOPELESS and not (self._has_finished or self.closed):
            raise StrategyError(
                "a worker process dies at every trial: it runs out of memory, or your code crashes it; "
                "use fewer workers or less data, or try the strategy in a backtest"
            )
        return Lost("its worker process died twice (a crash, or too little memory)")

    def _compiled(self, pool: Any, timeout: float) -> bool:
        """Compiling is no trial's fault, so it must not count against the first one's timeout."""
        try:
            if not self._compiling_failed:
                pool.submit(_compile).result(timeout + _COMPILING_SECONDS)
        except (TimeoutError, BrokenExecutor):
            self._compiling_failed = True
            self._stop()
            return False
        return True

    def _stop(self) -> None:
        pool, self._pool, self._holds = self._pool, None, None
        if pool is not None:
            pool.shutdown(kill_workers=True)

    def close(self) -> None:
        self.closed = True
        self._stop()
