"""A fit's measurements, and which of them a robust loss discounted, as the user laid them out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from xlsmodel.blocks import Block, Key, error_key
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.samples import headers_of
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.unpack import by_equation, by_variable

# A cost within this factor of its rounding floor says nothing of the noise.
_ROUNDING_MARGIN = 100

# What errors belong to: a variable by its name, or an equation by its number.
Source: TypeAlias = str | int
BySource: TypeAlias = dict[Source, list[np.ndarray]]


def by_source(fit: Estimates, vector: Vector, in_quadrature: bool = False) -> BySource:
    """Variables by name and then equations by number, with a list of records for each."""
    variables = by_variable(fit.task, vector, True, in_quadrature)
    return dict([*variables.items(), *by_equation(fit.task, vector, True, in_quadrature).items()])


def measured(fit: Estimates) -> BySource:
    """variable → its measurements in each record, NaN where one is missing."""
    return by_source(fit, with_gaps(fit.task.problem))


def with_gaps(problem: Problem) -> Vector:
    """The measurements, with NaN in place of the stand-ins for those that are missing."""
    return {n: np.where(problem.gaps.get(n, False), np.nan, v) for n, v in problem.values.items()}


def as_records(values: np.ndarray | list[np.ndarray]) -> list[np.ndarray]:
    """A result as a list of its records, even if there is only one."""
    return values if isinstance(values, list) else [values]


def yardstick(fit: Estimates) -> float:
    """The variance that scales all residuals. NaN if it was estimated from mere rounding errors."""
    local, objective = fit.run.local, fit.task.objective
    is_perfect = local.cost[0] <= _ROUNDING_MARGIN * local.rounding_floor[0]
    is_estimated = objective.plan.has_scale
    return np.nan if is_estimated and is_perfect else float(fit.uncertainty.scale[0])


def standard_deviations(fit: Estimates) -> Vector:
    """The standard deviation of each error, on the scale of the problem's own noise."""
    root = fit.truth.inner.linearisation.root.columns_in(fit.task.problem.noise.blocks)
    return {key: np.sqrt(squares) for key, squares in root.row_squares().items()}


def discounted(fit: Estimates) -> BySource:
    """For each source under a robust loss, the standardised size of the errors that it discounted.

    The others are zero.
    """
    noise, sizes = fit.task.problem.noise, {}
    losses = {p.row: noise.losses[p.column] for p in noise.root.pieces if p.column in noise.losses}
    for key, sigma in standard_deviations(fit).items() if losses else ():
        if key in losses:
            errors = np.abs(np.where(sigma > 0, fit.truth.shifts[key] / sigma, 0.0))
            sizes[key] = errors * losses[key].discounts(errors)
    return by_source(fit, sizes, in_quadrature=True)


def source_key(source: Source) -> str | Block:
    """The key of the errors of a variable, or of an equation."""
    return source if isinstance(source, str) else error_key(source)


def source_name(source: Source, equations: Mapping[str, int]) -> str:
    """``equations`` has the number of each that has a name."""
    names = (f"equation {name}" for name, number in equations.items() if number == source)
    return next(names, str(source_key(source)))


def rows_of(fit: Estimates, source: Source) -> list[np.ndarray]:
    """For each record, the row of the table that each entry of a variable or equation is in."""
    task = fit.task
    problem = task.problem.original
    part, layout = task.pairing.of(source)[0], problem.layout
    if isinstance(part, str):
        return [np.arange(span.stop - span.start) for span in layout.spans(part)]
    newest = max(problem.spec.equations[part].shifts, default=0)
    index = np.asarray(layout.rows[part].times, int) + newest
    return by_source(fit, {error_key(part): index})[source]


def place_name(fit: Estimates, record: int, row: int) -> str:
    """A sample by its time, since ``time=`` moves the rows, and its record by its label."""
    clocks = fit.reading.clocks
    place = f"time {clocks[record].shown(row)}" if clocks else f"row {row}"
    return place + f" of {fit.reading.record_name(record)}" * fit.listed


def titles(fit: Estimates) -> dict[str, str]:
    """variable → the header of its column, or its own name if it has none."""
    spec = fit.task.spec
    return {name: name for name in spec.variables} | headers_of([spec], fit.task.options.columns)


def pooled(arrays: Mapping[Key, np.ndarray | list[np.ndarray]]) -> np.ndarray:
    """All the finite numbers in a mapping of arrays or of lists of them, as real numbers."""
    records = [record for values in arrays.values() for record in as_records(values)]
    parts = [np.ascontiguousarray(record).view(float).ravel() for record in records]
    numbers = np.concatenate([*parts, []])
    return numbers[np.isfinite(numbers)]
