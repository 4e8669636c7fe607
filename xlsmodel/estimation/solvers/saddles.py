"""Stationary points that are no minima, and the way down from them.

A point of symmetry, such as a moving average's unit root or two equal rates, has no slope. So a
bound or constraint that lies there passes every first-order test, and a Jacobian may lose a column.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from xlsmodel.estimation import batch
from xlsmodel.estimation.objective import LEAST_SEEN, LocalModel, Objective
from xlsmodel.estimation.solvers.loop import Run, Solver, Status, estimate, preceded
from xlsmodel.estimation.solvers.step import resting
from xlsmodel.linalg import small

# Curvature above this, where that of least squares is one, may be rounding error.
_CONCAVE = -1e-6
# Steps along a concave direction, in standard errors.
_SHORT = np.array([1.0, 0.2, 0.04])
# An unseen direction has no scale. What lies lower along it does so over several powers of ten.
_ANY = 100.0 ** np.arange(6, -7, -1)
# A point is lower by more than this share of the cost, and so many rounding floors.
_GAIN, _ROUNDINGS = 1e-7, 1e3


def past_saddles(objective: Objective, solver: Solver, run: Run) -> Run:
    """The run, continued for each member that has come to rest where there is a way down."""
    if not small.some(suspect := _is_suspect(objective, run.phi, run.local)):
        return run
    is_at_rest = np.isin(run.status, (Status.CONVERGED, Status.STALLED))
    for member in np.flatnonzero(suspect & is_at_rest)[:, None]:
        found = _continued(objective.take(member), solver, batch.take(run, member))
        run = batch.updated(run, member, np.ones(1, bool), found)
    return run


def _continued(objective: Objective, solver: Solver, run: Run) -> Run:
    for _ in range(objective.plan.size):
        lower = way_down(objective, run.phi, run.local, lambda phi: objective(phi).value[0])
        if lower is None:
            break
        run = preceded(estimate(objective, solver, lower), run.history)._replace(start=run.start)
        if not (run.status == Status.CONVERGED) & _is_suspect(objective, run.phi, run.local):
            break
    return run


def _is_suspect(objective: Objective, phi: np.ndarray, local: LocalModel) -> np.ndarray:
    """Where a bound has kept Newton's method from testing the curvature."""
    if objective.region.bounds is None or not objective.plan.has_value:
        return small.zeros(len(phi), bool)
    box = objective.region.bounds
    is_held = (resting(objective.region, phi) & (box[:, 0] < box[:, 1])).any(-1)
    if not small.some(is_held):
        return np.asarray(is_held)
    is_concave = np.linalg.eigvalsh(small.tamed(_curvature(local)))[:, 0] < _CONCAVE
    return np.asarray(is_held & (is_concave | _is_blind(objective, local)))


def way_down(
    objective: Objective,
    phi: np.ndarray,
    local: LocalModel,
    value: Callable[[np.ndarray], float],
    normals: np.ndarray | None = None,
) -> np.ndarray | None:
    """For one member, a φ nearby at which ``value`` is lower, if there is one.

    ``normals`` are the directions of φ that constraints bar, beside the bounds.
    """
    walls = np.eye(phi.shape[1])[resting(objective.region, phi)[0]]
    normals = walls if normals is None else np.vstack([walls, normals])
    moves = [*_concave_moves(objective, local, normals), *_unseen_moves(objective, local)]
    if not (moves and objective.plan.has_value):
        return None
    points = objective.region.nearest(phi + np.array(moves))[:, None]
    values = np.fmin([value(point) for point in points], np.inf)
    margin = _GAIN * local.cost[0] + _ROUNDINGS * local.rounding_floor[0]
    return points[values.argmin()] if values.min() < value(phi) - margin else None


def _concave_moves(
    objective: Objective, local: LocalModel, normals: np.ndarray
) -> Iterator[np.ndarray]:
    """Those that the quadratic model says lead down, with each constraint let go, or all."""
    basis, curvature = local.basis[0], _curvature(local)
    error = np.sqrt(local.cost[0] / objective.rows) if objective.plan.is_plain else 1.0
    for kept in (*~np.eye(len(normals), dtype=bool), np.zeros(len(normals), bool)):
        barred = (normals * kept[:, None]) @ basis @ local.tangent
        tangent = local.tangent @ small.projector(barred) if kept.any() else local.tangent
        strengths, directions = np.linalg.eigh(small.tamed(small.confined(curvature, tangent))[0])
        if strengths[0] < _CONCAVE:
            slope = local.gradient[0] @ directions[:, 0]
            for length in error * np.r_[_SHORT, -_SHORT]:
                if length * (2 * slope + strengths[0] * length) < 0:
                    yield length * basis @ directions[:, 0]


def _unseen_moves(objective: Objective, local: LocalModel) -> Iterator[np.ndarray]:
    if not _is_blind(objective, local)[0]:
        return
    count = objective.plan.count
    strengths, directions = np.linalg.eigh(small.tamed(local.metric[:, :count, :count])[0])
    for move in (local.basis[0, :, :count] @ directions[:, strengths < LEAST_SEEN]).T:
        unit = move * np.sqrt(local.cost[0]) / np.linalg.norm(move * local.norms[0])
        yield from np.r_[_ANY, -_ANY][:, None] * unit


def _is_blind(objective: Objective, local: LocalModel) -> np.ndarray:
    """What a linear model cannot see is flat, and a normalised one never sees its scale."""
    if objective.problem.kernel.linear_in_parameters or objective.region.sphere:
        return small.zeros(len(local.value), bool)
    return local.is_blind(objective.plan.count)


def _curvature(local: LocalModel) -> np.ndarray:
    whole = local.curvature if local.second_order is None else local.curvature + local.second_order
    return (whole + whole.mT) / 2
