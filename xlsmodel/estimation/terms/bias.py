"""The term that removes the bias of XLS in a noisy recursion."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from xlsmodel.estimation.point import Point
from xlsmodel.estimation.recursion import Recursion
from xlsmodel.estimation.terms.base import Term, packed
from xlsmodel.estimation.terms.traces import trace_products, traces


@dataclass(frozen=True)
class Bias(Term):
    """−b, where b is the mean of the XLS gradient J'λ at the true parameters."""

    has_value = False

    def __call__(self, inner: Point) -> np.ndarray:
        recursion = Recursion(inner.frame)
        factor = recursion.joint()
        gradient = traces(factor, recursion.couplings, len(inner.frame.phi))
        # Ty is numerically singular when the recursion explodes, and b with it.
        exploded = sum(mask.any(-1) for b, mask in factor.pinned.items() if b in recursion.made)
        return packed(inner, 0.0, np.where(np.reshape(exploded, (-1, 1)), np.nan, gradient))

    def score_variance(self, inner: Point, norms: np.ndarray) -> np.ndarray:
        """tr(Ck Cl) in θ, and −tr(P Γj Ck) between θ and the levels."""
        frame, count = inner.frame, inner.frame.count
        recursion, variance = Recursion(frame), np.zeros((*norms.shape, norms.shape[1]))
        if count:
            directions = recursion.couplings + frame.level_covariances
            units = np.sqrt(frame.problem.rows) / norms[:, :count]
            variance[:, :count] = trace_products(recursion.joint, directions, units)
            variance[:, count:, :count] = variance[:, :count, count:].mT
        return (variance + variance.mT) / 2
