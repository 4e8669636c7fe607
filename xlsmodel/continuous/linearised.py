"""The equations near a course, solved for the slopes of the states and for the other unknowns."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from xlsmodel.continuous.collocation import Course
from xlsmodel.continuous.field import Field, Jet
from xlsmodel.continuous.system import AT_START, STEP, rise_of, value_of


@lru_cache(maxsize=64)
def _jet(field: Field) -> Jet:
    system = field.system
    algebraic = map(value_of, system.unknowns[field.states :])
    varied = [
        *map(rise_of, system.states),
        *algebraic,
        *map(value_of, (*system.states, *system.inputs)),
    ]
    given = [*field.symbols, value_of(STEP), value_of(AT_START)]
    return Jet([*system.residuals.values()], varied, given)


def state_space(course: Course, steps: np.ndarray) -> np.ndarray:
    """At the ends of these steps, [[A, B, E], [C, D, F]].

    The rows are the slopes of the states, and then the algebraic unknowns. The columns are the
    states, the inputs, and the error of each unknown's equation.
    """
    field, mesh, size = course.field, course.mesh, course.field.size
    states, others = np.split(course.path[steps, -1].T, [field.states])
    slopes = course.rises[steps, -1].T / np.where(mesh.lengths > 0, mesh.lengths, np.inf)[steps]
    given = *mesh.inputs[steps, -1].T, *course.values[mesh.entries[steps]].T, 1.0
    jet = _jet(field)(steps.shape, *slopes, *others, *states, *given, 1.0 * mesh.is_at_start[steps])
    errors = np.broadcast_to(np.eye(size), (len(steps), size, size))
    try:
        return np.linalg.solve(jet[..., :size], np.concatenate([-jet[..., size:-1], errors], -1))
    except np.linalg.LinAlgError:
        return np.full((len(steps), size, jet.shape[-1] - 1), np.nan)


def fastest_rates(course: Course) -> np.ndarray:
    """At the end of each step, the inverse of the shortest time constant."""
    states = course.field.states
    matrices = state_space(course, np.arange(len(course.mesh)))[:, :states, :states]
    return np.abs(np.linalg.eigvals(np.nan_to_num(matrices, posinf=0, neginf=0))).max(-1)
