"""What a fitted model expects of new data, and of the samples after its record."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xlsmodel.errors import DataError, ModelError, listed
from xlsmodel.estimation.groups import with_more_labels
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.inner.kkt import KKTSystem
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.linalg.memory import require_memory
from xlsmodel.linalg.vectors import Vector, combine
from xlsmodel.problem.build import Built, build_problem, magnitudes
from xlsmodel.problem.counts import with_means
from xlsmodel.problem.deviance import LEAST_MEAN
from xlsmodel.problem.input.groups import group_headers, label_numbers
from xlsmodel.problem.input.tables import Table, read_table, read_tables
from xlsmodel.problem.options import Options
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.samples import Columns, is_nested, read_columns, read_initial, require_names
from xlsmodel.problem.transition import has_outputs
from xlsmodel.problem.uncertainties import Poisson, Relative
from xlsmodel.results.derived import degrees, each
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.named import Named
from xlsmodel.results.new_data.moves import Moves, with_fitted_groups
from xlsmodel.results.new_data.nearest import nearest_fitted
from xlsmodel.results.new_data.noise import (
    NewSigmas,
    headers_for,
    new_sigmas,
    options_for,
    records_of,
    require_known,
)
from xlsmodel.results.new_data.predicted import Prediction
from xlsmodel.results.presumed import Presumed
from xlsmodel.results.samples import Source, as_records, with_gaps
from xlsmodel.results.unpack import by_variable
from xlsmodel.simulation.draws import require_count
from xlsmodel.symbolic.spec import Spec, label_variable

# The step, in standard errors, over which a filter's response to the parameters is taken.
_STEP = 1e-3


class _Moments(NamedTuple):
    """Predicted values, the variances of the true values, and those of their measurements."""

    values: Vector
    true_variances: Vector
    measured_variances: Vector


def predict(
    fit: Estimates, data: object, target: object, horizon: int | None, sigma: object
) -> Named[Prediction]:
    """See ``Fit.predict``."""
    if horizon is not None:
        require_count("horizon", horizon)
    tables, is_list = read_tables(data)
    headers = headers_for(fit, tables[0])
    spec = with_more_labels(fit.task.spec, tables, headers)
    present = read_columns(spec, tables, headers, spec.variables)
    targets = _targets(spec, target, spec.measured - present.keys())
    # Only an output or a target may be absent; reading again names any other that is.
    columns = read_columns(spec, tables, headers, {*targets, *spec.outputs})
    if spec.is_lagged and spec.outputs.issuperset(targets):
        sigmas = new_sigmas(fit, tables, sigma)
        require_known(spec, sigmas, [*columns, *_row_errors(spec)])
        built = _build(fit, spec, columns, tables, options_for(fit, tables, sigmas))
        found = filtered(fit, built, horizon)
        is_blank = all(np.isnan(values).all() for values in found.values.values())
        if is_blank and spec.outputs.isdisjoint(columns):
            raise DataError(
                f"the recursion has nothing to start from. Give the first samples of "
                f"{listed(targets)} and NaN for the rest, or fit with initial=."
            )
        unknown = [name for name in targets if sigmas.get(name, 0.0) is None]
        return _wrapped(fit, built, found, targets, unknown, is_list)
    return _solved(fit, spec, columns, tables, targets, sigma, is_list)


def forecast(fit: Estimates, steps: int, inputs: object, record: int = -1) -> Named[Prediction]:
    """See ``Fit.forecast``. It is ``predict`` on one record with empty rows added."""
    task, spec = fit.task, fit.task.spec
    require_count("steps", steps)
    require_memory(8.0 * steps, f"{steps:,} steps")
    if not spec.needs_order:
        raise ModelError("this model has no lags, so nothing to continue. Use predict(new_data).")
    targets = _targets(spec, None, frozenset())
    problem = task.problem.original
    past = by_variable(replace(task, problem=problem), with_gaps(problem), listed=True)
    past = {name: [records[record]] for name, records in past.items() if name not in spec.by_label}
    series = {name for name in spec.series & past.keys() if np.ndim(past[name][-1])}
    table = read_table({} if inputs is None else inputs, "The inputs")
    spec, needed = with_more_labels(spec, [table], headers_for(fit, table)), series & spec.inputs
    optional = spec.variable_set - (needed if inputs is not None else set())
    unlabelled = spec.groups.declared or spec
    future = read_columns(unlabelled, [table], headers_for(fit, table), optional)
    columns = {name: [np.asarray(past[name][-1])] for name in spec.measured}
    columns |= _continued_labels(fit, spec, table, record, steps)
    for name in series & spec.measured:
        (added,) = future.get(name, [np.array(np.nan)]) if name in needed else [np.array(np.nan)]
        if added.shape not in ((), (steps,)):
            raise DataError(f"the input {name} has {added.size} values, but needs {steps}.")
        columns[name] = [np.r_[past[name][-1], np.broadcast_to(added, steps)]]

    sigmas: NewSigmas = {}
    for name, fitted in (fit.sigma | fit.equation_sigma).items():
        sigma = records_of(fitted)[record if len(records_of(fitted)) > 1 else 0]
        if name in series or (np.ndim(sigma) and name not in spec.by_label):
            typical = np.nanmedian(np.extract(sigma > 0, sigma)) if np.any(sigma) else 0.0
            before = np.nan_to_num(sigma) if np.ndim(sigma) else np.full(len(past[name][-1]), sigma)
            sigma = np.r_[before, np.full(steps, 0.0 if name in needed else typical)]
        sigmas[name] = Relative(sigma) if isinstance(fitted, Relative) else sigma
    sigmas |= {name: Poisson() for name in spec.variables if name in problem.noise.counted}
    initial = task.options.initial
    if not problem.is_stationary:
        initial = {
            name: given[record] if isinstance(given, Sequence) and is_nested(given) else given
            for name, given in read_initial(spec, initial).items()
        }
    options = options_for(fit, [read_table({})], sigmas)._replace(initial=initial)
    built = _build(fit, spec, columns, [table], options)
    whole = _wrapped(fit, built, filtered(fit, built, 1, slice(-steps, None)), targets, [], False)
    if needed and inputs is None and any(np.isnan(found.value[-1]) for found in whole.values()):
        example = ", ".join(f"{name!r}: values" for name in sorted(needed))
        raise DataError(f"this forecast needs the future inputs. Give inputs={{{example}}}.")
    return Named(
        {
            name: replace(
                p,
                value=p.value[-steps:],
                spread=p.spread[-steps:],
                observation_spread=p.observation_spread[-steps:],
            )
            for name, p in whole.items()
        }
    )


def in_sample(fit: Estimates, horizon: int | None) -> Named[Prediction]:
    """The outputs of a recursion, as predicted in the fit's own records and with its own errors."""
    problem = fit.task.problem.original
    problem = problem.with_noise(problem.noise.frozen(fit.uncertainty.variances))
    built = Built(problem, fit.task.pairing, {})
    return _wrapped(fit, built, filtered(fit, built, horizon), [*fit.task.spec.sensors], [], True)


def _continued_labels(fit: Estimates, spec: Spec, table: Table, record: int, steps: int) -> Columns:
    """A record keeps a label that it has had throughout. Any other is among the inputs."""
    problem, headers, found = fit.task.problem, headers_for(fit, table), Columns()
    for grouping, numbers in spec.groups.numbers.items():
        name, named = label_variable(grouping), group_headers(grouping, headers)
        past = problem.values[name][0, problem.layout.spans(name)[record]]
        is_given = np.ptp(past) > 0 or all(header in table for header in named)
        (added,) = label_numbers([table], named, numbers, []) if is_given else [past[-1]]
        if added.shape not in ((), (steps,)):
            raise DataError(f"the inputs have {added.size} labels of {grouping}, but need {steps}.")
        found[name] = [np.r_[past, np.broadcast_to(added, steps)]]
    return found


def _targets(spec: Spec, target: object, absent: frozenset[str]) -> Sequence[str]:
    if target is not None and (names := require_names(target, spec.visible, "target", "variable")):
        return names
    if has_outputs(spec) and not (spec.doubt and absent):
        return sorted(spec.outputs - spec.noise)
    if not absent:
        raise ModelError(
            "the equations do not say which variable is the output. Name the one to predict with "
            "target=, or declare the model with outputs=."
        )
    return sorted(absent)


def _build(
    fit: Estimates, spec: Spec, columns: Columns, tables: Sequence[Table], options: Options
) -> Built:
    """The problem for new columns, in which those that are absent are all gaps."""
    if not columns:
        raise DataError(f"the data have none of the model's columns, {spec.visible}.")
    lengths = [
        max((records[r].shape for records in columns.values()), default=())
        for r in range(len(tables))
    ]
    whole = {name: columns[name] for name in spec.groups.variables}
    for name in spec.variables:
        if name in spec.measured:
            shape = np.shape(as_records(fit.presumed[name])[0]) if spec.is_free_form else None
            shapes = lengths if name in spec.series or shape is None else [shape] * len(tables)
            arrays = columns.get(name) or [np.full(each, np.nan) for each in shapes]
            is_complex = name in fit.task.pairing.parts
            if not is_complex and any(map(np.iscomplexobj, arrays)):
                raise DataError(f"{name} was real in the fit, but is complex in the new data.")
            whole[name] = [array + 0j for array in arrays] if is_complex else arrays
    return build_problem(spec, whole, tables, options, needs_errors=False)


def filtered(
    fit: Estimates, built: Built, horizon: int | None, pooled: slice | None = None
) -> _Moments:
    """Run the recursion as a filter, and add the variance that the parameters give."""
    from xlsmodel.simulation.filtering import look_ahead  # numba is slow to import

    problem, moves = with_fitted_groups(fit, built.problem, pooled)
    theta = fit.run.phi[:, : len(moves.theta)]
    if counted := problem.noise.counted:  # weights from the readings would favour the low ones
        problem = with_means(problem, eliminate(problem, theta).entries(counted), LEAST_MEAN)

    def moved(centre: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return centre + _STEP * np.nan_to_num(np.vstack([0 * centre, steps, -steps]))

    entries = {name: moved(problem.values[name], steps) for name, steps in moves.entries.items()}
    shaken = replace(problem, values=problem.values | entries)
    ahead = look_ahead(shaken, moved(theta, moves.theta.T), horizon)
    values: Vector = {}
    true: Vector = {}
    measured: Vector = {}
    for name, paths in ahead.values.items():
        up, down = np.split(paths[1:], 2)
        added = moves.variance((up - down) / (2 * _STEP)) + 0 * moves.theta.sum()
        values[name], true[name] = paths[:1], ahead.true_variances[name] + added
        measured[name] = ahead.measured_variances[name] + added
    # A relative error is a share of what is predicted, which the filter did not yet know.
    relative = problem.noise.magnitudes.keys() & values.keys()
    shares = problem.noise.root.columns_in(problem.noise.blocks).row_squares()
    for name in relative & shares.keys():
        parts = next((pair for pair in built.pairing.parts.values() if name in pair), (name,))
        measured[name] = true[name] + shares[name] * sum(values[part] ** 2 for part in parts)
    for name in values.keys() & {*counted}:
        measured[name] = true[name] + np.maximum(values[name], 0.0)
    return _Moments(values, true, measured)


def _row_errors(spec: Spec) -> list[Source]:
    return [*spec.written, *(spec.noise - spec.by_label.keys())]


def _solved(
    fit: Estimates,
    spec: Spec,
    columns: Columns,
    tables: Sequence[Table],
    targets: Sequence[str],
    sigma: object,
    is_list: bool,
) -> Named[Prediction]:
    """The targets as gaps, for the equations to fill from all the other columns."""
    equations, readings = _row_errors(spec), columns.keys() & spec.measured - {*targets}
    if spec.doubt:  # a lone curve has no direction, and is drawn from whichever side is given
        is_forward = len(spec.written) == 1 and (spec.groups.declared or spec).is_static
    else:
        is_forward = spec.outputs >= {*targets} and not readings & spec.outputs
    if not is_forward and not readings & (readings if spec.doubt else spec.outputs):
        others = sorted((spec.sensors if spec.outputs else spec.measured) - {*targets})
        advice = f"Give readings of {listed(others)}." if others else "Name fewer targets."
        raise DataError(f"there is nothing to predict {listed(targets)} from. {advice}")
    sigmas = new_sigmas(fit, tables, sigma, exact=readings if is_forward else ())
    require_known(spec, sigmas, [*readings, *(() if is_forward else equations)])
    is_unknown = any(sigmas[number] is None for number in equations)
    unknown = [name for name in targets if is_unknown or sigmas.get(name, 0.0) is None]

    # A gap in an exact variable may only drop its rows, so each target has a sigma for now.
    bare = {name for name in targets if name in spec.measured and not sigmas.get(name)}
    options = options_for(fit, tables, sigmas | dict.fromkeys(bare, 1.0))
    if spec.known.intersection(targets):
        spec = replace(spec, known=spec.known.difference(targets))
    blanked = {
        n: [a * np.nan for a in arrays] if n in targets else arrays for n, arrays in columns.items()
    }
    built = _build(fit, spec, blanked, tables, options)
    pairing = built.pairing
    theta = fit.run.phi[:, : fit.task.objective.plan.count]
    parts = pairing.split(dict.fromkeys(targets, 0.0))
    unmeasured = pairing.split(dict.fromkeys(bare, 0.0))
    pooled = None if parts.keys() <= {*built.problem.layout.series} else slice(None)
    problem, moves = with_fitted_groups(fit, built.problem, pooled)
    if not (problem.kernel.linear_in_data or problem.spec.is_free_form):
        problem = replace(problem, values=problem.values | nearest_fitted(fit, problem))

    problem = _without_void_rows(problem, theta)
    errors = problem.layout.errors.keys() if is_forward else set()
    noise = problem.noise.only(lambda key: key not in parts and key not in errors)
    truth = Presumed(problem.with_noise(noise), theta)
    values, effects = truth.values, effects_on(truth, moves)
    # A true value is its reading + F u, so with the target's noise in place the gap is a reading.
    entries = truth.inner.entries(problem.spec.variable_set & problem.noise.uncertain)
    noise = with_means(problem, entries, LEAST_MEAN).noise.only(lambda key: key not in unmeasured)
    noise = replace(noise, magnitudes=magnitudes(entries, noise.magnitudes, pairing))
    seen = Linearisation(problem.with_noise(noise), theta, entries)
    gaps = seen.root.rows_in(parts).columns_in(noise.free)
    measured = KKTSystem(seen.problem, seen.whitened).variances(gaps)
    true = truth.inner.system.variances(truth.inner.linearisation.root.rows_in(parts))
    found = _Moments(values, combine(true, effects), combine(measured, effects))
    return _wrapped(fit, built, found, targets, unknown, is_list)


def effects_on(truth: Presumed, moves: Moves) -> Vector:
    """The variance that the fit's own errors give each true value."""
    changes, here = truth.moves(moves.theta), truth.inner.linearisation
    if moves.entries:
        tracked = replace(here.problem, tracked=frozenset(map(str, moves.entries)))
        slopes = Linearisation(tracked, here.phi, truth.inner.entries(tracked.gaps)).data_jacobian
        changes = combine(changes, slopes({name: v[:, None] for name, v in moves.entries.items()}))
    return {name: moves.variance(each[:, 0]) for name, each in truth.responses(changes).items()}


def _without_void_rows(problem: Problem, theta: np.ndarray) -> Problem:
    """Less the rows outside the model's domain, whose NaN would spread through the solve."""
    residuals = Linearisation(problem, theta).residual
    if not problem.is_separable:
        void = {n: mask for n, each in residuals.items() if (mask := ~np.isfinite(each)).any()}
        void = {number: mask | problem.masked.get(number, False) for number, mask in void.items()}
        return replace(problem, masked=problem.masked | void)
    is_void = ~np.isfinite(sum(residuals.values()))
    return problem.without_rows_of(dict.fromkeys(problem.layout.series, is_void))


def _wrapped(
    fit: Estimates,
    built: Built,
    found: _Moments,
    targets: Sequence[str],
    unknown: Sequence[str],
    is_list: bool,
) -> Named[Prediction]:
    task = replace(fit.task, problem=built.problem, pairing=built.pairing)
    values, *variances = found
    value = by_variable(task, values, is_list)
    true, measured = (
        by_variable(task, {n: np.sqrt(variance[n] + 0 * values[n]) for n in variance}, is_list)
        for variance in variances
    )
    measured |= {name: each(lambda errors: errors * np.nan, true[name]) for name in unknown}
    dof, counted = degrees(fit), built.problem.noise.counted
    return Named(
        {n: Prediction(value[n], true[n], dof, measured[n], is_count=n in counted) for n in targets}
    )
