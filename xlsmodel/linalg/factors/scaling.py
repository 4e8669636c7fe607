"""Scales that free a matrix of its units before it is pivoted."""

from __future__ import annotations

from functools import reduce

import numpy as np

from xlsmodel.blocks import Kind, is_kind
from xlsmodel.linalg.factors.base import Factor
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector

# An entry below this counts as zero. Its reciprocal would overflow, and spoil a whole band.
_SMALLEST = 1e-250
# Scales are passed along at most so many entries, from an unknown that has a diagonal one.
_MOST_LINKS = 4


class Scaled(Factor):
    """A factorisation of diag(rows) A diag(columns), standing for one of A."""

    def __init__(self, inner: Factor, rows: Vector, columns: Vector) -> None:
        self._inner, self._rows, self._columns = inner, rows, columns
        self.name, self.deficient = inner.name, inner.deficient

    def undetermined(self) -> Vector:
        return self._inner.undetermined()

    def solve(self, vector: Vector) -> Vector:
        solved = self._inner.solve({b: v * self._rows[b] for b, v in vector.items()})
        return {block: values * self._columns[block] for block, values in solved.items()}

    def log_determinant(self) -> np.ndarray:
        scales = (*self._rows.values(), *self._columns.values())
        return self._inner.log_determinant() - sum(np.log(scale).sum(-1) for scale in scales)

    def inverse(self, piece: Piece) -> np.ndarray:
        rows, columns = self._rows[piece.row], self._columns[piece.column]
        return self._inner.inverse(piece) * rows[:, piece.rows] * columns[:, piece.columns]


def balance(matrix: Stencil, lead: float = 1.0) -> Vector:
    """Scales for the unknowns of a symmetric matrix that free it of units.

    Unknowns with a diagonal entry make it one. The others get entries of size ``lead`` beside
    those. A large one makes pivoting prefer them, which keeps the elimination of a saddle-point
    matrix from forming the product whose condition is squared. A gap takes its scale from the
    equations alone: its curvatures may be all but zero, and are only kept from exceeding one.
    """
    members, magnitude = matrix.members, matrix.map(abs)
    blocks = dict.fromkeys(b for p in matrix.pieces for b in (p.row, p.column))
    scales = {block: np.zeros((members, matrix.sizes[block])) for block in blocks}
    own = {b: reciprocal(np.sqrt(np.abs(d))) for b, d in matrix.diagonal_of(blocks).items()}
    limits = {block: own.pop(block) for block in [*own] if is_kind(block, Kind.GAP)}
    magnitude = magnitude.where(lambda p: p.row not in limits or type(p.column) is int)
    for block, scale in own.items():
        scales[block][:] = scale
    for _ in range(_MOST_LINKS):
        waiting = {block for block, scale in scales.items() if not scale.all()}
        for block, reached in magnitude.rows_in(waiting)(scales).items():
            found = lead * reciprocal(reached)
            if (limit := limits.get(block)) is not None:  # an entry that is not in use has a one
                found = np.where((limit == 1) | ((limit > 0) & (limit < found)), limit, found)
            scales[block] = np.where(scales[block] > 0, scales[block], found)
    for block, limit in limits.items():
        scales[block] = np.where(scales[block] > 0, scales[block], limit)
    for block, scale in scales.items():
        if not scale.all():  # cut off from any diagonal entry, so its units can only be guessed
            scales[block] = np.where(scale > 0, scale, largest(scale, *scales.values()))
    return scales


def largest(values: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """For each member, the largest of the values; or if they are all zero, of the others."""
    most = values.max(-1, keepdims=True)
    if most.all():
        return most
    anywhere = reduce(np.maximum, (other.max(-1, keepdims=True) for other in others))
    return np.where(most > 0, most, np.where(anywhere > 0, anywhere, 1.0))


def reciprocal(values: np.ndarray) -> np.ndarray:
    return np.divide(1.0, values, out=np.zeros(np.shape(values)), where=values > _SMALLEST)
