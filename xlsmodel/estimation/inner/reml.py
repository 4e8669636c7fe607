"""The degrees of freedom that fitting θ takes from each noise level.

With M = J'PJ and Bj = J'P Γj P J, level j loses tr(M⁻¹ Bj) of tr(P Γj).
"""

from __future__ import annotations

import numpy as np

from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.linalg.vectors import Vector


def leverage(inner: InnerSolution, jacobian: Vector) -> np.ndarray:
    """The Gram matrix under P of the columns J, Γ₁PJ, Γ₂PJ..., which adds up over the rows."""
    linearisation = inner.linearisation
    in_theta = {row: columns[: linearisation.count] for row, columns in jacobian.items()}
    weighted = inner.system.solve(in_theta).multipliers
    pairs = zip(linearisation.level_jacobians, inner.problem.noise.directions, strict=True)
    moved = [part(direction(part.T(weighted))) for part, direction in pairs]
    columns = {
        row: np.concatenate([first, *(each.get(row, 0.0) + 0 * first for each in moved)])
        for row, first in in_theta.items()
    }
    return inner.system.factor.gram(columns)


def absorbed_shares(
    products: np.ndarray | None, turn: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """What each level loses, and its Jacobian in the variances.

    ``products`` come from ``leverage``, or are None if nothing is lost. ``turn`` whitens M.
    """
    members, levels = len(turn), turn.shape[1] - count
    if products is None:
        return np.zeros((members, levels)), np.zeros((members, levels, levels))
    blocks = products.reshape(members, 1 + levels, count, 1 + levels, count).swapaxes(2, 3)
    whitening = turn[:, None, None, :count, :count]
    white = whitening.mT @ blocks @ whitening
    shares = white[:, 0, 1:]
    jacobian = np.einsum("bjkl,bilk->bji", shares, shares) - 2 * white[:, 1:, 1:].trace(0, 3, 4)
    return shares.trace(0, 2, 3), jacobian
