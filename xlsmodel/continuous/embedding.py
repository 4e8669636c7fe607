"""The engine's Problem: the rows of the tables, and their errors, at their places in a mesh."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from xlsmodel.blocks import Key
from xlsmodel.continuous.collocation import Course
from xlsmodel.continuous.mesh_errors import noise_on_mesh
from xlsmodel.continuous.places import Places
from xlsmodel.continuous.schedule import Schedule
from xlsmodel.continuous.scheme import FIRST, LAST_STAGE, at_stage, stages_of
from xlsmodel.continuous.system import AT_START, STEP
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.problem import Problem, Readings
from xlsmodel.symbolic.spec import CLOCK


@dataclass(frozen=True, eq=False)
class Embedding:
    """A course through the rows of some tables, from which the engine starts."""

    places: Places
    course: Course

    @classmethod
    def of(cls, schedule: Schedule, course: Course) -> Embedding:
        if (mesh := course.mesh.without_tiny_steps()) is not course.mesh:
            course = replace(course, mesh=mesh)
        return cls(Places(schedule, mesh), course)

    @property
    def schedule(self) -> Schedule:
        return self.places.schedule

    def entries(self) -> Vector:
        """The path, as the engine's variables."""
        places, path = self.places, self.course.path
        found: Vector = {name: places.stored(path[:, *at]) for name, at in places.stages.items()}
        for name in self.schedule.system.initials:
            found[name][0, places.befores] = 0.0
        return found

    def following(self, parameters: dict[str, float], entries: Vector) -> Embedding:
        """With the engine's answer as its course. Where that has none, it stays as it was."""
        course, path = self.course, self.course.path.copy()
        for name, at in self.places.stages.items():
            found = entries[name][0, self.places.steps]
            path[:, *at] = np.where(np.isnan(found), path[:, *at], found)
        values = self.schedule.constants.joined(parameters, entries)
        values = np.where(np.isnan(values), course.values, values)
        return replace(self, course=replace(course, path=path, values=values))

    def problem(self) -> Problem:
        places, schedule, layout = self.places, self.schedule, self.places.layout
        table, system, entries = schedule.problem, schedule.system, self.entries()
        values, guesses, inside = (
            self._inputs() | entries,
            Vector(),
            np.ones((1, places.size), bool),
        )
        inside[0, places.befores] = False
        gaps = {name: inside.copy() for name in (*entries, *layout.spec.noise & {*system.inputs})}
        for name in system.unknowns:
            gaps[name][0, places.rows] = ~(is_read := schedule.is_read(name))
            gaps[name][0, places.befores] = name in system.states and name not in system.initials
            if name in table.noise.noisy:
                guesses[name] = values[name].copy()
            values[name][0, places.rows[is_read]] = table.values[name][0, is_read]
        values |= schedule.constants.variables(self.course.values, table.values)
        gaps |= {name: table.gaps[name] for name in layout.spec.by_label if name in table.gaps}
        gaps = {name: mask for name, mask in gaps.items() if mask.any()}
        owners = places.keys | {name: name for name in table.spec.visible}
        picks = {key: (own, places.of(key)) for key, own in owners.items()}
        return Problem(
            layout,
            values,
            gaps,
            noise_on_mesh(places, values | guesses).with_gaps(gaps),
            layout.joins,
            {},
            table.fixed,
            guesses,
            diffuse_start=self._diffuse_start(),
            readings=Readings(table, picks, places.rows),
        )

    def _inputs(self) -> Vector:
        schedule, system, mesh = self.schedule, self.schedule.system, self.course.mesh
        values = {STEP: mesh.lengths, FIRST: mesh.is_first, AT_START: mesh.is_at_start}
        values |= self.places.labels()
        for k, name in enumerate(system.inputs):
            for stage in stages_of(system, name):
                values[at_stage(system, name, stage)] = mesh.inputs[:, stage, k]
            values[name] = mesh.times if name == CLOCK else mesh.inputs[:, LAST_STAGE, k]
            if name in schedule.held:
                values[name] = schedule.between(name, mesh)(schedule.problem.values[name][0])[:, -1]
        names = self.places.layout.spec.variable_set
        return {name: self.places.stored(each) for name, each in values.items() if name in names}

    def _diffuse_start(self) -> Vector:
        """A record's first readings: at one time, and one more for each state they leave open."""
        places, schedule, mesh = self.places, self.schedule, self.course.mesh
        free = {*schedule.system.states} - schedule.system.initials.keys()
        sensors = sorted(schedule.problem.spec.sensors)
        seen = np.zeros((len(sensors), len(mesh)), bool)
        seen[:, mesh.read] = [*map(schedule.is_read, sensors)]
        moments = (mesh.is_first | (mesh.lengths > 0)).cumsum()
        is_opening = mesh.is_at_start & seen[np.isin(sensors, [*free])]
        hidden = len(free) - np.logical_or.reduceat(is_opening, mesh.firsts, 1).sum(0)
        if not hidden.any():
            return {}
        read, is_new = np.flatnonzero(seen.any(0)), np.zeros(len(mesh), bool)
        is_new[read] = np.diff(moments[read], prepend=0) > 0
        earlier = is_new.cumsum() - is_new
        needed = np.minimum(hidden + 1, len(free)) * (hidden > 0)
        inside = earlier - earlier[mesh.firsts][mesh.records] < needed[mesh.records]
        # Only the ratios of the scales matter, to add up outputs whose units differ.
        scales = np.array([schedule.problem.values[name].std() or 1.0 for name in sensors])
        scales = scales[:, None] / np.exp(np.log(scales).mean()) * (seen & inside)
        found: dict[Key, np.ndarray] = dict(zip(sensors, map(places.stored, scales), strict=True))
        rows = places.stored(inside) > 0
        for each in (rows, *found.values()):
            each[0, places.befores] = 0
        return found | dict.fromkeys(places.layout.spec.written, rows[:, 1:])
