"""The rows of a model that came as matrices, which one equation runs through."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from xlsmodel.caching import cached
from xlsmodel.symbolic.text.transcribe import sum_text


@dataclass(frozen=True, eq=False)
class Listing:
    """The non-zeros of A0..AN, sorted by row. ``shape`` is (N + 1, rows, columns).

    In each row, the equation's slot at offset j reads the entry ``picks[j]`` of x. Unless it
    ``is_used`` there, its coefficient is zero.
    """

    shape: tuple[int, int, int]
    matrix: np.ndarray
    row: np.ndarray
    column: np.ndarray
    value: np.ndarray
    picks: np.ndarray
    is_used: np.ndarray

    @cached
    def diagonals(self) -> list[tuple[slice, slice] | None]:
        """For each slot, the rows that use it and the entries that they read, if both are runs."""
        found: list[tuple[slice, slice] | None] = []
        for picks, is_used in zip(self.picks, self.is_used, strict=True):
            rows = np.flatnonzero(is_used)
            runs = [run for run in (rows, picks[rows]) if len(run) and (np.diff(run) == 1).all()]
            spans = [slice(int(run[0]), int(run[-1]) + 1) for run in runs]
            found.append((spans[0], spans[1]) if len(spans) == 2 else None)
        return found

    def read(self, slot: int) -> slice | np.ndarray:
        """Its picks, as a slice if they are one."""
        rows, entries = self.diagonals[slot] or (None, None)
        return entries if entries and rows == slice(0, self.shape[1]) else self.picks[slot]

    @cached
    def most_readers(self) -> int:
        """About the largest number of rows that read one entry."""
        return max(int(np.bincount(picks).max()) for picks in self.picks)

    @cached
    def reach(self) -> int:
        """How many rows apart two can be that read the same entry."""
        rows, entries = self.row[self.matrix > 0], self.matrix[self.matrix > 0]
        first = np.full(self.shape[0], self.shape[1])
        np.minimum.at(first, entries, rows)
        return int((rows - first[entries]).max(initial=0))

    def texts(self) -> Iterator[str]:
        """Each row as an equation of its own."""
        count, height, width = self.shape
        rows: list[list[str]] = [[] for _ in range(height)]
        parts = (self.row, self.value, self.matrix, self.column)
        for row, *term in zip(*(part.tolist() for part in parts), strict=True):
            rows[row].append(_term(*term))
        # A zero term keeps a parameter, the last sample or a row that the matrices leave empty.
        rows[0] += [_term(0, 0, k) for k in np.setdiff1d(np.arange(1, width), self.column)]
        rows[0] += [_term(0, count - 1, 0)] * (count - 1 not in self.matrix)
        for terms in rows:
            unknown = [_term(0, 1, 0)] * (not any("[" in term for term in terms))
            yield f"{sum_text(terms + unknown)} = 0"


def _term(value: complex, n: int, column: int) -> str:
    factors = [f"theta[{column}]"] * bool(column) + [f"x[{n - 1}]"] * bool(n)
    if factors and value in (1, -1):
        return "-" * (value == -1) + "*".join(factors)
    return "*".join([repr(value).removesuffix(".0"), *factors])
