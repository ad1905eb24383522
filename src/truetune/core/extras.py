"""Features that need one of the package's extras."""

from collections.abc import Iterator
from contextlib import contextmanager

from truetune.core.errors import InputError


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Turns a failed import into the command that mends it."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f'{feature} needs the {extra} extra ({error}); from the project, pip install ".[{extra}]"'
        ) from None
