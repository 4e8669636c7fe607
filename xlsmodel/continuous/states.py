"""The true values of a fit at any times, within a record or beyond it, with their errors."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xlsmodel.continuous import radau
from xlsmodel.continuous.collocation import Course
from xlsmodel.continuous.embedding import Embedding
from xlsmodel.continuous.estimates import ContinuousEstimates
from xlsmodel.continuous.linearised import state_space
from xlsmodel.continuous.march import COARSE, marched
from xlsmodel.continuous.mesh import Mesh
from xlsmodel.continuous.noise import pieces_for_noise
from xlsmodel.continuous.options import has_process_noise
from xlsmodel.continuous.refinement import forced, split
from xlsmodel.continuous.schedule import Schedule
from xlsmodel.continuous.system import value_of
from xlsmodel.errors import DataError
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.counts import with_means
from xlsmodel.problem.deviance import LEAST_MEAN
from xlsmodel.results.presumed import Presumed
from xlsmodel.symbolic.spec import CLOCK


class Smoothed(NamedTuple):
    """The true values on some mesh, and the ``steps`` of it that were asked for."""

    embedding: Embedding
    truth: Presumed
    steps: np.ndarray

    @property
    def places(self) -> np.ndarray:
        return self.embedding.places.steps[self.steps]


class Moments(NamedTuple):
    """``values`` and ``variances`` are (times, unknowns).

    ``gains`` are the responses of those to each input, and to the error of each one's equation.
    """

    values: np.ndarray
    variances: np.ndarray
    gains: np.ndarray

    @classmethod
    def at(
        cls, embedding: Embedding, steps: np.ndarray, values: Vector, variances: Vector
    ) -> Moments:
        course, places = embedding.course, embedding.places.steps[steps]
        names, count = course.field.system.unknowns, course.field.states
        found = np.array([[each[n][0, places] for n in names] for each in (values, variances)]).mT
        found[:, course.is_undefined(steps)] = np.nan
        gains = state_space(course, steps)[..., count:]
        gains[:, :count] = 0.0
        return cls(found[0], found[1], gains)


def along_records(fit: ContinuousEstimates, records: np.ndarray, times: np.ndarray) -> Moments:
    """At these times, each in one of the fit's records."""
    embedding, truth, steps = smoothed(fit, records, times)
    errors = truth.errors(fit.uncertainty.scale[0], fit.uncertainty.root)
    return Moments.at(embedding, steps, truth.values, {n: each**2 for n, each in errors.items()})


def smoothed(fit: ContinuousEstimates, records: np.ndarray, times: np.ndarray) -> Smoothed:
    """From all the readings."""
    schedule, course = fit.embedding.schedule, forced(fit.embedding.course)
    parts = [
        _reaching(schedule, course.part(course.mesh.record(k)), times[records == k])
        for k in range(len(course.mesh.firsts))
    ]
    course = with_own_steps(
        Course.joined(parts), records, times, not has_process_noise(schedule.problem)
    )
    embedding = Embedding.of(schedule, course)
    problem = fit.task.objective.on(embedding.problem()).smoothed.problem
    problem = with_means(problem, problem.guesses, LEAST_MEAN)
    if links := fit.task.problem.noise.links:
        problem = problem.with_noise(problem.noise.with_links(links))
    truth = Presumed(problem, fit.run.phi)
    return Smoothed(embedding, truth, course.mesh.steps_at(records, times))


def with_own_steps(
    course: Course, records: np.ndarray, times: np.ndarray, is_exact: bool
) -> Course:
    """With a step of its own for each time, and any transient that a fit could pass over."""
    course = forced(course).cut(course.mesh.including(records, times))
    return marched(course, COARSE) if is_exact else course


def _reaching(schedule: Schedule, record: Course, times: np.ndarray) -> Course:
    """The course of one record, continued to the earliest and the latest of these times."""
    mesh, system = record.mesh, schedule.system
    first, last = mesh.times[[0, -1]]
    early, late = times.min(initial=first), times.max(initial=last)
    if early < first and system.initials:
        raise DataError(f"the model starts at {first:g}, and has no value at {early:g}.")
    for k, name in enumerate(system.inputs) if early < first or late > last else ():
        is_read = any(each.has(value_of(name)) for each in system.residuals.values())
        if name != CLOCK and is_read and np.ptp(mesh.inputs[..., k]):
            raise DataError(
                f"the input {name} is known only from {first:g} to {last:g}. Give its values at "
                "the new times too."
            )
    parts, is_noisy = [record], has_process_noise(schedule.problem)
    if late > last:
        parts.append(_onwards(record, late, record.path[-1, -1], is_noisy))
    if early < first:
        # Back in time, the equations are the same with steps of negative length.
        back = _onwards(record, early, record.path[0, -1], is_noisy)
        turned = _straight(record, np.r_[back.mesh.times[::-1], first], 0)
        knots = np.vstack([back.path[::-1, -1], record.path[0, -1]])
        earlier = np.vstack([knots[0], knots[:-1]])[:, None]
        path = earlier + radau.NODES[:, None] * (knots[:, None] - earlier)
        parts[0] = replace(record, mesh=replace(mesh, is_first=0 * mesh.is_first > 0))
        parts.insert(0, replace(record, mesh=turned, path=path, forcing=0 * path))
    return Course.joined(parts)


def _straight(record: Course, times: np.ndarray, source: int) -> Mesh:
    """A record of steps that end at these times, with the inputs and labels of the ``source``."""
    mesh, lengths = record.mesh[np.full(len(times), source)], np.diff(times, prepend=times[0])
    is_first, rows = np.arange(len(times)) == 0, np.full(len(times), -1)
    mesh = Mesh(
        times,
        lengths,
        is_first,
        rows,
        np.abs(lengths),
        mesh.inputs[:, -1:].repeat(radau.STAGES, 1),
        mesh.entries,
    )
    if CLOCK in (names := record.field.system.inputs):
        mesh.inputs[..., names.index(CLOCK)] = mesh.stage_times
    return mesh


def _onwards(record: Course, time: float, state: np.ndarray, is_noisy: bool) -> Course:
    """The steps from the nearer end of a record to this time."""
    source = -1 if time > record.mesh.times[-1] else 0
    mesh = _straight(record, np.r_[record.mesh.times[source], time], source)
    path = np.stack([np.tile(state, (radau.STAGES, 1)), np.nan * record.path[0]])
    free = Course(
        record.field,
        mesh,
        path,
        record.values,
        state[: record.field.states],
        0 * record.path[:1].repeat(2, 0),
    )
    found = marched(free, COARSE)
    found = split(found, pieces_for_noise(found)) if is_noisy else found
    return replace(found.part(slice(1, None)), before=None)
