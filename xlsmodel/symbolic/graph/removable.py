"""Quotients that read 0/0 at a root of one of their factors, and lose their digits near it.

Where f has a root of order m at z₀, Taylor's remainder divides it out with no cancellation:

    f(z) / (z − z₀)ᵐ = ∫₀¹ (1 − t)ᵐ⁻¹ f⁽ᵐ⁾(z₀ + t (z − z₀)) dt / (m − 1)!

Gauss's rule makes that an expression, which stands in for the quotient near the root. Its
derivatives stand in for those of the quotient.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

import scipy

from xlsmodel.symbolic.graph.derivatives import derivative, gradient
from xlsmodel.symbolic.graph.nodes import Node, ancestry, in_pairs

# Four points give every digit while no function's argument is further than this from the root,
# and beyond it the second derivative of a double root, as written, keeps ten.
_POINTS, _REACH = 4, Fraction(1, 16)
# Of the rule's degree, so much can go to powers of z that no function's argument shows.
_SPARE_DEGREE = 2
# Quotients with more parts, or more or deeper roots, stay as written: stand-ins would be huge.
_MOST_PARTS, _MOST_ROOTS, _DEEPEST = 200, 3, 4
# So many roots can be divided out at one point, as k = 0 and x = 0 are in sin(kx)/(kx).
_MEETING_ROOTS = 2

# These vary on a scale of one everywhere, and the second kind does so around zero.
_EVEN_PACED = {"exp", "expm1", "sin", "cos", "sinh", "cosh", "tanh", "arctan", "arcsinh", "erf"}
_PACED_AT_ZERO = {"tan", "arcsin", "arctanh", "erfc"}
_ARITHMETIC: dict[str, Callable[[Node, Node], Node]] = {
    "add": operator.add,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
}


class _Deflated(NamedTuple):
    """A product is ``rest`` × (z − z₀)^``order`` while the sum of |``moves``| is below 1."""

    rest: Node
    order: int
    moves: list[Node]


def quotient(above: Node, below: Node, depth: int = _MEETING_ROOTS) -> Node:
    """``above / below``, with a stand-in for each of its removable singularities."""
    node, graph, shared = above / below, above.graph, above.reads & below.reads
    if not (depth and shared) or node.is_complex or len(ancestry([above, below])) > _MOST_PARTS:
        return node
    found = []
    for z, root in dict.fromkeys(_roots([*_factors(below), *_factors(above)], shared)):
        lower = _deflated(below, z, root)
        if lower.order and (upper := _deflated(above, z, root)).order >= lower.order:
            rest = upper.rest * (z - root) ** (upper.order - lower.order)
            found.append((rest, lower.rest, dict.fromkeys(upper.moves + lower.moves)))
    for above, below, moves in found if len(found) <= _MOST_ROOTS else ():
        distance = graph.total(move.call("absolute") for move in moves) - 1
        node = node.patched(distance, quotient(above, below, depth - 1))
    return node


def bend(edge: Node, difference: Node, gaps: Iterable[Node]) -> Node | None:
    """The slope of ``difference`` along ``edge`` at its root, if one of ``gaps`` closes there.

    None if there is no such root, or no finite slope.
    """
    for z, root in _roots([edge], edge.reads):
        if not all(_substituted(gap, z, root) for gap in gaps):
            slope = _substituted(derivative(difference, z) / derivative(edge, z), z, root)
            parts = (node for node in ancestry([slope]) if node.operation == "divide")
            return slope if all(node.operands[1] for node in parts) else None
    return None


def _factors(node: Node) -> list[Node]:
    """Only up to a number, as a high power has few parts but many factors."""
    found = [node]
    while len(found) < _MOST_PARTS and any(n.operation == "multiply" for n in found):
        found = [f for n in found for f in (n.operands if n.operation == "multiply" else [n])]
    return found


def _roots(factors: list[Node], reads: int) -> Iterator[tuple[Node, Node]]:
    """For each factor that is linear in some argument: one such, and its value at the root."""
    for factor in dict.fromkeys(factors):
        if all(n.operation in ("add", "multiply") or not n.operands for n in ancestry([factor])):
            for z, slope in sorted(gradient(factor, reads), key=lambda pair: pair[1].rank):
                if not slope.reads & z.reads:
                    yield z, -_substituted(factor, z, z.graph.zero) / slope
                    break


def _deflated(product: Node, z: Node, root: Node) -> _Deflated:
    factors = _factors(product)
    known = {factor: _deflated_factor(factor, z, root) for factor in dict.fromkeys(factors)}
    rests, orders, moves = zip(*map(known.__getitem__, factors), strict=True)
    return _Deflated(in_pairs(Node.__mul__, rests), sum(orders), [m for ms in moves for m in ms])


def _deflated_factor(factor: Node, z: Node, root: Node) -> _Deflated:
    """Of order zero if it has no root there that can be divided out."""
    whole = _Deflated(factor, 0, [])
    if _substituted(factor, z, root):
        return whole
    parts, degrees = _reading(factor, z), {z: 1}
    for part in parts:  # a function counts as its argument does
        combine = sum if part.operation in ("multiply", "divide") else max
        degrees[part] = combine(degrees.get(operand, 0) for operand in part.operands)
    if any(_paces(part, z, root) is None for part in parts):
        return whole
    slope, order = derivative(factor, z), 1
    while order <= _DEEPEST and not _substituted(slope, z, root):
        slope, order = derivative(slope, z), order + 1
    if order > _DEEPEST or degrees[factor] > order + _SPARE_DEGREE:
        return whole

    def along(node: Node, share: Fraction) -> Node:
        return _substituted(node, z, root + (z - root) * share)

    # A curved argument may come back to its value at the root, and has less room to move.
    moves = [
        (along(pace, Fraction(k + 1, degree)) - _substituted(pace, z, root)) * _REACH**-degree
        for part in parts
        for pace in _paces(part, z, root) or ()
        for degree in [max(degrees.get(operand, 0) for operand in part.operands)]
        for k in range(degree)
    ]
    points, weights = scipy.special.roots_sh_jacobi(_POINTS, order, 1)
    total = sum(map(Fraction, weights)) * math.factorial(order)
    steady = [factor for factor in _factors(slope) if not factor.reads & z.reads]
    varying = [factor for factor in _factors(slope) if factor.reads & z.reads]
    slope = in_pairs(Node.__mul__, [z.graph.one, *varying])
    terms = (
        along(slope, Fraction(point)) * (Fraction(weight) / total)
        for point, weight in zip(points, weights, strict=True)
    )
    return _Deflated(in_pairs(Node.__mul__, [*steady, z.graph.total(terms)]), order, moves)


def _paces(part: Node, z: Node, root: Node) -> list[Node] | None:
    """A function's operands, on the scale on which it varies at the root. None if it is rough."""
    operation, u = part.operation, part.operands[-1 if part.operation == "divide" else 0]
    if operation in ("add", "multiply"):
        return []
    start = _substituted(u, z, root) + int(operation == "log1p")
    if operation in _EVEN_PACED or (operation in _PACED_AT_ZERO and not start):
        return [u]
    if operation not in ("log", "log1p", "sqrt", "divide", "power") or not start:
        return None
    return [u / start, *([part.operands[1] * u.call("log")] if operation == "power" else [])]


def _reading(node: Node, z: Node) -> list[Node]:
    return ancestry([node], lambda part: part.operands and part.reads & z.reads)


def _substituted(node: Node, z: Node, value: Node) -> Node:
    graph, new = node.graph, {z: value}
    for part in _reading(node, z):
        u, *others = (new.get(operand, operand) for operand in part.operands)
        if part.operation in ("log", "power", "sqrt") and u.fingerprint == graph.one.fingerprint:
            new[part] = graph.zero if part.operation == "log" else graph.one
        elif part.operation in _ARITHMETIC:
            new[part] = _ARITHMETIC[part.operation](u, *others)
        else:
            new[part] = u.call(part.operation, *others)
    return new.get(node, node)
