"""Rules between parameters, such as "fast < slow", checked on one point or on whole columns."""

import ast
from collections.abc import Callable, Collection, Mapping
from functools import cache, reduce
from types import CodeType
from typing import Any

import numpy as np

from truetune.core.errors import InputError, unknown

_ROUNDING = 1e-12


def _is_true(value: Any) -> Any:
    return value.astype(bool) if isinstance(value, np.ndarray) else bool(value)


def _snapped(value: Any, other: Any) -> Any:
    """`other` where only rounding parts the two, so that 0.1 + 0.2 <= 0.3."""
    return value + (other - value) * (abs(other - value) < _ROUNDING * abs(other))


_FUNCTIONS = {
    "abs": abs,
    "min": lambda first, second, *more: reduce(np.minimum, (first, second, *more)),
    "max": lambda first, second, *more: reduce(np.maximum, (first, second, *more)),
}
_HELPERS: dict[str, Callable[..., Any]] = {helper.__name__: helper for helper in (_is_true, _snapped)}
_SCOPE = {"__builtins__": {}, **_FUNCTIONS, **_HELPERS}
_ALLOWED = (
    *(ast.Expression, ast.Name, ast.Load, ast.Constant, ast.Call, ast.Compare, ast.BoolOp, ast.BinOp),
    *(ast.UnaryOp, ast.And, ast.Or, ast.Not, ast.USub, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Mod),
    *(ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq),
)


def _joined(parts: list[ast.expr], operator: ast.operator) -> ast.expr:
    return reduce(lambda left, right: ast.BinOp(left, operator, right), parts)


def _call(helper: Callable[..., Any], *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(helper.__name__, ast.Load()), list(arguments), [])


def _number(part: ast.expr) -> ast.expr:
    """Arrays of truth values add up as `or` does, where Python's count as 0 and 1."""
    return ast.BinOp(part, ast.Mult(), ast.Constant(1))


def _picks_a_value(node: ast.AST) -> bool:
    """As in `(stop or 1) < 2`, which would be compared as true or false."""
    return isinstance(node, ast.BoolOp) and any(
        isinstance(part, ast.Constant | ast.BinOp | ast.Call) for part in node.values
    )


class _Elementwise(ast.NodeTransformer):
    """Rewrites and, or, not and a < b < c with operators that also work on arrays."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        parts = [_call(_is_true, self.visit(part)) for part in node.values]
        return _joined(parts, ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr())

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        operand = self.visit(node.operand)
        if isinstance(node.op, ast.Not):
            return ast.Compare(_call(_is_true, operand), [ast.Eq()], [ast.Constant(0)])
        return ast.UnaryOp(node.op, _number(operand))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return ast.BinOp(_number(self.visit(node.left)), node.op, self.visit(node.right))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        is_computed = any(isinstance(part, ast.BinOp) for part in ast.walk(node))
        sides = [self.visit(side) for side in (node.left, *node.comparators)]
        pairs: list[ast.expr] = [
            ast.Compare(_call(_snapped, left, right) if is_computed else left, [op], [right])
            for left, op, right in zip(sides, node.ops, sides[1:], strict=False)
        ]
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
        if isinstance(node, ast.Compare) and any(map(_picks_a_value, ast.walk(node))):
            raise InputError(
                f"in the constraint {rule!r}, and and or join comparisons; they cannot pick a value"
            )
    return compile(ast.fix_missing_locations(_Elementwise().visit(tree)), "<constraint>", "eval")


def check_names(rule: str, parameters: Collection[str]) -> None:
    """Refuse a rule that cannot be read, or that names something other than `parameters`."""
    if not isinstance(rule, str):
        raise InputError(f"a constraint is text such as 'fast < slow', not {rule!r}")
    for name in _compiled(rule).co_names:
        if name not in parameters and name not in _SCOPE:
            raise InputError(f"in the constraint {rule!r}: {unknown('parameter', name, parameters)}")


def holds(rule: str, values: Mapping[str, Any]) -> Any:
    """Whether `rule` holds: one answer for plain values, an array of them for columns."""
    try:
        return eval(_compiled(rule), _SCOPE, values)  # only the syntax in _ALLOWED gets this far
    except ZeroDivisionError:
        return False
    except TypeError as error:
        raise InputError(f"cannot work out the constraint {rule!r}: {error}") from None
