"""The sums of any problem, from the system that ties its rows together."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import repeat

import numpy as np

from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.inner.reml import leverage
from xlsmodel.estimation.inner.solution import InnerSolution, WarmStart
from xlsmodel.estimation.inner.sums import Evaluator, Measure, Sums, Warm, added_up
from xlsmodel.estimation.terms.base import Term, total
from xlsmodel.estimation.whitening import rotated
from xlsmodel.linalg import small
from xlsmodel.linalg.vectors import Vector, combine, dot, gram, stack
from xlsmodel.problem.problem import Problem


class CoupledRows(Evaluator):
    """``is_reml`` asks for the leverage. ``terms`` are those that ``slope`` is to include."""

    def __init__(self, problem: Problem, is_reml: bool, terms: Sequence[Term]) -> None:
        self._chunks, self._is_reml, self._terms = problem.chunks, is_reml, terms

    def at(self, phi: np.ndarray, warm: Warm) -> Measure:
        if len(self._chunks) == 1:  # its inner solution serves every basis
            return partial(self._of, eliminate(self._chunks[0], phi, warm[0] if warm else None))

        def measure(basis: np.ndarray | None) -> Sums:
            nonlocal warm
            pairs = zip(self._chunks, warm or repeat(None), strict=False)
            sums = added_up([self._of(eliminate(part, phi, near), basis) for part, near in pairs])
            warm = sums.warm
            return sums

        return measure

    def slope(self, phi: np.ndarray, warm: Warm, tolerance: float) -> tuple[np.ndarray, Warm]:
        found, warms = np.zeros((len(phi), 1 + phi.shape[1])), list[WarmStart]()
        for chunk, start in zip(self._chunks, warm or repeat(None), strict=False):
            inner = eliminate(chunk, phi, start, tolerance)
            found += cost_and_gradient(inner) + total(self._terms, inner)
            warms += inner.warm
        return found, tuple(warms)

    def is_forked(self, phi: np.ndarray) -> np.ndarray:
        found = np.zeros(len(phi), bool)
        for chunk in self._chunks:
            found |= eliminate(chunk, phi).is_forked
        return found

    def _of(self, inner: InnerSolution, basis: np.ndarray | None) -> Sums:
        """With J at the true values and S = [T₁'λ ...], the gradient is J'λ."""
        linearisation, multipliers = inner.linearisation, inner.multipliers
        (members, size), count = linearisation.phi.shape, linearisation.count
        entries = inner.entries(inner.problem.kernel.coupled)
        jacobian, changes, hessian = linearisation.derivatives(entries, size - count)
        mixed = stack([change.T(multipliers) for change in changes], size)
        shifts: list[Vector] = [{}] * count
        for level in range(size - count):
            # More variance moves the true values as a shift of the data would.
            noise, forces = inner.problem.noise, linearisation.level_jacobians[level].T(multipliers)
            shifts.append(noise.unit_root(noise.directions[level](combine({}, forces, -1))))
            for row, values in linearisation.data_jacobian(shifts[-1]).items():
                jacobian[row][count + level] = values
        jacobian, mixed = rotated(jacobian, basis), rotated(mixed, basis)
        left = inner.unabsorbed(jacobian) if inner.problem.spec.groups.inner else jacobian
        gradient = dot(left, multipliers).T
        if size > count:  # a basis only scales the levels
            scales = 1.0 if basis is None else small.diagonal(basis)[:, count:]
            gradient[:, count:] = -np.transpose(inner.level_gradients()) * scales / 2
        metric, curvature, second_order = inner.system.factor.gram(left), None, None
        if mixed or inner.curved is not inner.system:
            curvature = inner.curved.curvature(jacobian, linearisation.root.T(mixed))
        if size > count:
            direct = gram(mixed, rotated(stack(shifts, size), basis)) + np.zeros_like(metric)
            curvature = (metric if curvature is None else curvature) + direct + direct.mT
        if hessian:
            second_order = np.zeros((members, size, size))
            for row, k, other, second in hessian:
                second_order[:, k, other] += (multipliers[row] * second).sum(-1)
                second_order[:, other, k] = second_order[:, k, other]
        deficient = np.zeros(members)
        for mask in inner.system.factor.deficient.values():
            deficient += mask.sum(-1)
        taken = leverage(inner, jacobian) if self._is_reml else None
        return Sums(
            inner.cost, gradient, metric, curvature, second_order, taken, deficient, inner.warm
        )


def cost_and_gradient(inner: InnerSolution) -> np.ndarray:
    """For each member, the cost and then half its gradient in φ."""
    has_levels = inner.linearisation.phi.shape[1] > inner.linearisation.count
    in_levels = [-gradient / 2 for gradient in inner.level_gradients()] if has_levels else []
    return np.array([inner.cost, *dot(inner.jacobian(), inner.multipliers), *in_levels]).T
