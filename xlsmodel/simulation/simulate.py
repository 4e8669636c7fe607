"""Records drawn from a model, one at a time or as a batch."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from itertools import chain
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xlsmodel.errors import DataError, ModelError, listed
from xlsmodel.estimation.generate import generate, project, with_group_noise
from xlsmodel.estimation.groups import read_group_labels
from xlsmodel.linalg.memory import require_memory
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector, combine
from xlsmodel.problem.build import build_problem, magnitudes, parameter_values
from xlsmodel.problem.counts import with_readings_as_means
from xlsmodel.problem.input.aliases import by_entry, require_shapes, spelt_out
from xlsmodel.problem.input.groups import group_headers, row_labels
from xlsmodel.problem.input.numbers import as_numbers
from xlsmodel.problem.input.tables import Table, read_table, read_tables
from xlsmodel.problem.input.vectors import with_entries, with_vectors
from xlsmodel.problem.limits import limited_alike
from xlsmodel.problem.noise import Noise
from xlsmodel.problem.options import Options
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.samples import (
    Columns,
    by_name,
    given_headers,
    is_stationary,
    per_record,
    read_columns,
    read_initial,
)
from xlsmodel.problem.stationary import require_recursion, settled
from xlsmodel.problem.transition import has_outputs
from xlsmodel.problem.uncertainties import describe
from xlsmodel.simulation.initial_state import keeping, with_initial_state
from xlsmodel.simulation.limits import limited, mask_column
from xlsmodel.symbolic.complex_pairs import Pairing
from xlsmodel.symbolic.labelling import labelled
from xlsmodel.symbolic.spec import Spec

if TYPE_CHECKING:
    from xlsmodel.arguments import Seed

# numpy draws counts as 64-bit integers.
_MOST_COUNTS = 1e18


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


def simulate(
    spec: Spec,
    params: object,
    n_or_inputs: object,
    options: Options,
    truth: object,
    rng: Seed | None,
) -> Simulation:
    """One draw. See ``Model.simulate``."""
    return _simulate(spec, params, n_or_inputs, options, truth, rng, 1, 0)


def simulate_many(
    spec: Spec,
    params: object,
    n_or_inputs: object,
    options: Options,
    truth: object,
    rng: Seed | None,
    runs: int,
) -> Simulation:
    """Independent draws, in arrays with one row for each; a scalar is a row of one."""
    require_count("runs", runs)
    return _simulate(spec, params, n_or_inputs, options, truth, rng, runs, slice(None))


@np.errstate(all="ignore")
def resample(
    problem: Problem,
    phi: np.ndarray,
    variances: np.ndarray,
    entries: Vector,
    rng: Seed | None,
    runs: int,
) -> Problem:
    """A batch drawn from a fitted problem of one member, whose true values are ``entries``.

    The inputs, the first samples and the gaps stay as they are. All errors are fresh, and so is
    whatever has a law before the record. A member whose outputs cannot be generated holds NaN.
    """
    spec, noise, theta = problem.spec, problem.noise, phi[:1, : len(problem.kernel.free)]
    fitted = problem.values | entries
    true = {n: np.where(np.isnan(fitted[n]), v, fitted[n]) for n, v in problem.values.items()}
    known = replace(noise, magnitudes={}).frozen(np.atleast_2d(variances))
    started = settled(problem.with_noise(known), theta)
    errors, shifts = draw_errors(started, started.noise, rng := generator(rng), runs)
    for name in {piece.row for piece in started.noise.root.columns_in(started.noise.starts).pieces}:
        before = started.values[name] + shifts[name]
        true[name] = np.where(problem.layout.measured(name), true[name], before)
    given, errors = with_group_noise(problem, true, errors)
    true |= {name: given.values[name] for name in spec.by_label}
    if (
        (errors or given is not problem)
        and has_outputs(spec)
        and not (spec.doubt and spec.is_lagged)
    ):
        true = generate(given, theta, true, errors)
    elif errors:
        moving = known.only(spec.variable_set.__contains__)
        moving = moving if moving.blocks else _movable(problem, spec.outputs or spec.variable_set)
        true = project(given.with_noise(moving), theta, true, errors)
    halves = {n: (n, f"im{n[2:]}") for n in spec.variables if n.startswith("re(")}
    pairing = Pairing(spec, halves)
    means = {
        name: np.maximum(true[name], 0.0) for name in noise.counted
    }  # but for rounding they are
    values = _measured(true, shifts, noise, pairing) | _counts(problem, means, rng, runs)
    noise = replace(noise, magnitudes=magnitudes(values, noise.magnitudes, pairing))
    values, limits = limited_alike(problem, values)
    drawn = replace(problem, values=values, noise=noise, members=runs, limits=limits)
    return with_readings_as_means(drawn)


def generator(rng: Seed | None) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise DataError(f"rng must be a seed or a numpy.random.Generator, not {rng!r}.") from None


def require_count(what: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise DataError(f"{what} must be a whole number from 1, not {value!r}.")


class Experiment(NamedTuple):
    """What is to be simulated. All its parameters are fixed, and what is to be made is missing.

    ``initial`` names the variables whose samples before the record were given. Unless the outputs
    ``are_generated`` row by row, the equations are solved at once, and may move the ``supplied``.
    """

    problem: Problem
    pairing: Pairing
    tables: list[Table]
    is_list: bool
    headers: list[str]
    initial: Collection[str]
    needs_law: bool
    are_generated: bool
    supplied: Collection[str]

    def true_values(self, errors: Vector, rng: np.random.Generator, runs: int) -> Vector:
        """Those at which the equations have these errors."""
        problem, errors = with_group_noise(self.problem, self.problem.values, errors)
        if self.are_generated:
            entries = with_initial_state(problem, self.initial, rng, runs, self.needs_law)
            true = generate(problem, np.zeros((1, 0)), entries, errors)
        else:
            true = _satisfy(problem, self.supplied, errors)
        if failed := [name for name, values in true.items() if not np.isfinite(values).all()]:
            raise DataError(
                f"the equations give no finite value of {listed(failed)} at these parameters: a "
                "recursion overflows, or there is no solution. Check params and the inputs."
            )
        return true


def plan_experiment(
    spec: Spec, params: object, n_or_inputs: object, options: Options, truth: object, runs: int = 1
) -> Experiment:
    """From the arguments of ``Model.simulate``."""
    options = spelt_out(spec, options)._replace(below=None, above=None)
    tables, is_list, lengths = _records(with_entries([spec], n_or_inputs))
    spec = as_simulated(spec, tables, options.columns)
    fixed = true_parameters(spec, params)
    every = replace(spec, latent=spec.noise | spec.groups.inner)
    inputs = read_columns(every, tables, options.columns, spec.variables)
    held = {
        name: [as_numbers(each, f"truth[{name!r}]") for each in per_record(given, len(tables))]
        for name, given in by_name(by_entry(spec, truth), spec.visible, "truth", "variable").items()
    }
    # Where the outputs are in doubt, the guess stands if they are just what is left out.
    left_out = spec.variable_set.difference(inputs, held, spec.groups.inner)
    is_guessed = left_out | spec.outputs.intersection(held) == spec.outputs
    is_generated = has_outputs(spec) and (not spec.doubt or is_guessed)
    made = spec.outputs if is_generated else left_out
    given = {name: records for name, records in (inputs | held).items() if name not in made}
    _require_inputs(spec, given, made, is_generated)
    series = [records for name, records in (inputs | held).items() if name not in spec.by_label]
    shapes = [(n,) for n in lengths] or [
        max([(1,) * is_list, *(records[r].shape for records in series)]) for r in range(len(tables))
    ]
    samples = sum(map(sum, shapes))
    stored = 2 * len(spec.variables)  # as data and as truth
    require_memory(8.0 * runs * samples * stored, f"{runs:,} by {samples:,} samples")
    if needs_law := is_stationary(options.initial):
        require_recursion(spec)
    initial = {} if needs_law else read_initial(spec, options.initial)
    firsts = [
        as_numbers(each, f"initial[{name!r}]")
        for name, start in initial.items()
        for each in per_record(start, len(tables))
    ]
    numbers = chain(map(np.asarray, fixed.values()), *given.values(), *held.values(), firsts)
    is_complex = spec.is_complex or any(map(np.iscomplexobj, numbers))
    blank = [np.full(shape, np.nan, complex if is_complex else float) for shape in shapes]
    columns = given | {name: blank for name in made if name in spec.series}
    before = (read_initial(spec, 0.0) if is_generated else {}) | initial
    options = options._replace(fixed=fixed, initial=before, start=None, criterion="auto")
    problem, pairing, _ = build_problem(spec, columns, tables, options, needs_errors=False)
    if problem.noise.levels:
        raise ModelError("a simulation needs a number for each sigma, in place of xm.ESTIMATE.")
    if lengths and list(problem.layout.samples) != lengths:
        raise DataError(f"truth has {problem.layout.samples[0]} samples, and not {lengths[0]}.")
    if is_generated:
        kept = pairing.split({name: records for name, records in held.items() if name in made})
        problem = keeping(problem, kept)
        _require_rows(problem)
    headers, started = _headers(spec, options), pairing.split(initial)
    supplied = pairing.split(dict.fromkeys(inputs.keys() - held, 0.0))
    return Experiment(
        problem, pairing, tables, is_list, headers, started, needs_law, is_generated, supplied
    )


@np.errstate(all="ignore")
def _simulate(
    spec: Spec,
    params: object,
    n_or_inputs: object,
    options: Options,
    truth: object,
    rng: Seed | None,
    runs: int,
    members: int | slice,
) -> Simulation:
    rng, experiment = (
        generator(rng),
        plan_experiment(spec, params, n_or_inputs, options, truth, runs),
    )
    problem, pairing, tables, is_list, headers, *_ = experiment
    errors, shifts = draw_errors(problem, replace(problem.noise, magnitudes={}), rng, runs)
    true = experiment.true_values(errors, rng, runs)
    measured = _measured(true, shifts, problem.noise, pairing) | _counts(problem, true, rng, runs)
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
    data, values = ([with_vectors(spec, record) for record in each] for each in (data, values))
    return Simulation(data, values) if is_list else Simulation(data[0], values[0])


def as_simulated(spec: Spec, tables: Sequence[Table], columns: object = None) -> Spec:
    """The model for the labels of these tables. No entry of a group need be a symbol."""
    if not spec.groups.groupings or spec.groups.labels:
        return spec
    own = frozenset(spec.groups.of.keys() - spec.noise)
    return labelled(spec, read_group_labels(spec, tables, columns), own)


def true_parameters(spec: Spec, params: object) -> Mapping[str, complex]:
    if params is not None and not hasattr(params, "items"):
        params = {spec.reported: params} if spec.reported else {}
    require_shapes(spec, params, "params")
    values = parameter_values(spec, params, "params")
    if missing := [name for name in spec.reported if name not in values]:
        raise ModelError(f"params gives no value for {listed(missing)}.")
    return values


def _records(n_or_inputs: object) -> tuple[list[Table], bool, list[int]]:
    """The tables, whether they came as a list, and their lengths if only those are given."""
    is_list = isinstance(n_or_inputs, list | tuple)
    given = n_or_inputs if isinstance(n_or_inputs, list | tuple) else [n_or_inputs]
    counts = [n for n in given if isinstance(n, int | float | np.number)]
    if not counts or len(counts) < len(given):
        return *read_tables(n_or_inputs), []
    for n in counts:
        require_count("the number of samples", n)
    return [read_table({}) for _ in counts], is_list, [*map(int, counts)]


def _headers(spec: Spec, options: Options) -> list[str]:
    """The columns that the errors name."""
    errors = describe(spec, options)
    given = (*errors.sigma.values(), *errors.correlation.values())
    return [header for header in given if isinstance(header, str)]


def _require_inputs(spec: Spec, given: Columns, made: frozenset[str], is_generated: bool) -> None:
    missing = {*spec.visible} - given.keys() - (made if is_generated else made - spec.known)
    if missing or not (given or is_generated):
        names = sorted(missing or made)
        raise DataError(
            f"the equations do not generate {listed(names)}. In place of a number of samples, "
            f"give a table of true values, such as {{{names[0]!r}: values}}."
        )
    for name, arrays in given.items():
        if any(np.isnan(array).any() for array in arrays):
            raise DataError(f"{name} has missing values, but a simulation needs all its true ones.")


def _require_rows(problem: Problem) -> None:
    for number, read in problem.layout.output_reads.items():
        name, stop = read.variable, read.first + problem.sizes[number]
        if problem.gaps.get(name, np.zeros((1, 1), bool))[:, stop:].any():
            raise DataError(
                f"the last samples of {name} depend on inputs after the record. Shift the inputs, "
                "so that no equation reads them ahead of its output."
            )


def draw_errors(
    problem: Problem, noise: Noise, rng: np.random.Generator, runs: int
) -> tuple[Vector, Vector]:
    """F u: the errors of each equation by its number, and each variable's adjustments."""
    shifts = noise.root({b: rng.standard_normal((runs, problem.sizes[b])) for b in noise.blocks})
    return {n: shifts.pop(key) for key, n in problem.layout.errors.items() if key in shifts}, shifts


def _measured(true: Vector, shifts: Vector, noise: Noise, pairing: Pairing) -> Vector:
    sizes = magnitudes(true, noise.magnitudes, pairing)
    return combine(true, {name: shift * sizes.get(name, 1.0) for name, shift in shifts.items()}, -1)


def _counts(problem: Problem, true: Vector, rng: np.random.Generator, runs: int) -> Vector:
    """Draws of the variables that are counted. Samples before a record stay as they are."""
    found: Vector = {}
    for name in problem.noise.counted:
        is_drawn = problem.layout.measured(name)
        means = np.where(is_drawn, true[name], 0.0) + np.zeros((runs, 1))
        if len(wrong := np.argwhere(~((means >= 0) & (means < _MOST_COUNTS)))):
            raise DataError(
                f"the equations give {name} a mean of {means[*wrong[0]]:.3g} in "
                f"{problem.layout.row_name(name, wrong[0, 1])}, but that of a count must lie "
                f"between 0 and {_MOST_COUNTS:g}."
            )
        found[name] = np.where(is_drawn, rng.poisson(means), true[name])
    return found


def _satisfy(problem: Problem, supplied: Collection[str], errors: Vector) -> Vector:
    """Solve for the variables that are left out; if none is, move those that the table supplied."""
    noise = _movable(problem, set() if problem.gaps else {*supplied}).with_gaps(problem.gaps)
    if not noise.uncertain:
        return problem.values
    # A fit would drop the rows of gaps that enter nonlinearly; here they are to be solved for.
    joins: Vector = {
        n: ~problem.layout.measured(key)[None] for key, n in problem.layout.errors.items()
    }
    problem, theta = replace(problem, noise=noise, masked=joins), np.zeros((1, 0))
    if problem.surplus[0] < 0:
        raise DataError(
            f"the equations are too few to determine {listed(sorted(problem.gaps))}. "
            "Give the true values of more variables."
        )
    return project(problem, theta, problem.values, errors)


def _movable(problem: Problem, names: Set[str]) -> Noise:
    """Equal, independent errors in these variables, for a projection to move them by."""
    free = {n: 1.0 * problem.layout.measured(n)[None] for n in sorted(names - problem.spec.known)}
    return Noise(Stencil.diagonal(free, problem.layout.sizes))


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
