"""Run a planned fit from its starts to its estimate."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.estimation import batch
from xlsmodel.estimation.failure import require_distinct_levels
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.solvers.domain import descend
from xlsmodel.estimation.solvers.loop import Run, Solver, Status, estimate, preceded
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.starts.candidates import first_starts
from xlsmodel.estimation.starts.race import is_lower, is_sound
from xlsmodel.estimation.starts.search import is_doubtful, search
from xlsmodel.estimation.task import Task
from xlsmodel.linalg import small
from xlsmodel.problem.build import magnitudes

_MOST_ROUNDS = 100


def solve(task: Task, start: np.ndarray | None = None) -> tuple[Task, Run]:
    """The solution, and the task as it then stands. ``start`` is φ for each member.

    Call it with numpy's floating-point warnings off: a failed trial step is a NaN by design.
    """
    objective, solver = task.objective, task.solver
    given = np.array([task.start.get(name, np.nan) for name in objective.problem.kernel.free])
    if objective.levels > 1:
        require_distinct_levels(objective.smoothed, given)
    if start is not None:
        solution = _run(objective, solver, start)
    elif isinstance(solver, Newton):
        solution = search(objective, solver, given)
    else:
        solution = _from_best_start(objective, solver, given)
    if task.problem.noise.magnitudes:
        task, solution = _reweighted(task, solution)
    return _polished(task, solution) if isinstance(solver, Newton) else (task, solution)


def _from_best_start(objective: Objective, solver: Solver, given: np.ndarray) -> Run:
    """Run from the user's start, the method's own, or the one from which Newton's method did best.

    If that run goes astray, or Newton's method finds a lower minimum, run again from there.
    """
    smoothed, found = objective.smoothed, None
    if len(given) and not np.isnan(given).any():
        levels = first_starts(smoothed, given)[0, :, len(given) :]
        return _run(objective, solver, np.hstack([np.tile(given, (len(levels), 1)), levels]))
    is_same = smoothed is objective and not objective.constraints.need_cvxpy
    phi = solver.own_start(objective) if np.isnan(given).all() and not objective.levels else None
    if phi is None:
        found = search(smoothed, Newton(), given)
        is_easy = is_same and objective.problem.kernel.is_pseudo_linear and not objective.levels
        phi = found.start if is_easy else found.phi
    solution = _run(objective, solver, phi)
    if not is_same or (solution.status == Status.OUT_OF_STEPS).any():
        return solution
    if found is None:
        if not is_doubtful(objective, solution).any():
            return solution
        found = search(smoothed, Newton(), given)
    beaten = is_sound(found) & (is_lower(objective, found, solution) | ~is_sound(solution))
    if not beaten.any():
        return solution
    return _run(objective, solver, np.where(beaten[:, None], found.phi, solution.phi))


def _run(objective: Objective, solver: Solver, phi: np.ndarray) -> Run:
    """One run; or, for a solver that moves θ alone, runs in turn with updates of the levels."""
    if not objective.levels or solver.moves_levels(objective):
        return (descend if isinstance(solver, Newton) else estimate)(objective, solver, phi)
    count, smoothed = objective.count, objective.smoothed
    for _ in range(_MOST_ROUNDS):
        solution = estimate(objective.frozen(phi), solver, phi[:, :count])
        phi = np.concatenate([solution.phi, phi[:, count:]], axis=1)
        held = replace(
            smoothed,
            region=replace(smoothed.region, sphere=()).holding(
                np.arange(phi.shape[1]) < count, phi
            ),
        )
        update = estimate(held, Newton(), phi)
        settled = _is_settled(objective, update, phi, 1e-5)
        phi = update.phi
        if (settled | ~is_sound(solution)).all():
            break
    status = np.where(
        is_sound(solution), np.where(settled, update.status, Status.OUT_OF_STEPS), solution.status
    )
    local = smoothed(phi)._replace(warm=())
    if smoothed is not objective or objective.constraints.need_cvxpy:  # only the solver knows it
        local = local._replace(cost=solution.local.cost)
    return solution._replace(phi=phi, local=local, status=status, start=phi)


def _is_settled(
    objective: Objective, solution: Run, before: np.ndarray, share: float
) -> np.ndarray:
    """Whether φ has moved by less than this share of the residuals' size."""
    local = solution.local
    moved = small.apply(small.inverse(local.basis), solution.phi - before)
    scale = local.cost if objective.is_plain else objective.problem.rows
    return np.vecdot(moved, moved) <= share**2 * scale + 100 * local.rounding_floor


def _reweighted(task: Task, solution: Run) -> tuple[Task, Run]:
    """Make relative errors proportional to the true values, and refit until those settle."""
    for _ in range(_MOST_ROUNDS):
        problem, before = task.problem, solution.phi
        old = problem.noise.magnitudes
        entries = eliminate(task.objective.smoothed.problem, before).entries(old)
        new = magnitudes(entries, old, task.pairing)
        task = task.on(problem.with_noise(replace(problem.noise, magnitudes=new)))
        earlier = (values[:-1] for values in solution.history)
        solution = preceded(_run(task.objective, task.solver, before), earlier)
        change = np.max([np.square(np.log(new[name] / old[name])).mean(-1) for name in new], axis=0)
        settled = _is_settled(task.objective, solution, before, 1e-7) & (change < 1e-10)
        if (settled | ~is_sound(solution)).all():
            break
    return task, solution._replace(
        status=np.where(is_sound(solution) & ~settled, Status.OUT_OF_STEPS, solution.status)
    )


def _polished(task: Task, solution: Run) -> tuple[Task, Run]:
    """Repeat the last steps in extended precision where the terms of g nearly cancel.

    Rounding errors average out over many rows, so a long record needs this less, and it is slow.
    """
    problem, local = task.objective.problem, solution.local
    rough = local.rounding_floor > 1e-22 * max(problem.rows / 100, 1) ** 2 * local.cost
    if not small.some(rough):
        return task, solution
    rough &= is_sound(solution) & ~solution.details.pressed.any(-1)
    if not (rough.any() and problem.kernel.is_elementary and task.objective.is_plain):
        return task, solution
    members = np.flatnonzero(rough)
    precise = task.on(replace(task.problem, precision=np.longdouble))
    again = estimate(precise.objective.take(members), task.solver, solution.phi[members])
    again = again._replace(history=solution.history[members])
    return precise, batch.updated(solution, members, is_sound(again), again)
