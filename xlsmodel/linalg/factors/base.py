"""What every factorisation of a square Stencil offers."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from xlsmodel.caching import cached
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector, gram

# A response to the null space below this share of the largest is rounding error.
_REACHED = 1e-7


class NotDefinite(Exception):
    """The matrix needs a factorisation that pivots."""


class Factor(ABC):
    """A factorised matrix A, for each member.

    A singular A is mended by a small addition to the diagonal at some unknowns, which ``deficient``
    marks.
    """

    name: str
    deficient: Vector = {}  # noqa: RUF012

    @abstractmethod
    def solve(self, vector: Vector) -> Vector:
        """A⁻¹ times a vector, or a stack of them."""

    @abstractmethod
    def log_determinant(self) -> np.ndarray:
        """log abs(det A)."""

    @abstractmethod
    def inverse(self, piece: Piece) -> np.ndarray:
        """The transpose of A⁻¹ at the entries of a piece that lies within the pattern of A."""

    def gram(self, stack: Vector) -> np.ndarray:
        """stack' A⁻¹ stack."""
        products = gram(stack, self.solve(stack))
        return (products + products.mT) / 2  # the errors of a solve are mostly antisymmetric

    def undetermined(self) -> Vector:
        """Which unknowns the null space of a singular A reaches."""
        draw = np.random.default_rng(0).uniform
        response = self.solve(
            {b: mask * draw(1, 2, mask.shape) for b, mask in self.deficient.items()}
        )
        most = np.max([np.abs(values).max(-1, keepdims=True) for values in response.values()], 0)
        return {block: np.abs(values) > _REACHED * most for block, values in response.items()}

    @cached
    def _sums(self) -> dict[tuple[object, ...], np.ndarray]:
        """Sums of the inverse along diagonals, which many directions share."""
        return {}

    def trace(self, direction: Stencil) -> np.ndarray:
        """tr(A⁻¹ direction), the derivative of the log-determinant in that direction."""
        total = np.zeros((1, 1))
        for piece in direction.pieces:
            if type(piece.i) is int and piece.is_constant:
                if (place := piece[:5]) not in self._sums:
                    self._sums[place] = self.inverse(piece).mean(-1, keepdims=True) * piece.size
                total = total + self._sums[place] * piece.values
            else:
                total = total + (self.inverse(piece) * piece.values).sum(-1, keepdims=True)
        return total[:, 0]
