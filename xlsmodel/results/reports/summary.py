"""The summary of a fit, and its estimates as a frame."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from xlsmodel.errors import listed
from xlsmodel.estimation.closed_loop import ClosedLoop
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.plan import Covariance
from xlsmodel.problem.uncertainties import describe
from xlsmodel.results.confidence.intervals import conf_int
from xlsmodel.results.confidence.limits import profile_helps
from xlsmodel.results.confidence.weak_levels import swayed
from xlsmodel.results.estimates import Estimates, quietly
from xlsmodel.results.frames import import_pandas
from xlsmodel.results.reports.doubts import doubts, levels, misfits
from xlsmodel.results.reports.report import Report, Summary, chance, counted, rounded
from xlsmodel.results.samples import Source, measured, source_key, source_name
from xlsmodel.symbolic.printing import with_outputs

if TYPE_CHECKING:
    import pandas

_MOST_EQUATIONS = 6
_MOST_VALUES = 30


def summarise(fit: Estimates) -> Summary:
    """The verdict, the model, the estimates, the goodness of fit, and then any doubts."""
    notes = doubts(fit)
    return Summary(
        Report(
            _verdict(fit, notes),
            [*_facts(fit)],
            _table(fit) or _reconciled(fit),
            [*_figures(fit)],
            notes,
        )
    )


@quietly
def to_frame(fit: Estimates) -> pandas.DataFrame:
    """A pandas frame with a row for each parameter: estimate, stderr, low and high."""
    pandas = import_pandas()
    intervals = conf_int(fit)
    return pandas.DataFrame(
        [(value, fit.stderr[name], *intervals[name]) for name, value in fit.params.items()],
        pandas.Index(list(fit.params), name="parameter"),
        ["estimate", "stderr", "low", "high"],
    )


def _verdict(fit: Estimates, notes: list[str]) -> str:
    flaws = ["biased"] * any(note.startswith("Biased") for note in notes)
    flaws += ["a poor fit"] * misfits(fit)
    state = (
        "Converged" + f", but {listed(flaws)}" * bool(flaws) if fit.converged else "NOT CONVERGED"
    )
    objective, steps = fit.task.objective, counted(len(fit.history) - 1, "iteration")
    extras = ["a robust loss"] * objective.plan.is_robust
    extras += ["a penalty"] * bool(objective.constraints.penalties)
    extras += ["a closed loop"] * isinstance(objective, ClosedLoop)
    extras += ["a prior"] * bool(objective.evidence)
    method = f"{objective.criterion.title} ({fit.criterion})"
    method += f" with {listed(extras)}" * bool(extras)
    return f"{state}: {method} by {fit.solver}, {steps}."


def _facts(fit: Estimates) -> Iterator[tuple[str, str]]:
    spec, layout = fit.task.spec, fit.task.problem.layout
    # The choice of outputs changes an estimate only through the terms that a criterion adds.
    names_outputs = bool(fit.task.objective.criterion.terms)
    lines = [*with_outputs(spec)]
    for number, (text, output) in enumerate(lines[:_MOST_EQUATIONS]):
        role = f"   (generates {output})" if names_outputs and output else ""
        yield "" if number else "Model", text + role
    if hidden := len(lines[_MOST_EQUATIONS:]):
        yield "", f"and {counted(hidden, 'more equation')}"
    if fit.task.problem.origins:
        layout = fit.task.problem.origins.problem.layout
    size = counted(sum(layout.samples), "sample")
    if not layout.series:
        entries = (layout.sizes[fit.task.pairing.of(n)[0]] for n in spec.variables)
        size = counted(sum(entries), "value")
    yield "Data", size + f" in {counted(layout.records, 'record')}" * fit.listed
    yield "Errors in", _sources(fit)


def _sources(fit: Estimates) -> str:
    task, options = fit.task, fit.task.options
    noisy = task.problem.original.noise.noisy

    def having_errors(sources: Iterable[Source]) -> list[str]:
        parts = task.pairing.parts
        return [
            source_name(s, task.spec.equation_numbers)
            for s in sources
            if source_key(parts.get(s, (s,))[0]) in noisy
        ]

    variables, equations = (
        having_errors(task.spec.variables),
        having_errors(range(len(task.spec.equations))),
    )
    if len(equations) == len(task.spec.equations):
        equations = [f"the equation{'s' * (len(equations) > 1)}"]
    extras = [
        text
        for given, text in (
            (options.correlation or options.covariance or fit.correlation, "correlated"),
            (task.problem.noise.counted, "Poisson counts"),
            (options.loss, f"{options.loss} on the measurements"),
            (options.equation_loss, f"{options.equation_loss} on the equations"),
        )
        if given
    ]
    return "; ".join([listed(variables + equations, 8), *extras])


def _table(fit: Estimates) -> list[tuple[str, ...]]:
    task, rows = fit.task, []
    intervals = conf_int(fit)
    for name, value in fit.params.items():
        error = fit.stderr[name]
        if task.pairing.of(name)[0] in task.problem.fixed:
            rows.append((name, rounded(value, 0), "fixed", ""))
        elif math.isfinite(error):
            low, high = (rounded(end, error) for end in intervals[name])
            rows.append((name, rounded(value, error), rounded(error, error), f"{low} to {high}"))
        else:
            rows.append((name, rounded(value, 0), "none", ""))
    for name, value, error in levels(fit):
        shown = rounded(error, error) if math.isfinite(error) else "none"
        rows.append((name, rounded(value, error), shown if value else "at zero", ""))
    header = ("", "estimate", "std. error", "95% interval")
    return [row[: 3 + any(cells[3] for cells in rows)] for row in (header, *rows)] if rows else []


def _reconciled(fit: Estimates) -> list[tuple[str, ...]]:
    """Where there is nothing else to estimate, a few single values are the result."""
    names, values = fit.task.spec.variables, measured(fit)
    if fit.listed or len(names) > _MOST_VALUES or any(np.size(v) > 1 for v in values.values()):
        return []
    rows: list[tuple[str, ...]] = [("", "measured", "estimate", "std. error")]
    for name in names:
        numbers = (values[name], fit.presumed[name], fit.presumed_stderr[name])
        given, value, error = (np.ravel(each)[0].item() for each in numbers)
        shown = "" if np.isnan(given) else rounded(given, 0)
        rows.append((name, shown, rounded(value, error), rounded(error, error)))
    return rows


def _figures(fit: Estimates) -> Iterator[tuple[str, str]]:
    objective, pvalue = fit.task.objective, fit.pvalue
    cost = [f"{fit.cost:.6g} on {counted(fit.dof, 'degree')} of freedom"]
    has_counts = bool(objective.problem.noise.counted)
    if fit.dof > 0 and not (has_counts or objective.problem.limits) and _has_given_sigmas(fit):
        cost.append(f"MSWD {fit.mswd:.3g}")
    if pvalue is not None and fit.task.options.weights is None:
        cost.append(chance(pvalue))
    yield "Deviance" if has_counts else "Cost", ", ".join(cost)
    if fit.loglike is not None and np.isfinite(fit.loglike) and fit.task.options.weights is None:
        yield "Likelihood", f"log {fit.loglike:.2f}, AIC {fit.aic:.2f}, BIC {fit.bic:.2f}"
    if not fit.uncertainty.is_distorted[0]:
        yield "Std. errors", _convention(fit)
    if names := [*compress(objective.problem.kernel.free, swayed(fit.uncertainty).marks[0])]:
        method = "by profile" if profile_helps(fit.task) else "widened"
        reason = "few counts inform the fit" if has_counts else "a noise level may be zero"
        yield "Intervals", f"{method} for {listed(names, 6)}, as {reason}"
    inner = eliminate(objective.smoothed.problem, fit.run.phi)
    yield "Factorisation", inner.system.factor.name


def _has_given_sigmas(fit: Estimates) -> bool:
    """Whether the MSWD tests anything: an estimated level makes it one, or a mere variance."""
    stated = describe(fit.task.spec, fit.task.options)
    is_rescaled = not stated.absolute and bool(stated.sigma or stated.covariance)
    return stated.weights is None and (is_rescaled or not fit.task.problem.noise.levels)


def _convention(fit: Estimates) -> str:
    objective, options = fit.task.objective, fit.task.options
    noise, covariance = objective.problem.noise, objective.plan.covariance
    kernel = objective.problem.kernel
    kind = "allowing for noisy inputs" if kernel.coupled or kernel.curved_in else "classical"
    if covariance is Covariance.INFORMATION:
        kind = "observed information"
    if covariance is Covariance.FISHER:
        kind = "expected information, by Poisson's law"
    elif covariance is Covariance.OBSERVED:
        kind = "robust, from the observed scatter"
    elif noise.has_one_scale:
        kind += ", scaled by the scatter"
    elif noise.levels:
        kind += ", with estimated noise levels"
    elif options.weights is not None:
        kind += ", valid only if the weights are inverse variances"
    else:
        kind += ", with the sigmas as given (absolute)"
    return kind
