"""Whatever a reader of a fit should be warned of, in plain words."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from xlsmodel.errors import listed
from xlsmodel.estimation.counts import MORE_SCATTER
from xlsmodel.estimation.solvers.loop import Status
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.reports.bias import biases
from xlsmodel.results.reports.laws import notes_on_laws
from xlsmodel.results.reports.report import chance, counted
from xlsmodel.results.reports.twins import equal_minima
from xlsmodel.results.reports.words import error_owner, levels
from xlsmodel.results.samples import (
    as_records,
    discounted,
    place_name,
    rows_of,
)
from xlsmodel.symbolic.names import base_of

# The p-values of the cost beyond which the scatter is too large, or too small, to pass in silence.
_MISFIT, _CLOSE_FIT = 0.01, 0.999
_STRONG_CORRELATION = 0.99
_MOST_PLACES = 5


def doubts(fit: Estimates) -> list[str]:
    """The notes of a summary, the gravest first."""
    if not fit.converged:
        return [
            f"The solver {Status(fit.run.status[0])!s}. These numbers are its last iterate, "
            "not an estimate. Give start=, raise max_iter, or try another solver."
        ]
    grave = (equal_minima, _complex_parameters, biases, _misfit, _constraints, _levels)
    others = (_correlation, _robustness, _omissions, notes_on_laws)
    return [note for check in (*grave, *others) for note in check(fit)]


def misfits(fit: Estimates) -> bool:
    """Whether the cost is too high for the errors that were stated."""
    pvalue = fit.pvalue
    return fit.task.options.weights is None and pvalue is not None and pvalue < _MISFIT


def _misfit(fit: Estimates) -> Iterator[str]:
    if fit.dof <= 0:
        yield "No degrees of freedom are left, so the data cannot test the model."
    elif fit.task.problem.noise.counted:
        if misfits(fit):
            yield (
                "The counts scatter more than Poisson's law allows, so the standard errors are too "
                f"small, or the model is wrong. {MORE_SCATTER}"
            )
    elif misfits(fit):
        yield (
            f"The scatter is {np.sqrt(fit.mswd):.3g} times what the sigmas allow, so the standard "
            "errors are too small. Look for outliers with diagnose(), revise the model, or let the "
            "data set the level with xm.ESTIMATE or absolute_sigma=False."
        )
    elif fit.task.options.weights is None and (fit.pvalue or 0) > _CLOSE_FIT:
        yield (
            f"The scatter is only {np.sqrt(fit.mswd):.2g} times what the sigmas imply "
            f"({chance(1 - (fit.pvalue or 0))}). They may be overstated."
        )


def _constraints(fit: Estimates) -> Iterator[str]:
    if active := fit.uncertainty.active_constraints():
        yield f"Active constraint{'s' * (len(active) > 1)}: {listed(active, 6)}."
    if reason := fit.uncertainty.withheld():
        yield reason


def _levels(fit: Estimates) -> Iterator[str]:
    for name, value, _ in levels(fit):
        if value == 0:
            yield (
                f"The {name} is estimated at zero: the other errors explain all the scatter. The "
                "standard errors take it as exactly zero."
            )


def _complex_parameters(fit: Estimates) -> Iterator[str]:
    task = fit.task
    names = [n for n in (*task.spec.parameters, *task.spec.groups.inner) if n in task.pairing.parts]
    names = [n for n in names if task.pairing.of(n)[0] not in task.problem.fixed]
    if names and task.options.real is None:
        stems = [*dict.fromkeys(map(base_of, names))]
        yield (
            f"{listed(stems, 6)} came out complex, like the data, because real= was left out. Name "
            f'those that are real, as in real="{" ".join(stems[:6])}"; or if none is, give real=[].'
        )


def _correlation(fit: Estimates) -> Iterator[str]:
    names, covariance = (
        fit.task.objective.problem.kernel.free,
        fit.uncertainty.root @ fit.uncertainty.root.T,
    )
    sizes = fit.uncertainty.errors[0, : len(names)]
    correlations = np.triu(
        np.nan_to_num(covariance / np.outer(sizes, sizes), posinf=0, neginf=0), 1
    )
    strong = np.argwhere(np.abs(correlations) > _STRONG_CORRELATION)
    if len(strong):
        i, j = max(strong, key=lambda at: abs(correlations[*at]))
        others = f", as are {counted(len(strong) - 1, 'other pair')}" * (len(strong) > 1)
        digits = int(np.clip(1 - np.log10(max(1 - abs(correlations[i, j]), 1e-12)), 4, 9))
        yield (
            f"{names[i]} and {names[j]} are strongly correlated ({correlations[i, j]:.{digits}f})"
            f"{others}. Combine them with derived() or cov, not by their standard errors."
        )


def _robustness(fit: Estimates) -> Iterator[str]:
    for source, records in discounted(fit).items():
        sizes, rows = np.hstack(records), rows_of(fit, source)
        if count := np.count_nonzero(sizes):
            owners, numbers = np.repeat(range(len(rows)), list(map(len, rows))), np.hstack(rows)
            worst = np.argsort(-sizes)[: min(count, _MOST_PLACES)]
            adjusted = fit.adjustments[source] if isinstance(source, str) else sizes
            read = np.isfinite(np.hstack(as_records(adjusted))).sum()
            places = listed(place_name(fit, owners[at], numbers[at]) for at in worst)
            yield (
                f"The loss discounted {count:,} of the {read:,} errors of "
                f"{error_owner(fit, source)}"
                f"{', most of all' if count > _MOST_PLACES else ':'} {places}."
            )


def _omissions(fit: Estimates) -> Iterator[str]:
    task, problem = fit.task, fit.task.objective.problem
    first_parts = {task.pairing.of(n)[0] for n in range(len(task.spec.equations))}
    dropped = sum(
        int((masked & problem.layout.measured(key)).sum())
        for key, number in problem.layout.errors.items()
        if number in first_parts and (masked := problem.masked.get(number)) is not None
    )
    if dropped and not problem.readings:  # where most rows are steps between the readings
        yield f"Missing values leave {counted(dropped, 'row')} of the equations out of the fit."
    if fit.uncertainty.observations[0] < problem.surplus[0]:
        yield "Some exact equations repeat what others say. They add no degrees of freedom."
    if task.problem.gaps:
        lost = {
            name: int(np.isnan(np.hstack(as_records(values))).sum())
            for name, values in fit.presumed.items()
        }
        if where := [f"{counted(n, 'value')} of {name}" for name, n in lost.items() if n]:
            yield f"Nothing determines {listed(where, 6)}: presumed holds NaN there."
