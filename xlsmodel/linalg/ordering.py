"""An order for the unknowns of a square Stencil that keeps its entries near the diagonal."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from xlsmodel.blocks import Key
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Index, Vector

# Up to this half-bandwidth, no better order is looked for.
NARROW = 40
# Interleaving blocks of unequal lengths leaves places unused: at most half, and so many more.
_SPARE_PLACES = 100


class Ordering(NamedTuple):
    """``places`` has a slice or an index array for each block; other places are unused."""

    places: Mapping[Key, Index]
    length: int
    width: int

    def locate(self, piece: Piece) -> tuple[Index, int | np.ndarray]:
        """The rows of a piece, and how far left of the diagonal each entry lies."""
        down, across = self.places[piece.row], self.places[piece.column]
        if type(down) is slice and type(across) is slice and type(piece.i) is int:
            first = down.start + piece.i * down.step
            stop = first + piece.size * down.step
            return slice(first, stop, down.step), first - across.start - piece.j * down.step
        i, j = piece.indices()
        rows = (np.r_[down] if isinstance(down, slice) else down)[i]
        return rows, rows - (np.r_[across] if isinstance(across, slice) else across)[j]

    def pack(self, vector: Vector, members: int) -> np.ndarray:
        """A new array of shape (..., members, length)."""
        shape = np.broadcast_shapes((members,), *(v.shape[:-1] for v in vector.values()))
        is_whole = sum(values.shape[-1] for values in vector.values()) == self.length
        packed = (np.empty if is_whole else np.zeros)((*shape, self.length))
        for block, values in vector.items():
            packed[..., self.places[block]] = values
        return packed

    def unpack(self, packed: np.ndarray) -> Vector:
        return {block: packed[..., place] for block, place in self.places.items()}


def order(matrix: Stencil) -> Ordering:
    """Interleave the blocks in time if that is narrow, and otherwise search for an order."""
    blocks = tuple(dict.fromkeys(b for p in matrix.pieces for b in (p.row, p.column)))
    sizes = tuple(matrix.sizes[block] for block in blocks)
    interleaved, diagonals = None, matrix.diagonals()
    if diagonals and len(blocks) * max(sizes) <= 2 * sum(sizes) + _SPARE_PLACES:
        links = frozenset((row, column, i - j) for row, column, i, j, _, _ in diagonals)
        interleaved = _interleave(blocks, sizes, links)
        if interleaved.width <= max(NARROW, len(links) // len(blocks)):
            return interleaved
    searched = _search(matrix, blocks)
    return interleaved if interleaved and interleaved.width <= searched.width else searched


@lru_cache(maxsize=64)
def _interleave(
    blocks: tuple[Key, ...], sizes: tuple[int, ...], links: frozenset[tuple[Key, Key, int]]
) -> Ordering:
    """Delay each block so that it is centred on the first block that it is linked to."""
    offsets: dict[Key, dict[Key, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, column, offset in links:
        offsets[row][column].append(offset)
        offsets[column][row].append(-offset)
    rank = {block: position for position, block in enumerate(blocks)}
    delays: dict[Key, int] = {}
    for root in blocks:
        delays.setdefault(root, 0)
        for other, seen in offsets[root].items():
            delays.setdefault(other, delays[root] + (min(seen) + max(seen)) // 2)
    step, earliest = len(blocks), min(delays.values())
    starts = {block: (delays[block] - earliest) * step + rank[block] for block in blocks}
    places = {
        block: slice(starts[block], starts[block] + (size - 1) * step + 1, step)
        for block, size in zip(blocks, sizes, strict=True)
    }
    width = max(abs(starts[row] - starts[column] + offset * step) for row, column, offset in links)
    return Ordering(places, max(place.stop for place in places.values()), width)


def _search(matrix: Stencil, blocks: tuple[Key, ...]) -> Ordering:
    """Reverse Cuthill-McKee."""
    from scipy.sparse import csgraph, csr_array

    starts, length = matrix.starts(blocks)
    i, j, _ = matrix.pattern().triplets(starts, starts, 1)
    position = np.arange(length)
    if 2 * len(i) < length**2:
        graph = csr_array((np.ones(len(i), bool), (i, j)), shape=(length, length))
        position[csgraph.reverse_cuthill_mckee(graph)] = np.arange(length)
    places = {b: position[start : start + matrix.sizes[b]] for b, start in starts.items()}
    return Ordering(places, length, int(np.abs(position[i] - position[j]).max(initial=0)))
