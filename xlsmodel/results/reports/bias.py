"""The biases that remain in a fit, with their size where a better estimator can show it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

import numpy as np

from xlsmodel.blocks import Key
from xlsmodel.errors import XLSError, listed
from xlsmodel.estimation.auto import SOLVERS, choose_reviews
from xlsmodel.estimation.consistency import consistent_criterion
from xlsmodel.estimation.prepare import prepare
from xlsmodel.estimation.task import Task
from xlsmodel.problem.input.tables import read_tables
from xlsmodel.problem.uncertainties import describe
from xlsmodel.results.estimates import Estimates, solved
from xlsmodel.results.reports.report import rounded
from xlsmodel.results.samples import measured
from xlsmodel.symbolic.kernel import Roles, build_kernel


def biases(fit: Estimates) -> Iterator[str]:
    """A note for each reason why the estimates may not tend to the true parameters."""
    task, problem = fit.task, fit.task.objective.problem
    if task.options.weights is not None or not task.objective.plan.count:
        return
    if cause := _ignored_errors(task):
        yield _sized(fit, cause, _as_declared)
    elif cause := _inconsistency(task):
        yield _sized(fit, cause, _made_consistent)
    if problem.origins:
        yield (
            "Classical TLS ignores that the same sample enters several rows, and so do its "
            'standard errors. criterion="stls" keeps that structure.'
        )
        return
    noisy = problem.noise.noisy & problem.spec.variable_set
    if curved_in := problem.kernel.curved_in & noisy:
        yield (
            f"The equations are nonlinear in {_names(task, curved_in)}, measured with error. That "
            "leaves a bias, of the order of the error's variance times the curvature."
        )
    inputs = problem.spec.inputs
    if problem.noise.losses and (weak := inputs & noisy & problem.kernel.coupled):
        yield f"A robust loss leaves a bias when an input is noisy ({_names(task, weak)})."
    is_dynamic = problem.spec.is_lagged and problem.spec.outputs and not problem.spec.doubt
    is_corrected = task.objective.criterion.terms and problem.spec.outputs & problem.kernel.coupled
    if problem.noise.losses and is_dynamic and is_corrected:
        yield (
            "A robust loss leaves a bias where noisy or missing values feed back, as its removal "
            "is approximate there. It can be large for L1; xm.monte_carlo gives its size."
        )
    if is_dynamic and inputs and noisy and fit.criterion != "ml":
        yield (
            f"The fit assumes no feedback from the outputs to {_names(task, inputs)}. "
            "In a closed loop it is biased."
        )


def _names(task: Task, parts: Collection[Key]) -> str:
    """The user's names for variables that may be the parts of complex ones."""
    return listed(n for n in task.spec.variables if task.pairing.of(n)[0] in parts)


def _ignored_errors(task: Task) -> str | None:
    """Whether the criterion leaves out declared errors that matter, and which."""
    name, spec = task.options.criterion, task.spec
    if name not in ("ls", "stls", "tls"):
        return None
    errors = describe(spec, task.options)
    declared = {key for pair in errors.covariance for key in pair} | {
        key for key, given in errors.sigma.items() if not (np.isscalar(given) and given == 0)
    }
    noisy = spec.variable_set & declared
    coupled = build_kernel(spec, Roles(noisy, frozenset(task.problem.fixed))).coupled
    if coupled and name == "ls":
        return f"ls ignores the errors in {listed(sorted(coupled))}"
    return f"{name} ignores the equation errors" if coupled and declared - noisy else None


def _inconsistency(task: Task) -> str | None:
    name, problem = task.objective.criterion.name, task.objective.problem
    uncertain = problem.kernel.roles.uncertain
    if name not in ("xls", "ls", "jmap") or (name == "jmap" and not uncertain):
        return None
    try:
        if not consistent_criterion(problem, task.objective.constraints).terms:
            return None
    except XLSError:
        return f"{name} may not tend to the true values, depending on which variable is the output"
    where = "noisy or missing values feed back" if uncertain else "the outputs depend on each other"
    return f"{name} does not tend to the true values where {where} through inexact equations"


def _as_declared(fit: Estimates) -> Task:
    """The default fit of the same measurements. It raises if the errors were in other columns."""
    spec, values = fit.task.spec, measured(fit)
    names = [name for name in values if name in spec.measured]
    records = [{name: values[name][k] for name in names} for k in range(len(values[names[0]]))]
    options = fit.task.options._replace(criterion="auto", solver="auto", columns=None)
    return prepare(spec, read_tables(records if fit.listed else records[0])[0], options)


def _made_consistent(fit: Estimates) -> Task:
    task, objective = fit.task, fit.task.objective
    solver = SOLVERS["cvxpy" if objective.needs_cvxpy else "newton"]
    better = task.by(consistent_criterion(objective.problem, objective.constraints))
    better = replace(better, solver=solver, options=task.options._replace(criterion="auto"))
    reviews = (review for review in choose_reviews(better) if not review.is_demanded)
    return replace(better, reviews=tuple(reviews))


def _sized(fit: Estimates, cause: str, alternative: Callable[[Estimates], Task]) -> str:
    lead = f"Biased: {cause}."
    try:
        better = solved(alternative(fit))
    except XLSError:
        return f'{lead} The size of the bias could not be estimated; try criterion="auto".'
    shifts = {n: v - better.params[n] for n, v in fit.params.items() if fit.stderr[n] > 0}
    worst = sorted(shifts, key=lambda name: -abs(shifts[name]) / fit.stderr[name])[:3]
    sizes = [
        f"{rounded(shifts[name], abs(shifts[name]))} in {name} "
        f"({abs(shifts[name]) / fit.stderr[name]:.1f}{' standard errors' * (name == worst[0])})"
        for name in worst
    ]
    advice = f'criterion="{better.criterion}"'
    return (
        f"{lead} Against {advice}, it is off by {listed(sizes)}."
        if sizes
        else f"{lead} Use {advice}."
    )
