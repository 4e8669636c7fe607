"""Putting the pieces of a Stencil into the array of a band."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.linalg.memory import require_memory
from xlsmodel.linalg.ordering import Ordering
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Index, select

# Numbers of a band that are filled at a time, so that they stay in the processor's cache.
_STRETCH = 2**16
# With fewer samples at a time than this, the calls cost more than the cache saves.
_FEWEST_SAMPLES = 500


class Entries(NamedTuple):
    """Values for ``storage[:, rows, offsets]``: a slice and a number, or two index arrays."""

    rows: Index
    offsets: int | np.ndarray
    values: Numbers


def band_of(
    matrix: Stencil, ordering: Ordering, entries: Iterable[Entries], stored: int, diagonal: int
) -> np.ndarray:
    """The sum of the entries, with ones on the diagonal at the places that no block uses."""
    shape = (matrix.members, ordering.length, stored)
    require_memory(8 * np.prod(shape, dtype=float), f"a band of {shape[1]:,} by {stored:,} numbers")
    storage, diagonals = np.zeros(shape), []
    if sum(matrix.sizes[block] for block in ordering.places) < ordering.length:
        is_unused = np.ones(ordering.length, bool)
        for place in ordering.places.values():
            is_unused[place] = False
        storage[:, is_unused, diagonal] = 1.0
    for rows, offsets, values in entries:
        if type(rows) is slice:
            diagonals.append((storage[:, rows, offsets], values))
        else:
            np.add.at(storage, (slice(None), rows, offsets), values)  # type: ignore[arg-type]
    samples = max((view.shape[1] for view, _ in diagonals), default=0)
    step = max(_STRETCH * samples // storage.size, _FEWEST_SAMPLES)
    for first in range(0, samples, step):
        stretch = slice(first, first + step)
        for view, values in diagonals:
            view[:, stretch] += select(values, stretch)
    return storage


def moved(rows: Index, by: int | np.ndarray) -> Index:
    if isinstance(rows, slice):
        return slice(rows.start + by, rows.stop + by, rows.step)
    return rows + by
