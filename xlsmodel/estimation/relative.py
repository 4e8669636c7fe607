"""The sizes to which relative errors are proportional."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.blocks import error_key
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.inner.generated import Generated
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.task import Task
from xlsmodel.linalg.vectors import Vector, combine
from xlsmodel.problem.build import magnitudes


def expected_magnitudes(task: Task, phi: np.ndarray) -> Vector:
    """The root mean square of each true value, given all but its own equation's error.

    A weight must not depend on the residual that it weighs, and a presumed output holds a part of
    that residual wherever its equation may err.
    """
    objective, names = task.objective.smoothed, task.problem.noise.magnitudes
    inner = eliminate(objective.problem, phi)
    entries, spec = inner.entries(names), inner.problem.spec
    if spec.doubt or not spec.outputs & names.keys():
        return magnitudes(entries, names, task.pairing)
    errors, scatter = _from_own_equation(inner)
    scale = np.sqrt(inner.cost / inner.problem.surplus)[:, None] if objective.plan.has_scale else 1
    means = magnitudes(combine(entries, errors, -1), names, task.pairing)
    spreads = magnitudes(dict.fromkeys(names, np.zeros((1, 1))) | scatter, names, task.pairing)
    return {name: np.hypot(means[name], scale * spreads[name]) for name in names}


def weighted_at(task: Task, phi: np.ndarray) -> Task:
    """With any relative errors proportional to the true values at φ, to second order."""
    for _ in range(2 if task.problem.noise.magnitudes else 0):
        sizes = expected_magnitudes(task, phi)
        whole, used = (
            each.with_noise(replace(each.noise, magnitudes=sizes))
            for each in (task.problem, task.objective.problem)
        )
        task = replace(task, problem=whole, objective=task.objective.on(used))
    return task


def _from_own_equation(inner: InnerSolution) -> tuple[Vector, Vector]:
    """How far each output is moved by its equation's presumed error, and by a typical one."""
    linearisation, generated = inner.linearisation, Generated(inner.problem)
    variances = linearisation.equation_root.row_squares()
    slopes = generated.jacobian(linearisation.data_jacobian).diagonal_of(variances)
    shifts = inner.shifts(inner.problem.layout.errors)
    errors: Vector = {
        row: shifts[error_key(row)] / slopes[row] for row in slopes if type(row) is int
    }
    scatter = {row: np.sqrt(variances[row]) / slopes[row] + 0 * errors[row] for row in errors}
    return generated.placement(errors), generated.placement(scatter)
