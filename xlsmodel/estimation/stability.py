"""A stationary start has no likelihood where the recursion is unstable, so no run begins there."""

from __future__ import annotations

import numpy as np

from xlsmodel.estimation.objective import Objective
from xlsmodel.linalg import small
from xlsmodel.problem.stationary import steady_state

_MOST_STEPS = 30
# The step of a difference, in the coordinates of the basis, as a share of the residuals.
_STEP = 1e-5


def stabilised(objective: Objective, phi: np.ndarray) -> np.ndarray:
    """φ, with each unstable member moved just inside the unit circle, at the least rise in cost."""
    if not (objective.problem.is_stationary and objective.criterion.is_likelihood):
        return phi
    is_stable = steady_state(objective.problem, phi).is_stable.all(-1)
    if not len(members := np.flatnonzero(~is_stable)):
        return phi
    phi = phi.copy()
    phi[members] = _inside(objective.take(members), phi[members])
    return phi


def _inside(objective: Objective, phi: np.ndarray) -> np.ndarray:
    """Newton's method on how far the poles lie outside, in the metric of the cost."""
    problem, count, region = objective.problem, objective.plan.count, objective.region
    # A record cannot tell a pole that is nearer the circle than this from one on it.
    margin = 1 / (2 + max(problem.layout.samples))

    def excess(point: np.ndarray, margin: float) -> np.ndarray:
        """Over all poles, since the largest alone has a kink where two of them meet."""
        sizes = np.abs(steady_state(problem, point).poles) / (1 - margin)
        return np.asarray(np.log(np.maximum(sizes, 1.0)).sum((1, 2)))[:, None]

    local, (lower, upper) = objective(phi), region.box(phi.shape[1]).transpose(1, 0, 2)
    is_held = (lower == upper) | (np.arange(phi.shape[1]) >= count) + np.zeros(phi.shape, bool)
    step = _STEP * np.sqrt(local.cost)[:, None]
    for _ in range(_MOST_STEPS):
        if not (is_outside := excess(phi, margin / 2) > 0).any():
            break
        basis = local.basis @ small.projector(local.basis * is_held[:, :, None])
        here = excess(phi, margin)
        moved = [excess(phi + step * column, margin) for column in basis.transpose(2, 0, 1)]
        slope = (np.hstack(moved) - here) / step
        change = -small.apply(basis, slope) * here / np.vecdot(slope, slope)[:, None]
        aim = np.where(is_outside & np.isfinite(change) & ~is_held, phi + change, phi)
        phi = region.nearest(aim)
        is_held |= (aim < lower) | (aim > upper)
    return phi
