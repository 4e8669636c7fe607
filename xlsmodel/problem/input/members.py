"""The tables of ``fit_many``, however they came: one for each fit, with its label."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from xlsmodel.errors import DataError, ModelError, XLSError
from xlsmodel.problem.input.aliases import spelt_out
from xlsmodel.problem.input.arguments import Follower
from xlsmodel.problem.input.clocks import field_of
from xlsmodel.problem.input.foreign import is_instance
from xlsmodel.problem.input.quantities import (
    holds_uncertainties,
    may_hold_quantities,
    read_quantities,
)
from xlsmodel.problem.input.records import Arranger, Reading, RecordRows, in_long_form, own_clock
from xlsmodel.problem.input.selections import Selection
from xlsmodel.problem.input.stacks import MANY, differs
from xlsmodel.problem.input.tables import Table, is_table, read_table
from xlsmodel.problem.input.units import unit_of
from xlsmodel.problem.input.vectors import with_entries
from xlsmodel.problem.options import Options
from xlsmodel.problem.samples import PerRecord, headers_of
from xlsmodel.problem.uncertainties import Relative
from xlsmodel.symbolic.spec import Spec


class Members(NamedTuple):
    """``tables`` is a mapping of 2-D arrays, or a list in which an error stands for a bad table.

    ``readings`` has the `Reading` of each member for which there is more to say than ``reading``.
    """

    tables: Any
    options: Options
    labels: tuple[Hashable, ...] | None
    reading: Reading
    readings: Mapping[int, Reading]


def read_members(spec: Spec, data: Any, options: Options, time: object, by: object) -> Members:
    """Arrays and plain tables pass through untouched, since there may be millions."""
    options = spelt_out(spec, options)
    data = with_entries([spec], data, options.columns)
    labels, holds_tables = None, _holds_tables(data, headers_of([spec], options.columns).values())
    if by is not None and is_table(data) and not holds_tables:
        data = [in_long_form(data)]
    elif by is not None:
        raise ModelError("by= splits one table. Join the tables first, or leave by= out.")
    elif holds_tables:
        labels, data = tuple(data), list(data.values())
    elif isinstance(data, Sequence | Iterator) and not isinstance(data, str | bytes):
        data = list(data)
    elif is_table(data) and not isinstance(data, Mapping | np.ndarray):
        raise DataError(f"fit_many takes {MANY}. To split one table, name its labels with by=.")
    elif is_table(data):
        time = own_clock(read_table(data), time) if spec.dynamics and not _is_given(time) else time
        data = _split_if_needed(spec, read_table(data), time) or data
    if spec.dynamics and isinstance(data, list) and data and not _is_given(time):
        time = own_clock(read_table(data[0]), time)
    reading = Reading(time=False if time is False else None)
    is_plain = time is None and by is None and not may_hold_quantities()
    if not isinstance(data, list) or not data or is_plain:
        if isinstance(data, Mapping | np.ndarray) and may_hold_quantities():
            options, _ = read_quantities([spec], [read_table({})], options, None)
        return Members(data, options, labels, reading, {})

    tables = [_attempt(given, member, time is False) for member, given in enumerate(data)]
    stand_ins = [table if isinstance(table, Table) else read_table({}) for table in tables]
    if may_hold_quantities():
        options, units = read_quantities([spec], stand_ins, options, None)
        reading = Reading(reading.time, units=units)
    time = None if time is False else time
    if time is None and by is None:
        is_unchanged = reading.time is None and not reading.units
        return Members(data if is_unchanged else tables, options, labels, reading, {})
    return _arranged(spec, Members(tables, options, labels, reading, {}), time, by)


def _is_given(time: object) -> bool:
    return time is not None and time is not False


def _arranged(spec: Spec, given: Members, time: object, by: object) -> Members:
    """Each member on a grid of its own, as ``fit`` would put it alone."""
    arranger, options = Arranger([spec], given.options.columns, time, by), given.options
    pieces: list[RecordRows | XLSError] = []
    for table in given.tables:
        try:
            pieces += arranger.pieces(table) if isinstance(table, Table) else [table]
        except XLSError as error:
            if by is not None:
                raise
            pieces.append(error.with_traceback(None))
    tables: list[Selection | XLSError] = []
    readings = {}
    for member, piece in enumerate(pieces):
        if isinstance(piece, XLSError):
            tables.append(piece)
            continue
        try:
            records, clocks, grid = arranger.arranged([piece])
        except XLSError as error:
            tables.append(error.with_traceback(None))
            continue
        tables += records
        name = clocks[0].name if clocks else given.reading.time
        readings[member] = Reading(name, None, None, clocks, grid, given.reading.units)
    labels = given.labels
    if by is not None:
        labels = tuple(piece.label for piece in pieces if isinstance(piece, RecordRows))
    if readings:
        options = _followed(options, spec, tables, labels, by is not None)
    return Members(tables, options, labels, given.reading, readings)


def _followed(
    options: Options,
    spec: Spec,
    tables: Sequence[Selection | XLSError],
    labels: Sequence[Hashable] | None,
    is_cut: bool,
) -> Options:
    """Each sound member's share of the errors, and a stand-in for the others."""
    sound = [member for member, table in enumerate(tables) if isinstance(table, Selection)]
    records = [table for table in tables if isinstance(table, Selection)]
    guesses = options.start.items() if isinstance(options.start, Mapping) else ()
    has_shared_rows = (
        options.covariance is not None
        or options.weights is not None
        or any(str(name) in spec.variable_set and np.ndim(guess) for name, guess in guesses)
    )
    if has_shared_rows and any((np.diff(record.rows) < 0).any() for record in records):
        raise ModelError(
            "covariance, weights and the start of a variable are shared by all fits, so they "
            "cannot follow rows that time= moves. Sort the tables first, or use fit."
        )

    def narrowed(given: Any) -> object:
        if isinstance(given, PerRecord) and is_cut:  # for the one table that was cut
            return given
        if differs(given) and len(given) == len(tables):
            return [np.squeeze(given[member]) for member in sound]
        if isinstance(given, list | tuple) and not (is_cut and len(given) == len(tables)):
            return np.asarray(given)
        return [given[member] for member in sound] if isinstance(given, list | tuple) else given

    def widened(given: object) -> object:
        if not isinstance(given, PerRecord):
            return given
        shares = dict(zip(sound, given, strict=True))
        return PerRecord(shares.get(member, 0.0) for member in range(len(tables)))

    follower = Follower(records, labels and [labels[member] for member in sound])
    followed = follower.by_row(_mapped(narrowed, options._replace(start=None)), frozenset())
    return _mapped(widened, followed)._replace(start=options.start)


def _mapped(function: Callable[[object], object], options: Options) -> Options:
    def each(given: object) -> object:
        if isinstance(given, Mapping):
            return {key: v if isinstance(v, Mapping) else each(v) for key, v in given.items()}
        return Relative(each(given.cv)) if isinstance(given, Relative) else function(given)

    return options.with_errors(lambda given, _: each(given))


def _holds_tables(data: object, headers: Iterable[str]) -> bool:
    """Whether this maps labels to tables, as opposed to headers to columns and other things."""
    if not isinstance(data, Mapping) or not any(map(is_table, data.values())):
        return False
    table = read_table(data)
    return all(is_table(table.raw(header)) for header in headers if header in table)


def _attempt(given: object, member: int, is_ordered: bool) -> Table | XLSError:
    try:
        table = read_table(given, f"Table {member}")
    except XLSError as error:
        return error.with_traceback(None)
    table.is_ordered = is_ordered
    return table


def _split_if_needed(spec: Spec, table: Table, time: object) -> list[dict[str, object]] | None:
    """A table for each row of the 2-D arrays, where they cannot be read as one batch."""
    columns = table.raw_columns()
    rows = {name: column for name, column in columns.items() if differs(column)}
    for name, column in rows.items():
        if is_instance(column, "xarray", "DataArray") and field_of(str(column.dims[0])):
            raise DataError(
                f"fit_many takes a row for each fit, but {name!r} has one for each "
                f"{column.dims[0]!r}. Transpose it, or pass by={column.dims[-1]!r}."
            )
    has_clocks = spec.is_lagged and any(
        field_of(name) or getattr(getattr(column, "dtype", None), "kind", "") == "M"
        for name, column in rows.items()
    )
    has_quantities = may_hold_quantities() and any(
        unit_of(column) or holds_uncertainties(column) for column in columns.values()
    )
    if not (time is not None or has_clocks or has_quantities):
        return None
    counts = {len(column) for column in rows.values()}
    if len(counts) != 1:
        return None  # which the stacks refuse
    return [columns | {name: column[k] for name, column in rows.items()} for k in range(*counts)]
