"""Trust-region Newton on the reduced cost."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from xlsmodel.estimation import batch
from xlsmodel.estimation.basis import worth_keeping
from xlsmodel.estimation.loop import Outcome, Solver, State
from xlsmodel.estimation.objective import Objective, Score
from xlsmodel.estimation.solvers.local import Local, bounded_step, holding, local_model, resting
from xlsmodel.estimation.starts.projection import linear_parameters
from xlsmodel.linalg import small


class _Memory(NamedTuple):
    """``units`` shape the trust region of a nonlinear model: the longest each column has been."""

    score: Score
    local: Local
    radius: np.ndarray
    units: np.ndarray


@dataclass(frozen=True)
class Newton(Solver):
    """Newton's method in the parameters, with the true values eliminated and a trust region.

    Parameters
    ----------
    max_iter
        The most steps from any one start.
    tol
        The fit has converged when Newton's step would change the weighted residuals by less than
        this share of their size. That last step is still taken.
    """

    max_iter: int = 500
    tol: float = 1e-6

    name: ClassVar[str] = "newton"

    def moves_levels(self, objective: Objective) -> bool:
        return True

    def begin(self, objective: Objective, phi: np.ndarray) -> State:
        score = objective(phi)
        local = local_model(objective, phi, score)
        units = np.sqrt(score.lengths)
        # No Gauss-Newton step is longer than the residuals.
        radius = np.sqrt(local.scale) * (2.0 if objective.is_plain else 0.5)
        if score.bend is not None:
            radius = np.maximum(radius, np.linalg.norm(units * phi, axis=1))
        memory = _Memory(score, local, radius, units)
        return State(phi, score.value, local.gap, np.zeros(len(phi), bool), memory)

    def advance(self, objective: Objective, state: State) -> State:
        score, local, radius, units = state.memory
        step, length, is_whole = self._step(objective, state)
        phi, step = _moved(objective, state, step)
        promised = -np.vecdot(step, 2 * local.gradient + small.apply(local.curvature, step))
        trial = _tried(objective, score, phi, is_near=promised < 0.1 * local.scale)
        if score.bend is not None and objective.is_plain:
            # Only a crawl needs help. Added to a bold step, it may carry θ into another valley.
            hoped = np.where(promised < 0.3 * local.scale, score.value - 0.75 * promised, np.inf)
            phi, trial = _straightened(objective, phi, trial, hoped, units / length[:, None])
        ahead = local_model(objective, phi, trial)
        ratio = _agreement(objective, state.memory, step, promised, trial)
        accepted = ratio > 1e-4
        grown = np.where(ratio > 0.75, np.maximum(radius, 2.5 * length), radius)
        radius = np.where(ratio > 0.25, grown, np.where(accepted, 0.5, 0.25) * length)
        phi, score, after = batch.choose(accepted, (phi, trial, ahead), (state.phi, score, local))
        # A whole step that is far below a standard error, and gains nothing, has met rounding.
        rounding = is_whole & (local.gap < min(1e-8, 1e-4 / objective.problem.rows))
        gap = np.where(rounding & (after.gap > 0.8 * local.gap), 0.0, after.gap)
        stalled = ~(radius**2 > 1e-24 * local.scale + score.floor)
        if objective.levels:  # on data with no noise they shrink until rounding is all that is left
            gap = np.where(stalled & (score.floor > 1e-7 * objective.problem.rows), 0.0, gap)
        units = np.maximum(units, np.sqrt(score.lengths))
        if score.bend is not None:  # what enters linearly cannot run off
            linear = linear_parameters(objective.problem.kernel)
            units[:, linear] = np.sqrt(score.lengths[:, linear])
        memory = _Memory(score, after, radius, units)
        return State(phi, score.value, gap, stalled, memory)

    def _step(
        self, objective: Objective, state: State
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The step within the trust region, its length, and whether it is Newton's own."""
        score, local, radius, units = state.memory
        # A linear model is trusted as far as its residuals change, whatever its columns' scales.
        # For a nonlinear one that would let a parameter of little effect run off.
        shape = None if score.bend is None else units[:, :, None] * score.basis
        step = local.step
        reach = step if shape is None else small.apply(shape, step)
        length = np.sqrt(np.vecdot(reach, reach))
        is_whole = length <= radius
        if is_whole.all():
            return step, length, is_whole
        cut = np.flatnonzero(~is_whole)
        gradient, curvature, tangent = local.gradient[cut], local.curvature[cut], local.tangent[cut]
        if shape is not None:
            across = shape[cut] @ tangent
            _, strengths, rows = np.linalg.svd(small.tamed(across))
            free = (
                np.arange(strengths.shape[1]) < np.trace(tangent, axis1=1, axis2=2)[:, None] - 0.5
            )
            tangent = tangent @ rows.mT * np.where(free, 1 / strengths, 0.0)[:, None]
            gradient, curvature = (
                small.apply(tangent.mT, gradient),
                small.congruent(curvature, tangent),
            )
        short = bounded_step(gradient, curvature, radius[cut], objective.has_value)
        step = step.copy()
        step[cut], length[cut] = small.apply(tangent, short), np.linalg.norm(short, axis=1)
        return step, length, is_whole

    def finish(self, objective: Objective, state: State) -> Outcome:
        score, local, _, _ = state.memory
        step = np.where(
            (state.gap <= self.tol**2)[:, None] & np.isfinite(local.step), local.step, 0.0
        )
        phi, step = _moved(objective, state, step)
        value = score.value + np.vecdot(step, local.gradient) * objective.has_value
        if objective.is_plain:
            value = np.maximum(value, 0.0)
        cost = value if objective.is_plain else score.cost
        return Outcome(phi, score._replace(value=value, cost=cost, warm=()))


def _tried(objective: Objective, score: Score, phi: np.ndarray, is_near: np.ndarray) -> Score:
    """The Score at φ, reusing what it can of the last one."""
    warm = score.warm
    if warm[0] and not is_near.all():  # distant true values may lie on the wrong branch of a curve
        warm = batch.zipped(lambda values: values * is_near[:, None], warm) if is_near.any() else ()
    is_costly = score.bend is None and objective.problem.rows > 1000
    return objective(phi, warm, worth_keeping(score.basis, score.lengths) if is_costly else None)


def _agreement(
    objective: Objective, memory: _Memory, step: np.ndarray, promised: np.ndarray, trial: Score
) -> np.ndarray:
    """How well the model foretold the value, or if there is none the gradient: 1 is perfectly."""
    score, local = memory.score, memory.local
    if objective.has_value:
        rounding = 4 * np.sqrt(local.scale * score.floor)
        blur = rounding + 1e-13 * (np.abs(score.value) + local.scale)
        ratio = (score.value - trial.value + blur) / (promised + blur)
    else:
        change = small.apply(local.curvature, step)
        back = (small.inverse(trial.basis) @ score.basis @ local.tangent).mT
        miss = small.apply(back, trial.gradient) - local.gradient - change
        size = np.maximum(*(np.linalg.norm(own, axis=1) for own in (local.gradient, change)))
        ratio = 1 - np.linalg.norm(miss, axis=1) / size
    return np.where(np.isfinite(trial.value + trial.gradient.sum(-1)), ratio, -1.0)


def _moved(objective: Objective, state: State, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """φ after the step, cut short at the first bound in its way, and the step as taken."""
    region, (score, local, _, _) = objective.region, state.memory
    change = small.apply(score.basis, step)
    if region.bounds is None:
        return region.nearest(state.phi + change), step
    change = np.where(local.held, 0.0, change)
    wall = np.where(change > 0, region.bounds[:, 1], region.bounds[:, 0])
    # What already rests on its wall slides along it.
    room = np.where((change != 0) & (wall != state.phi), (wall - state.phi) / change, np.inf)
    share = np.minimum(room.min(-1, keepdims=True, initial=1.0), 1.0)
    return region.nearest(np.where(room <= share, wall, state.phi + share * change)), share * step


def _straightened(
    objective: Objective, phi: np.ndarray, trial: Score, hoped: np.ndarray, units: np.ndarray
) -> tuple[np.ndarray, Score]:
    """After a step that fell short of its promise, solve for the parameters that enter linearly.

    That leads back to the floor of a curved valley, such as an amplitude makes with a rate.
    The correction must be shorter than the step, which has length one in ``units``.
    """
    shortfall = trial.value - hoped
    if not (shortfall > 1e-10 * trial.value).any():
        return phi, trial
    held = np.ones(phi.shape, bool)
    held[:, linear_parameters(objective.problem.kernel, objective.region.sphere)] = False
    held |= resting(objective.region, phi)
    step = -small.apply(holding(trial, held), trial.gradient)
    change = np.where(held, 0.0, small.apply(trial.basis, step))
    is_slight = np.linalg.norm(units * change, axis=1) < 1
    is_worthwhile = is_slight & (shortfall > 0) & (np.vecdot(step, step) > 0.5 * shortfall)
    if not is_worthwhile.any():
        return phi, trial
    moved = objective.region.nearest(phi + change)
    again = objective(moved)
    return batch.choose(is_worthwhile & (again.value < trial.value), (moved, again), (phi, trial))
