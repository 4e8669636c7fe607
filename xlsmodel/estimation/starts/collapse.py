"""Whether parameters have lost their separate effects only where a search ended, or everywhere.

Two peaks that have merged, or one that has left the data, are the fault of the search.
"""

from __future__ import annotations

import numpy as np

from xlsmodel.estimation.objective import LEAST_SEEN, Objective
from xlsmodel.estimation.plan import Guess
from xlsmodel.estimation.solvers.loop import Run
from xlsmodel.estimation.solvers.step import resting
from xlsmodel.estimation.starts.candidates import further_starts
from xlsmodel.estimation.starts.draws import Draws
from xlsmodel.estimation.starts.projection import excerpt_of
from xlsmodel.estimation.starts.race import ROUNDINGS, misfits
from xlsmodel.linalg import small

# A parameter takes part in an unseen direction if it has this share of it.
_SHARE = 1e-4
# Other points of each kind to look from; and so many must see everything, as one may by rounding.
_PROBES, _WITNESSES = 6, 2


def unseen(objective: Objective, run: Run) -> np.ndarray:
    """Of one member, the parameters in a direction that no data see and no constraint holds."""
    count, local, details = objective.plan.count, run.local, run.details
    if not count or not np.isfinite(local.metric).all() or details.ties[0]:
        return np.zeros(count, bool)
    basis = local.basis[0, :count, :count]
    normals = [basis * resting(objective.region, run.phi)[0, :count, None]]
    normals += [details.normals[0] @ basis, basis[details.pressed[0]]]
    if objective.region.sphere:
        normals.append(objective.region.normals(run.phi)[0, :, :count] @ basis)
    across = small.projector(np.concatenate(normals)[None])
    strengths, directions = np.linalg.eigh(
        small.confined(local.metric[:, :count, :count], across)[0]
    )
    parts = np.abs(basis @ directions[:, strengths < LEAST_SEEN]) * local.norms[0, :count, None]
    return np.asarray((parts > _SHARE * parts.max(0)).any(1))


def has_collapsed(objective: Objective, run: Run) -> bool:
    """Whether one member ended blind where others see, with a fit that may not be the best."""
    plan, local = objective.plan, run.local
    is_regression = plan.guess is Guess.REGRESSION or (
        objective.problem.spec.groups.inner and objective.problem.kernel.is_pseudo_linear
    )
    if is_regression or not (lost := unseen(objective, run)).any():
        return False
    is_exact = local.cost <= ROUNDINGS * local.rounding_floor
    if not run.status and (is_exact or (plan.is_chi_square and not misfits(objective, run))):
        return False
    witnesses, smoothed = 0, objective.smoothed
    for theta in _elsewhere(smoothed, run.phi[0, : plan.count], lost):
        phi = np.r_[theta, run.phi[0, plan.count :]][None]
        there = run._replace(phi=phi, local=smoothed(phi))
        is_finite = np.isfinite(there.local.metric).all() and np.isfinite(there.local.cost[0])
        witnesses += is_finite and not unseen(objective, there).any()
        if witnesses == _WITNESSES:
            return True
    return False


def _elsewhere(objective: Objective, theta: np.ndarray, lost: np.ndarray) -> np.ndarray:
    """Random θ. A survey draws first the parameters that were lost, and then all."""
    problem = objective.problem
    if objective.plan.guess is not Guess.SURVEY:
        return further_starts(objective)[:_PROBES, 0, : len(theta)]
    region, unknown = objective.region.resized(len(theta), 0), np.full(len(theta), np.nan)
    excerpt = excerpt_of(problem, region, problem.values | problem.first_guesses, unknown)
    givens = np.where(lost, np.nan, theta), unknown
    return np.vstack([Draws(excerpt, given, _PROBES, attempt=1).theta[0] for given in givens])
