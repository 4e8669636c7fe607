"""LU of a general sparse matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from xlsmodel.linalg.factors.base import Factor
from xlsmodel.linalg.ordering import Ordering
from xlsmodel.linalg.stencil import Piece, Stencil
from xlsmodel.linalg.vectors import Vector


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
        self._factors = []

        def decompose(own: Any, added: np.ndarray) -> Any:
            whole = own + sparse.diags_array(added, format="csc")
            # Minimum degree gives less fill, but takes quadratic time over a dense row.
            is_even = np.diff(whole.indptr).max() < 10 * n**0.5 and own.diagonal().all()
            kind = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}}
            return splu(whole, diag_pivot_thresh=0.01, **(kind if is_even else {}))

        for member, entries in enumerate(np.where(self._failed[:, None], i == j, values)):
            own = sparse.csc_array((entries, (i, j)), shape=(n, n))
            # SuperLU cannot pin as it goes. A trace on the diagonal shows as a tiny pivot instead.
            factor = decompose(own, np.full(n, 1e-15))
            deficient[member] = np.abs(factor.U.diagonal())[factor.perm_c] < 1e-10
            if deficient[member].any():
                factor = decompose(own, 1e-15 + max(pin, 1e-10) * deficient[member])
            self._factors.append(factor)
        self.deficient = {
            b: mask for b, mask in self._ordering.unpack(deficient).items() if mask.any()
        }
        self._inverse: list[Any] | None = None

    def solve(self, vector: Vector) -> Vector:
        packed = self._ordering.pack(vector, len(self._factors))
        for member in range(packed.shape[-2]):
            own = member % len(self._factors)
            solved = self._factors[own].solve(packed[..., member, :].T).T
            packed[..., member, :] = np.nan if self._failed[own] else solved
        return self._ordering.unpack(packed)

    def log_determinant(self) -> Any:
        logs = [np.log(np.abs(factor.U.diagonal())).sum() for factor in self._factors]
        return np.where(self._failed, np.nan, logs)

    def inverse(self, piece: Piece) -> Any:
        if self._inverse is None:
            self._inverse = [self._invert_on_pattern(factor) for factor in self._factors]
        i, j = piece.indices()
        at = i + self._starts[piece.row], j + self._starts[piece.column]
        return np.stack([inverse[at] for inverse in self._inverse])

    def _invert_on_pattern(self, factor: Any) -> Any:
        from scipy import sparse

        n, step = self._ordering.length, 64
        i, j, _ = self._matrix.map(lambda _: 1.0).triplets(self._starts, self._starts, 1)
        inverse = sparse.csr_array((np.ones(len(i)), (i, j)), shape=(n, n))
        rows = np.repeat(np.arange(n), np.diff(inverse.indptr))
        for first in range(0, n, step):
            own = slice(inverse.indptr[first], inverse.indptr[min(first + step, n)])
            columns = factor.solve(np.eye(n, step, -first, order="F"))
            inverse.data[own] = columns[inverse.indices[own], rows[own] - first]
        return inverse
