"""Taking from a script only the statements that make some of its names."""

import ast
import symtable
from collections.abc import Collection, Iterator
from functools import cached_property

from truetune.runs.definitions.sources import is_users_module_name

_COMMANDS = {"tune", "backtest", "promote", "record_trades", "settle", "reproduce", "check_leaks"}
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_OUTPUT = ("to_", "write", "save", "plot", "print", "info", "debug", "warning", "unlink", "rmdir", "mkdir")


def is_script(tree: ast.Module) -> bool:
    """Whether running the file would start one of truetune's commands."""
    return bool(_Script(tree).commands)


def statements_for(tree: ast.Module, names: Collection[str]) -> list[ast.stmt]:
    """The top-level statements that give `names` their values, up to the command that takes them."""
    script = _Script(tree)
    defined = max((script.first_binding(name) for name in names), default=0)
    later = [at for at in script.commands if at > defined]
    end = next((at for at in later if not script.reads[at].isdisjoint(names)), [*later, len(tree.body)][0])
    needed, chosen = {*names, "sys.path", "seed", "*"}, set[int]()
    while found := [
        at
        for at in range(min(end, len(script.body)))
        if at not in chosen and at not in script.commands and not script.sets[at].isdisjoint(needed)
    ]:
        chosen.update(found)
        needed.update(*(script.reads[at] for at in found))
    return [script.body[at] for at in sorted(chosen)]


def binds(tree: ast.Module, name: str) -> bool:
    script = _Script(tree)
    return script.first_binding(name) < len(script.body)


class _Script:
    """For each top-level statement, the names that it reads, and those that it may set or change."""

    def __init__(self, tree: ast.Module) -> None:
        self.body = [each for top in tree.body for each in _run_on_import(top)]
        imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
        self._modules = {name for node in imports if isinstance(node, ast.Import) for name in _bound_by(node)}
        self._ours = {name for node in imports if "truetune" in ast.unparse(node) for name in _bound_by(node)}
        self._functions = {each.name: each for each in self.body if isinstance(each, ast.FunctionDef)}
        self._read = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        run = [list(self._run_by(each)) for each in self.body]
        self.sets = [{name for node in nodes for name in self._set_by(node)} for nodes in run]
        self.commands = [at for at, nodes in enumerate(run) if any(map(self._is_command, nodes))]

    @cached_property
    def reads(self) -> list[set[str]]:
        return [_globals_read(each) - _own_variables(each) for each in self.body]

    def first_binding(self, name: str) -> int:
        return next((at for at, names in enumerate(self.sets) if name in names), len(self.body))

    def _run_by(self, statement: ast.stmt) -> Iterator[ast.AST]:
        """The nodes that run with it: not the bodies that it defines, but those of the script's that it calls."""
        called, waiting = set[str](), list[tuple[ast.AST, Collection[str]]]([(statement, ())])
        while waiting:
            node, local = waiting.pop()
            if _root_of(node) not in local:
                yield node
            callees = [node.func] if isinstance(node, ast.Call) else getattr(node, "decorator_list", [])
            inner = callees if isinstance(node, (*DEFINITIONS, ast.Lambda)) else ast.iter_child_nodes(node)
            waiting += [(each, local) for each in inner]
            names = {each.id for each in callees if isinstance(each, ast.Name)}
            for name in names & self._functions.keys() - called:
                called.add(name)
                function = self._functions[name]
                waiting += [(each, _locals_of(function)) for each in function.body]

    def _set_by(self, node: ast.AST) -> list[str]:
        if isinstance(node, DEFINITIONS):
            return [node.name]
        if isinstance(node, ast.Import | ast.ImportFrom):
            library = getattr(node, "module", None) or node.names[0].name
            # One that nothing reads is there for its effect, as a future statement or a pandas accessor is.
            is_for_effect = self._read.isdisjoint(_bound_by(node)) and not is_users_module_name(library)
            return [*_bound_by(node), *(["*"] if is_for_effect else [])]
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            return [_root_of(node)]
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):  # a call made for its effect
            call, called = node.value, ast.unparse(node.value.func)
            if called.startswith("sys.path.") or called.endswith(".seed"):
                return ["sys.path" if called.startswith("sys.path.") else "seed"]
            if isinstance(call.func, ast.Attribute):
                is_harmless = _root_of(call.func) in self._modules or call.func.attr.startswith(_OUTPUT)
                return [] if is_harmless else [_root_of(call.func)]
            function = self._functions.get(called)
            if called == "setattr" or (function and _changes_arguments(function)):
                return [_root_of(each) for each in call.args]
        return []

    def _is_command(self, node: ast.AST) -> bool:
        if not isinstance(node, ast.Call) or _root_of(node.func) not in self._ours:
            return False
        return ast.unparse(node.func).rpartition(".")[2] in _COMMANDS


def _run_on_import(statement: ast.stmt) -> list[ast.stmt]:
    guards = ("__name__ == '__main__'", "'__main__' == __name__")
    if isinstance(statement, ast.If) and ast.unparse(statement.test).startswith(guards):
        return statement.orelse
    return [statement]


def _bound_by(node: ast.Import | ast.ImportFrom) -> list[str]:
    return [alias.asname or alias.name.partition(".")[0] for alias in node.names]


def _root_of(node: ast.AST) -> str:
    """`CONFIG` in `CONFIG["levels"].low`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Expr | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else getattr(node, "name", "")


def _globals_read(statement: ast.stmt) -> set[str]:
    tables = [symtable.symtable(ast.unparse(statement), "", "exec")]
    for table in tables:
        tables += table.get_children()
    symbols = [each for table in tables for each in table.get_symbols()]
    return {each.get_name() for each in symbols if each.is_referenced() and each.is_global()}


def _own_variables(statement: ast.stmt) -> set[str]:
    """Such as the `f` of `with open(...) as f`, which owes nothing to an earlier statement's."""
    targets: list[ast.expr] = [statement.target] if isinstance(statement, ast.For) else []
    targets += [each.optional_vars for each in getattr(statement, "items", ()) if each.optional_vars]
    return {node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)}


def _locals_of(function: ast.FunctionDef) -> Collection[str]:
    tables = symtable.symtable(ast.unparse(function), "", "exec").get_children()
    return {each.get_name() for table in tables for each in table.get_symbols() if each.is_local()}


def _changes_arguments(function: ast.FunctionDef) -> bool:
    arguments = {each.arg for each in function.args.args}
    return any(
        _root_of(node) in arguments
        for node in ast.walk(function)
        if isinstance(node, ast.Expr) or isinstance(getattr(node, "ctx", None), ast.Store)
    )
