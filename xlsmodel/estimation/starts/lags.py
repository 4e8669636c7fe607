"""Lag polynomials: their roots, and the θ that moves those from outside the unit circle to inside.

A root and its mirror image give a filter the same gain at every frequency, but for a factor. So
they make twin minima, of which only the one inside describes a process that runs forwards.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.linalg import small
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.kernel import Kernel

# Gauss-Newton steps towards some coefficients. One suffices where θ enters them linearly.
_STEPS = 6


class Polynomial(NamedTuple):
    """How an equation reads one variable: its slots, their lags, and the parameters in them."""

    equation: int
    slots: tuple[int, ...]
    lags: tuple[int, ...]
    parameters: tuple[int, ...]


def averages(problem: Problem) -> list[Polynomial]:
    """The moving averages: those of latent variables that the equation does not generate."""
    return _polynomials(problem.kernel)[0]


def recursions(problem: Problem) -> list[Polynomial]:
    """Those of uncertain outputs which inputs alone drive, by an exact equation."""
    driven = _polynomials(problem.kernel)[1]
    return [each for each in driven if each.equation in problem.exact_equations]


@lru_cache(maxsize=256)
def _polynomials(kernel: Kernel) -> tuple[list[Polynomial], list[Polynomial]]:
    spec, hidden, driven = kernel.spec, list[Polynomial](), list[Polynomial]()
    if not kernel.linear_in_data or spec.is_free_form:
        return hidden, driven
    for number, equation in enumerate(spec.equations):
        output = {equation.output.variable} if equation.output else set()
        others = {slot.variable for slot in equation.slots} - output
        hidden += filter(None, (_read(kernel, number, n) for n in sorted(others & spec.latent)))
        if others and others <= spec.inputs:
            driven += filter(None, (_read(kernel, number, name) for name in output))
    return hidden, driven


def _read(kernel: Kernel, number: int, name: str) -> Polynomial | None:
    """None if it has no roots that θ moves."""
    (template, _, columns), read = kernel.bindings[number], kernel.spec.equations[number].slots
    slots = tuple(slot for slot in template.data_jacobian if read[slot].variable == name)
    parameters = tuple({columns[k] for slot, k in template.mixed if slot in slots})
    if len(slots) < 2 or not parameters:
        return None
    newest = max(read[slot].offset for slot in slots)
    return Polynomial(number, slots, tuple(newest - read[s].offset for s in slots), parameters)


def radii(problem: Problem, polynomials: Sequence[Polynomial], phi: np.ndarray) -> np.ndarray:
    """The sizes of all their roots, or one for those inside the circle: (members, roots)."""
    return np.maximum(sizes_of_roots(problem, polynomials, phi), 1.0)


def sizes_of_roots(
    problem: Problem, polynomials: Sequence[Polynomial], phi: np.ndarray
) -> np.ndarray:
    return np.abs(np.hstack([_roots(_coefficients(problem, each, phi)) for each in polynomials]))


def moved_inside(
    problem: Problem,
    polynomials: Sequence[Polynomial],
    theta: np.ndarray,
    move: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """The θ that comes nearest to moving the roots outside the circle so, and keeping the rest."""
    targets = []
    for polynomial in polynomials:
        roots = _roots(_coefficients(problem, polynomial, theta))
        roots = np.where(np.abs(roots) > 1, move(roots), roots)
        targets.append(np.array([np.poly(each).real for each in roots]))
    for _ in range(1 if problem.kernel.linear_in_parameters else _STEPS):
        rows = []
        for each, target in zip(polynomials, targets, strict=True):
            stack = np.dstack([_coefficients(problem, each, theta), _slopes(problem, each, theta)])
            rows.append(stack - target[..., None] * stack[:, :1])
        system = small.tamed(np.hstack(rows))
        lengths = np.linalg.norm(system[..., 1:], axis=1)
        lengths = np.where(lengths > 0, lengths, np.inf)
        inverse = np.linalg.pinv(system[..., 1:] / lengths[:, None])
        theta = theta - small.apply(inverse, system[..., 0]) / lengths
    return theta


def mirror_image(roots: np.ndarray) -> np.ndarray:
    return 1 / roots.conj()


def _first_row(
    problem: Problem, number: int, phi: np.ndarray
) -> tuple[Sequence[Numbers], Sequence[Numbers], Numbers]:
    """The arguments of an equation in its first row, which stands for all."""
    data = [np.atleast_2d(values)[:, :1] for values in problem.slots(number)]
    return data, problem.parameters(phi), np.atleast_2d(problem.times.get(number, 0.0))[:, :1]


def _coefficients(problem: Problem, polynomial: Polynomial, phi: np.ndarray) -> np.ndarray:
    """By lag: (members, 1 + order)."""
    number, slots, lags, _ = polynomial
    slopes = problem.kernel.bindings[number].in_data(*_first_row(problem, number, phi))
    found = np.zeros((len(phi), 1 + max(lags)))
    for slot, lag in zip(slots, lags, strict=True):
        found[:, lag, None] = slopes.data_jacobian[slot]
    return found


def _slopes(problem: Problem, polynomial: Polynomial, theta: np.ndarray) -> np.ndarray:
    """Those of the coefficients in θ: (members, 1 + order, parameters)."""
    number, slots, lags, _ = polynomial
    mixed = problem.kernel.bindings[number].in_parameters(*_first_row(problem, number, theta)).mixed
    found = np.zeros((len(theta), 1 + max(lags), theta.shape[1]))
    for (slot, k), values in mixed.items():
        if slot in slots:
            found[:, lags[slots.index(slot)], k, None] = values
    return found


def _roots(coefficients: np.ndarray) -> np.ndarray:
    members, order = len(coefficients), coefficients.shape[1] - 1
    companion = np.tile(np.eye(order, k=-1), (members, 1, 1))
    companion[:, 0] = -coefficients[:, 1:] / coefficients[:, :1]
    return np.linalg.eigvals(small.tamed(companion))
