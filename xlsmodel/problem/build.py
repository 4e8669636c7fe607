"""From tables and options to a validated Problem."""

from __future__ import annotations

import cmath
import math
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain, cycle
from typing import NamedTuple

import numpy as np

from xlsmodel.blocks import Key, error_key
from xlsmodel.errors import DataError, ModelError, suggestion
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.costs import Cost
from xlsmodel.problem.counts import require_counts, with_readings_as_means
from xlsmodel.problem.gaps import filled, unrecoverable
from xlsmodel.problem.input.groups import label_text
from xlsmodel.problem.input.numbers import as_numbers
from xlsmodel.problem.input.tables import Table, read_table
from xlsmodel.problem.layout import Layout
from xlsmodel.problem.limits import read_limits
from xlsmodel.problem.noise import Noise
from xlsmodel.problem.options import Options
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.sample_noise import build_noise
from xlsmodel.problem.samples import (
    Columns,
    arrange,
    is_stationary,
    items_of,
    per_record,
    place,
    read_initial,
)
from xlsmodel.problem.stationary import as_stationary, require_recursion
from xlsmodel.problem.uncertainties import ESTIMATE, Uncertainties, describe, with_default_levels
from xlsmodel.problem.white import reaching_back, with_earlier_noise
from xlsmodel.symbolic.complex_pairs import Pairing, pair_up
from xlsmodel.symbolic.names import name_of, names_of
from xlsmodel.symbolic.spec import Spec

_EXAMPLE = '{"a": 1.0}'
# As a share of the mean size: an entry that happens to be zero must not become exact for ever.
_SMALLEST_MAGNITUDE = 1e-8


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
    if options.hold is not None and not spec.dynamics:
        raise ModelError(
            "hold= is for the inputs of differential equations, and this model has none."
        )
    fixed = parameter_values(spec, options.fixed, "fixed")
    start, guesses = _starts(spec, options.start)
    held = {}
    if spec.groups.inner:
        held, guesses = _own_entries(spec, fixed), guesses | _own_entries(spec, start)
    pairs = {name for name, arrays in columns.items() for a in arrays if a.dtype.kind == "c"}
    pairing = pairing_for(spec, pairs, options.real, fixed | start)
    if has_law := is_stationary(options.initial):
        require_recursion(spec)
    initial = read_initial(spec, 0.0 if has_law else options.initial)
    white = _white(spec, options, initial) if spec.latent else {}
    initial |= white
    if pairing.parts:
        columns, initial = pairing.split(columns), pairing.split(initial)
        fixed, start = pairing.split(fixed), pairing.split(start)

    layout, values = arrange(pairing.spec, columns, initial, tables[0].batched)
    if held:
        values |= {name: entries[None] for name, entries in pairing.split(held).items()}
    if tables[0].origins:
        layout = layout.with_origins([origin for table in tables for origin in table.origins])
    for name in values if initial else ():
        if values[name].dtype.kind == "c":
            raise DataError(f"{name} is real in these data, but initial gives it a complex value.")
    if equation := layout.idle_equation:
        raise DataError(f"there are too few rows: {equation.text} holds at none of the samples.")
    placed = _placed(guesses, layout, pairing) if guesses else {}
    gaps = _fill_gaps(values, placed, pairing)

    noise = _noise(spec, options, pairing, layout, tables, gaps, needs_errors)
    if white:
        noise = with_earlier_noise(noise, layout, pairing.split(white))
    if noise.magnitudes:
        noise = replace(noise, magnitudes=magnitudes(values, noise.magnitudes, pairing))
    members = _members(values, noise) if tables[0].batched else 1
    if gaps:
        noise = noise.with_gaps({n: mask for n, mask in gaps.items() if n not in layout.spec.known})
    times = _times(layout) if spec.counts_samples else {}
    problem = Problem(layout, values, gaps, noise, layout.joins, times, fixed, placed, members)
    if noise.counted:
        require_counts(problem)
        problem = with_readings_as_means(problem)
    if options.below is not None or options.above is not None:
        if pairing.parts:
            raise ModelError("below= and above= are for models whose data are all real.")
        limits = read_limits(options, layout, tables, gaps)
        problem = replace(
            problem, limits=limits, members=max([members, *map(len, limits.values())])
        )
    if gaps and (lost := unrecoverable(problem)):
        problem = problem.without_rows_of(lost)
    if gaps and not problem.kernel.linear_in_data:  # at zero, a product or a logarithm is stuck
        for name in gaps.keys() - placed.keys() - problem.spec.noise:
            values[name] = np.where(gaps[name].all(-1, keepdims=True), 1.0, values[name])
    if names := problem.kernel.one_sided & problem.noise.noisy:
        sides: Vector = {
            n: np.copysign(1, np.sign(values[n]).sum(-1, keepdims=True)) for n in names
        }
        problem = replace(problem, sides=sides)
    return Built(as_stationary(problem) if has_law else problem, pairing, start)


def _white(spec: Spec, options: Options, initial: Collection[str]) -> dict[str, float]:
    """The mean of each white variable whose samples before the record are to be noise."""
    equations = {name: n for name, n in reaching_back(spec).items() if name not in initial}
    # A matrix says nothing of the rows before its own.
    if not equations or options.weights is not None:
        return {}
    in_matrices = {key for pair in describe(spec, options).covariance for key in pair}
    return {name: 0.0 for name, number in equations.items() if error_key(number) not in in_matrices}


def magnitudes(values: Vector, names: Collection[Key], pairing: Pairing) -> Vector:
    """The size of each entry, to which a relative error is proportional."""
    partner = {
        a: b for pair in pairing.parts.values() if len(pair) == 2 for a, b in (pair, pair[::-1])
    }
    sizes = {
        n: np.hypot(values[n], values[partner[n]]) if n in partner else np.abs(values[n])
        for n in names
    }
    return {
        name: np.maximum(size, _SMALLEST_MAGNITUDE * size.mean(-1, keepdims=True))
        for name, size in sizes.items()
    }


def _own_entries(spec: Spec, values: dict[str, float]) -> dict[str, np.ndarray]:
    """Take out those of the inner parameters, as arrays with NaN for the entries that have none."""
    entries = ((name, spec.groups.entries[name]) for name in spec.groups.inner if values)
    arrays = {n: np.array([values.pop(entry, np.nan) for entry in each]) for n, each in entries}
    return {name: array for name, array in arrays.items() if not np.isnan(array).all()}


def parameter_names(spec: Spec, keys: object, argument: str) -> tuple[str, ...]:
    """Parameters by name. The bare name of an indexed one stands for all its entries."""
    found: list[str] = []
    for name in [keys] if isinstance(keys, str) and keys in spec.families else names_of(keys):
        if name not in spec.families:
            raise ModelError(
                f"{argument} names {name!r}, which is not a parameter of the model. "
                + suggestion(name, spec.reported)
            )
        found += spec.families[name]
    return tuple(dict.fromkeys(found))


def parameter_values(spec: Spec, mapping: object, argument: str) -> dict[str, float]:
    """parameter → number. Several under one key take one number, or one each."""
    values: dict[str, float] = {}
    for key, given in items_of(mapping, argument, _EXAMPLE):
        values.update(_numbers_for(spec, key, given, argument))
    return values


_names_in_key = lru_cache(maxsize=1024)(parameter_names)


def _numbers_for(
    spec: Spec, key: Hashable, given: object, argument: str
) -> Iterator[tuple[str, float]]:
    if spec.groups.entries and hasattr(given, "items"):  # by label
        named = ((f"{key}[{label_text(label)}]", value) for label, value in given.items())
        return chain.from_iterable(_numbers_for(spec, *each, argument) for each in named)
    names, what = _names_in_key(spec, key, argument), f"{argument}[{key!r}]"
    numbers = as_numbers(given, what).ravel().tolist()
    if len(numbers) not in (1, len(names)) or any(map(cmath.isnan, numbers)):
        wanted = "one number" + f", or {len(names)}" * (len(names) > 1)
        raise DataError(f"{what} must be {wanted}, and not missing.")
    return zip(names, cycle(numbers))


def _starts(spec: Spec, mapping: object) -> tuple[dict[str, float], dict[str, object]]:
    """``start``, as the numbers for parameters and the guesses for variables."""
    start: dict[str, float] = {}
    guesses = {}
    for key, given in items_of(mapping, "start", _EXAMPLE):
        if name := _variable_in_key(spec, key):
            guesses[name] = given
        else:
            start.update(_numbers_for(spec, key, given, "start"))
    return start, guesses


@lru_cache(maxsize=1024)
def _variable_in_key(spec: Spec, key: Hashable) -> str | None:
    return None if isinstance(key, tuple) or name_of(key) not in spec.visible else name_of(key)


def pairing_for(
    spec: Spec, columns: Collection[str], real: object, values: Mapping[str, complex]
) -> Pairing:
    """Complex columns make the latent variables complex, and the parameters but for ``real``."""
    names = {*columns}
    kept: tuple[str, ...] = ()
    if real is not None:
        kept = names_of(real)
        kept += parameter_names(spec, [name for name in kept if name not in spec.latent], "real")
    if names:
        names |= {*spec.parameters, *spec.latent} - {*kept}
    for name, value in values.items():
        if value.imag and name not in names:
            raise DataError(f"{name} is real in this fit, but is given the value {value}.")
    return pair_up(spec, frozenset(names)) if names or spec.is_complex else Pairing(spec, {})


def _placed(guesses: Mapping[str, object], layout: Layout, pairing: Pairing) -> Vector:
    columns = {}
    for name, given in guesses.items():
        records = per_record(given, len(layout.spans(pairing.of(name)[0])))
        columns[name] = [as_numbers(each, f"start[{name!r}]") for each in records]
    parts = pairing.split(columns).items()
    return {name: place(layout, name, arrays, f"start[{name!r}]") for name, arrays in parts}


def _fill_gaps(values: Vector, guesses: Vector, pairing: Pairing) -> Vector:
    """Replace the values by copies with no NaN in them, and return where NaN was."""
    gaps: Vector = {}
    for name, measured in values.items():
        values[name] = measured = measured.copy()
        if measured.size and math.isnan(measured.item(measured.argmax())):  # NaN is the largest
            gaps[name] = np.isnan(measured)
    for pair in pairing.parts.values():
        if masks := [gaps[part] for part in pair if part in gaps]:
            gaps.update(dict.fromkeys(pair, masks[0] | masks[-1]))
    for name, mask in gaps.items():
        values[name] = filled(values[name], mask)
        if name in guesses:
            values[name] = np.where(mask & ~np.isnan(guesses[name]), guesses[name], values[name])
    for name, guess in guesses.items():
        guesses[name] = np.where(np.isnan(guess), values[name], guess)
    return gaps


def _noise(
    spec: Spec,
    options: Options,
    pairing: Pairing,
    layout: Layout,
    tables: Sequence[Table],
    gaps: Vector,
    needs_errors: bool,
) -> Noise:
    """The errors that are described, or else an unknown level for each equation."""
    errors = describe(spec, options)
    may_default = needs_errors and options.equation_sigma is None and options.weights is None
    if spec.noise and options.weights is None:
        errors = with_default_levels(spec, errors, options, may_default)
    if errors.sigma or errors.covariance or errors.correlation or not may_default:
        noise = build_noise(on_parts(errors, pairing), layout, tables, gaps)
        in_use = noise.noisy & layout.errors.keys() if options.criterion == "ls" else noise.noisy
        if in_use or errors.counted or not may_default:
            return noise
    return _default_noise(spec, frozenset(pairing.parts.items()), layout, errors.losses)


@lru_cache(maxsize=32)
def _default_noise(
    spec: Spec,
    parts: frozenset[tuple[Key, tuple[Key, ...]]],
    layout: Layout,
    losses: tuple[Cost | None, Cost | None],
) -> Noise:
    errors = describe(spec, Options(equation_sigma=ESTIMATE))._replace(losses=losses)
    errors = on_parts(errors, Pairing(layout.spec, dict(parts)))
    return build_noise(errors, layout, [read_table({})] * layout.records, {})


def on_parts(errors: Uncertainties, pairing: Pairing) -> Uncertainties:
    """The errors of the real model."""
    if not pairing.parts:
        return errors
    parts = dict(pairing.parts)
    for number in pairing.parts:
        if type(number) is int:
            parts[error_key(number)] = tuple(map(error_key, parts[number]))
    return errors.split(parts)


def _members(values: Vector, noise: Noise) -> int:
    arrays = (*values.values(), *(p.values for p in noise.root.pieces))
    counts = {len(a) for a in arrays if isinstance(a, np.ndarray) and a.ndim} - {1}
    if len(counts) > 1:
        raise DataError(f"the arrays hold different numbers of fits: {sorted(counts)}.")
    return max(counts, default=1)


def _times(layout: Layout) -> Vector:
    indices = (rows.times for rows in layout.rows)
    return {
        number: (np.arange(i.start, i.stop, dtype=float) if isinstance(i, range) else 1.0 * i)[None]
        for number, i in enumerate(indices)
    }
