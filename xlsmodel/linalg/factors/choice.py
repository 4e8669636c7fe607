"""The one rule that picks a factorisation."""

from __future__ import annotations

from functools import partial

from xlsmodel.linalg.factors.band_cholesky import BandCholesky
from xlsmodel.linalg.factors.band_lu import BandLU
from xlsmodel.linalg.factors.base import Factor
from xlsmodel.linalg.factors.bordered import Bordered, find_border
from xlsmodel.linalg.factors.diagonal import Diagonal
from xlsmodel.linalg.factors.scaling import Scaled, balance
from xlsmodel.linalg.factors.sparse_lu import SparseLU
from xlsmodel.linalg.ordering import NARROW, order
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector

# A band beats a sparse factor until it is this many times wider than a row has entries.
_MOST_FILL = 5
# The inverse of a sparse factor takes a solve for each column, so where it is wanted a band is kept
# up to this width, and while its squared width is below so many times its length.
_WIDEST_INVERTED, _INVERTED_WORK = 1_000, 50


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
    calls of ``inverse``. ``pin`` is what a deficient pivot has added to it, in those scales.
    """
    if all(type(i) is int and row == column and i == j for row, column, i, j, *_ in matrix.pieces):
        return Diagonal(matrix, pin)
    if not (definite or matrix.is_regular) and (border := find_border(matrix)):
        part = partial(factorise, pin=pin, scales=scales, inverted=inverted)
        if border.suits(interior := part(border.interior, lead=lead)):
            transposed = scales and partial(part, border.interior.T, scales=scales[::-1])
            return Bordered(border, interior, transposed, part)
    ordering = order(matrix)
    per_row = sum(piece.size for piece in matrix.pieces) / ordering.length
    width = ordering.width
    stays_banded = width <= max(2 * NARROW, _MOST_FILL * per_row) or (
        inverted and width**2 < _INVERTED_WORK * ordering.length and width < _WIDEST_INVERTED
    )
    if definite and stays_banded:
        return BandCholesky(matrix, ordering)
    kind, lead = (BandLU, lead) if stays_banded else (SparseLU, 1.0)
    rows, columns = scales or (balance(matrix, lead),) * 2
    return Scaled(kind(matrix.scaled(rows, columns), ordering, pin * lead**2), rows, columns)
