"""The term that removes, to second order, the bias of noisy values that enter nonlinearly."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from xlsmodel.estimation.inner.pairs import covariances, curvature_pairs, mean_curvature
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.terms.base import Term, packed
from xlsmodel.linalg.vectors import Vector, dot


@dataclass(frozen=True)
class CurvatureBias(Term):
    """−J'Pm, where m is the mean of the linearised residual (Amemiya and Fuller, 1988)."""

    has_value = False
    reads_solution = True

    def __call__(self, inner: InnerSolution) -> np.ndarray:
        return packed(inner, 0.0, -pull(inner, mean_residual(inner))[0])


def mean_residual(inner: InnerSolution) -> Vector:
    """m. Readings scatter along a surface, and so lie more often on its outer side."""
    linearisation = inner.linearisation
    return mean_curvature(linearisation, covariances(inner.system, curvature_pairs(linearisation)))


def pull(inner: InnerSolution, residual: Vector) -> tuple[np.ndarray, np.ndarray]:
    """J'Pr and r'Pr."""
    linearisation, multipliers = inner.linearisation, inner.system.solve(residual).multipliers
    jacobian = linearisation.derivatives(linearisation.entries).jacobian
    return dot(jacobian, multipliers).T, dot(residual, multipliers)
