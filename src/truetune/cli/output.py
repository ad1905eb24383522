"""What every command does alike: one result on stdout, the rest on stderr, and its exit code."""

import gc
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import wraps
from importlib import import_module
from inspect import Parameter, signature
from typing import Annotated, Any

import typer

from truetune.core.errors import Refused, TruetuneError, is_out_of_memory

CHECK_FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

_Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]
_JSON_OPTION = Parameter("as_json", Parameter.KEYWORD_ONLY, default=False, annotation=_Json)


@dataclass(frozen=True)
class Answer:
    data: dict[str, Any]  # for --json
    shown: Any  # text, or anything Rich can print
    passed: bool = True
    costly_data: Callable[[], dict[str, Any]] = dict  # more for --json, which text need not wait for


def told(result: Any) -> Answer:
    return Answer(result.to_dict(), result.shown())


def command(app: typer.Typer, name: str | None = None, needs_library: bool = True) -> Callable[[Any], None]:
    """Make a function that returns an `Answer` a command of `app`, with --json, errors and exit codes."""

    def add(work: Callable[..., Answer]) -> None:
        @wraps(work)
        def run(as_json: bool, **options: Any) -> None:
            _respond(as_json, lambda: work(**options), needs_library)

        own = signature(work)
        vars(run)["__signature__"] = own.replace(parameters=[*own.parameters.values(), _JSON_OPTION])
        app.command(name)(run)

    return add


@contextmanager
def _stdout_kept_clean() -> Iterator[None]:
    """Send what users' code prints to stderr, from worker processes and C libraries too."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _load_library() -> None:
    """Its objects live to the end, so the garbage collector is spared them: a fifth of a short command's time."""
    gc.disable()
    import_module("truetune.api")
    gc.freeze()
    gc.enable()


def _lack_of_memory(error: Exception) -> str:
    # NumPy would spell out every field of a record.
    cause = re.sub(r" and data type .*?(?=, at |$)", "", " ".join(str(error).split()))
    return (
        f"out of memory{f' ({cause})' if cause else ''}; use fewer --workers, less data or narrower ranges, "
        "or a larger machine. Finished trials are stored"
    )


def mendable(error: Exception) -> str | None:
    """What to tell the user; None for a fault of ours."""
    if is_out_of_memory(error):
        return _lack_of_memory(error)
    return str(error) if isinstance(error, TruetuneError | OSError) else None


def _respond(as_json: bool, work: Callable[[], Answer], needs_library: bool) -> None:
    try:
        with _stdout_kept_clean():
            if needs_library:
                _load_library()
            answer = work()
    except Refused as refusal:
        answer = Answer({"refused": True, "reasons": refusal.reasons}, str(refusal), passed=False)
    except Exception as error:
        if (why := mendable(error)) is None:
            raise
        print(f"error: {why}", file=sys.stderr)
        if as_json:
            print(json.dumps({"error": why}))
        raise typer.Exit(BAD_INPUT) from None
    except KeyboardInterrupt as stop:
        why = "Stopped. Finished work is stored; the same command resumes."
        print(why, *getattr(stop, "__notes__", ()), sep="\n", file=sys.stderr, flush=True)
        os._exit(INTERRUPTED)  # a thread stuck in a user's function would hold up a normal exit
    if as_json:
        print(json.dumps(answer.data | answer.costly_data(), allow_nan=False))
    elif isinstance(answer.shown, str):
        print(answer.shown)
    else:
        from rich.console import Console

        Console().print(answer.shown, crop=False)
    raise typer.Exit(0 if answer.passed else CHECK_FAILED)
