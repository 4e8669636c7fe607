"""The best true values for given parameters."""

from __future__ import annotations

from functools import partial

import numpy as np

from xlsmodel.blocks import Key
from xlsmodel.estimation import batch
from xlsmodel.estimation.inner.iteration import TOLERANCE, IteratedSolution
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.nearest import CLOSE_RIVAL, RIVALS, SAME_BRANCH
from xlsmodel.estimation.inner.solution import InnerSolution, WarmStart
from xlsmodel.linalg.vectors import combine
from xlsmodel.problem.problem import Problem

# A rival need only show which branch is nearer.
_RIVAL_TOLERANCE, _RIVAL_PASSES = 1e-4, 12
# A guide need only come near the equations.
_GUIDE_PASSES = 30
# Enough to place a crossing within a rounded corner.
_HALVINGS = 25


def eliminate(
    problem: Problem,
    phi: np.ndarray,
    warm: WarmStart | None = None,
    tolerance: float = TOLERANCE,
    has_rivals: bool = True,
) -> InnerSolution:
    """Minimise the cost over the true values. ``warm`` comes from a nearby φ.

    Without rivals, each sample stays on the branch of a curve that it starts from.
    """
    if problem.kernel.linear_in_data and not problem.noise.losses:
        return InnerSolution(Linearisation(problem, phi))
    # Where the equations may err, their errors take up what a warm start leaves unmet.
    is_near = warm is not None and len(problem.exact_equations) < len(problem.equations)
    if problem.guide and not (problem.kernel.linear_in_data or is_near):
        (warm,) = IteratedSolution(problem.guide, phi, warm, tolerance, _GUIDE_PASSES).warm
        warm = warm._replace(multipliers={})
    inner = IteratedSolution(problem, phi, warm, tolerance)
    if has_rivals and problem.is_separable and inner.linearisation.hessian:
        return _on_nearest_branches(inner, tolerance)
    return inner


def _on_nearest_branches(inner: IteratedSolution, tolerance: float) -> IteratedSolution:
    """Where a curve turns within reach of a sample, look on both sides for a nearer part of it."""
    problem, linearisation, costs = inner.problem, inner.linearisation, inner.sample_costs
    # Nothing beyond the distance already found can be nearer.
    reach, best = np.sqrt(np.where(np.isfinite(costs), costs, CLOSE_RIVAL)), inner.warm[0]
    weighted_hessian = linearisation.weighted_hessian(
        {row: v**-0.5 * np.ones_like(reach) for row, v in linearisation.row_variances().items()}
    )
    phi, is_forked, has_moved = linearisation.phi, np.zeros(len(costs), bool), False
    # No curvature gives warning of a corner.
    rivals = ((-1.0, 1.0), *RIVALS) if problem.kernel.cornered else RIVALS
    # The cost of a block that needs a guide is no distance, and says nothing of the reach.
    blocks = [block for block, cost in problem.costs.items() if cost.guide is cost]
    for block, second_order in weighted_hessian.diagonal_of(blocks).items():
        # A sample may rest on a straight part, so the sharpest turn that any meets stands for all.
        turn = reach * np.fmax.reduce(np.abs(second_order), axis=-1, keepdims=True)
        for least, share in rivals:
            sharp = np.flatnonzero((turn > least).any(0))
            if not len(sharp):
                break
            sharp = np.r_[sharp, sharp[:1]]  # a single sample would pass for a scalar
            near, far = problem.picked(sharp), reach[:, sharp]
            for side in (-share, share):
                start = WarmStart({block: _short_of_crossing(near, phi, block, side * far)}, {})
                rival = IteratedSolution(near, phi, start, _RIVAL_TOLERANCE, _RIVAL_PASSES)
                distance = np.abs(rival.warm[0].errors[block] - best.errors[block][:, sharp])
                is_apart = distance > SAME_BRANCH * (1 + far)
                gain = np.where(is_apart, costs[:, sharp] - rival.sample_costs, -np.inf)
                is_forked |= (gain > -CLOSE_RIVAL).any(-1)
                if (gain > 0).any():
                    take = partial(_with_samples, sharp, gain > 0)
                    costs = take(costs, rival.sample_costs)
                    best = batch.zipped(take, best, rival.warm[0])
                    has_moved = True
    if has_moved:
        inner = IteratedSolution(problem, phi, best, tolerance)
    inner.is_forked = is_forked
    return inner


def _short_of_crossing(problem: Problem, phi: np.ndarray, block: Key, u: np.ndarray) -> np.ndarray:
    """u, or the place on the way to it where this error alone meets the equation.

    Newton's steps would leap back over so steep a part as the foot of a root.
    """
    if len(problem.equations) > 1 or not problem.kernel.bindings[0].template.has_noisy_edge:
        return u
    root = problem.noise.at(phi[:, len(problem.kernel.free) :])

    def sign(share: np.ndarray | float) -> np.ndarray:
        entries = combine(problem.values, root.rows_in(problem.values)({block: share * u}))
        return np.sign(Linearisation(problem, phi, entries).residual[0])

    first, share = sign(0.0), np.ones_like(u)
    if (is_crossed := sign(share) == -first).any():
        for step in 0.5 ** np.arange(1, _HALVINGS):
            share = np.where(is_crossed & (sign(share - step) == -first), share - step, share)
    return share * u


def _with_samples(
    samples: np.ndarray, mask: np.ndarray, values: np.ndarray, new: np.ndarray
) -> np.ndarray:
    values = values.copy()
    values[:, samples] = np.where(mask, new, values[:, samples])
    return values
