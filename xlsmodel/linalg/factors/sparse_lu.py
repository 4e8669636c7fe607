"""LU of a general sparse matrix."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from xlsmodel.linalg.factors.base import Factor
from xlsmodel.linalg.ordering import Ordering
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array
    from scipy.sparse.linalg import SuperLU

# SuperLU cannot mend a deficient pivot as it goes. With this much added to the diagonal it gets
# through, and the deficiency shows as a pivot below the second.
_SHIFT, _DEFICIENT = 1e-15, 1e-10
# A diagonal pivot is kept down to this share of its column, since swaps make fill.
_PIVOT_SHARE = 0.01
# A row is dense with more entries than this times the root of the order, as in the AMD ordering.
_DENSE_ROW = 10
# Columns of the inverse that are solved for at a time.
_COLUMNS = 64


class SparseLU(Factor):
    """SuperLU, for patterns that no order makes narrow."""

    name = "sparse LU"

    def __init__(self, matrix: Stencil, ordering: Ordering, pin: float) -> None:
        from scipy import sparse
        from scipy.sparse.linalg import splu

        self._matrix = matrix
        self._starts, n = matrix.starts(ordering.places)
        places = {b: slice(s, s + matrix.sizes[b], 1) for b, s in self._starts.items()}
        self._ordering = Ordering(places, n, n)
        i, j, values = matrix.triplets(self._starts, self._starts, matrix.members)
        self._failed = ~np.isfinite(values).all(-1)
        deficient = np.zeros((len(values), n), bool)
        self._factors: list[SuperLU] = []

        def decompose(square: csc_array, added: np.ndarray) -> SuperLU:
            whole = square + sparse.diags_array(added, format="csc")
            # Minimum degree gives less fill, but takes quadratic time over a dense row.
            is_even = np.diff(whole.indptr).max() < _DENSE_ROW * n**0.5 and square.diagonal().all()
            kind = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}}
            return splu(whole, diag_pivot_thresh=_PIVOT_SHARE, **(kind if is_even else {}))

        for member, entries in enumerate(np.where(self._failed[:, None], i == j, values)):
            square = sparse.csc_array((entries, (i, j)), shape=(n, n))
            factor = decompose(square, np.full(n, _SHIFT))
            deficient[member] = np.abs(factor.U.diagonal())[factor.perm_c] < _DEFICIENT
            if deficient[member].any():
                factor = decompose(square, _SHIFT + max(pin, _DEFICIENT) * deficient[member])
            self._factors.append(factor)
        self.deficient = {
            b: mask for b, mask in self._ordering.unpack(deficient).items() if mask.any()
        }
        self._inverse: list[csr_array] | None = None

    def solve(self, vector: Vector) -> Vector:
        packed = self._ordering.pack(vector, len(self._factors))
        for member in range(packed.shape[-2]):
            k = member % len(self._factors)
            solved = self._factors[k].solve(packed[..., member, :].T).T
            packed[..., member, :] = np.nan if self._failed[k] else solved
        return self._ordering.unpack(packed)

    def log_determinant(self) -> np.ndarray:
        logs = [np.log(np.abs(factor.U.diagonal())).sum() for factor in self._factors]
        return np.where(self._failed, np.nan, logs)

    def inverse(self, piece: Piece) -> np.ndarray:
        if self._inverse is None:
            self._inverse = [self._invert_on_pattern(factor) for factor in self._factors]
        i, j = piece.indices()
        at = i + self._starts[piece.row], j + self._starts[piece.column]
        return np.stack([inverse[at] for inverse in self._inverse])

    def _invert_on_pattern(self, factor: SuperLU) -> csr_array:
        from scipy import sparse

        n, step = self._ordering.length, _COLUMNS
        i, j, _ = self._matrix.pattern().triplets(self._starts, self._starts, 1)
        inverse = sparse.csr_array((np.ones(len(i)), (i, j)), shape=(n, n))
        rows = np.repeat(np.arange(n), np.diff(inverse.indptr))
        for first in range(0, n, step):
            stored = slice(inverse.indptr[first], inverse.indptr[min(first + step, n)])
            columns = factor.solve(np.eye(n, step, -first, order="F"))
            inverse.data[stored] = columns[inverse.indices[stored], rows[stored] - first]
        return inverse
