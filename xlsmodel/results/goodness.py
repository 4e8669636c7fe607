"""The cost and the likelihood, as a fit reports them."""

from __future__ import annotations

import numpy as np

from xlsmodel.estimation.criteria import likelihood
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.inner.recursion import diffuse_samples
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.solvers.loop import Run
from xlsmodel.estimation.task import Task
from xlsmodel.estimation.terms.base import total
from xlsmodel.estimation.terms.diffuse import with_diffuse_start
from xlsmodel.results.counts import counts_in_use, log_likelihood_of_counts, saturated
from xlsmodel.results.limits import cost_with_limits


def costs(task: Task, run: Run) -> np.ndarray:
    """``Fit.cost`` for each member."""
    objective, phi = task.objective, run.phi
    problem, noise = objective.problem, objective.problem.noise
    if problem.limits:
        return cost_with_limits(problem, phi) + objective.evidence_sums(phi).cost
    if objective.plan.is_robust or objective.constraints.need_cvxpy:
        return run.local.cost
    is_ordinary = noise.noisy <= problem.layout.errors.keys() and task.options.absolute_sigma
    is_ordinary &= not noise.links
    is_ordinary &= noise.level_of.keys() >= noise.error_blocks
    if is_ordinary and (len(noise.levels) > 1 or bool(task.pairing.parts)):
        errors = eliminate(problem, phi).shifts(noise.noisy)
        return np.sum([np.square(values).sum(-1) for values in errors.values()], axis=0)
    if objective.plan.is_plain:
        return run.local.cost
    cost = eliminate(problem, phi).cost + objective.evidence_sums(phi).cost
    return cost * (phi[:, -1] if noise.has_one_scale else 1)


def log_likelihood(objective: Objective, phi: np.ndarray, rows: int) -> float | None:
    """Of one member with this many independent rows; None where there is none."""
    problem = objective.problem
    spec, kernel = problem.spec, problem.kernel
    if problem.noise.counted and not objective.criterion.is_likelihood:
        inputs = problem.noise.noisy & spec.inputs & {*problem.layout.series}
        has_none = objective.constraints.need_cvxpy or objective.plan.terms or inputs
        return None if has_none else log_likelihood_of_counts(problem, phi)
    is_gaussian = not (
        objective.plan.is_robust or objective.constraints.need_cvxpy or problem.origins
    )
    has_exact_inputs = not spec.doubt and kernel.roles.uncertain <= spec.outputs
    if not (is_gaussian and has_exact_inputs) or kernel.cornered:
        return None
    criterion = objective.criterion
    if not criterion.is_likelihood:
        criterion, problem = likelihood(problem), with_diffuse_start(problem)
    inner = eliminate(problem, phi)
    cost = inner.cost[0]
    noise = problem.noise
    is_scalable = noise.level_of.keys() >= {*noise.blocks} and not objective.criterion.is_likelihood
    if objective.plan.has_scale or is_scalable:  # at the scale that makes the likelihood greatest
        cost = rows * (1 + np.log(cost / rows))
    determinants = total(criterion.terms, inner)[0, 0]
    if np.isnan(determinants):
        return None
    counts = counts_in_use(problem)
    normal = rows + diffuse_samples(problem) - counts.size
    return float(saturated(counts) - (cost + determinants + normal * np.log(2 * np.pi)) / 2)
