"""The estimates of a fit as a table: rounded for a report, or whole in a frame."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from xlsmodel.results.confidence.intervals import conf_int
from xlsmodel.results.estimates import Estimates, quietly
from xlsmodel.results.frames import import_pandas
from xlsmodel.results.reports.notation import rounded, rounded_alike
from xlsmodel.results.reports.words import levels
from xlsmodel.results.samples import measured
from xlsmodel.symbolic.names import base_of

if TYPE_CHECKING:
    import pandas

Row = tuple[str, ...]

_MOST_VALUES = 30
# A parameter with more entries than the first shows only the second, and the range of the rest.
_MOST_ENTRIES, _SHOWN_ENTRIES = 40, 5


@quietly
def to_frame(fit: Estimates, level: float) -> pandas.DataFrame:
    """A pandas frame with a row for each parameter: estimate, stderr, low and high."""
    pandas = import_pandas()
    intervals = conf_int(fit, level)
    return pandas.DataFrame(
        [(value, fit.stderr[name], *intervals[name]) for name, value in fit.params.items()],
        pandas.Index(list(fit.params), name="parameter"),
        ["estimate", "stderr", "low", "high"],
    )


def estimates(fit: Estimates, level: float, is_whole: bool) -> list[Row]:
    """A header, the parameters and the noise levels; or nothing if there are none."""
    rows = [*_parameters(fit, level, is_whole)]
    for name, value, error in levels(fit):
        rows.append((name, *(_with_error(value, error) if value else ("0", "at zero")), ""))
    header = ("", "estimate", "std. error", f"{100 * level:.10g}% interval")
    columns = 3 + any(row[3] for row in rows)
    return [row[:columns] for row in (header, *rows)] if rows else []


def _parameters(fit: Estimates, level: float, is_whole: bool) -> Iterator[Row]:
    task, intervals = fit.task, conf_int(fit, level)
    for _, entries in groupby(fit.params, base_of):
        names = list(entries)
        count = len(names) if is_whole or len(names) <= _MOST_ENTRIES else _SHOWN_ENTRIES
        for name in names[:count]:
            value, error = fit.params[name], fit.stderr[name]
            if task.pairing.of(name)[0] in task.problem.fixed:
                yield name, rounded(value, 0), "fixed", ""
            elif math.isfinite(error):
                *cells, low, high = rounded_alike([value, error, *intervals[name]], error)
                yield name, *cells, f"{low} to {high}"
            else:
                yield name, *_with_error(value, error), ""
        if names[count:]:
            yield _ranges(fit, names[count:])


def _with_error(value: complex, error: float) -> list[str]:
    has_error = math.isfinite(error)
    return rounded_alike([value, error], error) if has_error else [rounded(value, 0), "none"]


def _ranges(fit: Estimates, names: Sequence[str]) -> Row:
    """The least and the greatest of these estimates, and of their errors."""
    values = np.array([fit.params[name] for name in names])
    errors = np.array([error for name in names if math.isfinite(error := fit.stderr[name])])
    sizes = [errors.min(), errors.max()] if len(errors) else []
    extremes = values[[values.argmin(), values.argmax()]].tolist()
    cells = rounded_alike([*extremes, *sizes], np.median(errors) if sizes else 0)
    estimate, spread = (" to ".join(dict.fromkeys(ends)) for ends in (cells[:2], cells[2:]))
    return f"... {len(names):,} more", estimate, spread or "none", ""


def reconciled(fit: Estimates) -> list[Row]:
    """Where there is nothing else to estimate, a few single values are the result."""
    names, values = fit.task.spec.variables, measured(fit)
    if fit.listed or len(names) > _MOST_VALUES or any(np.size(v) > 1 for v in values.values()):
        return []
    rows: list[Row] = [("", "measured", "estimate", "std. error")]
    for name in names:
        numbers = (fit.presumed[name], fit.presumed_stderr[name], values[name])
        value, error, given = (np.ravel(each)[0].item() for each in numbers)
        *cells, reading = rounded_alike([value, error, given], error)
        rows.append((name, "" if np.isnan(given) else reading, *cells))
    return rows
