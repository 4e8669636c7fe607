"""The term that makes the cost's gradient in the noise levels a set of estimating equations."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from xlsmodel.estimation.frame import Frame
from xlsmodel.estimation.point import Point
from xlsmodel.estimation.terms.base import Term, packed
from xlsmodel.estimation.terms.traces import trace_products, traces
from xlsmodel.problem.losses import SmoothLoss


@dataclass(frozen=True, eq=False)
class ExpectedSquares(Term):
    """tr(P Γj), the mean of each level's sum of squares, less what fitting θ has ``absorbed``."""

    absorbed: np.ndarray | float = 0.0

    def __call__(self, inner: Point) -> np.ndarray:
        frame, found = inner.frame, packed(inner, 0.0, 0.0)
        expected = traces(frame.system.factor, frame.level_covariances, len(found))
        expected -= np.resize(self.absorbed, expected.shape)  # differences repeat the members
        found[:, 1 + frame.count :] = expected * _left_by_losses(frame) / 2
        return found

    def score_variance(self, inner: Point, norms: np.ndarray) -> np.ndarray:
        """½ tr(P Γi P Γj)."""
        frame, count = inner.frame, inner.frame.count
        system, variance = frame.system, np.zeros((*norms.shape, norms.shape[1]))
        products = trace_products(
            lambda added: system.factorised(system.matrix + added),
            frame.level_covariances,
            np.sqrt(frame.problem.rows) / norms[:, count:],
        )
        variance[:, count:, count:] = (products + products.mT) / 4
        return variance


def _left_by_losses(frame: Frame) -> np.ndarray | float:
    """The share of each level's expected sum of squares that the losses leave.

    A loss sees only its own part of a row's misfit, and what it clips is lost to every error in
    that row. This is exact for independent rows, and approximate for a recursion.
    """
    noise = frame.problem.noise
    if not noise.losses:
        return 1.0
    variances, left = frame.row_variances(), dict[int, np.ndarray]()
    for block, loss in noise.losses.items():
        if isinstance(loss, SmoothLoss):
            for row, part in frame.whitened.columns_in([block]).row_squares().items():
                left[row] = np.minimum(left.get(row, 1.0), loss.normal_pull(part / variances[row]))
    shares = np.ones((len(frame.phi), len(frame.level_slopes)))
    for level, slopes in enumerate(frame.level_slopes):
        parts = {row: squares / variances[row] for row, squares in slopes.row_squares().items()}
        kept = sum((left.get(row, 1.0) * part).mean(-1) for row, part in parts.items())
        shares[:, level] = kept / sum(part.mean(-1) for part in parts.values())
    return shares
