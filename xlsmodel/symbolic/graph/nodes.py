"""An expression as a graph in which every repeated part is one node.

A derivative then adds a few nodes for each one that it passes, where a tree would multiply them.
Each node also has a fingerprint: its value at one random point, in the integers modulo a large
prime. That is exact, so whatever cancels is seen to be zero, however it is written.
"""

from __future__ import annotations

import itertools
import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from fractions import Fraction

from xlsmodel.errors import ModelError

MAX_NODES = 3_000_000

_PRIME = 2**64 - 59
_ROOT_OF_MINUS_ONE = pow(2, (_PRIME - 1) // 4, _PRIME)
# Constants are folded while the result is a double, and has few enough digits to stay cheap.
_MOST_BITS = 1_000
_AT_ZERO = {"exp": 1, "cos": 1, "cosh": 1, "erfc": 1} | dict.fromkeys(
    ("sin", "tan", "sinh", "tanh", "arcsin", "arctan", "arcsinh", "arctanh"), 0
)
_AT_ZERO |= dict.fromkeys(("expm1", "log1p", "sqrt", "erf", "absolute", "sign", "power"), 0)
_REAL_VALUED = frozenset({"real", "imag", "absolute"})
# Each is one or zero. "gate" is a product whose first factor, if zero, also cancels NaN.
CONDITIONS = frozenset({"is_positive", "is_not_negative", "is_zero"})


class Rank(IntEnum):
    """How often a value changes. Factors of lower rank are gathered, as they cost less."""

    CONSTANT = 0
    PARAMETER = 1
    SAMPLE = 2


class Node:
    """``operation`` applied to ``operands``; or a constant, or an argument, which have none.

    ``reads`` has one bit for each argument that the value depends on. A node's ``order`` is above
    those of its operands.
    """

    __slots__ = (
        *("fingerprint", "graph", "is_complex", "operands", "operation"),
        *("order", "rank", "reads", "value"),
    )

    def __init__(
        self, graph: Graph, operation: str, operands: tuple[Node, ...], fingerprint: int
    ) -> None:
        self.graph, self.operation, self.operands = graph, operation, operands
        self.fingerprint, self.order = fingerprint, next(graph.counter)
        self.value: Fraction | None = None
        self.rank, self.reads, self.is_complex = Rank.CONSTANT, 0, False
        for operand in operands:
            self.rank, self.reads = max(self.rank, operand.rank), self.reads | operand.reads
            self.is_complex |= operand.is_complex and operation not in _REAL_VALUED

    def __bool__(self) -> bool:
        return self is not self.graph.zero

    def split(self) -> tuple[Node, Node]:
        """A factor of lower rank, and the rest."""
        if self.operation == "multiply":
            factor, rest = self.operands
            if factor.rank < rest.rank or factor.value is not None:
                return factor, rest
        return self.graph.one, self

    def __add__(self, other: Node | int) -> Node:
        graph, b = self.graph, self.graph.wrap(other)
        if not (self and b):
            return self or b
        if self.value is not None and b.value is not None and _is_foldable(self.value + b.value):
            return graph.constant(self.value + b.value)
        (factor, rest), (other_factor, other_rest) = self.split(), b.split()
        if rest is other_rest and rest.value is None:
            return (factor + other_factor) * rest
        if factor is other_factor and factor is not graph.one:
            return factor * (rest + other_rest)
        return graph.node("add", _in_order(self, b), self.fingerprint + b.fingerprint)

    def __mul__(self, other: Node | int | Fraction) -> Node:
        graph = self.graph
        a, b = _in_order(self, graph.wrap(other))
        if a is graph.one or not b:
            return b
        if b is graph.one or not a:
            return a
        if a.value is not None and b.value is not None:
            if _is_foldable(a.value * b.value):
                return graph.constant(a.value * b.value)
            return graph.node("product", (a, b), a.fingerprint * b.fingerprint)
        factor, rest = b.split()
        if a.rank < b.rank or a.value is not None:
            if factor is not graph.one:
                return (a * factor) * rest
        elif factor is not graph.one or a.split()[0] is not graph.one:
            return (a.split()[0] * factor) * (a.split()[1] * rest)
        return graph.node("multiply", (a, b), a.fingerprint * b.fingerprint)

    def __truediv__(self, other: Node | int) -> Node:
        graph, b = self.graph, self.graph.wrap(other)
        if not b:
            return graph.node("divide", (self, b), _random("undefined", self.fingerprint))
        if b.value is not None and _is_foldable(1 / b.value):
            return self * (1 / b.value)
        if self is b:
            return graph.one
        factor, rest = self.split() if self.value is None else (self, graph.one)
        if b.rank < self.rank:
            return (factor / b) * rest
        if self.rank < b.rank:
            factor, rest = self, graph.one
        other_factor, other_rest = b.split()
        if factor is not graph.one or other_factor is not graph.one:
            return (factor / other_factor) * (rest / other_rest)
        return graph.node("divide", (self, b), self.fingerprint * pow(b.fingerprint, -1, _PRIME))

    def __pow__(self, other: Node | int | Fraction) -> Node:
        graph, exponent = self.graph, self.graph.wrap(other)
        power = exponent.value
        if power is not None and power < 0:
            return 1 / self**-power
        if power is not None and power.denominator == 1:
            if power < 2:
                return self if power else graph.one
            half = self ** (power // 2)  # numpy's general power is many times slower than these
            return half * half * (self if power % 2 else 1)
        return self.call("sqrt") if power == Fraction(1, 2) else self.call("power", exponent)

    def __neg__(self) -> Node:
        return self * -1

    def __sub__(self, other: Node | int) -> Node:
        return self + -other

    def __rsub__(self, other: int) -> Node:
        return -self + other

    def __rtruediv__(self, other: int) -> Node:
        return self.graph.wrap(other) / self

    __radd__, __rmul__ = __add__, __mul__

    def call(self, function: str, *others: Node) -> Node:
        """A function of this node and any others, by its name in ``functions``."""
        graph = self.graph
        if function in ("real", "imag", "conjugate") and not self.is_complex:
            return graph.zero if function == "imag" else self
        if function in ("real", "imag") and self is graph.imaginary_unit:
            return graph.one if function == "imag" else graph.zero
        if function == "sqrt" and self is graph.one:
            return self
        if not self and function in _AT_ZERO and not any(node.reads for node in others):
            return graph.constant(_AT_ZERO[function])
        if function == "gate" and not (self and others[0]):
            return graph.zero
        if function.endswith("maximum") and self is others[0]:
            return self
        operands = (self, *others)
        return graph.node(function, operands, _fingerprint(function, operands))

    def patched(self, distance: Node, stand_in: Node) -> Node:
        """The same function, but computed as ``stand_in`` where ``distance`` is negative."""
        fingerprint = _random("stand_in", distance.fingerprint, stand_in.fingerprint)
        patch = self.graph.node("stand_in", (distance, stand_in), fingerprint)
        return self.graph.node("patched", (self, patch), self.fingerprint)


class Graph:
    """The nodes of some expressions over the same arguments."""

    def __init__(self) -> None:
        self.counter = itertools.count()
        self.arguments: list[Node] = []
        self.derivatives: dict[tuple[Node, Node], Node] = {}
        self._nodes: dict[tuple[str, tuple[Node, ...]], Node] = {}
        self._constants: dict[Fraction | int, Node] = {}
        self.zero, self.one = self.constant(0), self.constant(1)
        self.imaginary_unit = Node(self, "imaginary_unit", (), _ROOT_OF_MINUS_ONE)
        self.imaginary_unit.is_complex = True

    def constant(self, value: Fraction | int) -> Node:
        if value not in self._constants:
            fingerprint = value.numerator * pow(value.denominator, -1, _PRIME) % _PRIME
            node = Node(self, "constant", (), fingerprint)
            node.value = Fraction(value)
            self._constants.setdefault(value, node)
        return self._constants[value]

    def argument(self, rank: Rank, is_complex: bool = False) -> Node:
        """A new argument. Derivatives are taken only in real ones."""
        node = Node(self, "argument", (), _random("argument", len(self.arguments)))
        node.rank, node.reads, node.is_complex = rank, 1 << len(self.arguments), is_complex
        self.arguments.append(node)
        return node

    def wrap(self, value: Node | Fraction | int) -> Node:
        return value if isinstance(value, Node) else self.constant(value)

    def node(self, operation: str, operands: tuple[Node, ...], fingerprint: int) -> Node:
        """The one node for this operation, or zero if it always is."""
        if not (fingerprint := fingerprint % _PRIME):
            return self.zero
        if (operation, operands) not in self._nodes:
            if len(self._nodes) > MAX_NODES:
                raise ModelError(
                    f"an equation and its derivatives take more than {MAX_NODES:,} operations. "
                    "Use fewer parameters that multiply each other, or split the equation."
                )
            new = Node(self, operation, operands, fingerprint)
            self._nodes.setdefault((operation, operands), new)
        return self._nodes[operation, operands]

    def total(self, terms: Iterable[Node]) -> Node:
        return in_pairs(Node.__add__, [*terms] or [self.zero])

    def read_by(self, reads: int) -> Iterator[Node]:
        """The arguments that these bits stand for."""
        while reads:
            lowest = reads & -reads
            yield self.arguments[lowest.bit_length() - 1]
            reads ^= lowest


def in_pairs(combine: Callable[[Node, Node], Node], nodes: Sequence[Node]) -> Node:
    """The nodes combined as a balanced tree, in which a derivative passes few of them."""
    if len(nodes) == 1:
        return nodes[0]
    half = len(nodes) // 2
    return combine(in_pairs(combine, nodes[:half]), in_pairs(combine, nodes[half:]))


def ancestry(
    roots: Iterable[Node], keep: Callable[[Node], object] = lambda n: n.operation != "stand_in"
) -> list[Node]:
    """The roots and all that they are made of, operands first.

    ``keep`` prunes the walk; by default of stand-ins, which say nothing of an expression's form.
    """
    waiting, found = [*roots], set()
    while waiting:
        if (node := waiting.pop()) not in found and keep(node):
            found.add(node)
            waiting += node.operands
    return sorted(found, key=lambda node: node.order)


def computed(roots: Iterable[Node]) -> list[Node]:
    """All the nodes that it takes to evaluate the roots, operands first."""
    return ancestry(roots, lambda _: True)


def _in_order(a: Node, b: Node) -> tuple[Node, Node]:
    """Numbers first, then by rank; so that the operands of a + b and b + a are the same."""
    is_first = (a.value is None, a.rank, a.order) <= (b.value is None, b.rank, b.order)
    return (a, b) if is_first else (b, a)


def _is_foldable(value: Fraction) -> bool:
    bits = value.numerator.bit_length(), value.denominator.bit_length()
    return math.dist(bits[:1], bits[1:]) < _MOST_BITS and max(bits) < 4 * _MOST_BITS


def _random(name: str, *fingerprints: int) -> int:
    return hash((zlib.crc32(name.encode()), *fingerprints)) % (_PRIME - 1) + 1


def _fingerprint(function: str, operands: tuple[Node, ...]) -> int:
    """Functions are taken as unrelated, but for sin² + cos² = 1."""
    if function not in ("sin", "cos"):
        return _random(function, *(operand.fingerprint for operand in operands))
    turn = _random("turn", operands[0].fingerprint)
    back = pow(turn, -1, _PRIME)
    if function == "cos":
        return (turn + back) * pow(2, -1, _PRIME)
    return (turn - back) * pow(2 * _ROOT_OF_MINUS_ONE, -1, _PRIME)
