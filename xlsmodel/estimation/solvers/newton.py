"""Trust-region Newton on the reduced cost."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from xlsmodel.estimation import batch
from xlsmodel.estimation.objective import LocalModel, Objective
from xlsmodel.estimation.solvers.loop import Outcome, Solver, State, unconstrained
from xlsmodel.estimation.solvers.step import (
    NEAR,
    NewtonStep,
    bounded_step,
    holding,
    newton_step,
    resting,
)
from xlsmodel.estimation.whitening import worth_keeping
from xlsmodel.linalg import small

# How well the model must foretell a step's gain for it to be taken, to leave the trust region as
# it is, and to widen that.
_FAIR, _GOOD, _EXCELLENT = 1e-4, 0.25, 0.75
_WIDENING = 2.5
# A trust region whose square is below this share of the cost holds no step worth taking.
_COLLAPSED = 1e-24
# A step of less than a hundredth of a standard error changes no conclusion.
_NEGLIGIBLE = 1e-4
# The square of the most standard errors by which one true value moves a root.
_JUMP = 0.25
# Below the first gap Newton's method converges fast, so a step that leaves the second share of it
# has met rounding.
_QUADRATIC, _SLOW = 1e-8, 0.8
# A rounding floor of this much a row shows in the equations for the levels.
_ALL_ROUNDING = 1e-7
# The shares of a value that a long sum loses to rounding, and below which a shortfall may be that.
_SUMMATION, _BLUR = 1e-13, 1e-10
# A step that promises less than this share of the cost is a crawl.
_CRAWL = 0.3
# Rows beyond which measuring the Jacobian twice costs more than checking the last basis.
_COSTLY_ROWS = 1000


class _Memory(NamedTuple):
    """``units`` shape the trust region of a nonlinear model: the longest each column has been."""

    local: LocalModel
    newton: NewtonStep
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
        local = objective(phi)
        newton, units = newton_step(objective, phi, local), local.norms
        # No Gauss-Newton step is longer than the residuals.
        radius = np.sqrt(newton.scale) * (2.0 if objective.plan.is_plain else 0.5)
        if local.second_order is not None:
            units = objective.trust_units(units, units)
            radius = np.maximum(radius, small.norm(units * phi))
        memory = _Memory(local, newton, radius, units)
        return State(phi, local.value, newton.gap, small.zeros(len(phi), bool), memory)

    def advance(self, objective: Objective, state: State) -> State:
        (local, newton, radius, units), plan = state.memory, objective.plan
        step, length, is_whole = self._step(objective, state)
        phi, step = _moved(objective, state, step)
        promised = -np.vecdot(step, newton.gradient)
        if step is not newton.step:
            promised = 2 * promised - np.vecdot(step, small.apply(newton.curvature, step))
        trial = _tried(objective, state.memory, phi, promised)
        is_smooth = plan.has_value and small.every(
            trial.value < local.value - _EXCELLENT * promised
        )
        if not is_smooth and local.second_order is not None and plan.is_plain:
            phi, trial = _straightened(objective, state.memory, phi, trial, promised, length)
        ahead = newton_step(objective, phi, trial)
        if is_smooth and small.every(ahead.gap < newton.gap):
            radius, gap, stalled = np.maximum(radius, _WIDENING * length), ahead.gap, state.stalled
        else:
            ratio = _agreement(objective, state.memory, step, promised, trial)
            accepted = ratio > _FAIR
            grown = np.where(ratio > _EXCELLENT, np.maximum(radius, _WIDENING * length), radius)
            radius = np.where(ratio > _GOOD, grown, np.where(accepted, 0.5, 0.25) * length)
            phi, trial, ahead = batch.choose(
                accepted, (phi, trial, ahead), (state.phi, local, newton)
            )
            stalled = ~(radius**2 > _COLLAPSED * newton.scale + trial.rounding_floor)
            is_rounding = _has_met_rounding(objective, newton, ahead, trial, is_whole, stalled)
            is_across = _is_across_jump(objective, ahead, radius)
            gap = np.where(is_rounding | is_across, 0.0, ahead.gap)
        if trial.second_order is not None:
            units = objective.trust_units(units, trial.norms)
        return State(phi, trial.value, gap, stalled, _Memory(trial, ahead, radius, units))

    def _step(
        self, objective: Objective, state: State
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The step within the trust region, its length, and whether it is Newton's own."""
        local, newton, radius, units = state.memory
        # A linear model is trusted as far as its residuals change, whatever its columns' scales.
        # For a nonlinear one that would let a parameter of little effect run off.
        step = newton.step
        reach = step if local.second_order is None else units * small.apply(local.basis, step)
        length = np.sqrt(np.vecdot(reach, reach))
        is_whole = length <= radius
        if small.every(is_whole):
            return step, length, is_whole
        cut = np.flatnonzero(~is_whole)
        gradient, curvature, tangent = (
            newton.gradient[cut],
            newton.curvature[cut],
            newton.tangent[cut],
        )
        if local.second_order is not None:
            across = units[cut, :, None] * local.basis[cut] @ tangent
            _, strengths, rows = np.linalg.svd(small.tamed(across))
            free = (
                np.arange(strengths.shape[1]) < np.trace(tangent, axis1=1, axis2=2)[:, None] - 0.5
            )
            tangent = tangent @ rows.mT * np.where(free, 1 / strengths, 0.0)[:, None]
            gradient, curvature = (
                small.apply(tangent.mT, gradient),
                small.congruent(curvature, tangent),
            )
        short = bounded_step(gradient, curvature, radius[cut], objective.plan.has_value)
        step = step.copy()
        step[cut], length[cut] = small.apply(tangent, short), np.linalg.norm(short, axis=1)
        return step, length, is_whole

    def finish(self, objective: Objective, state: State) -> Outcome:
        (local, newton, _, _), plan = state.memory, objective.plan
        # A member that has met rounding may have a step that is long, or none.
        is_taken, none = newton.gap <= self.tol**2, small.zeros(state.phi.shape)
        phi, step = _moved(objective, state, batch.choose(is_taken, newton.step, none))
        if small.some(local.rounding_floor > self.tol**2 * newton.scale):
            # Rounded to doubles, the step may be another one, and no longer lead down.
            step = small.apply(small.inverse(local.basis), phi - state.phi)
            rise = np.vecdot(step, 2 * newton.gradient + small.apply(newton.curvature, step))
            is_taken &= rise < self.tol * newton.scale
        phi, step = batch.choose(is_taken, (phi, step), (state.phi, none))
        value = local.value + np.vecdot(step, newton.gradient) if plan.has_value else local.value
        if plan.is_plain:
            value = np.maximum(value, 0.0)
        warm = local.warm if objective.problem.spec.by_label else ()
        local = local._replace(value=value, cost=value if plan.is_plain else local.cost, warm=warm)
        return Outcome(phi, local, unconstrained(len(phi), plan.count))


def _tried(
    objective: Objective, memory: _Memory, phi: np.ndarray, promised: np.ndarray
) -> LocalModel:
    """The local model at φ, reusing what it can of the last one."""
    local, warm = memory.local, memory.local.warm
    if warm and not (is_near := promised < NEAR * memory.newton.scale).all():
        # Distant true values may lie on the wrong branch of a curve.
        warm = batch.zipped(lambda values: values * is_near[:, None], warm) if is_near.any() else ()
    is_costly = local.second_order is None and objective.rows > _COSTLY_ROWS
    return objective(phi, warm, worth_keeping(local.basis, local.norms) if is_costly else None)


def _has_met_rounding(
    objective: Objective,
    before: NewtonStep,
    after: NewtonStep,
    local: LocalModel,
    is_whole: np.ndarray,
    stalled: np.ndarray,
) -> np.ndarray:
    """Whether only rounding errors keep the step from vanishing."""
    negligible = _NEGLIGIBLE / objective.rows
    is_futile = (
        is_whole & (before.gap < min(_QUADRATIC, negligible)) & (after.gap > _SLOW * before.gap)
    )
    if not stalled.any():
        return is_futile
    # On data with no noise, levels shrink until rounding is all that is left.
    if objective.plan.levels:
        is_futile |= stalled & (local.rounding_floor > _ALL_ROUNDING * objective.rows)
    return is_futile | (stalled & (after.gap < negligible))


def _is_across_jump(objective: Objective, newton: NewtonStep, radius: np.ndarray) -> np.ndarray:
    """Whether equations change sign within a negligible step, as a true value changes branch."""
    can_jump = not (objective.plan.has_value or objective.problem.kernel.linear_in_data)
    return can_jump & (radius**2 < _NEGLIGIBLE) & (newton.gap * newton.scale < _JUMP)


def _agreement(
    objective: Objective, memory: _Memory, step: np.ndarray, promised: np.ndarray, trial: LocalModel
) -> np.ndarray:
    """How well the model foretold the value, or if there is none the gradient: 1 is perfectly."""
    local, newton = memory.local, memory.newton
    if objective.plan.has_value:
        rounding = 4 * np.sqrt(newton.scale * local.rounding_floor)
        blur = rounding + _SUMMATION * (np.abs(local.value) + newton.scale)
        ratio = (local.value - trial.value + blur) / (promised + blur)
    else:
        change = small.apply(newton.curvature, step)
        back = (small.inverse(trial.basis) @ local.basis @ newton.tangent).mT
        miss = small.apply(back, trial.gradient) - newton.gradient - change
        size = np.maximum(*(np.linalg.norm(each, axis=1) for each in (newton.gradient, change)))
        ratio = 1 - np.linalg.norm(miss, axis=1) / size
    return np.where(np.isfinite(trial.value + trial.gradient.sum(-1)), ratio, -1.0)


def _moved(objective: Objective, state: State, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """φ after the step, cut short at the first bound in its way, and the step as taken."""
    region, (local, newton, _, _) = objective.region, state.memory
    change = small.apply(local.basis, step)
    if region.bounds is None:
        return objective.nearest(state.phi + change), step
    change = np.where(newton.held, 0.0, change)
    wall = np.where(change > 0, region.bounds[:, 1], region.bounds[:, 0])
    # What already rests on its wall slides along it.
    room = np.where((change != 0) & (wall != state.phi), (wall - state.phi) / change, np.inf)
    share = np.minimum(room.min(-1, keepdims=True, initial=1.0), 1.0)
    return objective.nearest(
        np.where(room <= share, wall, state.phi + share * change)
    ), share * step


def _straightened(
    objective: Objective,
    memory: _Memory,
    phi: np.ndarray,
    trial: LocalModel,
    promised: np.ndarray,
    length: np.ndarray,
) -> tuple[np.ndarray, LocalModel]:
    """After a step that fell short of its promise, solve for the parameters that enter linearly.

    That leads back to the floor of a curved valley, such as an amplitude makes with a rate.
    Only a crawl needs that help: added to a bold step, it may carry θ into another valley. So the
    correction must also be shorter than the step.
    """
    hoped = memory.local.value - _EXCELLENT * promised
    shortfall = np.where(promised < _CRAWL * memory.newton.scale, trial.value - hoped, -np.inf)
    if not (shortfall > _BLUR * trial.value).any():
        return phi, trial
    held = np.ones(phi.shape, bool)
    held[:, objective.problem.kernel.linear_parameters(objective.region.sphere)] = False
    held |= resting(objective.region, phi)
    step = -small.apply(holding(trial, held), trial.gradient)
    change = np.where(held, 0.0, small.apply(trial.basis, step))
    is_slight = small.norm(memory.units * change) < length
    is_worthwhile = is_slight & (shortfall > 0) & (np.vecdot(step, step) > 0.5 * shortfall)
    if not is_worthwhile.any():
        return phi, trial
    moved = objective.nearest(phi + change)
    again = objective(moved)
    return batch.choose(is_worthwhile & (again.value < trial.value), (moved, again), (phi, trial))
