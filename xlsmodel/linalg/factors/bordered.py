"""A matrix whose independent parts are tied together only by a few unknowns that each shares.

That is what groups give: every row reads one entry of each. The parts are eliminated first, so the
work is linear both in the rows and in the labels.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.blocks import Key
from xlsmodel.caching import cached
from xlsmodel.linalg.factors.base import Factor
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.places import among, are_same, run_of, span, start_of_run
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector, combine, select, taken


class Border(NamedTuple):
    """[[``interior``, ``right``], [``below``, ``corner``]].

    For each block of the border, ``codes`` has the one entry of it that the part around each
    unknown of the interior touches, or -1.
    """

    interior: Stencil
    right: Stencil
    below: Stencil
    corner: Stencil
    codes: dict[Key, Vector]

    def suits(self, interior: Factor) -> bool:
        """Not if the border might make up for what a singular interior lacks."""
        lacking = sum(mask.sum(-1) for mask in interior.deficient.values())
        return not np.any(
            (lacking > 0) & (lacking <= sum(self.corner.sizes[b] for b in self.codes))
        )


def find_border(matrix: Stencil) -> Border | None:
    """The shorter side of each piece that is no diagonal, if the rest then falls into parts."""
    sizes, outer = matrix.sizes, set[Key]()
    for row, column, i, *_ in matrix.pieces:
        if type(i) is not int:
            outer |= {b for b in (row, column) if sizes[b] <= min(sizes[row], sizes[column])}
    links = [{p.row, p.column} for p in matrix.pieces if type(p.i) is int]
    while added := {block for link in links if link & outer for block in link} - outer:
        outer |= added
    interior, right, below, corner = (
        matrix.where(lambda p: (p.row in outer, p.column in outer) == sides)  # noqa: B023
        for sides in product((False, True), repeat=2)
    )
    ties = [*right.pieces, *below.T.pieces]
    if not ties or not {p.row for p in ties} <= {p.row for p in interior.pieces}:
        return None
    parts, count = _parts(interior)
    codes: dict[Key, Vector] = {}
    for name in dict.fromkeys(piece.column for piece in ties):
        pairs = [(among(parts[p.row], p.rows), p.indices()[1]) for p in ties if p.column == name]
        if (entries := _touched(pairs, count)) is None:
            return None
        codes[name] = {block: among(entries, at) for block, at in parts.items()}
    return Border(interior, right, below, corner, codes)


def _touched(pairs: list[tuple[np.ndarray, np.ndarray]], count: int) -> np.ndarray | None:
    """The entry that each part touches, from parts and their entries; None if any touches two."""
    parts, found = pairs[0]
    if len(parts) != count or start_of_run(parts) != 0:
        found = np.full(count, -1)
        for parts, entries in pairs:
            found[parts] = entries
    return found if all(are_same(among(found, parts), each) for parts, each in pairs) else None


def _parts(matrix: Stencil) -> tuple[Vector, int]:
    """The independent part that each unknown belongs to, and how many there are."""
    starts, length = matrix.starts(b for p in matrix.pieces for b in (p.row, p.column))
    if all(piece.is_diagonal for piece in matrix.pieces):
        return {b: run_of(0, matrix.sizes[b]) for b in starts}, max(matrix.sizes[b] for b in starts)
    from scipy.sparse import coo_array, csgraph

    i, j, values = matrix.triplets(starts, starts, matrix.members)
    links = np.flatnonzero(values.any(0))
    graph = coo_array((np.ones(len(links)), (i[links], j[links])), shape=(length, length))
    count, parts = csgraph.connected_components(graph, directed=False)
    return {b: parts[start : start + matrix.sizes[b]] for b, start in starts.items()}, count


class Bordered(Factor):
    """With P, B, C and E for the four parts, the factors of P and of S = E − C P⁻¹ B.

    No part of P meets two entries of one block of the border, so one solve gives all the columns
    of P⁻¹ B for that block. ``transposed`` gives the factor of P', unless that is P.
    """

    name = "bordered"

    def __init__(
        self,
        border: Border,
        interior: Factor,
        transposed: Callable[[], Factor] | None,
        factorise: Callable[[Stencil], Factor],
    ) -> None:
        self._border, self._interior, self._transposed = border, interior, transposed
        self._responses = self._solved(interior, border.right)
        corner = border.corner + Stencil(self._updates(), border.corner.sizes)
        self._complement = corner.compacted()
        self._outer = factorise(self._complement)
        self.deficient = interior.deficient | self._outer.deficient

    def _columns(self, ties: Stencil, block: Key) -> Vector:
        """The sum of a block's columns, which loses nothing as no two of them share a part."""
        sums, sizes = ties.columns_in([block]).row_sums(), ties.sizes
        return {
            row: v if v.shape[1] == sizes[row] else v.repeat(sizes[row], 1)
            for row, v in sums.items()
        }

    def _solved(self, factor: Factor, ties: Stencil) -> dict[Key, Vector]:
        blocks = dict.fromkeys(piece.column for piece in ties.pieces)
        return {block: factor.solve(self._columns(ties, block)) for block in blocks}

    def _updates(self) -> Iterator[Piece]:
        """The pieces of −C P⁻¹ B."""
        codes, below = self._border.codes, self._border.below.T
        for row in dict.fromkeys(piece.column for piece in below.pieces):
            for inner, values in self._columns(below, row).items():
                for column, response in self._responses.items():
                    if inner in response:
                        i, j = codes[row][inner], codes[column][inner]
                        is_whole = min(span(i)[0], span(j)[0]) >= 0
                        kept = slice(None) if is_whole else np.flatnonzero((i >= 0) & (j >= 0))
                        terms = (-values * response[inner])[:, kept]
                        yield Piece(
                            row, column, among(i, kept), among(j, kept), terms.shape[1], terms
                        )

    def _split(self, vector: Vector, blocks: Collection[Key]) -> tuple[Vector, Vector]:
        inside = {block: values for block, values in vector.items() if block in blocks}
        return inside, {block: values for block, values in vector.items() if block not in blocks}

    def solve(self, vector: Vector) -> Vector:
        codes = self._border.codes
        inside, outside = self._split(vector, next(iter(codes.values())))
        inside = self._interior.solve(inside) if inside else {}
        outside = self._outer.solve(combine(outside, self._border.below(inside), -1))
        for block in self._responses.keys() & outside.keys():
            moves = {
                inner: response * taken(outside[block], codes[block][inner])
                for inner, response in self._responses[block].items()
            }
            inside = combine(inside, moves, -1)
        return inside | outside

    def log_determinant(self) -> np.ndarray:
        return self._interior.log_determinant() + self._outer.log_determinant()

    @cached
    def _adjoints(self) -> dict[Key, Vector]:
        if self._transposed is None:
            return self._responses
        return self._solved(self._transposed(), self._border.below.T)

    @cached
    def _outer_inverse(self) -> Stencil:
        return self._complement.merged(self._outer.inverse)

    def inverse(self, piece: Piece) -> np.ndarray:
        """A⁻¹ is P⁻¹ and a correction, which has S⁻¹ between the responses to the border."""
        blocks = next(iter(self._border.codes.values()))
        is_inside = piece.row in blocks and piece.column in blocks
        found = self._interior.inverse(piece) if is_inside else np.zeros((1, 1))
        i, j = piece.indices()
        down = self._reach(piece.row, i, self._adjoints)
        across = self._reach(piece.column, j, self._responses)
        for (row, i, left), (column, j, right) in product(down, across):
            found = found + left * right * self._outer_inverse.at(row, column, i, j)
        return found

    def _reach(
        self, block: Key, places: np.ndarray, responses: dict[Key, Vector]
    ) -> list[tuple[Key, np.ndarray, Numbers]]:
        """The entries of the border that move these unknowns, and by how much."""
        codes = self._border.codes
        if block not in next(iter(codes.values())):
            return [(block, places, 1.0)]
        return [
            (outer, codes[outer][block][places], -select(response[block], places))
            for outer, response in responses.items()
            if block in response
        ]
