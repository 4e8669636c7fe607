"""The covariance of the estimates, for every member of a batch."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from xlsmodel.estimation.basis import rotated
from xlsmodel.estimation.criteria import bias, traces
from xlsmodel.estimation.eliminate import eliminate
from xlsmodel.estimation.frame import Frame
from xlsmodel.estimation.local import holding, resting
from xlsmodel.estimation.loop import Solution
from xlsmodel.estimation.plan import Task
from xlsmodel.estimation.recursion import Recursion
from xlsmodel.estimation.solve import smooth
from xlsmodel.estimation.verdict import surplus_of_pins
from xlsmodel.linalg import small
from xlsmodel.linalg.factor import factorise
from xlsmodel.linalg.stencil import Stencil


class Uncertainty:
    """Covariances are over φ: the free parameters, and then any variances among the unknowns.

    They hold whatever rests on a bound fixed there, and ``unreliable`` marks it.
    """

    def __init__(self, task: Task, solution: Solution) -> None:
        self._objective, self._solution = smooth(task.objective), solution
        self._score = solution.score

    @cached_property
    def on_bound(self) -> np.ndarray:
        return resting(self._objective.region, self._solution.phi)

    @cached_property
    def unreliable(self) -> np.ndarray:
        """The entries of φ whose error no normal approximation describes."""
        bounds = self._objective.region.bounds
        return self.on_bound if bounds is None else self.on_bound & (bounds[:, 0] < bounds[:, 1])

    @cached_property
    def _tangent(self) -> np.ndarray:
        return holding(self._score, self.on_bound) if self.on_bound.any() else self._score.tangent

    @cached_property
    def observations(self) -> np.ndarray:
        """The independent rows, less the missing entries that they determine."""
        surplus = self._objective.problem.surplus
        if self._score.pinned.any():
            with np.errstate(all="ignore"):
                return surplus + surplus_of_pins(self._objective, self._solution.phi)
        return surplus

    @cached_property
    def dof(self) -> np.ndarray:
        objective = self._objective
        moving = self._tangent.trace(axis1=1, axis2=2) - (~self.on_bound[:, objective.count :]).sum(
            -1
        )
        return self.observations - np.nan_to_num(moving).round().astype(int)

    @cached_property
    def scale(self) -> np.ndarray:
        """The one variance that scales all errors, where it follows from the cost; or else one."""
        if self._objective.levels or not self._objective.problem.noise.levels:
            return np.ones(len(self._solution.phi))
        return np.where(self.dof > 0, self._score.cost / self.dof, np.nan)

    @cached_property
    def variances(self) -> np.ndarray:
        """The estimate of each unknown variance."""
        objective = self._objective
        if objective.levels:
            return self._solution.phi[:, objective.count :]
        return self.scale[:, None][:, : len(objective.problem.noise.levels)]

    @cached_property
    def variance_errors(self) -> np.ndarray:
        if not self._objective.levels:
            return self.variances * np.sqrt(2 / self.dof)[:, None]
        return self.errors[:, self._objective.count :]

    @cached_property
    def errors(self) -> np.ndarray:
        """The standard error of each entry of φ."""
        errors = np.sqrt(np.maximum(small.diagonal(self.sandwich), 0.0))
        return np.where(self.unreliable, np.nan, np.where(self.on_bound, 0.0, errors))

    @cached_property
    def sandwich(self) -> np.ndarray:
        """H⁻¹ M H⁻ᵀ, where M is the variance of the gradient. For a likelihood the two are equal."""
        objective, score = self._objective, self._score
        if objective.criterion.is_likelihood and not objective.problem.noise.losses:
            return self._covariance(
                score.curvature if score.bend is None else score.curvature + score.bend
            )
        return self._covariance(score.curvature, self._gradient_variance())

    @cached_property
    def linearized(self) -> np.ndarray:
        """(J'PJ)⁻¹, with the levels taken as known."""
        metric, count = self._score.metric.copy(), self._objective.count
        metric[:, :count, count:] = metric[:, count:, :count] = 0.0
        return self._covariance(metric)

    def _covariance(self, curvature: np.ndarray, middle: np.ndarray | None = None) -> np.ndarray:
        tangent, basis = self._tangent, self._score.basis
        reach = basis @ tangent @ small.inverse(small.confined(curvature, tangent)) @ tangent
        covariance = reach @ basis.mT if middle is None else reach @ middle @ reach.mT
        return self.scale[:, None, None] * (covariance + covariance.mT) / 2

    def _gradient_variance(self) -> np.ndarray:
        objective, score, count = self._objective, self._score, self._objective.count
        is_debiased = bias in objective.criterion.terms
        if not (objective.levels or is_debiased or objective.problem.noise.losses):
            return score.metric
        point = eliminate(objective.problem, self._solution.phi)
        variance = np.zeros_like(score.metric)
        if objective.levels or is_debiased:
            variance = small.congruent(self._quadratic_part(point.frame, is_debiased), score.basis)
        if objective.problem.noise.losses:
            variance[:, :count, count:] = variance[:, count:, :count] = 0.0
            variance[:, :count, :count] = self._observed_variance(point)
        else:
            variance[:, :count, :count] += score.metric[:, :count, :count]
        return variance

    def _quadratic_part(self, frame: Frame, is_debiased: bool) -> np.ndarray:
        """tr(Ck Cl), −tr(P Γj Ck) and tr(P Γi P Γj)/2, as second derivatives of a log-determinant."""
        count, members = frame.count, len(frame.phi)
        directions, first = frame.level_covariances, count
        if is_debiased:
            recursion = Recursion(frame)
            directions, first, factor = recursion.couplings + directions, 0, recursion.joint
        else:

            def factor(added: Stencil) -> Any:  # type: ignore[misc]
                return factorise(
                    frame.system.matrix + added, definite=frame.system.is_definite, inverted=True
                )

        steps = 1e-6 * np.sqrt(frame.problem.rows / self._score.lengths[:, first:])
        base = traces(factor(Stencil([], frame.problem.sizes)), directions, members)
        part = np.zeros_like(self._score.metric)
        for k, direction in enumerate(directions):
            step = steps[:, k, None]
            moved = traces(factor(direction.map(step.__mul__)), directions, members)
            part[:, first + k, first:] = (base - moved) / step
        # Fitting θ takes its share of the information on the levels.
        part[:, count:, count:] *= (self.dof / (self.dof + count) / 2)[:, None, None]
        return (part + part.mT) / 2

    def _observed_variance(self, point: Any) -> np.ndarray:
        """The variance of J'λ from its own terms, since a robust fit trusts no law of the errors.

        The terms of a lagged model are summed over windows, which allows for their correlation.
        """
        problem, count = point.problem, self._objective.count
        jacobian = point.frame.derivatives(point.entries(problem.kernel.coupled)).jacobian
        jacobian = rotated(jacobian, self._score.basis[:, :count, :count])
        length = max(problem.sizes[row] for row in jacobian)
        terms = np.zeros((count, len(point.cost), length))
        for row, columns in jacobian.items():
            terms[..., length - columns.shape[-1] :] += columns * point.multipliers[row]
        if length < 2 * count:  # free-form rows, which are too few to average
            return self._score.metric[:, :count, :count]
        lag = max(problem.spec.depths.values(), default=0) * bool(problem.kernel.roles.uncertain)
        window = min(1 + int(bool(lag) * (4 * lag + length ** (1 / 3))), length // 4 + 1)
        running = np.pad(terms, [(0, 0), (0, 0), (window, window - 1)]).cumsum(-1)
        sums = (running[..., window:] - running[..., :-window]).swapaxes(0, 1)
        return sums @ sums.mT / window * ((self.dof + count) / self.dof)[:, None, None]
