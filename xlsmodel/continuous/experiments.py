"""A fitted model on new tables: with other inputs, other readings, or after its own record."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xlsmodel.continuous import radau
from xlsmodel.continuous.collocation import Course
from xlsmodel.continuous.embedding import Embedding
from xlsmodel.continuous.estimates import ContinuousEstimates
from xlsmodel.continuous.march import COARSE, marched
from xlsmodel.continuous.noise import pieces_for_noise
from xlsmodel.continuous.options import has_process_noise
from xlsmodel.continuous.refinement import split
from xlsmodel.continuous.schedule import Schedule, read_schedule
from xlsmodel.continuous.scheme import FIRST
from xlsmodel.continuous.search import Search
from xlsmodel.continuous.states import Moments, Smoothed, smoothed, with_own_steps
from xlsmodel.errors import DataError, listed
from xlsmodel.estimation.groups import with_more_labels
from xlsmodel.linalg import small
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.build import Built
from xlsmodel.problem.input.tables import Table
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.samples import read_columns
from xlsmodel.results.new_data.moves import Moves, with_fitted_groups
from xlsmodel.results.new_data.noise import NewSigmas, headers_for, options_for
from xlsmodel.results.new_data.prediction import effects_on, filtered
from xlsmodel.results.presumed import Presumed


def new_schedule(
    fit: ContinuousEstimates,
    tables: Sequence[Table],
    times: Sequence[np.ndarray],
    sigmas: NewSigmas,
) -> Schedule:
    """The outputs may be absent."""
    headers = headers_for(fit, tables[0])
    spec = with_more_labels(fit.task.spec, tables, headers)
    options = options_for(fit, tables, sigmas)._replace(hold=fit.task.options.hold)
    columns = read_columns(spec, tables, headers, spec.outputs)
    return read_schedule(spec, columns, tables, options, times)


def _values(fit: ContinuousEstimates, schedule: Schedule) -> np.ndarray:
    """The fit's, and zero for the noise of a new label."""
    spec, sizes, own = schedule.problem.spec, schedule.problem.sizes, fit.truth.values
    entries: Vector = {
        n: np.pad(own[n], [(0, 0), (0, sizes[n] - own[n].size)]) for n in spec.by_label
    }
    return schedule.constants.joined({name: fit.params[name] for name in spec.parameters}, entries)


def observed(fit: ContinuousEstimates, schedule: Schedule, horizon: int | None) -> Moments:
    """At the rows of tables that have readings, which give the first states.

    Where noise drives the states, each is predicted from the readings before it; or with no
    ``horizon``, from the first ones alone.
    """
    is_noisy = has_process_noise(schedule.problem)
    found = next(iter(Search(schedule, known=_values(fit, schedule))), None)
    if not found:
        raise DataError("the fitted equations have no finite value along the new readings.")
    if not is_noisy:
        course = with_own_steps(found.course, schedule.records, schedule.times, is_exact=True)
        return _moments(
            fit,
            Embedding.of(schedule, course),
            course.mesh.steps_at(schedule.records, schedule.times),
        )
    embedding = Embedding.of(schedule, split(found.course, pieces_for_noise(found.course)))
    values, variances, _ = filtered(fit, Built(embedding.problem(), fit.task.pairing, {}), horizon)
    return Moments.at(embedding, embedding.course.mesh.read, values, variances)


class Start(NamedTuple):
    """The ``states`` (records, states) that new records start from, as the fit has them.

    ``moves`` (moves, records, states) are independent errors of theirs: those that go with each
    column of the root of θ's covariance, and then the rest.
    """

    states: np.ndarray
    moves: np.ndarray

    @classmethod
    def of(cls, fit: ContinuousEstimates, found: Smoothed) -> Start:
        truth, places, names = found.truth, found.places, fit.embedding.schedule.system.states
        root, count = truth.inner.linearisation.root, fit.uncertainty.root.shape[1]

        def picked(vector: Vector, length: int) -> np.ndarray:
            blank = np.zeros((length, 1, truth.problem.length))
            return np.stack([vector.get(name, blank)[:, 0, places] for name in names], -1)

        marks = np.zeros((len(names), len(names), 1, truth.problem.length))
        marks[..., places] = np.eye(len(names))[..., None, None]
        forces = root.T(dict(zip(names, marks, strict=True)))
        joint = picked(root(truth.inner.system.solve({}, forces).steps), len(names)).swapaxes(0, 1)
        own = np.array([small.covariance_root(fit.uncertainty.scale[0] * each) for each in joint])
        tied = picked(truth.responses(truth.moves(fit.uncertainty.root)), count)
        states = np.column_stack([truth.values[name][0, places] for name in names])
        return cls(states, np.concatenate([tied, own.transpose(2, 0, 1)]))


def continued(
    fit: ContinuousEstimates,
    schedule: Schedule,
    records: np.ndarray | None,
    is_resumed: bool = False,
) -> Moments:
    """At the rows of tables with no readings.

    A state with no initial value, or any if the fit ``is_resumed``, starts as it stood then in
    these ``records`` of the fit.
    """
    system, mesh = schedule.system, schedule.mesh
    carried = [name for name in system.states if is_resumed or name not in system.initials]
    path = np.full((len(mesh), radau.STAGES, len(system.unknowns)), np.nan)
    course, start = Course(schedule.constants.field, mesh, path, _values(fit, schedule)), None
    if carried:
        if records is None:
            raise DataError(
                f"the new records have no initial value of {listed(carried)}. Give their first "
                "readings, or label each as a record of the fit."
            )
        start = Start.of(fit, smoothed(fit, records, mesh.times[mesh.firsts]))
        path[mesh.firsts, :, : len(system.states)] = start.states[:, None]
        course = replace(course, before=start.states[0]) if is_resumed else course
    course = marched(course, COARSE)
    if has_process_noise(schedule.problem):
        course = split(course, pieces_for_noise(course))
    course = course.cut(course.mesh.including(schedule.records, schedule.times))
    steps = course.mesh.steps_at(schedule.records, schedule.times)
    return _moments(fit, Embedding.of(schedule, course), steps, start, carried)


def _moments(
    fit: ContinuousEstimates,
    embedding: Embedding,
    steps: np.ndarray,
    start: Start | None = None,
    carried: Sequence[str] = (),
) -> Moments:
    problem, moves = with_fitted_groups(fit, embedding.problem())
    if start:
        problem, moves = _started_at(start, carried, embedding, problem, moves)
    truth = Presumed(problem, fit.run.phi[:, : fit.task.objective.plan.count])
    root = truth.inner.linearisation.root.rows_in(embedding.schedule.system.unknowns)
    variances, effects = truth.inner.system.variances(root), effects_on(truth, moves)
    return Moments.at(
        embedding, steps, truth.values, {n: variances[n] + effects.get(n, 0.0) for n in variances}
    )


def _started_at(
    start: Start, carried: Sequence[str], embedding: Embedding, problem: Problem, moves: Moves
) -> tuple[Problem, Moves]:
    """With those states exact before each record, and their errors among the moves."""
    system, befores = embedding.schedule.system, embedding.places.befores
    values, gaps, extra = dict(problem.values), dict(problem.gaps), len(system.states)
    theta = np.pad(moves.theta, [(0, 0), (extra, 0)])
    entries: Vector = {
        name: np.pad(each, [(extra, 0), (0, 0)]) for name, each in moves.entries.items()
    }
    for name in carried:
        k = system.states.index(name)
        values[name][0, befores], gaps[name][0, befores] = start.states[:, k], False
        entries[name] = np.zeros((theta.shape[1], problem.sizes[name]))
        entries[name][: len(start.moves), befores] = np.roll(start.moves[..., k], extra, 0)
    if FIRST in values and not system.initials.keys().isdisjoint(carried):
        values[FIRST] = 0 * values[FIRST]
    started = replace(problem, values=values, gaps=gaps, noise=problem.noise.with_gaps(gaps))
    return started, moves._replace(theta=theta, entries=entries)
