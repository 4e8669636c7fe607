"""L D L' of a positive definite band."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xlsmodel.linalg.factors.base import Factor, NotDefinite
from xlsmodel.linalg.factors.storage import Entries, band_of, moved
from xlsmodel.linalg.ordering import Ordering
from xlsmodel.linalg.stencil import Piece, Stencil
from xlsmodel.linalg.vectors import Vector, gram, select


class BandCholesky(Factor):
    """Of a Toeplitz matrix, only the rows before its factor settles are formed."""

    name = "band Cholesky"

    def __init__(self, matrix: Stencil, ordering: Ordering) -> None:
        from xlsmodel.linalg import band  # numba is slow to import, and static models need none

        ordering = ordering._replace(width=max(ordering.width, 1))
        self._band, self._ordering = band, ordering
        self._inverse: np.ndarray | None = None
        length, stored = ordering.length, ordering.width + 1
        head = 50 * stored
        while 4 * head < length and _is_toeplitz(matrix, head // 2):
            cut = [Piece(*p[:4], min(p.size, head - p.i), p.values) for p in matrix.pieces]
            self._decompose(Stencil(cut, dict.fromkeys(ordering.places, head)), head)
            tail = self._factors[:, -stored - 1 :]
            if not (np.abs(tail - tail[:, :1]) > 1e-15 * np.abs(tail).max(-1, keepdims=True)).any():
                return
            head *= 8
        self._decompose(matrix, length)

    def _decompose(self, matrix: Stencil, length: int) -> None:
        ordering = self._ordering._replace(length=length)
        entries = []
        for piece in matrix.pieces:
            rows, left = ordering.locate(piece)
            if type(rows) is not slice:
                lower = left >= 0
                entries.append(Entries(rows[lower], left[lower], select(piece.values, lower)))
            elif left >= 0:
                entries.append(Entries(rows, left, piece.values))
        self._factors = band_of(matrix, ordering, entries, ordering.width + 1, diagonal=0)
        # LAPACK works in blocks only on a wider band, and without them its threads slow it down.
        decompose = self._band.ldl if ordering.width <= 64 else _blocked_ldl
        if not decompose(self._factors):
            raise NotDefinite

    def _substitute(self, vector: Vector, whiten: bool) -> np.ndarray:
        packed = self._ordering.pack(vector, len(self._factors))
        self._band.ldl_solve(self._factors, packed.reshape(-1, *packed.shape[-2:]), whiten)
        return packed

    def solve(self, vector: Vector) -> Vector:
        return self._ordering.unpack(self._substitute(vector, whiten=False))

    def gram(self, stack: Vector) -> Any:
        white = {0: self._substitute(stack, whiten=True)}
        return gram(white, white)

    def log_determinant(self) -> Any:
        logs = np.log(self._factors[:, :, 0])
        return -logs.sum(-1) - logs[:, -1] * (self._ordering.length - logs.shape[1])

    def inverse(self, piece: Piece) -> Any:
        if self._inverse is None:
            rows = np.minimum(np.arange(self._ordering.length), self._factors.shape[1] - 1)
            factors = self._factors.take(rows, axis=1)
            self._inverse = np.zeros(factors.shape)
            self._band.ldl_inverse(factors, self._inverse)
        rows, left = self._ordering.locate(piece)
        return self._inverse[:, moved(rows, -np.minimum(left, 0)), abs(left)]


def _blocked_ldl(factors: np.ndarray) -> bool:
    """``band.ldl`` by LAPACK, which is many times quicker on a wide band."""
    from scipy.linalg.lapack import dpbtrf

    from xlsmodel.linalg.band import NEGLIGIBLE

    for own in factors:
        upper, failure = dpbtrf(own[:, ::-1].T)
        root = upper[-1]
        if not np.isfinite(own[:, 0]).all():
            root = root * np.nan
        elif failure or (root**2 <= NEGLIGIBLE * own[:, 0]).any():
            return False
        earlier = sliding_window_view(np.pad(root, (len(upper) - 1, 0), "edge"), len(upper))
        own[:] = (upper.T / earlier)[:, ::-1]
        own[:, 0] = root**-2
    return True


def _is_toeplitz(matrix: Stencil, after: int) -> bool:
    """Whether the matrix is one block whose diagonals are constant from this row on."""
    block = matrix.pieces[0].row
    return all(
        piece.row == piece.column == block
        and type(piece.i) is int
        and piece.i < after
        and max(piece.i, piece.j) + piece.size == matrix.sizes[block]
        and piece.is_constant
        for piece in matrix.pieces
    )
