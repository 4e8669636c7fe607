"""The derivatives of one equation, with its slots and parameters known only by position."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from operator import mul
from typing import Literal, NamedTuple

import sympy

from xlsmodel.caching import cached
from xlsmodel.symbolic.graph.derivatives import derivative, gradient
from xlsmodel.symbolic.graph.nodes import CONDITIONS, Graph, Node, Rank, ancestry
from xlsmodel.symbolic.graph.program import Program
from xlsmodel.symbolic.graph.translation import Translation

INDEX_PLACEHOLDER = sympy.Symbol("t")
# Each function's domain, as the signs and shifts for which sign × argument + shift is not negative.
_DOMAINS = {"log1p": [(1, 1)], "arccosh": [(1, -1)]}
_DOMAINS |= {name: [(1, 0)] for name in ("sqrt", "power", "log")}
_DOMAINS |= {name: [(1, 1), (-1, 1)] for name in ("arcsin", "arccos", "arctanh")}
_ROUGH = frozenset({"maximum", "absolute", "sign", "step", "impulse", "arctan2", *CONDITIONS})


@lru_cache(maxsize=256)
def placeholders(prefix: str, count: int) -> tuple[sympy.Symbol, ...]:
    return tuple(sympy.Symbol(f"{prefix}{i}") for i in range(count))


class Contraction(NamedTuple):
    """Derivatives up to the third, as the gradient of one weighted sum of the first and second.

    ``program`` takes a weight for the slope in each of the ``varying`` slots, and one for each
    entry of ``data_hessian``. It gives the sum's derivatives in ``slots`` and ``parameters``.
    """

    varying: list[int]
    slots: list[int]
    parameters: list[int]
    program: Program


class Template:
    """Equations of the same shape share one.

    Tables hold no zero entries, and a symmetric one holds its upper triangle. Programs take the
    slots, the parameters and the index. ``part`` marks one half of a complex equation, and
    corners are blurred over their ``widths``.
    """

    def __init__(
        self,
        residual: sympy.Expr,
        uncertain: tuple[bool, ...],
        free: tuple[bool, ...],
        part: Literal["real", "imag"] | None,
        widths: tuple[float, ...] = (),
        extra: Sequence[Rank] = (),
    ) -> None:
        self.residual, self._part, self._roles = residual, part, (uncertain, free)
        self._widths = widths
        self.slots = placeholders("x", len(uncertain))
        self.parameters = placeholders("p", len(free))
        self.arguments = (*self.slots, *self.parameters, INDEX_PLACEHOLDER)
        self.graph = graph = Graph()
        self.slot_nodes = [graph.argument(Rank.SAMPLE) for _ in uncertain]
        self.parameter_nodes = [graph.argument(Rank.PARAMETER) for _ in free]
        graph.argument(Rank.SAMPLE)
        self._data = _Unknowns(self.slot_nodes, uncertain)
        self._free = _Unknowns(self.parameter_nodes, free)
        # An equation that also jumps has no use for rounded corners.
        moving = 0 if residual.has(sympy.sign) else self._data.reads | self._free.reads
        self._symbols = dict(zip(self.arguments, graph.arguments, strict=True))
        self._programs: dict[tuple[int | None, ...], Program] = {}
        self.extra_nodes = [graph.argument(rank) for rank in extra]
        translation = Translation(graph, self._symbols, moving, widths)
        self.value, self._corners = translation(residual), translation.corners

    def with_arguments(self, ranks: Sequence[Rank]) -> Template:
        """The same equation on a graph of its own, with more arguments after the index."""
        return Template(self.residual, *self._roles, self._part, self._widths, ranks)

    def taken(self, node: Node) -> Node:
        """The real number that g, or a derivative of it, stands for."""
        return node.call(self._part) if self._part else node

    @cached
    def data_jacobian(self) -> dict[int, Node]:
        """slot → ∂g/∂x, the entries of T."""
        return dict(self._data.gradient(self.value))

    @cached
    def jacobian(self) -> dict[int, Node]:
        """parameter → ∂g/∂θ, the columns of A(x̃)."""
        return dict(self._free.gradient(self.value))

    @cached
    def mixed(self) -> dict[tuple[int, int], Node]:
        """(slot, parameter) → ∂²g/∂x∂θ, the entries of A1..AN."""
        return self._free.gradients(self.data_jacobian, is_symmetric=False)

    @cached
    def data_hessian(self) -> dict[tuple[int, int], Node]:
        """(slot, slot) → ∂²g/∂x²."""
        return self._data.gradients(self.data_jacobian, is_symmetric=True)

    @cached
    def parameter_hessian(self) -> dict[tuple[int, int], Node]:
        """(parameter, parameter) → ∂²g/∂θ²."""
        return self._free.gradients(self.jacobian, is_symmetric=True)

    @cached
    def in_data(self) -> Program:
        """The values of g, ``data_jacobian`` and ``data_hessian``, in that order."""
        return self.program([self.value, *self.data_jacobian.values(), *self.data_hessian.values()])

    @cached
    def in_parameters(self) -> Program:
        """The values of ``jacobian``, ``mixed`` and ``parameter_hessian``, in that order."""
        tables = (self.jacobian.values(), self.mixed.values(), self.parameter_hessian.values())
        return self.program([node for table in tables for node in table])

    @cached
    def contraction(self) -> Contraction:
        varying = sorted({a for a, _ in self.mixed}.union(*self.data_hessian))
        twin = self.with_arguments([Rank.SAMPLE] * (len(varying) + len(self.data_hessian)))
        nodes = [*map(twin.data_jacobian.__getitem__, varying), *twin.data_hessian.values()]
        total = twin.graph.total(map(mul, twin.extra_nodes, nodes))
        in_data, in_parameters = dict(twin._data.gradient(total)), dict(twin._free.gradient(total))
        program = twin.program([*in_data.values(), *in_parameters.values()])
        return Contraction(varying, [*in_data], [*in_parameters], program)

    def with_parameters(self, positions: tuple[int | None, ...]) -> Program:
        """g, and its derivatives in these parameters; None is one that the equation lacks."""
        if positions not in self._programs:
            zero, jacobian = self.graph.zero, self.jacobian
            slopes = (zero if k is None else jacobian.get(k, zero) for k in positions)
            self._programs[positions] = self.program([self.value, *slopes])
        return self._programs[positions]

    def program(self, nodes: Iterable[Node]) -> Program:
        """For g, or derivatives of it."""
        return Program([*map(self.taken, nodes)], self.value)

    @cached
    def parts(self) -> list[Node]:
        """The nodes that g is made of."""
        return ancestry([self.value])

    @cached
    def cornered(self) -> set[int]:
        """The slots that move a rounded corner."""
        corners = [node for node in self.parts if node.operation == "rounded_maximum"]
        slots = enumerate(self.slot_nodes)
        return {s for s, slot in slots if any(slot.reads & corner.reads for corner in corners)}

    @cached
    def corner_slopes(self) -> list[Program]:
        """For each corner, the derivatives of its argument in all the slots."""
        return [Program([derivative(c, slot) for slot in self.slot_nodes]) for c in self._corners]

    @cached
    def radicands(self) -> list[Node]:
        """What must not be negative: the argument of a root, a power, a logarithm and the like.

        One within a branch may be, in the rows that do not take it.
        """
        outside = ancestry([self.value], lambda node: node.operation not in ("gate", "stand_in"))
        parts = (node for node in outside if node.operation in _DOMAINS)
        found = (
            sign * node.operands[0] + shift
            for node in parts
            for sign, shift in _DOMAINS[node.operation]
        )
        return [node for node in dict.fromkeys(found) if not node.is_complex]

    @cached
    def edges(self) -> list[Program]:
        """The radicands that θ alone moves: each, and then its derivative in every parameter."""
        moved = (n for n in self.radicands if n.reads & self._free.reads)
        return [
            Program([node, *(derivative(node, parameter) for parameter in self.parameter_nodes)])
            for node in moved
            if not node.reads & self._data.reads
        ]

    @cached
    def has_noisy_edge(self) -> bool:
        """Whether a radicand holds an uncertain variable that is not a factor of it."""
        cores = (node.split()[1] for node in self.radicands)
        return any(core.operands and core.reads & self._data.reads for core in cores)

    @cached
    def is_smooth_in_data(self) -> bool:
        """Whether g is real, and no uncertain variable can meet a corner, a jump or an edge."""
        rough = [n for n in self.parts if n.operation.removeprefix("rounded_") in _ROUGH]
        is_clear = not any(node.reads & self._data.reads for node in (*rough, *self.radicands))
        return is_clear and not self.cornered and not any(node.is_complex for node in self.parts)

    @cached
    def one_sided(self) -> set[int]:
        """The slots that are a radicand, but for factors that are parameters."""
        cores = {node.split()[1] for node in self.radicands}
        return {s for s, slot in enumerate(self.slot_nodes) if slot in cores}

    @cached
    def is_homogeneous(self) -> bool:
        """Whether the equation holds for any data once its free parameters are zero."""
        graph, free = self.graph, self._free.positions
        zeroed = {s: graph.zero if node in free else node for s, node in self._symbols.items()}
        return not Translation(graph, zeroed)(self.residual)


class _Unknowns:
    """The arguments of one kind in which derivatives are taken."""

    def __init__(self, nodes: list[Node], is_unknown: tuple[bool, ...]) -> None:
        self.positions = {node: k for k, node in enumerate(nodes) if is_unknown[k]}
        self._nodes, self.reads = nodes, sum(node.reads for node in self.positions)

    def gradient(self, node: Node, first: int = 0) -> Iterator[tuple[int, Node]]:
        """By position, from ``first`` on."""
        reads = self.reads and self.reads & -self._nodes[first].reads
        return ((self.positions[argument], slope) for argument, slope in gradient(node, reads))

    def gradients(
        self, table: Mapping[int, Node], is_symmetric: bool
    ) -> dict[tuple[int, int], Node]:
        return {
            (row, column): slope
            for row, node in table.items()
            for column, slope in self.gradient(node, row * is_symmetric)
        }
