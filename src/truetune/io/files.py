"""Writing so that a fault, or a second command, spoils nothing."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from truetune.core.errors import RunError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"cannot write {path}: {error.strerror or error}; mend that and run the same command again"
        ) from None


def replace_file(path: Path, write: Callable[[Path], object]) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    with writing(path):
        try:
            write(draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Hold `folder` for one command. The operating system frees the lock of a killed process."""
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
        except filelock.Timeout:
            raise RunError(
                f"another truetune command is using {folder}; wait for it, or use another folder"
            ) from None
        except OSError as error:
            raise RunError(f"cannot use {folder} as a folder: {error.strerror}") from None
        for draft in folder.glob(".*.[0-9]*.part"):  # of a command that was killed
            draft.unlink()
        yield
