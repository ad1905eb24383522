"""Progress on stderr: a live bar in a terminal or notebook, and a line now and then in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, TaskID, TextColumn, TimeRemainingColumn
from rich.progress import Progress as RichProgress

from truetune.core.progress import Progress

_LOG_EVERY = 5.0  # seconds


class _Announcing(Progress):
    def __init__(self, console: Console) -> None:
        self._console = console

    def announce(self, message: str) -> None:
        self._console.out(message)


class _Bar(_Announcing):
    def __init__(self, live: RichProgress) -> None:
        super().__init__(live.console)
        self._live, self._task, self._shown = live, "", TaskID(-1)

    def update(self, task: str, done: float, total: float, detail: str = "") -> None:
        if task != self._task:
            if self._task:
                self._live.remove_task(self._shown)
            self._task, self._shown = task, self._live.add_task(task, total=total, detail="")
        self._live.update(self._shown, completed=done, total=total, detail=detail)


class _Log(_Announcing):
    def __init__(self, console: Console) -> None:
        super().__init__(console)
        self._task = ""
        self._began = self._told = self._first = 0.0

    def update(self, task: str, done: float, total: float, detail: str = "") -> None:
        now = time.monotonic()
        if task != self._task:
            self._task, self._began, self._told, self._first = task, now, now, done
            self._console.out(f"{task}...")
        elif now - self._told >= _LOG_EVERY and done > self._first:
            self._told = now
            left = (now - self._began) * (total - done) / (done - self._first)
            self._console.out(f"{task}: {done / total:.0%}, at most {left:,.0f} s left. {detail}")


@contextmanager
def progress_display(wanted: bool | None) -> Iterator[Progress]:
    """With None, progress shows only where someone is watching, and a long wait is announced in any case."""
    console = Console(stderr=True, highlight=False)
    if wanted is not False and (console.is_terminal or console.is_jupyter):
        columns = (
            TextColumn("{task.description}"),
            BarColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.fields[detail]}", markup=False),
        )
        with RichProgress(*columns, console=console, transient=True, refresh_per_second=5) as live:
            yield _Bar(live)
    elif wanted is None:
        yield _Announcing(console)
    else:
        yield _Log(console) if wanted else Progress()
