"""Satterthwaite's degrees of freedom, for errors that rest on one of several noise levels.

Such a level is known from its own equation's rows, or its own labels, however many the fit has.
"""

from __future__ import annotations

import numpy as np

from xlsmodel.linalg import small
from xlsmodel.results.uncertainty import Uncertainty

# The step of a difference, in standard errors of a variance.
_STEP = 1e-3
# With so many degrees of freedom, Student's 95% interval is the normal one to a quarter percent.
_AMPLE = 500


def has_group_levels(fits: Uncertainty) -> bool:
    objective = fits.task.objective
    problem = objective.problem
    return bool(objective.plan.levels and problem.layout.by_label.keys() & problem.noise.level_of)


def has_rough_levels(fits: Uncertainty) -> np.ndarray:
    """Marks the members that need it: with random effects, or regressions with several levels."""
    objective = fits.task.objective
    plan, problem = objective.plan, objective.problem
    variances = plan.levels - len(problem.noise.links)
    is_regression = not (problem.kernel.coupled or objective.criterion.terms or plan.is_robust)
    if not (plan.count and is_regression and variances > 1) or has_group_levels(fits):
        return np.full(len(fits.run.phi), plan.count > 0 and has_group_levels(fits))
    dof = 2 * np.square(fits.variances / fits.variance_errors)
    return np.asarray((dof[:, :variances] < _AMPLE).any(-1))


def own_heights(
    fits: Uncertainty, heights: np.ndarray, slopes: np.ndarray | None = None
) -> np.ndarray:
    """For each member and free parameter, Student's quantile in place of that of the fit's dof.

    Or else for each quantity, from its ``slopes`` along the basis: (members, quantities, θ).
    """
    from scipy.special import stdtr, stdtrit

    objective, phi = fits.task.objective.smoothed, fits.run.phi
    count = objective.plan.count
    along = fits.run.local.basis[:, :count, :count] if slopes is None else slopes

    def variances(point: np.ndarray) -> np.ndarray:
        """(J'PJ)⁻¹ on its diagonal."""
        metric = objective.evaluator.at(point, ())(fits.run.local.basis).metric[:, :count, :count]
        return np.vecdot(along @ small.inverse(metric), along)

    steps = _STEP * np.nan_to_num(fits.errors[:, count:])
    here, changes = variances(phi), np.zeros((*along.shape[:2], steps.shape[1]))
    for level, unit in enumerate(np.eye(phi.shape[1])[count:]):
        step = steps[:, level, None]
        changes[..., level] = np.nan_to_num((variances(phi + step * unit) - here) / step)
    changes *= np.nan_to_num(fits.variance_errors / fits.errors[:, count:])[:, None]  # as REML has
    spread = np.vecdot(changes @ fits.sandwich[:, count:, count:], changes)
    dof = fits.dof[:, None]
    own = np.fmin(2 * here**2 / spread, dof).clip(1)
    return np.asarray(-stdtrit(own, stdtr(dof, -heights[:, None])))
