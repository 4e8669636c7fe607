"""``forecast`` in continuous time: a record of the fit, continued to later times."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from xlsmodel.continuous.estimates import ContinuousEstimates
from xlsmodel.continuous.experiments import continued, new_schedule
from xlsmodel.continuous.prediction import as_predictions, targets, times_in_fit
from xlsmodel.continuous.schedule import in_numbers
from xlsmodel.continuous.states import Moments, along_records
from xlsmodel.errors import DataError
from xlsmodel.problem.input.clocks import Clock, read_clock
from xlsmodel.problem.input.groups import group_headers
from xlsmodel.problem.input.tables import Table, read_table
from xlsmodel.problem.input.vectors import with_entries
from xlsmodel.problem.samples import given_headers, read_columns
from xlsmodel.results.named import frozen
from xlsmodel.results.new_data.backdrop import Future
from xlsmodel.results.new_data.noise import headers_for, new_sigmas
from xlsmodel.results.new_data.predicted import Predictions
from xlsmodel.results.new_data.tables import (
    has_columns,
    read_new,
    record_number,
    staged,
)
from xlsmodel.results.samples import titles
from xlsmodel.simulation.draws import require_count
from xlsmodel.symbolic.spec import CLOCK, label_variable


def forecast(fit: ContinuousEstimates, steps: Any, inputs: object, label: Hashable) -> Predictions:
    """See ``Fit.forecast``."""
    assert fit.reading.clocks
    record, spec = record_number(fit, label), fit.task.spec
    clock, own = fit.reading.clocks[record], np.array([record])
    table, given = _read_inputs(fit, inputs, record)
    future = _future(clock, steps, given)
    (times,), (past,) = times_in_fit(fit, [future], own), in_numbers([clock])
    if not (np.diff(np.r_[past[-1], times]) >= 0).all():
        raise DataError(f"a forecast needs rising times from {clock.shown(-1)} on. Use predict.")
    sigmas, unlabelled = new_sigmas(fit, [read_table({})], None, spec.inputs), spec.groups.declared
    columns = read_columns(unlabelled or spec, [table], headers_for(fit, table), spec.variables)
    if added := {name: columns[name][0] for name in spec.inputs & columns.keys()}:
        whole = read_table(_after_last_row(fit, record, added, len(times)))
        schedule = new_schedule(fit, [whole], [np.r_[past[-1], times]], sigmas)
        found = continued(fit, replace(schedule, origin=None), own, is_resumed=True)
        found = Moments(*(part[1:] for part in found))
    else:
        found = along_records(fit, own.repeat(len(times)), times)
    predictions = as_predictions(fit, found, targets(fit, None), sigmas, [len(times)], False)
    return staged(fit, predictions, Future(record, ticks := frozen(future.ticks)), ticks)


def _read_inputs(
    fit: ContinuousEstimates, inputs: object, record: int
) -> tuple[Table, Clock | None]:
    """Those for one record, and their clock if they have one."""
    inputs = with_entries(
        [fit.task.spec], {} if inputs is None else inputs, fit.task.options.columns
    )
    table = read_table(inputs, "The inputs")
    if not (has_columns(table, fit.reading.time or None) or CLOCK in table):
        return table, None
    (tables, _, _, reading), place = read_new(fit, inputs, None, None, None)[1], 0
    if reading.labels and fit.reading.labels:
        if (label := fit.reading.labels[record]) not in reading.labels:
            raise DataError(f"The inputs have no rows for {label!r}, which is to be continued.")
        place = reading.labels.index(label)
    assert reading.clocks
    return tables[place], reading.clocks[place]


def _future(clock: Clock, steps: Any, given: Clock | None) -> Clock:
    """The times of the inputs, or those that are listed, or so many of the record's usual step."""
    if np.ndim(steps):
        found = read_clock(CLOCK, steps)
        if not (found and found.known.all() and len(found.ticks)):
            raise DataError("steps must be a number of steps, or a list of times.")
        if given and not np.array_equal(given.ticks, found.ticks):
            raise DataError("the inputs must be at the times that are listed.")
        return found
    require_count("steps", steps)
    if given and len(given.ticks) != steps:
        raise DataError(f"the inputs have {len(given.ticks)} rows, but need {steps}.")
    usual = np.sort(np.diff(np.unique(clock.ticks)))
    if not (given or len(usual)):
        raise DataError(
            "the record has a single time, and so no step. List the times of the forecast."
        )
    if given:
        return given
    ticks = clock.ticks[-1] + usual[len(usual) // 2] * (1 + np.arange(steps))
    return Clock(clock.name, ticks, ticks)


def _after_last_row(
    fit: ContinuousEstimates, record: int, future: dict[str, np.ndarray], steps: int
) -> dict[str, object]:
    """A table that begins with the record's last inputs and labels. Constants may be left out."""
    schedule, spec, headers = fit.embedding.schedule, fit.task.spec, titles(fit)
    rows, table = schedule.records == record, dict[str, object]()
    for name in spec.inputs:
        past = schedule.problem.values[name][0, rows & schedule.is_read(name)]
        if name not in future and np.ptp(past):
            raise DataError(f"this forecast needs the future values of {name} too.")
        if (added := future.get(name, past[-1])).shape not in ((), (steps,)):
            raise DataError(f"the input {name} has {added.size} values, but needs {steps}.")
        table[headers[name]] = np.r_[past[-1], np.broadcast_to(added, steps)]
    for grouping, labels in spec.groups.labels.items():
        label: Hashable = [*labels.values()][
            int(schedule.problem.values[label_variable(grouping)][0, rows][-1])
        ]
        named = group_headers(grouping, given_headers([spec], fit.task.options.columns))
        table |= zip(named, label if isinstance(label, tuple) else [label], strict=True)
    return table
