"""How large a bias is, beside the errors of the fit that has it."""

from __future__ import annotations

import numpy as np

from xlsmodel.estimation.solvers.loop import Run
from xlsmodel.estimation.task import Task
from xlsmodel.linalg import small
from xlsmodel.problem.problem import Problem

# In standard errors. It adds 1% to the mean squared error.
NEGLIGIBLE = 0.1
# The parameters of many groups leave least squares, which is what users expect, only beyond this.
TOLERABLE = 0.5
_CHANCE = 0.01


def in_errors(task: Task, run: Run, gradient: np.ndarray, sample: Problem) -> np.ndarray:
    """The most standard errors by which this mean of a sample's J'λ moves any combination of θ."""
    objective = task.objective
    reach = (run.local.basis @ run.local.tangent)[:, : gradient.shape[1]].mT
    shift = small.norm(small.apply(reach, gradient)) * objective.rows / sample.rows
    return np.where(_is_overstated(task, run), 0.0, shift * np.sqrt(scale_of(task, run)))


def _is_overstated(task: Task, run: Run) -> np.ndarray:
    """Whether the variances are surely under half those given, so a correction would overshoot."""
    from scipy.special import chdtr

    objective = task.objective
    freedom = objective.problem.surplus - objective.plan.count
    is_given = not objective.problem.noise.levels
    usual = min((loss.mean_cost for loss in objective.problem.noise.losses.values()), default=1.0)
    return (freedom <= 0) | is_given & (chdtr(freedom, 2 * run.local.cost / usual) < _CHANCE)


def scale_of(task: Task, run: Run) -> np.ndarray:
    """The common variance, where it follows from the cost; or else one."""
    objective = task.objective
    if not objective.plan.has_scale:
        return np.ones(len(run.phi))
    return run.local.cost / np.maximum(objective.problem.surplus - objective.plan.count, 1)


def with_levels(task: Task, run: Run) -> np.ndarray:
    """φ, with that variance as an entry of its own."""
    has_scale = task.objective.plan.has_scale
    return np.column_stack([run.phi, scale_of(task, run)]) if has_scale else run.phi.copy()
