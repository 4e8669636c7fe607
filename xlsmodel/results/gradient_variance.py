"""The middle of the sandwich: the variance of the gradient, in the local model's basis."""

from __future__ import annotations

import numpy as np

from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.objective import LocalModel, Objective
from xlsmodel.estimation.plan import Covariance
from xlsmodel.estimation.solvers.loop import Run
from xlsmodel.estimation.tilted import Tilted
from xlsmodel.estimation.whitening import rotated
from xlsmodel.linalg import small
from xlsmodel.linalg.vectors import Vector, combine
from xlsmodel.problem.problem import Problem


def gradient_variance(objective: Objective, run: Run, dof: np.ndarray) -> np.ndarray:
    """J'PJ, and what a recursion, estimated levels or a robust loss change in it."""
    local, plan, count = run.local, objective.plan, objective.plan.count
    is_fixed = plan.covariance is Covariance.EXPECTED and not any(
        term.adds_variance for term in plan.all_terms
    )
    if plan.covariance is Covariance.SCORES or (is_fixed and not plan.levels):
        return local.metric
    inner = eliminate(objective.problem, run.phi)
    if plan.covariance is Covariance.OBSERVED:
        observed = _observed_variance(objective, local, inner, dof)
        variance, size = np.zeros_like(local.metric), observed.shape[1]
        variance[:, :size, :size] = observed
        if size < plan.size:  # the rows' scores leave out the levels
            expected = _variance_of_terms(objective, local, inner, dof)
            variance[:, count:, count:] = expected[:, count:, count:]
        elif plan.levels and objective.problem.spec.is_lagged:
            # The presumed errors of a smooth state, and their squares, outlast any window.
            short = small.diagonal(_variance_of_terms(objective, local, inner, dof) - variance)
            variance += small.embed(short.clip(0) * (np.arange(size) >= count))
        return variance + objective.evidence_sums(run.phi, local.basis).metric
    variance = _variance_of_terms(objective, local, inner, dof)
    variance[:, :count, :count] += local.metric[:, :count, :count]
    if objective.evidence and not plan.terms:  # its pull on θ ties θ to the levels
        variance[:, :count, count:] = local.curvature[:, :count, count:]
        variance[:, count:, :count] = local.curvature[:, count:, :count]
    return variance


def with_observed_levels(
    variance: np.ndarray, curvature: np.ndarray, tangent: np.ndarray, count: int
) -> np.ndarray:
    """The variance, rescaled so that its block for the levels is their observed information.

    Given θ, the equations for the levels are the score of a likelihood. Their expected variance
    between two observed curvatures would count the chance difference of the two twice.
    """
    expected, observed = (
        small.confined((each + each.mT) / 2, tangent)[:, count:, count:]
        for each in (variance, curvature)
    )
    factor = small.inverse_root(expected) @ small.inverse(small.inverse_root(observed))
    is_peak = np.isfinite(factor).all((1, 2))
    scaling = small.embed(np.ones(variance.shape[:2]))
    scaling[is_peak, count:, count:] = factor[is_peak]
    return small.congruent(variance, scaling)


def _variance_of_terms(
    objective: Objective, local: LocalModel, inner: InnerSolution, dof: np.ndarray
) -> np.ndarray:
    """What the criterion's terms add to J'PJ, were the errors to follow their law."""
    count, variance = objective.plan.count, np.zeros_like(local.metric)
    for term in objective.plan.all_terms:
        variance += term.score_variance(inner, local.norms)
    # Fitting θ takes its share of the information on the levels.
    variance[:, count:, count:] *= (dof / (dof + count))[:, None, None] / objective.bias_share
    variance *= objective.bias_share
    return small.congruent(variance, local.basis)


def _observed_variance(
    objective: Objective, local: LocalModel, inner: InnerSolution, dof: np.ndarray
) -> np.ndarray:
    """The variance of ``row_scores`` as observed, since a robust fit trusts no law of the errors.

    The terms of a lagged model are summed over windows, which allows for their correlation.
    """
    count = objective.plan.count
    scores = row_scores(objective, local, inner)
    length = max(parts.shape[-1] for parts in scores.values())
    if length < 2 * count:  # free-form rows, which are too few to average
        return local.metric[:, :count, :count]
    terms = np.zeros((len(scores[0]), len(inner.cost), length))
    for parts in scores.values():
        terms[..., length - parts.shape[-1] :] += parts
    window, spec = least_window(inner.problem, length), inner.problem.spec
    fitted = count + sum(inner.problem.sizes[name] for name in spec.by_label)
    return windowed_squares(terms, window) * ((dof + fitted) / dof)[:, None, None]


def _scores_of_errors(inner: InnerSolution, basis: np.ndarray) -> Vector:
    """The same sum by the table's rows that have the errors, as each λ holds all later ones."""
    problem, pulls = inner.problem, inner.linearisation.whitened.T(inner.multipliers)
    moves = inner.curved.solve(rotated(inner.jacobian(), basis)).steps_in(problem.noise.blocks)
    parts = (-moves[b] * pulls[b] for b in moves if b not in problem.layout.by_label)
    running = np.sum([each[..., -problem.sizes[0] :] for each in parts], 0).cumsum(-1)
    assert problem.readings
    return {0: np.diff(running[..., problem.readings.places - 1], prepend=0)}


def row_scores(objective: Objective, local: LocalModel, inner: InnerSolution) -> Vector:
    """For each equation, its rows' parts of the gradient in the basis: (θ or φ, members, rows).

    The levels are left out where a loss has its own equations for them, which nothing ties to θ.
    """
    plan, count = objective.plan, objective.plan.count
    if inner.problem.readings:
        return _scores_of_errors(inner, local.basis[:, :count, :count])
    # The rows of a label have independent scores only once its own values have followed θ.
    columns = (
        inner.unabsorbed(inner.jacobian()) if inner.problem.spec.by_label else inner.jacobian()
    )
    scores: Vector = {row: each * inner.multipliers[row] for row, each in columns.items()}
    for term in plan.terms:
        for parameter, parts in enumerate(term.row_gradients(inner)):
            for row, part in parts.items():
                scores[row][parameter] += part
    scores = rotated(scores, local.basis[:, :count, :count])
    # A criterion's terms cancel the mean of these, as it is no error.
    scores = centred(inner.problem, scores) if plan.terms else scores
    if plan.levels and (plan.terms or not plan.is_robust):
        # A basis only scales the levels.
        squares, scales = inner.level_parts(), small.diagonal(local.basis).T[count:, :, None]
        levels: Vector = {row: np.stack([p[row] for p in squares]) * -scales / 2 for row in scores}
        levels = centred(inner.problem, levels)
        scores = {row: np.concatenate([scores[row], levels[row]]) for row in scores}
    if isinstance(objective, Tilted):
        scores = combine(scores, rotated({0: objective.row_parts(inner)}, local.basis), -1)
    return scores


def centred(problem: Problem, scores: Vector) -> Vector:
    """Less their mean over the rows that count."""
    found: Vector = {}
    for row, parts in scores.items():
        counted = ~problem.masked.get(row, np.zeros((1, problem.sizes[row]), bool))
        rows = np.maximum(counted.sum(-1, keepdims=True), 1)
        found[row] = parts - counted * parts.sum(-1, keepdims=True) / rows
    return found


def least_window(problem: Problem, length: int) -> int:
    """Rows that read the same uncertain sample have correlated scores, so many rows apart."""
    spec = problem.spec
    lag = spec.listing.reach if spec.listing else max(spec.depths.values(), default=0)
    lag *= bool(problem.kernel.roles.uncertain)
    lag *= not (problem.readings and problem.noise.noisy <= spec.outputs)
    return min(1 + int(bool(lag) * (4 * lag + length ** (1 / 3))), length // 4 + 1)


def windowed_squares(terms: np.ndarray, window: int) -> np.ndarray:
    """The variance of the sum of terms (φ, members, rows), with Bartlett's weights on the lags."""
    running = np.pad(terms, [(0, 0), (0, 0), (window, window - 1)]).cumsum(-1)
    sums = (running[..., window:] - running[..., :-window]).swapaxes(0, 1)
    return sums @ sums.mT / window
