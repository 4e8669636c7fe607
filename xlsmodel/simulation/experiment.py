"""What is to be simulated, from the arguments that describe it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from xlsmodel.errors import DataError, ModelError, listed
from xlsmodel.estimation.generate import generate, project, with_group_noise
from xlsmodel.estimation.groups import read_group_labels
from xlsmodel.linalg.memory import require_memory
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.build import build_problem, parameter_values
from xlsmodel.problem.input.aliases import by_entry, require_shapes, spelt_out
from xlsmodel.problem.input.numbers import as_numbers
from xlsmodel.problem.input.tables import Table, read_table, read_tables
from xlsmodel.problem.input.vectors import with_entries
from xlsmodel.problem.options import Options
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.samples import (
    Columns,
    by_name,
    is_stationary,
    per_record,
    read_columns,
    read_initial,
)
from xlsmodel.problem.stationary import require_recursion
from xlsmodel.problem.transition import has_outputs
from xlsmodel.simulation.draws import movable, require_count
from xlsmodel.simulation.initial_state import keeping, with_initial_state
from xlsmodel.symbolic.complex_pairs import Pairing
from xlsmodel.symbolic.labelling import labelled
from xlsmodel.symbolic.spec import Spec


class Experiment(NamedTuple):
    """What is to be simulated. All its parameters are fixed, and what is to be made is missing.

    ``initial`` names the variables whose samples before the record were given. Unless the outputs
    ``are_generated`` row by row, the equations are solved at once, and may move the ``supplied``.
    """

    problem: Problem
    pairing: Pairing
    tables: list[Table]
    is_list: bool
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
    started = pairing.split(initial)
    supplied = pairing.split(dict.fromkeys(inputs.keys() - held, 0.0))
    return Experiment(problem, pairing, tables, is_list, started, needs_law, is_generated, supplied)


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


def _satisfy(problem: Problem, supplied: Collection[str], errors: Vector) -> Vector:
    """Solve for the variables that are left out; if none is, move those that the table supplied."""
    noise = movable(problem, set() if problem.gaps else {*supplied}).with_gaps(problem.gaps)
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
