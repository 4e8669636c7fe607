"""Runs from several starts side by side, and the choice among them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.estimation import batch
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.plan import Start
from xlsmodel.estimation.solvers.domain import descend
from xlsmodel.estimation.solvers.loop import Run, Status
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.starts import forwards, lags

# Starts run side by side while they have no more rows than this between them.
_BATCH_ROWS = 200_000
# Of several starts for a linear model, only the leader goes on after this many steps.
HEAT = 20
# Values are tied within this share of the cost, within so many rounding floors, and within what
# differences leave of a criterion's terms.
_TIE, ROUNDINGS, _TIE_OF_TERMS = 1e-7, 1e3, 1e-6
# Two runs to the same moving average differ by less than this factor in its size.
SMALLER = 0.9999


def is_sound(run: Run) -> np.ndarray:
    return run.status == int(Status.CONVERGED)


def race(objective: Objective, solver: Newton, starts: np.ndarray, best: Run | None) -> Run:
    """Run from every start, and keep for each member the first of its best runs."""
    count, members, size = starts.shape
    if count == 1 and best is None:
        return descend(objective, solver, starts[0])
    has_heat = objective.problem.kernel.linear_in_parameters and solver.max_iter > HEAT
    brief = replace(solver, max_iter=HEAT) if has_heat else solver
    together, leader = max(_BATCH_ROWS // (members * objective.rows), 1), None
    for first in range(0, count, together):
        group = starts[first : first + together]
        repeated = objective.take(np.tile(np.arange(members), len(group)))
        runs = descend(repeated, brief, group.reshape(len(group) * members, size))
        for position in range(len(group)):
            run = batch.take(runs, position * members + np.arange(members))
            best = _better(objective, best, run, Status.CONVERGED)
            leader = _better(objective, leader, run, Status.OUT_OF_STEPS)
    assert best is not None and leader is not None
    hopeful = ~is_sound(best) | _is_preferred(objective, leader, best)
    hopeful = np.flatnonzero(hopeful & (leader.status == Status.OUT_OF_STEPS) & has_heat)
    if not len(hopeful):
        return best
    leading = objective.take(hopeful)
    run = descend(leading, solver, leader.start[hopeful])
    run = _better(leading, batch.take(best, hopeful), run, Status.CONVERGED)
    return batch.updated(best, hopeful, np.ones(len(hopeful), bool), run)


def _better(objective: Objective, best: Run | None, run: Run, wanted: Status) -> Run:
    """For each member, the one with the wanted status, or else with the lower value."""
    if best is None:
        return run
    before, now = (2 * (s.status == wanted) + np.isfinite(s.local.value) for s in (best, run))
    wins = (now > before) | ((now == before) & _is_preferred(objective, run, best))
    return batch.choose(wins, run, best)


def _is_preferred(objective: Objective, run: Run, best: Run) -> np.ndarray:
    """The lower of the two, unless only the other can be run forwards and the data allow that."""
    wins, problem = is_lower(objective, run, best), objective.problem
    if Start.FORWARDS not in objective.plan.starts or not lags.recursions(problem):
        return wins
    if not any((forwards.largest_pole(problem, each.phi) > 1).any() for each in (run, best)):
        return wins
    (runs_away, now), (ran_away, before) = (forwards.misfit(problem, r.phi) for r in (run, best))
    return np.where(runs_away == ran_away, wins, now < before)


def is_lower(objective: Objective, run: Run, best: Run) -> np.ndarray:
    """By more than the tolerance of a run, or rounding, would explain."""
    local, plan = best.local, objective.plan
    rounding = np.fmin(local.rounding_floor, run.local.rounding_floor)
    margin = _TIE * local.cost + ROUNDINGS * rounding + (0 if plan.is_plain else _TIE_OF_TERMS)
    wins = run.local.value < local.value - margin
    if objective.problem.spec.latent:
        size, before = (size_of_average(objective, each.phi) for each in (run, best))
        wins |= (run.local.value < local.value + margin) & (size < SMALLER * before)
    # At vast parameters rounding makes rows look dependent, and their cost is lost with them.
    return wins & (run.local.deficient <= local.deficient) & plan.has_value


def size_of_average(objective: Objective, phi: np.ndarray) -> np.ndarray:
    """Of moving averages that fit equally well, the invertible one has the least."""
    if polynomials := lags.averages(objective.problem):
        return lags.radii(objective.problem, polynomials, phi).prod(-1)
    # One that is written with a state for each lag shows no polynomial.
    return np.abs(phi[:, : objective.plan.count]).prod(-1)
