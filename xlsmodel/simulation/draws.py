"""Random errors and counts, and the readings that they make of true values."""

from __future__ import annotations

from collections.abc import Set
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from xlsmodel.errors import DataError
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector, combine
from xlsmodel.problem.build import magnitudes
from xlsmodel.problem.noise import Noise
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.complex_pairs import Pairing

if TYPE_CHECKING:
    from xlsmodel.arguments import Seed

# numpy draws counts as 64-bit integers.
_MOST_COUNTS = 1e18


def generator(rng: Seed | None) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise DataError(f"rng must be a seed or a numpy.random.Generator, not {rng!r}.") from None


def require_count(what: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise DataError(f"{what} must be a whole number from 1, not {value!r}.")


def draw_errors(
    problem: Problem, noise: Noise, rng: np.random.Generator, runs: int
) -> tuple[Vector, Vector]:
    """F u: the errors of each equation by its number, and each variable's adjustments."""
    shifts = noise.root({b: rng.standard_normal((runs, problem.sizes[b])) for b in noise.blocks})
    return {n: shifts.pop(key) for key, n in problem.layout.errors.items() if key in shifts}, shifts


def as_measured(true: Vector, shifts: Vector, noise: Noise, pairing: Pairing) -> Vector:
    sizes = magnitudes(true, noise.magnitudes, pairing)
    return combine(true, {name: shift * sizes.get(name, 1.0) for name, shift in shifts.items()}, -1)


def draw_counts(problem: Problem, true: Vector, rng: np.random.Generator, runs: int) -> Vector:
    """Draws of the variables that are counted. Samples before a record stay as they are."""
    found: Vector = {}
    for name in problem.noise.counted:
        is_drawn = problem.layout.measured(name)
        means = np.where(is_drawn, true[name], 0.0) + np.zeros((runs, 1))
        if len(wrong := np.argwhere(~((means >= 0) & (means < _MOST_COUNTS)))):
            raise DataError(
                f"the equations give {name} a mean of {means[*wrong[0]]:.3g} in "
                f"{problem.layout.row_name(name, wrong[0, 1])}, but that of a count must lie "
                f"between 0 and {_MOST_COUNTS:g}."
            )
        found[name] = np.where(is_drawn, rng.poisson(means), true[name])
    return found


def movable(problem: Problem, names: Set[str]) -> Noise:
    """Equal, independent errors in these variables, for a projection to move them by."""
    free = {n: 1.0 * problem.layout.measured(n)[None] for n in sorted(names - problem.spec.known)}
    return Noise(Stencil.diagonal(free, problem.layout.sizes))
