"""``time=`` and ``by=``: a rewrite of the tables and options, before the engine sees them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import sympy

from xlsmodel.errors import DataError, ModelError, listed, suggestion
from xlsmodel.problem.input.aliases import spelt_out
from xlsmodel.problem.input.arguments import Follower, initial_by_record
from xlsmodel.problem.input.clocks import Clock, calendar_clock, field_of, read_clock
from xlsmodel.problem.input.foreign import as_array, index_of, is_instance, length_of
from xlsmodel.problem.input.grids import Grid, find_grid
from xlsmodel.problem.input.labels import read_labels, rows_by_label
from xlsmodel.problem.input.quantities import may_hold_quantities, read_quantities
from xlsmodel.problem.input.selections import Selection
from xlsmodel.problem.input.tables import Table, folded, read_tables
from xlsmodel.problem.input.timelines import (
    in_order,
    on_grid,
    require_distinct,
    require_one_cycle,
    require_unambiguous,
)
from xlsmodel.problem.input.units import Units
from xlsmodel.problem.input.vectors import with_entries
from xlsmodel.problem.options import Options
from xlsmodel.problem.samples import differenced, headers_of
from xlsmodel.symbolic.spec import CLOCK, Spec

if TYPE_CHECKING:
    import pandas as pd

# The header or headers that an argument names; None if it names none.
Headers = str | list[str] | None

_NAMES = (str, sympy.Symbol, sympy.IndexedBase)


@dataclass(frozen=True, eq=False)
class Reading:
    """How a fit's tables were read: the way back to the user's labels, and the way to read more.

    ``time`` and ``by`` are the headers that were named. ``labels`` and ``clocks`` have an entry for
    each record. There is a ``grid`` if the holes became gaps.
    """

    time: Headers | Literal[False] = None
    by: Headers = None
    labels: tuple[Hashable, ...] | None = None
    clocks: tuple[Clock, ...] | None = None
    grid: Grid | None = None
    units: Units | None = None

    def record_name(self, record: int) -> str:
        return f"record {self.labels[record] if self.labels else record!r}"

    def add_columns(self, record: int, table: dict[str, np.ndarray]) -> None:
        """Those that ``time`` and ``by`` named, so that the record can be read in the same way."""
        if isinstance(self.time, str) and self.clocks:
            table.setdefault(self.time, self.clocks[record].ticks)
        if self.by and self.labels:
            headers, label = [self.by] if isinstance(self.by, str) else self.by, self.labels[record]
            size = max(length_of(column) or 1 for column in table.values())
            for header, part in zip(
                headers, label if isinstance(label, tuple) else [label], strict=False
            ):
                table.setdefault(header, np.full(size, part))


AS_GIVEN = Reading()


class Records(NamedTuple):
    """What the engine is given. ``listed`` says that results come as a list of records."""

    tables: Sequence[Table]
    options: Options
    listed: bool
    reading: Reading


class RecordRows(NamedTuple):
    """The rows of one record, and the clock of all ``size`` rows of the table that they are in."""

    label: Hashable
    source: Table
    rows: np.ndarray
    size: int
    clock: Clock | None


def read_records(
    specs: Sequence[Spec],
    data: object,
    options: Options,
    time: object = None,
    by: object = None,
    fitted: Reading = AS_GIVEN,
) -> Records:
    """The records that these models are to see, on the grid and in the units of any earlier fit."""
    options = spelt_out(specs[0], options)
    data = with_entries(specs, data, options.columns)
    if isinstance(data, list | tuple) and (
        time is not None or by is not None or any(s.runs_in_time for s in specs)
    ):
        data = as_columns(data)
    tables, is_list = read_tables(data if by is None else in_long_form(data))
    reading = AS_GIVEN
    if may_hold_quantities():
        options, units = read_quantities(specs, tables, options, fitted.units)
        reading = reading if units is None else Reading(units=units)
    if (time is None or time is False) and any(spec.dynamics for spec in specs):
        time = own_clock(tables[0], time)
    if time is False:
        for table in tables:
            table.is_ordered = True
        reading, time = replace(reading, time=False), None
    if time is None and by is None:
        return Records(tables, options, is_list, reading)

    arranger = Arranger(specs, options.columns, time, by)
    pieces = [piece for table in tables for piece in arranger.pieces(table)]
    records, clocks, grid = arranger.arranged(pieces, fitted.grid)
    labels = None
    if by is not None:
        labels = tuple(
            p.label if len(tables) == 1 else (tables.index(p.source), p.label) for p in pieces
        )
    follower = Follower(records, labels)
    options = follower.across_rows(follower.by_row(options, arranger.variables))
    options = options._replace(initial=initial_by_record(options.initial, labels))
    clock_name = reading.time if time is None else _named(time)
    reading = Reading(clock_name, _named(by), labels, clocks, grid, reading.units)
    return Records(records, options, is_list or by is not None, reading)


def own_clock(table: Table, time: object) -> str:
    """That of differential equations. An index that may merely count the rows is none."""
    index = None if CLOCK in table else plain_index(table)
    if time is None and CLOCK in table:
        return CLOCK
    if time is None and index is not None and (index.name or index.dtype.kind not in "iuO"):
        return "index"
    likely = [name for name in table.names if field_of(name)] or ["time"]
    raise DataError(
        f"differential equations need a clock, and the data have no column {CLOCK!r} and no index "
        f"of times. Name the column of times, as in time={likely[0]!r}"
        f"{', or pass time=' + repr('index') if index is not None else ''}."
    )


def as_columns(records: Sequence[object]) -> object:
    """Mappings of single values as the rows of one table. As records, they would have no order."""

    def is_single(value: object) -> bool:
        is_array = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
        return not is_array and length_of(value) is None

    rows = [
        row for row in records if isinstance(row, Mapping) and all(map(is_single, row.values()))
    ]
    if len(rows) < max(len(records), 1):
        return records
    headers = dict.fromkeys(header for row in rows for header in row)
    return {header: [row.get(header) for row in rows] for header in headers} or records


def in_long_form(data: Any) -> Any:
    """A data set of several dimensions as a table with one row for each of its points."""
    return data.to_dataframe() if is_instance(data, "xarray", "Dataset") else data


class Arranger:
    """Cuts tables into records by their labels, and puts each in the order of its clock."""

    def __init__(self, specs: Sequence[Spec], columns: object, time: object, by: object) -> None:
        time = str(time) if isinstance(time, _NAMES) else time
        self._time, self._by = time, by
        self.variables = frozenset().union(*(spec.variable_set for spec in specs))
        headers = headers_of(specs, columns)
        self._measured = tuple(headers.values())
        # A model that reads its clock at several shifts allows for uneven steps itself.
        self._needs_grid = any(
            spec.needs_order
            and not (
                isinstance(time, str) and folded(time) in map(folded, differenced(spec, headers))
            )
            for spec in specs
        )
        self._is_lagged = any(spec.is_lagged for spec in specs)

    def pieces(self, table: Table) -> list[RecordRows]:
        """The records in a table, with their rows as they stand."""
        clock = None if self._time is None else _clock(table, self._time)
        if self._by is None:
            size = len(clock.ticks) if clock else 0
            return [RecordRows(None, table, np.arange(size), size, clock)]
        names = self._by if isinstance(self._by, list | tuple) and self._by else [self._by]
        if clock and all(isinstance(name, str) and _is_single(table, name) for name in names):
            size, label = len(clock.ticks), read_labels([[table.raw(name)] for name in names])[0]
            return [RecordRows(label, table, np.arange(size), size, clock)]
        columns = _columns(table, self._by, "by")
        size = len(as_array(next(iter(columns.values()))))
        if clock and len(clock.ticks) != size:
            raise DataError(f"by= has {size} labels, but time= has {len(clock.ticks)} times.")
        records = rows_by_label(read_labels([*columns.values()]))
        unlabelled = records.pop(None, np.zeros(0, int))
        if (
            len(unlabelled)
            and not (empty := table.empty_rows(self._measured, size)[unlabelled]).all()
        ):
            raise DataError(
                f"Row {unlabelled[empty.argmin()]} has no label in {listed(map(repr, columns))}. "
                "Give it one, or drop the row if it is a total or a note."
            )
        if not records:
            raise DataError("by= finds no records, as the table has no rows with a label.")
        return [RecordRows(label, table, rows, size, clock) for label, rows in records.items()]

    def arranged(
        self, pieces: Sequence[RecordRows], grid: Grid | None = None
    ) -> tuple[list[Selection], tuple[Clock, ...] | None, Grid | None]:
        """The records of one system, their clocks, and the grid that they share."""
        if self._time is None:
            return [Selection(p.source, p.rows, p.size) for p in pieces], None, None
        wholes = [piece.clock for piece in pieces if piece.clock]
        if len({_kind(clock) for clock in wholes}) > 1:
            raise DataError(f"{wholes[0].what} holds dates in some records, but not in all.")
        orders = [
            in_order(c, p.rows, p.source, self._measured)
            for c, p in zip(wholes, pieces, strict=True)
        ]
        clocks = [clock.take(rows) for clock, rows in zip(wholes, orders, strict=True)]
        if self._needs_grid or self._is_lagged:
            for piece, clock, rows in zip(pieces, wholes, orders, strict=True):
                require_distinct(
                    clock, rows, piece.source if self._by is None else None, self._measured
                )
                require_one_cycle(clock, piece.rows)
        if self._needs_grid:
            grid = grid or find_grid(clocks)
            for k, whole in enumerate(wholes):
                orders[k], clocks[k] = on_grid(whole, orders[k], grid)
        records = []
        for piece, clock, rows in zip(pieces, clocks, orders, strict=True):
            # A model may read its clock, which has no gaps.
            is_read = isinstance(self._time, str) and self._time in piece.source
            is_filled = is_read and not clock.is_dated and self._time not in piece.source.units
            filled = {piece.source.header(self._time): clock.ticks} if is_filled else None
            records.append(Selection(piece.source, rows, piece.size, filled))
            records[-1].is_ordered = True
        return records, tuple(clocks), grid if self._needs_grid else None


def _is_single(table: Table, name: str) -> bool:
    """Whether this column is one value for the whole table."""
    return name in table and length_of(table.raw(name)) is None


def _kind(clock: Clock) -> str:
    return clock.ticks.dtype.kind if clock.is_dated else "number"


def _named(given: object) -> Headers:
    """The header or headers in ``time=`` or ``by=``; None if it gives values of its own."""
    if isinstance(given, list | tuple) and given and all(isinstance(n, _NAMES) for n in given):
        return list(map(str, given))
    return str(given) if isinstance(given, _NAMES) else None


def _columns(table: Table, given: object, argument: str) -> dict[str, object]:
    """The columns that an argument names, or else the argument as a column."""
    names = _named(given)
    if isinstance(names, list) and not any(name in table for name in names):
        is_column = len(names) in map(length_of, table.raw_columns().values())
        names = None if is_column else names  # labels or dates as text, and not headers
    if names is None:
        if length_of(given) is None:
            raise ModelError(f"{argument} must be the name of a column, not {given!r}.")
        table.require_aligned(argument, given)
        return {argument: given}
    columns = {}
    for name in [names] if isinstance(names, str) else names:
        if name in table:
            column = columns[name] = table.entries(name)
            index = index_of(column)
            if index is not None and getattr(index, "freq", None) and np.array_equal(index, column):
                columns[name] = index  # which declares its frequency
        elif name == "index" and (index := plain_index(table)) is not None:
            columns[name] = index
        else:
            raise DataError(
                f"{argument}= names {name!r}, but the data have no such column. "
                + suggestion(name, table.names)
            )
    if len(lengths := set(map(length_of, columns.values()))) > 1 or None in lengths:
        raise DataError(f"{argument}={given!r} must name columns with one entry for each row.")
    return columns


def plain_index(table: Table) -> pd.Index | None:
    """The pandas index of one level that ``time="index"`` means, if there is one."""
    indexes = map(index_of, table.raw_columns().values())
    return next((index for index in indexes if index is not None and index.nlevels == 1), None)


def _clock(table: Table, time: object) -> Clock:
    columns = _columns(table, time, "time")
    name, column = next(iter(columns.items()))
    clock = calendar_clock(columns) if len(columns) > 1 else read_clock(name, column)
    if clock is None:
        example = as_array(column).tolist()[:1]
        raise DataError(
            f"Column {name!r} is no clock: most of its entries are neither numbers nor times"
            f"{f', starting with {example[0]!r}' if example else ''}. Convert it to dates, or "
            "write them as in 2024-01-31 12:00."
        )
    require_unambiguous(clock)
    return clock
