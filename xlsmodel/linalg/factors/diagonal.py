"""A diagonal matrix, as its own factorisation."""

from __future__ import annotations

import numpy as np

from xlsmodel.linalg.factors.base import Factor
from xlsmodel.linalg.factors.scaling import largest, reciprocal
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector, gram, select


class Diagonal(Factor):
    name = "diagonal"

    def __init__(self, matrix: Stencil, pin: float) -> None:
        diagonal = matrix.row_sums()
        self._sizes, self.deficient = matrix.sizes, {}
        self._reciprocal = {block: 1.0 / values for block, values in diagonal.items()}
        for block, values in diagonal.items():
            if np.count_nonzero(values) < values.size:
                zero = values == 0
                self.deficient[block] = np.broadcast_to(zero, (len(zero), self._sizes[block]))
                stiffest = largest(*(reciprocal(np.abs(v)) for v in (values, *diagonal.values())))
                self._reciprocal[block] = np.where(zero, stiffest / pin, self._reciprocal[block])

    def solve(self, vector: Vector) -> Vector:
        return {block: values * self._reciprocal[block] for block, values in vector.items()}

    def gram(self, stack: Vector) -> np.ndarray:
        return gram(stack, self.solve(stack))

    def log_determinant(self) -> np.ndarray:
        logs = [np.log(np.abs(v)).mean(-1) * self._sizes[b] for b, v in self._reciprocal.items()]
        return -np.asarray(sum(logs))

    def inverse(self, piece: Piece) -> np.ndarray:
        return select(self._reciprocal[piece.row], piece.rows)
