"""Satterthwaite's degrees of freedom, for errors that rest on the level of a group's noise.

That level is known from as many draws as there are labels, however many rows each has.
"""

from __future__ import annotations

import numpy as np

from xlsmodel.linalg import small
from xlsmodel.results.uncertainty import Uncertainty

# The step of a difference, in standard errors of a variance.
_STEP = 1e-3


def has_group_levels(fits: Uncertainty) -> bool:
    objective = fits.task.objective
    problem = objective.problem
    return bool(objective.plan.levels and problem.layout.by_label.keys() & problem.noise.level_of)


def own_heights(fits: Uncertainty, heights: np.ndarray) -> np.ndarray:
    """For each member and free parameter, Student's quantile in place of that of the fit's dof."""
    from scipy.special import stdtr, stdtrit

    objective, phi = fits.task.objective.smoothed, fits.run.phi
    count = objective.plan.count

    def variances(point: np.ndarray) -> np.ndarray:
        """(J'PJ)⁻¹ on its diagonal."""
        metric = objective.evaluator.at(point, ())(fits.run.local.basis).metric[:, :count, :count]
        basis = fits.run.local.basis[:, :count, :count]
        return np.vecdot(basis @ small.inverse(metric), basis)

    steps = _STEP * np.nan_to_num(fits.errors[:, count:])
    here, slopes = variances(phi), np.zeros((len(phi), count, steps.shape[1]))
    for level, unit in enumerate(np.eye(phi.shape[1])[count:]):
        step = steps[:, level, None]
        slopes[..., level] = np.nan_to_num((variances(phi + step * unit) - here) / step)
    slopes *= np.nan_to_num(fits.variance_errors / fits.errors[:, count:])[:, None]  # as REML has
    spread = np.vecdot(slopes @ fits.sandwich[:, count:, count:], slopes)
    dof = fits.dof[:, None]
    own = np.fmin(2 * here**2 / spread, dof).clip(1)
    return np.asarray(-stdtrit(own, stdtr(dof, -heights[:, None])))
