"""The equations, linearised at given parameters and true values."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.blocks import error_key
from xlsmodel.caching import cached
from xlsmodel.estimation.inner.kkt import KKTSystem
from xlsmodel.linalg.stencil import Piece, Stencil, between
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.problem import Problem


class Derivatives(NamedTuple):
    """Derivatives in the free parameters, whose position is k or l.

    ``jacobian`` is a stack of ∂g/∂θ, ``mixed[k]`` is ∂T/∂θk, and ``hessian`` lists
    (equation, k, l, ∂²g/∂θk∂θl) with k ≤ l.
    """

    jacobian: Vector
    mixed: list[Stencil]
    hessian: list[tuple[int, int, int, Any]]


class Linearisation:
    """g and T at φ, which holds the free parameters and then any unknown variances.

    ``data_jacobian`` is T, with a −1 for each equation's own errors, so that g − e = 0 is exact.
    ``hessian`` lists (equation, slot, slot, ∂²g/∂x²).
    """

    def __init__(self, problem: Problem, phi: np.ndarray, entries: Vector | None = None) -> None:
        self.problem, self.phi = problem, phi
        self.entries = entries or problem.values
        self.residual: Vector = {}
        self.hessian: list[tuple[int, int, int, Any]] = []
        self.count, self._theta = len(problem.kernel.free), problem.parameters(phi)
        pieces = []
        for number, binding in enumerate(problem.kernel.bindings):
            size, data = problem.sizes[number], problem.slots(number, self.entries)
            residual, slopes, hessian = binding.in_data(
                data, self._theta, problem.times.get(number)
            )
            residual = self._counted(number, residual)
            if np.shape(residual) != (len(phi), size):
                residual = np.broadcast_to(residual, (len(phi), size))
            self.residual[number] = residual
            pieces += [self._piece(number, slot, values) for slot, values in slopes.items()]
            self.hessian += [
                (number, *pair, self._counted(number, v)) for pair, v in hessian.items()
            ]
            if number not in problem.exact_equations:
                own = -1.0 * ~problem.masked[number] if number in problem.masked else -1
                pieces.append(Piece(number, error_key(number), 0, 0, size, own))
        self.data_jacobian = Stencil(pieces, problem.sizes)

    def _counted(self, number: int, values: Numbers, narrow: bool = True) -> Numbers:
        """Zero in the rows that do not count; and if ``narrow``, in double precision."""
        problem = self.problem
        if narrow and problem.precision is not np.float64:
            values = np.float64(values)
        return np.where(problem.masked[number], 0.0, values) if number in problem.masked else values

    def _piece(self, number: int, slot: int, values: Any) -> Piece:
        rows = self.problem.layout.rows[number]
        variable = self.problem.spec.equations[number].slots[slot].variable
        values = self._counted(number, values)
        return between(number, variable, slice(0, rows.size), rows.reads[slot], rows.size, values)

    def derivatives(self, entries: Vector, spare: int = 0) -> Derivatives:
        """At these true values. The Jacobian has ``spare`` further columns of zeros."""
        problem = self.problem
        jacobian: Vector = {}
        hessian = []
        mixed = [Stencil([], problem.sizes) for _ in range(self.count)]
        for number, binding in enumerate(problem.kernel.bindings):
            data = problem.slots(number, entries)
            found = binding.in_parameters(data, self._theta, problem.times.get(number))
            shape = (self.count + spare, len(self.phi), problem.sizes[number])
            allocate = np.empty if len(found.jacobian) == shape[0] else np.zeros
            jacobian[number] = allocate(shape, problem.precision)
            for k, values in found.jacobian.items():
                jacobian[number][k] = self._counted(number, values, narrow=False)
            for (slot, k), values in found.mixed.items():
                mixed[k].pieces.append(self._piece(number, slot, values))
            hessian += [
                (number, *pair, self._counted(number, v)) for pair, v in found.hessian.items()
            ]
        return Derivatives(jacobian, mixed, hessian)

    @cached
    def mixed(self) -> list[Stencil]:
        return self.derivatives(self.entries).mixed

    @cached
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
        return self.data_jacobian.columns_in(self.problem.layout.errors) @ self.measured_root

    @cached
    def whitened(self) -> Stencil:
        """G = T F."""
        return self.data_jacobian @ self.root

    @cached
    def level_jacobians(self) -> list[Stencil]:
        """For each unknown variance, its part of G at unit level."""
        noise = self.problem.noise
        unit = self.data_jacobian @ noise.unit_root
        return [
            unit.columns_in({block for block, own in noise.level_of.items() if own == level})
            for level in range(len(noise.levels))
        ]

    @cached
    def level_covariances(self) -> list[Stencil]:
        """∂Γ/∂σ² for each variance in φ."""
        return [g.outer(g) for g in self.level_jacobians] if self.phi.shape[1] > self.count else []

    @cached
    def system(self) -> KKTSystem:
        """The system of the linearised problem, ready for determinants and traces."""
        return KKTSystem(self.problem, self.whitened, probes=self.level_covariances)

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
        return self.data_jacobian.map(abs)(
            {name: np.abs(own) for name, own in self.entries.items()}
        )

    def weighted_hessian(self, multipliers: Vector) -> Stencil:
        """Σ λ ∂²g/∂u², the curvature that a nonlinear model adds to the weights."""
        pieces = []
        for number, a, b, values in self.hessian:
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
