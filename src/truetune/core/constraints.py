"""Rules between parameters, such as "fast < slow", checked on one point or on whole columns."""

import ast
from collections.abc import Collection, Mapping
from functools import cache, reduce
from types import CodeType
from typing import Any

import numpy as np

from truetune.core.errors import InputError, unknown

_FUNCTIONS = {"abs": abs, "min": np.minimum, "max": np.maximum}
_SCOPE = {"__builtins__": {}, **_FUNCTIONS}
_ALLOWED = (
    *(ast.Expression, ast.Name, ast.Load, ast.Constant, ast.Call, ast.Compare, ast.BoolOp, ast.BinOp),
    *(ast.UnaryOp, ast.And, ast.Or, ast.Not, ast.USub, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Mod),
    *(ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq),
)


def _joined(parts: list[ast.expr], operator: ast.operator) -> ast.expr:
    return reduce(lambda left, right: ast.BinOp(left, operator, right), parts)


def _truth(part: ast.expr) -> ast.expr:
    return ast.Compare(part, [ast.NotEq()], [ast.Constant(0)])


class _Elementwise(ast.NodeTransformer):
    """Rewrites and, or, not and a < b < c with operators that also work on arrays."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        parts = [_truth(self.visit(part)) for part in node.values]
        return _joined(parts, ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr())

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        operand = self.visit(node.operand)
        if isinstance(node.op, ast.Not):
            return ast.Compare(operand, [ast.Eq()], [ast.Constant(0)])
        return ast.UnaryOp(node.op, operand)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        sides = [self.visit(side) for side in (node.left, *node.comparators)]
        pairs: list[ast.expr] = [ast.Compare(sides[i], [op], [sides[i + 1]]) for i, op in enumerate(node.ops)]
        return _joined(pairs, ast.BitAnd())


@cache
def _compiled(rule: str) -> CodeType:
    try:
        tree = ast.parse(rule.strip(), mode="eval")
    except SyntaxError:
        raise InputError(f"cannot read the constraint {rule!r}; write it like 'fast < slow'") from None
    for node in ast.walk(tree):
        calls_other = isinstance(node, ast.Call) and getattr(node.func, "id", "") not in _FUNCTIONS
        if calls_other or not isinstance(node, _ALLOWED):
            raise InputError(
                f"the constraint {rule!r} may use only parameters, numbers, quoted text, + - * / %, "
                "comparisons, and, or, not, abs, min and max"
            )
    return compile(ast.fix_missing_locations(_Elementwise().visit(tree)), "<constraint>", "eval")


def check_names(rule: str, parameters: Collection[str]) -> None:
    """Refuse a rule that cannot be read, or that names something other than `parameters`."""
    if not isinstance(rule, str):
        raise InputError(f"a constraint is text such as 'fast < slow', not {rule!r}")
    for name in _compiled(rule).co_names:
        if name not in parameters and name not in _FUNCTIONS:
            raise InputError(f"in the constraint {rule!r}: {unknown('parameter', name, parameters)}")


def holds(rule: str, values: Mapping[str, Any]) -> Any:
    """Whether `rule` holds: one answer for plain values, an array of them for columns."""
    try:
        return eval(_compiled(rule), _SCOPE, values)  # only the syntax in _ALLOWED gets this far
    except ZeroDivisionError:
        return False
    except TypeError as error:
        raise InputError(f"cannot work out the constraint {rule!r}: {error}") from None
