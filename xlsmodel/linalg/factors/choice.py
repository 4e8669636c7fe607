"""The one rule that picks a factorisation."""

from __future__ import annotations

from xlsmodel.linalg.factors.band_cholesky import BandCholesky
from xlsmodel.linalg.factors.band_lu import BandLU
from xlsmodel.linalg.factors.base import Factor
from xlsmodel.linalg.factors.diagonal import Diagonal
from xlsmodel.linalg.factors.scaling import Scaled, balance
from xlsmodel.linalg.factors.sparse_lu import SparseLU
from xlsmodel.linalg.ordering import NARROW, order
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector


def factorise(
    matrix: Stencil,
    *,
    definite: bool = False,
    pin: float = 1.0,
    scales: tuple[Vector, Vector] | None = None,
    inverted: bool = False,
    lead: float = 1.0,
) -> Factor:
    """Pick the factorisation that suits the structure.

    A matrix that is not ``definite`` is pivoted, after scaling its rows and columns: by
    ``scales``, or if it is symmetric by ``balance`` with this ``lead``. ``inverted`` announces
    calls of ``inverse``.
    """
    if all(type(i) is int and row == column and i == j for row, column, i, j, *_ in matrix.pieces):
        return Diagonal(matrix, pin)
    ordering = order(matrix)
    per_row = sum(piece.size for piece in matrix.pieces) / ordering.length
    stays_banded = ordering.width <= max(2 * NARROW, 5 * per_row) or (
        inverted and ordering.width**2 < 50 * ordering.length and ordering.width < 1000
    )
    if definite and stays_banded:
        return BandCholesky(matrix, ordering)
    kind, lead = (BandLU, lead) if stays_banded else (SparseLU, 1.0)
    rows, columns = scales or (balance(matrix, lead),) * 2
    return Scaled(kind(matrix.scaled(rows, columns), ordering, pin * lead**2), rows, columns)
