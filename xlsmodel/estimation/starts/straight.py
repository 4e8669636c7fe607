"""First guesses of states behind sensors that bend by unknown amounts, as in a Wiener model.

Each sensor is first taken to read its state as it is. The dynamics then carry the states through
what the sensors flatten, and the readings against those states show the sensors' shapes.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.estimation.criteria import CRITERIA
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.starts.candidates import first_starts
from xlsmodel.estimation.starts.entries import entries_at, mild, roughly_fitted, stiffened
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.spec import Slot

# A sensor's sigma over that of a state, in turn. The first makes a regression on the readings.
_STIFFNESSES = 1e-3, 1.0, 5.0
# A guess that leaves more than this share of the readings' variance has met a sensor that turns.
_MOST_LEFT = 0.3


def with_straightened_states(problem: Problem) -> Problem:
    """With states in the readings' units or in their standard deviations, if either suits."""
    if not (problem.spec.is_lagged and problem.spec.inputs and (bent := _bent_sensors(problem))):
        return problem
    equations, raw = [*problem.spec.equations], Vector()
    for number, (output, state) in bent.items():
        equations[number] = replace(equations[number], left=output.symbol, right=state.symbol)
        raw[output.variable] = problem.values[output.variable]
    layout = replace(problem.layout, spec=replace(problem.spec, equations=tuple(equations)))
    scores = {n: (v - v.mean(-1)[:, None]) / v.std(-1)[:, None] for n, v in raw.items()}
    best, least = problem, _MOST_LEFT
    for readings in raw, scores:
        found = _states(replace(problem, layout=layout, values=problem.values | readings))
        guessed = problem.with_guesses(found)
        even = stiffened(guessed, 1.0)
        misses = Linearisation(even, first_starts(Objective(even, CRITERIA["xls"]))[0]).residual
        left = np.mean([(misses[n] ** 2).mean(-1) / raw[bent[n][0].variable].var(-1) for n in bent])
        if left < least:
            best, least = guessed, float(left)
    return best


def _bent_sensors(problem: Problem) -> dict[int, tuple[Slot, Slot]]:
    """For each sensor that is a curve of one state alone, which has no guess: output and state."""
    spec, found = problem.spec, {}
    for number, equation in enumerate(spec.equations):
        pairs, output = problem.kernel.bindings[number].template.data_hessian, equation.output
        curved = [equation.slots[a] for a, b in pairs if a == b and equation.slots[a] != output]
        is_open = len(curved) == 1 and curved[0].variable in spec.states - problem.guesses.keys()
        is_alone = len(equation.slots) == 2 and number not in problem.times and not equation.part
        if is_open and is_alone and output and output.variable in spec.sensors:
            found[number] = output, curved[0]
    return found


def _states(straight: Problem) -> Vector:
    used = [b.columns[k] for b in straight.kernel.bindings for k in b.template.jacobian]
    theta, is_held = mild(straight), ~np.isin(np.arange(len(straight.kernel.free)), used)
    for stiffness in _STIFFNESSES:
        stiff = stiffened(straight, stiffness)
        theta = roughly_fitted(stiff, theta, is_held)
    entries = entries_at(stiff, theta)
    return {name: entries[name] for name in straight.spec.states}
