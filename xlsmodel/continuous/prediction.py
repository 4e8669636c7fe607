"""``predict`` in continuous time: which record is meant, and at which times."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xlsmodel.continuous.estimates import ContinuousEstimates
from xlsmodel.continuous.experiments import continued, new_schedule, observed
from xlsmodel.continuous.schedule import in_numbers
from xlsmodel.continuous.states import Moments, along_records
from xlsmodel.errors import DataError, ModelError
from xlsmodel.problem.input.clocks import Clock
from xlsmodel.problem.input.groups import group_headers
from xlsmodel.problem.input.records import Records
from xlsmodel.problem.samples import given_headers, read_columns, require_names
from xlsmodel.problem.uncertainties import Poisson, Relative
from xlsmodel.results.derived import degrees
from xlsmodel.results.named import Named
from xlsmodel.results.new_data.noise import NewSigmas, headers_for, new_sigmas, require_known
from xlsmodel.results.new_data.predicted import Prediction, Predictions
from xlsmodel.results.new_data.tables import (
    in_order_of_rows,
    read_new,
)
from xlsmodel.results.samples import Source

if TYPE_CHECKING:
    from xlsmodel.arguments import Headers, Time


def predict(
    fit: ContinuousEstimates,
    data: object,
    target: object,
    horizon: int | None,
    sigma: object,
    time: Time | None,
    by: Headers | None,
) -> Predictions:
    """See ``Fit.predict``."""
    fit, records, _ = read_new(fit, data, sigma, time, by)
    sigmas = new_sigmas(fit, records.tables, records.options.sigma)
    return in_order_of_rows(fit, data, records, by_record(fit, records, target, horizon, sigmas))


def by_record(
    fit: ContinuousEstimates,
    records: Records,
    target: object,
    horizon: int | None,
    sigmas: NewSigmas,
) -> Named[Prediction]:
    """In the order of time."""
    if horizon not in (1, None):
        raise ModelError(
            "in continuous time, horizon is 1 for the next reading, or None to run free."
        )
    spec, tables, names = fit.task.spec, records.tables, targets(fit, target)
    headers = headers_for(fit, tables[0])
    columns = read_columns(spec.groups.declared or spec, tables, headers, spec.variables)
    read = {name for name, arrays in columns.items() if not all(np.isnan(a).all() for a in arrays)}
    own = _own_records(fit, records)
    times = times_in_fit(fit, records.reading.clocks, own)
    labels = {*group_headers(", ".join(spec.groups.columns), given_headers([spec], headers))}
    names_of_by = fit.reading.by if isinstance(fit.reading.by, list) else [fit.reading.by]
    is_relabelled = any(header in tables[0] for header in labels.difference(names_of_by))
    if own is not None and not (read or is_relabelled):
        found = along_records(fit, own.repeat([*map(len, times)]), np.concatenate(times))
    else:
        require_known(spec, sigmas, [*read, *spec.written])
        schedule = new_schedule(fit, tables, times, sigmas)
        found = (
            observed(fit, schedule, horizon)
            if read & spec.sensors
            else continued(fit, schedule, own)
        )
    return as_predictions(fit, found, names, sigmas, [*map(len, times)], records.listed)


def targets(fit: ContinuousEstimates, target: object) -> Sequence[str]:
    names = [
        name for name in fit.task.spec.visible if name in fit.embedding.schedule.system.unknowns
    ]
    return require_names(target, names, "target", "state or output") or names


def _own_records(fit: ContinuousEstimates, records: Records) -> np.ndarray | None:
    """For each new record, that of the fit which has its label or its place, if there is one."""
    old, new, count = fit.reading.labels, records.reading.labels, len(records.tables)
    if old and new:
        return np.array([*map(old.index, new)]) if {*new} <= {*old} else None
    own = fit.task.problem.layout.records
    return np.zeros(count, int) if own == 1 else np.arange(count) if count == own else None


def times_in_fit(
    fit: ContinuousEstimates, clocks: Sequence[Clock] | None, own: np.ndarray | None
) -> list[np.ndarray]:
    """Dates count from the start of the fit's own record."""
    assert clocks
    assert fit.reading.clocks
    if clocks[0].is_dated != (old := fit.reading.clocks[0]).is_dated:
        raise DataError(
            f"{clocks[0].what} must hold {'times' if old.is_dated else 'numbers'}, as in the fit."
        )
    return in_numbers(clocks, () if own is None else [fit.reading.clocks[k] for k in own])


def as_predictions(
    fit: ContinuousEstimates,
    found: Moments,
    names: Sequence[str],
    sigmas: NewSigmas,
    lengths: Sequence[int],
    is_list: bool,
) -> Named[Prediction]:
    """Of the rows of records that have these ``lengths``."""
    system, edges = fit.embedding.schedule.system, np.cumsum(lengths)[:-1]

    def size(source: Source) -> np.ndarray:
        given: Any = sigmas.get(source, 0.0)
        given = given.cv if isinstance(given, Relative) else np.nan if given is None else given
        return np.hstack([*map(np.resize, given, lengths)]) if type(given) is list else np.r_[given]

    def shaped(values: np.ndarray) -> np.ndarray | list[np.ndarray]:
        return np.split(values, edges) if is_list else values

    # A new row has errors of its own: its noise terms, and those of the algebraic equations.
    own: dict[int, Source] = {k: n for k, n in enumerate(system.inputs) if n in system.spec.noise}
    for name in system.unknowns[len(system.states) :]:
        own[len(system.inputs) + system.unknowns.index(name)] = system.numbers[name]
    predictions = {}
    for name in names:
        k, is_count = system.unknowns.index(name), isinstance(sigmas.get(name), Poisson)
        value, true = found.values[:, k], found.variances[:, k]
        read = np.maximum(value, 0.0) if is_count else size(name) ** 2
        read = read * value**2 if isinstance(sigmas.get(name), Relative) else read
        read = read + true + sum((found.gains[:, k, j] * size(s)) ** 2 for j, s in own.items())
        value_and_spread = shaped(value), shaped(true**0.5)
        predictions[name] = Prediction(
            *value_and_spread, degrees(fit), shaped(read**0.5), is_count=is_count
        )
    return Named(predictions)
