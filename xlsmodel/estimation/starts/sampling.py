"""A long problem is solved on a part of its rows first, and finished from there."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

import numpy as np

from xlsmodel.estimation.inner.sums import Warm
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.solvers.domain import descend
from xlsmodel.estimation.solvers.loop import Run, Solver, estimate, preceded
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.solvers.step import newton_step
from xlsmodel.estimation.starts.race import ROUNDINGS
from xlsmodel.linalg import small
from xlsmodel.problem.problem import Problem

# A sample has so many rows, and so many more for each parameter and each lag.
_LEAST_ROWS, _ROWS_EACH = 1000, 30
# It pays on a problem so many times as long: more if that has one start and cheap steps.
_SHORTEST, _SHORTEST_DIRECT = 4, 12
# It keeps at least one row in so many of a static problem, and of a lagged one.
_WIDEST_STRIDE, _LEAST_SHARE = 24, 16
# Steps by the sample's curvature: how many, and the share of the gap that each may leave.
_MOST_STEPS, _CONTRACTION = 6, 0.25
# Newton's last step in the true values squares their error; a robust loss has no such step.
_ROUGH, _ROUGH_ROBUST = 3e-2, 1e-5
_EASED = Newton(tol=1e-4)

Method = TypeVar("Method", bound=Solver)


def eased(solver: Method) -> Method | Newton:
    """On a long problem the default ends a step sooner.

    Its last step squares the error that is left. Only the curvature then comes from a point nearby,
    and is off by far less than its own scatter.
    """
    return _EASED if solver == Newton() else solver


def sample_of(objective: Objective) -> Problem | None:
    """The part to solve first: scattered rows of a static problem, the first of a lagged one."""
    problem, spec = objective.problem, objective.problem.spec
    if problem.length < _SHORTEST * _LEAST_ROWS or not problem.is_sequential:
        return None
    least = _LEAST_ROWS + _ROWS_EACH * (objective.plan.count + max(spec.depths.values()))
    is_direct = objective.plan.is_direct and not (spec.is_lagged and problem.exact_equations)
    if problem.length < least * (_SHORTEST_DIRECT if is_direct else _SHORTEST):
        return None
    if spec.is_lagged:
        return problem.window(0, max(problem.length // _LEAST_SHARE, least))
    return problem.scattered(max(problem.length // _WIDEST_STRIDE, least))


def is_typical(objective: Objective, run: Run, sample: Problem, coarse: Run) -> np.ndarray:
    """Whether the whole fits as well as the sample did, but for five standard deviations of χ²."""
    expected = coarse.local.cost * objective.rows / sample.rows
    margin = 1 + 5 * np.sqrt(2 / sample.rows)
    return run.local.cost <= margin * expected + ROUNDINGS * run.local.rounding_floor


def may_mislead(objective: Objective, coarse: Run) -> bool:
    """Whether the sample has put a level at zero, where equations under a loss can then hold it."""
    return objective.plan.is_robust and bool((coarse.phi[:, objective.plan.count :] == 0).any())


def from_sample(objective: Objective, solver: Newton, sample: Problem, coarse: Run) -> Run:
    """Close in with gradients alone and the sample's curvature, and let Newton's method finish.

    Where that curvature is no guide, its steps are dropped.
    """
    phi, local, share = coarse.phi, coarse.local, sample.rows / objective.problem.rows
    on_sample, best, before = objective.on(sample), phi, np.full(len(phi), 0.1)
    values: list[np.ndarray] = []
    warm: Warm = ()
    solver = eased(solver)
    rough = _ROUGH_ROBUST if objective.plan.is_robust else _ROUGH
    for _ in range(min(_MOST_STEPS, solver.max_iter)):
        value, slope, warm = objective.gradient(phi, warm, rough)
        gradient = small.apply((local.basis @ local.tangent).mT, share * slope)
        newton = newton_step(on_sample, phi, local._replace(gradient=gradient))
        if not (newton.gap < _CONTRACTION * before).all():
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
    run = descend(replace(objective, warm=warm), solver, phi)
    return preceded(run, np.reshape(values, (-1, len(phi))).T)
