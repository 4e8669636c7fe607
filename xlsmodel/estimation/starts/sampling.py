"""A long problem is solved on a part of its rows first, and finished from there."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.estimation.inner.sums import Warm
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.solvers.domain import descend
from xlsmodel.estimation.solvers.loop import Run, estimate, preceded
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.solvers.step import newton_step
from xlsmodel.linalg import small
from xlsmodel.problem.problem import Problem


def sample_of(objective: Objective) -> Problem | None:
    """The part to solve first: spread over a static problem, the beginning of a lagged one."""
    problem, spec = objective.problem, objective.problem.spec
    if problem.length < 4000 or not problem.is_sequential:
        return None
    least = 1000 + 30 * (objective.count + max(spec.depths.values()))
    is_direct = objective.is_plain and problem.kernel.is_pseudo_linear and not problem.noise.losses
    # With a single start and cheap steps, a sample saves less than it costs until it is longer.
    has_one_start = not (spec.latent or (spec.is_lagged and problem.exact_equations))
    if problem.length < least * (12 if is_direct and has_one_start else 4):
        return None
    if spec.is_lagged:
        return problem.window(0, max(problem.length // 16, least))
    return problem.window(0, problem.length, min(problem.length // least, 24) | 1)


def is_typical(objective: Objective, solution: Run, sample: Problem, coarse: Run) -> np.ndarray:
    """Whether the whole fits as well as the sample did, but for five standard deviations of χ²."""
    expected = coarse.local.cost * objective.rows / sample.rows
    margin = 1 + 5 * np.sqrt(2 / sample.rows)
    return solution.local.cost <= margin * expected + 1e3 * solution.local.rounding_floor


def from_sample(objective: Objective, solver: Newton, sample: Problem, coarse: Run) -> Run:
    """Close in with gradients alone and the sample's curvature, and let Newton's method finish.

    Where that curvature is no guide, its steps are dropped.
    """
    phi, local, share = coarse.phi, coarse.local, sample.rows / objective.problem.rows
    best, before = phi, np.full(len(phi), 0.1)
    values: list[np.ndarray] = []
    warm: Warm = ()
    # Newton's last step in the true values squares their error; a robust loss has no such step.
    rough = 1e-5 if objective.problem.noise.losses else 3e-2
    for _ in range(min(6, solver.max_iter)):
        value, slope, warm = objective.gradient(phi, warm, rough)
        gradient = small.apply((local.basis @ local.tangent).mT, share * slope)
        newton = newton_step(objective.on(sample), phi, local._replace(gradient=gradient))
        if not (newton.gap < 0.25 * before).all():
            phi, warm, values = best, (), values[:-1]
            break
        best, phi = phi, objective.region.nearest(phi + small.apply(local.basis, newton.step))
        values.append(value)
        if (newton.gap**2 <= solver.tol**2 * before).all():
            break
        before = newton.gap
    if not values and sample.spec.is_lagged and share < 0.1:
        # What a record says of an undamped wave grows as its length cubed: take a shorter stride.
        longer = objective.on(objective.problem.window(0, objective.problem.length // 4))
        phi = estimate(longer, replace(solver, tol=max(solver.tol, 1e-2)), phi).phi
    solution = descend(replace(objective, warm=warm), solver, phi)
    return preceded(solution, np.reshape(values, (-1, len(phi))).T)
