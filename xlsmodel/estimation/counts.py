"""What a fit of counts allows, and the sigmas that it ends with."""

from __future__ import annotations

import numpy as np

from xlsmodel.errors import DataError, ModelError, XLSError
from xlsmodel.estimation.criteria import COUNTS, DEBIASED_COUNTS, Criterion
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.solvers.loop import Run
from xlsmodel.estimation.task import Task
from xlsmodel.linalg import small
from xlsmodel.problem.counts import fitted_starts, readings_in_use, with_means
from xlsmodel.problem.deviance import LEAST_MEAN
from xlsmodel.problem.gaps import informative
from xlsmodel.problem.options import Options
from xlsmodel.problem.problem import Problem

# A curvature so many times that of the readings' own roots comes from a mean held at zero.
_PINNED = 1e4
# A recursion may start anew so many times, however short it is.
_FEW_STARTS = 5
# The quadrature that removes a bias has three nodes in each noisy variable.
_MOST_NOISY = 4
_INSTEAD = "Take the inputs as exact; or if no count is small, give their roots as their sigmas."


def has_noisy_inputs(problem: Problem) -> bool:
    """Whether each sample has a true value that the parameters leave open, and may be biased by."""
    spec, noisy = problem.spec, problem.noise.noisy
    series = (noisy | spec.latent) & {*problem.layout.series}
    return bool(problem.kernel.free) and not spec.is_free_form and len(series) > len(spec.equations)


def criterion_for_counts(problem: Problem) -> Criterion:
    return DEBIASED_COUNTS if has_noisy_inputs(problem) else COUNTS


def require_likelihood_of_counts(problem: Problem, options: Options) -> None:
    """Refuse what would leave a bias, or has a meaning only for normal errors."""
    spec, noise = problem.spec, problem.noise
    if options.criterion not in ("auto", criterion_for_counts(problem).name):
        raise ModelError(
            f'counts are fitted by their own likelihood, not by criterion="{options.criterion}".'
        )
    if noise.levels:
        raise ModelError(
            "beside counts, no level can be estimated. If they scatter more than Poisson's law "
            'allows, the estimates still stand: take their errors from covariance("robust").'
        )
    if noise.noisy & problem.layout.errors.keys():
        raise ModelError(
            "counts need exact equations, since equation errors would bias their likelihood. Leave "
            'out equation_sigma, and allow for further scatter with covariance("robust").'
        )
    if options.loss is not None:
        raise ModelError("counts have a likelihood of their own, and take no loss.")
    if problem.is_stationary:
        raise ModelError("exact equations have no stationary law to start the counts from.")
    if has_noisy_inputs(problem) and not (
        problem.is_separable
        and len(spec.equations) == 1
        and len(noise.noisy) <= _MOST_NOISY
        and not (spec.latent or options.correlation or options.covariance)
    ):
        raise ModelError(
            "fitting the true value of each noisy input would bias the likelihood of the counts. "
            "That can be removed only from one equation without lags, whose errors are independent "
            f"and in at most {_MOST_NOISY} variables. {_INSTEAD}"
        )
    if problem.kernel.free and spec.is_lagged:
        starts = fitted_starts(informative(problem)).max()
        if (
            starts > _FEW_STARTS * sum(spec.depths[name] for name in spec.outputs) > 0
            and starts**2 > problem.rows
        ):
            raise ModelError(
                f"the recursion starts from {starts} unknown values, in each record and after each "
                "missing input, and fitting so many would bias the likelihood of the counts. Give "
                "initial= and complete inputs, or write the recursion's solution as the model."
            )


def with_fitted_means(task: Task, run: Run) -> tuple[Task, Run]:
    """Sigmas that are the roots of the fitted means make J'PJ Fisher's information.

    A mean held at zero would seem to be known exactly. It is known to about one count in the whole
    record, which is then the least that any is given.
    """
    problem = task.objective.problem
    if not problem.noise.counted:
        return task, run
    means = eliminate(problem, run.phi).entries(problem.noise.counted)
    is_pinned = (small.diagonal(run.local.curvature) > _PINNED).any(-1, keepdims=True)
    least = np.where(is_pinned, 1 / problem.rows, LEAST_MEAN)
    task = task.on(with_means(task.problem, means, least))
    local = task.objective(run.phi)._replace(value=run.local.value, cost=run.local.cost, warm=())
    return task, run._replace(local=local)


def _stays_biased(objective: Objective, run: Run, inner: InnerSolution) -> np.ndarray:
    """Whether what the correction leaves may reach half a standard error.

    Beside the correction, that is about as large as the correction of one row is beside its error.
    """
    problem = objective.problem
    if not objective.plan.terms:
        return np.zeros(len(run.phi), bool)
    correction = small.norm(small.apply(run.local.basis.mT, objective.added(inner)[:, 1:]))
    means, used = inner.entries(problem.noise.counted), readings_in_use(problem)
    held = sum((used[n] & (means[n] < LEAST_MEAN)).sum(-1) for n in problem.noise.counted)
    return np.asarray(np.maximum(correction**2, held) > np.sqrt(problem.surplus))


def faults_of_counts(objective: Objective, run: Run) -> dict[int, XLSError]:
    """For each member whose best fit leaves a count no chance, or is biased, the error."""
    problem, found = objective.problem, dict[int, XLSError]()
    inner = eliminate(problem, run.phi)
    for member in np.flatnonzero(_stays_biased(objective, run, inner)).tolist():
        found[member] = ModelError(
            "the inputs are too noisy for these counts: within their errors the equation bends too "
            f"much, or its mean reaches zero, and so the bias cannot be removed. {_INSTEAD}"
        )
    for name, means in inner.entries(problem.noise.counted).items():
        if name in problem.noise.counted:
            counts = np.where(problem.gaps.get(name, False), 0.0, problem.values[name]) + 0 * means
            for member, place in np.argwhere((counts > 0) & (means < LEAST_MEAN * counts))[::-1]:
                row = problem.take(np.array([member])).layout.row_name(name, place)
                found[int(member)] = DataError(
                    f"{name} is {counts[member, place]:g} in {row}, where the best fit expects "
                    f"{means[member, place]:.2g}, so the model gives that count no chance. Add a "
                    "background to the equation, or drop the row."
                )
    return found
