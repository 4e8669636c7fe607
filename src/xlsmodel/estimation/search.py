"""Newton's method from automatic starts, with more of them wherever the answer is in doubt."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from xlsmodel.estimation import batch
from xlsmodel.estimation.candidates import first_starts, further_starts, is_rugged, with_levels
from xlsmodel.estimation.criteria import CRITERIA, Criterion, noise_determinant
from xlsmodel.estimation.loop import Solution, Status, estimate
from xlsmodel.estimation.newton import Newton
from xlsmodel.estimation.objective import Objective
from xlsmodel.problem.problem import Problem

# Starts run side by side while they have no more rows than this between them.
_BATCH_ROWS = 200_000
# Of several starts for a linear model, only the leader goes on after this many steps.
_HEAT = 20
# The likelihood as if the inputs were exact: a function to minimise, near the root of a recursion.
_GUIDE = Criterion("guide", "", (noise_determinant,), is_likelihood=True)


def search(objective: Objective, solver: Newton, given: np.ndarray) -> Solution:
    """The best solution found. ``given`` is the user's start for θ, with NaN where there is none."""
    solution = None
    if (sample := _sample(objective)) is not None:
        coarse = search(objective.on(sample), replace(solver, tol=max(solver.tol, 1e-2)), given)
        if is_sound(coarse).any():
            solution = estimate(objective, solver, coarse.phi)
            # A sample that fits much better than the whole was not typical of it.
            expected = coarse.score.cost * objective.problem.rows / sample.rows
            is_typical = solution.score.cost <= 1.5 * expected + 1e3 * solution.score.floor
            if (is_sound(solution) & is_sound(coarse) & is_typical).all():
                return solution
    if len(given) and not np.isnan(given).any():
        theta = np.tile(given, (1, objective.problem.members, 1))
        solution = _race(objective, solver, with_levels(objective, theta), solution)
    elif objective.has_value:
        solution = _race(objective, solver, first_starts(objective, given), solution)
        return _retried(
            objective, solver, solution, _is_doubtful(objective, solution), further_starts
        )
    else:
        solution = _race(objective, solver, _guided(objective, solver, given), solution)
    return _retried(objective, solver, solution, ~is_sound(solution), first_starts)


def is_sound(solution: Solution) -> np.ndarray:
    return solution.status == Status.CONVERGED


def _guided(objective: Objective, solver: Newton, given: np.ndarray) -> np.ndarray:
    """Starts for a set of equations, which has false roots: the minimum of a related function."""
    problem, rough = objective.problem, replace(solver, tol=max(solver.tol, 1e-3))
    if problem.spec.is_lagged and problem.kernel.linear_in_data:
        noise = replace(problem.noise, losses={})
        guide = replace(objective, problem=problem.with_noise(noise), criterion=_GUIDE)
        return search(guide, rough, given).phi[None]
    guide = replace(objective, criterion=CRITERIA["xls"]).frozen(first_starts(objective, given)[0])
    return with_levels(objective, search(guide, rough, given).phi[None])


def _is_doubtful(objective: Objective, solution: Solution) -> np.ndarray:
    """Whether a lower minimum may lie at a start that has not been tried."""
    problem, score, count = objective.problem, solution.score, objective.count
    kernel, failed = problem.kernel, ~is_sound(solution)
    has_more = kernel.linear_in_parameters and kernel.coupled and not objective.region.sphere
    if not has_more or is_rugged(objective):
        return np.zeros_like(failed)
    # Where the errors bend the cost little, it is nearly the quadratic of least squares.
    bent = np.abs(score.curvature - score.metric)[:, :count, :count].max((1, 2)) > 0.25
    is_long_recursion = problem.spec.is_lagged and problem.rows > 200
    misfit = score.cost > problem.rows + 6 * (2 * problem.rows) ** 0.5
    return failed | (bent & (not is_long_recursion)) | (misfit & (not problem.noise.levels))


def _retried(
    objective: Objective,
    solver: Newton,
    solution: Solution,
    doubtful: np.ndarray,
    propose: Callable[[Objective], np.ndarray],
) -> Solution:
    # Someone who allows only a few steps wants to see those steps.
    if not doubtful.any() or solver.max_iter < _HEAT:
        return solution
    members = np.flatnonzero(doubtful)
    own = objective.take(members)
    best = _race(own, solver, propose(own), batch.take(solution, members))
    return batch.updated(solution, members, np.ones(len(members), bool), best)


def _race(
    objective: Objective, solver: Newton, found: np.ndarray, best: Solution | None
) -> Solution:
    """Run from every start, and keep for each member the first of its best solutions."""
    count, members, size = found.shape
    if count == 1 and best is None:
        return estimate(objective, solver, found[0])
    has_heat = objective.problem.kernel.linear_in_parameters and solver.max_iter > _HEAT
    brief = replace(solver, max_iter=_HEAT) if has_heat else solver
    together, leader = max(_BATCH_ROWS // (members * objective.problem.rows), 1), None
    for first in range(0, count, together):
        group = found[first : first + together]
        repeated = objective.take(np.tile(np.arange(members), len(group)))
        runs = estimate(repeated, brief, group.reshape(len(group) * members, size))
        for position in range(len(group)):
            run = batch.take(runs, position * members + np.arange(members))
            best = _better(objective, best, run, Status.CONVERGED)
            leader = _better(objective, leader, run, Status.OUT_OF_STEPS)
    assert best is not None and leader is not None
    hopeful = ~is_sound(best) | _is_lower(objective, leader, best)
    hopeful = np.flatnonzero(hopeful & (leader.status == Status.OUT_OF_STEPS) & has_heat)
    if not len(hopeful):
        return best
    own = objective.take(hopeful)
    run = estimate(own, solver, leader.start[hopeful])
    run = _better(own, batch.take(best, hopeful), run, Status.CONVERGED)
    return batch.updated(best, hopeful, np.ones(len(hopeful), bool), run)


def _better(objective: Objective, best: Solution | None, run: Solution, wanted: Status) -> Solution:
    """For each member, the one with the wanted status, or else with the lower value."""
    if best is None:
        return run
    before, now = (2 * (s.status == wanted) + np.isfinite(s.score.value) for s in (best, run))
    return batch.choose(
        (now > before) | ((now == before) & _is_lower(objective, run, best)), run, best
    )


def _is_lower(objective: Objective, run: Solution, best: Solution) -> np.ndarray:
    score = best.score
    margin = 1e-9 * score.cost + 1e3 * score.floor + (0 if objective.is_plain else 1e-6)
    return (run.score.value < score.value - margin) & objective.has_value


def _sample(objective: Objective) -> Problem | None:
    """A part of a long problem: spread over a static one, the beginning of a lagged one."""
    problem = objective.problem
    if problem.length < 4000 or not problem.is_sequential:
        return None
    least = 1000 + 30 * (objective.count + max(problem.spec.depths.values()))
    is_direct = objective.is_plain and problem.kernel.is_pseudo_linear and not problem.noise.losses
    if is_direct and not problem.kernel.coupled:
        return None  # one step solves it
    # With a single start and cheap steps, a sample saves less than it costs until it is longer.
    if problem.length < least * (12 if is_direct and not is_rugged(objective) else 4):
        return None
    wanted = max(problem.length // 16, least)
    if problem.spec.is_lagged:
        return problem.window(0, wanted)
    return problem.window(0, problem.length, problem.length // wanted | 1)
