"""The pieces that a Stencil is made of: diagonals, and entries at arrays of places."""

from __future__ import annotations

from typing import NamedTuple, cast

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.blocks import Key
from xlsmodel.linalg.places import among, are_same, run_of, span, start_of_run
from xlsmodel.linalg.vectors import Index, select, summed_by, times


class Piece(NamedTuple):
    """``size`` entries of the block (``row``, ``column``).

    If ``i`` and ``j`` are integers, the entries form a diagonal that starts there; otherwise they
    are index arrays. ``values`` is a scalar, or broadcasts to (members, size).
    """

    row: Key
    column: Key
    i: int | np.ndarray
    j: int | np.ndarray
    size: int
    values: Numbers

    @property
    def rows(self) -> Index:
        first = self.i if isinstance(self.i, int) else start_of_run(self.i)
        return cast(np.ndarray, self.i) if first is None else slice(first, first + self.size)

    @property
    def columns(self) -> Index:
        first = self.j if isinstance(self.j, int) else start_of_run(self.j)
        return cast(np.ndarray, self.j) if first is None else slice(first, first + self.size)

    @property
    def is_constant(self) -> bool:
        """Whether each member has one value for all the entries."""
        return not isinstance(self.values, np.ndarray) or self.values.shape[1:] in ((), (1,))

    @property
    def is_diagonal(self) -> bool:
        """Whether it lies on the main diagonal of its block."""
        return isinstance(self.i, int) and self.i == self.j

    @property
    def T(self) -> Piece:
        return Piece(self.column, self.row, self.j, self.i, self.size, self.values)

    @property
    def is_gather(self) -> bool:
        """Whether it has one entry in each of a run of rows, or of columns."""
        return _run(self.i) is not None or _run(self.j) is not None

    def holding(self, values: Numbers) -> Piece:
        return Piece(*self[:5], values)

    def indices(self) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(self.i, np.ndarray) and isinstance(self.j, np.ndarray):
            return self.i, self.j
        return run_of(int(self.i), self.size), run_of(int(self.j), self.size)

    def at(self, i: np.ndarray, j: np.ndarray) -> Numbers:
        """Its values at these places, or zero. It must hold none of them twice."""
        if (first := _run(self.i)) is not None:
            places = (i - first).clip(0, self.size - 1)
        else:
            width = max(np.max(self.j), j.max()) + 1
            order = np.argsort(keys := self.i * width + self.j, kind="stable")
            places = order[
                np.searchsorted(keys, i * width + j, sorter=order).clip(max=self.size - 1)
            ]
        down, across = self.indices()
        return np.where((down[places] == i) & (across[places] == j), select(self.values, places), 0)

    def compacted(self) -> Piece:
        """With the entries that share a place added up; as a diagonal, if that is all it fills."""
        if type(self.i) is int:
            return self
        i, j = self.indices()
        if are_same(i, j):
            size = span(i)[1] + 1
            return Piece(self.row, self.column, 0, 0, size, summed_by(i, self.values, size))
        if self.is_gather:
            return self
        pattern, places = self.distinct()
        return pattern.holding(summed_by(places, self.values, pattern.size))

    def distinct(self) -> tuple[Piece, np.ndarray]:
        """Zeros at each of its places once, and which of those each entry has."""
        i, j = self.indices()
        keys, places = np.unique(i * (width := j.max() + 1) + j, return_inverse=True)
        return Piece(self.row, self.column, *np.divmod(keys, width), len(keys), 0.0), places


# The fields of a piece that is a diagonal.
DiagonalPiece = tuple[Key, Key, int, int, int, Numbers]


def between(
    row: Key, column: Key, rows: Index, columns: Index, size: int, values: Numbers
) -> Piece:
    """A piece from two slices or index arrays. A slice of length one is repeated."""
    if (
        type(rows) is slice
        and type(columns) is slice
        and rows.stop - rows.start == columns.stop - columns.start == size
    ):
        return Piece(row, column, rows.start, columns.start, size, values)
    return Piece(row, column, _places(rows, size), _places(columns, size), size, values)


def _places(index: Index, size: int) -> np.ndarray:
    places = run_of(index.start, index.stop - index.start) if isinstance(index, slice) else index
    return places if places.shape == (size,) else np.broadcast_to(places, size)


def chained(left: Piece, right: Piece) -> Piece | None:
    """Their product, if one of them has a single entry for each of a run of what they share."""
    if (first := _run(right.i)) is None:
        flipped = None if _run(left.j) is None else chained(right.T, left.T)
        return flipped and flipped.T
    i, j = left.indices()
    kept: Index = slice(None)
    places: Index = j - first if first else j
    if (own := _run(left.j)) is not None:
        start = max(own, first)
        stop = max(min(own + left.size, first + right.size), start)
        kept, places = slice(start - own, stop - own), slice(start - first, stop - first)
    elif span(j)[0] < first or span(j)[1] >= first + right.size:
        kept = np.flatnonzero((j >= first) & (j < first + right.size))
        places = j[kept] - first
    values = times(select(left.values, kept), select(right.values, places))
    i, j = among(i, kept), among(right.indices()[1], places)
    return Piece(left.row, right.column, i, j, len(i), values)


def _run(places: int | np.ndarray) -> int | None:
    """The first of these places, if they count up by one."""
    return places if isinstance(places, int) else start_of_run(places)
