"""LU of a band, with partial pivoting."""

from __future__ import annotations

import numpy as np

from xlsmodel.linalg.factors.base import Factor
from xlsmodel.linalg.factors.storage import Entries, band_of, moved
from xlsmodel.linalg.ordering import Ordering
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Index, Vector


class BandLU(Factor):
    name = "band LU"

    def __init__(self, matrix: Stencil, ordering: Ordering, pin: float) -> None:
        from xlsmodel.linalg import band

        self._band, self._ordering, self._top = band, ordering, 2 * ordering.width
        entries = (Entries(*self._stored_at(piece), piece.values) for piece in matrix.pieces)
        self._factors = band_of(matrix, ordering, entries, 3 * ordering.width + 1, self._top)
        self._swaps, deficient = band.lu(self._factors, pin)
        self.deficient = {b: mask for b, mask in ordering.unpack(deficient).items() if mask.any()}
        self._inverse: np.ndarray | None = None

    def _stored_at(self, piece: Piece) -> tuple[Index, int | np.ndarray]:
        rows, left = self._ordering.locate(piece)
        return moved(rows, -left), self._top + left

    def solve(self, vector: Vector) -> Vector:
        packed = self._ordering.pack(vector, len(self._factors))
        self._band.lu_solve(self._factors, self._swaps, packed.reshape(-1, *packed.shape[-2:]))
        return self._ordering.unpack(packed)

    def log_determinant(self) -> np.ndarray:
        return np.log(np.abs(self._factors[:, :, self._top])).sum(-1)

    def inverse(self, piece: Piece) -> np.ndarray:
        if self._inverse is None:
            self._inverse = np.zeros(self._factors.shape)
            self._band.lu_inverse(self._factors, self._swaps, self._inverse)
        return self._inverse[:, *self._stored_at(piece)]
