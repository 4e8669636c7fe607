"""The scores of a curve as an objective that Newton's method can solve."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from xlsmodel.caching import cached
from xlsmodel.estimation.curves.grid import Readings
from xlsmodel.estimation.curves.scores import Scores
from xlsmodel.estimation.inner.sums import Evaluator, Measure, Sums, Warm
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.plan import Covariance, Plan, make_plan
from xlsmodel.linalg import small

# The step of a difference, in standard errors.
_STEP = 1e-4


@dataclass(frozen=True, eq=False, kw_only=True)
class AlongCurve(Objective):
    """``grids`` has a Grid for each member, or one for all."""

    grids: np.ndarray

    @cached
    def plan(self) -> Plan:
        plan = make_plan(self.problem.structure, self.criterion, self.has_levels)
        return replace(plan, covariance=Covariance.SCORES)

    @cached
    def evaluator(self) -> Evaluator:
        members, levels = np.arange(self.problem.members), self.plan.levels
        readings = (Readings.of(self.problem.take(member), levels) for member in members[:, None])
        grids = np.broadcast_to(self.grids, members.shape)
        return _Evaluator([*map(Scores, readings, grids)], self.plan.count)

    def row_scores(self, phi: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """Each row's part of the gradient, for one member: (len(φ), 1, rows)."""
        problem, found = self.problem, np.zeros((self.rows, phi.shape[1]))
        scores = Scores(Readings.of(problem, self.plan.levels), self.grids[0])
        counted = np.flatnonzero(~problem.masked.get(0, np.zeros((1, self.rows), bool)))
        found[counted[scores.order]] = -scores(phi[0])[0] @ np.linalg.solve(scores.basis, basis[0])
        return found.T[:, None]

    def take(self, members: np.ndarray) -> Self:
        taken = super().take(members)
        return replace(taken, grids=self.grids[members]) if len(self.grids) > 1 else taken


class _Evaluator(Evaluator):
    """Its metric is the variance of the scores."""

    def __init__(self, members: list[Scores], count: int) -> None:
        self._members, self._count = members, count

    def at(self, phi: np.ndarray, warm: Warm) -> Measure:
        members = self._members * (len(phi) // len(self._members))
        found = zip(*map(self._sums, members, phi), strict=True)
        cost, gradient, metric, curvature, bases = map(np.array, found)
        return partial(_in_basis, Sums(cost, gradient, metric, curvature), small.inverse(bases))

    def slope(self, phi: np.ndarray, warm: Warm, tolerance: float) -> tuple[np.ndarray, Warm]:
        found = []
        for scores, point in zip(self._members * len(phi), phi, strict=False):
            cost, gradient, _ = self._equations(scores, point)
            found.append(np.r_[cost, np.linalg.solve(scores.basis.T, gradient)])
        return np.array(found), ()

    def _sums(self, scores: Scores, phi: np.ndarray) -> tuple[np.ndarray | float, ...]:
        cost, gradient, metric = self._equations(scores, phi)
        moved = [self._equations(scores, phi + _STEP * step)[1] for step in scores.basis.T]
        return cost, gradient, metric, (moved - gradient).T / _STEP, scores.basis

    def _equations(self, scores: Scores, phi: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        each, cost = scores(phi)
        count, rows = self._count, scores.rows
        gradient, metric = -each.sum(0), each.T @ each * rows / max(rows - len(phi), 1)
        # Fitting θ takes degrees of freedom from the levels.
        gradient[count:] -= count * np.sqrt(np.diagonal(metric)[count:] / (2 * rows))
        return cost, gradient, metric


def _in_basis(sums: Sums, inverse: np.ndarray, basis: np.ndarray | None) -> Sums:
    turn = inverse if basis is None else inverse @ basis
    assert sums.curvature is not None
    metric, curvature = (small.congruent(each, turn) for each in (sums.metric, sums.curvature))
    return Sums(sums.cost, small.apply(turn.mT, sums.gradient), metric, curvature)
