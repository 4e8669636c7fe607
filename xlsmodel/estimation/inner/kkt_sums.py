"""The sums of any problem, from the system that ties its rows together."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import repeat

import numpy as np

from xlsmodel.estimation.basis import rotated
from xlsmodel.estimation.eliminate import eliminate
from xlsmodel.estimation.inner.sums import Evaluator, Measure, Sums, Warm, added_up
from xlsmodel.estimation.point import Point
from xlsmodel.estimation.restricted import leverage
from xlsmodel.estimation.terms.base import Term, total
from xlsmodel.linalg.vectors import Vector, gram, inner, stack
from xlsmodel.problem.problem import Problem


class CoupledRows(Evaluator):
    """``is_reml`` asks for the leverage. ``terms`` are those that ``slope`` is to include."""

    def __init__(self, problem: Problem, is_reml: bool, terms: Sequence[Term]) -> None:
        self._chunks, self._is_reml, self._terms = problem.chunks, is_reml, terms

    def at(self, phi: np.ndarray, warm: Warm) -> Measure:
        if len(self._chunks) == 1:  # its inner solution serves every basis
            return partial(self._of, eliminate(self._chunks[0], phi, *warm))

        def measure(basis: np.ndarray | None) -> Sums:
            nonlocal warm
            pairs = zip(self._chunks, warm or repeat({}), strict=False)
            sums = added_up([self._of(eliminate(part, phi, near), basis) for part, near in pairs])
            warm = sums.warm
            return sums

        return measure

    def slope(self, phi: np.ndarray, warm: Warm, tolerance: float) -> tuple[np.ndarray, Warm]:
        found, warms = np.zeros((len(phi), 1 + phi.shape[1])), []
        for chunk, start in zip(self._chunks, warm or repeat({}), strict=False):
            point = eliminate(chunk, phi, start, tolerance)
            found += cost_and_gradient(point) + total(self._terms, point)
            warms.append(point.warm)
        return found, tuple(warms)

    def _of(self, point: Point, basis: np.ndarray | None) -> Sums:
        """With J at the true values and S = [T₁'λ ...], the gradient is J'λ."""
        frame, multipliers, count = point.frame, point.multipliers, point.frame.count
        members, size = frame.phi.shape
        entries = point.entries(point.problem.kernel.coupled)
        jacobian, changes, bends = frame.derivatives(entries, size - count)
        mixed = stack([change.T(multipliers) for change in changes], size)
        shifts: list[Vector] = [{}] * count
        for level in range(size - count):
            # More variance moves the true values as a shift of the data would.
            pulls = frame.level_slopes[level].T(multipliers)
            shifts.append(point.problem.noise.unit_root({b: -pull for b, pull in pulls.items()}))
            for row, values in frame.slopes(shifts[-1]).items():
                jacobian[row][count + level] = values
        jacobian, mixed = rotated(jacobian, basis), rotated(mixed, basis)
        gradient = inner(jacobian, multipliers).T
        gradient[:, count:] /= 2
        metric, curvature, bend = point.system.factor.gram(jacobian), None, None
        if mixed or point.curved is not point.system:
            curvature = point.curved.curvature(jacobian, frame.root.T(mixed))
        if size > count:
            direct = gram(mixed, rotated(stack(shifts, size), basis)) + np.zeros_like(metric)
            curvature = (metric if curvature is None else curvature) + direct + direct.mT
        if bends:
            bend = np.zeros((members, size, size))
            for row, k, other, values in bends:
                bend[:, k, other] += (multipliers[row] * values).sum(-1)
                bend[:, other, k] = bend[:, k, other]
        pinned = np.zeros(members)
        for mask in point.system.factor.pinned.values():
            pinned += mask.sum(-1)
        taken = leverage(point, jacobian) if self._is_reml else None
        return Sums(point.cost, gradient, metric, curvature, bend, taken, pinned, (point.warm,))


def cost_and_gradient(point: Point) -> np.ndarray:
    """For each member, the cost and then half its gradient in φ."""
    frame, multipliers = point.frame, point.multipliers
    levels = frame.level_slopes if frame.phi.shape[1] > frame.count else ()
    pulls = (slopes.T(multipliers) for slopes in levels)
    in_theta = inner(point.jacobian(), multipliers)
    return np.array([point.cost, *in_theta, *(-inner(pull, pull) / 2 for pull in pulls)]).T
