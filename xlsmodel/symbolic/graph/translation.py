"""From a sympy expression to a graph."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import islice, product

import sympy

from xlsmodel.errors import ModelError
from xlsmodel.symbolic.calls import Call, Where
from xlsmodel.symbolic.graph.faddeeva import faddeeva, voigt
from xlsmodel.symbolic.graph.nodes import Graph, Node, Rank, in_pairs
from xlsmodel.symbolic.graph.removable import bend, quotient

_RENAMED = {"re": "real", "im": "imag", "atan2": "arctan2"} | {
    f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
}
_RENAMED |= {"IsPositive": "is_positive", "IsNotNegative": "is_not_negative", "IsZero": "is_zero"}
_RENAMED |= {"LambertW": "lambertw"}
_FOR_REAL_NUMBERS = {name: name.lower() for name in ("Max", "Min", "atan2", "voigt")}
_FOR_REAL_NUMBERS |= dict.fromkeys(("IsPositive", "IsNotNegative"), "a comparison")
# Pairs of nested branches that are tried for whether they meet.
_MOST_MEETINGS = 16


class Translation:
    """``symbols`` has the node for each. Corners are rounded where they read ``moving`` bits.

    ``corners`` gathers their arguments. Each is blurred over its entry of ``widths``, if any.
    """

    def __init__(
        self,
        graph: Graph,
        symbols: Mapping[sympy.Symbol, Node],
        moving: int = 0,
        widths: Sequence[float] = (),
    ) -> None:
        self._graph, self._moving, self._widths = graph, moving, iter(widths)
        self.corners: list[Node] = []
        self._known: dict[sympy.Expr, Node] = {**symbols, sympy.I: graph.imaginary_unit}

    def __call__(self, expression: sympy.Expr) -> Node:
        if expression not in self._known:
            self._known[expression] = self._translated(expression)
        return self._known[expression]

    def _translated(self, expression: sympy.Expr) -> Node:
        if expression.is_Rational:
            return self._graph.constant(Fraction(expression.p, expression.q))
        if expression.is_Atom:  # as the decimal that was typed, so that 0.1 squared is 0.01
            if not abs(value := float(expression)) < float("inf"):
                raise ModelError("the equations hold a constant that is beyond double precision.")
            short = float(f"{value:.12g}")  # sympy has made 0.8 + 0.4 a little over 1.2
            value = short if abs(short - value) <= 2 * math.ulp(value) else value
            return self._graph.constant(Fraction(repr(value)))
        if expression.is_Add:
            return self._sum([*map(self, expression.args)])
        if expression.is_Mul:
            return self._product(expression.args)
        if expression.is_Pow:
            return self._power(*map(self, expression.args))
        if isinstance(expression, Where):
            return self._where(*expression.args)
        if isinstance(expression, Call):
            handle, *arguments = expression.args
            return handle.supplied.operation(handle.places).of([*map(self, arguments)])
        return self._call(type(expression).__name__, *map(self, expression.args))

    def _sum(self, terms: list[Node]) -> Node:
        """Constants meet the data before the parameters do, as an origin of time must."""
        graph = self._graph
        constant = graph.total(term for term in terms if term.rank is Rank.CONSTANT)
        terms = [term for term in terms if term.rank is not Rank.CONSTANT]
        for place, term in enumerate(terms if constant else ()):
            factor, rest = _as_multiple(term)
            if rest.operation == "exp" and not factor + constant:
                terms[place], constant = factor * rest.operands[0].call("expm1"), graph.zero
                break
        by_sample = graph.total(term for term in terms if term.rank is Rank.SAMPLE)
        return by_sample + constant + graph.total(t for t in terms if t.rank is Rank.PARAMETER)

    def _product(self, factors: tuple[sympy.Expr, ...]) -> Node:
        """One quotient, so that 0/0 is seen for what it is."""
        above, below = [self._graph.one], [self._graph.one]
        for factor in factors:
            if factor.is_Pow and factor.exp.is_Number and factor.exp < 0:
                below.append(self._power(self(factor.base), -self(factor.exp)))
            else:
                above.append(self(factor))
        return quotient(in_pairs(Node.__mul__, above), in_pairs(Node.__mul__, below))

    def _power(self, base: Node, exponent: Node) -> Node:
        is_square = base.operation == "multiply" and base.operands[0] is base.operands[1]
        if is_square and exponent.value == Fraction(1, 2) and not base.is_complex:
            return self._call("Abs", base.operands[0])
        is_root = exponent.value is None or 0 < exponent.value < 1
        if is_root and base.operation == "rounded_maximum" and not all(base.operands):
            # A root would sharpen the rounded corner again, to a curvature without bound. This
            # factor eases it there, and is one beyond.
            size = 2 * base - self._graph.total(base.operands)
            return base**exponent * (base / (size + size.call("is_zero")))
        return base**exponent

    def _call(self, name: str, *operands: Node) -> Node:
        u, *others = operands
        if name in _FOR_REAL_NUMBERS and any(operand.is_complex for operand in operands):
            raise ModelError(
                f"{_FOR_REAL_NUMBERS[name]} takes real numbers. Give it abs, re or im of these."
            )
        match name:
            case "IsZero" if u.is_complex:
                return u.call("absolute").call("is_zero")
            case "Own":
                return u
            case "voigt":
                return voigt().of(operands)
            case "wofz":
                return faddeeva().of([u, self._graph.imaginary_unit])
            case "Max":
                return in_pairs(self._maximum, operands)
            case "Min":
                return -in_pairs(self._maximum, [-operand for operand in operands])
            case "Abs":
                return u.call("absolute") if u.is_complex else self._maximum(u, -u)
            case "sign" if u.is_complex:
                return u / u.call("absolute")
            case "log" if u.operation == "add" and u.operands[0].value == 1 and not u.is_complex:
                return u.operands[1].call("log1p")
        return u.call(_RENAMED.get(name, name), *others)

    def _where(self, condition: sympy.Expr, taken: sympy.Expr, other: sympy.Expr) -> Node:
        """Branches that meet make a corner, which is rounded as that of a maximum is."""
        holds, first, second = self(condition), self(taken), self(other)
        value = holds.call("gate", first) + holds.call("is_zero").call("gate", second)
        if holds.reads & self._moving and (slope := self.slope_at_corner(condition, taken, other)):
            edge = holds.operands[0]
            rounding = self._maximum(edge, self._graph.zero) - holds.call("gate", edge)
            return value + rounding.call("gate", slope)
        return value

    def slope_at_corner(
        self, condition: sympy.Expr, taken: sympy.Expr, other: sympy.Expr
    ) -> Node | None:
        """That of the difference of two branches; None unless they meet."""
        if (holds := self(condition)).operation not in ("is_positive", "is_not_negative"):
            return None
        pairs = product(_branches(taken), _branches(other))
        gaps = (self(a) - self(b) for a, b in islice(pairs, _MOST_MEETINGS))
        return bend(holds.operands[0], self(taken) - self(other), gaps)

    def _maximum(self, u: Node, v: Node) -> Node:
        if not (u.reads | v.reads) & self._moving:
            return u.call("maximum", v)
        self.corners.append(gap := u - v)
        if not (width := next(self._widths, 0.0)):
            return u.call("rounded_maximum", v)
        # The mean of the maximum, were a normal error of this width added to the gap.
        z = gap * Fraction(math.sqrt(0.5) / width)
        bump = (-z * z).call("exp") * Fraction(width / math.sqrt(2 * math.pi))
        return v + gap * (-z).call("erfc") / 2 + bump


def _branches(expression: sympy.Expr) -> list[sympy.Expr]:
    if not isinstance(expression, Where):
        return [expression]
    return [branch for side in expression.args[1:] for branch in _branches(side)]


def _as_multiple(node: Node) -> tuple[Node, Node]:
    """A number, and the rest."""
    factor, rest = node.split()
    return (factor, rest) if factor.rank is Rank.CONSTANT else (node.graph.one, node)
