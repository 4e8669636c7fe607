"""Sparse block matrices made of diagonals, for a batch of problems at once.

Products are taken diagonal by diagonal, so no index arrays are built for a matrix with regular
structure.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import accumulate
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.blocks import Key
from xlsmodel.linalg.pieces import DiagonalPiece, Piece, chained
from xlsmodel.linalg.vectors import Vector, select, summed_by, taken, times

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A mapping is invariant in its keys, so one that holds only names is no Mapping[Key, ...].
SomeKey = TypeVar("SomeKey", bound=Key)

# With more diagonals than this in one block, a general sparse product is quicker than pairing them.
_MOST_PARTNERS = 120
# With more than one entry in so many filled, a dense product is quicker than a sparse one.
_DENSE = 20


class Stencil:
    """A sum of pieces. ``sizes`` gives the length of every block."""

    __slots__ = ("pieces", "sizes")

    def __init__(self, pieces: Iterable[Piece], sizes: Mapping[Key, int]) -> None:
        self.pieces = list(pieces)
        self.sizes = sizes

    @classmethod
    def diagonal(cls, values: Mapping[SomeKey, Numbers], sizes: Mapping[Key, int]) -> Stencil:
        return cls([Piece(b, b, 0, 0, sizes[b], v) for b, v in values.items()], sizes)

    @property
    def T(self) -> Stencil:
        flipped = [Piece(c, r, j, i, size, values) for r, c, i, j, size, values in self.pieces]
        return Stencil(flipped, self.sizes)

    @property
    def members(self) -> int:
        arrays = (p.values for p in self.pieces if isinstance(p.values, np.ndarray))
        return max((len(values) for values in arrays if values.ndim), default=1)

    @property
    def is_regular(self) -> bool:
        return self.diagonals() is not None

    def diagonals(self) -> list[DiagonalPiece] | None:
        """The pieces, if they are all diagonals."""
        for piece in self.pieces:
            if not isinstance(piece.i, int):
                return None
        return cast("list[DiagonalPiece]", self.pieces)  # just checked, and a copy would cost time

    def map(self, function: Callable[..., Numbers]) -> Stencil:
        """A function of each piece's values, which may be an array or a single number."""
        return Stencil([p.holding(function(p.values)) for p in self.pieces], self.sizes)

    def pattern(self) -> Stencil:
        """Zeros in the same places, which make a factor keep room for them."""
        return self.map(lambda _: 0.0)

    def merged(self, values: Callable[[Piece], Numbers]) -> Stencil:
        """The same pattern, with each entry once, holding ``values(piece)``."""
        general = dict.fromkeys((p.row, p.column) for p in self.pieces if type(p.i) is not int)
        spans: dict[tuple[Key, Key, int], tuple[int, int]] = {}
        regular = self.where(lambda p: (p.row, p.column) not in general) if general else self
        for row, column, i, j, size, _ in regular.diagonals() or ():
            first, stop = spans.get((row, column, i - j), (i, i + size))
            spans[row, column, i - j] = min(first, i), max(stop, i + size)
        pieces = [Piece(r, c, i, i - d, stop - i, 0.0) for (r, c, d), (i, stop) in spans.items()]
        for block in general:
            i, j = np.hstack([p.indices() for p in self.pieces if (p.row, p.column) == block])
            whole = Piece(*block, i, j, len(i), 0.0)
            pieces.append(whole if whole.is_gather else whole.distinct()[0])
        return Stencil([piece.holding(values(piece)) for piece in pieces], self.sizes)

    def compacted(self) -> Stencil:
        return Stencil([piece.compacted() for piece in self.pieces if piece.size], self.sizes)

    def at(self, row: Key, column: Key, i: np.ndarray, j: np.ndarray) -> Numbers:
        """Some entries of one block."""
        return sum(p.at(i, j) for p in self.pieces if (p.row, p.column) == (row, column))

    def where(self, keep: Callable[[Piece], bool]) -> Stencil:
        return Stencil(filter(keep, self.pieces), self.sizes)

    def rows_in(self, blocks: Collection[Key]) -> Stencil:
        return Stencil([p for p in self.pieces if p.row in blocks], self.sizes)

    def columns_in(self, blocks: Collection[Key]) -> Stencil:
        return Stencil([p for p in self.pieces if p.column in blocks], self.sizes)

    def scaled(self, rows: Mapping[Key, Numbers], columns: Mapping[Key, Numbers]) -> Stencil:
        """diag(rows) · self · diag(columns), in which an absent block is one."""
        pieces = []
        for p in self.pieces:
            left, right = rows.get(p.row, 1), columns.get(p.column, 1)
            pieces.append(
                p.holding(times(times(select(left, p.rows), p.values), select(right, p.columns)))
            )
        return Stencil(pieces, self.sizes)

    def diagonal_of(self, blocks: Collection[Key]) -> Vector:
        """The diagonal of a square stencil, in those of the blocks where it has one."""
        on = [
            p if type(p.i) is int else p.holding(p.values * (p.i == p.j))
            for p in self.pieces
            if p.row == p.column and p.row in blocks and (type(p.i) is not int or p.i == p.j)
        ]
        return Stencil(on, self.sizes).row_sums()

    def row_sums(self) -> Vector:
        """For each block of rows, an array (members or 1, length or 1)."""
        sums: Vector = {}
        for piece in self.pieces:
            length, values = self.sizes[piece.row], np.atleast_2d(piece.values)
            if piece.size < length or type(piece.rows) is not slice:
                whole = np.zeros((len(values), length))
                _accumulate(whole, piece, values)
                values = whole
            sums[piece.row] = sums[piece.row] + values if piece.row in sums else values
        return sums

    def row_squares(self) -> Vector:
        """The same for the squares of the entries: the diagonal of self · self'."""
        return self.map(np.square).row_sums()

    def row_dots(self, other: Stencil) -> Vector:
        """The diagonal of self · other'."""
        if self.is_regular and other.is_regular:
            return (self @ other.T).diagonal_of(self.sizes)
        met = (p.holding(p.values * other.at(p.row, p.column, *p.indices())) for p in self.pieces)
        return Stencil(met, self.sizes).row_sums()

    def __add__(self, other: Stencil) -> Stencil:
        return Stencil(self.pieces + other.pieces, self.sizes)

    def __call__(self, vector: Mapping[Key, np.ndarray]) -> Vector:
        """The product with a vector. The result may share memory with it."""
        result: Vector = {}
        owned = set()
        for piece in self.pieces:
            if piece.column not in vector:
                continue
            row, length = piece.row, self.sizes[piece.row]
            rows, columns = piece.rows, piece.columns
            values = vector[piece.column]
            term = times(
                piece.values,
                values[..., columns] if type(columns) is slice else taken(values, columns),
            )
            total = result.get(row)
            if piece.size == length and type(rows) is slice and row not in owned:
                result[row] = term if total is None else total + term
                if total is not None:
                    owned.add(row)
                continue
            if total is None:
                total = np.zeros((*term.shape[:-1], length), term.dtype)
            elif total.shape[:-1] != term.shape[:-1] or total.dtype != term.dtype:
                total = total + np.zeros((*term.shape[:-1], 1), term.dtype)
            elif row not in owned:
                total = total.copy()
            _accumulate(total, piece, term)
            result[row] = total
            owned.add(row)
        return result

    def __matmul__(self, other: Stencil) -> Stencil:
        return self._product(other, symmetric=False)

    def outer(self, other: Stencil) -> Stencil:
        """self · other', which the caller knows to be symmetric."""
        return self._product(other.T, symmetric=True)

    def _product(self, other: Stencil, symmetric: bool) -> Stencil:
        left, right = self.diagonals(), other.diagonals()
        if left is None or right is None:
            return _gathered_product(self, other) or _general_product(self, other)
        by_row = defaultdict(list)
        for diagonal in right:
            by_row[diagonal[0]].append(diagonal)
        if (
            len(left) > _MOST_PARTNERS
            and max(map(len, by_row.values()), default=0) > _MOST_PARTNERS
        ):
            return _general_product(self, other)
        sums: dict[tuple[Key, Key, int, int, int], Numbers] = {}
        for row, middle, i, j, size, values in left:
            for _, column, k, m, other_size, other_values in by_row[middle]:
                first, stop = max(j, k), min(j + size, k + other_size)
                place = (row, column, i + first - j, m + first - k, stop - first)
                if first >= stop or (symmetric and row == column and place[2] < place[3]):
                    continue
                term = times(
                    select(values, slice(first - j, stop - j)),
                    select(other_values, slice(first - k, stop - k)),
                )
                sums[place] = sums[place] + term if place in sums else term
        pieces = [Piece._make((*place, values)) for place, values in sums.items()]
        if symmetric:
            pieces += [Piece(r, c, j, i, n, v) for r, c, i, j, n, v in pieces if r == c and i != j]
        return Stencil(pieces, self.sizes)

    def starts(self, blocks: Iterable[Key]) -> tuple[dict[Key, int], int]:
        """Where each block begins when they are laid end to end, and their total length."""
        names = list(dict.fromkeys(blocks))
        edges = [0, *accumulate(self.sizes[name] for name in names)]
        return dict(zip(names, edges, strict=False)), edges[-1]

    def triplets(
        self, rows: Mapping[Key, int], columns: Mapping[Key, int], members: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Row numbers, column numbers and values (members, entries), given where blocks begin."""
        edges = [0, *accumulate(piece.size for piece in self.pieces)]
        i, j = np.empty((2, edges[-1]), np.intp)
        values = np.empty((members, edges[-1]))
        for piece, first, stop in zip(self.pieces, edges, edges[1:], strict=False):
            down, across = piece.indices()
            i[first:stop], j[first:stop] = down + rows[piece.row], across + columns[piece.column]
            values[:, first:stop] = piece.values
        return i, j, values


def _accumulate(total: np.ndarray, piece: Piece, terms: np.ndarray) -> None:
    if isinstance(rows := piece.rows, slice):
        total[..., rows] += terms
    else:
        total += summed_by(rows, terms, total.shape[-1])


def _gathered_product(left: Stencil, right: Stencil) -> Stencil | None:
    """Piece by piece, if that needs no search. Diagonals then stay diagonals."""
    pieces = (*left.pieces, *right.pieces)
    if len(pieces) > 2 * _MOST_PARTNERS or not all(piece.is_gather for piece in pieces):
        return None
    found = []
    for a, b in ((a, b) for a in left.pieces for b in right.pieces if a.column == b.row):
        if type(a.i) is not int or type(b.i) is not int:
            if (piece := chained(a, b)) is None:
                return None
            found.append(piece)
    first, second = (each.where(lambda piece: type(piece.i) is int) for each in (left, right))
    return first @ second + Stencil(found, left.sizes).compacted()


def _general_product(left: Stencil, right: Stencil) -> Stencil:
    """A product through scipy's sparse matrices, or dense ones where they are nearly full."""
    from scipy import sparse  # a model of diagonals never pays for this import

    members = max(left.members, right.members)
    middle, depth = left.starts([p.column for p in left.pieces] + [p.row for p in right.pieces])
    rows, height = left.starts(piece.row for piece in left.pieces)
    columns, width = left.starts(piece.column for piece in right.pieces)

    def matrices(
        stencil: Stencil, down: Mapping[Key, int], across: Mapping[Key, int], shape: tuple[int, int]
    ) -> list[np.ndarray | csr_array]:
        i, j, values = stencil.triplets(down, across, members)
        # The first holds the pattern, which must not depend on values that happen to be zero.
        built = (sparse.coo_array((v, (i, j)), shape=shape) for v in (np.ones(len(i)), *values))
        return [m.toarray() if _DENSE * len(i) > shape[0] * shape[1] else m.tocsr() for m in built]

    factors = (
        matrices(left, rows, middle, (height, depth)),
        matrices(right, middle, columns, (depth, width)),
    )
    pattern, *products = (a @ b for a, b in zip(*factors, strict=True))
    i, j = pattern.nonzero()
    if not len(i):
        return Stencil([], left.sizes)
    for product in filter(sparse.issparse, products):
        product.sort_indices()  # or else each entry is found by a scan of its row
    values = np.stack([product[i, j] for product in products])
    row_names, column_names = list(rows), list(columns)
    row_of = np.repeat(np.arange(len(rows)), [left.sizes[name] for name in rows])
    column_of = np.repeat(np.arange(len(columns)), [left.sizes[name] for name in columns])
    block = row_of[i] * len(columns) + column_of[j]
    order = np.argsort(block, kind="stable")
    pieces = []
    for chosen in np.split(order, np.flatnonzero(np.diff(block[order])) + 1):
        row, column = row_names[row_of[i[chosen[0]]]], column_names[column_of[j[chosen[0]]]]
        place = i[chosen] - rows[row], j[chosen] - columns[column]
        pieces.append(Piece(row, column, *place, len(chosen), values[:, chosen]))
    return Stencil(pieces, left.sizes)
