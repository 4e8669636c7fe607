"""The likelihood of equations that are nonlinear in their uncertain outputs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from xlsmodel.estimation.inner.kkt import KKTSystem
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.pairs import Pair, covariances, curvature_pairs, mean_curvature
from xlsmodel.estimation.inner.recursion import Recursion
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.terms.base import Term, packed
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector, combine, dot

# At a fold, a true value is about to leave its minimum for another. It is near once the curvature
# of one row has added so many times to a variance.
_FOLD = 3.0
# The share of the equations' curvature that a tempered K has.
_TEMPER = 0.4


@dataclass(frozen=True)
class Laplace(Term):
    """log det K − 2 log abs(det Ty) at the best true values, where K has the exact Hessian.

    K changes with φ directly, and through the true values and λ. One more solve with K, the
    adjoint, gives that second part for every entry of φ.
    """

    reads_solution = True
    covers_levels = True

    def __call__(self, inner: InnerSolution) -> np.ndarray:
        linearisation, multipliers = inner.linearisation, inner.multipliers
        system = self._system(inner)
        problem, root = inner.problem, linearisation.root
        hessian, recursion = linearisation.data_hessian(multipliers), Recursion(linearisation)
        bends, slopes = curvature_pairs(linearisation), _slope_pairs(linearisation)
        directions = problem.noise.directions[: linearisation.phi.shape[1] - linearisation.count]
        levels = [(level, tie) for level, each in enumerate(directions) for tie in each.pieces]
        borders = [_borders(linearisation, hessian, tie) for _, tie in levels]
        among = iter(covariances(system, [*bends, *slopes, *borders]))
        of_bends, of_slopes = ([next(among) for _ in pairs] for pairs in (bends, slopes))

        in_data, in_theta = _at_fixed_solution(inner, of_bends, of_slopes)
        in_data = combine(combine(in_data, recursion.gradient_in_data(), -2), self._of_costs(inner))
        in_multipliers = mean_curvature(linearisation, of_bends)
        adjoint = system.solve(combine({}, in_multipliers, -2), root.T(in_data))
        moves, weights = root(adjoint.steps), adjoint.multipliers
        jacobian, changes, _ = linearisation.derivatives(linearisation.entries)
        in_theta -= dot(jacobian, weights).T
        for k, change in enumerate(changes):
            in_theta[:, k] -= dot(change(moves), multipliers)
        output_value, output_gradient = recursion.log_determinant()
        value = self._log_determinant(inner, system, in_multipliers) - 2 * output_value
        found = packed(inner, value, in_theta / 2 - output_gradient)

        # More variance moves the true values as a shift of the data would.
        transposed = linearisation.data_jacobian.T
        in_shifts = combine(combine(in_data, hessian(moves), -1), transposed(weights), -1)
        for (level, tie), explained in zip(levels, among, strict=True):
            unit = problem.noise.unit_root.columns_in([tie.row])
            other = problem.noise.unit_root @ Stencil([tie], problem.sizes).T
            own = combine(
                (unit.T @ hessian @ other).diagonal_of([tie.row]), {tie.row: explained}, -1
            )
            direct = own[tie.row].mean(-1) * problem.sizes[tie.row]
            moved = dot(unit.T(in_shifts), other.T(transposed(multipliers)))
            found[:, 1 + linearisation.count + level] += (direct - moved) / 2
        return found

    def _system(self, inner: InnerSolution) -> KKTSystem:
        return inner.curved

    def _of_costs(self, inner: InnerSolution) -> Vector:
        """The gradient of log det K in the true values, through the curvatures of the costs."""
        return {}

    def _log_determinant(
        self, inner: InnerSolution, system: KKTSystem, means: Vector
    ) -> np.ndarray:
        """NaN near a fold, where it falls without bound and would attract any search."""
        widening = [(-2 * inner.multipliers[row] * mean).max(-1) for row, mean in means.items()]
        return np.where(np.max(widening, axis=0) < _FOLD, system.log_determinant(), np.nan)


@dataclass(frozen=True)
class TemperedLaplace(Laplace):
    """The same equations to the order of Laplace's method, with a K that cannot be singular."""

    has_value = False

    def _system(self, inner: InnerSolution) -> KKTSystem:
        return inner.bent(_TEMPER)

    def _log_determinant(
        self, inner: InnerSolution, system: KKTSystem, means: Vector
    ) -> np.ndarray:
        straight = inner.system.log_determinant()
        return straight + (system.log_determinant() - straight) / _TEMPER


def _slope_pairs(linearisation: Linearisation) -> list[Pair]:
    """Each slot whose slope varies, with its own row's multiplier."""
    problem = linearisation.problem
    return [
        (linearisation.slot_root(number, slot), Stencil.diagonal({number: 1.0}, problem.sizes))
        for number, binding in enumerate(problem.kernel.bindings)
        for slot in binding.template.contraction.varying
    ]


def _borders(linearisation: Linearisation, hessian: Stencil, tie: Piece) -> Pair:
    """The rows that further errors in the two blocks of a tie would add to K."""
    unit = linearisation.problem.noise.unit_root.columns_in([tie.row, tie.column]).T
    border = unit @ hessian @ linearisation.root + unit @ linearisation.data_jacobian.T
    return border.rows_in([tie.row]), Stencil([tie], border.sizes) @ border


def _at_fixed_solution(
    inner: InnerSolution, of_bends: list[np.ndarray], of_slopes: list[np.ndarray]
) -> tuple[Vector, np.ndarray]:
    """The partial derivatives of log det K in the true values, and in θ."""
    linearisation, bends, slopes = inner.linearisation, iter(of_bends), iter(of_slopes)
    in_data, in_theta = Vector(), np.zeros((len(linearisation.phi), linearisation.count))
    for number, binding in enumerate(inner.problem.kernel.bindings):
        template, multipliers = binding.template, inner.multipliers[number]
        weights = [2 * next(slopes) for _ in template.contraction.varying]
        weights += [(1 + (a != b)) * multipliers * next(bends) for a, b in template.data_hessian]
        own, in_parameters = linearisation.contracted(number, weights)
        in_data, in_theta = combine(in_data, own), in_theta + in_parameters
    return in_data, in_theta
