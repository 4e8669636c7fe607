"""Which standard errors cannot be trusted, because they rest on few counts or a faint signal."""

from __future__ import annotations

import numpy as np

from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.starts.race import is_sound
from xlsmodel.estimation.whitening import rotated
from xlsmodel.linalg import small
from xlsmodel.results.uncertainty import Uncertainty

# That of a single count whose mean is 25.
_MOST_SKEWNESS = 0.2
# So many standard errors from the estimate, a standard error may differ by this factor.
_REACH, _MOST_CHANGE = 2.0, 1.5


def weakly_informed(fits: Uncertainty) -> np.ndarray:
    """Marks the free parameters that have either weakness, in the fits that converged."""
    problem, plan = fits.task.objective.problem, fits.task.objective.plan
    marks = np.zeros((len(fits.run.phi), plan.count), bool)
    if plan.count and plan.is_plain and not fits.task.objective.needs_cvxpy:
        if problem.noise.counted:
            marks |= _skewed(fits)
        is_recursion = problem.spec.is_lagged and problem.kernel.coupled & problem.spec.outputs
        if is_recursion and len(problem.exact_equations) == len(problem.equations):
            marks |= _unsteady(fits)
    return np.asarray(marks & is_sound(fits.run)[:, None])


def _unsteady(fits: Uncertainty) -> np.ndarray:
    """Marks those whose standard errors would differ much at the ends of the intervals.

    What the readings say of an exact recursion depends steeply on its poles. Where those are in
    doubt, chance favours the ones that seem best determined.
    """
    objective, run = fits.task.objective, fits.run
    basis, tangent = fits.steps
    errors, covariance = small.norm(run.local.basis), basis @ tangent @ basis.mT
    steps = _REACH * np.sqrt(fits.scale)[:, None, None] * covariance / errors[:, :, None]
    marks = np.zeros(errors.shape, bool)
    for step in np.concatenate([steps, -steps], 1).swapaxes(0, 1):
        there = objective(objective.nearest(run.phi + step), basis=run.local.basis)
        marks |= np.abs(np.log(small.norm(there.basis) / errors)) > np.log(_MOST_CHANGE)
    return marks


def _skewed(fits: Uncertainty) -> np.ndarray:
    """Marks those whose estimates, as weighted sums of the counts, are far from normal."""
    problem, (basis, tangent) = fits.task.objective.problem, fits.steps
    inner = eliminate(problem, fits.run.phi)
    columns = rotated(inner.jacobian(), basis @ tangent @ basis.mT)
    influences = inner.system.solve(columns).steps_in(problem.noise.blocks)
    second = sum(np.square(each).sum(-1) for each in influences.values())
    third = sum(
        (influences[name] ** 3 / np.where(sigmas > 0, sigmas, np.inf)).sum(-1)
        for name, sigmas in problem.noise.root.diagonal_of(problem.noise.counted).items()
    )
    return np.transpose(np.abs(third) > _MOST_SKEWNESS * np.power(second, 1.5))
