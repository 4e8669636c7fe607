"""What the formulas leave of a bias, found by simulation."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from xlsmodel.estimation import batch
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

# In standard errors. The simulation's own noise is not worth a smaller gain.
_WORTHWHILE = 0.5


@dataclass(frozen=True)
class Remainder(Review[None]):
    cause = "the equations bend sharply within the noise, or errors under a loss may not be normal"

    def finds(self, task: Task, run: Run) -> Finding[None]:
        size = left_by_expansion(task, run)
        # That the law may matter is reason to look, but no proof of a bias to report.
        if task.options.criterion in ("auto", "debiased") and _can_simulate(task):
            size = size + resting_on_law(task, run)
        return Finding(is_sound(run) & (size > _WORTHWHILE), None)

    @property
    def remedies(self) -> tuple[Remedy[None], ...]:
        return (_by_simulation,)


def _can_simulate(task: Task) -> bool:
    problem = task.objective.problem
    has_errors = problem.noise.noisy & problem.layout.errors.keys()
    return isinstance(task.solver, Newton) and not (has_errors and problem.spec.doubt)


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
