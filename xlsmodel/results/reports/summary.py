"""The summary of a fit."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import compress

import numpy as np

from xlsmodel.errors import listed
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.plan import Covariance
from xlsmodel.problem.uncertainties import describe
from xlsmodel.results.confidence.limits import profile_helps
from xlsmodel.results.confidence.rough_levels import has_group_levels, has_rough_levels
from xlsmodel.results.confidence.weak_levels import swayed
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.reports.doubts import doubts, misfits
from xlsmodel.results.reports.report import Report, Summary, chance, counted
from xlsmodel.results.reports.tables import estimates, reconciled
from xlsmodel.results.reports.words import has_noisy_inputs, method, sources_of_error
from xlsmodel.symbolic.printing import with_outputs

_MOST_EQUATIONS = 6


def summarise(fit: Estimates, level: float, details: bool) -> Summary:
    """The verdict, the model, the estimates, the goodness of fit, and then any doubts."""
    table = estimates(fit, level, details) or reconciled(fit)
    notes, figures = doubts(fit), [*_figures(fit)]
    if table and not fit.uncertainty.is_distorted[0]:
        figures += _conventions(fit)
    if details:
        figures += _details(fit)
    symbols = {row[0] for row in table} & {*fit.params, *fit.task.spec.variables}
    facts = [*_facts(fit, None if details else _MOST_EQUATIONS)]
    return Summary(Report(_verdict(fit, notes), facts, table, figures, notes, symbols))


def _verdict(fit: Estimates, notes: list[str]) -> str:
    flaws = ["biased"] * any(note.startswith("Biased") for note in notes)
    flaws += ["a poor fit"] * misfits(fit)
    state = (
        "Converged" + f", but {listed(flaws)}" * bool(flaws) if fit.converged else "NOT CONVERGED"
    )
    has_searched = len(fit.history) > 1 or not fit.converged
    return f"{state}: {method(fit)}{f' by {_search(fit)}' * has_searched}."


def _search(fit: Estimates) -> str:
    return f"{fit.solver}, {counted(len(fit.history) - 1, 'iteration')}"


def _facts(fit: Estimates, most: int | None) -> Iterator[tuple[str, str]]:
    spec = fit.task.spec
    # The choice of outputs changes an estimate only through the terms that a criterion adds.
    names_outputs = bool(fit.task.objective.criterion.terms)
    lines = [*with_outputs(spec)]
    for number, (text, output) in enumerate(lines[:most]):
        role = f"   (generates {output})" if names_outputs and output else ""
        yield "" if number else "Model", text + role
    if hidden := len(lines) - len(lines[:most]):
        yield "", f"and {counted(hidden, 'more equation')}"
    yield "Data", _data(fit)
    if sizes := [f"{len(labels):,} of {by}" for by, labels in spec.groups.labels.items()]:
        yield "Groups", "; ".join(sizes)
    yield "Errors in", sources_of_error(fit)


def _data(fit: Estimates) -> str:
    spec, problem, clocks = fit.task.spec, fit.task.problem.original, fit.reading.clocks
    layout, parts = problem.layout, {n: fit.task.pairing.of(n)[0] for n in spec.variables}
    size = counted(sum(layout.samples), "sample")
    if not layout.series:
        size = counted(sum(layout.sizes[part] for part in parts.values()), "value")
    size += f" in {counted(layout.records, 'record')}" * fit.listed
    if clocks and len(clocks) == 1:
        size += f", from {clocks[0].shown(0)} to {clocks[0].shown(-1)}"
    gapped = (parts[name] for name in spec.measured if parts[name] in problem.gaps)
    missing = sum(int((problem.gaps[part] & layout.measured(part)).sum()) for part in gapped)
    return size + f"; {counted(missing, 'reading')} missing" * bool(missing)


def _figures(fit: Estimates) -> Iterator[tuple[str, str]]:
    problem, pvalue = fit.task.objective.problem, fit.pvalue
    has_counts, has_law = bool(problem.noise.counted), fit.task.options.weights is None
    freedom = f"{counted(fit.dof, 'degree')} of freedom"
    cost = [f"{_cost_name(fit)}{fit.cost:.6g} on {freedom}"]
    if fit.dof > 0 and not (has_counts or problem.limits) and _has_given_sigmas(fit):
        cost.append(f"MSWD {fit.mswd:.3g}")
    if pvalue is not None and has_law:
        cost.append(chance(pvalue))
    if len(problem.noise.levels) > 1:  # whose estimates leave the cost nothing to say
        yield "Residuals", freedom
    else:
        yield "Deviance" if has_counts else "Cost", ", ".join(cost)
    if fit.loglike is not None and np.isfinite(fit.loglike) and has_law:
        yield "Likelihood", f"log L {fit.loglike:.2f}, AIC {fit.aic:.2f}, BIC {fit.bic:.2f}"


def _cost_name(fit: Estimates) -> str:
    objective, noise = fit.task.objective, fit.task.objective.problem.noise
    is_altered = objective.plan.is_robust or objective.constraints.penalties
    if is_altered or noise.counted or objective.problem.limits or fit.task.options.weights:
        return ""
    if _has_given_sigmas(fit):
        return "chi-square "
    return "sum of squares " if noise.has_one_scale else ""


def _conventions(fit: Estimates) -> Iterator[tuple[str, str]]:
    problem = fit.task.objective.problem
    yield "Std. errors", _convention(fit)
    marks = () if has_group_levels(fit.uncertainty) else swayed(fit.uncertainty).marks[0]
    if names := [*compress(problem.kernel.free, marks)]:
        way = "by profile" if profile_helps(fit.task) else "widened"
        reason = "few counts inform the fit" if problem.noise.counted else "the signal is faint"
        if problem.readings and not problem.noise.counted:
            reason = "the standard error changes across the interval"
        reason = "a noise level may be zero" if fit.task.objective.plan.levels else reason
        yield "Intervals", f"{way} for {listed(names, 6)}, as {reason}"
    elif has_rough_levels(fit.uncertainty)[0]:
        yield "Intervals", "by Student's t, with Satterthwaite's degrees of freedom"


def _details(fit: Estimates) -> Iterator[tuple[str, str]]:
    objective = fit.task.objective
    yield "Criterion", f"{objective.criterion.title} ({fit.criterion}), cost {fit.cost:.10g}"
    yield "Solver", _search(fit)
    yield "Factorisation", eliminate(objective.smoothed.problem, fit.run.phi).system.factor.name


def _has_given_sigmas(fit: Estimates) -> bool:
    """Whether the MSWD tests anything: an estimated level makes it one, or a mere variance."""
    stated = describe(fit.task.spec, fit.task.options)
    is_rescaled = not stated.absolute and bool(stated.sigma or stated.covariance)
    return stated.weights is None and (is_rescaled or not fit.task.problem.noise.levels)


def _convention(fit: Estimates) -> str:
    objective, options = fit.task.objective, fit.task.options
    noise, covariance = objective.problem.noise, objective.plan.covariance
    kind = "allowing for noisy inputs" if has_noisy_inputs(fit) else "classical"
    if covariance is Covariance.INFORMATION:
        kind = "observed information"
    if covariance is Covariance.FISHER and noise.counted:
        kind = "expected information, by Poisson's law"
    elif covariance is Covariance.OBSERVED:
        kind = "robust, from the observed scatter"
    elif noise.has_one_scale:
        kind += ", scaled by the scatter"
    elif noise.levels:
        kind += ", with estimated noise levels" + " (REML)" * objective.plan.is_reml
    elif options.weights is not None:
        kind += ", valid only if the weights are inverse variances"
    else:
        kind += ", with the sigmas as given (absolute)"
    return kind
