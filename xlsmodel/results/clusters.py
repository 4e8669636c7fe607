"""The labels that put the samples of a fit into clusters."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence

import numpy as np

from xlsmodel.errors import DataError, ModelError, suggestion
from xlsmodel.problem.input.clocks import Clock
from xlsmodel.problem.input.foreign import length_of
from xlsmodel.problem.input.labels import read_labels, rows_by_label
from xlsmodel.problem.input.selections import HOLE, Selection
from xlsmodel.problem.input.survey import Survey, survey
from xlsmodel.problem.input.tables import Table
from xlsmodel.problem.samples import per_record

UNLABELLED = -1


class SourceTables:
    """The tables of a fit, for columns that only a later question names. A pickle leaves them."""

    def __init__(self, tables: Sequence[Table] = ()) -> None:
        self._tables = tables

    def __reduce__(self) -> tuple[type[SourceTables], tuple[()]]:
        return SourceTables, ()

    def __contains__(self, name: str) -> bool:
        return bool(self._tables) and all(name in table for table in self._tables)

    @property
    def names(self) -> tuple[str, ...]:
        return self._tables[0].names if self._tables else ()

    def plain_clocks(self, measured: Collection[str]) -> list[Clock] | None:
        """For each record, the first column or index that is plainly a clock and runs forwards."""
        surveys, clocks = dict[int, Survey](), list[Clock]()
        for table in self._tables:
            source = table.source if isinstance(table, Selection) else table
            if id(source) not in surveys:
                surveys[id(source)] = survey(source, measured)
            found = (*surveys[id(source)].dated_indexes, *surveys[id(source)].columns)
            own = (c.take(table.rows) if isinstance(table, Selection) else c for c in found)
            clock = next((c for c in own if c.known.all() and (c.steps > 0).all()), None)
            if clock is None or (clocks and clock.is_dated != clocks[0].is_dated):
                return None
            clocks.append(clock)
        return clocks

    def clusters(self, given: object, samples: Sequence[int]) -> np.ndarray:
        """The number of each sample's cluster, with the records end to end."""
        labels = self.labels(given, samples)
        numbers = np.full(len(labels), UNLABELLED)
        for number, (label, places) in enumerate(rows_by_label(labels).items()):
            numbers[places] = UNLABELLED if label is None else number
        return numbers

    def labels(self, given: object, samples: Sequence[int]) -> list[Hashable]:
        """The label of each sample, or None where it has none."""
        if not self._tables and isinstance(given, str):
            raise ModelError(
                f"this fit no longer has its table, so it cannot read the column {given!r}. Give "
                "cluster= the labels themselves, one for each entry of presumed."
            )
        tables: Sequence[Table | None] = self._tables or [None] * len(samples)
        sources = [t.source if isinstance(t, Selection) else t for t in tables]
        is_one = len({*map(id, sources)}) == 1 and sources[0] is not None
        columns = [given] * len(tables) if is_one else per_record(given, len(tables))
        read: dict[tuple[int, int], list[Hashable]] = {}
        labels: list[Hashable] = []
        for table, source, column, size in zip(tables, sources, columns, samples, strict=True):
            rows, size = (
                (table.rows, table.size) if isinstance(table, Selection) else (range(size), size)
            )
            if (key := (id(source), id(column))) not in read:
                read[key] = _labels(source, column, size)
            labels += [None if row == HOLE else read[key][row] for row in rows]
        return labels


NO_TABLES = SourceTables()


def _labels(table: Table | None, given: object, size: int) -> list[Hashable]:
    if table is not None and isinstance(given, str):
        if given not in table:
            raise DataError(
                f"cluster= names {given!r}, but the data have no such column. "
                + suggestion(given, table.names)
            )
        given = table.entries(given)
        if length_of(given) is None:  # one label for a whole record
            given = [given] * size
    elif table is not None:
        table.require_aligned("cluster", given)
    if length_of(given) != size:
        raise DataError(f"cluster must name a column, or hold a label for each of {size} rows.")
    return read_labels([given])
