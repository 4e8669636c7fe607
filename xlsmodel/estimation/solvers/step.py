"""The quadratic model of the objective at one point: Newton's step, and the stationarity test."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xlsmodel.estimation.objective import LocalModel, Objective
from xlsmodel.estimation.region import Region
from xlsmodel.linalg import small

# While Gauss-Newton promises more than this share of the cost, it is the better guide.
NEAR = 0.1
# A step whose effect is within this many times the rounding floor has none.
_ROUNDINGS = 16
# This much curvature lets a ridge, along which the objective is flat, count as a minimum.
_NUDGE = 1e-10
_TINY = 1e-300


class NewtonStep(NamedTuple):
    """The model within the directions that are free. ``held`` marks what rests on a bound.

    ``step`` is NaN where the model has no minimum. ``scale`` is the squared size of the residuals.
    """

    gradient: np.ndarray
    curvature: np.ndarray
    tangent: np.ndarray
    held: np.ndarray
    step: np.ndarray
    scale: np.ndarray
    gap: np.ndarray


def newton_step(objective: Objective, phi: np.ndarray, local: LocalModel) -> NewtonStep:
    plan, bounds = objective.plan, objective.region.bounds
    scale = local.cost + _TINY if plan.is_plain else np.maximum(local.cost, objective.rows)
    gradient, curvature, tangent = local.gradient, local.curvature, local.tangent
    held, sides = small.zeros(phi.shape, bool), None
    if bounds is not None and small.some(on_bound := resting(objective.region, phi)):
        sides = 1 * (phi >= bounds[:, 1]) - (phi <= bounds[:, 0])
        slope = small.apply(small.inverse(local.basis).mT, gradient)
        held = on_bound & (slope * sides <= 0)
        tangent = holding(local, held)
        gradient = small.apply(tangent, gradient)
    steepness = np.vecdot(gradient, gradient)
    if local.second_order is not None:
        # These matter near the end. On a corner they cancel a vast part of the rest.
        is_near = steepness < NEAR * scale
        if small.every(is_near) or objective.problem.kernel.cornered:
            curvature = curvature + local.second_order
        elif small.some(is_near):
            curvature = curvature + local.second_order * is_near[:, None, None]
    whole = curvature
    for _ in range(phi.shape[1] + 1):
        if sides is not None:
            gradient, curvature = small.apply(tangent, gradient), small.confined(whole, tangent)
        step = _newton_step(gradient, curvature, plan.has_value)
        if sides is None or not (out := ~held & (small.apply(local.basis, step) * sides > 0)).any():
            break
        held = held | out
        tangent = holding(local, held)
    distance = np.maximum(steepness, np.vecdot(step, step))
    gap = np.maximum(distance - _ROUNDINGS * local.rounding_floor, 0.0) / scale
    return NewtonStep(gradient, curvature, tangent, held, step, scale, np.fmin(gap, np.inf))


def resting(region: Region, phi: np.ndarray) -> np.ndarray:
    """Which entries of φ lie on a bound."""
    if region.bounds is None:
        return small.zeros(phi.shape, bool)
    return (phi <= region.bounds[:, 0]) | (phi >= region.bounds[:, 1])


def holding(local: LocalModel, held: np.ndarray) -> np.ndarray:
    """The projector on the directions that leave these entries of φ as they are."""
    normals = (local.basis * held[:, :, None]) @ local.tangent
    return local.tangent @ small.projector(normals)


def _newton_step(gradient: np.ndarray, curvature: np.ndarray, is_symmetric: bool) -> np.ndarray:
    if curvature is small.identities(*gradient.shape):
        return -gradient
    curvature = curvature + _NUDGE * small.identities(1, gradient.shape[1])
    if is_symmetric:
        return -small.solve_definite(curvature, gradient)
    # Equations have false roots, from which the flow down their gradient runs away.
    attracts = (np.linalg.eigvals(small.tamed(curvature)).real > 0).all(-1, keepdims=True)
    return np.where(attracts, -small.apply(small.inverse(curvature), gradient), np.nan)


def bounded_step(
    gradient: np.ndarray, curvature: np.ndarray, radius: np.ndarray, is_symmetric: bool
) -> np.ndarray:
    """The least of the quadratic model on a sphere: the step of a shifted curvature."""
    curvature = small.tamed(curvature)
    strengths, directions = np.linalg.eigh((curvature + curvature.mT) / 2)
    along, radius = small.apply(directions.mT, np.nan_to_num(gradient)), radius[:, None]
    least = np.minimum(strengths[:, :1], 0.0)
    strengths = strengths - least
    # Newton's method on 1/length rises to the shift from below, and never overshoots.
    shift = np.maximum((np.abs(along) / radius - strengths).max(-1, keepdims=True), _TINY)
    for _ in range(6):
        step = -along / (strengths + shift)
        length = np.linalg.norm(step, axis=-1, keepdims=True)
        slope = (step**2 / (strengths + shift)).sum(-1, keepdims=True)
        shift = shift + np.fmax((length / radius - 1) * length**2 / slope, 0.0)
    # At a saddle the gradient has no part in the direction that leads down.
    step[:, :1] += (least < 0) * (length < 0.9 * radius) * np.sqrt(np.abs(radius**2 - length**2))
    step = small.apply(directions, step)
    if is_symmetric:
        return step
    shifted = curvature + (shift - least)[:, :, None] * np.eye(gradient.shape[1])
    exact = -small.apply(small.inverse(shifted), gradient)
    exact *= np.minimum(radius / np.linalg.norm(exact, axis=-1, keepdims=True), 1.0)
    return np.where(np.isfinite(exact) & (length >= 0.9 * radius), exact, step)
