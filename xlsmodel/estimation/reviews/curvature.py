"""Noisy values that enter nonlinearly: whether their bias matters, and how to remove it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from xlsmodel.estimation.blur import SHARE, blur_at
from xlsmodel.estimation.criteria import debiased
from xlsmodel.estimation.curves.evaluator import AlongCurve
from xlsmodel.estimation.curves.grid import Grid, Readings, grid_for, is_curve
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.reviews.sizes import NEGLIGIBLE, in_errors, scale_of, with_levels
from xlsmodel.estimation.solvers.loop import Run, boxed, estimate
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.starts.candidates import first_starts
from xlsmodel.estimation.starts.race import is_sound
from xlsmodel.estimation.starts.sampling import sample_of
from xlsmodel.estimation.task import Finding, Refit, Remedy, Review, Task
from xlsmodel.estimation.terms.bias import Bias
from xlsmodel.estimation.terms.curvature import CurvatureBias, mean_residual, pull
from xlsmodel.estimation.terms.laplace import Laplace, TemperedLaplace
from xlsmodel.linalg.vectors import Vector, combine
from xlsmodel.problem.problem import Problem

# The bias that the second order may leave, in standard errors.
_LEFT_OVER = 0.03
# True values with two likely places leave so many times the usual bias.
_AT_FOLDS = 3
_ROUGH = Newton(10, 1e-2)
# A grid is laid up to so many times, until the logarithms of the variances move by less than this.
_MOST_LAYINGS, _STEADY = 5, 0.4


class _Size(NamedTuple):
    """The bias in standard errors, and the typical mean of a residual in its own sigmas."""

    bias: np.ndarray
    bend: np.ndarray


@dataclass(frozen=True)
class Curvature(Review[_Size]):
    """A bias below ``least`` standard errors is left alone."""

    least: float = NEGLIGIBLE

    cause = "noisy values enter the equations nonlinearly"

    def finds(self, task: Task, run: Run) -> Finding[_Size]:
        size = _gauged(task, run)
        return Finding((size.bias > self.least) & is_sound(run) | _has_collapsed(task, run), size)

    @property
    def remedies(self) -> tuple[Remedy[_Size], ...]:
        return _along_curve, _to_second_order


def left_by_expansion(task: Task, run: Run) -> np.ndarray:
    """Roughly the bias, in standard errors, that the second order or Laplace's method has left."""
    objective, terms = task.objective, {type(term) for term in task.objective.criterion.terms}
    if isinstance(objective, AlongCurve) or not terms & {CurvatureBias, Laplace, TemperedLaplace}:
        return np.zeros(len(run.phi))
    problem, (bias, bend) = objective.problem, _gauged(task, run)
    # An expansion takes an error to have one size, wherever its true value may lie; and but for
    # Laplace's, takes an equation's error to reach the outputs along a straight line.
    varying = problem.noise.magnitudes.keys() | (problem.spec.outputs if Bias in terms else set())
    if varying & problem.kernel.curved_in:
        return bias
    bend = bend + SHARE**2 * bool(problem.blur)
    return bias * bend * (_AT_FOLDS if TemperedLaplace in terms else 1)


def _has_collapsed(task: Task, run: Run) -> np.ndarray:
    """Under XLS a curve can bend to meet its readings, and take an unknown level down to zero."""
    levels = run.phi[:, task.objective.plan.count :]
    is_lost = ((levels == 0) | ~is_sound(run)[:, None]).any(-1)
    return np.asarray(is_lost & task.spec.is_static)


def _gauged(task: Task, run: Run) -> _Size:
    """Roughly, and at little cost: on a sample, with the readings for the true values."""
    objective = task.objective.smoothed
    problem = sample_of(objective) or objective.problem
    inner = InnerSolution(Linearisation(problem, run.phi, problem.values | problem.first_guesses))
    means = _across_corners(inner) if problem.kernel.cornered else mean_residual(inner)
    means = {row: np.nan_to_num(mean, posinf=0, neginf=0) for row, mean in means.items()}
    gradient, squares = pull(inner, means)
    bend = np.sqrt(squares * scale_of(task, run) / problem.rows)
    return _Size(in_errors(task, run, gradient, problem), bend)


def _across_corners(inner: InnerSolution) -> Vector:
    """The mean residual from differences, since a corner has no second derivative to show it."""
    here, means = inner.linearisation, Vector()
    variances = inner.system.variances(here.root.rows_in(here.problem.kernel.cornered))
    for name, variance in variances.items():
        for side in (-1, 1):
            entries = combine(here.entries, {name: np.sqrt(variance)}, 1.0 * side)
            there = Linearisation(here.problem, here.phi, entries)
            means = combine(means, combine(there.residual, here.residual, -1), 0.5)
    return means


def _to_second_order(task: Task, run: Run, _: _Size) -> Refit | None:
    if (problem := task.objective.problem).kernel.cornered:
        task = task.on(replace(task.problem, blur=blur_at(problem, with_levels(task, run))))
    return None if task.objective.problem.kernel.cornered else _with_term(task, run)


def _with_term(task: Task, run: Run) -> Refit:
    objective, start = task.objective, with_levels(task, run)
    if (has_collapsed := _has_collapsed(task, run)).any():
        start = np.where(has_collapsed[:, None], first_starts(objective, task.given)[0], start)
    return Refit(task.by(debiased(*objective.criterion.terms, CurvatureBias())), start)


def _along_curve(task: Task, run: Run, size: _Size) -> Refit | None:
    """The consistent estimator of a curve, wherever the second order would not be enough."""
    if not (isinstance(task.solver, Newton) and is_curve(task.objective)):
        return None
    has_corner = bool(task.objective.problem.kernel.cornered)
    is_needed = (size.bias * size.bend > _LEFT_OVER) | _has_collapsed(task, run) | has_corner
    if not is_needed.any():
        return None
    has_own_level = bool(task.objective.plan.levels)
    task, start = _with_term(task, run)[:2]
    objective = task.objective
    sample, grids = sample_of(objective) or objective.problem, np.full(len(start), None)
    for member in np.flatnonzero(is_needed)[:, None]:
        own = objective.take(member)
        rough = replace(own, criterion=debiased()) if has_corner else own
        grids[member], start[member] = _laid(
            rough, sample.take(member), start[member], has_own_level
        )
    start[[grid is None for grid in grids]] = np.nan
    return Refit(replace(task, objective=AlongCurve.extending(objective, grids=grids)), start)


def _laid(
    objective: Objective, sample: Problem, phi: np.ndarray, has_own_level: bool
) -> tuple[Grid | None, np.ndarray]:
    """A grid for one member, and φ near the answer. It is spaced by the sigmas, so follows them."""
    readings, count = Readings.of(objective.problem, objective.plan.levels), objective.plan.count
    grid, rough = None, objective
    for _ in range(_MOST_LAYINGS if has_own_level else 1):
        nearer, before = estimate(rough.on(sample), _ROUGH, phi), phi
        if is_sound(nearer).all() or grid:
            phi = nearer.phi if nearer.phi[:, count:].all() else phi
        if grid and (np.abs(np.log(readings.at(phi[0]) / readings.at(before[0]))) < _STEADY).all():
            break
        if not (grid := grid_for(readings, phi[0], nearer.local.basis[0])):
            break
        rough = AlongCurve.extending(objective, grids=boxed(grid))
    return grid, phi
