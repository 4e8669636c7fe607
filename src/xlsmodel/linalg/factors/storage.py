"""Putting the pieces of a Stencil into the array of a band."""

from __future__ import annotations

from typing import Any

import numpy as np

from xlsmodel.linalg.memory import require_memory
from xlsmodel.linalg.ordering import Ordering
from xlsmodel.linalg.stencil import Stencil


def empty_band(matrix: Stencil, ordering: Ordering, stored: int, diagonal: int) -> np.ndarray:
    """Zeros for a band, with ones on the diagonal at the places that no block uses."""
    shape = (matrix.members, ordering.length, stored)
    require_memory(8 * np.prod(shape, dtype=float), f"a band of {shape[1]:,} by {stored:,} numbers")
    storage = np.zeros(shape)
    if sum(matrix.sizes[block] for block in ordering.places) < ordering.length:
        is_unused = np.ones(ordering.length, bool)
        for place in ordering.places.values():
            is_unused[place] = False
        storage[:, is_unused, diagonal] = 1.0
    return storage


def add_to_band(storage: np.ndarray, rows: Any, offsets: Any, values: Any) -> None:
    if type(rows) is slice:
        storage[:, rows, offsets] += values
    else:
        np.add.at(storage, (slice(None), rows, offsets), values)  # type: ignore[arg-type]


def moved(rows: Any, by: Any) -> Any:
    return slice(rows.start + by, rows.stop + by, rows.step) if type(rows) is slice else rows + by
