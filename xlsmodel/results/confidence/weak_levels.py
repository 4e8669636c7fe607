"""Which standard errors cannot be trusted, because a noise level is at or near zero.

The estimate of such a level is far from normal, and so is that of any parameter that moves with it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xlsmodel.estimation.starts.race import is_sound
from xlsmodel.results.confidence.weak_data import weakly_informed
from xlsmodel.results.uncertainty import Uncertainty

# A variance is weak within so many of its standard errors of zero.
_NEAR = 3.0
# A standard error that knowing the weak levels would change by less than this share is safe.
_SLIGHT = 0.05


class Swayed(NamedTuple):
    """For each member, the free parameters whose errors depend on a weak level.

    ``errors`` are the standard errors with no level held at zero, where that makes them larger.
    """

    marks: np.ndarray
    errors: np.ndarray


def weak_levels(fits: Uncertainty) -> np.ndarray:
    """Marks the entries of φ that are variances at or near zero, in the fits that converged.

    A fit without any may still have parameters that the data inform only weakly.
    """
    plan, weak = fits.task.objective.plan, np.zeros(fits.run.phi.shape, bool)
    if not plan.levels:
        return weakly_informed(fits)
    if plan.count:
        is_clear = fits.variances > _NEAR * fits.variance_errors
        weak[:, plan.count :] = ~is_clear & is_sound(fits.run)[:, None]
        weak[:, plan.size - len(fits.task.problem.noise.links) :] = False
    return weak


def swayed(fits: Uncertainty) -> Swayed:
    count, weak = fits.task.objective.plan.count, weak_levels(fits)
    marks, errors = np.zeros((len(weak), count), bool), fits.errors[:, :count].copy()
    if not fits.task.objective.plan.levels:
        return Swayed(weak, errors)
    if len(members := np.flatnonzero(weak.any(-1))):
        fits, weak = fits.take(members), weak[members]
        region = fits.task.objective.region
        known = fits.within(region.holding(weak, fits.run.phi)).errors[:, :count]
        unknown = fits.within(region.releasing(weak)).errors
        # A criterion that does not curve upwards in a level says nothing of how far it may lie.
        is_flat = (weak & ~(unknown > 0)).any(-1, keepdims=True)
        is_moved = np.abs(unknown[:, :count] - known) > _SLIGHT * known
        marks[members] = (is_flat | is_moved) & (known > 0)
        errors[members] = np.fmax(errors[members], unknown[:, :count])
    return Swayed(marks, errors)
