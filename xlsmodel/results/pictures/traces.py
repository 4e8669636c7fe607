"""What the model says of each variable: its curves, its predictions, and its presumed values."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from xlsmodel.blocks import error_key
from xlsmodel.errors import XLSError
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.input.groups import group_headers, label_text
from xlsmodel.problem.samples import given_headers
from xlsmodel.results.canvas import BAND_LEVEL, MEASURED
from xlsmodel.results.derived import Estimate, quantile
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.new_data import prediction
from xlsmodel.results.pictures.arrangement import NO_GROUP, Axis, Groups, combined
from xlsmodel.results.pictures.marks import MOST_BANDS, SECOND, Trace, at_samples, drawn_among
from xlsmodel.results.pictures.scales import grid
from xlsmodel.results.pictures.sheet import Sheet, factors
from xlsmodel.results.samples import by_source, rows_of, source_key, titles
from xlsmodel.symbolic.kernel import Roles, build_kernel
from xlsmodel.symbolic.spec import label_variable

# The points of all the curves of one picture, and the fewest in one of them.
_MOST_POINTS, _FEWEST_POINTS = 3000, 100
# A free run that leaves the readings by so many times their range has run away.
_RUNAWAY = 2
_UNSEEN = "<a label of the population>"
# A nonlinear filter goes sample by sample, and takes some tenths of a second for so many.
_MOST_STEPS = 5000


def inputs(sheet: Sheet) -> dict[str, np.ndarray]:
    """The measured variables that no equation generates. A record's constant is as presumed."""
    fit = sheet.fit
    return {
        name: sheet.columns[name] if np.ndim(sheet.records[name][0]) else sheet.flat(values)
        for name, values in fit.presumed.items()
        if name in fit.task.spec.inputs
    }


def curves(
    sheet: Sheet,
    names: Sequence[str],
    axis: Axis,
    settings: np.ndarray,
    groups: Groups,
    unseen: Collection[str] = (),
) -> dict[str, Trace]:
    """One for each number among the ``settings``, whose samples share all inputs but the axis.

    The columns of labels in ``unseen`` get one that the fit does not know.
    """
    settings = np.where(np.isfinite(axis.values), settings, NO_GROUP)
    numbers = np.unique(settings[settings != NO_GROUP])
    members = [np.flatnonzero(settings == k) for k in numbers[drawn_among(len(numbers))]]
    most = max(_MOST_POINTS // len(members), _FEWEST_POINTS)
    grids = [grid(axis.values[rows], most) for rows in members]
    sizes, x = [*map(len, grids)], np.hstack(grids)
    firsts = np.repeat([rows[0] for rows in members], sizes)
    table = {name: column[firsts] for name, column in (inputs(sheet) | _labels(sheet)).items()}
    table |= {label_variable(column): np.full(len(x), _UNSEEN) for column in unseen}
    found = _predicted(sheet, [table | {str(axis.variable): x}], names)
    codes = groups.codes[firsts] if len(members) > 1 else None
    joins = np.cumsum(sizes)[:-1].tolist()
    return {name: Trace("fit", x, *found[name], codes, joins) for name in names}


def populations(sheet: Sheet, names: Sequence[str], axis: Axis, groups: Groups) -> dict[str, Trace]:
    """The curves with every random effect at zero, if there are any and they are few."""
    model = sheet.spec.groups
    closed = {model.of[name] for name in model.entries}
    unseen = {*model.columns} - {column for by in closed for column in by.split(", ")}
    others = [column for name, column in inputs(sheet).items() if name != axis.variable]
    fixed = [sheet.groupings[by].numbers for by in closed]
    settings, firsts = combined([sheet.as_one.codes, *others, *fixed])
    if not unseen or len(firsts) > MOST_BANDS:
        return {}
    if len(combined([groups.numbers, settings])[1]) > len(firsts):
        groups = Groups(np.full(sheet.size, NO_GROUP))
    found = curves(sheet, names, axis, settings, groups, unseen)
    look: dict[str, Any] = {"label": "population", "reach": None, "colour": MEASURED}
    return {name: trace._replace(**look) for name, trace in found.items()}


def _labels(sheet: Sheet) -> dict[str, np.ndarray]:
    """The columns that the model's groups read, with None where a sample has no label."""
    found = {}
    for by, labels in sheet.spec.groups.labels.items():
        columns, (codes, names, _) = by.split(", "), sheet.groupings[by]
        parts = zip(*(labels[name] for name in names), strict=True) if columns[1:] else [names]
        for column, part in zip(columns, parts, strict=True):
            found[label_variable(column)] = np.array([*map(label_text, part), None])[codes]
    return found


def at_rows(sheet: Sheet, names: Sequence[str]) -> dict[str, tuple[np.ndarray, np.ndarray | None]]:
    """What a model with no lags makes of each sample's inputs and factors, and half its band."""
    spec = sheet.spec
    if factors(spec):
        return {name: (_right_side(sheet, name), None) for name in names}
    table = inputs(sheet) | _labels(sheet) | {name: sheet.columns[name] for name in names}
    cuts = sheet.lengths.cumsum()[:-1] if spec.needs_order else 1
    columns = zip(*(np.split(column, cuts) for column in table.values()), strict=True)
    return dict(_predicted(sheet, [dict(zip(table, each, strict=True)) for each in columns], names))


def _predicted(
    sheet: Sheet, tables: Sequence[Mapping[str, np.ndarray]], names: Sequence[str]
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    fit, headers = sheet.fit, titles(sheet.fit)
    given = given_headers([sheet.spec], fit.task.options.columns)
    headers |= {label_variable(c): group_headers(c, given)[0] for c in sheet.spec.groups.columns}
    data = [{headers[name]: column for name, column in table.items()} for table in tables]
    # Where the outputs are in doubt, a prediction would not take the rest as exact by itself.
    exact = dict.fromkeys([*sheet.spec.inputs & sheet.spec.fallible, *sheet.spec.written], 0.0)
    found = prediction.predict(fit, data, names, 1, exact if sheet.spec.doubt else None)
    # The error of a constant moves the whole curve, which a prediction cannot know.
    parts = {fit.task.pairing.of(n)[0] for n in fit.task.spec.inputs}
    has_band = (parts & fit.task.problem.noise.uncertain) <= {*fit.task.problem.layout.series}
    return {n: (np.hstack(found[n].value), has_band * _reach(fit, found[n])) for n in names}


def _reach(fit: Estimates, estimate: Estimate) -> np.ndarray:
    return quantile(fit, BAND_LEVEL) * np.hstack(estimate.spread)


def _right_side(sheet: Sheet, name: str) -> np.ndarray:
    """At the presumed values; NaN unless the equation is a formula for this variable."""
    fit, presumed = sheet.fit, sheet.flat(sheet.fit.presumed[name])
    found = np.nan * presumed
    for number, equation in enumerate(sheet.spec.equations):
        output = equation.output
        if output and output.variable == name and equation.left == output.symbol:
            misses: Vector = {error_key(n): _miss(fit, n) for n in fit.task.pairing.of(number)}
            at = places_of(sheet, number)
            found[at] = presumed[at] - np.hstack(by_source(fit, misses)[number])
    return found


def _miss(fit: Estimates, number: int) -> np.ndarray:
    """Left less right side, without the row's own noise, which would make up any difference."""
    problem, entries = fit.truth.problem, fit.truth.values
    spec, equation = problem.spec, problem.spec.equations[number]
    noise = spec.noise.difference(factors(spec))
    data = problem.slots(number, entries)
    for place, slot in enumerate(equation.slots):
        if slot.variable in noise and not slot.fixed and slot.offset == max(equation.shifts):
            data[place] = 0 * data[place]
    arguments = data, problem.parameters(fit.run.phi), problem.times.get(number)
    blanks = 0 * entries[error_key(number)]
    return problem.kernel.bindings[number].in_data(*arguments).value + blanks


def places_of(sheet: Sheet, number: int | str) -> np.ndarray:
    """The sample that each row of an equation, or entry of a variable, belongs to."""
    starts = sheet.lengths.cumsum() - sheet.lengths
    return np.hstack([*map(np.add, rows_of(sheet.fit, number), starts)]).astype(int)


def along_samples(
    sheet: Sheet, names: Sequence[str], axis: Axis, groups: Groups
) -> dict[str, list[Trace]]:
    """The model's own account of each output, and presumed values where they are not the readings.

    The first trace of a variable is the one that has a band.
    """
    fit, spec = sheet.fit, sheet.spec
    label, said = _account(sheet, [name for name in names if name in spec.sensors])
    found: dict[str, list[Trace]] = {}
    for name in names:
        traces = found[name] = []
        is_noisy = name in spec.latent or _has_errors(fit, name)
        if is_noisy or np.isnan(sheet.columns[name]).any():
            traces.append(_presumed(sheet, name, axis, groups, is_noisy))
        if name in said and not (traces and np.allclose(said[name][0], traces[0].y, 1e-9, 0, True)):
            traces.append(at_samples(label, axis, *said[name], groups))
    if any(trace.label != label for traces in found.values() for trace in traces):
        for traces in (found[name] for name in said if found[name][-1].label == label):
            traces[-1] = traces[-1]._replace(colour=SECOND)
    return found


def _has_errors(fit: Estimates, source: str | int) -> bool:
    return source_key(fit.task.pairing.of(source)[0]) in fit.task.problem.original.noise.noisy


def _presumed(sheet: Sheet, name: str, axis: Axis, groups: Groups, is_noisy: bool) -> Trace:
    fit = sheet.fit
    values, errors = (sheet.flat(each[name]) for each in (fit.presumed, fit.presumed_stderr))
    reach = quantile(fit, BAND_LEVEL) * errors
    if np.iscomplexobj(values):
        reach = reach * (1 + 1j) / np.sqrt(2)
    if not is_noisy:  # a line through exact readings would say nothing, but across their gaps
        is_near = np.convolve(np.isnan(sheet.columns[name]), np.ones(3))[1:-1] > 0
        values = np.where(is_near, values, values * np.nan)
    return at_samples("presumed", axis, values, reach, groups)


def _account(
    sheet: Sheet, names: Sequence[str]
) -> tuple[str, Mapping[str, tuple[np.ndarray, np.ndarray | None]]]:
    """Where the equations are exact, the presumed values follow them and are account enough."""
    fit, spec = sheet.fit, sheet.spec
    names = [name for name in names if np.ndim(sheet.records[name][0]) and name in spec.series]
    if not names or spec.doubt or not any(_has_errors(fit, n) for n in range(len(spec.equations))):
        return "", {}
    if spec.is_static:
        return "fit", at_rows(sheet, names)
    # One step ahead, a slow system is close to its readings whatever the model. And a filter
    # follows the outliers that a loss on the readings has discounted.
    horizons = [None] * bool(spec.inputs) + [1] * (fit.task.options.loss is None)
    is_linear = build_kernel(spec, Roles(spec.outputs)).linear_in_data
    with suppress(XLSError):  # which says that the model does not run forwards in time
        for horizon in horizons if is_linear or sheet.size <= _MOST_STEPS else ():
            ahead = prediction.in_sample(fit, horizon)
            found = {n: (np.hstack(ahead[n].value), _reach(fit, ahead[n])) for n in names}
            if horizon or all(_stays_near(found[n][0], sheet.columns[n]) for n in names):
                return "one step ahead" if horizon else "free run", found
    return "fit", {name: (_right_side(sheet, name), None) for name in names}


def _stays_near(run: np.ndarray, readings: np.ndarray) -> bool:
    known = readings[~np.isnan(readings)]
    distances = np.abs(run - known.mean())
    is_known = ~np.isnan(distances)
    span = 2 * np.abs(known - known.mean()).max(initial=0)
    return bool(is_known.mean() > 0.5 and (distances[is_known] <= _RUNAWAY * span).all())
