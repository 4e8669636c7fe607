"""The linear Gaussian model ``y = A x + noise``, at any shape and rank."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse

from xlsmodel.caching import cached
from xlsmodel.errors import DataError
from xlsmodel.problem.input.numbers import as_numbers

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from xlsmodel.arguments import Matrix

__all__ = ["Solution", "Subspace", "Subspaces", "solve", "subspaces"]

_EPSILON = np.finfo(float).eps
# A departure from symmetry, or from an axis, that is below this is put down to rounding.
_NEGLIGIBLE = _EPSILON**0.5
# Only an unknown with nearly all its length in the row space is tested for lying wholly in it.
_NEARLY_FIXED = 0.99
_MOST_ENTRIES = 10**9  # 8 GB


@dataclass(frozen=True, eq=False)
class Solution:
    """What `solve` found for an m by n matrix.

    Attributes
    ----------
    x : ndarray, shape (n,)
        The estimate.
    rank : int
        The number of directions in ``x`` that the data determine.
    residuals : ndarray, shape (m,)
        ``y - A x``.
    cost : float
        The weighted sum of squared residuals.
    dof : int
        The number of measured rows less the rank.
    """

    x: np.ndarray
    rank: int
    residuals: np.ndarray = field(repr=False)
    cost: float
    dof: int
    # The data hold `rank` independent numbers of unit variance, with mean _seen @ x.
    # The estimate is _gain times those numbers.
    _gain: np.ndarray = field(repr=False)
    _seen: np.ndarray = field(repr=False)

    @cached
    def cov(self) -> np.ndarray:
        """The covariance of ``x``, shape (n, n). Below full rank it leaves out the bias."""
        return _product(self._gain, self._gain.conj().T)

    @cached
    def stderr(self) -> np.ndarray:
        """The square roots of the diagonal of ``cov``."""
        return np.linalg.norm(self._gain, axis=1)

    @cached
    def resolution(self) -> np.ndarray:
        """The matrix that takes the true x to the estimate's mean; the identity at full rank."""
        return _product(self._gain, self._seen)


def solve(
    A: Matrix, y: ArrayLike, cov: Matrix | None = None, norm: Matrix | None = None
) -> Solution:
    """Of all x that minimise ``(y - A x)' inv(cov) (y - A x)``, the one of least ``x' norm x``.

    Parameters
    ----------
    A : array_like, shape (m, n)
        Real or complex, of any rank.
    y : array_like, shape (m,)
        The measurements, with NaN for a missing one.
    cov, norm : number, diagonal or positive definite matrix, optional
        The covariance of the noise, of size m, and the weight of the norm, of size n.
        Each is the identity by default.

    Examples
    --------
    >>> solve([[1, 1]], [4], norm=[1, 3]).x.round(6)
    array([3., 1.])
    """
    A, y = _matrix(A, "A"), as_numbers(y, "y")
    m, n = A.shape
    if y.shape != (m,):
        raise DataError(f"y must hold one number for each of A's {m} rows, not shape {y.shape}.")
    measured = ~np.isnan(y)
    if not measured.any():
        raise DataError("Every entry of y is missing.")
    noise, metric = _root(cov, "cov", measured), _root(norm, "norm", np.ones(n, bool))

    whitened = _divide(noise, A[measured])
    parts = _decompose(whitened)
    gain = parts.right / parts.singular  # for x in units that give each column a norm of 1
    if parts.singular.size == n:
        gain = gain / parts.scale[:, None]
    else:
        # The data fix rows' (scale * x). With z = metric' x, the shortest z that complies
        # lies in the span of q.
        rows = _tidy_row_space(parts)
        q, r, pivots = _graded_qr(_divide(metric, parts.scale[:, None] * rows))
        along = scipy.linalg.solve_triangular(r, rows[:, pivots].conj().T @ gain, trans="C")
        gain = _divide(metric, q @ along, adjoint=True)

    def estimate(values: np.ndarray) -> np.ndarray:
        return gain @ (parts.left.conj().T @ _divide(noise, values[measured]))

    x = estimate(y)
    x += estimate(y - A @ x)  # one refinement recovers digits lost to a large y
    residuals = y - A @ x
    cost = float(np.linalg.norm(_divide(noise, residuals[measured])) ** 2)
    rank = parts.singular.size
    seen = parts.left.conj().T @ whitened
    return Solution(x, rank, residuals, cost, len(whitened) - rank, gain, seen)


@dataclass(frozen=True, eq=False)
class Subspace:
    """A subspace, whose basis and projector are made when they are first asked for."""

    dimension: int
    _span: np.ndarray = field(repr=False)  # orthonormal columns
    _complement: bool = field(repr=False)  # whether this is all that is orthogonal to _span

    @cached
    def basis(self) -> np.ndarray:
        """Orthonormal columns that span the subspace."""
        if not self._complement:
            return self._span
        size, rank = self._span.shape
        _require_room(size, size)
        return np.linalg.qr(self._span, mode="complete").Q[:, rank:]

    @cached
    def projector(self) -> np.ndarray:
        """The orthogonal projector onto the subspace."""
        onto_span = _product(self._span, self._span.conj().T)
        return np.eye(len(onto_span)) - onto_span if self._complement else onto_span


@dataclass(frozen=True, eq=False)
class Subspaces:
    """The four fundamental subspaces of a matrix A, whose conjugate transpose is A'."""

    rank: int
    column_space: Subspace
    """The range of A: every y that some x explains exactly."""
    left_null_space: Subspace
    """The null space of A': where the residuals lie."""
    row_space: Subspace
    """The range of A': the part of x that the data see."""
    null_space: Subspace
    """The changes in x that leave A x as it is."""


def subspaces(A: Matrix) -> Subspaces:
    """The four fundamental subspaces of ``A``, each with its ``basis`` and ``projector``.

    Examples
    --------
    >>> subspaces([[1, 1]]).null_space.projector.round(6)
    array([[ 0.5, -0.5],
           [-0.5,  0.5]])
    """
    A = _matrix(A, "A")
    parts = _decompose(A)
    rows = _graded_qr(parts.scale[:, None] * _tidy_row_space(parts))[0]
    rank = parts.singular.size
    return Subspaces(
        rank,
        Subspace(rank, parts.left, False),
        Subspace(A.shape[0] - rank, parts.left, True),
        Subspace(rank, rows, False),
        Subspace(A.shape[1] - rank, rows, True),
    )


class _Parts(NamedTuple):
    """``A / scale = left diag(singular) right'``, without the singular values lost in rounding."""

    left: np.ndarray
    singular: np.ndarray
    right: np.ndarray
    scale: np.ndarray
    rounding: float


def _decompose(A: np.ndarray) -> _Parts:
    # Columns of unit norm make the rank the same in any units.
    scale = np.hypot.reduce(np.abs(A), axis=0)
    scale[scale == 0] = 1
    left, singular, right = np.linalg.svd(A / scale, full_matrices=False)
    rounding = 4 * max(A.shape) * _EPSILON * singular[0]
    kept = singular > rounding
    return _Parts(left[:, kept], singular[kept], right[kept].conj().T, scale, rounding)


def _tidy_row_space(parts: _Parts) -> np.ndarray:
    """A basis for ``parts.right`` that has an exact axis for each unknown that the data fix.

    Rounding would tie such an unknown to the null space, and unlike units magnify that tie.
    """
    right = parts.right
    near = np.flatnonzero(np.linalg.norm(right, axis=1) > _NEARLY_FIXED)
    if not near.size:
        return right
    axes = (np.arange(len(right))[:, None] == near).astype(float)
    outside = np.linalg.norm(axes - right @ right[near].conj().T, axis=0)
    fixed = outside < min(parts.rounding / parts.singular[-1], _NEGLIGIBLE)
    loose = ~axes[:, fixed].any(axis=1)
    others = np.zeros_like(right[:, fixed.sum() :])
    others[loose] = np.linalg.svd(right[loose], full_matrices=False).U[:, : others.shape[1]]
    return np.hstack([axes[:, fixed], others])


def _graded_qr(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pivoted QR. Taking the largest rows first keeps the small ones accurate."""
    order = np.argsort(-np.abs(matrix).max(axis=1, initial=0))
    q, r, pivots = scipy.linalg.qr(matrix[order], mode="economic", pivoting=True)
    return q[np.argsort(order)], r, pivots


def _root(value: Matrix | None, what: str, used: np.ndarray) -> np.ndarray:
    """The lower Cholesky factor of the rows in use, as a vector if it is diagonal."""
    size = len(used)
    weight = _dense(1.0 if value is None else value, what)
    if weight.shape not in [(), (size,), (size, size)]:
        raise DataError(
            f"{what} must be a number, {size} diagonal entries or a {size} by {size} matrix, "
            f"not of shape {weight.shape}."
        )
    diagonal = np.diag(weight) if weight.ndim == 2 else np.broadcast_to(weight, size)
    wrong = used & ~(diagonal.real > np.abs(diagonal.imag) / _NEGLIGIBLE)
    if wrong.any():
        row = wrong.argmax()
        raise DataError(
            f"{what} must be positive, but its diagonal is {diagonal[row]} in row {row}."
        )
    scale = np.sqrt(diagonal[used].real)
    if weight.ndim < 2:
        return scale
    unitless = _matrix(weight[np.ix_(used, used)], what) / scale / scale[:, None]
    if np.abs(unitless - unitless.conj().T).max() > _NEGLIGIBLE:
        raise DataError(f"{what} must be symmetric (Hermitian, if complex).")
    try:
        return scale[:, None] * np.linalg.cholesky(unitless)
    except np.linalg.LinAlgError:
        raise DataError(
            f"{what} must be positive definite. If it is singular, add a little to its diagonal."
        ) from None


def _divide(root: np.ndarray, values: np.ndarray, adjoint: bool = False) -> np.ndarray:
    if root.ndim == 1:
        return (values.T / root).T
    return scipy.linalg.solve_triangular(root, values, lower=True, trans="C" if adjoint else "N")


def _matrix(value: Matrix, what: str) -> np.ndarray:
    matrix = _dense(value, what)
    if matrix.ndim != 2 or not matrix.size:
        raise DataError(f"{what} must be a matrix with rows and columns, not shape {matrix.shape}.")
    if np.isnan(matrix).any():
        row, column = np.argwhere(np.isnan(matrix))[0]
        raise DataError(
            f"{what} lacks a value in row {row}, column {column}. Only y may have gaps."
        )
    return matrix


def _dense(value: Any, what: str) -> np.ndarray:
    if scipy.sparse.issparse(value):
        _require_room(value.shape[0], value.shape[-1])
        value = value.toarray()
    return as_numbers(value, what)


def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    _require_room(len(left), right.shape[1])
    return left @ right


def _require_room(rows: int, columns: int) -> None:
    if rows * columns > _MOST_ENTRIES:
        raise DataError(
            f"This needs a dense {rows} by {columns} matrix, and the limit is {_MOST_ENTRIES:,} "
            "entries. Declare a large sparse problem as a Model."
        )
