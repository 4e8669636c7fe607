"""What the formulas leave of a bias, found by simulation."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from xlsmodel.errors import ModelError
from xlsmodel.estimation import batch
from xlsmodel.estimation.ambiguity import ambiguous_states
from xlsmodel.estimation.relative import weighted_at
from xlsmodel.estimation.reviews.curvature import left_by_expansion
from xlsmodel.estimation.reviews.losses import resting_on_law
from xlsmodel.estimation.reviews.matching import Matching
from xlsmodel.estimation.solvers.loop import Run
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.starts.race import is_sound
from xlsmodel.estimation.task import Finding, Refit, Remedy, Review, Task
from xlsmodel.estimation.tilted import Tilt, Tilted
from xlsmodel.linalg import small
from xlsmodel.problem.limits import limited_alike
from xlsmodel.problem.problem import Problem

# In standard errors. The simulation's own noise is not worth a smaller gain.
_WORTHWHILE = 0.5
# The bias of one row beside limits, in standard errors, as a share of the relative error.
_SKEW = 0.1
# Each takes a batch of records of its own.
_MOST_UNKNOWNS = 100


@dataclass(frozen=True)
class Remainder(Review[None]):
    cause = "the equations bend sharply within the noise, or the errors may not be normal"

    def finds(self, task: Task, run: Run) -> Finding[None]:
        size = left_by_expansion(task, run)
        # That the law may matter is reason to look, but no proof of a bias to report.
        if task.options.criterion in ("auto", "debiased") and _can_simulate(task):
            size = size + resting_on_law(task, run) + _from_skew(task.objective.problem)
        if (is_biased := is_sound(run) & (size > _WORTHWHILE)).any():
            is_biased[[*ambiguous_states(task, run)]] = False  # simulation cannot mend those
        return Finding(is_biased, None)

    @property
    def remedies(self) -> tuple[Remedy[None], ...]:
        return (_by_simulation,)


def _from_skew(problem: Problem) -> np.ndarray:
    """Relative errors on top of scatter are skewed, where a limit takes them to be normal."""
    noise, size = problem.noise, np.zeros(1)
    if noise.noisy & problem.layout.errors.keys():
        relative = noise.root.rows_in(problem.limits.keys() & noise.magnitudes.keys())
        for variances in relative.row_squares().values():
            size = size + _SKEW * np.sqrt(variances.mean(-1) * problem.rows)
    return size


def _can_simulate(task: Task) -> bool:
    problem = task.objective.problem
    has_errors = problem.noise.noisy & problem.layout.errors.keys()
    try:
        for member in np.arange(problem.members if problem.limits else 0)[:, None]:
            limited_alike(alone := problem.take(member), alone.values)
    except ModelError:  # the limits differ by row, and are known only where they were passed
        return False
    is_small = task.objective.plan.size <= _MOST_UNKNOWNS
    return isinstance(task.solver, Newton) and is_small and not (has_errors and problem.spec.doubt)


def _by_simulation(task: Task, run: Run, _: None) -> Refit | None:
    if not _can_simulate(task):
        return None
    members = np.arange(len(run.phi))[:, None]
    found = batch.joined([Matching(task.take(k), batch.take(run, k)).solved() for k in members])
    is_found = np.isfinite(found.phi + found.curvature.sum(-1)).all(-1, keepdims=True)
    task = weighted_at(task, phi := np.where(is_found, found.phi, run.phi))
    local = task.objective(phi)
    units, rows = small.inverse(local.basis), task.objective.rows
    slope = small.congruent(local.whole_curvature, units) - found.curvature
    slope[found.is_threshold] = 0.0
    tilt = Tilt(phi, small.apply(units.mT, local.gradient) / rows, slope / rows, found.gains)
    tilted = Tilted.extending(replace(task.objective, warm=local.warm), tilt=tilt)
    return Refit(replace(task, objective=tilted), np.where(is_found, phi, np.nan), is_root=True)
