"""An order for the unknowns of a square Stencil that keeps its entries near the diagonal."""

from __future__ import annotations

from collections import defaultdict
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from xlsmodel.linalg.stencil import Piece, Stencil
from xlsmodel.linalg.vectors import Vector

# Up to this half-bandwidth, no better order is looked for.
NARROW = 40


class Ordering(NamedTuple):
    """``places`` has a slice or an index array for each block; other places are unused."""

    places: dict[Any, Any]
    length: int
    width: int

    def locate(self, piece: Piece) -> tuple[Any, Any]:
        """The rows of a piece, and how far left of the diagonal each entry lies."""
        down, across = self.places[piece.row], self.places[piece.column]
        if type(down) is slice and type(piece.i) is int:
            first = down.start + piece.i * down.step
            rows = slice(first, first + piece.size * down.step, down.step)
            return rows, first - across.start - piece.j * down.step
        i, j = piece.indices()
        if type(down) is slice:
            down, across = np.r_[down], np.r_[across]
        return down[i], down[i] - across[j]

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
    interleaved = None
    if matrix.is_regular and len(blocks) * max(sizes) <= 2 * sum(sizes) + 100:
        links = frozenset((p.row, p.column, p.i - p.j) for p in matrix.pieces)
        interleaved = _interleave(blocks, sizes, links)
        if interleaved.width <= max(NARROW, len(links) // len(blocks)):
            return interleaved
    searched = _search(matrix, blocks)
    return interleaved if interleaved and interleaved.width <= searched.width else searched


@lru_cache(maxsize=64)
def _interleave(
    blocks: tuple[Any, ...], sizes: tuple[int, ...], links: frozenset[tuple[Any, Any, int]]
) -> Ordering:
    """Delay each block so that it is centred on the first block that it is linked to."""
    offsets: dict[Any, dict[Any, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, column, offset in links:
        offsets[row][column].append(offset)
        offsets[column][row].append(-offset)
    rank = {block: position for position, block in enumerate(blocks)}
    delays: dict[Any, int] = {}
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


def _search(matrix: Stencil, blocks: tuple[Any, ...]) -> Ordering:
    """Reverse Cuthill-McKee."""
    from scipy.sparse import csgraph, csr_array

    starts, length = matrix.starts(blocks)
    i, j, _ = matrix.map(lambda _: 1.0).triplets(starts, starts, 1)
    position = np.arange(length)
    if 2 * len(i) < length**2:
        graph = csr_array((np.ones(len(i), bool), (i, j)), shape=(length, length))
        position[csgraph.reverse_cuthill_mckee(graph)] = np.arange(length)
    places = {b: position[start : start + matrix.sizes[b]] for b, start in starts.items()}
    return Ordering(places, length, int(np.abs(position[i] - position[j]).max(initial=0)))
