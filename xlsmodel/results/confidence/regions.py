"""The joint confidence region of two parameters."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.solvers.domain import descend
from xlsmodel.estimation.solvers.loop import Status
from xlsmodel.results.confidence.profiles import REFIT, levels_follow, why_no_profile
from xlsmodel.results.derived import degrees
from xlsmodel.results.estimates import Estimates

_ANGLES = np.linspace(0, 2 * np.pi, 73)
# The rings of the grid, in units of the largest region's radius. Most walks end at the sixth.
_RINGS = np.r_[np.linspace(0, 1.2, 7), 1.2 * 1.25 ** np.arange(1, 11)]
# A region takes some 500 fits. With more rows than these, it is seldom other than an ellipse.
_MOST_ROWS = 1000


def radius(fit: Estimates, level: float) -> float:
    """The root of the rise in χ² that bounds the region, by F if a level was estimated."""
    from scipy.special import chdtri, fdtri

    dof = degrees(fit)
    return float(np.sqrt(chdtri(2, 1 - level) if dof is None else 2 * fdtri(2, dof, level)))


def unit_ring(fit: Estimates, pair: list[int]) -> np.ndarray:
    """Steps (angles, θ) of one standard error in these two entries, with the others following."""
    root = fit.uncertainty.root
    return np.c_[np.cos(_ANGLES), np.sin(_ANGLES)] @ (root @ np.linalg.qr(root[pair].T).Q).T


def profiled_objective(fit: Estimates) -> Objective | None:
    """What rises as χ² about the estimate, if anything does and is quick to follow."""
    objective = fit.task.objective
    if why_no_profile(objective) or objective.plan.is_robust or objective.rows > _MOST_ROWS:
        return None
    objective = objective if levels_follow(objective) else objective.frozen(fit.run.phi)
    return objective if objective.plan.has_value and fit.converged else None


def surface(
    fit: Estimates, objective: Objective, pair: list[int], reach: float
) -> tuple[np.ndarray, np.ndarray]:
    """Points (rings, angles, 2) about the estimate, and the root of the profile's rise there.

    The rings go on until one lies wholly beyond ``reach``. The root is nearly linear along a ray,
    so that few are needed. It is NaN where a fit failed.
    """
    centre, count = fit.run.phi[:, : objective.plan.size], len(_ANGLES)
    steps = reach * np.pad(unit_ring(fit, pair), [(0, 0), (0, objective.plan.levels)])
    held = np.isin(np.arange(centre.shape[1]), pair) & np.ones((count, 1), bool)
    batch, least = objective.take(np.zeros(count, int)), descend(objective, REFIT, centre).local
    phi, last = centre.repeat(count, 0), 0.0
    points, roots = [phi[:, pair]], [np.zeros(count)]
    for ring in _RINGS[1:]:
        start = np.where(held, centre + ring * steps, phi + (ring - last) * steps)
        start = objective.region.nearest(start)
        run = descend(replace(batch, region=batch.region.holding(held, start)), REFIT, start)
        rise = np.maximum(run.local.value - least.value, 0) / fit.uncertainty.scale
        # A fit that stopped early still bounds the rise from above.
        is_sound = (run.status == Status.CONVERGED) | (rise < reach**2)
        points.append(start[:, pair])
        roots.append(np.where(is_sound, np.sqrt(rise), np.nan))
        phi, last = np.where(is_sound[:, None], run.phi, start), ring
        if not (roots[-1] <= reach).any():
            break
    return np.array(points), np.array(roots)
