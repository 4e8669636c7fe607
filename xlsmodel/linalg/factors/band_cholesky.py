"""L D L' of a positive definite band."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xlsmodel.linalg.factors.base import Factor, NotDefinite
from xlsmodel.linalg.factors.storage import Entries, band_of, moved
from xlsmodel.linalg.ordering import Ordering
from xlsmodel.linalg.pieces import DiagonalPiece, Piece
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector, gram, select

# A Toeplitz factor is first tried on this many bandwidths of rows, and then on eight times more.
_FIRST_HEAD = 50
# Its rows have converged when they differ by no more than rounding error.
_CONVERGED = 1e-15
# LAPACK works in blocks only on a band wider than this, and without them its threads slow it down.
_BLOCKED_WIDTH = 64


class BandCholesky(Factor):
    """Of a Toeplitz matrix, only the rows before its factor converges are formed."""

    name = "band Cholesky"

    def __init__(self, matrix: Stencil, ordering: Ordering) -> None:
        from xlsmodel.linalg import band  # numba is slow to import, and static models need none

        ordering = ordering._replace(width=max(ordering.width, 1))
        self._band, self._ordering = band, ordering
        self._inverse: np.ndarray | None = None
        length, stored = ordering.length, ordering.width + 1
        head = _FIRST_HEAD * stored
        while 4 * head < length and (diagonals := _toeplitz_diagonals(matrix, head // 2)):
            cut = [Piece(r, c, i, j, min(n, head - i), v) for r, c, i, j, n, v in diagonals]
            self._decompose(Stencil(cut, dict.fromkeys(ordering.places, head)), head)
            tail = self._factors[:, -stored - 1 :]
            change, size = np.abs(tail - tail[:, :1]), np.abs(tail).max(-1, keepdims=True)
            if not (change > _CONVERGED * size).any():
                return
            head *= 8
        self._decompose(matrix, length)

    def _decompose(self, matrix: Stencil, length: int) -> None:
        ordering = self._ordering._replace(length=length)
        entries = []
        for piece in matrix.pieces:
            rows, left = ordering.locate(piece)
            if isinstance(rows, np.ndarray) and isinstance(left, np.ndarray):
                lower = left >= 0
                entries.append(Entries(rows[lower], left[lower], select(piece.values, lower)))
            elif left >= 0:
                entries.append(Entries(rows, left, piece.values))
        self._factors = band_of(matrix, ordering, entries, ordering.width + 1, diagonal=0)
        decompose = self._band.ldl if ordering.width <= _BLOCKED_WIDTH else _blocked_ldl
        if not decompose(self._factors):
            raise NotDefinite

    def _substitute(self, vector: Vector, whiten: bool) -> np.ndarray:
        packed = self._ordering.pack(vector, len(self._factors))
        self._band.ldl_solve(self._factors, packed.reshape(-1, *packed.shape[-2:]), whiten)
        return packed

    def solve(self, vector: Vector) -> Vector:
        return self._ordering.unpack(self._substitute(vector, whiten=False))

    def gram(self, stack: Vector) -> np.ndarray:
        white: Vector = {0: self._substitute(stack, whiten=True)}
        return gram(white, white)

    def log_determinant(self) -> np.ndarray:
        logs = np.log(self._factors[:, :, 0])
        return -logs.sum(-1) - logs[:, -1] * (self._ordering.length - logs.shape[1])

    def inverse(self, piece: Piece) -> np.ndarray:
        if self._inverse is None:
            rows = np.minimum(np.arange(self._ordering.length), self._factors.shape[1] - 1)
            factors = self._factors.take(rows, axis=1)
            self._inverse = np.zeros(factors.shape)
            self._band.ldl_inverse(factors, self._inverse)
        rows, left = self._ordering.locate(piece)
        offsets = np.abs(left)
        return self._inverse[:, moved(rows, -np.minimum(left, 0)), offsets]


def _blocked_ldl(factors: np.ndarray) -> bool:
    """``band.ldl`` by LAPACK, which is many times quicker on a wide band."""
    from scipy.linalg.lapack import dpbtrf

    from xlsmodel.linalg.band import NEGLIGIBLE

    for band in factors:
        upper, failure = dpbtrf(band[:, ::-1].T)
        root = upper[-1]
        if not np.isfinite(band[:, 0]).all():
            root = root * np.nan
        elif failure or (root**2 <= NEGLIGIBLE * band[:, 0]).any():
            return False
        earlier = sliding_window_view(np.pad(root, (len(upper) - 1, 0), "edge"), len(upper))
        band[:] = (upper.T / earlier)[:, ::-1]
        band[:, 0] = root**-2
    return True


def _toeplitz_diagonals(matrix: Stencil, after: int) -> list[DiagonalPiece] | None:
    """The diagonals, if the matrix is one block in which they are constant from this row on."""
    block, diagonals = matrix.pieces[0].row, matrix.diagonals()
    is_toeplitz = all(piece.is_constant for piece in matrix.pieces) and all(
        row == column == block and i < after and max(i, j) + size == matrix.sizes[block]
        for row, column, i, j, size, _ in diagonals or ()
    )
    return diagonals if is_toeplitz else None
