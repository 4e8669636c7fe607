"""The values that a survey holds exact: the measurements, and guesses of what nobody measured."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from xlsmodel.estimation.criteria import CRITERIA
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.solvers.loop import estimate
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.noise import Noise
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.white import white_variables

# A sensor's sigma over that of a state. A random walk then follows only what lasts so many samples.
_STIFFNESSES = 2.0, 30.0, 1e4
_ROUGH = Newton(3, 1e-2)


def entries_of(problem: Problem) -> Vector:
    """The measurements, with latent variables as the user guessed them, or as a mild θ does."""
    return entries_at(problem, mild(problem))


def with_stiff_states(problem: Problem) -> Iterator[Vector]:
    """Other entries, for a sensor that reads a curve beside a state, as a wave in red noise.

    A state that follows its sensor takes up all that a mild θ is off by, and so confirms that θ.
    """
    spec, kernel = problem.spec, problem.kernel
    if not (spec.states - problem.guesses.keys() and spec.is_lagged):
        return
    (own, hidden), linear = _of_curves(problem), {*kernel.linear_parameters()}
    if own <= linear:
        return
    is_held = ~np.isin(np.arange(len(kernel.free)), [*linear - hidden])
    theta = mild(problem) * is_held
    for stiffness in _STIFFNESSES:
        stiff = stiffened(problem, stiffness)
        yield entries_at(stiff, roughly_fitted(stiff, theta, is_held))  # or a start takes the mean


def stiffened(problem: Problem, stiffness: float) -> Problem:
    """With errors in the equations alone, and those of sensors so many times the others."""
    spec, sigmas = problem.spec, Vector()
    for key, number in problem.layout.errors.items():
        output = spec.equations[number].output
        is_sensor = output and output.variable in spec.sensors
        sigmas[key] = np.full((1, 1), stiffness if is_sensor else 1.0)
    noise = Noise(Stencil.diagonal(sigmas, problem.sizes)).with_gaps(problem.noise.gaps)
    return replace(problem.with_noise(noise), is_stationary=False)


def roughly_fitted(problem: Problem, theta: np.ndarray, is_held: np.ndarray) -> np.ndarray:
    objective = Objective(problem, CRITERIA["xls"])
    held = replace(objective, region=objective.region.holding(is_held, theta))
    return estimate(held, _ROUGH, theta).phi


def _of_curves(problem: Problem) -> tuple[set[int], set[int]]:
    """The parameters of sensors that read an input or the index, and those that act on a latent."""
    spec, found, hidden = problem.spec, set[int](), set[int]()
    for number, (template, _, columns) in enumerate(problem.kernel.bindings):
        slots, output = spec.equations[number].slots, spec.equations[number].output
        hidden |= {columns[k] for s, k in template.mixed if slots[s].variable in spec.latent}
        is_curve = number in problem.times or any(slot.variable in spec.inputs for slot in slots)
        if is_curve and output and output.variable in spec.sensors:
            found |= {*columns}
    return found, hidden


def mild(problem: Problem) -> np.ndarray:
    return np.tile(0.5 / np.arange(1, len(problem.kernel.free) + 1) ** 0.5, (problem.members, 1))


def entries_at(problem: Problem, theta: np.ndarray) -> Vector:
    """White noise stays at zero, since it would take up whatever θ is off by."""
    entries = problem.values | problem.first_guesses
    if unknown := problem.spec.latent - {*problem.guesses, *white_variables(problem.spec)}:
        found = eliminate(problem, theta).entries(unknown)
        entries |= {n: np.where(np.isfinite(found[n]), found[n], entries[n]) for n in unknown}
    return entries
