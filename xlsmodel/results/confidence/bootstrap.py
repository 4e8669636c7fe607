"""The parametric bootstrap: refit records drawn from the fitted model."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from xlsmodel.errors import ConvergenceError, ModelError
from xlsmodel.estimation.solve import solve
from xlsmodel.estimation.starts.race import is_sound
from xlsmodel.estimation.task import Task
from xlsmodel.estimation.tilted import Tilted
from xlsmodel.linalg.vectors import Vector
from xlsmodel.results.counts import held_at_zero
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.uncertainty import Uncertainty
from xlsmodel.simulation.parallel import distribute, seeded_batches
from xlsmodel.simulation.resample import resample

if TYPE_CHECKING:
    from xlsmodel.arguments import Seed

# Refits that fail are likely to be the extreme ones, so an interval cannot do without many.
_MOST_FAILURES = 0.1


def bootstrap(
    fit: Estimates, level: float, runs: int, rng: Seed | None, n_jobs: int | None
) -> np.ndarray:
    """The lower and the upper limit of each free parameter.

    Each refit's error is measured in its own standard errors. That matters with noisy inputs:
    the presumed ones range more widely than the true ones, so the refits scatter too little, and
    their standard errors shrink to match. Where a constraint, a penalty or a kink in the loss
    leaves no standard error to trust, the limits are percentiles of the refits.
    """
    task, phi, objective = fit.task, fit.run.phi, fit.task.objective
    if held_at_zero(objective.problem, phi):
        raise ModelError(
            "the fit holds some counts' means at zero, so no record drawn from it would show their "
            'scatter. Use method="profile".'
        )
    fitted = (task, phi, fit.uncertainty.variances, fit.truth.values)
    jobs = [(*fitted, *batch) for batch in seeded_batches(runs, task.problem.rows, rng)]
    if runs < (least := round(2 / (1 - level)) - 1):
        raise ModelError(f"an interval of level {level} needs at least {least} runs, not {runs}.")
    estimates, errors = np.concatenate(distribute(_refit, jobs, n_jobs), axis=1)
    if (failed := runs - len(estimates)) > _MOST_FAILURES * runs:
        raise ConvergenceError(
            f"{failed} of the bootstrap's {runs} refits failed, too many for an interval. The data "
            'determine the parameters poorly; method="profile" shows how poorly.',
            fit,
        )
    tails = [(1 - level) / 2, (1 + level) / 2]
    # Weibull's positions put a new draw between the limits with just the stated chance.
    percentiles = np.quantile(estimates, tails, axis=0, method="weibull")
    if objective.constraints or objective.smoothed is not objective:
        return percentiles
    centre, error = (
        phi[0, : objective.plan.count],
        fit.uncertainty.errors[0, : objective.plan.count],
    )
    pivots = np.nanquantile((centre - estimates) / errors, tails, axis=0, method="weibull")
    return np.where(error > 0, centre + error * pivots, percentiles)


def _refit(
    task: Task,
    phi: np.ndarray,
    variances: np.ndarray,
    entries: Vector,
    runs: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """The estimates and the standard errors of those refits that converge."""
    drawn = resample(task.problem, phi, variances, entries, rng, runs)
    theta = phi[0, : task.objective.plan.count]
    evidence = tuple(each.redrawn(theta, rng, runs) for each in task.objective.evidence)
    objective = task.objective
    objective = objective.for_normal_errors if isinstance(objective, Tilted) else objective
    task = replace(task, objective=replace(objective, evidence=evidence))
    task, run = solve(task.on(drawn), phi.repeat(runs, 0))
    found = np.stack([run.phi, Uncertainty(task, run).errors])
    return found[:, is_sound(run), : task.objective.plan.count]
