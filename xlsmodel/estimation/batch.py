"""Records whose arrays all lead with the members of a batch, handled as a whole."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar, cast

import numpy as np

from xlsmodel.linalg.vectors import Vector, taken

Record = TypeVar("Record")


def zipped(function: Callable[..., np.ndarray], first: Record, *others: Record) -> Record:
    """Apply the function to corresponding arrays. Anything else is taken from the first."""
    found: object = first
    if isinstance(first, np.ndarray):
        found = function(first, *others)
    elif isinstance(first, dict):
        vectors = cast(tuple[Vector, ...], (first, *others))
        found = {key: zipped(function, *(vector[key] for vector in vectors)) for key in first}
    elif isinstance(first, tuple):
        records = cast(tuple[tuple[object, ...], ...], (first, *others))
        fields = [zipped(function, *field) for field in zip(*records, strict=True)]
        found = type(first)(*fields) if hasattr(first, "_fields") else tuple(fields)
    return cast(Record, found)


def take(record: Record, members: np.ndarray) -> Record:
    return zipped(lambda values: taken(values, members, 0), record)


def choose(mask: np.ndarray, chosen: Record, other: Record) -> Record:
    """Each member from ``chosen`` where the mask is true, and otherwise from ``other``."""
    count = np.count_nonzero(mask)
    if count in (0, len(mask)):
        return chosen if count else other

    def mixed(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.where(mask[(slice(None),) + (None,) * (a.ndim - 1)], a, b)

    return zipped(mixed, chosen, other)


def joined(records: list[Record]) -> Record:
    return (
        records[0] if len(records) == 1 else zipped(lambda *parts: np.concatenate(parts), *records)
    )


def updated(record: Record, members: np.ndarray, mask: np.ndarray, other: Record) -> Record:
    """The record, with ``members[i]`` replaced by member i of ``other`` where ``mask[i]``."""

    def replaced(values: np.ndarray, new: np.ndarray) -> np.ndarray:
        values = values.copy()
        values[members[mask]] = new[mask]
        return values

    return zipped(replaced, record, other) if mask.any() else record
