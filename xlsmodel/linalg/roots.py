"""Square roots of covariance and weight matrices, as sparse as their patterns allow."""

from __future__ import annotations

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph

from xlsmodel.blocks import Key
from xlsmodel.errors import DataError
from xlsmodel.linalg.memory import require_memory
from xlsmodel.linalg.pieces import Piece

# Matrices are typed or computed to a limited number of digits, so this much negativity is rounding.
_ROUNDING = 1e-8
# An eigenvalue below this share of the largest, for each row, is zero.
_NULL = 1e-14
# A connected group of more samples than this is given a banded root, if it has one.
_MOST_DENSE = 100
# More diagonals than this are slower than one piece with index arrays.
_MOST_DIAGONALS = 20
# The memory that a decomposition takes for each entry: about five arrays of doubles.
_BYTES = 40.0


def square_root(
    matrix: np.ndarray | sparse.sparray, what: str, inverse: bool = False
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """F with F F' equal to the matrix or to its inverse, and N that spans its null space.

    Both are square and sparse, and no column is non-zero in both.
    """
    matrix = sparse.csr_array(matrix)
    matrix.eliminate_zeros()
    diagonal = matrix.diagonal()
    size = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    unit = sparse.diags_array(1 / size) @ matrix @ sparse.diags_array(1 / size)
    if abs(unit - unit.T).max() > _ROUNDING:
        raise DataError(f"{what} is not symmetric.")
    negative = DataError(f"{what} is not positive semi-definite.")
    if (diagonal < 0).any() or matrix[diagonal == 0].nnz:
        raise negative
    _, labels = csgraph.connected_components(unit, directed=False)
    counts = np.bincount(labels)
    root = _band_cholesky(unit) if counts.max() > _MOST_DENSE and not inverse else None
    null = sparse.csr_array(unit.shape)
    if root is None:
        root = sparse.csr_array(unit.shape)
        order = np.argsort(labels, kind="stable")
        for count in np.unique(counts):  # independent groups of one size are decomposed together
            groups = order[counts[labels[order]] == count].reshape(-1, count)
            require_memory(_BYTES * groups.size * count, f"a dense root of {what}")
            i, j = (a.ravel() for a in np.broadcast_arrays(groups[:, :, None], groups[:, None]))
            values, vectors = np.linalg.eigh(unit[i, j].reshape(-1, count, count))
            if (values < -_ROUNDING * values[:, -1:]).any():
                raise negative
            kept = (values > _NULL * count * values[:, -1:])[:, None]
            stretched = vectors * np.where(kept, values[:, None], 1.0) ** (0.5 - inverse) * kept
            # The symmetric root keeps each standardised error with its own sample.
            stretched = np.where(kept.all(-1, keepdims=True), stretched @ vectors.mT, stretched)
            root = root + sparse.csr_array((stretched.ravel(), (i, j)), shape=unit.shape)
            null = null + sparse.csr_array(((vectors * ~kept).ravel(), (i, j)), shape=unit.shape)
    back = sparse.diags_array(1 / size if inverse else size)
    return back @ root, sparse.diags_array(1 / size) @ null


def _band_cholesky(matrix: sparse.csr_array) -> sparse.csr_array | None:
    """The Cholesky factor in an order that makes the matrix banded; None if it is singular."""
    natural = np.arange(matrix.shape[0])
    orders = natural, csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=True)
    lowers = [(order, sparse.tril(matrix[order][:, order], format="coo")) for order in orders]
    order, lower = min(lowers, key=lambda each: (each[1].row - each[1].col).max())
    width = int((lower.row - lower.col).max())
    require_memory(_BYTES * len(order) * width, "the root of a covariance")
    band = np.zeros((width + 1, len(order)))
    band[lower.row - lower.col, lower.col] = lower.data
    try:
        band = linalg.cholesky_banded(band, lower=True)
    except linalg.LinAlgError:
        return None
    offset, column = band.nonzero()
    entries = band[offset, column], (order[column + offset], order[column])
    return sparse.csr_array(entries, shape=matrix.shape)


def as_pieces(matrix: sparse.sparray, row: Key, column: Key, rows: np.ndarray) -> list[Piece]:
    """A sparse matrix, whose rows go to the places ``rows``, as diagonals if it has few."""
    entries = sparse.coo_array(matrix)
    entries.eliminate_zeros()
    i, j, values = rows[entries.row], entries.col.astype(np.intp), entries.data
    offsets = np.unique(i - j)
    if len(offsets) > _MOST_DIAGONALS:
        return [Piece(row, column, i, j, len(i), values[None])]
    pieces = []
    for offset in offsets:
        on = i - j == offset
        first = int(j[on].min())
        diagonal = np.zeros((1, j[on].max() - first + 1))
        diagonal[0, j[on] - first] = values[on]
        pieces.append(Piece(row, column, first + int(offset), first, diagonal.size, diagonal))
    return pieces
