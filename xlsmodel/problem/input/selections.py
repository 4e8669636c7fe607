"""Some rows of a table, in some order and with holes, as a table of their own."""

from __future__ import annotations

import numpy as np

from xlsmodel.errors import DataError
from xlsmodel.problem.input.foreign import length_of
from xlsmodel.problem.input.numbers import as_numbers
from xlsmodel.problem.input.tables import Origin, Table

HOLE = -1


class Selection(Table):
    """The ``rows`` of a ``source`` that has ``size`` of them. Errors count rows as it does.

    A `HOLE` is a sample that the source lacks. ``filled`` gives whole columns that have none, such
    as the clock's.
    """

    def __init__(
        self,
        source: Table,
        rows: np.ndarray,
        size: int,
        filled: dict[str, np.ndarray] | None = None,
    ) -> None:
        self.__dict__.update(source.__dict__)  # its headers, units and caches, without a copy
        self.source, self.rows, self.size, self._filled = source, rows, size, filled or {}
        self.present = rows[rows != HOLE]
        self.origins = (Origin(rows, id(source)),)

    def column(self, name: object) -> np.ndarray:
        if self._filled and self.header(name) in self._filled:
            return as_numbers(self._filled[self.header(name)], f"Column {str(name)!r}")
        if name not in self.lengths:
            self.lengths[name] = length_of(self.source.raw(name))
        if self.lengths[name] is None:
            return self.pick(self.source.column(name), f"Column {str(name)!r}")
        return self.pick(self.source.array(name), f"Column {str(name)!r}")

    def numbers(self, given: object, what: str) -> np.ndarray:
        """An argument's own values are those of these rows already."""
        return (
            self.bridged(self.column(given)) if isinstance(given, str) else as_numbers(given, what)
        )

    def may_hold_text(self) -> bool:
        return True  # which is quicker than to ask the source for each of many records

    def pick(self, entries: np.ndarray, what: str) -> np.ndarray:
        """The numbers in these rows of a whole column, with NaN in the holes. A scalar stays."""
        if entries.shape != (self.size,):
            if entries.shape in ((), (1,)):
                return as_numbers(entries, what)
            raise DataError(
                f"{what} has shape {entries.shape}, but with time= or by= it needs one value for "
                f"each of the table's {self.size} rows."
            )
        return self.with_holes(as_numbers(entries[self.present], what, self.present))

    def with_holes(self, values: np.ndarray) -> np.ndarray:
        """The values of the rows that are present, with NaN in the holes between them."""
        if len(values) == len(self.rows):
            return values
        spaced = np.full(len(self.rows), np.nan, values.dtype)
        spaced[self.rows != HOLE] = values
        return spaced

    def bridged(self, sigmas: np.ndarray) -> np.ndarray:
        """Sigmas or correlations with their median in the holes, where equations still hold."""
        if len(self.present) == len(self.rows) or sigmas.shape != self.rows.shape:
            return sigmas
        stated = sigmas[~np.isnan(sigmas)]
        return np.where(self.rows == HOLE, np.median(stated) if len(stated) else 0.0, sigmas)
