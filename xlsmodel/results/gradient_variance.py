"""The middle of the sandwich: the variance of a criterion's gradient, in the Score's basis."""

from __future__ import annotations

import numpy as np

from xlsmodel.estimation.basis import rotated
from xlsmodel.estimation.blueprint import Covariance
from xlsmodel.estimation.eliminate import eliminate
from xlsmodel.estimation.loop import Solution
from xlsmodel.estimation.objective import Objective, Score
from xlsmodel.estimation.point import Point
from xlsmodel.linalg import small


def gradient_variance(objective: Objective, solution: Solution, dof: np.ndarray) -> np.ndarray:
    """J'PJ, and what a recursion, estimated levels or a robust loss change in it."""
    score, plan, count = solution.score, objective.plan, objective.plan.count
    if plan.is_plain and plan.covariance is Covariance.EXPECTED:
        return score.metric
    point, variance = eliminate(objective.problem, solution.phi), np.zeros_like(score.metric)
    for term in plan.all_terms:
        variance += term.score_variance(point, score.norms)
    # Fitting θ takes its share of the information on the levels.
    variance[:, count:, count:] *= (dof / (dof + count))[:, None, None]
    variance = small.congruent(variance, score.basis)
    if plan.covariance is Covariance.OBSERVED:
        variance[:, :count, count:] = variance[:, count:, :count] = 0.0
        variance[:, :count, :count] = _observed_variance(objective, score, point, dof)
        return variance + sum(s.metric for s in objective.evidence_sums(solution.phi, score.basis))
    variance[:, :count, :count] += score.metric[:, :count, :count]
    return variance


def _observed_variance(
    objective: Objective, score: Score, point: Point, dof: np.ndarray
) -> np.ndarray:
    """The variance of J'λ from its own terms, since a robust fit trusts no law of the errors.

    The terms of a lagged model are summed over windows, which allows for their correlation.
    """
    problem, count = point.problem, objective.count
    jacobian = point.jacobian()
    jacobian = rotated(jacobian, score.basis[:, :count, :count])
    length = max(problem.sizes[row] for row in jacobian)
    terms = np.zeros((count, len(point.cost), length))
    for row, columns in jacobian.items():
        own = columns * point.multipliers[row]
        if objective.criterion.terms:  # which cancel the mean of these, as it is no error
            live = ~problem.dead.get(row, np.zeros((1, problem.sizes[row]), bool))
            own = own - live * own.sum(-1, keepdims=True) / live.sum(-1, keepdims=True)
        terms[..., length - columns.shape[-1] :] += own
    if length < 2 * count:  # free-form rows, which are too few to average
        return score.metric[:, :count, :count]
    lag = max(problem.spec.depths.values(), default=0) * bool(problem.kernel.roles.uncertain)
    window = min(1 + int(bool(lag) * (4 * lag + length ** (1 / 3))), length // 4 + 1)
    running = np.pad(terms, [(0, 0), (0, 0), (window, window - 1)]).cumsum(-1)
    sums = (running[..., window:] - running[..., :-window]).swapaxes(0, 1)
    return sums @ sums.mT / window * ((dof + count) / dof)[:, None, None]
