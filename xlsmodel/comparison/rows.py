"""The rows that several models can all explain."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from xlsmodel.errors import DataError, ModelError, listed
from xlsmodel.estimation.task import Task
from xlsmodel.problem.diffuse import initial_entries
from xlsmodel.problem.problem import Problem
from xlsmodel.results.fit import Fit


def _row_samples(problem: Problem) -> dict[int, np.ndarray]:
    """The sample that each row explains, counted through all records.

    An equation that reads latent variables alone explains none, and is left out.
    """
    layout, spec, found = problem.layout, problem.spec, {}
    if layout.series:
        samples = np.cumsum(layout.measured(layout.series[0])) - 1
        for number, (equation, rows) in enumerate(zip(spec.equations, layout.rows, strict=True)):
            if any(
                s.variable in layout.series and s.variable in spec.measured for s in equation.slots
            ):
                found[number] = samples[len(samples) - rows.size :]
    return found


def _spent_on_states(problem: Problem) -> int:
    """The first samples of a record, which have rows but only determine the latent variables."""
    spec, layout = problem.spec, problem.layout
    states = (spec.latent - spec.noise) & spec.outputs & {*layout.series}
    if spec.doubt or not states:
        return 0
    initial, first = initial_entries(problem, problem.entries_read()), layout.spans(min(states))[0]
    count = sum(int(initial[name][0, first].sum()) for name in states)
    return count // max(len(spec.sensors), 1)


def unshared_samples(problems: Sequence[Problem]) -> np.ndarray | None:
    """The samples that some model cannot explain: those with gaps, or those that start its lags."""
    if any(p.spec.is_free_form or p.origins or not p.layout.series for p in problems):
        return None
    lengths = problems[0].layout.samples
    if any(problem.layout.samples != lengths for problem in problems):
        return None
    gaps, lost = np.zeros(sum(lengths), bool), 0
    for problem in problems:
        layout = problem.layout
        for name in layout.series:
            if name in problem.gaps and name in problem.spec.measured:
                gaps |= problem.gaps[name][0, layout.measured(name)]
        sizes = [layout.rows[number].size + layout.padding for number in _row_samples(problem)]
        if sizes:
            lost = max(lost, problem.length - min(sizes) + _spent_on_states(problem))
    if not any(problem.spec.is_lagged for problem in problems):
        return gaps
    # A recursion bridges its gaps, once it has had enough complete samples to start from.
    unshared = np.zeros_like(gaps)
    for end, length in zip(np.cumsum(lengths), lengths, strict=True):
        missing = np.r_[0, np.cumsum(gaps[end - length : end])]
        starts = np.flatnonzero(missing[lost:] == missing[: max(length + 1 - lost, 0)])
        unshared[end - length :][: starts[0] + lost if len(starts) else length] = True
    return unshared


def without(task: Task, unshared: np.ndarray | None) -> Task:
    """The same fit, less the rows for these samples and the gaps that only they read."""
    if unshared is None or not unshared.any():
        return task
    problem = task.problem
    masked = dict(problem.masked)
    if spent := _spent_on_states(problem):
        unshared = unshared & np.roll(unshared, -spent)
    for number, samples in _row_samples(problem).items():
        if unshared[samples].any():
            masked[number] = masked.get(number, False) | unshared[None, samples]
    problem = replace(problem, masked=masked)
    read = problem.entries_read()
    problem = problem.without_rows_of({n: gaps & ~read[n] for n, gaps in problem.gaps.items()})
    if problem.surplus[0] < len(problem.kernel.free) + len(problem.noise.levels):
        raise DataError(
            "the rows that all the models share are too few for it. For lagged models they begin "
            "after the first stretch without gaps that is as long as the longest lag."
        )
    return task.on(problem)


def require_comparable(fits: Mapping[Hashable, Fit]) -> int:
    """The number of rows, which must be the same for all."""
    specs = {name: fit.task.spec for name, fit in fits.items() if not fit.task.spec.doubt}
    outputs = {name: listed(sorted(spec.sensors)) for name, spec in specs.items()}
    rows = {
        name: int(fit.uncertainty.observations[0]) + fit.uncertainty.own_unknowns
        for name, fit in fits.items()
    }
    for found, fault in (
        (outputs, "different variables ({}). Write each with the same outputs."),
        (
            rows,
            "different numbers of rows ({}). That comes of gaps in the inputs, or of latent states "
            "that several outputs share. Give initial= for those, or compare fit.score() instead.",
        ),
    ):
        if len({*found.values()}) > 1:
            each = "; ".join(f"{name!r}: {value}" for name, value in found.items())
            raise ModelError(f"the models cannot be compared, as they explain {fault.format(each)}")
    return rows[next(iter(rows))]
