"""From tables and options to a validated Problem."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xlsmodel.blocks import error_key
from xlsmodel.errors import DataError, ModelError, suggestion
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.gaps import filled, unrecoverable
from xlsmodel.problem.input.tables import Table, as_numbers
from xlsmodel.problem.layout import Layout
from xlsmodel.problem.options import Options
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.sample_noise import build_noise
from xlsmodel.problem.samples import (
    Columns,
    arrange,
    items_of,
    per_record,
    place,
    read_initial,
)
from xlsmodel.problem.uncertainties import ESTIMATE, Uncertainties, describe
from xlsmodel.symbolic.complex_pairs import Pairing, pair_up
from xlsmodel.symbolic.names import name_of, names_of, split_name
from xlsmodel.symbolic.spec import Spec


class Built(NamedTuple):
    """The problem in real numbers, the way back to complex ones, and the parameters' starts."""

    problem: Problem
    pairing: Pairing
    start: dict[str, float]


def build_problem(
    spec: Spec,
    columns: Columns,
    tables: Sequence[Table],
    options: Options,
    needs_errors: bool = True,
) -> Built:
    """``tables`` hold the columns that errors name. If no errors are given, equations get some."""
    fixed = parameter_values(spec, options.fixed, "fixed")
    given = items_of(options.start, "start", '{"a": 1.0}')
    guesses = {name_of(key): value for key, value in given if _is_variable(spec, key)}
    start = parameter_values(spec, {k: v for k, v in given if not _is_variable(spec, k)}, "start")
    pairing = _pairing(spec, columns, options.real, fixed | start)

    layout, values = arrange(
        pairing.spec,
        pairing.split(columns),
        pairing.split(read_initial(spec, options.initial)),
        tables[0].batched,
    )
    for name, own in values.items():
        if own.dtype == complex:
            raise DataError(f"{name} is real in these data, but initial gives it a complex value.")
    for number, rows in enumerate(layout.rows):
        if rows.size == 0 or (rows.record is not None and rows.record.max() < 0):
            text = pairing.spec.equations[number].text
            raise DataError(f"there are too few rows: {text} holds at none of the samples.")
    placed = {
        name: place(layout, name, each, f"start[{name!r}]")
        for name, each in pairing.split(_per_record(guesses, layout)).items()
    }
    gaps = _fill_gaps(values, placed, pairing)

    errors = _errors(spec, options, pairing)
    noise = build_noise(errors, layout, tables, gaps)
    in_use = noise.noisy & layout.errors.keys() if options.criterion == "ls" else noise.noisy
    if needs_errors and not in_use and options.equation_sigma is None and options.weights is None:
        errors = _errors(
            spec,
            options._replace(
                equation_sigma=ESTIMATE, sigma=None, covariance=None, correlation=None
            ),
            pairing,
        )
        noise = build_noise(errors, layout, tables, gaps)
    if noise.magnitudes:
        noise = replace(noise, magnitudes=magnitudes(values, noise.magnitudes, pairing))
    arrays = (*values.values(), *(p.values for p in noise.root.pieces if np.ndim(p.values)))
    members = {len(array) for array in arrays} - {1}
    if len(members) > 1:
        raise DataError(f"the arrays hold different numbers of fits: {sorted(members)}.")
    problem = Problem(
        layout,
        values,
        gaps,
        noise.with_gaps(
            {name: mask for name, mask in gaps.items() if name not in pairing.spec.known}
        ),
        _joins(layout),
        _times(layout) if spec.counts_samples else {},
        pairing.split(fixed),
        placed,
        max(members, default=1),
    )
    if gaps and (lost := unrecoverable(problem)):
        problem = problem.without_rows_of(lost)
    if gaps and not problem.kernel.linear_in_data:  # at zero, a product or a logarithm is stuck
        for name in gaps.keys() - placed.keys():
            values[name] = np.where(gaps[name].all(-1, keepdims=True), 1.0, values[name])
    if names := problem.kernel.one_sided & problem.noise.noisy:
        votes = {name: np.sign(values[name]).sum(-1, keepdims=True) for name in names}
        problem = replace(problem, sides={name: np.copysign(1, own) for name, own in votes.items()})
    return Built(problem, pairing, pairing.split(start))


def magnitudes(values: Vector, names: Collection[str], pairing: Pairing) -> Vector:
    """The size of each entry, to which a relative error is proportional."""
    partner = {
        a: b for pair in pairing.parts.values() if len(pair) == 2 for a, b in (pair, pair[::-1])
    }
    sizes = {
        n: np.hypot(values[n], values[partner[n]]) if n in partner else np.abs(values[n])
        for n in names
    }
    # An entry that happens to be zero must not become exact for ever.
    return {
        name: np.maximum(size, 1e-8 * size.mean(-1, keepdims=True)) for name, size in sizes.items()
    }


def parameter_names(spec: Spec, keys: Any, argument: str) -> tuple[str, ...]:
    """Parameters by name. The bare name of an indexed one stands for all its entries."""
    found: list[str] = []
    for name in names_of(keys):
        entries = [p for p in spec.parameters if name == p or name == split_name(p)[0]]
        if not entries:
            raise ModelError(
                f"{argument} names {name!r}, which is not a parameter of the model. "
                + suggestion(name, spec.parameters)
            )
        found += entries
    return tuple(dict.fromkeys(found))


def parameter_values(spec: Spec, mapping: Any, argument: str) -> dict[str, Any]:
    """parameter → number. Several parameters under one key take one number, or one each."""
    values: dict[str, Any] = {}
    for key, given in items_of(mapping, argument, '{"a": 1.0}'):
        names = parameter_names(spec, key, argument)
        numbers = as_numbers(given, f"{argument}[{key!r}]").ravel()
        if len(numbers) not in (1, len(names)) or np.isnan(numbers).any():
            wanted = "one number" + f", or {len(names)}" * (len(names) > 1)
            raise DataError(f"{argument}[{key!r}] must be {wanted}, and not missing.")
        values.update(zip(names, np.broadcast_to(numbers, len(names)).tolist(), strict=True))
    return values


def _is_variable(spec: Spec, key: Any) -> bool:
    return not isinstance(key, tuple) and name_of(key) in spec.variable_set


def _pairing(spec: Spec, columns: Columns, real: Any, values: Mapping[str, Any]) -> Pairing:
    """Complex columns make the latent variables complex, and the parameters but for ``real``."""
    names = {name for name, arrays in columns.items() if any(a.dtype == complex for a in arrays)}
    kept = names_of(real) if real is not None else ()
    kept = (
        *spec.latent.intersection(kept),
        *parameter_names(spec, [n for n in kept if n not in spec.latent], "real"),
    )
    if names:
        names |= {*spec.parameters, *spec.latent} - {*kept}
    for name, value in values.items():
        if isinstance(value, complex) and value.imag and name not in names:
            raise DataError(f"{name} is real in this fit, but is given the value {value}.")
    return pair_up(spec, frozenset(names)) if names or spec.is_complex else Pairing(spec, {})


def _per_record(arrays: Mapping[str, Any], layout: Layout) -> Columns:
    return {
        name: [as_numbers(each, f"start[{name!r}]") for each in per_record(given, layout.records)]
        for name, given in arrays.items()
    }


def _fill_gaps(values: Vector, guesses: Vector, pairing: Pairing) -> Vector:
    """Replace the values by our own copies with no NaN in them, and return where NaN was."""
    gaps = {name: np.isnan(own) for name, own in values.items()}
    for pair in pairing.parts.values():
        if pair[0] in gaps:
            gaps[pair[0]] = gaps[pair[1]] = gaps[pair[0]] | gaps[pair[1]]
    gaps = {name: mask for name, mask in gaps.items() if mask.any()}
    for name, own in values.items():
        if name not in gaps:
            values[name] = own.copy()
            continue
        values[name] = filled(own, gaps[name])
        if name in guesses:
            values[name] = np.where(
                gaps[name] & ~np.isnan(guesses[name]), guesses[name], values[name]
            )
    for name, guess in guesses.items():
        guesses[name] = np.where(np.isnan(guess), values[name], guess)
    return gaps


def _errors(spec: Spec, options: Options, pairing: Pairing) -> Uncertainties:
    errors = describe(spec, options)
    if not pairing.parts:
        return errors
    equations = {
        error_key(n): tuple(map(error_key, own))
        for n, own in pairing.parts.items()
        if type(n) is int
    }
    return errors.split({**pairing.parts, **equations})


def _joins(layout: Layout) -> Vector:
    """The rows that span two records."""
    joins = {n: rows.record < 0 for n, rows in enumerate(layout.rows) if rows.record is not None}
    return {number: mask[None] for number, mask in joins.items() if mask.any()}


def _times(layout: Layout) -> Vector:
    indices = (rows.times for rows in layout.rows)
    return {
        number: (np.arange(i.start, i.stop, dtype=float) if isinstance(i, range) else 1.0 * i)[None]
        for number, i in enumerate(indices)
    }
