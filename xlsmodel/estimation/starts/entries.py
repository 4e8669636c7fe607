"""The values that a survey holds exact: the measurements, and guesses of what nobody measured."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.noise import Noise
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.white import white_variables
from xlsmodel.symbolic.kernel import Kernel

# A sensor's sigma over that of a state. A random walk then follows only what lasts so many samples.
_STIFFNESSES = 3.0, 30.0, 1e4


def entries_of(problem: Problem) -> Vector:
    """The measurements, with latent variables as the user guessed them, or as a mild θ does."""
    return _entries_at(problem, _mild(problem))


def with_stiff_states(problem: Problem) -> Iterator[Vector]:
    """Further entries, for a sensor that reads a curve beside a state, as a wave in red noise.

    A state that follows its sensor takes up all that a mild θ is off by, and so confirms that θ.
    """
    spec, kernel = problem.spec, problem.kernel
    if not (spec.states - problem.guesses.keys() and spec.is_lagged and kernel.linear_in_data):
        return
    own, linear = _of_sensors(kernel), {*kernel.linear_parameters()}
    if own <= linear:
        return
    theta = _mild(problem)
    theta[:, sorted(own & linear)] = 0.0
    for stiffness in _STIFFNESSES:
        sigmas = Vector()
        for key, number in problem.layout.errors.items():
            output = spec.equations[number].output
            is_sensor = output and output.variable in spec.sensors
            sigmas[key] = np.full((1, 1), stiffness if is_sensor else 1.0)
        noise = Noise(Stencil.diagonal(sigmas, problem.sizes)).with_gaps(problem.noise.gaps)
        yield _entries_at(replace(problem.with_noise(noise), is_stationary=False), theta)


def _of_sensors(kernel: Kernel) -> set[int]:
    """The parameters in the equations of sensors that multiply no latent variable."""
    spec, found, hidden = kernel.spec, set[int](), set[int]()
    for equation, (template, _, columns) in zip(spec.equations, kernel.bindings, strict=True):
        slots = equation.slots
        hidden |= {columns[k] for s, k in template.mixed if slots[s].variable in spec.latent}
        if equation.output and equation.output.variable in spec.sensors:
            found |= {*columns}
    return found - hidden


def _mild(problem: Problem) -> np.ndarray:
    return np.tile(0.5 / np.arange(1, len(problem.kernel.free) + 1) ** 0.5, (problem.members, 1))


def _entries_at(problem: Problem, theta: np.ndarray) -> Vector:
    """White noise stays at zero, since it would take up whatever θ is off by."""
    entries = problem.values | problem.first_guesses
    if unknown := problem.spec.latent - {*problem.guesses, *white_variables(problem.spec)}:
        found = eliminate(problem, theta).entries(unknown)
        entries |= {n: np.where(np.isfinite(found[n]), found[n], entries[n]) for n in unknown}
    return entries
