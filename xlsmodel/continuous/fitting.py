"""A fit in continuous time: search, let the engine finish, and refine until nothing moves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from xlsmodel.arrays import LARGEST_ERROR
from xlsmodel.blocks import Key
from xlsmodel.continuous.collocation import Course
from xlsmodel.continuous.embedding import Embedding
from xlsmodel.continuous.handover import first_levels, likeliest
from xlsmodel.continuous.initial import started
from xlsmodel.continuous.jumps import require_known_jumps
from xlsmodel.continuous.march import COARSE, marched
from xlsmodel.continuous.noise import pieces_for_noise
from xlsmodel.continuous.options import (
    for_dynamics,
    has_process_noise,
    require_meaningful_errors,
    with_default_errors,
)
from xlsmodel.continuous.refinement import TOLERANCE, needed_pieces, split
from xlsmodel.continuous.regression import Regression, as_regression, trajectories_of
from xlsmodel.continuous.schedule import Schedule, read_schedule
from xlsmodel.continuous.search import Found, Search
from xlsmodel.continuous.target import Target
from xlsmodel.errors import ConvergenceError, DataError
from xlsmodel.estimation.auto import choose_reviews
from xlsmodel.estimation.groups import with_labels
from xlsmodel.estimation.prepare import planned, require_criterion
from xlsmodel.estimation.reviews.correlation import asked_review
from xlsmodel.estimation.reviews.curvature import Curvature
from xlsmodel.estimation.reviews.losses import Losses
from xlsmodel.estimation.reviews.settle import Settled, reviewed, settle
from xlsmodel.estimation.solvers.loop import Run
from xlsmodel.estimation.starts.race import is_sound
from xlsmodel.estimation.task import Task
from xlsmodel.linalg import small
from xlsmodel.linalg.vectors import combine
from xlsmodel.problem.build import Built, parameter_names
from xlsmodel.problem.constraints import Constraints, read_constraints
from xlsmodel.problem.input.tables import Table
from xlsmodel.problem.options import Options
from xlsmodel.problem.samples import read_columns
from xlsmodel.results.estimates import Estimates
from xlsmodel.symbolic.complex_pairs import Pairing
from xlsmodel.symbolic.spec import Spec

_MOST_COURSES, _MOST_ROUNDS = 3, 12


class Solution(NamedTuple):
    """The engine's task and run, and the same answer as the course of an embedding."""

    task: Task
    run: Run
    embedding: Embedding


def scheduled(
    spec: Spec, tables: Sequence[Table], options: Options, times: Sequence[np.ndarray]
) -> tuple[Schedule, Options]:
    """The checked data of a fit, and its options with the default errors."""
    require_criterion(options.criterion)
    options = with_default_errors(spec, for_dynamics(spec, options))
    # Without noise in the dynamics, no parameter of a group has a bias to allow for.
    is_plain = options.criterion == "auto" and options.equation_sigma is None
    spec = with_labels(
        started(spec, options.initial),
        tables,
        options._replace(criterion="xls") if is_plain else options,
    )
    schedule = read_schedule(
        spec, read_columns(spec, tables, options.columns), tables, options, times
    )
    require_meaningful_errors(schedule.problem, options)
    require_known_jumps(schedule.constants.field, schedule.problem.fixed)
    _require_values(schedule)
    return schedule, options


def _require_values(schedule: Schedule) -> None:
    mesh, system = schedule.mesh, schedule.system
    for name in (system.unknowns[late] for late in system.late):
        if (schedule.is_read(name) & mesh.is_at_start[mesh.read]).any():
            raise DataError(
                f"{name} is read at the first time, where the initial values leave its equation no "
                "finite value. Make that reading NaN."
            )


def solved(schedule: Schedule, options: Options) -> Solution:
    """As for ``solve``, numpy's warnings must be off."""
    problem, spec = schedule.problem, schedule.problem.spec
    constraints = Constraints()
    if options.constraints is not None:
        free = [name for name in spec.parameters if name not in problem.fixed]
        constraints = read_constraints(spec, options.constraints, None, free, problem.fixed)
    if options.normalize is not None:  # the search holds the scale by one, and the engine frees it
        name = next(iter(parameter_names(spec, options.normalize, "normalize")), "")
        size = schedule.start.get(name) or 1.0
        constraints = replace(constraints, bounds={**constraints.bounds, name: (size, size)})
    search = Search(schedule, constraints)
    if not search.target.counts.any():
        raise DataError("no state or output of the model has any reading.")
    failed = list[Solution]()
    for found in islice(search, _MOST_COURSES):
        solution = _refined(schedule, options, found)
        # The least cost may lie where a rate is infinite, and a true minimum elsewhere.
        if is_sound(solution.run)[0]:
            # The search knows only bounds. A relation may ask for the mirror of what it found.
            for course in search.exchanges(found.course) if constraints.relations else ():
                other = _refined(schedule, options, found._replace(course=course))
                if is_sound(other.run)[0] and other.run.local.value < solution.run.local.value:
                    solution = other
            return _without_bias(solution)
        failed.append(solution)
    if not failed:
        raise ConvergenceError(
            "the fit did not converge: from every start tried, the solution blew up, left the "
            "domain of its equations, or took a rate too fast for the readings to show. Give "
            "start= for the parameters and any hidden state, or try fewer states."
        )
    if not has_process_noise(problem):
        _require_bounded(failed[0].embedding.course)
    return failed[0]


def _require_bounded(course: Course) -> None:
    try:
        marched(course, COARSE)
    except DataError as error:
        raise ConvergenceError(f"the fit did not converge: at its best start, {error}") from None


def _refined(schedule: Schedule, options: Options, found: Found) -> Solution:
    solution = _finished(schedule, options, found)
    is_moving = has_process_noise(schedule.problem)
    for _ in range(_MOST_ROUNDS):
        if not is_sound(solution.run)[0]:
            break
        course = solution.embedding.course
        counts = needed_pieces(course, _with_levels(found.target, solution))
        if for_noise := counts is None and is_moving:
            counts = pieces_for_noise(course).clip(max=2)
        if counts is None or counts.max() == 1:
            break
        before, found = solution, found._replace(course=split(course, counts))
        solution = _finished(schedule, options, found, before)
        # A mode may be too fast to resolve, and of no account.
        is_moving = is_moving and not (for_noise and _shift(before, solution) < TOLERANCE)
    return solution


def _with_levels(target: Target, solution: Solution) -> Target:
    """Where noise drives the states, the readings may be exact, and their changes set the scale."""
    course, schedule = solution.embedding.course, solution.embedding.schedule
    misses = target.misses(course)
    if has_process_noise(schedule.problem):
        ends = course.path[course.mesh.read, -1]
        misses = np.hypot(misses, np.pad(np.diff(ends, 2, 0), [(1, 1), (0, 0)])[: len(ends)] / 2)
    return target.fitted_to(misses)


def _finished(
    schedule: Schedule,
    options: Options,
    found: Found,
    near: Solution | None = None,
) -> Solution:
    course, freedom = found.course, found.freedom
    # Newton's method only approaches a path that is zero.
    course = replace(course, path=course.path * (np.abs(course.path) > 1 / LARGEST_ERROR))
    embedding, spec = Embedding.of(schedule, course), schedule.problem.spec
    task = planned(spec, Built(embedding.problem(), Pairing(spec, {}), schedule.start), options)
    plan, free = task.objective.plan, task.objective.problem.kernel.free
    if review := asked_review(task):
        task = replace(task, reviews=(review,))
    places = [schedule.constants.places[name] for name in free]
    phi = course.values[places]
    if plan.levels:
        levels = near.run.phi[0, plan.count :] if near else first_levels(schedule, found)
        phi = np.r_[phi, levels[: plan.levels]]
    if not near and has_process_noise(schedule.problem) and task.objective.criterion.is_likelihood:
        phi = likeliest(
            task.objective.smoothed, phi, freedom.sizes[places], freedom.keep_sign[places]
        )
    quick = task.objective if task.reviews else as_regression(task.objective, embedding, phi[None])
    ((_, settled, run),) = settle(replace(task, objective=quick), phi[None])
    if quick is not task.objective and not is_sound(run)[0]:
        # The engine's own objective has the exact curvature, and rounds any corner.
        ((_, settled, run),) = settle(task, run.phi if np.isfinite(run.phi).all() else phi[None])
    return _solution(settled, run, embedding)


def _without_bias(solution: Solution) -> Solution:
    """Of the engine's reviews, those whose remedies keep to the rows of a mesh."""
    task, run, embedding = solution
    reviews = [each for each in choose_reviews(task) if isinstance(each, Curvature | Losses)]
    if not reviews or trajectories_of(task.objective):
        return solution
    ((_, task, mended),) = reviewed(Settled(np.arange(1), replace(task, reviews=(*reviews,)), run))
    return solution._replace(task=task) if mended is run else _solution(task, mended, embedding)


def _solution(task: Task, run: Run, embedding: Embedding) -> Solution:
    problem, free = task.problem, task.objective.problem.kernel.free
    if not is_sound(run)[0]:
        return Solution(task, run, embedding)
    if trajectories := trajectories_of(task.objective):
        embedding = replace(embedding, course=trajectories.course_at(run.phi[0]))
        task = replace(task, objective=Regression.extending(task.objective, embedding=embedding))
        entries = embedding.entries()
    else:
        shifts = Estimates(task, run).truth.shifts
        entries = combine(problem.values, {n: shifts[n] for n in problem.values if n in shifts})
        embedding = embedding.following(dict(zip(free, run.phi[0], strict=False)), entries)
    return Solution(*_resting_at(task, run, entries), embedding)


def _resting_at(task: Task, run: Run, entries: dict[Key, np.ndarray]) -> tuple[Task, Run]:
    """Whatever follows from the fit then looks for its true values from these."""
    problem = task.problem
    values = {n: np.where(mask, entries[n], problem.values[n]) for n, mask in problem.gaps.items()}
    guesses = {name: entries[name] for name in problem.guesses}
    whole, used = (
        replace(each, values=each.values | values, guesses=guesses)
        for each in (problem, task.objective.problem)
    )
    task = replace(task, problem=whole, objective=task.objective.on(used))
    return task, run._replace(local=run.local._replace(warm=()))


def _shift(before: Solution, after: Solution) -> float:
    """How far φ has moved, in standard errors."""
    local, plan = after.run.local, after.task.objective.plan
    moved = small.apply(small.inverse(local.basis), after.run.phi - before.run.phi)[0]
    scale = local.cost[0] / max(after.task.objective.problem.surplus[0], 1) if plan.has_scale else 1
    return float(np.sqrt(abs(moved @ local.whole_curvature[0] @ moved) / scale))
