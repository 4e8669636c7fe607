"""Run a planned fit from its starts to its estimate."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.estimation import batch
from xlsmodel.estimation.eliminate import eliminate
from xlsmodel.estimation.loop import Solution, Solver, Status, estimate, preceded
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.solvers.domain import descend
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.starts.candidates import first_starts
from xlsmodel.estimation.starts.race import is_lower, is_sound
from xlsmodel.estimation.starts.search import is_doubtful, search
from xlsmodel.estimation.task import Task
from xlsmodel.estimation.verdict import require_distinct_levels
from xlsmodel.linalg import small
from xlsmodel.problem.build import magnitudes
from xlsmodel.problem.losses import SmoothLoss

_MOST_ROUNDS = 100


def solve(task: Task, start: np.ndarray | None = None) -> tuple[Task, Solution]:
    """The solution, and the task as it then stands. ``start`` is φ for each member.

    Call it with numpy's floating-point warnings off: a failed trial step is a NaN by design.
    """
    objective, solver = task.objective, task.solver
    given = np.array([task.start.get(name, np.nan) for name in objective.problem.kernel.free])
    if objective.levels > 1:
        require_distinct_levels(smooth(objective), given)
    if start is not None:
        solution = _run(objective, solver, start)
    elif isinstance(solver, Newton):
        solution = search(objective, solver, given)
    else:
        solution = _from_best_start(objective, solver, given)
    if task.problem.noise.magnitudes:
        task, solution = _reweighted(task, solution)
    return _polished(task, solution) if isinstance(solver, Newton) else (task, solution)


def smooth(objective: Objective) -> Objective:
    """The objective with squares in place of any loss that Newton's method cannot take."""
    noise = objective.problem.noise
    losses = {block: loss for block, loss in noise.losses.items() if isinstance(loss, SmoothLoss)}
    if len(losses) == len(noise.losses):
        return objective
    return objective.on(objective.problem.with_noise(replace(noise, losses=losses)))


def _from_best_start(objective: Objective, solver: Solver, given: np.ndarray) -> Solution:
    """Run from the user's start, the method's own, or the one from which Newton's method did best.

    If that run goes astray, or Newton's method finds a lower minimum, run again from there.
    """
    inner, found = smooth(objective), None
    if len(given) and not np.isnan(given).any():
        levels = first_starts(inner, given)[0, :, len(given) :]
        return _run(objective, solver, np.hstack([np.tile(given, (len(levels), 1)), levels]))
    is_same = inner is objective and not objective.restrictions.need_cvxpy
    phi = solver.own_start(objective) if np.isnan(given).all() and not objective.levels else None
    if phi is None:
        found = search(inner, Newton(), given)
        is_easy = is_same and objective.problem.kernel.is_pseudo_linear and not objective.levels
        phi = found.start if is_easy else found.phi
    solution = _run(objective, solver, phi)
    if not is_same or (solution.status == Status.OUT_OF_STEPS).any():
        return solution
    if found is None:
        if not is_doubtful(objective, solution).any():
            return solution
        found = search(inner, Newton(), given)
    beaten = is_sound(found) & (is_lower(objective, found, solution) | ~is_sound(solution))
    if not beaten.any():
        return solution
    return _run(objective, solver, np.where(beaten[:, None], found.phi, solution.phi))


def _run(objective: Objective, solver: Solver, phi: np.ndarray) -> Solution:
    """One run; or, for a solver that moves θ alone, runs in turn with updates of the levels."""
    if not objective.levels or solver.moves_levels(objective):
        return (descend if isinstance(solver, Newton) else estimate)(objective, solver, phi)
    count, inner = objective.count, smooth(objective)
    for _ in range(_MOST_ROUNDS):
        solution = estimate(objective.frozen(phi), solver, phi[:, :count])
        phi = np.concatenate([solution.phi, phi[:, count:]], axis=1)
        held = replace(
            inner,
            region=replace(inner.region, sphere=()).holding(np.arange(phi.shape[1]) < count, phi),
        )
        update = estimate(held, Newton(), phi)
        settled = _is_settled(objective, update, phi, 1e-5)
        phi = update.phi
        if (settled | ~is_sound(solution)).all():
            break
    status = np.where(
        is_sound(solution), np.where(settled, update.status, Status.OUT_OF_STEPS), solution.status
    )
    score = inner(phi)._replace(warm=())
    if inner is not objective or objective.restrictions.need_cvxpy:  # only the solver knows it
        score = score._replace(cost=solution.score.cost)
    return solution._replace(phi=phi, score=score, status=status, start=phi)


def _is_settled(
    objective: Objective, solution: Solution, before: np.ndarray, share: float
) -> np.ndarray:
    """Whether φ has moved by less than this share of the residuals' size."""
    score = solution.score
    moved = small.apply(small.inverse(score.basis), solution.phi - before)
    scale = score.cost if objective.is_plain else objective.problem.rows
    return np.vecdot(moved, moved) <= share**2 * scale + 100 * score.floor


def _reweighted(task: Task, solution: Solution) -> tuple[Task, Solution]:
    """Make relative errors proportional to the true values, and refit until those settle."""
    for _ in range(_MOST_ROUNDS):
        problem, before = task.problem, solution.phi
        old = problem.noise.magnitudes
        entries = eliminate(smooth(task.objective).problem, before).entries(old)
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


def _polished(task: Task, solution: Solution) -> tuple[Task, Solution]:
    """Repeat the last steps in extended precision where the terms of g nearly cancel.

    Rounding errors average out over many rows, so a long record needs this less, and it is slow.
    """
    problem, score = task.objective.problem, solution.score
    rough = score.floor > 1e-22 * max(problem.rows / 100, 1) ** 2 * score.cost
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
