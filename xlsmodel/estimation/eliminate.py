"""The best true values for given parameters."""

from __future__ import annotations

import numpy as np

from xlsmodel.estimation.frame import Frame
from xlsmodel.estimation.point import Point
from xlsmodel.estimation.settle import TOLERANCE, SettledPoint
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.problem import Problem

# Where a curve turns by more than this angle within reach of a sample, a second branch is sought
# from this share of the reach.
_RIVALS = ((0.5, 0.8), (4.0, 0.35))
_RIVAL_PASSES = 12


def eliminate(
    problem: Problem, phi: np.ndarray, warm: Vector | None = None, tolerance: float = TOLERANCE
) -> Point:
    """Minimise the cost over the true values. ``warm`` is ``Point.warm`` from a nearby φ."""
    if problem.kernel.linear_in_data and not problem.noise.losses:
        return Point(Frame(problem, phi))
    point = SettledPoint(problem, phi, warm or {}, tolerance)
    if problem.is_separable and point.frame.bends:
        return _on_nearest_branches(point, tolerance)
    return point


def _on_nearest_branches(point: SettledPoint, tolerance: float) -> SettledPoint:
    """Where a curve bends within reach of a sample, look on both sides for a nearer part of it."""
    problem, frame, costs = point.problem, point.frame, point.sample_costs.copy()
    # Nothing beyond the distance already found can be nearer.
    reach, best = np.sqrt(np.where(np.isfinite(costs), costs, 4.0)), point.warm
    bending = frame.bending(
        {row: v**-0.5 * np.ones_like(reach) for row, v in frame.row_variances().items()}
    )
    is_forked, has_moved = np.zeros(len(costs), bool), False
    # No curvature gives warning of a corner.
    rivals = ((-1.0, 1.0), *_RIVALS) if problem.kernel.cornered else _RIVALS
    for block, bend in bending.diagonal_of(problem.noise.blocks).items():
        # A sample may rest on a straight part, so the sharpest bend that any meets stands for all.
        turn = reach * np.fmax.reduce(np.abs(bend), axis=-1, keepdims=True)
        for least, share in rivals:
            sharp = np.flatnonzero((turn > least).any(0))
            if not len(sharp):
                break
            sharp = np.r_[sharp, sharp[:1]]  # a single sample would pass for a scalar
            near, far = problem.picked(sharp), reach[:, sharp]
            for side in (-share, share):
                rival = SettledPoint(near, frame.phi, {block: side * far}, 1e-4, _RIVAL_PASSES)
                is_apart = np.abs(rival.warm[block] - best[block][:, sharp]) > 0.01 * (1 + far)
                gain = np.where(is_apart, costs[:, sharp] - rival.sample_costs, -np.inf)
                is_forked |= (gain > -4).any(-1)
                if (gain > 0).any():
                    best, has_moved = {key: own.copy() for key, own in best.items()}, True
                    for own, new in [
                        (costs, rival.sample_costs),
                        *((best[k], rival.warm[k]) for k in best),
                    ]:
                        own[:, sharp] = np.where(gain > 0, new, own[:, sharp])
    if has_moved:
        point = SettledPoint(problem, frame.phi, best, tolerance)
    point.is_forked = is_forked
    return point
