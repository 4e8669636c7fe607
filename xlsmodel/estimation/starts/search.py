"""Newton's method from automatic starts, with more of them wherever the answer is in doubt."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from xlsmodel.estimation import batch
from xlsmodel.estimation.criteria import CRITERIA, Criterion, noise_determinant
from xlsmodel.estimation.eliminate import eliminate
from xlsmodel.estimation.loop import Solution, Status, estimate
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.starts.candidates import first_starts, further_starts, with_levels
from xlsmodel.estimation.starts.sampling import from_sample, sample_of

# Starts run side by side while they have no more rows than this between them.
_BATCH_ROWS = 200_000
# Of several starts for a linear model, only the leader goes on after this many steps.
_HEAT = 20
# The likelihood as if the inputs were exact: a function to minimise, near the root of a recursion.
_GUIDE = Criterion("guide", "", (noise_determinant,), is_likelihood=True)


def search(objective: Objective, solver: Newton, given: np.ndarray) -> Solution:
    """The best solution found. ``given`` is the user's θ, with NaN where there is none."""
    return _across_branches(objective, solver, _from_starts(objective, solver, given))


def _from_starts(objective: Objective, solver: Newton, given: np.ndarray) -> Solution:
    solution = None
    if (sample := sample_of(objective)) is not None:
        coarse = search(objective.on(sample), replace(solver, tol=max(solver.tol, 1e-2)), given)
        if is_sound(coarse).any():
            solution = from_sample(objective, solver, sample, coarse)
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
            objective, solver, solution, is_doubtful(objective, solution), further_starts
        )
    else:
        solution = _race(objective, solver, _guided(objective, solver, given), solution)
    return _retried(objective, solver, solution, ~is_sound(solution), first_starts)


def _across_branches(objective: Objective, solver: Newton, solution: Solution) -> Solution:
    """Samples between two branches of a curve make further minima, a standard error or so away."""
    problem, count = objective.problem, objective.count
    if problem.kernel.linear_in_data or not (count and objective.is_plain and problem.rows < 1000):
        return solution
    is_forked = is_sound(solution) & eliminate(problem, solution.phi).is_forked
    phi, score = batch.take((solution.phi, solution.score), np.flatnonzero(is_forked))
    steps = score.basis.transpose(2, 0, 1) * 2 * np.sqrt(score.cost / problem.rows)[:, None]
    return _retried(objective, solver, solution, is_forked, lambda _: phi + np.r_[steps, -steps])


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


def is_doubtful(objective: Objective, solution: Solution) -> np.ndarray:
    """Whether a lower minimum may lie at a start that has not been tried."""
    problem, score, count = objective.problem, solution.score, objective.count
    kernel, failed = problem.kernel, ~is_sound(solution)
    has_more = kernel.linear_in_parameters and kernel.coupled and not objective.region.sphere
    if not has_more:
        return np.zeros_like(failed)
    spec = problem.spec
    is_dynamic, is_long = spec.is_lagged or spec.is_free_form, problem.rows > 300
    if spec.latent or (is_dynamic and problem.exact_equations and not is_long):
        return failed | (score.cost > 1e3 * score.floor)
    # Where the errors bend the cost little, it is nearly the quadratic of least squares.
    bend = np.abs(score.curvature - score.metric)[:, :count, :count].max((1, 2))
    bent = bend > (0.25 if is_long else 0.08)
    misfit = score.cost > problem.rows + 5 * (2 * problem.rows) ** 0.5
    is_testable = not (problem.noise.levels or problem.noise.losses)
    return failed | (bent & (not (is_dynamic and is_long))) | (misfit & is_testable)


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
    hopeful = ~is_sound(best) | is_lower(objective, leader, best)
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
        (now > before) | ((now == before) & is_lower(objective, run, best)), run, best
    )


def is_lower(objective: Objective, run: Solution, best: Solution) -> np.ndarray:
    score = best.score
    margin = 1e-9 * score.cost + 1e3 * score.floor + (0 if objective.is_plain else 1e-6)
    wins = run.score.value < score.value - margin
    if objective.problem.spec.latent:
        # A moving average and its inverse fit equally well. The invertible one is the smaller.
        size, before = (np.abs(each.phi[:, : objective.count]).prod(-1) for each in (run, best))
        wins |= (run.score.value < score.value + margin) & (size < 0.99 * before)
    return wins & objective.has_value
