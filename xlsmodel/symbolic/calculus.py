"""Questions about a sympy expression that its graph answers, and substitution that asks none.

sympy's own derivatives grow without bound, and its substitution reasons about every function anew.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import cache
from itertools import compress

import numpy as np
import sympy

from xlsmodel.arrays import Numbers
from xlsmodel.symbolic.graph.derivatives import gradient
from xlsmodel.symbolic.graph.nodes import Graph, Node, Rank
from xlsmodel.symbolic.graph.program import Program
from xlsmodel.symbolic.graph.translation import Translation


class Formulas:
    """Expressions as nodes of one graph, whose arguments are these symbols."""

    def __init__(
        self, symbols: Iterable[sympy.Symbol], complex_: Container[sympy.Symbol] = ()
    ) -> None:
        self.graph = Graph()
        self.arguments = {s: self.graph.argument(Rank.SAMPLE, s in complex_) for s in symbols}
        self.node = Translation(self.graph, self.arguments)

    def reads(self, symbols: Iterable[sympy.Symbol]) -> int:
        """The bits of those among the symbols that are arguments."""
        return sum(self.arguments[s].reads for s in {*symbols} if s in self.arguments)

    def depends(self, node: Node, symbols: Iterable[sympy.Symbol]) -> bool:
        """Whether any of the symbols changes the node's value."""
        return any(gradient(node, self.reads(symbols)))


def numeric(
    symbols: Sequence[sympy.Symbol], expressions: Sequence[sympy.Expr]
) -> Callable[..., list[Numbers]]:
    """A numpy function from values of the symbols, real or complex, to a list of values."""

    @cache
    def program(is_complex: tuple[bool, ...]) -> Program:
        formulas = Formulas(symbols, set(compress(symbols, is_complex)))
        return Program([*map(formulas.node, expressions)])

    return lambda *values: program(tuple(map(np.iscomplexobj, values)))(*values)


def vanishes(expression: sympy.Expr) -> bool:
    """Whether the expression is zero everywhere, however it is written."""
    return not Formulas(sorted(expression.free_symbols, key=str)).node(expression)


def substituted(expression: sympy.Expr, values: Mapping[sympy.Expr, sympy.Expr]) -> sympy.Expr:
    """``xreplace`` that leaves each call of a function as it was written."""
    known = dict(values)

    def rebuilt(part: sympy.Expr) -> sympy.Expr:
        if part.args and part not in known:
            operands = [*map(rebuilt, part.args)]
            is_call = isinstance(part, sympy.core.function.Application)
            is_held = is_call and not all(operand.is_number for operand in operands)
            known[part] = part.func(*operands, evaluate=not is_held)
        return known.get(part, part)

    return rebuilt(expression)
