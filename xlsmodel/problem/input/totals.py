"""A row of totals, which would be fitted as one more sample, and a very influential one."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from xlsmodel.errors import DataError
from xlsmodel.problem.input.foreign import as_array, index_of, length_of
from xlsmodel.problem.input.selections import Selection
from xlsmodel.problem.input.tables import Table

# The escapes are the words in Russian, a capital sigma, and the words in Chinese and Japanese.
_TOTAL = re.compile(
    r"\b(totals?|totale|totaal|sums?|summe|somme|suma|(ins)?gesamt|all|overall"
    r"|\u0438\u0442\u043e\u0433\u043e|\u0432\u0441\u0435\u0433\u043e|\u03a3)\b"
    r"|[\u5408\u603b\u7e3d][\u8ba1\u8a08]",
    re.IGNORECASE,
)
# The entries above a total may have been rounded after it was taken.
_ROUNDING = 0.01


def require_no_total(table: Table, headers: Sequence[object]) -> None:
    """Refuse a first or last row that is called a total and, in one of these columns, is one."""
    source = table
    if isinstance(table, Selection):
        source = table.source
        if 0 < table.present.min() <= table.present.max() < table.size - 1:
            return
    for header in headers:
        try:
            column = source.column(header)
        except DataError:  # in the rows of another record
            continue
        for row in _sums(column) if column.ndim == 1 and column.dtype.kind == "f" else ():
            is_fitted = not isinstance(table, Selection) or row in table.rows
            if is_fitted and (label := _label(source, row, len(column))):
                raise DataError(
                    f"Row {row} is a row of totals: it is labelled {label!r}, and its {header} is "
                    "the sum of the other rows. Drop it, or it would be fitted as a sample."
                )


def _sums(column: np.ndarray) -> list[int]:
    """Those of the first and last rows with a number in which it is the sum of the others."""
    half, ends = column.sum() / 2, [0, len(column) - 1]
    if math.isnan(half):
        rows = np.flatnonzero(~np.isnan(column))
        half, ends = np.nansum(column) / 2, [*rows[:1], *rows[-1:]]
    return [row for row in ends if half and abs(column[row] - half) < _ROUNDING * abs(half)]


def _label(table: Table, row: int, size: int) -> str | None:
    def cells() -> Iterator[object]:
        for column in table.raw_columns().values():
            if length_of(column) == size:
                with suppress(ValueError, TypeError):  # an unread column may hold anything
                    yield as_array(column)[row]
                if (index := index_of(column)) is not None:
                    yield from index[row] if index.nlevels > 1 else [index[row]]

    return next((str(c) for c in cells() if isinstance(c, str) and _TOTAL.search(c)), None)
