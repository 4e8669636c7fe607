"""Columns of labels, and the rows that each label marks."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from xlsmodel.errors import DataError
from xlsmodel.problem.input.foreign import as_array, as_objects


def read_labels(columns: Sequence[object]) -> list[Hashable]:
    """Each row's label, which for several columns is a tuple; None where any part is missing."""
    parts = [as_objects(as_array(column)) for column in columns]
    if len(parts) == 1:
        return parts[0]
    return [None if None in label else label for label in zip(*parts, strict=True)]


def distinct_labels(columns: Sequence[np.ndarray]) -> tuple[list[Hashable], np.ndarray]:
    """The labels in the order in which they first appear, and each row's place among them."""
    # Rows mostly come label by label, and Python need see only the first of each run.
    is_new = np.arange(len(columns[0])) == 0
    for column in columns:
        is_plain = type(column) is np.ndarray and (column.dtype != object or _is_text(column))
        is_new[1:] |= column[1:] != column[:-1] if is_plain else True
    numbers: dict[Hashable, int] = {}
    places = []
    try:
        for label in read_labels([column[is_new] for column in columns]):
            places.append(numbers.setdefault(label, len(numbers)))
    except TypeError:
        row = np.flatnonzero(is_new)[len(places)]
        raise DataError(
            f"A label is text, a number or a date, but row {row} has {label}."
        ) from None
    return [*numbers], np.array(places, int)[np.cumsum(is_new) - 1]


def _is_text(column: np.ndarray) -> bool:
    return {*map(type, column.tolist())} == {str}


def rows_by_label(labels: Sequence[Hashable]) -> dict[Hashable, np.ndarray]:
    """label → its rows, with the labels in the order in which they first appear."""
    distinct, places = distinct_labels([np.fromiter(labels, object, len(labels))])
    rows = np.split(np.argsort(places, kind="stable"), np.cumsum(np.bincount(places))[:-1])
    return dict(zip(distinct, rows, strict=False))
