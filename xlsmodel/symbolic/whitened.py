"""An equation whose rows share no errors, with its true values eliminated in symbols.

Where g is linear in the uncertain data, a row's cost is ρ² with ρ = g/√Γ. Here Γ = Σ G², over the
independent errors, and G = Σ slope × spread over the slots that one of them moves.
"""

from __future__ import annotations

from functools import lru_cache
from itertools import combinations_with_replacement
from typing import NamedTuple

from xlsmodel.caching import cached
from xlsmodel.symbolic.graph.derivatives import derivative
from xlsmodel.symbolic.graph.nodes import Node, Rank
from xlsmodel.symbolic.graph.program import Program
from xlsmodel.symbolic.template import Template


class Spread(NamedTuple):
    """How the independent error ``source`` moves a slot, or for None the equation itself."""

    source: int
    slot: int | None
    is_constant: bool


class WhitenedRow:
    """Its programs take one more argument for each spread, and give rows of a matrix.

    ``first`` gives J/√Γ at the true values for each of ``columns``, and then ρ. ``second`` goes on
    with ∂ρ/∂θ for each column if the noise is coupled to θ, and then one row for each pair in
    ``shrinking`` and in ``weighted_hessian``. Those times ρ add up to −S'S and to Σ λ ∂²g/∂θ².
    """

    def __init__(self, template: Template, spreads: tuple[Spread, ...]) -> None:
        ranks = [Rank.PARAMETER if spread.is_constant else Rank.SAMPLE for spread in spreads]
        self._template = template = template.with_arguments(ranks)
        self._total, self.columns = template.graph.total, list(template.jacobian)
        self.spreads = spreads
        self._effects = self._by_source({None: -template.graph.one, **template.data_jacobian})
        self._weight = 1 / self._total(g * g for g in self._effects.values()).call("sqrt")
        self._residual = template.taken(template.value) * self._weight
        self._multiplier = self._residual * self._weight
        self._changes = {
            k: self._by_source({s: node for (s, j), node in template.mixed.items() if j == k})
            for k in self.columns
        }
        self.is_coupled = any(self._changes.values())
        self._jacobian = [self._whitened(template.jacobian[k]) for k in self.columns]

    def _by_source(self, slopes: dict[int | None, Node]) -> dict[int, Node]:
        """Σ slope × spread for each error, where that is not zero."""
        found: dict[int, Node] = {}
        for (source, slot, _), spread in zip(self.spreads, self._template.extra_nodes, strict=True):
            if slot in slopes:
                slope = slopes[slot] if slot is None else self._template.taken(slopes[slot])
                found[source] = slope * spread + found.get(source, 0)
        return {source: node for source, node in found.items() if node}

    def _whitened(self, node: Node) -> Node:
        """A derivative of g in θ over √Γ, at the true values: each error is −G λ there."""
        slots = self._template.slot_nodes
        slopes: dict[int | None, Node] = {
            s: derivative(node, slots[s]) for s in self._template.data_jacobian
        }
        shift = self._along_errors(self._by_source(slopes))
        return (self._template.taken(node) - shift) * self._weight

    def _along_errors(self, changes: dict[int, Node]) -> Node:
        """Σ G λ × change."""
        return self._inner(changes, self._effects) * self._multiplier

    def _inner(self, a: dict[int, Node], b: dict[int, Node]) -> Node:
        return self._total(a[source] * b[source] for source in a if source in b)

    @cached
    def shrinking(self) -> dict[tuple[int, int], Node]:
        coupled = [k for k in self.columns if self._changes[k]]
        factor = -self._multiplier * self._weight
        pairs = combinations_with_replacement(coupled, 2)
        products = {(k, j): self._inner(self._changes[k], self._changes[j]) for k, j in pairs}
        return {pair: product * factor for pair, product in products.items() if product}

    @cached
    def weighted_hessian(self) -> dict[tuple[int, int], Node]:
        return {pair: self._whitened(n) for pair, n in self._template.parameter_hessian.items()}

    @cached
    def first(self) -> Program:
        return Program([*self._jacobian, self._residual], self._template.value)

    @cached
    def second(self) -> Program:
        slopes = [
            column - self._along_errors(self._changes[k]) * self._weight
            for k, column in zip(self.columns, self._jacobian, strict=True)
        ]
        rows = [*self._jacobian, self._residual, *(slopes if self.is_coupled else ())]
        rows += [*self.shrinking.values(), *self.weighted_hessian.values()]
        return Program(rows, self._template.value)


whitened_row = lru_cache(maxsize=256)(WhitenedRow)
