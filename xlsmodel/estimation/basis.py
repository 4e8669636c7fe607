"""Coordinates for the parameters in which the weighted Jacobian has orthonormal columns.

Cholesky factors of Gram matrices are quick, and lose half the digits. Repeating them on the
Jacobian itself, as shifted Cholesky QR does, regains the accuracy of a QR factorisation, and
works where the weights can be solved with but have no square root.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xlsmodel.linalg import small
from xlsmodel.linalg.vectors import Vector, inner

# Columns that are independent only below this share of their length count as dependent.
_RESOLUTION = 1e-13
_WELL_CONDITIONED = 1e6


class Whitening(NamedTuple):
    """``measured`` was taken in coordinates that ``turn`` makes orthonormal, giving ``basis``.

    ``lengths`` are the squared lengths of the original columns.
    """

    measured: Any
    turn: np.ndarray
    basis: np.ndarray
    lengths: np.ndarray


def worth_keeping(basis: np.ndarray, lengths: np.ndarray) -> np.ndarray | None:
    """The basis, if finding it anew would take a second measurement and its columns are sound."""
    stretch = (np.vecdot(basis, basis) * lengths).max(initial=0.0)
    return basis if _WELL_CONDITIONED < stretch < 1e-4 / _RESOLUTION**2 else None


def rotated(stack: Vector, basis: np.ndarray | None) -> Vector:
    """The columns of a stack in the coordinates of the basis."""
    if basis is None:
        return {block: columns.astype(float, copy=False) for block, columns in stack.items()}
    return {
        block: (basis.mT @ columns.swapaxes(0, 1)).astype(float, copy=False).swapaxes(0, 1)
        for block, columns in stack.items()
    }


def whiten(
    measure: Callable[[np.ndarray | None], Any],
    count: int,
    normals: np.ndarray | None = None,
    basis: np.ndarray | None = None,
) -> Whitening:
    """Call ``measure(basis)``, whose result has a Gram matrix ``.metric``, until that is sound.

    Columns after the first ``count`` are only scaled. ``normals`` are directions in which no step
    will be taken, and in which the metric may be singular. ``basis`` is one to try first.
    """
    measured = measure(basis)
    raw = (
        measured.metric if basis is None else small.congruent(measured.metric, small.inverse(basis))
    )
    lengths = small.diagonal(raw)
    if not lengths.all():
        lengths = np.where(lengths > 0, lengths, 1.0)
    size = lengths.shape[1]
    for attempt in range(3):
        metric = measured.metric
        if normals is not None:
            weights = np.abs(normals[:, :1]) > 0
            own = normals * np.sqrt(
                np.where(weights, lengths[:, None], np.inf).min(-1, keepdims=True)
            )
            own = own if basis is None else own @ basis
            metric = metric + own.mT @ own
        if count < size:
            mixing = np.eye(size)
            mixing[:count, :count] = 1
            metric = metric * mixing
        if basis is None:
            own_lengths = lengths
            turn = small.inverse_root(metric + small.embed(_RESOLUTION * lengths))
        else:
            own_lengths = np.ones_like(lengths)
            floor = _RESOLUTION**2 * small.congruent(small.embed(lengths), basis)
            turn = small.inverse_root(metric + floor + _RESOLUTION * np.eye(size))
        basis = turn if basis is None else basis @ turn
        if attempt == 2 or not (np.vecdot(turn, turn) * own_lengths > _WELL_CONDITIONED).any():
            break
        measured = measure(basis)
    assert basis is not None
    return Whitening(measured, turn, basis, lengths)


class _Normal(NamedTuple):
    metric: np.ndarray
    gradient: np.ndarray


def normal_equations(
    jacobian: Vector, weigh: Callable[[Vector], Any], pulls: Vector, normals: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A basis, and in it J'WJ and J' ``pulls``. ``weigh`` gives the Gram matrix under W."""

    def measure(basis: np.ndarray | None) -> _Normal:
        columns = rotated(jacobian, basis)
        return _Normal(weigh(columns), inner(columns, pulls).T)

    normal, turn, basis, _ = whiten(measure, len(jacobian[0]), normals)
    return basis, small.congruent(normal.metric, turn), small.apply(turn.mT, normal.gradient)
