"""Coordinates for the parameters in which the weighted Jacobian has orthonormal columns.

Cholesky factors of Gram matrices are quick, and lose half the digits. Repeating them on the
Jacobian itself, as shifted Cholesky QR does, regains the accuracy of a QR factorisation, and
works where the weights can be solved with but have no square root.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xlsmodel.estimation.inner.sums import Measure, Sums
from xlsmodel.linalg import small
from xlsmodel.linalg.vectors import Vector, dot

# Columns that are independent only below this share of their length count as dependent.
_RESOLUTION = 1e-13
# Up to this variance inflation, one Cholesky factor keeps ten digits.
_WELL_CONDITIONED = 1e6
# Beyond this one, columns are all but dependent, and the basis may have lost a direction.
_DEPENDENT = 1e-4 / _RESOLUTION**2
# A squared length beyond the first, or below its inverse, is brought into range by the second.
_LONGEST, _RESCALING = 1e250, 1e-200


class Whitening(NamedTuple):
    """``sums`` were taken in coordinates that ``turn`` makes orthonormal, giving ``basis``.

    ``norms`` are those of the original columns. If ``is_regular``, the metric is the identity.
    """

    sums: Sums
    turn: np.ndarray
    basis: np.ndarray
    norms: np.ndarray
    is_regular: bool


def worth_keeping(basis: np.ndarray, norms: np.ndarray) -> np.ndarray | None:
    """The basis, if finding it anew would take a second measurement and its columns are sound."""
    inflation = np.square(basis * norms[:, :, None]).sum(-1).max(initial=0.0)
    return basis if _WELL_CONDITIONED < inflation < _DEPENDENT else None


def rotated(stack: Vector, basis: np.ndarray | None) -> Vector:
    """The columns of a stack in the coordinates of the basis."""
    if basis is None:
        return {block: columns.astype(float, copy=False) for block, columns in stack.items()}
    return {
        block: (basis.mT @ columns.swapaxes(0, 1)).astype(float, copy=False).swapaxes(0, 1)
        for block, columns in stack.items()
    }


def whiten(
    measure: Measure, count: int, normals: np.ndarray | None = None, basis: np.ndarray | None = None
) -> Whitening:
    """Call ``measure(basis)`` until its metric is sound.

    Columns after the first ``count`` are only scaled. ``normals`` are directions in which no step
    will be taken, and in which the metric may be singular. ``basis`` is one to try first.
    """
    sums = measure(basis)
    if basis is None and normals is None and count == sums.metric.shape[1]:
        turn, lengths = small.inverse_root(sums.metric), sums.metric.diagonal(0, 1, 2)
        if small.every(np.vecdot(turn, turn) * lengths < _WELL_CONDITIONED):
            return Whitening(sums, turn, turn, np.sqrt(lengths), True)
    if basis is None and (scales := _into_range(sums)) is not None:
        sums = measure(basis := small.embed(scales))
        found = _whitened(lambda b: measure(basis @ b), sums, count, None, _times(normals, basis))
        seen = np.where(small.diagonal(sums.metric) > 0, scales, 1.0)
        norms = np.minimum(found.norms / seen, np.finfo(float).max)
        return found._replace(basis=seen[:, :, None] * found.basis, norms=norms)
    return _whitened(measure, sums, count, basis, normals)


def _times(matrices: np.ndarray | None, basis: np.ndarray) -> np.ndarray | None:
    return None if matrices is None else matrices @ basis


def _into_range(sums: Sums) -> np.ndarray | None:
    """Scales for the columns whose squares overflow or underflow, if there are any."""
    lengths, has_value = small.diagonal(sums.metric), np.isfinite(sums.cost)[:, None]
    is_long, is_short = ~(lengths < _LONGEST) & has_value, lengths < 1 / _LONGEST
    if not (is_long | is_short).any():
        return None
    return np.select([is_long, is_short], [_RESCALING, 1 / _RESCALING], 1.0)


def _whitened(
    measure: Measure, sums: Sums, count: int, basis: np.ndarray | None, normals: np.ndarray | None
) -> Whitening:
    raw = sums.metric if basis is None else small.congruent(sums.metric, small.inverse(basis))
    lengths = small.diagonal(raw)
    lengths, size = np.where(lengths > 0, lengths, 1.0), lengths.shape[1]
    if normals is not None:
        moved = np.where(np.abs(normals[:, :1]) > 0, lengths[:, None], np.inf)
        normals = normals * np.sqrt(moved.min(-1, keepdims=True))
    for attempt in range(3):
        metric = sums.metric
        if normals is not None:
            barred = normals if basis is None else normals @ basis
            metric = metric + barred.mT @ barred
        if count < size:
            mixing = np.eye(size)
            mixing[:count, :count] = 1
            metric = metric * mixing
        if basis is None:
            turn = small.inverse_root(metric + small.embed(_RESOLUTION * lengths))
            basis, inflation = turn, np.vecdot(turn, turn) * lengths
        else:
            floor = _RESOLUTION**2 * small.congruent(small.embed(lengths), basis)
            turn = small.inverse_root(metric + floor + _RESOLUTION * np.eye(size))
            basis, inflation = basis @ turn, np.vecdot(turn, turn)
        if attempt == 2 or not (inflation > _WELL_CONDITIONED).any():
            break
        sums = measure(basis)
    assert basis is not None
    return Whitening(sums, turn, basis, np.sqrt(lengths), False)


def regression_sums(
    jacobian: Vector, weigh: Callable[[Vector], np.ndarray], multipliers: Vector
) -> Measure:
    """J' ``multipliers`` and J'WJ, where ``weigh`` gives the Gram matrix under W."""

    def measure(basis: np.ndarray | None) -> Sums:
        columns = rotated(jacobian, basis)
        gradient = dot(columns, multipliers).T
        return Sums(np.zeros(len(gradient)), gradient, weigh(columns))

    return measure


def normal_equations(
    measure: Measure, count: int, normals: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A basis, and in it the metric and the gradient."""
    sums, turn, basis, _, _ = whiten(measure, count, normals)
    return basis, small.congruent(sums.metric, turn), small.apply(turn.mT, sums.gradient)
