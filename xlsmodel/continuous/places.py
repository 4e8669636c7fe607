"""Where the engine keeps the steps of a mesh, and among them the rows of the tables."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.blocks import Key, error_key
from xlsmodel.continuous.mesh import Mesh
from xlsmodel.continuous.schedule import Schedule
from xlsmodel.continuous.scheme import at_stage, scheme_of, stages_of
from xlsmodel.problem.layout import Layout, build_layout
from xlsmodel.symbolic.spec import Spec, label_variable


class Places:
    """A variable has one place before each record, for the states that it starts from.

    ``steps``, ``rows`` and ``befores`` are places in a variable; in an equation they are one less.
    ``stages`` has, for each variable that is an unknown, its stage and place in a path. ``keys``
    has the engine's key for the errors of each equation as declared.
    """

    def __init__(self, schedule: Schedule, mesh: Mesh) -> None:
        self.schedule, self.mesh, system = schedule, mesh, schedule.system
        spec, self.numbers = scheme_of(schedule.problem.spec)
        self.steps, self.size = (
            np.arange(len(mesh)) + mesh.records + 1,
            len(mesh) + len(mesh.firsts),
        )
        self.rows, self.befores = self.steps[mesh.read], self.steps[mesh.firsts] - 1
        self.stages = {
            at_stage(system, name, stage): (stage, k)
            for k, name in enumerate(system.unknowns)
            for stage in stages_of(system, name)
        }
        self.keys: dict[Key, Key] = {
            error_key(number): error_key(stages[-1]) for number, stages in self.numbers.items()
        }
        self.layout = self._laid_out(spec)

    def _laid_out(self, spec: Spec) -> Layout:
        """With the labels of the groups, and the user's rows for messages to name."""
        mesh, origins = self.mesh, self.schedule.problem.layout.origins
        samples = tuple(np.diff(mesh.firsts, append=len(mesh)).tolist())
        lengths = tuple((name, samples) for name in spec.variables if name in spec.series)
        preceded = spec.groups.variables.union(self.schedule.system.states)
        layout = build_layout(spec, lengths, len(samples), preceded)
        if spec.by_label:
            codes = {name: self.stored(each)[0].astype(np.intp) for name, each in self.labels()}
            layout = replace(layout, codes=codes)
        if not origins:
            return layout
        rows = np.r_[np.concatenate([origin.rows for origin in origins]), -1][mesh.rows]
        pairs = zip(origins, np.split(rows, mesh.firsts[1:]), strict=True)
        return layout.with_origins([origin._replace(rows=own) for origin, own in pairs])

    def labels(self) -> list[tuple[str, np.ndarray]]:
        """The variable of each grouping, and the number of each step's label."""
        constants = self.schedule.constants
        return [
            (label_variable(slot.grouping), self.mesh.entries[:, k] - constants.starts[k])
            for k, slot in enumerate(constants.field.constants)
            if slot.grouping in constants.spec.groups.groupings
        ]

    def stored(self, values: Numbers) -> np.ndarray:
        """A value for each step, as a variable. A record's first also stands before it."""
        stored = np.empty((1, self.size))
        stored[0, self.steps] = values
        stored[0, self.befores] = stored[0, self.befores + 1]
        return stored

    def spread(self, values: np.ndarray) -> np.ndarray:
        """A value for each row of the tables, as a variable that is zero elsewhere."""
        stored = np.zeros((1, self.size), values.dtype)
        stored[:, self.rows] = values
        return stored

    def of(self, key: Key) -> np.ndarray:
        """Those of the entries that the tables have of a variable, of errors or of a block."""
        table = self.schedule.problem
        if key in table.layout.by_label or table.sizes[key] != len(self.rows):
            return np.arange(table.sizes[key])
        return self.rows - (key in table.layout.errors)
