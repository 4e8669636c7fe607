"""Hidden states that cross a turning point of their sensors, as zero is for a square.

A reading then cannot say on which side its state lay. The likelihood is a sum over every sequence
of sides, and Laplace's method sees only one.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.errors import ModelError, XLSError
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.solvers.loop import Run
from xlsmodel.estimation.starts.race import is_sound
from xlsmodel.estimation.task import Task
from xlsmodel.estimation.terms.laplace import Laplace
from xlsmodel.linalg.vectors import Vector, combine
from xlsmodel.problem.problem import Problem

# One reading in so many is left out, to see how far its neighbours leave its state in doubt.
_STRIDE = 3
# A turning point is within reach at so many standard deviations.
_REACH = 1.2
# The bias in standard errors is about the squared share within reach, times the root of the rows.
_MOST_BIAS = 1.0


def ambiguous_states(task: Task, run: Run) -> dict[int, XLSError]:
    """The error for each member in which that would bias the default fit."""
    problem, found = task.objective.smoothed.problem, dict[int, XLSError]()
    is_laplace = any(isinstance(term, Laplace) for term in task.objective.criterion.terms)
    is_default = task.options.criterion == "auto" and task.objective.plan.count
    if not (is_laplace and is_default and (sensors := _curved_sensors(problem))):
        return found
    for name, (shares, rows) in _near_turns(problem, run.phi, sensors).items():
        for member in np.flatnonzero(is_sound(run) & (shares**2 * np.sqrt(rows) > _MOST_BIAS)):
            found[int(member)] = ModelError(
                f"in {shares[member]:.0%} of the samples, {name} lies near a turning point of the "
                "equation that reads it, so the readings cannot say on which side. The fit would "
                f"be biased. If inputs decide the side, give rough values of {name} in start=. Or "
                "add a sensor that tells the sides apart, or write the recursion in the quantity "
                'that is read; criterion="ml" gives the biased estimate.'
            )
    return found


def _curved_sensors(problem: Problem) -> list[int]:
    """The equations that make a reading of a hidden recursion, and are not linear in it."""
    spec = problem.spec
    states = spec.states & spec.recursive
    return [
        number
        for number, (equation, binding) in enumerate(
            zip(spec.equations, problem.kernel.bindings, strict=True)
        )
        if equation.output
        and equation.output.variable in spec.sensors
        and any(
            a == b and equation.slots[a].variable in states
            for a, b in binding.template.data_hessian
        )
    ]


def _near_turns(
    problem: Problem, phi: np.ndarray, sensors: list[int]
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """By state: the share of its readings whose slopes turn within reach, and their number."""
    states = sorted(problem.spec.states & problem.spec.recursive & problem.kernel.curved_in)
    inner = eliminate(problem, phi)
    # States on the wrong side fit badly, and are then less certain than the sigmas say.
    here, misfit = inner.linearisation, np.fmax(inner.cost / problem.surplus, 1.0)[:, None]
    readings = here.data_jacobian.rows_in(sensors).columns_in(problem.spec.sensors)
    unread = readings({name: 1.0 * gaps for name, gaps in problem.gaps.items()})
    weights, left_out = Vector(), Vector()
    for number in sensors:
        is_tried = np.arange(problem.sizes[number])[None] % _STRIDE == _STRIDE - 1
        left_out[number] = is_tried | problem.masked.get(number, False)
        is_read = unread.get(number, 0) == 0
        weights[number] = is_tried * is_read / np.sqrt(here.row_variances()[number])
    blind = Linearisation(replace(problem, masked=problem.masked | left_out), phi, here.entries)
    variances = InnerSolution(blind).system.variances(blind.root.rows_in(states))
    found = {}
    for name in states:
        reach: Vector = {name: _REACH * np.sqrt(misfit * variances[name])}
        below, above = (
            Linearisation(problem, phi, combine(here.entries, reach, side))
            .data_jacobian.rows_in(sensors)
            .columns_in([name])
            .scaled(weights, {})
            .T
            for side in (-1.0, 1.0)
        )
        if (products := below.row_dots(above).get(name)) is not None:
            tried = np.maximum(np.count_nonzero(products, axis=-1), 1)
            found[name] = (products < 0).sum(-1) / tried, _STRIDE * tried
    return found
