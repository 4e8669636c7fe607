"""The degrees of freedom that fitting θ takes from each noise level.

With M = J'PJ and Bj = J'P Γj P J, level j loses tr(M⁻¹ Bj) of tr(P Γj).
"""

from __future__ import annotations

import numpy as np

from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.linalg.vectors import Vector, gram

# The Gram matrix of more columns than this would take longer than all the rest of a fit.
_MOST_COLUMNS = 200


def leverage(inner: InnerSolution, jacobian: Vector) -> np.ndarray:
    """For each level Bj, and then, unless they are too many, J'P Γj P Γi P J for each i.

    They add up over the rows, and have the shape (members, levels, blocks, θ, θ).
    """
    linearisation, directions = inner.linearisation, inner.problem.noise.directions
    count, levels = linearisation.count, len(directions)
    weighted = inner.system.solve({row: each[:count] for row, each in jacobian.items()}).multipliers
    is_whole, blocks, moved = levels * count <= _MOST_COLUMNS, [], []
    for part, direction in zip(linearisation.level_jacobians, directions, strict=True):
        moves = direction(forces := part.T(weighted))
        blocks.append(gram(forces, moves))
        moved += [part(moves)] if is_whole else []
    found = np.stack(np.broadcast_arrays(*blocks), 1)[:, :, None]
    if not is_whole:
        return found
    columns: Vector = {
        row: np.concatenate([each.get(row, 0.0) + 0 * first for each in moved])
        for row, first in weighted.items()
    }
    products = inner.system.factor.gram(columns).reshape(-1, levels, count, levels, count)
    return np.concatenate([found, products.swapaxes(2, 3)], 2)


def absorbed_shares(
    products: np.ndarray | None, turn: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """What each level loses, and its Jacobian in the variances.

    ``products`` come from ``leverage``, or are None if nothing is lost. ``turn`` whitens M. Without
    the further blocks, each Γj P J is taken to lie in the span of J, as in a vector autoregression.
    """
    members, levels = len(turn), turn.shape[1] - count
    if products is None:
        return np.zeros((members, levels)), np.zeros((members, levels, levels))
    whitening = turn[:, None, None, :count, :count]
    white = whitening.mT @ products @ whitening
    shares = white[:, :, 0].reshape(members, levels, -1)
    traces, within = white.trace(0, 3, 4), shares @ shares.mT
    return traces[:, :, 0], within - 2 * (traces[:, :, 1:] if traces.shape[2] > 1 else within)
