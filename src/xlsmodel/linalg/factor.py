"""Factorisations of a square Stencil, and the one rule that picks among them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xlsmodel.errors import DataError
from xlsmodel.linalg.ordering import NARROW, Ordering, order
from xlsmodel.linalg.stencil import Piece, Stencil, Vector, gram, select

MOST_BYTES = 8 * 2**30


class NotDefinite(Exception):
    """The matrix needs a factorisation that pivots."""


class Factor(ABC):
    """A factorised matrix A, for each member.

    A singular A is mended by a small addition to the diagonal at some unknowns, which ``pinned``
    marks.
    """

    name: str
    pinned: Vector = {}  # noqa: RUF012

    @abstractmethod
    def solve(self, vector: Vector) -> Vector:
        """A⁻¹ times a vector, or a stack of them."""

    @abstractmethod
    def log_determinant(self) -> Any:
        """log abs(det A)."""

    @abstractmethod
    def inverse(self, piece: Piece) -> Any:
        """The transpose of A⁻¹ at the entries of a piece that lies within the pattern of A."""

    def gram(self, stack: Vector) -> Any:
        """stack' A⁻¹ stack."""
        products = gram(stack, self.solve(stack))
        return (products + products.mT) / 2  # the errors of a solve are mostly antisymmetric

    def undetermined(self) -> Vector:
        """Which unknowns the null space of a singular A reaches."""
        draw = np.random.default_rng(0).uniform
        response = self.solve({b: mask * draw(1, 2, mask.shape) for b, mask in self.pinned.items()})
        largest = np.max([np.abs(values).max(-1, keepdims=True) for values in response.values()], 0)
        return {block: np.abs(values) > 1e-7 * largest for block, values in response.items()}

    @cached_property
    def _sums(self) -> dict[Any, np.ndarray]:
        """Sums of the inverse along diagonals, which many directions share."""
        return {}

    def trace(self, direction: Stencil) -> Any:
        """tr(A⁻¹ direction), the derivative of the log-determinant in that direction."""
        total = 0.0
        for piece in direction.pieces:
            if type(piece.i) is int and np.shape(piece.values)[1:] in ((), (1,)):
                if piece[:5] not in self._sums:
                    self._sums[piece[:5]] = self.inverse(piece).mean(-1) * piece.size
                total = total + self._sums[piece[:5]] * np.ravel(piece.values)
            else:
                total = total + (self.inverse(piece) * piece.values).sum(-1)
        return total


class Diagonal(Factor):
    name = "diagonal"

    def __init__(self, matrix: Stencil, pin: float) -> None:
        diagonal = matrix.row_sums()
        self._sizes, self.pinned = matrix.sizes, {}
        self._reciprocal = {block: 1.0 / values for block, values in diagonal.items()}
        for block, values in diagonal.items():
            if np.count_nonzero(values) < values.size:
                zero = values == 0
                self.pinned[block] = np.broadcast_to(zero, (len(zero), self._sizes[block]))
                stiffest = _largest(*(_reciprocal(np.abs(v)) for v in (values, *diagonal.values())))
                self._reciprocal[block] = np.where(zero, stiffest / pin, self._reciprocal[block])

    def solve(self, vector: Vector) -> Vector:
        return {block: values * self._reciprocal[block] for block, values in vector.items()}

    def gram(self, stack: Vector) -> Any:
        return gram(stack, self.solve(stack))

    def log_determinant(self) -> Any:
        return -sum(
            np.log(np.abs(values)).mean(-1) * self._sizes[block]
            for block, values in self._reciprocal.items()
        )

    def inverse(self, piece: Piece) -> Any:
        return select(self._reciprocal[piece.row], piece.rows)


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
        self._factors = _storage(matrix, ordering, ordering.width + 1, diagonal=0)
        for piece in matrix.pieces:
            rows, left = ordering.locate(piece)
            if type(rows) is not slice:
                lower = left >= 0
                _add(self._factors, rows[lower], left[lower], select(piece.values, lower))
            elif left >= 0:
                _add(self._factors, rows, left, piece.values)
        decompose = self._band.ldl if ordering.width <= 12 else _blocked_ldl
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
            self._inverse = self._band.ldl_inverse(self._factors.take(rows, axis=1))
        rows, left = self._ordering.locate(piece)
        return self._inverse[:, _moved(rows, -np.minimum(left, 0)), abs(left)]


class BandLU(Factor):
    name = "band LU"

    def __init__(self, matrix: Stencil, ordering: Ordering, pin: float) -> None:
        from xlsmodel.linalg import band

        self._band, self._ordering, self._top = band, ordering, 2 * ordering.width
        self._factors = _storage(matrix, ordering, 3 * ordering.width + 1, self._top)
        for piece in matrix.pieces:
            _add(self._factors, *self._stored_at(piece), piece.values)
        self._swaps, pinned = band.lu(self._factors, pin)
        self.pinned = {b: mask for b, mask in ordering.unpack(pinned).items() if mask.any()}
        self._inverse: np.ndarray | None = None

    def _stored_at(self, piece: Piece) -> tuple[Any, Any]:
        rows, left = self._ordering.locate(piece)
        return _moved(rows, -left), self._top + left

    def solve(self, vector: Vector) -> Vector:
        packed = self._ordering.pack(vector, len(self._factors))
        self._band.lu_solve(self._factors, self._swaps, packed.reshape(-1, *packed.shape[-2:]))
        return self._ordering.unpack(packed)

    def log_determinant(self) -> Any:
        return np.log(np.abs(self._factors[:, :, self._top])).sum(-1)

    def inverse(self, piece: Piece) -> Any:
        if self._inverse is None:
            self._inverse = self._band.lu_inverse(self._factors, self._swaps)
        return self._inverse[:, *self._stored_at(piece)]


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
        pinned = np.zeros((len(values), n), bool)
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
            pinned[member] = np.abs(factor.U.diagonal())[factor.perm_c] < 1e-10
            if pinned[member].any():
                factor = decompose(own, 1e-15 + max(pin, 1e-10) * pinned[member])
            self._factors.append(factor)
        self.pinned = {b: mask for b, mask in self._ordering.unpack(pinned).items() if mask.any()}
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


class Scaled(Factor):
    """A factorisation of diag(rows) A diag(columns), standing for one of A."""

    def __init__(self, inner: Factor, rows: Vector, columns: Vector) -> None:
        self._inner, self._rows, self._columns = inner, rows, columns
        self.name, self.pinned = inner.name, inner.pinned

    def undetermined(self) -> Vector:
        return self._inner.undetermined()

    def solve(self, vector: Vector) -> Vector:
        solved = self._inner.solve({b: v * self._rows[b] for b, v in vector.items()})
        return {block: values * self._columns[block] for block, values in solved.items()}

    def log_determinant(self) -> Any:
        scales = (*self._rows.values(), *self._columns.values())
        return self._inner.log_determinant() - sum(np.log(scale).sum(-1) for scale in scales)

    def inverse(self, piece: Piece) -> Any:
        rows, columns = self._rows[piece.row], self._columns[piece.column]
        return self._inner.inverse(piece) * rows[:, piece.rows] * columns[:, piece.columns]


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


def balance(matrix: Stencil, lead: float = 1.0) -> Vector:
    """Scales for the unknowns of a symmetric matrix that free it of units.

    Unknowns with a diagonal entry make it one. The others get entries of size ``lead`` beside
    those. A large one makes pivoting prefer them, which keeps the elimination of a saddle-point
    matrix from forming the product whose condition is squared.
    """
    members, magnitude = matrix.members, matrix.map(abs)
    blocks = dict.fromkeys(b for p in matrix.pieces for b in (p.row, p.column))
    scales = {block: np.zeros((members, matrix.sizes[block])) for block in blocks}
    for block, diagonal in matrix.diagonal_of(blocks).items():
        scales[block][:] = _reciprocal(np.sqrt(np.abs(diagonal)))
    for _ in range(4):
        waiting = {block for block, scale in scales.items() if not scale.all()}
        for block, reached in magnitude.rows_in(waiting)(scales).items():
            scales[block] = np.where(scales[block] > 0, scales[block], lead * _reciprocal(reached))
    for block, scale in scales.items():
        if (
            not scale.all()
        ):  # cut off from any diagonal entry, so that its units can only be guessed
            scales[block] = np.where(scale > 0, scale, _largest(scale, *scales.values()))
    return scales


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
        and np.shape(piece.values)[1:] in ((), (1,))
        for piece in matrix.pieces
    )


def _largest(own: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """For each member, the largest of its own values; or if they are all zero, of the others."""
    largest = own.max(-1, keepdims=True)
    if largest.all():
        return largest
    anywhere = reduce(np.maximum, (values.max(-1, keepdims=True) for values in others))
    return np.where(largest > 0, largest, np.where(anywhere > 0, anywhere, 1.0))


def _reciprocal(values: np.ndarray) -> np.ndarray:
    return np.divide(1.0, values, out=np.zeros_like(values), where=values > 0)


def _storage(matrix: Stencil, ordering: Ordering, stored: int, diagonal: int) -> np.ndarray:
    """Zeros for a band, with ones on the diagonal at the places that no block uses."""
    shape = (matrix.members, ordering.length, stored)
    require_memory(8 * np.prod(shape, dtype=float), f"a band of {shape[1]:,} by {stored:,} numbers")
    storage = np.zeros(shape)
    if sum(matrix.sizes[block] for block in ordering.places) < ordering.length:
        storage[:, :, diagonal] = 1.0
        for place in ordering.places.values():
            storage[:, place, diagonal] = 0.0
    return storage


def require_memory(size: float, what: str) -> None:
    """Refuse, before it is made, an array that is beyond the stated limit."""
    if size > MOST_BYTES:
        raise DataError(
            f"this needs {what}, which takes {size / 2**30:,.0f} GiB; the limit for one array is "
            f"{MOST_BYTES // 2**30} GiB. Use fewer samples, shorter lags or a banded covariance."
        )


def _add(storage: np.ndarray, rows: Any, offsets: Any, values: Any) -> None:
    if type(rows) is slice:
        storage[:, rows, offsets] += values
    else:
        np.add.at(storage, (slice(None), rows, offsets), values)


def _moved(rows: Any, by: Any) -> Any:
    return slice(rows.start + by, rows.stop + by, rows.step) if type(rows) is slice else rows + by
