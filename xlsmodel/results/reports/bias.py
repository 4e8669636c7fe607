"""The biases that remain in a fit, with their size where a better estimator can show it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

import numpy as np

from xlsmodel.blocks import Key
from xlsmodel.errors import XLSError, listed
from xlsmodel.estimation.auto import SOLVERS, choose_reviews
from xlsmodel.estimation.closed_loop import ClosedLoop
from xlsmodel.estimation.consistency import consistent_criterion
from xlsmodel.estimation.prepare import prepare
from xlsmodel.estimation.starts import forwards, lags
from xlsmodel.estimation.task import Task
from xlsmodel.problem.input.tables import read_tables
from xlsmodel.problem.uncertainties import describe
from xlsmodel.results.estimates import Estimates, solved
from xlsmodel.results.reports.notation import rounded
from xlsmodel.results.samples import measured
from xlsmodel.symbolic.kernel import Roles, build_kernel


def biases(fit: Estimates) -> Iterator[str]:
    """A note for each reason why the estimates may not tend to the true parameters."""
    task, problem = fit.task, fit.task.objective.problem
    if task.options.weights is not None or not task.objective.plan.count:
        return
    if cause := _ignored_errors(task):
        yield _sized(fit, cause, _as_declared)
    elif (cause := _inconsistency(task)) or (cause := _unheeded(fit)):
        yield _sized(fit, cause, _made_consistent)
    if problem.origins:
        yield (
            "Classical TLS ignores that the same sample enters several rows, and so do its "
            'standard errors. criterion="stls" keeps that structure.'
        )
        return
    for review in task.unmended:
        yield f"Biased: {review.cause}, and no estimator that allows for it succeeded here."
    if isinstance(task.objective, ClosedLoop):
        yield (
            f"Earlier outputs foretell {_names(task, task.objective.inputs)}, as in a closed loop, "
            "and the fit allows for a linear controller. The standard errors hold the doubt "
            "whether that saw the readings or the true values; to narrow them, write it as an "
            "equation. In an open loop, the cause is noise in an input or a lag the model lacks."
        )
    if _runs_away(fit):
        yield (
            "The model has a pole outside the unit circle, and does not follow the data when run "
            "forwards. Check its delays and its order, or let the equation err."
        )


def _runs_away(fit: Estimates) -> bool:
    problem = fit.task.objective.smoothed.problem
    is_filter = problem.spec.is_lagged and problem.spec.inputs and problem.kernel.linear_in_data
    return bool(is_filter and lags.recursions(problem) and forwards.misfit(problem, fit.run.phi)[0])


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


def _unheeded(fit: Estimates) -> str | None:
    """What the default would have found in a fit by a criterion that the user named."""
    task = fit.task
    if task.options.criterion == "auto" or task.problem.origins:
        return None
    reviews = choose_reviews(replace(task, options=task.options._replace(criterion="auto")))
    heeded = {type(review) for review in choose_reviews(task)}
    found = (r for r in reviews if type(r) not in heeded and r.finds(task, fit.run).is_biased[0])
    return next((review.cause for review in found), None)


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
    is_same = better.criterion == fit.criterion or isinstance(better.task.objective, ClosedLoop)
    advice = f'criterion="{"auto" if is_same else better.criterion}"'
    return (
        f"{lead} Against {advice}, it is off by {listed(sizes)}."
        if sizes
        else f"{lead} Use {advice}."
    )
