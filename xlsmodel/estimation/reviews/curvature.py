"""Noisy values that enter nonlinearly: whether their bias matters, and how to remove it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from xlsmodel.estimation.criteria import debiased
from xlsmodel.estimation.curves.evaluator import AlongCurve
from xlsmodel.estimation.curves.grid import Readings, grid_for, is_curve
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.reviews.sizes import NEGLIGIBLE, in_errors, scale_of, with_levels
from xlsmodel.estimation.solvers.loop import Run, estimate
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.starts.candidates import first_starts
from xlsmodel.estimation.starts.race import is_sound
from xlsmodel.estimation.starts.sampling import sample_of
from xlsmodel.estimation.task import Refit, Remedy, Review, Task
from xlsmodel.estimation.terms.curvature import CurvatureBias, mean_residual, pull

# The bias that the second order may leave, in standard errors.
_LEFT_OVER = 0.03
_ROUGH = Newton(10, 1e-2)


@dataclass(frozen=True)
class Curvature(Review):
    """A bias below ``least`` standard errors is left alone."""

    least: float = NEGLIGIBLE

    cause = "noisy values enter the equations nonlinearly"

    def finds(self, task: Task, run: Run) -> np.ndarray:
        return (_gauged(task, run).bias > self.least) & is_sound(run) | _has_collapsed(task, run)

    @property
    def remedies(self) -> tuple[Remedy, ...]:
        return _along_curve, _to_second_order


def _has_collapsed(task: Task, run: Run) -> np.ndarray:
    """Under XLS a curve can bend to meet its readings, and take an unknown level down to zero."""
    levels = run.phi[:, task.objective.plan.count :]
    return np.asarray(((levels == 0) | ~is_sound(run)[:, None]).any(-1))


class _Size(NamedTuple):
    """The bias in standard errors, and the typical mean of a residual in its own sigmas."""

    bias: np.ndarray
    bend: np.ndarray


def _gauged(task: Task, run: Run) -> _Size:
    """Roughly, and at little cost: on a sample, with the readings for the true values."""
    objective = task.objective.smoothed
    problem = sample_of(objective) or objective.problem
    inner = InnerSolution(Linearisation(problem, run.phi, problem.values | problem.first_guesses))
    means = {row: np.nan_to_num(m, posinf=0, neginf=0) for row, m in mean_residual(inner).items()}
    gradient, squares = pull(inner, means)
    bend = np.sqrt(squares * scale_of(task, run) / problem.rows)
    return _Size(in_errors(task, run, gradient, problem), bend)


def _to_second_order(task: Task, run: Run) -> Refit:
    objective, start = task.objective, with_levels(task, run)
    if (has_collapsed := _has_collapsed(task, run)).any():
        start = np.where(has_collapsed[:, None], first_starts(objective, task.given)[0], start)
    return Refit(task.by(debiased(*objective.criterion.terms, CurvatureBias())), start)


def _along_curve(task: Task, run: Run) -> Refit | None:
    """The consistent estimator of a curve, wherever the second order would not be enough."""
    if not (isinstance(task.solver, Newton) and is_curve(task.objective)):
        return None
    size = _gauged(task, run)
    if not (is_needed := (size.bias * size.bend > _LEFT_OVER) | _has_collapsed(task, run)).any():
        return None
    has_own_level = bool(task.objective.plan.levels)
    task, start, _ = _to_second_order(task, run)
    objective = task.objective
    sample, grids = sample_of(objective) or objective.problem, np.full(len(start), None)
    for member in np.flatnonzero(is_needed)[:, None]:
        own, phi = objective.take(member), start[member]
        rough = own
        # A grid is spaced by the sigmas, so an unknown one has it laid again.
        for _ in range(1 + has_own_level):
            nearer = estimate(rough.on(sample.take(member)), _ROUGH, phi)
            is_usable = is_sound(nearer) and nearer.phi[:, own.plan.count :].all()
            phi = nearer.phi if is_usable else phi
            readings = Readings.of(own.problem, own.plan.levels)
            grids[member] = grid = grid_for(readings, phi[0], nearer.local.basis[0])
            rough = AlongCurve.extending(own, grids=grids[member]) if grid else own
        start[member] = phi
    start[[grid is None for grid in grids]] = np.nan
    return Refit(replace(task, objective=AlongCurve.extending(objective, grids=grids)), start)
