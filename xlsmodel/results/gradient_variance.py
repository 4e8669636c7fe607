"""The middle of the sandwich: the variance of a criterion's gradient, in the Score's basis."""

from __future__ import annotations

import numpy as np

from xlsmodel.estimation.basis import rotated
from xlsmodel.estimation.criteria import bias, traces
from xlsmodel.estimation.eliminate import eliminate
from xlsmodel.estimation.frame import Frame
from xlsmodel.estimation.loop import Solution
from xlsmodel.estimation.objective import Objective, Score
from xlsmodel.estimation.point import Point
from xlsmodel.estimation.recursion import Recursion
from xlsmodel.linalg import small
from xlsmodel.linalg.stencil import Stencil


def gradient_variance(objective: Objective, solution: Solution, dof: np.ndarray) -> np.ndarray:
    """J'PJ, and what a recursion, estimated levels or a robust loss change in it."""
    score, count, is_robust = solution.score, objective.count, bool(objective.problem.noise.losses)
    is_debiased = bias in objective.criterion.terms
    if not (objective.levels or is_debiased or is_robust):
        return score.metric
    point = eliminate(objective.problem, solution.phi)
    variance = np.zeros_like(score.metric)
    if objective.levels or is_debiased:
        variance = _quadratic_part(point.frame, score, is_debiased)
        # Fitting θ takes its share of the information on the levels.
        variance[:, count:, count:] *= (dof / (dof + count) / 2)[:, None, None]
        variance = small.congruent(variance, score.basis)
    if is_robust:
        variance[:, :count, count:] = variance[:, count:, :count] = 0.0
        variance[:, :count, :count] = _observed_variance(objective, score, point, dof)
    else:
        variance[:, :count, :count] += score.metric[:, :count, :count]
    return variance


def _quadratic_part(frame: Frame, score: Score, is_debiased: bool) -> np.ndarray:
    """tr(Ck Cl), −tr(P Γj Ck) and tr(P Γi P Γj): second derivatives of a log-determinant."""
    recursion, system = Recursion(frame) if is_debiased else None, frame.system
    directions = (recursion.couplings if recursion else []) + frame.level_covariances
    first = score.metric.shape[1] - len(directions)

    def slopes(added: Stencil) -> np.ndarray:
        factor = recursion.joint(added) if recursion else system.factorised(system.matrix + added)
        return traces(factor, directions, len(frame.phi))

    steps = 1e-6 * np.sqrt(frame.problem.rows / score.lengths[:, first:, None])
    base, part = slopes(Stencil([], frame.problem.sizes)), np.zeros_like(score.metric)
    for k, direction in enumerate(directions):
        part[:, first + k, first:] = (base - slopes(direction.map(steps[:, k].__mul__))) / steps[
            :, k
        ]
    return (part + part.mT) / 2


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
