"""The term that makes the cost's gradient in the noise levels a set of estimating equations."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain

import numpy as np

from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.terms.base import Term, packed
from xlsmodel.estimation.terms.traces import trace_products, traces
from xlsmodel.linalg import small
from xlsmodel.linalg.vectors import Vector


@dataclass(frozen=True, eq=False)
class ExpectedSquares(Term):
    """tr(P Γj), the mean of each level's sum of squares, less what fitting θ has ``absorbed``."""

    absorbed: np.ndarray | float = 0.0

    def __call__(self, inner: InnerSolution) -> np.ndarray:
        linearisation, found = inner.linearisation, packed(inner, 0.0, 0.0)
        expected = traces(linearisation.system.factor, linearisation.level_covariances, len(found))
        expected -= np.resize(self.absorbed, expected.shape)  # differences repeat the members
        found[:, 1 + linearisation.count :] = expected * kept_shares(linearisation) / 2
        return found

    def score_variance(self, inner: InnerSolution, norms: np.ndarray) -> np.ndarray:
        """½ tr(P Γi P Γj)."""
        linearisation, count = inner.linearisation, inner.linearisation.count
        system, variance = linearisation.system, np.zeros((*norms.shape, norms.shape[1]))
        products = trace_products(
            lambda added: system.factorised(system.matrix + added),
            linearisation.level_covariances,
            np.sqrt(linearisation.problem.rows) / norms[:, count:],
        )
        losses = linearisation.problem.noise.losses.values()
        share = min((loss.level_variance for loss in losses), default=1.0)
        variance[:, count:, count:] = share * (products + products.mT) / 4
        return variance


@dataclass(frozen=True)
class Definite(Term):
    """A faint barrier, −log det Σ, for the covariance matrix of errors with unknown correlations.

    Beside other errors, the best Σ may be singular. No bound on one entry of φ says so, and
    Newton's method would stall against that edge.
    """

    def __call__(self, inner: InnerSolution) -> np.ndarray:
        noise, found = inner.problem.noise, packed(inner, 0.0, 0.0)
        linked = [*dict.fromkeys(chain(*noise.links))]
        if not linked or len(linked) == len(noise.error_blocks):  # or else Γ is the barrier
            return found
        first = 1 + inner.linearisation.count
        directions = np.zeros((len(noise.levels), len(linked), len(linked)))
        for direction, ties in zip(directions, noise.directions, strict=True):
            for tie in (tie for tie in ties.pieces if tie.row in linked):
                direction[linked.index(tie.row), linked.index(tie.column)] = 1.0
        given = np.diag([1.0 * (block not in noise.level_of) for block in linked])
        covariance = given + np.tensordot(inner.linearisation.phi[:, first - 1 :], directions, 1)
        root = small.inverse_root(covariance)
        found[:, 0] = 2 * np.log(small.diagonal(root)).sum(-1)
        found[:, first:] = -np.einsum("mab,lab->ml", root @ root.mT, directions) / 2
        return noise.barrier * found


def kept_shares(linearisation: Linearisation) -> np.ndarray:
    """The share of each level's expected sum of squares that the losses leave.

    A loss sees only its own part of a row's misfit, and what it clips is lost to every error in
    that row. This is exact for independent rows, and approximate for a recursion.
    """
    noise = linearisation.problem.noise
    shares = np.ones((len(linearisation.phi), len(noise.levels)))
    if not noise.losses:
        return shares
    variances, left, own = linearisation.row_variances(), Vector(), Vector()
    for block, loss in noise.losses.items():
        if loss.is_smooth:
            for row, part in linearisation.whitened.columns_in([block]).row_squares().items():
                left[row] = np.minimum(left.get(row, 1.0), loss.kept_share(part / variances[row]))
                # Only an error that is alone under a loss can take more than its part.
                share = np.asarray(loss.own_share(part / variances[row]))
                own[row] = np.minimum(own[row], share).clip(max=1) if row in own else share
    plain = {*noise.blocks} - noise.losses.keys()
    for level, jacobian in enumerate(linearisation.level_jacobians):
        parts = [
            (means.get(row, 1.0), squares / variances[row])
            for blocks, means in ((noise.losses.keys(), own), (plain, left))
            for row, squares in jacobian.columns_in(blocks).row_squares().items()
        ]
        kept = sum((mean * part).mean(-1) for mean, part in parts)
        shares[:, level] = kept / sum(part.mean(-1) for _, part in parts)
    return shares
