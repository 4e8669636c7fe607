"""An equation whose rows share no errors, with its true values eliminated in symbols.

Where g is linear in the uncertain data, a row's cost is ρ² with ρ = g/√Γ. Here Γ = Σ G², over the
independent errors, and G = Σ slope × loading over the slots that one of them moves. On a curve the
same holds for the tangent at the nearest point.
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

# In place of a slot: the equation itself, which its own error moves.
EQUATION = -1
# The tangent allows for a miss across a curve, which may so be this many times one along it.
_ACROSS = 100


class Loading(NamedTuple):
    """An entry of F: how far the independent error ``source`` moves a slot."""

    source: int
    slot: int
    is_constant: bool


class WhitenedRow:
    """Its programs take one more argument for each loading, and give rows of a matrix.

    ``first`` gives J/√Γ at the true values for each of ``columns``, and then ρ. ``second`` goes on
    with ``stacks``, and then one row for each pair in ``shrinking`` and in ``weighted_hessian``.
    Those times ρ add up to −S'S and to Σ λ ∂²g/∂θ².
    """

    def __init__(self, template: Template, loadings: tuple[Loading, ...]) -> None:
        ranks = [Rank.PARAMETER if loading.is_constant else Rank.SAMPLE for loading in loadings]
        self._template = template = template.with_arguments(ranks)
        self._total, self.columns = template.graph.total, list(template.jacobian)
        self.loadings = loadings
        self._effects = self._by_source({EQUATION: -template.graph.one} | template.data_jacobian)
        self._variance = self._total(effect * effect for effect in self._effects.values())
        self._weight = 1 / self._variance.call("sqrt")
        self._changes = {
            k: self._by_source({s: node for (s, j), node in template.mixed.items() if j == k})
            for k in self.columns
        }

    def _by_source(self, slopes: dict[int, Node]) -> dict[int, Node]:
        """Σ slope × loading for each error, where that is not zero."""
        found: dict[int, Node] = {}
        for (source, slot, _), size in zip(self.loadings, self._template.extra_nodes, strict=True):
            if slot in slopes:
                slope = slopes[slot] if slot == EQUATION else self._template.taken(slopes[slot])
                found[source] = slope * size + found.get(source, 0)
        return {source: node for source, node in found.items() if node}

    @cached
    def _residual(self) -> Node:
        return self._template.taken(self._template.value) * self._weight

    @cached
    def _multiplier(self) -> Node:
        return self._residual * self._weight

    @cached
    def _jacobian(self) -> list[Node]:
        return [self._whitened(self._template.jacobian[k]) for k in self.columns]

    def _whitened(self, node: Node) -> Node:
        """A derivative of g in θ over √Γ, at the true values: each error is −G λ there."""
        slots = self._template.slot_nodes
        slopes = {s: derivative(node, slots[s]) for s in self._template.data_jacobian}
        shift = self._along_errors(self._by_source(slopes))
        return (self._template.taken(node) - shift) * self._weight

    def _along_errors(self, changes: dict[int, Node]) -> Node:
        """Σ G λ × change."""
        return self._dot(changes, self._effects) * self._multiplier

    def _dot(self, a: dict[int, Node], b: dict[int, Node]) -> Node:
        return self._total(a[source] * b[source] for source in a if source in b)

    @cached
    def stacks(self) -> list[list[Node]]:
        """Rows for each column, whose ``products`` add up to the curvature less ``shrinking``.

        They are ∂ρ/∂θ. There are none if the noise is not coupled to θ, as J/√Γ then serves.
        """
        if not any(self._changes.values()):
            return []
        shifts = (self._along_errors(self._changes[k]) * self._weight for k in self.columns)
        return [[column - shift for column, shift in zip(self._jacobian, shifts, strict=True)]]

    # Pairs of stacks, counted from J/√Γ as zero.
    products: tuple[tuple[int, int], ...] = ((1, 1),)

    @cached
    def shrinking(self) -> dict[tuple[int, int], Node]:
        coupled = [k for k in self.columns if self._changes[k]]
        factor = -self._multiplier * self._weight
        pairs = combinations_with_replacement(coupled, 2)
        products = {(k, j): self._dot(self._changes[k], self._changes[j]) for k, j in pairs}
        return {pair: product * factor for pair, product in products.items() if product}

    @cached
    def weighted_hessian(self) -> dict[tuple[int, int], Node]:
        return {pair: self._whitened(n) for pair, n in self._template.parameter_hessian.items()}

    @cached
    def first(self) -> Program:
        return Program([*self._jacobian, self._residual], self._template.value)

    @cached
    def second(self) -> Program:
        rows = [*self._jacobian, self._residual, *(node for stack in self.stacks for node in stack)]
        rows += [*self.shrinking.values(), *self.weighted_hessian.values()]
        return Program(rows, self._template.value)


class CurvedRow(WhitenedRow):
    """g is a smooth curve along one error, and θ has no part in the slopes along the others.

    Its programs take the slots as that error has moved them, and last the error u itself.
    """

    products = ((0, 1), (2, 3))

    def __init__(self, template: Template, loadings: tuple[Loading, ...]) -> None:
        super().__init__(template, loadings)
        template, ((slot, _),) = self._template, template.data_hessian
        ((self.source, size),) = (
            (loading.source, size)
            for loading, size in zip(loadings, template.extra_nodes, strict=True)
            if loading.slot == slot
        )
        # Each slot that u moves, with the place of its loading: just before u, among the arguments.
        places = enumerate(loadings, -len(loadings) - 1)
        self.moves = [(each.slot, place) for place, each in places if each.source == self.source]
        self._u, self._slope = template.graph.argument(Rank.SAMPLE), self._effects[self.source]
        self._second = template.data_hessian[slot, slot] * (size * size)
        others = (effect for source, effect in self._effects.items() if source != self.source)
        self._rest = self._total(effect * effect for effect in others)

    @cached
    def _misfit(self) -> Node:
        """Of the readings, on the tangent."""
        return self._template.value - self._slope * self._u

    @cached
    def _residual(self) -> Node:
        return self._misfit * self._weight

    def _whitened(self, node: Node) -> Node:
        return node * self._weight

    @cached
    def stacks(self) -> list[list[Node]]:
        """With c = λ ∂²g/∂u∂θ, the curvature is (A JJ' − G (Jc' + cJ') − V cc') / D.

        Here V = Γ − G², A = 1 + λ ∂²g/∂u² and D = A V + G². No term cancels however small V is.
        """
        bent, zero = self._multiplier * self._second, self._template.graph.zero
        inverse = 1 / (self._variance + bent * self._rest)
        plain, across = (bent + 1) * self._variance * inverse, -self._slope * inverse / self._weight
        mixed = [self._changes[k].get(self.source, zero) * self._multiplier for k in self.columns]
        pairs, rest = list(zip(self._jacobian, mixed, strict=True)), self._rest * inverse
        return [
            [plain * column + across * change for column, change in pairs],
            mixed,
            [across * column - rest * change for column, change in pairs],
        ]

    @cached
    def shrinking(self) -> dict[tuple[int, int], Node]:
        return {}

    @cached
    def probe(self) -> Program:
        """The fields of ``estimation.inner.nearest.Probe``."""
        value, u, graph = self._template.value, self._u, self._template.graph
        multiplier = self._misfit / self._variance
        # V λ equals g in the end. It is the better guess on the way, but not at a fold. Beyond the
        # centre of curvature Newton's step would climb, and Gauss-Newton's does not.
        bent = (multiplier * self._rest * self._second).call("maximum", value * self._second)
        curvature = (self._variance + bent).call("maximum", self._variance / graph.constant(4))
        step = -(u * self._rest + value * self._slope) / curvature
        costs = u * u + value * value / self._rest, multiplier * self._misfit
        across = (curvature * self._weight) / self._rest.call("sqrt") / _ACROSS
        stiffness = across.call("maximum", graph.one)
        return Program([*costs, step, stiffness, self._second * self._weight, value], value)


@lru_cache(maxsize=256)
def whitened_row(template: Template, loadings: tuple[Loading, ...]) -> WhitenedRow | None:
    """None for an equation whose true values take more than a search along one error."""
    if not template.data_hessian:
        return WhitenedRow(template, loadings)
    slots = {slot for pair in template.data_hessian for slot in pair}
    slots |= {slot for slot, _ in template.mixed}
    is_curve = len(slots) == 1 == sum(loading.slot in slots for loading in loadings)
    return CurvedRow(template, loadings) if is_curve and template.is_smooth_in_data else None
