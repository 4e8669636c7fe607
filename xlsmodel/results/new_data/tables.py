"""New tables, read as the fit's were, and results put back in the order of their rows."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from xlsmodel.errors import DataError, ModelError, suggestion
from xlsmodel.estimation.groups import with_more_labels
from xlsmodel.problem.input.aliases import by_entry
from xlsmodel.problem.input.grids import following
from xlsmodel.problem.input.records import Records, as_columns, plain_index, read_records
from xlsmodel.problem.input.selections import HOLE, Selection
from xlsmodel.problem.input.tables import Table, read_tables
from xlsmodel.problem.input.vectors import with_entries
from xlsmodel.problem.options import Options
from xlsmodel.problem.samples import PerRecord, is_nested, read_columns
from xlsmodel.results.clusters import SourceTables
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.named import Named, frozen
from xlsmodel.results.new_data import prediction, validation
from xlsmodel.results.new_data.backdrop import Backdrop, Future, NewData
from xlsmodel.results.new_data.noise import headers_for
from xlsmodel.results.new_data.predicted import Prediction, Predictions
from xlsmodel.results.samples import as_records

if TYPE_CHECKING:
    from xlsmodel.arguments import Headers, Time

SomeFit = TypeVar("SomeFit", bound=Estimates)


def predict(
    fit: Estimates,
    data: object,
    target: object,
    horizon: int | None,
    sigma: object,
    time: Time | None,
    by: Headers | None,
) -> Predictions:
    """See ``Fit.predict``."""
    fit, records, given = read_new(fit, data, sigma, time, by)
    found = prediction.predict(fit, given, target, horizon, records.options.sigma)
    return in_order_of_rows(fit, data, records, found)


def in_order_of_rows(
    fit: Estimates, data: object, records: Records, found: Named[Prediction]
) -> Predictions:
    """Predictions for the records that were read from these data."""
    headers = headers_for(fit, records.tables[0])
    spec = fit.task.spec
    if not spec.dynamics or all(h in records.tables[0] for h in spec.groups.columns):
        spec = with_more_labels(spec, records.tables, headers)
    else:  # the labels are those of the fit's own records
        spec = replace(spec, groups=replace(spec.groups, labels={}))
    columns = read_columns(spec, records.tables, headers, spec.variables)
    for name in spec.sensors - columns.keys() if spec.dynamics else ():
        columns[name] = [
            np.full(len(clock.ticks), np.nan) for clock in records.reading.clocks or ()
        ]
    copies = {name: [*map(np.copy, arrays)] for name, arrays in columns.items()}
    found = staged(fit, found, NewData(spec, copies, records.reading, SourceTables(records.tables)))
    if not isinstance(records.tables[0], Selection):
        return found
    selections = [table for table in records.tables if isinstance(table, Selection)]
    data = with_entries([fit.task.spec], data, fit.task.options.columns)
    is_list = isinstance(data, list | tuple) and as_columns(data) is data

    def restored(values: np.ndarray | list[np.ndarray]) -> np.ndarray | list[np.ndarray]:
        return _in_rows(selections, as_records(values), is_list)

    clocks = records.reading.clocks
    times = clocks and restored([clock.ticks for clock in clocks])
    return Predictions(
        {
            name: replace(
                each,
                value=restored(each.value),
                spread=restored(each.spread),
                observation_spread=restored(each.observation_spread),
                times=times,
            )
            for name, each in found.items()
        }
    )


def score(
    fit: Estimates, data: object, sigma: object, time: Time | None, by: Headers | None
) -> validation.Validation:
    """See ``Fit.score``."""
    fit, records, given = read_new(fit, data, sigma, time, by)
    return validation.score(fit, given, records.options.sigma)


def forecast(fit: Estimates, steps: int, inputs: object, record: Hashable) -> Predictions:
    """See ``Fit.forecast``."""
    reading, number = fit.reading, record_number(fit, record)
    future = None
    if inputs is not None:
        _, future, inputs = read_new(fit, inputs, None, None, None)
        if future.reading.labels is not None and reading.labels is not None:
            label = reading.labels[number]
            if label not in future.reading.labels:
                raise DataError(f"The inputs have no rows for {label!r}, which is to be continued.")
            inputs = future.tables[future.reading.labels.index(label)]
    found = prediction.forecast(fit, steps, inputs, number)
    if reading.clocks is None or reading.grid is None:
        return staged(fit, found, Future(number, None))
    clock = reading.clocks[number]
    times = frozen(following(reading.grid, clock, steps))
    if future and future.reading.clocks:
        first = future.reading.clocks[future.tables.index(inputs)]
        ends = replace(
            clock, ticks=np.r_[clock.wall[-1:], first.wall[:1]], offsets=None, frequency=None
        )
        if clock.frequency is None and np.rint(reading.grid.counts(ends)) != 1:
            raise DataError(
                f"The inputs start at {first.shown(0)}, but the forecast starts one step after "
                f"{clock.shown(-1)}. Give the inputs of the {steps} samples from there."
            )
    return staged(fit, found, Future(number, times), times)


def staged(
    fit: Estimates,
    found: Named[Prediction],
    setting: NewData | Future,
    times: np.ndarray | None = None,
) -> Predictions:
    """The same predictions, with their names and what their picture needs."""
    numbers = {name: (p.value, p.spread, p.observation_spread) for name, p in found.items()}
    backdrop = Backdrop(fit, setting, numbers)
    return Predictions(
        {name: replace(p, times=times, name=name, backdrop=backdrop) for name, p in found.items()}
    )


def read_new(
    fit: SomeFit, data: object, sigma: object, time: Time | None, by: Headers | None
) -> tuple[SomeFit, Records, Table | list[Table]]:
    """The fit as it applies to these records, the records, and their tables as a fit takes them."""
    spec, reading = fit.task.spec, fit.reading
    data = with_entries([spec], data, fit.task.options.columns)
    first = read_tables(data)[0][0]
    # Where each row stands by itself, a new table needs neither clock nor labels.
    if spec.runs_in_time or not spec.is_static:
        if time is None and (reading.time is False or has_columns(first, reading.time)):
            time = reading.time
        if by is None and has_columns(first, reading.by):
            by = reading.by
    options = Options(by_entry(spec, sigma), columns=headers_for(fit, first))
    records = read_records([spec], data, options, time, by, reading)
    if reading.clocks and reading.grid and records.reading.clocks:
        old, new = reading.clocks[0], records.reading.clocks[0]
        if old.is_dated != new.is_dated:
            raise DataError(
                f"{new.what} must hold {'times' if old.is_dated else 'numbers'}, as in the fit."
            )
    given = list(records.tables) if records.listed else records.tables[0]
    return _relabelled(fit, records.reading.labels), records, given


def has_columns(table: Table, names: str | Sequence[str] | None) -> bool:
    if names == "index" and "index" not in table:
        index = plain_index(table)  # which, if it merely counts the rows, is no clock
        return index is not None and type(index).__name__ != "RangeIndex"
    if not names:
        return False
    return all(name in table for name in ([names] if isinstance(names, str) else names))


def _relabelled(fit: SomeFit, labels: Sequence[Hashable] | None) -> SomeFit:
    """The fit with the initial samples of these records, if it had some for each of its own."""
    options, fitted = fit.task.options, fit.reading.labels
    if (
        labels is None
        or fitted is None
        or labels == fitted
        or not isinstance(options.initial, Mapping)
    ):
        return fit
    initial = dict(options.initial)
    for name, given in options.initial.items():
        if is_nested(given):
            if unknown := [label for label in labels if label not in fitted]:
                raise DataError(f"The fit has no initial[{name!r}] for the record {unknown[0]!r}.")
            initial[name] = PerRecord(given[fitted.index(label)] for label in labels)
    return replace(fit, task=replace(fit.task, options=options._replace(initial=initial)))


def record_number(fit: Estimates, record: Hashable) -> int:
    labels, count = fit.reading.labels, fit.task.problem.original.layout.records
    if record is None:
        return count - 1
    if labels is not None:
        if record not in labels:
            raise ModelError(f"there is no record {record!r}. {suggestion(record, labels)}")
        return labels.index(record)
    if not isinstance(record, Integral) or not -count <= int(record) < count:
        raise ModelError(f"record must be a number from 0 to {count - 1}, not {record!r}.")
    return int(record) % count


def _in_rows(
    records: Sequence[Selection], values: list[np.ndarray], is_list: bool
) -> np.ndarray | list[np.ndarray]:
    """An array for each source table, with an entry for each of its rows."""
    if any(np.shape(each) != r.rows.shape for each, r in zip(values, records, strict=True)):
        return values if len(values) > 1 or is_list else values[0]  # a scalar of each record
    wholes: dict[int, np.ndarray] = {}
    for record, each in zip(records, values, strict=True):
        if id(record.source) not in wholes:
            kind = each.dtype if each.dtype.kind in "mMc" else float
            wholes[id(record.source)] = np.full(record.size, np.nan).astype(kind)
        wholes[id(record.source)][record.present] = each[record.rows != HOLE]
    found = list(map(frozen, wholes.values()))
    return found if is_list else found[0]
