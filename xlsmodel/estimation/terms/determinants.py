"""The determinants that turn the cost into a likelihood."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from xlsmodel.estimation.inner.recursion import Recursion
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.terms.base import Term, packed
from xlsmodel.estimation.terms.traces import traces
from xlsmodel.linalg.vectors import Vector

# θ is drawn from this range, in which a recursion is stable and no coefficient vanishes.
_GENERIC = (0.1, 0.4)
# A gradient below this is rounding error.
_NO_EFFECT = 1e-9


@dataclass(frozen=True)
class NoiseDeterminant(Term):
    """log det Γ; with gaps, that of the system in which they are explicit."""

    def __call__(self, inner: InnerSolution) -> np.ndarray:
        linearisation, system = inner.linearisation, inner.linearisation.system
        changes = [system.variation(change @ linearisation.root) for change in linearisation.mixed]
        gradient = traces(system.factor, changes, len(linearisation.phi))
        return packed(inner, system.factor.log_determinant(), gradient)


@dataclass(frozen=True)
class OutputDeterminant(Term):
    """−2 log abs(det Ty), the Jacobian of the map from equation errors to outputs."""

    def __call__(self, inner: InnerSolution) -> np.ndarray:
        value, gradient = Recursion(inner.linearisation).log_determinant()
        return packed(inner, -2 * value, -gradient)

    def row_gradients(self, inner: InnerSolution) -> list[Vector]:
        parts = Recursion(inner.linearisation).gradient_by_row()
        return [{row: -part for row, part in each.items()} for each in parts]


def generic_theta(count: int) -> np.ndarray:
    """A point at which to ask whether a determinant ``varies``."""
    return np.random.default_rng(0).uniform(*_GENERIC, (1, count))


def varies(determinant: np.ndarray) -> bool:
    """Whether θ has a part in a determinant, which comes packed with its gradient."""
    return not (np.abs(determinant[:, 1:]) < _NO_EFFECT).all()
