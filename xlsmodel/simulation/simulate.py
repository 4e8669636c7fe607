"""Records drawn from a model, one at a time or as a batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.input.aliases import spelt_out
from xlsmodel.problem.input.groups import group_headers, row_labels
from xlsmodel.problem.input.tables import Table
from xlsmodel.problem.input.vectors import with_vectors
from xlsmodel.problem.options import Options
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.samples import given_headers
from xlsmodel.problem.uncertainties import describe
from xlsmodel.simulation.draws import (
    as_measured,
    draw_counts,
    draw_errors,
    generator,
    require_count,
)
from xlsmodel.simulation.experiment import plan_experiment
from xlsmodel.simulation.limits import limited, mask_column
from xlsmodel.symbolic.complex_pairs import Pairing
from xlsmodel.symbolic.spec import Spec

if TYPE_CHECKING:
    from xlsmodel.arguments import Seed


@dataclass(frozen=True, eq=False)
class Simulation:
    """A simulated record, or a list of them.

    Attributes
    ----------
    data
        variable → measurements, with any columns that the errors name: a table for ``fit``.
    truth
        variable → true values, latent variables included.
    """

    # A dict or a list of them, as the caller chose; a union would make every user narrow it.
    data: Any
    truth: Any


@np.errstate(all="ignore")
def simulate(
    spec: Spec,
    params: object,
    n_or_inputs: object,
    options: Options,
    truth: object,
    rng: Seed | None,
    runs: int | None = None,
) -> Simulation:
    """One draw, as of ``Model.simulate``; or so many, in arrays with one row for each."""
    if runs is not None:
        require_count("runs", runs)
    rng, count = generator(rng), runs or 1
    experiment = plan_experiment(spec, params, n_or_inputs, options, truth, count)
    problem, pairing, tables, is_list, *_ = experiment
    errors, shifts = draw_errors(problem, replace(problem.noise, magnitudes={}), rng, count)
    true = experiment.true_values(errors, rng, count)
    data, values = recorded(spec, problem, pairing, tables, options, true, shifts, rng, runs)
    return Simulation(data, values) if is_list else Simulation(data[0], values[0])


def recorded(
    spec: Spec,
    problem: Problem,
    pairing: Pairing,
    tables: Sequence[Table],
    options: Options,
    true: Vector,
    shifts: Vector,
    rng: np.random.Generator,
    runs: int | None,
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """For each record, its table of readings and that of its true values. No ``runs`` is one."""
    members, runs = (slice(None), runs) if runs else (0, 1)
    errors = describe(spec, spelt_out(spec, options))
    headers = [
        h for h in (*errors.sigma.values(), *errors.correlation.values()) if isinstance(h, str)
    ]
    measured = as_measured(true, shifts, problem.noise, pairing) | draw_counts(
        problem, true, rng, runs
    )
    names = [name for name in spec.variables if name in spec.measured]
    measured, masks = limited(measured, spelt_out(spec, options), problem.layout, tables)
    data = _tables(problem, pairing, measured, names, runs, members)
    for side, marks in masks.items():
        found = _tables(problem, pairing, marks, [*map(str, marks)], runs, members)
        for record, columns in zip(data, found, strict=True):
            record |= {mask_column(name, side): mask for name, mask in columns.items()}
    for record, table in zip(data, tables, strict=True):
        for header in headers:
            record.setdefault(header, np.tile(table.column(header), (runs, 1) if members else ()))
        for name in spec.groups.columns:
            (header,) = group_headers(name, given_headers([spec], spelt_out(spec, options).columns))
            record.setdefault(header, np.array(row_labels(table, header)))
    values = _tables(problem, pairing, true, spec.visible, runs, members)
    return [with_vectors(spec, each) for each in data], [
        with_vectors(spec, each) for each in values
    ]


def _tables(
    problem: Problem,
    pairing: Pairing,
    vector: Vector,
    names: Sequence[str],
    runs: int,
    members: int | slice,
) -> list[dict[str, np.ndarray]]:
    """For each record, some variables of these members."""
    layout = problem.layout
    tables: list[dict[str, np.ndarray]] = [{} for _ in range(layout.records)]
    for name, joined in pairing.join(vector, names).items():
        part, rows = pairing.of(name)[0], np.broadcast_to(joined, (runs, joined.shape[1]))
        spans = layout.spans(part) * (layout.records if part in layout.spec.by_label else 1)
        for table, span in zip(tables, spans, strict=True):
            where = span if layout.lengths[part] or members else span.start
            table[name] = rows[members, where].copy()
    return tables
