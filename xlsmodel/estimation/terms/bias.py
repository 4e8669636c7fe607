"""The term that removes the bias of XLS in a noisy recursion."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from xlsmodel.estimation.inner.recursion import Recursion
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.terms.base import Term, packed
from xlsmodel.estimation.terms.traces import trace_products, traces


@dataclass(frozen=True)
class Bias(Term):
    """−b, where b is the mean of the XLS gradient J'λ at the true parameters."""

    has_value = False

    def __call__(self, inner: InnerSolution) -> np.ndarray:
        linearisation = inner.linearisation
        recursion, members = Recursion(linearisation), len(linearisation.phi)
        factor = recursion.joint()
        gradient = traces(factor, recursion.couplings, members)
        if (start := linearisation.start_root).pieces:  # θ also multiplies that noise itself
            changes = [change @ linearisation.root @ start.T for change in linearisation.mixed]
            gradient += traces(linearisation.system.factor, changes, members)
        # Ty is numerically singular when the recursion explodes, and b with it.
        exploded = sum(mask.any(-1) for b, mask in factor.deficient.items() if b in recursion.made)
        return packed(inner, 0.0, np.where(np.reshape(exploded, (-1, 1)), np.nan, gradient))

    def score_variance(self, inner: InnerSolution, norms: np.ndarray) -> np.ndarray:
        """tr(Ck Cl) in θ, and −tr(P Γj Ck) between θ and the levels."""
        linearisation, count = inner.linearisation, inner.linearisation.count
        recursion, variance = Recursion(linearisation), np.zeros((*norms.shape, norms.shape[1]))
        if count:
            directions = recursion.couplings + linearisation.level_covariances
            units = np.sqrt(linearisation.problem.rows) / norms[:, :count]
            variance[:, :count] = trace_products(recursion.joint, directions, units)
            variance[:, count:, :count] = variance[:, :count, count:].mT
        return (variance + variance.mT) / 2
