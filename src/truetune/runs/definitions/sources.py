"""A function's source, with nothing in it that cannot change what a call returns."""

import ast
import copy
import dis
import inspect
import linecache
import sys
import tokenize
import warnings
import weakref
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any

from truetune.core.calling import is_users_file, nested_code
from truetune.core.digest import digest

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Import = tuple[str, tuple[str, ...], int]  # what `__import__` takes: the module, the names from it, the level


@dataclass(frozen=True)
class SourceCode:
    """Docstrings, comments and annotations are left out. So are decorators and defaults: their values count."""

    text: str | None  # None where Python kept none, as for a function made by `exec`
    digest: str
    reads: set[str]  # global names
    names: set[str]  # those, attributes and anything else that it spells out as a name
    strings: set[str]
    imports: Mapping[str, Import]  # by the global that stands for each


_known: dict[int, SourceCode] = {}  # by the id of a code object, for as long as that lives
_last_text: dict[str, str] = {}  # by file: a script may be edited while it runs


def source_of(function: FunctionType) -> SourceCode:
    code = function.__code__
    if known := _known.get(id(code)):
        return known
    for text, may_be_stale in _texts(code, function.__globals__):
        with suppress(SyntaxError, ValueError):
            if definition := _definition_in(text, code, may_be_stale):
                _last_text[code.co_filename] = text
                return _kept(code, _stripped(definition, code))
    late = [step.argval for step in _steps(code) if step.opname == "IMPORT_NAME"]
    imports = {_stand_in(name, 0): (name, ("*",), 0) for name in late if is_users_module_name(name)}
    return _described(None, digest(_shape(code, function.__doc__)), code, imports)


def compiled(text: str, file: str, qualname: str, closure: tuple[str, ...]) -> CodeType:
    """The code of a stored function. Nothing is run to get it."""
    code = _compiled(text, file, qualname, closure)
    _kept(code, _described(text, digest(text), code, {}))
    return code


def edition_of(file: str) -> str | None:
    """A digest of a whole file but for its comments and docstrings; None if it is gone or broken."""
    with suppress(OSError, SyntaxError, ValueError):
        return _edition(read_source(file))
    return None


@lru_cache(maxsize=32)
def _edition(text: str) -> str:
    return digest(ast.unparse(_without_docstrings(ast.parse(text))))


def _without_docstrings(tree: ast.AST) -> ast.AST:
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            node.body = [each for each in node.body if not _is_bare_constant(each)] or [ast.Pass()]
    return tree


def read_source(file: str) -> str:
    with tokenize.open(file) as opened:
        return opened.read()


def _kept(code: CodeType, source: SourceCode) -> SourceCode:
    _known[id(code)] = source
    weakref.finalize(code, _known.pop, id(code), None)
    return source


def _is_bare_constant(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _texts(code: CodeType, scope: Mapping[str, Any]) -> Iterator[tuple[str, bool]]:
    """Texts that may hold the code, and whether each could have changed since it was compiled."""
    file = code.co_filename
    entry: Any = linecache.cache.get(file, ())
    if len(entry) == 4 and entry[1] is None:  # a notebook's cell, which has no time of change
        yield "".join(entry[2]), False
    if file in _last_text:
        yield _last_text[file], True
    with suppress(OSError, SyntaxError, ValueError):
        yield read_source(file), True
    if file == "<string>" and "-c" in sys.orig_argv[:-1]:
        yield sys.orig_argv[sys.orig_argv.index("-c") + 1], True
    if file.startswith("<timed"):  # IPython's history has a `%%time` cell as a call with the cell's text
        for cell in reversed(scope.get("_ih", ())):
            with suppress(SyntaxError):
                texts = [node.value for node in ast.walk(ast.parse(cell)) if isinstance(node, ast.Constant)]
                yield from ((text, True) for text in texts if "time" in texts and isinstance(text, str))
    if file.startswith("<"):  # the prompt, from Python 3.13
        with suppress(OSError):
            yield "".join(inspect.findsource(code)[0]), True


def _compile(source: str | ast.Module, file: str) -> CodeType:
    with warnings.catch_warnings(action="ignore"):  # the user had them when Python first compiled it
        code: CodeType = compile(source, file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    return code


@lru_cache(maxsize=32)
def _parsed(text: str) -> tuple[list[Definition], list[CodeType]]:
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text)
    return [node for node in ast.walk(tree) if isinstance(node, Definition)], [
        *nested_code(_compile(tree, ""))
    ]


def _definition_in(text: str, code: CodeType, may_be_stale: bool) -> Definition | None:
    definitions, codes = _parsed(text)
    if may_be_stale:  # only text that compiles to the same will do, on whichever line it now stands
        shape = _shape(code)
        same = [each for each in codes if each.co_qualname == code.co_qualname and _shape(each) == shape]
        if not same:
            return None
        code = same[0]
    candidates = [
        node
        for node in definitions
        if getattr(node, "name", "<lambda>") == code.co_name
        and [*getattr(node, "decorator_list", ()), node][0].lineno == code.co_firstlineno
    ]
    # Of several lambdas on a line: the innermost of those whose body holds most of the instructions.
    return max(reversed(candidates), key=lambda node: _steps_within(node, code), default=None)


def _steps_within(node: Definition, code: CodeType) -> int:
    if not isinstance(node, ast.Lambda):
        return 0
    start, end = (node.body.lineno, node.body.col_offset), (node.body.end_lineno, node.body.end_col_offset)
    return sum(
        start <= (line, column) and (last_line, last_column) <= end
        for line, last_line, column, last_column in code.co_positions()
        if None not in (line, last_line, column, last_column)
    )


def _stripped(definition: Definition, code: CodeType) -> SourceCode:
    imports = _LateImports()
    node = imports.visit(_without_docstrings(copy.deepcopy(definition)))
    for inner in ast.walk(node):
        if isinstance(inner, ast.arg):
            inner.annotation = None
        elif isinstance(inner, ast.FunctionDef | ast.AsyncFunctionDef):
            inner.returns = None
    node.decorator_list, node.type_params = [], []
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    text = ast.unparse(ast.fix_missing_locations(node))
    stripped = _compiled(text, "", code.co_qualname, code.co_freevars)
    return _described(text, digest(text), stripped, imports.found)


def _compiled(text: str, file: str, qualname: str, closure: tuple[str, ...]) -> CodeType:
    """Inside a function that has its closure's names, inside its class, which private names are spelled by."""
    nesting = pairwise(["_", *qualname.split(".")])
    owner = [name for name, inner in nesting if name.isidentifier() and inner != "<locals>"][-1]
    [definition] = ast.parse(text).body
    own_name = getattr(definition, "name", None)
    first = f"global {own_name}" if own_name and own_name not in closure else "pass"
    wrapper: Any = ast.parse(f"class {owner}:\n def enclosing({', '.join(closure)}): {first}")
    wrapper.body[0].body[0].body.append(definition)
    _module, _class, _enclosing, code, *_ = nested_code(_compile(wrapper, file))
    return code


def _described(text: str | None, identity: str, code: CodeType, imports: Mapping[str, Import]) -> SourceCode:
    reads = {step.argval for step in _steps(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    names = {name for each in nested_code(code) for name in each.co_names}
    strings = {value for each in nested_code(code) for value in each.co_consts if isinstance(value, str)}
    return SourceCode(text, identity, reads | imports.keys(), names, strings, imports)


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    return (step for each in nested_code(code) for step in dis.get_instructions(each))


def _shape(value: Any, docstring: str | None = None) -> Any:
    """Compiled code without its place in a file."""
    if isinstance(value, CodeType):
        constants = [_shape(None if each is docstring else each) for each in value.co_consts]
        return value.co_code, value.co_names, value.co_varnames, value.co_freevars, constants
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)


def is_users_scope(scope: Mapping[str, Any]) -> bool:
    """Given a module's globals. A notebook's have no file, nor have those of a folder without `__init__.py`."""
    if file := scope.get("__file__"):
        return is_users_file(file) and not file.endswith((".so", ".pyd"))
    return scope.get("__spec__") is None or any(map(is_users_file, scope.get("__path__", ())))


def is_users_module_name(name: str) -> bool:
    try:
        spec = find_spec(name.partition(".")[0])
    except (ImportError, ValueError):
        return False
    places = [spec.origin] if spec and spec.has_location else spec and spec.submodule_search_locations
    return any(map(is_users_file, places or ()))


def _stand_in(module: str, level: int) -> str:
    return f"imported{'_' * level}_{module.replace('.', '__')}"


class _LateImports(ast.NodeTransformer):
    """Has a function read the user's modules from globals, which are stored, where it would import them."""

    def __init__(self) -> None:
        self.found: dict[str, Import] = {}

    def _global_for(self, module: str, names: tuple[str, ...], level: int = 0) -> str:
        name = _stand_in(module, level)
        self.found[name] = module, (*self.found.get(name, ("", (), 0))[1], *names), level
        return name

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        lines = []
        for alias in node.names:
            if not is_users_module_name(alias.name):
                lines.append(ast.unparse(ast.Import([alias])))
                continue
            package = alias.name.partition(".")[0]
            module = self._global_for(alias.name, ("__name__",))
            bound = module if alias.asname else self._global_for(package, ("__name__",))
            lines.append(f"{alias.asname or package} = {bound}")
            if bound != module:  # so that it is read, and with that imported
                lines.append(module)
        return ast.parse("\n".join(lines)).body

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        if not node.level and not is_users_module_name(node.module or ""):
            return [node]
        module = self._global_for(node.module or "", tuple(alias.name for alias in node.names), node.level)
        lines = [f"{each.asname or each.name} = {module}.{each.name}" for each in node.names]
        return ast.parse("\n".join(lines)).body
