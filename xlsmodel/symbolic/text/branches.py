"""``where`` and ``Piecewise``, and the conditions in them."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import reduce
from itertools import pairwise

import sympy

from xlsmodel.symbolic.calls import IsNotNegative, IsPositive, IsZero, Where
from xlsmodel.symbolic.text.syntax import Source

BRANCHING = ("where", "Piecewise")

_COMPARISONS: dict[type, Callable[[sympy.Expr], sympy.Expr]] = {
    ast.Gt: IsPositive,
    ast.GtE: IsNotNegative,
    ast.Lt: lambda excess: IsPositive(-excess),
    ast.LtE: lambda excess: IsNotNegative(-excess),
    ast.Eq: IsZero,
    ast.NotEq: lambda excess: IsZero(IsZero(excess)),
}


class Branches:
    """``read`` gives the value of a part that is arithmetic."""

    def __init__(self, source: Source, read: Callable[[ast.expr], sympy.Expr]) -> None:
        self._source, self._read = source, read

    def value(self, name: str, call: ast.Call) -> sympy.Expr:
        if name == "where":
            if len(call.args) != 3:
                fault = f"gives where {len(call.args)} arguments, not 3"
                raise self._source.error(fault, call, "Write it like where(x < 0, a, b).")
            return _where(self._condition(call.args[0]), *map(self._read, call.args[1:]))
        pairs = [n.elts for n in call.args if isinstance(n, ast.Tuple) and len(n.elts) == 2]
        if not pairs or len(pairs) < len(call.args) or not self._is_true(pairs[-1][1]):
            advice = (
                "Write it like Piecewise((a, x < 0), (b, True)), so that every row has a value."
            )
            raise self._source.error("has a Piecewise that does not end in True", call, advice)
        value = self._read(pairs[-1][0])
        for branch, condition in reversed(pairs[:-1]):
            value = _where(self._condition(condition), self._read(branch), value)
        return value

    def _is_true(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and self._source.spelling(node) == "True"

    def _condition(self, node: ast.expr) -> sympy.Expr:
        """One or zero. A number holds unless it is zero."""
        match node:
            case ast.Compare() if all(type(op) in _COMPARISONS for op in node.ops):
                sides = pairwise(map(self._read, [node.left, *node.comparators]))
                links = zip(node.ops, sides, strict=True)
                return reduce(_both, (_COMPARISONS[type(op)](a - b) for op, (a, b) in links))
            case ast.BoolOp():
                join = _both if isinstance(node.op, ast.And) else _either
                return reduce(join, map(self._condition, node.values))
            case ast.BinOp(op=ast.BitAnd() | ast.BitOr()):
                join = _both if isinstance(node.op, ast.BitAnd) else _either
                return join(self._condition(node.left), self._condition(node.right))
            case ast.UnaryOp(op=ast.Not() | ast.Invert()):
                return IsZero(self._condition(node.operand))
        return sympy.S.One if self._is_true(node) else _COMPARISONS[ast.NotEq](self._read(node))


def _where(condition: sympy.Expr, taken: sympy.Expr, other: sympy.Expr) -> sympy.Expr:
    return Where(condition, taken, other, evaluate=False)


def _both(first: sympy.Expr, second: sympy.Expr) -> sympy.Expr:
    return _where(first, second, sympy.S.Zero)


def _either(first: sympy.Expr, second: sympy.Expr) -> sympy.Expr:
    return _where(first, sympy.S.One, second)
