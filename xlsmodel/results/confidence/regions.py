"""The joint confidence region of two parameters."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.optimize.elementwise import find_root

from xlsmodel.estimation import batch
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.solvers.loop import Run, estimate
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.linalg import small
from xlsmodel.results.confidence.profiles import levels_follow, why_no_profile
from xlsmodel.results.derived import degrees
from xlsmodel.results.estimates import Estimates

_ANGLES = np.linspace(0, 2 * np.pi, 81)
# Where an edge is looked for, in multiples of its distance on an ellipse. One that is farther still
# is cut off there.
_TRIALS = (1.3, 3.0, 10.0)
_TOLERANCE = 1e-5
# A fall in χ² by this much is no rounding error.
_BETTER = 0.01
# A fit that stops early still bounds the rise from above, and a picture must not take long.
_REFIT = Newton(30)
# A region takes some 500 fits. These are the most rows for which that takes a second or two, if the
# rows are independent, and if they are coupled but linear in their true values.
_MOST_ROWS, _MOST_COUPLED_ROWS = 1000, 250


def radius(fit: Estimates, level: float) -> float:
    """The root of the rise in χ² that bounds the region, by F if a level was estimated."""
    from scipy.special import chdtri, fdtri

    dof = degrees(fit)
    return float(np.sqrt(chdtri(2, 1 - level) if dof is None else 2 * fdtri(2, dof, level)))


def ellipse(fit: Estimates, pair: list[int], reach: float) -> np.ndarray:
    """The edge (2, points) that the covariance implies."""
    root = np.linalg.qr(fit.uncertainty.root[pair].T).R.T
    return fit.run.phi[0, pair, None] + reach * root @ [np.cos(_ANGLES), np.sin(_ANGLES)]


def profiled_objective(fit: Estimates) -> Objective | None:
    """What rises as χ² about the estimate, if anything does and is quick to follow."""
    objective = fit.task.objective
    coupled = _MOST_COUPLED_ROWS * objective.problem.kernel.linear_in_data
    is_quick = objective.rows <= (_MOST_ROWS if objective.plan.rows else coupled)
    if why_no_profile(objective) or objective.plan.is_robust or not is_quick:
        return None
    objective = objective if levels_follow(objective) else objective.frozen(fit.run.phi)
    return objective if objective.plan.has_value and fit.converged else None


def edge(fit: Estimates, objective: Objective, pair: list[int], reach: float) -> np.ndarray | None:
    """Points (2, points) at which the profile has risen by ``reach`` squared, all the way round.

    The region is cut into slices along the first parameter, so that they follow a bent valley.
    It is None if one of them holds a better minimum than the estimate.
    """
    best = _refit(objective, [], fit.run.phi[:, : objective.plan.size])
    top = best.local.value[0] + reach**2 * fit.uncertainty.scale[0]
    tips = _climb(objective, pair[:1], batch.take(best, np.zeros(2, int)), np.array([1, -1]), top)
    # Each slice starts between the estimate and the tip on its side.
    offsets = tips[:, pair[0]] - best.phi[0, pair[0]]
    moves = offsets.mean() + np.cos(_ANGLES) * np.ptp(offsets) / 2
    side = (moves < 0).astype(int)
    starts = best.phi + np.nan_to_num(moves / offsets[side])[:, None] * (tips[side] - best.phi)
    slices = _refit(objective, pair[:1], starts)
    if (slices.local.value < best.local.value - _BETTER * fit.uncertainty.scale).any():
        return None
    return _climb(objective, pair, slices, np.where(np.pi > _ANGLES, 1, -1), top)[:, pair].T


def _refit(objective: Objective, held: list[int], start: np.ndarray) -> Run:
    objective, start = objective.take(np.zeros(len(start), int)), objective.region.nearest(start)
    mask = np.broadcast_to(np.isin(np.arange(start.shape[1]), held), start.shape)
    return estimate(replace(objective, region=objective.region.holding(mask, start)), _REFIT, start)


def _climb(
    objective: Objective, held: list[int], run: Run, sides: np.ndarray, top: float
) -> np.ndarray:
    """φ where the objective reaches ``top``, as the last of the held entries moves to one side."""
    count, room = objective.plan.count, np.maximum(top - run.local.value, 0)
    basis = np.nan_to_num(run.local.basis[:, :count, :count])
    turn, triangle = np.linalg.qr(basis[:, held].mT)
    lengths = sides * np.sign(triangle[:, -1, -1]) * np.sqrt(room)
    steps = np.pad(
        small.apply(basis, turn[..., -1]) * lengths[:, None],
        [(0, 0), (0, run.phi.shape[1] - count)],
    )

    def moved(shares: np.ndarray, members: np.ndarray) -> Run:
        return _refit(objective, held, run.phi[members] + shares[:, None] * steps[members])

    def excess(shares: np.ndarray, members: np.ndarray) -> np.ndarray:
        """The root of the rise is nearly linear. A point with no value lies outside."""
        rise = moved(shares, members).local.value - run.local.value[members]
        return np.fmin(np.sqrt(np.maximum(rise, 0) / room[members]), 1e3) - 1

    inside, (low, shares) = np.flatnonzero(room > 0), np.zeros((2, len(sides)))
    for trial in _TRIALS:
        if len(inside):
            low[inside], shares[inside] = shares[inside], trial
            inside = inside[excess(shares[inside], inside) < 0]
    if len(members := np.setdiff1d(np.flatnonzero(room > 0), inside)):
        bracket, tolerances = (low[members], shares[members]), {"fatol": _TOLERANCE}
        found = find_root(excess, bracket, args=(members,), tolerances=tolerances, maxiter=8)
        shares[members] = np.nan_to_num(found.x)
    return moved(shares, np.arange(len(sides))).phi
