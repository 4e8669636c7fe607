"""From the arrays of a Problem back to the user's names, records and complex numbers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.blocks import error_key
from xlsmodel.errors import DataError
from xlsmodel.estimation.task import Task
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.build import parameter_values
from xlsmodel.problem.problem import Problem


def by_parameter(
    task: Task, free: np.ndarray, fixed: Mapping[str, Any], in_quadrature: bool = False
) -> dict[str, Any]:
    """The parameters in their declared order. ``free`` runs over φ along its first axis."""
    values = {**fixed, **dict(zip(task.objective.problem.kernel.free, free, strict=False))}
    return task.pairing.join(values, task.spec.parameters, in_quadrature)


def by_variable(
    task: Task, vector: Vector, listed: bool, in_quadrature: bool = False, brief: bool = False
) -> dict[str, Any]:
    """Each variable of a single member. If ``brief``, equal values become one number.

    ``in_quadrature`` marks standard deviations, whose real and imaginary parts add so.
    """
    problem, vector = at_rows(task.problem, vector)
    if problem.origins:
        problem, vector = problem.origins.problem, _averaged(problem, vector)
    layout, found = problem.layout, {}
    for name, entries in task.pairing.join(vector, task.spec.visible, in_quadrature).items():
        part = task.pairing.of(name)[0]
        stored = np.broadcast_to(entries, (1, layout.sizes[part]))[0]
        records = [
            stored[span] if layout.lengths[part] else stored[span.start]
            for span in layout.spans(part)
        ]
        found[name] = _shaped(records, listed and part not in layout.spec.by_label, brief)
    return found


def by_equation(
    task: Task, vector: Vector, listed: bool, in_quadrature: bool = False, brief: bool = False
) -> dict[int, Any]:
    """The same for the errors of each equation."""
    problem, vector = at_rows(task.problem, vector)
    layout, found = problem.layout, {}
    numbered = {number: vector[key] for key, number in layout.errors.items() if key in vector}
    joined = task.pairing.join(numbered, range(len(task.spec.equations)), in_quadrature)
    for number, errors in joined.items():
        rows = layout.rows[task.pairing.of(number)[0]]
        stored = np.broadcast_to(errors, (1, rows.size))[0]
        records = [stored]
        if rows.record is not None:
            owners = rows.record[rows.record >= 0]
            records = np.split(
                stored[rows.record >= 0], np.searchsorted(owners, np.arange(1, layout.records))
            )
        has_records = error_key(task.pairing.of(number)[0]) not in layout.by_label
        found[number] = _shaped(records, listed and has_records, brief)
    return found


def at_rows(problem: Problem, vector: Vector) -> tuple[Problem, Vector]:
    """Of what has a value at each step of a mesh, those at the rows of the tables."""
    if not problem.readings:
        return problem, vector
    picks = problem.readings.picks.items()
    return problem.readings.problem, {
        key: np.broadcast_to(vector[own], (1, problem.sizes[own]))[:, places]
        for key, (own, places) in picks
        if own in vector
    }


def _shaped(records: list[np.ndarray], listed: bool, brief: bool) -> Numbers | list[np.ndarray]:
    if brief:
        whole = np.hstack(records)
        if len(distinct := np.unique(whole[~np.isnan(whole)])) <= 1:
            return distinct[0] if len(distinct) else np.nan
    return records if listed else records[0]


def _averaged(problem: Problem, vector: Vector) -> Vector:
    """For each entry of the original problem, the mean over its copies."""
    assert problem.origins is not None
    sums: Vector = {}
    for name, (source, read) in problem.origins.reads.items():
        if name in vector:
            total = sums.setdefault(source, np.zeros((2, problem.origins.problem.sizes[source])))
            # A running mean keeps equal copies exactly equal.
            total[0, read] += 1
            total[1, read] += (np.ravel(vector[name]) - total[1, read]) / total[0, read]
    return {source: np.where(count > 0, mean, np.nan) for source, (count, mean) in sums.items()}


def given_parameters(task: Task, params: object) -> dict[str, float]:
    """The other way: the user's values for some parameters, by the names of their real parts."""
    given = task.pairing.split(parameter_values(task.spec, params, "params"))
    if any(isinstance(value, complex) for value in given.values()):
        raise DataError("params gives a complex value to a parameter that is real in this fit.")
    return given
