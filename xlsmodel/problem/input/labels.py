"""Columns of labels, and the rows that each label marks."""

from __future__ import annotations

from collections import defaultdict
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


def rows_by_label(labels: Sequence[Hashable]) -> dict[Hashable, np.ndarray]:
    """label → its rows, with the labels in the order in which they first appear."""
    rows = defaultdict(list)
    try:
        for row, label in enumerate(labels):
            rows[label].append(row)
    except TypeError:
        raise DataError(
            f"A label is text, a number or a date, but row {row} has {label}."
        ) from None
    return {label: np.array(found) for label, found in rows.items()}
