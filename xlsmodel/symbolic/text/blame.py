"""The smallest term of a statement that is to blame for something."""

from __future__ import annotations

import ast
from bisect import bisect_left
from collections.abc import Callable
from functools import partial

import sympy

from xlsmodel.symbolic.spec import Spec
from xlsmodel.symbolic.text.branches import BRANCHING
from xlsmodel.symbolic.text.marking import Span
from xlsmodel.symbolic.text.reader import Reader, Scope, operands
from xlsmodel.symbolic.text.syntax import Source

Guilty = Callable[[sympy.Expr], bool]


def smallest_term(spec: Spec, text: str, guilty: Guilty) -> Span:
    """Where the text has a guilty term with no guilty part; all of it, if no part is guilty.

    ``guilty`` is asked about terms in the symbols of the Spec.
    """
    reader = Reader(Source(text, "the text"), Scope.of(spec))
    return _search(reader, reader.source.tree, guilty)


def _search(reader: Reader, node: ast.expr, guilty: Guilty) -> Span:
    def is_cleared(run: list[tuple[ast.expr, bool]], shed: int) -> bool:
        return not guilty(reader.multiply(run[shed:]))

    parts: list[ast.expr] = []
    factors = []
    match node:
        case ast.Call(args=[ast.GeneratorExp() | ast.ListComp() as loop]):
            for _ in reader.turns(loop.generators):
                if guilty(reader.read(loop.elt)):
                    return _search(reader, loop.elt, guilty)
        case ast.Call(func=ast.Name() as function) if reader.function_name(function) in BRANCHING:
            pairs = (part.elts[0] for part in node.args if isinstance(part, ast.Tuple))
            parts = [*pairs] or node.args[1:]
        case ast.Call():
            parts = node.args
        case ast.Compare():
            parts = [node.left, *node.comparators]
        case ast.UnaryOp():
            parts = [node.operand]
        case ast.BinOp(op=ast.Add() | ast.Sub()):
            parts = [term for term, _ in operands(node, ast.Add, ast.Sub)]
        case ast.BinOp(op=ast.Mult() | ast.Div()):
            factors = operands(node, ast.Mult, ast.Div)
            parts = [factor for factor, _ in factors]
        case ast.BinOp():
            parts = [node.left, node.right]
    for part in parts:
        if guilty(reader.read(part)):
            return _search(reader, part, guilty)
    if not factors:
        return reader.source.span(node)
    for _ in range(2):  # shed innocent factors from each end, by bisection
        shed = bisect_left(range(1, len(factors) - 1), True, key=partial(is_cleared, factors))
        factors = factors[shed:][::-1]
    return reader.source.span(factors[0][0], factors[-1][0])
