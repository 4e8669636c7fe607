"""The equations, linearised at given parameters and true values."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from xlsmodel.estimation.system import System
from xlsmodel.linalg.stencil import Piece, Stencil, between
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.layout import error_key
from xlsmodel.problem.problem import Problem


class Derivatives(NamedTuple):
    """Derivatives in the free parameters, whose position is k or l.

    ``jacobian`` is a stack of ∂g/∂θ, ``mixed[k]`` is ∂T/∂θk, and ``bends`` lists
    (equation, k, l, ∂²g/∂θk∂θl) with k ≤ l.
    """

    jacobian: Vector
    mixed: list[Stencil]
    bends: list[tuple[int, int, int, Any]]


class Frame:
    """g and T at φ, which holds the free parameters and then any unknown variances.

    ``slopes`` is T, with a −1 for each equation's own errors, so that g − e = 0 is exact.
    ``bends`` lists (equation, slot, slot, ∂²g/∂x²).
    """

    def __init__(self, problem: Problem, phi: np.ndarray, entries: Vector | None = None) -> None:
        self.problem, self.phi = problem, phi
        self.entries = entries or problem.values
        self.residual: Vector = {}
        self.bends: list[tuple[int, int, int, Any]] = []
        kernel, pieces = problem.kernel, []
        self.count = len(kernel.free)
        given: np.ndarray = phi.astype(problem.precision, copy=False)
        # numpy is quicker with scalars than with arrays of one.
        free = iter(given[0] if len(phi) == 1 else given.T[:, :, None])
        self._theta = [
            problem.precision(problem.fixed[name]) if name in problem.fixed else next(free)
            for name in kernel.spec.parameters
        ]
        for number, (template, _, _) in enumerate(kernel.bindings):
            size = problem.sizes[number]
            values = self._evaluate(template.in_data, number, self.entries)
            residual = next(values)
            if np.shape(residual) != (len(phi), size):
                residual = np.broadcast_to(residual, (len(phi), size))
            self.residual[number] = residual
            pieces += [self._piece(number, slot, next(values)) for slot in template.slopes]
            self.bends += [(number, a, b, next(values)) for a, b in template.data_bends]
            if number not in problem.exact_equations:
                own = -1.0 * ~problem.dead[number] if number in problem.dead else -1
                pieces.append(Piece(number, error_key(number), 0, 0, size, own))
        self.slopes = Stencil(pieces, problem.sizes)

    def _evaluate(
        self, function: Any, number: int, entries: Vector, narrow: bool = True
    ) -> Iterator[Any]:
        problem = self.problem
        slots, reads = problem.spec.equations[number].slots, problem.layout.rows[number].reads
        data = [entries[slot.variable][:, read] for slot, read in zip(slots, reads, strict=True)]
        theta = [self._theta[place] for place in problem.kernel.bindings[number].parameters]
        if problem.precision is np.float64:
            values = function(*data, *theta, problem.times.get(number))
        else:
            values = function(*map(problem.precision, data), *theta, problem.times.get(number))
            values = list(map(np.float64, values)) if narrow else values
        if number in problem.dead:
            values = [np.where(problem.dead[number], 0.0, value) for value in values]
        return iter(values)

    def _piece(self, number: int, slot: int, values: Any) -> Piece:
        rows = self.problem.layout.rows[number]
        variable = self.problem.spec.equations[number].slots[slot].variable
        return between(number, variable, slice(0, rows.size), rows.reads[slot], rows.size, values)

    def derivatives(self, entries: Vector, spare: int = 0) -> Derivatives:
        """At these true values. The Jacobian has ``spare`` further columns of zeros."""
        problem = self.problem
        jacobian: Vector = {}
        bends = []
        mixed = [Stencil([], problem.sizes) for _ in range(self.count)]
        for number, (template, _, columns) in enumerate(problem.kernel.bindings):
            values = self._evaluate(template.in_parameters, number, entries, narrow=False)
            shape = (self.count + spare, len(self.phi), problem.sizes[number])
            allocate = np.empty if len(template.jacobian) == shape[0] else np.zeros
            jacobian[number] = allocate(shape, problem.precision)
            for k in template.jacobian:
                jacobian[number][columns[k]] = next(values)
            for slot, k in template.mixed:
                mixed[columns[k]].pieces.append(self._piece(number, slot, np.float64(next(values))))
            for k, other in template.parameter_bends:
                bends.append((number, columns[k], columns[other], np.float64(next(values))))
        return Derivatives(jacobian, mixed, bends)

    @cached_property
    def mixed(self) -> list[Stencil]:
        return self.derivatives(self.entries).mixed

    @cached_property
    def root(self) -> Stencil:
        """F."""
        return self.problem.noise.at(self.phi[:, self.count :])

    @property
    def measured_root(self) -> Stencil:
        """The columns of F that have a cost."""
        return self.root.where(lambda piece: piece.column not in self.problem.noise.free)

    @property
    def equation_root(self) -> Stencil:
        """A root of Λg, by the equations' own rows."""
        return self.slopes.columns_in(self.problem.layout.errors) @ self.measured_root

    @cached_property
    def whitened(self) -> Stencil:
        """G = T F."""
        return self.slopes @ self.root

    @cached_property
    def level_slopes(self) -> list[Stencil]:
        """For each unknown variance, its part of G at unit level."""
        noise = self.problem.noise
        unit = self.slopes @ noise.unit_root
        return [
            unit.columns_in({block for block, own in noise.level_of.items() if own == level})
            for level in range(len(noise.levels))
        ]

    @cached_property
    def level_covariances(self) -> list[Stencil]:
        """∂Γ/∂σ² for each variance in φ."""
        return [g.outer(g) for g in self.level_slopes] if self.phi.shape[1] > self.count else []

    @cached_property
    def system(self) -> System:
        """The system of the linearised problem, ready for determinants and traces."""
        return System(self.problem, self.whitened, probes=self.level_covariances)

    def row_variances(self) -> Vector:
        """The diagonal of Γ, with a typical value for rows that have no error."""
        measured = self.whitened.where(lambda piece: piece.column not in self.problem.noise.free)
        sums, variances = measured.row_squares(), {}
        for number in self.problem.equations:
            variances[number] = own = sums.get(number, np.zeros((1, 1)))
            if not own.all():
                typical = own.mean(-1, keepdims=True)
                variances[number] = np.where(own > 0, own, np.where(typical > 0, typical, 1.0))
        return variances

    def term_sizes(self) -> Vector:
        """The sum of each row's uncertain terms without their signs, which sets its rounding."""
        return self.slopes.map(abs)({name: np.abs(own) for name, own in self.entries.items()})

    def bending(self, multipliers: Vector) -> Stencil:
        """Σ λ ∂²g/∂u², the curvature that a nonlinear model adds to the weights."""
        pieces = []
        for number, a, b, values in self.bends:
            rows, slots = (
                self.problem.layout.rows[number],
                self.problem.spec.equations[number].slots,
            )
            own = multipliers[number] * values
            for down, across in dict.fromkeys([(a, b), (b, a)]):
                blocks = slots[down].variable, slots[across].variable
                pieces.append(
                    between(*blocks, rows.reads[down], rows.reads[across], rows.size, own)
                )
        return self.root.T @ Stencil(pieces, self.problem.sizes) @ self.root
