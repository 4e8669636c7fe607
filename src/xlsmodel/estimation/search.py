"""Newton's method from automatic starts, with more of them wherever the answer is in doubt."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.estimation import batch, starts
from xlsmodel.estimation.acm import softened, softening
from xlsmodel.estimation.criteria import CRITERIA, Criterion, noise_determinant
from xlsmodel.estimation.frame import Frame
from xlsmodel.estimation.loop import Solution, Status, estimate
from xlsmodel.estimation.newton import Newton
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.survey import survey
from xlsmodel.problem.problem import Problem

# Starts run side by side while they have no more rows than this between them.
_BATCH_ROWS = 200_000
# The likelihood as if the inputs were exact: a function to minimise, near the root of a recursion.
_GUIDE = Criterion("guide", "", (noise_determinant,), is_likelihood=True)


def search(objective: Objective, solver: Newton, given: np.ndarray) -> Solution:
    """The best solution found. ``given`` is the user's start for θ, with NaN where there is none."""
    sample, solution = _sample(objective), None
    if sample is not None:
        coarse = search(objective.on(sample), replace(solver, tol=max(solver.tol, 1e-4)), given)
        if is_sound(coarse).any():
            solution = estimate(objective, solver, coarse.phi)
            # A sample that fits much better than the whole was not typical of it.
            typical = (
                solution.score.cost * sample.rows
                < 1.5 * coarse.score.cost * objective.problem.rows
                + solution.score.floor * 1e3 * sample.rows
            )
            if (is_sound(solution) & is_sound(coarse) & typical).all():
                return solution
    if not np.isnan(given).any():
        theta = np.tile(given, (objective.problem.members, 1))
        solution = _best_of(objective, solver, _with_levels(objective, theta[None]), solution)
        if (
            is_sound(solution).all()
            or (solution.status == Status.OUT_OF_STEPS).all()
            and solver.max_iter < 100
        ):
            return solution
        return _retried(objective, solver, solution, ~is_sound(solution), first_starts)
    if not objective.has_value:
        guided = _guided(objective, solver, given)
        solution = _best_of(objective, solver, guided, solution)
        return _retried(objective, solver, solution, ~is_sound(solution), first_starts)
    solution = _best_of(objective, solver, first_starts(objective, given), solution)
    return _retried(objective, solver, solution, _is_doubtful(objective, solution), _further_starts)


def is_sound(solution: Solution) -> np.ndarray:
    return solution.status == Status.CONVERGED


def first_starts(objective: Objective, given: np.ndarray | None = None) -> np.ndarray:
    """The starts that are always tried: (starts, members, len(φ))."""
    problem, count = objective.problem, objective.count
    given = np.full(count, np.nan) if given is None else given
    unit = np.ones((1, objective.levels))
    if not problem.kernel.linear_in_parameters:
        plain = replace(
            objective,
            criterion=CRITERIA["xls"],
            has_levels=False,
            region=objective.region.resized(count, 0),
        )
        return _with_levels(objective, survey(plain, given))
    if objective.region.sphere:
        return _with_levels(objective, starts.on_sphere(problem, objective.region, unit))
    theta = np.where(np.isnan(given), starts.least_squares(problem, unit), given)
    found = _with_levels(objective, theta[None])
    if (
        problem.spec.is_lagged
        and problem.kernel.coupled
        and not problem.spec.latent
        and np.isnan(given).all()
    ):
        # Least squares takes the noise of a recursion for a lack of memory.
        for phi in found:
            phi[:, :count] = starts.total_least_squares(problem, phi)
    return found


def _with_levels(objective: Objective, thetas: np.ndarray) -> np.ndarray:
    """Each θ with variances: in equal shares, and in a recursion with each in turn dominant."""
    problem, levels = objective.problem, objective.levels
    if not levels:
        return thetas
    shares = [np.ones(levels)]
    if (
        levels > 1
        and problem.spec.is_lagged
        and problem.kernel.roles.uncertain
        and len(thetas) == 1
    ):
        shares += list(1 + 15 * np.eye(levels)[:4])
    return np.stack(
        [
            np.concatenate([theta, starts.initial_variances(problem, theta, own)], axis=1)
            for theta in thetas
            for own in shares
        ]
    )


def _further_starts(objective: Objective) -> np.ndarray:
    problem, count = objective.problem, objective.count
    theta = starts.least_squares(problem, np.ones((1, objective.levels)))
    phi = _with_levels(objective, theta[None])[0]
    found = [theta, starts.total_least_squares(problem, phi)]
    affordable = int(np.clip(3e6 / (problem.rows * (1 + count) ** 2), 2, 8 * count))
    if problem.exact_equations and problem.spec.is_lagged and not objective.levels:
        found.append(_by_continuation(objective, found[1]))
    return _with_levels(
        objective, np.concatenate([found, starts.scattered(problem, phi, affordable)])
    )


def _by_continuation(objective: Objective, theta: np.ndarray) -> np.ndarray:
    """Let exact equations err, which smooths away local minima, and then less and less."""
    spreads = softening(Frame(objective.problem, theta))
    for share in 0.3 * 0.2 ** np.arange(6):
        soft = softened(objective.problem, {row: share * s for row, s in spreads.items()})
        theta = estimate(objective.on(soft), Newton(30, 1e-3), theta).phi
    return theta


def _guided(objective: Objective, solver: Newton, given: np.ndarray) -> np.ndarray:
    """Starts for a set of equations, which has false roots: the minimum of a related function."""
    problem, rough = objective.problem, replace(solver, tol=max(solver.tol, 1e-3))
    if problem.spec.is_lagged and problem.kernel.linear_in_data:
        noise = replace(problem.noise, losses={})
        guide = replace(objective, problem=problem.with_noise(noise), criterion=_GUIDE)
        return search(guide, rough, given).phi[None]
    guide = replace(objective, criterion=CRITERIA["xls"]).frozen(first_starts(objective, given)[0])
    return _with_levels(objective, search(guide, rough, given).phi[None])


def _is_doubtful(objective: Objective, solution: Solution) -> np.ndarray:
    """Whether a lower minimum may lie elsewhere."""
    problem, score, count = objective.problem, solution.score, objective.count
    kernel, failed = problem.kernel, ~is_sound(solution)
    if not (kernel.linear_in_parameters and kernel.coupled) or objective.region.sphere:
        return np.zeros_like(failed)
    is_dynamic = problem.spec.is_lagged or problem.spec.is_free_form
    if problem.spec.latent or (is_dynamic and problem.exact_equations):
        return score.cost > 1e3 * score.floor
    # Where the errors bend the cost little, it is nearly the quadratic of least squares.
    bent = np.abs(score.curvature - score.metric)[:, :count, :count].max((1, 2)) > 0.25
    misfit = score.cost > problem.rows + 6 * np.sqrt(2 * problem.rows)
    return (
        failed
        | (bent & (not is_dynamic or problem.rows < 200))
        | (misfit & (not problem.noise.levels))
    )


def _retried(
    objective: Objective, solver: Newton, solution: Solution, doubtful: np.ndarray, propose
) -> Solution:  # type: ignore[no-untyped-def]
    if not doubtful.any():
        return solution
    members = np.flatnonzero(doubtful)
    own, before = objective.take(members), batch.take(solution, members)
    brief = replace(solver, max_iter=min(solver.max_iter, 100))
    return batch.updated(
        solution, members, np.ones(len(members), bool), _best_of(own, brief, propose(own), before)
    )


def _best_of(
    objective: Objective, solver: Newton, found: np.ndarray, best: Solution | None
) -> Solution:
    """Run from every start, and keep for each member the first of its best solutions."""
    count, members, size = found.shape
    together = max(_BATCH_ROWS // (members * objective.problem.rows), 1)
    for first in range(0, count, together):
        group = found[first : first + together]
        repeated = (
            objective.take(np.tile(np.arange(members), len(group))) if len(group) > 1 else objective
        )
        runs = estimate(repeated, solver, group.reshape(len(group) * members, size))
        for position in range(len(group)):
            run = (
                runs
                if len(group) == 1
                else batch.take(runs, position * members + np.arange(members))
            )
            best = (
                run if best is None else batch.choose(_is_better(objective, run, best), run, best)
            )
    assert best is not None
    return best


def _is_better(objective: Objective, run: Solution, best: Solution) -> np.ndarray:
    def standing(solution: Solution) -> np.ndarray:
        return 2 * is_sound(solution) + np.isfinite(solution.score.value)

    score = best.score
    margin = 1e-9 * score.cost + 1e3 * score.floor + (0 if objective.is_plain else 1e-6)
    lower = (run.score.value < score.value - margin) & objective.has_value
    return (standing(run) > standing(best)) | ((standing(run) == standing(best)) & lower)


def _sample(objective: Objective) -> Problem | None:
    """A sixteenth of a long problem: spread over a static one, the beginning of a lagged one."""
    problem = objective.problem
    least = 1000 + 30 * (objective.count + max(problem.spec.depths.values(), default=0))
    is_direct = objective.is_plain and problem.kernel.is_pseudo_linear and not problem.noise.losses
    if is_direct and not (problem.spec.is_lagged and problem.exact_equations):
        if not problem.kernel.coupled:
            return None  # one step solves it
        least *= 3
    if problem.length < 4 * least or not problem.is_sequential:
        return None
    wanted = max(problem.length // 16, min(least, 1500) if is_direct else least)
    if problem.spec.is_lagged:
        return problem.window(0, wanted)
    return problem.window(0, problem.length, problem.length // wanted | 1)
