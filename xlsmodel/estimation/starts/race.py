"""Runs from several starts side by side, and the choice among them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.estimation import batch
from xlsmodel.estimation.objective import LocalModel, Objective
from xlsmodel.estimation.plan import Start
from xlsmodel.estimation.solvers.domain import descend
from xlsmodel.estimation.solvers.loop import Run, Status, preceded
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.starts import forwards, lags
from xlsmodel.linalg import small

# Starts run side by side while they have no more rows than this between them.
_BATCH_ROWS = 200_000
# Of several starts, only the leader goes on after this many steps: if θ enters linearly, or not.
HEAT, _LEG = 20, 60
# Equations with no value have their root within so many steps, or crawl towards none.
_MOST_FOR_ROOT = 100
# A leg leads nowhere if it gains less than this share of the cost, and inflates errors beyond this.
_LEAST_GAIN, _CANCELLING = 0.01, 1e4
# A parameter that crosses so many powers of ten in a leg is making up for a far origin.
_DECADES = 3
# Values are tied within this share of the cost, within so many rounding floors, and within what
# differences leave of a criterion's terms.
_TIE, ROUNDINGS, _TIE_OF_TERMS = 1e-7, 1e3, 1e-6
# Two runs to the same moving average differ by less than this factor in its size.
SMALLER = 0.9999


def is_sound(run: Run) -> np.ndarray:
    return run.status == int(Status.CONVERGED)


def misfits(objective: Objective, run: Run) -> np.ndarray:
    """Whether a cost that follows χ² is five of its standard deviations too high."""
    rows = objective.problem.rows
    return run.local.cost > rows + 5 * (2 * rows) ** 0.5


def race(
    objective: Objective, solver: Newton, starts: np.ndarray, best: Run | None, is_own: bool = False
) -> Run:
    """Run from every start, and keep for each member the first of its best runs.

    If the start ``is_own``, the user chose it, and it gets all its steps.
    """
    count, members, size = starts.shape
    if not (is_own or objective.plan.has_value):
        solver = replace(solver, max_iter=min(solver.max_iter, _MOST_FOR_ROOT))
    is_patient = is_own or objective.problem.kernel.linear_in_parameters
    if count == 1 and best is None:
        return (descend if is_patient else _in_legs)(objective, solver, starts[0])
    heat = HEAT if objective.problem.kernel.linear_in_parameters else _LEG
    has_heat = solver.max_iter > heat
    brief = replace(solver, max_iter=heat) if has_heat else solver
    together, leader = max(_BATCH_ROWS // (members * objective.rows), 1), None
    # Roots have no values to compare, so the first one stands and other starts are only a reserve.
    is_reserve = not objective.plan.has_value
    for group in np.split(starts, range(1 if is_reserve else together, count, together)):
        if is_reserve and leader and best and is_sound(best).all():
            break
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
    if is_patient:
        run = descend(leading, solver, leader.start[hopeful])
    else:
        run = _with_further_legs(leading, solver, batch.take(leader, hopeful))
    run = _better(leading, batch.take(best, hopeful), run, Status.CONVERGED)
    return batch.updated(best, hopeful, np.ones(len(hopeful), bool), run)


def _in_legs(objective: Objective, solver: Newton, start: np.ndarray) -> Run:
    run = descend(objective, replace(solver, max_iter=min(_LEG, solver.max_iter)), start)
    return run if small.every(is_sound(run)) else _with_further_legs(objective, solver, run)


def _with_further_legs(objective: Objective, solver: Newton, run: Run) -> Run:
    """Go on after a first leg, unless terms only cancel ever more closely, for little gain."""
    for taken in range(_LEG, solver.max_iter, _LEG):
        if not len(members := np.flatnonzero(run.status == Status.OUT_OF_STEPS)):
            break
        before, leg = batch.take(run, members), min(_LEG, solver.max_iter - taken)
        after = descend(objective.take(members), replace(solver, max_iter=leg), before.phi)
        is_lost = (
            (after.status == Status.OUT_OF_STEPS)
            & (before.local.value - after.local.value < _LEAST_GAIN * before.local.cost)
            & ~(np.abs(np.log10(np.abs(after.phi / before.phi))) > _DECADES).any(-1)
            & (inflation(after.local).max(-1) > inflation(before.local).max(-1).clip(_CANCELLING))
        )
        after = preceded(after, (values[:-1] for values in before.history))._replace(
            start=before.start, status=np.where(is_lost, Status.STALLED, after.status)
        )
        run = batch.updated(run, members, np.ones(len(members), bool), after)
    return run


def inflation(local: LocalModel) -> np.ndarray:
    """How many times larger each parameter's error is than it would be alone."""
    return small.norm(local.basis) * local.norms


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
    is_tied = np.abs(run.local.value - best.local.value) <= margin(objective, run, best)
    if is_tied.all() or not any(forwards.is_unstable(problem, r.phi) for r in (run, best)):
        return wins
    (runs_away, now), (ran_away, before) = (forwards.misfit(problem, r.phi) for r in (run, best))
    is_better = np.where(runs_away, wins & (now < before), wins | (now < before))
    return np.where(runs_away == ran_away, wins, is_better)


def margin(objective: Objective, run: Run, best: Run) -> np.ndarray:
    """The difference in value that the tolerance of a run, or rounding, would explain."""
    rounding = np.fmin(best.local.rounding_floor, run.local.rounding_floor)
    of_terms = 0 if objective.plan.is_plain else _TIE_OF_TERMS
    return _TIE * best.local.cost + ROUNDINGS * rounding + of_terms


def is_lower(objective: Objective, run: Run, best: Run) -> np.ndarray:
    """By more than the margin; or within it, and nearer to an invertible moving average."""
    local, tie = best.local, margin(objective, run, best)
    wins = run.local.value < local.value - tie
    if objective.problem.spec.latent:
        size, before = (size_of_average(objective, each.phi) for each in (run, best))
        wins |= (run.local.value < local.value + tie) & (size < SMALLER * before)
    # At vast parameters rounding makes rows look dependent, and their cost is lost with them.
    return wins & (run.local.deficient <= local.deficient) & objective.plan.has_value


def size_of_average(objective: Objective, phi: np.ndarray) -> np.ndarray:
    """Of moving averages that fit equally well, the invertible one has the least."""
    if polynomials := lags.averages(objective.problem):
        return lags.radii(objective.problem, polynomials, phi).prod(-1)
    # One that is written with a state for each lag shows no polynomial.
    return np.abs(phi[:, : objective.plan.count]).prod(-1)
