"""Records drawn from differential equations, at any times."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from xlsmodel.continuous import radau
from xlsmodel.continuous.collocation import Course
from xlsmodel.continuous.embedding import Embedding
from xlsmodel.continuous.initial import started
from xlsmodel.continuous.linearised import fastest_rates
from xlsmodel.continuous.march import COARSE, marched
from xlsmodel.continuous.noise import pieces_for_noise
from xlsmodel.continuous.options import for_dynamics, has_process_noise, require_meaningful_errors
from xlsmodel.continuous.refinement import split
from xlsmodel.continuous.schedule import Schedule, in_numbers, read_schedule
from xlsmodel.errors import DataError, ModelError, listed
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.input.aliases import require_shapes
from xlsmodel.problem.input.records import Records, read_records
from xlsmodel.problem.input.tables import is_table
from xlsmodel.problem.options import Options
from xlsmodel.problem.samples import read_columns
from xlsmodel.simulation.draws import draw_errors, generator, require_count
from xlsmodel.simulation.experiment import as_simulated, true_parameters
from xlsmodel.simulation.simulate import Simulation, recorded
from xlsmodel.symbolic.complex_pairs import Pairing
from xlsmodel.symbolic.spec import CLOCK, Spec

if TYPE_CHECKING:
    from xlsmodel.arguments import Seed

# Noise may carry the states to where the rates are higher: the steps allow for this share of them.
_MOST_RATES = 0.98


def read_experiment(
    spec: Spec, n_or_inputs: object, options: Options, time: object = None, by: object = None
) -> Records:
    """The tables of times and inputs, which stand in place of a number of samples."""
    if not all(
        map(is_table, n_or_inputs if isinstance(n_or_inputs, list | tuple) else [n_or_inputs])
    ):
        raise DataError(
            "differential equations need times, in place of a number of samples. Give a table, "
            f"such as {{{CLOCK!r}: times}}."
        )
    return read_records([spec], n_or_inputs, options, time, by)


def planned_schedule(spec: Spec, params: object, records: Records, truth: object) -> Schedule:
    """With every parameter fixed, and no readings."""
    tables, options, _, reading = records
    assert reading.clocks
    if truth is not None:
        raise ModelError("truth= is not for differential equations. Give first states in initial=.")
    spec = as_simulated(started(spec, options.initial), tables, options.columns)
    require_shapes(spec, params, "params")
    options = for_dynamics(spec, options._replace(below=None, above=None))
    options = options._replace(fixed=true_parameters(spec, params))
    found = read_columns(spec, tables, options.columns, spec.outputs)
    columns = {name: arrays for name, arrays in found.items() if name not in spec.outputs}
    schedule = read_schedule(spec, columns, tables, options, in_numbers(reading.clocks))
    require_meaningful_errors(schedule.problem, options)
    if schedule.problem.noise.levels:
        raise ModelError("a simulation needs a number for each sigma, in place of xm.ESTIMATE.")
    system = schedule.system
    if free := [name for name in system.states if name not in system.initials]:
        raise ModelError(
            f"a simulation needs the initial value of {listed(free)}. Give "
            f"initial={{{free[0]!r}: value}}, or an equation such as {free[0]}(0) = 1."
        )
    return schedule


def simulate(
    spec: Spec,
    params: object,
    n_or_inputs: object,
    options: Options,
    truth: object,
    rng: Seed | None,
    runs: int | None = None,
) -> Simulation:
    """Of tables that have their own clock."""
    return drawn_for(spec, params, read_experiment(spec, n_or_inputs, options), truth, rng, runs)


@np.errstate(all="ignore")
def drawn_for(
    spec: Spec,
    params: object,
    records: Records,
    truth: object,
    rng: Seed | None,
    runs: int | None = None,
) -> Simulation:
    """One draw; or so many, in arrays with a row for each."""
    if runs is not None:
        require_count("runs", runs)
    schedule, rng = planned_schedule(spec, params, records, truth), generator(rng)
    problem, constants, count = schedule.problem, schedule.constants, runs or 1
    values = np.nan_to_num(constants.joined(problem.fixed, problem.values))
    path = np.full((len(schedule.mesh), radau.STAGES, constants.field.size), np.nan)
    course = Course(constants.field, schedule.mesh, path, values)
    is_random = not problem.noise.noisy.isdisjoint(problem.layout.errors)
    if has_process_noise(problem):
        pilot = marched(course, COARSE)
        for _ in range(2):
            rate = np.quantile(fastest_rates(pilot), _MOST_RATES)
            fine = split(course, pieces_for_noise(course, rate))
            pilot = _driven(schedule, fine, np.random.default_rng(0))
        course = fine
    drawn = (
        [_driven(schedule, course, rng) for _ in range(count)] if is_random else [marched(course)]
    )
    truths = [_true_values(schedule, each) for each in drawn]
    true = problem.values | {name: np.vstack([each[name] for each in truths]) for name in truths[0]}
    shifts = draw_errors(problem, replace(problem.noise, magnitudes={}), rng, count)[1]
    found = recorded(
        spec, problem, Pairing(spec, {}), records.tables, records.options, true, shifts, rng, runs
    )
    assert records.reading.clocks
    header = records.reading.time if isinstance(records.reading.time, str) else CLOCK
    for tables in found:
        for table, clock in zip(tables, records.reading.clocks, strict=True):
            table.setdefault(
                CLOCK if header == "index" else header,
                np.tile(clock.ticks, (runs, 1) if runs else ()),
            )
    return Simulation(*found) if records.listed else Simulation(found[0][0], found[1][0])


def _driven(schedule: Schedule, course: Course, rng: np.random.Generator) -> Course:
    """With a draw of the errors of every equation."""
    embedding = Embedding.of(schedule, replace(course, path=np.nan_to_num(course.path)))
    problem, system, mesh = embedding.problem(), schedule.system, course.mesh
    errors = draw_errors(problem, replace(problem.noise, magnitudes={}), rng, 1)[0]
    forcing, inputs, draws = np.zeros(course.path.shape), mesh.inputs.copy(), Vector()
    for number, equation in enumerate(problem.spec.equations):
        if number in errors and equation.output:
            name, drawn = equation.output.variable, errors[number]
            if name in problem.spec.by_label:
                draws[name] = drawn
            elif name in system.inputs:
                inputs[..., system.inputs.index(name)] = drawn[0, embedding.places.steps - 1, None]
            else:
                forcing[(slice(None), *embedding.places.stages[name])] = drawn[
                    0, embedding.places.steps - 1
                ]
    forcing = np.divide(forcing, course.gains, np.zeros(forcing.shape), where=course.gains != 0)
    values = course.values + np.nan_to_num(schedule.constants.joined({}, draws))
    course = replace(course, mesh=replace(mesh, inputs=inputs), values=values, forcing=forcing)
    return marched(course, COARSE) if has_process_noise(schedule.problem) else marched(course)


def _true_values(schedule: Schedule, course: Course) -> Vector:
    """At the rows of the tables."""
    system, rows = schedule.system, course.mesh.read
    ends = np.where(course.is_undefined(rows), np.nan, course.path[rows, -1])
    found: Vector = dict(zip(system.unknowns, ends.T[:, None], strict=True))
    for name in system.spec.noise.intersection(system.inputs):
        found[name] = course.mesh.inputs[None, rows, -1, system.inputs.index(name)]
    return found | schedule.constants.variables(course.values, schedule.problem.values)
