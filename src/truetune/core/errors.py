"""The errors a user can mend. The command prints them without a traceback."""

import errno
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class TruetuneError(Exception):
    """Base of every error that truetune raises on purpose."""


class InputError(TruetuneError, ValueError):
    """A setting or an argument is wrong. The message gives the place and the mend."""


class NotSupported(InputError):
    """Something that this venue or kind of strategy cannot do."""

    def __init__(self, what: str, by: str = "", mend: str = "") -> None:
        super().__init__(
            f"{what} is not supported by {by}{f'; {mend}' if mend else ''}" if by else what
        )  # as unpickled


class DataError(InputError):
    """A data file or table cannot be read without guessing."""


class StrategyError(InputError):
    """The user's code failed, or returned something that cannot be traded."""


class RunError(TruetuneError):
    """A run folder cannot be used: it is busy, damaged, or holds a different study."""


class DownloadError(TruetuneError):
    """A service refused, broke off or made no sense. What was stored before is unharmed."""


class Refused(TruetuneError):
    """A gate or a check said no, such as to a promotion or to stale data. The command exits with 1."""

    def __init__(self, what: str, reasons: Iterable[str] = ()) -> None:
        self.reasons = list(reasons)
        super().__init__("\n- ".join([what, *self.reasons]))


# How LightGBM, PyTorch, the loader and `threading` say it, none of which raises MemoryError.
_NO_MEMORY = (
    "bad_alloc",
    "bad allocation",
    "can't allocate memory",
    "CUDA out of memory",
    "failed to map segment",
    "can't start new thread",
)


def is_out_of_memory(error: BaseException) -> bool:
    return (
        isinstance(error, MemoryError)
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or any(words in str(error) for words in _NO_MEMORY)
    )


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """A message for a misspelt name, with its nearest match or else the names on offer."""
    by_lower_case = {option.lower(): option for option in known}
    nearest = get_close_matches(str(name).lower(), by_lower_case, n=1)
    if nearest:
        return f"unknown {kind} {name!r}; did you mean {by_lower_case[nearest[0]]!r}?"
    options = list(by_lower_case.values())
    listed = ", ".join(options[:25]) + (", ..." if len(options) > 25 else "")
    return f"unknown {kind} {name!r}; " + (f"choose from: {listed}" if options else "there are none")


def some_of(names: Collection[str]) -> str:
    """The first few, for a message."""
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return ", ".join(sorted(names)[:5]) + more if names else "none"


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Turns a failed import into the command that mends it."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f'{feature} needs the {extra} extra ({error}); from the project, pip install ".[{extra}]"'
        ) from None
