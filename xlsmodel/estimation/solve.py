"""Run a planned fit from its starts to its estimate."""

from __future__ import annotations

from dataclasses import replace
from itertools import chain
from operator import methodcaller

import numpy as np

from xlsmodel.estimation import batch
from xlsmodel.estimation.counts import with_fitted_means
from xlsmodel.estimation.identifiability import require_distinct_levels
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.plan import Guess
from xlsmodel.estimation.relative import expected_magnitudes
from xlsmodel.estimation.solvers.domain import descend
from xlsmodel.estimation.solvers.loop import Run, Solver, Status, estimate, preceded
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.starts.candidates import first_starts
from xlsmodel.estimation.starts.race import is_lower, is_sound
from xlsmodel.estimation.starts.rivals import most_feasible
from xlsmodel.estimation.starts.sampling import eased, from_sample, may_mislead, sample_of
from xlsmodel.estimation.starts.search import is_doubtful, search
from xlsmodel.estimation.task import Task
from xlsmodel.estimation.terms.levels import Definite
from xlsmodel.linalg import small
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.counts import for_starts

# Rounds that update the levels or the weights converge linearly, and usually within ten.
_USUAL_ROUNDS, _MOST_ROUNDS = 15, 100
# They end when φ moves by these shares of the residuals, and weights by this mean squared share.
_LEVEL_TOLERANCE, _WEIGHT_TOLERANCE, _STEADY = 1e-5, 1e-7, 1e-10
# Where rounds are slow, or true values keep leaping: by so many standard errors, and by this.
_SLIGHT, _CALM = 0.2, 1e-4
_FEW_STEPS = 8
# How far costs are still eased in the stages of hardening them, and a tolerance to test for those.
_STAGES, _ROUGH = (5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6), 1e-3
_COARSE = Newton(15, 1e-2)
# Weights swing if they take back this share of their last move.
_SWING = 0.4
# A move within so many times the rounding floor is none.
_ROUNDINGS = 100
# A rounding floor above this share of the cost may spoil the eleventh digit, on so few rows.
_CANCELLING, _FEW_ROWS = 1e-22, 100


def solve(task: Task, start: np.ndarray | None = None) -> tuple[Task, Run]:
    """The run, and the task as it then stands. ``start`` is φ for each member.

    Call it with numpy's floating-point warnings off: a failed trial step is a NaN by design.
    """
    objective = task.objective.with_losses(methodcaller("eased"))
    solver, given, problem = task.solver, task.given, objective.problem
    if start is None and problem.guide and not problem.is_separable:
        # Where rows share true values, a far start makes them slow to find without the guide.
        task, start = _guided_start(task, objective.on(for_starts(problem)))
        objective = task.objective.with_losses(methodcaller("eased"))
    if objective.plan.levels > 1 and start is None:
        require_distinct_levels(objective.smoothed, given)
    if start is not None:
        run = _resumed(objective, solver, start)
    elif isinstance(solver, Newton):
        run = search(objective, solver, given)
    else:
        run = _from_best_start(objective, solver, given)
    if objective is not task.objective:
        if problem.spec.groups.inner and run.local.warm:
            task, run = _with_groups_kept(task, run)
        run = _hardened(task.objective, solver, run)
    if task.problem.noise.links and isinstance(solver, Newton):
        run = _without_barrier(task.objective, solver, run)
    if task.problem.noise.magnitudes:
        task, run = _reweighted(task, run)
    if task.problem.spec.by_label and run.local.warm:
        task, run = _with_groups_kept(task, run)
    if isinstance(solver, Newton):
        task, run = _polished(task, run)
    return with_fitted_means(task, run)


def _hardened(objective: Objective, solver: Solver, eased: Run) -> Run:
    """From the minimum of the eased costs to that of the true ones.

    Steps along a steep wall that curves must be tiny, so one that binds is raised in stages.
    """
    rise = objective.gradient(eased.phi, (), _ROUGH).value - eased.local.value
    run, shares = eased, _STAGES if (rise > objective.rows).any() else ()
    for stage in (*(objective.with_losses(methodcaller("eased", s)) for s in shares), objective):
        run = preceded(_run(stage, solver, run.phi), (values[:-1] for values in run.history))
    return run


def _guided_start(task: Task, guide: Objective) -> tuple[Task, np.ndarray]:
    """A likelihood would take the guide's rough sigmas at their word, and may lose its levels."""
    if guide.criterion.is_likelihood:
        starts = first_starts(guide, task.given)
        if guide.plan.guess is not Guess.SURVEY or len(starts) == 1:
            return task, starts[0]
        values = np.nan_to_num([guide(phi).value for phi in starts], nan=np.inf)
        return task, starts[values.argmin(0), np.arange(starts.shape[1])]
    run = search(guide, Newton(), task.given)
    if task.spec.groups.inner and run.local.warm:  # far from an origin, they move much with θ
        task, run = _with_groups_kept(task, run)
    return task, run.phi


def _without_barrier(objective: Objective, solver: Newton, run: Run) -> Run:
    """The exact optimum, for the members whose covariances have a regular one nearby."""
    problem = objective.problem
    if len(problem.noise.error_blocks) == len({*chain(*problem.noise.links)}):
        return run
    free = objective.on(problem.with_noise(replace(problem.noise, barrier=0.0)))
    again = estimate(free, replace(solver, max_iter=min(solver.max_iter, _FEW_STEPS)), run.phi)
    # Profiles go on with the barrier, and so rise from the value that has it.
    barrier = Definite()(InnerSolution(Linearisation(problem, again.phi)))[:, 0]
    local = again.local._replace(value=again.local.value + barrier)
    again = again._replace(local=local, history=run.history, start=run.start)
    return batch.choose(is_sound(run) & is_sound(again) & np.isfinite(barrier), again, run)


def _with_groups_kept(task: Task, run: Run) -> tuple[Task, Run]:
    """What is reported of the groups is then found from where the search left them."""
    problem, (warm,) = task.objective.problem, run.local.warm
    root = problem.noise.at(run.phi[:, task.objective.plan.count :])
    found: Vector = {
        name: problem.values[name] + np.nan_to_num(shift) * is_sound(run)[:, None]
        for name, shift in root.rows_in(problem.spec.by_label)(warm.errors).items()
    }
    whole, used = (p.with_guesses(found) for p in (task.problem, problem))
    task = replace(task, problem=whole, objective=task.objective.on(used))
    return task, run._replace(local=run.local._replace(warm=()))


def _resumed(objective: Objective, solver: Solver, start: np.ndarray) -> Run:
    """One run, by way of a sample where the curvature of the whole is slow to find."""
    is_slow = objective.plan.reads_solution and not objective.plan.has_value
    if is_slow and isinstance(solver, Newton) and (sample := sample_of(objective)):
        coarse = estimate(objective.on(sample), _COARSE, start)
        if is_sound(coarse).all() and not may_mislead(objective, coarse):
            return from_sample(objective, solver, sample, coarse)
    return _run(objective, solver, start)


def _from_best_start(objective: Objective, solver: Solver, given: np.ndarray) -> Run:
    """Run from the user's start, the method's own, or the one from which Newton's method did best.

    If that run goes astray, or Newton's method finds a lower minimum, run again from there.
    """
    smoothed, found = objective.smoothed, None
    if len(given) and not np.isnan(given).any():
        levels = first_starts(smoothed, given)[0, :, len(given) :]
        return _run(objective, solver, np.hstack([np.tile(given, (len(levels), 1)), levels]))
    is_same = not objective.needs_cvxpy
    phi = (
        solver.own_start(objective) if np.isnan(given).all() and not objective.plan.levels else None
    )
    if phi is None:
        found = search(smoothed, Newton(), given)
        is_easy = (
            is_same and objective.problem.kernel.is_pseudo_linear and not objective.plan.levels
        )
        phi = found.start if is_easy else found.phi
        if objective.constraints.relations and len(phi) == 1:
            phi = most_feasible(objective, phi)
    run = _run(objective, solver, phi)
    if not is_same or (run.status == Status.OUT_OF_STEPS).any():
        return run
    if found is None:
        if not is_doubtful(objective, run).any():
            return run
        found = search(smoothed, Newton(), given)
    beaten = is_sound(found) & (is_lower(objective, found, run) | ~is_sound(run))
    if not beaten.any():
        return run
    return _run(objective, solver, np.where(beaten[:, None], found.phi, run.phi))


def _run(objective: Objective, solver: Solver, phi: np.ndarray) -> Run:
    """One run; or, for a solver that moves θ alone, runs in turn with updates of the levels."""
    if not objective.plan.levels or solver.moves_levels(objective):
        return (descend if isinstance(solver, Newton) else estimate)(objective, solver, phi)
    count, smoothed = objective.plan.count, objective.smoothed
    for _ in range(_MOST_ROUNDS):
        run = estimate(objective.frozen(phi), solver, phi[:, :count])
        phi = np.concatenate([run.phi, phi[:, count:]], axis=1)
        held = replace(
            smoothed,
            region=replace(smoothed.region, sphere=()).holding(
                np.arange(phi.shape[1]) < count, phi
            ),
        )
        update = estimate(held, Newton(), phi)
        converged = _has_converged(objective, update, phi, _LEVEL_TOLERANCE)
        phi = update.phi
        if (converged | ~is_sound(run)).all():
            break
    status = np.where(
        is_sound(run), np.where(converged, update.status, Status.OUT_OF_STEPS), run.status
    )
    local = smoothed(phi)._replace(warm=())
    if objective.needs_cvxpy:  # only the solver knows it
        local = local._replace(cost=run.local.cost)
    return run._replace(phi=phi, local=local, status=status, start=phi)


def _has_converged(objective: Objective, run: Run, before: np.ndarray, share: float) -> np.ndarray:
    """Whether φ has moved by less than this share of the residuals' size."""
    local = run.local
    moved = small.apply(small.inverse(local.basis), run.phi - before)
    scale = local.cost if objective.plan.is_plain else objective.problem.rows
    return np.vecdot(moved, moved) <= share**2 * scale + _ROUNDINGS * local.rounding_floor


def _reweighted(task: Task, run: Run) -> tuple[Task, Run]:
    """Make relative errors proportional to the true values, and refit until those converge."""
    objective, tolerance, steady = task.objective, _WEIGHT_TOLERANCE, _STEADY
    is_slow = objective.plan.reads_solution and sample_of(objective)
    solver = eased(task.solver) if is_slow else task.solver
    last, share = np.zeros(1), np.ones((len(run.phi), 1))
    for count in range(_MOST_ROUNDS):
        if is_slow or (count == _USUAL_ROUNDS and not objective.problem.kernel.linear_in_data):
            tolerance, steady = _SLIGHT / np.sqrt(objective.rows), _CALM
        problem, before = task.problem, run.phi
        old, wanted = problem.noise.magnitudes, expected_magnitudes(task, before)
        move = np.hstack([np.log(wanted[name] / old[name]) for name in old])
        # A true value that leaps between two branches would keep the weights swinging.
        swings = (move * last).sum(-1) < -_SWING * np.square(last).sum(-1)
        last, share = move, np.where(swings[:, None], share / 2, share)
        new = {name: old[name] * (wanted[name] / old[name]) ** share for name in old}
        task = task.on(problem.with_noise(replace(problem.noise, magnitudes=new)))
        earlier = (values[:-1] for values in run.history)
        run = preceded(_run(task.objective, solver, before), earlier)
        is_steady = np.square(share * move).mean(-1) < steady
        converged = _has_converged(task.objective, run, before, tolerance) & is_steady
        if (converged | ~is_sound(run)).all():
            break
    return task, run._replace(
        status=np.where(is_sound(run) & ~converged, Status.OUT_OF_STEPS, run.status)
    )


def _polished(task: Task, run: Run) -> tuple[Task, Run]:
    """Repeat the last steps in extended precision where the terms of g nearly cancel.

    Rounding errors average out over many rows, so a long record needs this less, and it is slow.
    """
    problem, local = task.objective.problem, run.local
    rough = local.rounding_floor > _CANCELLING * max(problem.rows / _FEW_ROWS, 1) ** 2 * local.cost
    if not small.some(rough) or problem.noise.counted:  # no count has digits that this would save
        return task, run
    rough &= is_sound(run) & ~run.details.pressed.any(-1)
    if not (rough.any() and problem.kernel.is_elementary and task.objective.plan.is_plain):
        return task, run
    members = np.flatnonzero(rough)
    precise = task.on(replace(task.problem, precision=np.longdouble))
    again = estimate(precise.objective.take(members), task.solver, run.phi[members])
    again = again._replace(history=run.history[members])
    return precise, batch.updated(run, members, is_sound(again), again)
