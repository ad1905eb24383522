"""Numba's pages about a failed compilation, cut down to the cause and the user's line."""

import dis
import linecache
import re
from collections.abc import Sequence
from pathlib import Path
from types import CodeType

_PLACE = re.compile(
    r'File "(?P<file>[^"]+)", line (?P<line>\d+)|(?:at|from) (?P<path>\S[^\n]*?) \((?P<number>\d+)\)'
)
_CALL = re.compile(r">>> (\w+)\((.*)\)\n")
_ARGUMENTS = re.compile(r"TypingError: ((?:missing|got an unexpected|too many|multiple values).*)")
_LONGEST = 240
# What Numba says, and what it means.
_CAUSES = [
    (
        r"Untyped global name '(\w+)'.*<class '(?:\w+\.)*function'>",
        r"\1 is a Python function that cannot be compiled; a helper must stand at the top of the file",
    ),
    (
        r"Untyped global name '(\w+)'.*<class '(?:\w+\.)*(\w+)'>",
        r"\1 is a \2, and compiled code can read only numbers, text, tuples and NumPy arrays from outside",
    ),
    (
        r"The use of a reflected (\w+).*variable '(\w+)' in globals.*",
        r"\2 is a \1; make it a tuple or a NumPy array",
    ),
    (
        r"Unknown attribute '(\w+)' of type Module\(<module '([\w.]+)'.*",
        r"\2.\1 is unknown, or cannot be compiled; most of math and NumPy can",
    ),
    (r"Unknown attribute '(\w+)' of type (\w+).*", r"\2 has no attribute '\1'"),
    (
        r"Cannot unify (.+) and (.+) for '(\w+).*",
        r"\3 is \1 on one path and \2 on another; keep it to one type",
    ),
    (
        r"Cannot cast (\S+) to (\w*array.*?\)+).*",
        r"\1 is given to a whole array; set one item, as in name[index]",
    ),
    (r"Invalid use of (\w+) with parameters.*", r"\1 is called, but is no function; leave out the brackets"),
    (r".*unsupported opcode \(IMPORT_\w+\).*", "it imports; move that to the top of the file"),
    (r"(.*?)\.* Raised from .*", r"\1"),
]
# Numba's names for types, and a user's.
_TYPES = [
    (r"BoundFunction\(\(<class .*?>, '(\w+)'\) for \w+\)", r"the function \1 without its ()"),
    (r"type\(CPUDispatcher\(<.*?>\)\)", "a function"),
    (r"(nested)?array\((\w+), (\(\d+,\)|\dd, \w)\)", "an array"),
    (r"Literal\[(\w+)\]\([^)]*\)", r"\1"),
    (r"\b([a-z]+)_[0-9a-f]{16}\b", r"\1"),
    (r"\b(float|int)64\b", r"\1"),
    (r"\b(unicode_type)\b", "str"),
]
_OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
}
_OPERATORS |= {
    "eq": "==",
    "ne": "!=",
    "getitem": "[]",
    "setitem": "[]",
    "static_getitem": "[]",
    "contains": "in",
}


def explain_compiling(error: Exception, codes: Sequence[CodeType]) -> str:
    """`codes` are the user's function and its helpers."""
    text = str(error)
    if isinstance(error, KeyError):  # all that Numba says of a property that is assigned to
        cause, place = f"{error.args[0]} can only be read", _first_use(codes, "STORE_ATTR", error.args[0])
    elif undefined := re.search(r"name '(\w+)' is not defined", text):
        cause, place = undefined[0], _first_use(codes, "LOAD_GLOBAL", undefined[1])
    else:
        cause, place = _cause(text) or type(error).__name__, _first_mentioned(codes, text)
    file, line = place or (codes[0].co_filename, codes[0].co_firstlineno)
    source = linecache.getline(file, line).strip()[:_LONGEST]
    sentence = cause if cause.endswith("?") else f"{cause}."
    return f'{sentence} File "{Path(file).name}", line {line}' + (f": `{source}`" if source else "")


def _cause(text: str) -> str:
    lines = (line.strip() for line in text.splitlines() if "pipeline" not in line)
    cause = next((line for line in lines if line and not line.startswith("- Resolution failure")), "")
    # A call that fits no overload is told as a list of candidates, with the reason further down.
    if cause.startswith("No implementation") and (call := _CALL.search(text)):
        cause = _failed_call(call[1], call[2], text)
    elif known := next((each for each in _CAUSES if re.match(each[0], cause)), None):
        cause = re.sub(*known, cause)
    for theirs, ours in _TYPES:
        cause = re.sub(theirs, ours, cause)
    return cause[:_LONGEST].rstrip(".")


def _failed_call(name: str, given: str, text: str) -> str:
    if name == "bool":
        return "a whole array is neither true nor false; take one item, as in name[index]"
    # The candidates of Python's own functions each miss other arguments, so none of them is the reason.
    reason = None if "<built-in function" in text.partition(">>>")[0] else _ARGUMENTS.search(text)
    what = f"`{_OPERATORS[name]}`" if name in _OPERATORS else f"{name}()"
    return f"{what} cannot be compiled " + (
        f"with these arguments: {reason[1]}" if reason else f"for ({given})"
    )


def _first_mentioned(codes: Sequence[CodeType], text: str) -> tuple[str, int] | None:
    """Numba tells the innermost place first, and some by a path from the working folder."""
    for found in _PLACE.finditer(text):
        named, line = found["file"] or found["path"], int(found["line"] or found["number"])
        for code in codes:
            if Path(named).name == Path(code.co_filename).name and line in {
                each[2] for each in code.co_lines()
            }:
                return code.co_filename, line
    return None


def _first_use(codes: Sequence[CodeType], operation: str, name: str) -> tuple[str, int] | None:
    for code in codes:
        for step in dis.get_instructions(code):
            if step.opname == operation and step.argval == name and step.positions and step.positions.lineno:
                return code.co_filename, step.positions.lineno
    return None
