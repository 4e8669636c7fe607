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
from xlsmodel.symbolic.spec import label_variable

# Gauss-Newton steps towards some coefficients. One suffices where θ enters them linearly.
_STEPS = 6


class Polynomial(NamedTuple):
    """How an equation reads one variable: its slots, their lags, and the parameters in them.

    The ``row`` stands for all those with its labels.
    """

    equation: int
    slots: tuple[int, ...]
    lags: tuple[int, ...]
    parameters: tuple[int, ...]
    row: int = 0


def averages(problem: Problem) -> list[Polynomial]:
    """The moving averages: those of latent variables that the equation does not generate."""
    return _by_label(problem, _polynomials(problem.kernel)[0])


def recursions(problem: Problem) -> list[Polynomial]:
    """Those of uncertain outputs which inputs alone drive, by an exact equation."""
    driven = _polynomials(problem.kernel)[1]
    return _by_label(problem, [each for each in driven if each.equation in problem.exact_equations])


def _by_label(problem: Problem, polynomials: list[Polynomial]) -> list[Polynomial]:
    spec, free = problem.spec, problem.kernel.free
    if not spec.groups.entries:
        return polynomials
    found = []
    for each in polynomials:
        names, size = {free[k] for k in each.parameters}, problem.sizes[each.equation]
        own = (name for name, entries in spec.groups.entries.items() if names.intersection(entries))
        variables = {label_variable(spec.groups.of[name]) for name in own}
        reads = [read for read in problem.layout.reads[each.equation] if read[0] in variables]
        codes = [np.broadcast_to(problem.values[name][0, read], size) for name, read in reads]
        rows = np.unique(codes, axis=1, return_index=True)[1] if codes else [0]
        found += [each._replace(row=int(row)) for row in rows]
    return found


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


def _arguments(
    problem: Problem, polynomial: Polynomial, phi: np.ndarray
) -> tuple[Sequence[Numbers], Sequence[Numbers], Numbers]:
    number, row = polynomial.equation, [polynomial.row]
    given = (*problem.slots(number), problem.times.get(number, 0.0))
    *data, time = (np.atleast_2d(values).take(row, axis=1, mode="clip") for values in given)
    return data, problem.parameters(phi), time


def _coefficients(problem: Problem, polynomial: Polynomial, phi: np.ndarray) -> np.ndarray:
    """By lag: (members, 1 + order)."""
    number, slots, lags, *_ = polynomial
    slopes = problem.kernel.bindings[number].in_data(*_arguments(problem, polynomial, phi))
    found = np.zeros((len(phi), 1 + max(lags)))
    for slot, lag in zip(slots, lags, strict=True):
        found[:, lag, None] = slopes.data_jacobian[slot]
    return found


def _slopes(problem: Problem, polynomial: Polynomial, theta: np.ndarray) -> np.ndarray:
    """Those of the coefficients in θ: (members, 1 + order, parameters)."""
    number, slots, lags, *_ = polynomial
    mixed = (
        problem.kernel.bindings[number].in_parameters(*_arguments(problem, polynomial, theta)).mixed
    )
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
