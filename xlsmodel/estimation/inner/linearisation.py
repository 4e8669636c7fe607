"""The equations, linearised at given parameters and true values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.blocks import error_key
from xlsmodel.caching import cached
from xlsmodel.estimation.inner.kkt import KKTSystem
from xlsmodel.linalg.pieces import Piece, between
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector, combine, select
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.stationary import StationaryStart


class SecondDerivative(NamedTuple):
    """That of one equation, in two of its slots or two of the free parameters."""

    equation: int
    first: int
    second: int
    values: Numbers


class Derivatives(NamedTuple):
    """Derivatives in the free parameters, whose position is k or l.

    ``jacobian`` is a stack of ∂g/∂θ, ``mixed[k]`` is ∂T/∂θk, and ``hessian`` lists
    ∂²g/∂θk∂θl for k ≤ l.
    """

    jacobian: Vector
    mixed: list[Stencil]
    hessian: list[SecondDerivative]


class Linearisation:
    """g and T at φ, which holds the free parameters and then any unknown variances.

    ``data_jacobian`` is T, with a −1 for each equation's own errors, so that g − e = 0 is exact.
    ``hessian`` lists ∂²g/∂x². A stationary ``start`` is settled at φ, in ``problem``.
    """

    def __init__(self, problem: Problem, phi: np.ndarray, entries: Vector | None = None) -> None:
        self.start = StationaryStart(problem, phi) if problem.is_stationary else None
        problem = self.start.problem if self.start else problem
        self.problem, self.phi = problem, phi
        self.entries = entries or problem.values
        self.residual: Vector = {}
        self.hessian: list[SecondDerivative] = []
        self.count, self._theta = len(problem.kernel.free), problem.parameters(phi)
        pieces = []
        for number, binding in enumerate(problem.kernel.bindings):
            size, data = problem.sizes[number], problem.slots(number, self.entries)
            residual, in_slots, hessian = binding.in_data(
                data, self._theta, problem.times.get(number)
            )
            residual = self._counted(number, residual)
            if not isinstance(residual, np.ndarray) or residual.shape != (len(phi), size):
                residual = np.broadcast_to(residual, (len(phi), size))
            self.residual[number] = residual
            pieces += [self._piece(number, slot, values) for slot, values in in_slots.items()]
            for pair, values in hessian.items():
                self.hessian.append(SecondDerivative(number, *pair, self._counted(number, values)))
            if number not in problem.exact_equations:
                sign = -1.0 * ~problem.masked[number] if number in problem.masked else -1
                pieces.append(Piece(number, error_key(number), 0, 0, size, sign))
        self.data_jacobian = Stencil(pieces, problem.sizes)

    def _counted(self, number: int, values: Numbers, narrow: bool = True) -> Numbers:
        """Zero in the rows that do not count; and if ``narrow``, in double precision."""
        problem = self.problem
        if narrow and problem.precision is not np.float64:
            values = np.asarray(values, float)[()]
        return np.where(problem.masked[number], 0.0, values) if number in problem.masked else values

    def _piece(self, number: int, slot: int, values: Numbers) -> Piece:
        rows = self.problem.layout.rows[number]
        variable = self.problem.spec.equations[number].slots[slot].variable
        values = self._counted(number, values)
        if rows.diagonals and (diagonal := rows.diagonals[slot]):
            run = diagonal[0]
            return between(number, variable, *diagonal, run.stop - run.start, select(values, run))
        return between(number, variable, slice(0, rows.size), rows.reads[slot], rows.size, values)

    def selector(self, number: int, slot: int) -> Stencil:
        """From a variable to what one slot reads of it, in each row that counts."""
        return Stencil([self._piece(number, slot, 1.0)], self.problem.sizes)

    def slot_root(self, number: int, slot: int) -> Stencil:
        """The same from u."""
        return self.selector(number, slot) @ self.root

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
            for pair, values in found.hessian.items():
                hessian.append(SecondDerivative(number, *pair, self._counted(number, values)))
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

    @property
    def start_root(self) -> Stencil:
        """The columns of G for the noise before a record, which drives it as those errors do."""
        return self.whitened.columns_in(self.problem.noise.starts)

    @cached
    def whitened(self) -> Stencil:
        """G = T F."""
        return self.data_jacobian @ self.root

    @cached
    def level_jacobians(self) -> list[Stencil]:
        """For each unknown variance, its part of G at unit level."""
        noise = self.problem.noise
        unit = self.data_jacobian @ noise.unit_root
        return [unit.columns_in({p.row for p in each.pieces}) for each in noise.directions]

    @cached
    def level_covariances(self) -> list[Stencil]:
        """∂Γ/∂σ² for each level in φ."""
        if self.phi.shape[1] == self.count:
            return []
        pairs = zip(self.level_jacobians, self.problem.noise.directions, strict=True)
        return [(jacobian @ direction).outer(jacobian) for jacobian, direction in pairs]

    @cached
    def system(self) -> KKTSystem:
        """The system of the linearised problem, ready for determinants and traces."""
        return KKTSystem(self.problem, self.whitened, probes=self.level_covariances)

    def row_variances(self) -> Vector:
        """The diagonal of Γ, with a typical value for rows that have no error."""
        measured = self.whitened.where(lambda piece: piece.column not in self.problem.noise.free)
        sums = measured.row_squares()
        variances: Vector = {}
        for number in self.problem.equations:
            variances[number] = found = sums.get(number, np.zeros((1, 1)))
            if not found.all():
                typical = found.mean(-1, keepdims=True)
                variances[number] = np.where(found > 0, found, np.where(typical > 0, typical, 1.0))
        return variances

    def term_sizes(self) -> Vector:
        """The sum of each row's uncertain terms without their signs, which sets its rounding."""
        sizes = {name: np.abs(values) for name, values in self.entries.items()}
        return self.data_jacobian.map(abs)(sizes)

    def contracted(self, number: int, weights: Sequence[Numbers]) -> tuple[Vector, np.ndarray]:
        """The gradient in the entries, and in θ, of an equation's ``Contraction``."""
        problem, binding = self.problem, self.problem.kernel.bindings[number]
        _, slots, parameters, program = binding.template.contraction
        data, rows = problem.slots(number, self.entries), np.ones_like(self.residual[number])
        found = program(*binding.arguments(data, self._theta, problem.times.get(number), *weights))
        slopes = (self._counted(number, rows * values) for values in found)
        in_data, in_theta = Vector(), np.zeros((len(self.phi), self.count))
        for slot, slope in zip(slots, slopes, strict=False):
            in_data = combine(in_data, self.selector(number, slot).T({number: np.asarray(slope)}))
        for k, slope in zip(parameters, slopes, strict=True):
            in_theta[:, binding.columns[k]] = np.sum(slope, -1)
        return in_data, in_theta

    def weighted_hessian(self, multipliers: Vector) -> Stencil:
        """Σ λ ∂²g/∂u², the curvature that a nonlinear model adds to the weights."""
        return self.root.T @ self.data_hessian(multipliers) @ self.root

    def data_hessian(self, multipliers: Vector) -> Stencil:
        """Σ λ ∂²g/∂x²."""
        pieces = []
        for number, a, b, values in self.hessian:
            rows = self.problem.layout.rows[number]
            slots = self.problem.spec.equations[number].slots
            weighted = multipliers[number] * values
            for down, across in dict.fromkeys([(a, b), (b, a)]):
                blocks = slots[down].variable, slots[across].variable
                pieces.append(
                    between(*blocks, rows.reads[down], rows.reads[across], rows.size, weighted)
                )
        return Stencil(pieces, self.problem.sizes).compacted()
