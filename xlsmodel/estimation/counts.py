"""What a fit of counts allows, and the sigmas that it ends with."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain

import numpy as np

from xlsmodel.blocks import error_key
from xlsmodel.errors import DataError, ModelError, XLSError, listed
from xlsmodel.estimation.criteria import (
    COUNTS,
    DEBIASED_COUNTS,
    MIXED_COUNTS,
    SCATTERED_COUNTS,
    Criterion,
)
from xlsmodel.estimation.inner.draws import seeded_draws
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.inner.recursion import Recursion
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.solvers.loop import Run
from xlsmodel.estimation.starts.race import is_sound
from xlsmodel.estimation.task import Task
from xlsmodel.estimation.terms.mixed_counts import has_one_error_a_row
from xlsmodel.linalg import small
from xlsmodel.problem.counts import fitted_starts, readings_in_use, with_means
from xlsmodel.problem.deviance import LEAST_MEAN
from xlsmodel.problem.gaps import informative
from xlsmodel.problem.options import Options
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.uncertainties import Poisson, describe
from xlsmodel.symbolic.exponentials import exponentiated
from xlsmodel.symbolic.spec import Spec

# A curvature so many times that of the readings' own roots comes from a mean held at zero.
_PINNED = 1e4
# A recursion may start anew so many times, however short it is.
_FEW_STARTS = 5
# The quadrature that removes a bias has three nodes in each noisy variable.
_MOST_NOISY = 4
MORE_SCATTER = (
    "To allow for more scatter than Poisson's, write the equation as log(n) = ... with "
    'equation_sigma=xm.ESTIMATE, or take the errors from covariance("robust").'
)
_INSTEAD = "Take the inputs as exact; or if no count is small, give their roots as their sigmas."


def solved_for_means(spec: Spec, options: Options) -> Spec:
    """A mean of counts may be zero to all its digits, where no search could follow its logarithm.

    An equation with an error stays as it is, since that error adds to the logarithm.
    """
    sigmas = options.sigma.values() if isinstance(options.sigma, Mapping) else ()
    if spec.is_lagged or not any(isinstance(each, Poisson) for each in sigmas):
        return spec
    errors = describe(spec, options)
    erring = {*errors.sigma, *chain(*errors.covariance)}
    exact = (n for n in range(len(spec.equations)) if error_key(n) not in erring)
    return exponentiated(spec, frozenset(exact), frozenset(map(str, errors.counted)))


def has_noisy_inputs(problem: Problem) -> bool:
    """Whether each sample has a true value that the parameters leave open, and may be biased by."""
    spec, noisy = problem.spec, problem.noise.noisy
    series = (noisy | spec.latent) & {*problem.layout.series}
    return bool(problem.kernel.free) and not spec.is_free_form and len(series) > len(spec.equations)


def _is_mixed(problem: Problem) -> bool:
    """Whether the likelihood has normal errors to integrate over, or their levels to find."""
    return bool(problem.noise.levels or problem.noise.noisy & problem.layout.errors.keys())


def criterion_for_counts(problem: Problem) -> Criterion:
    if _is_mixed(problem):
        return SCATTERED_COUNTS if has_one_error_a_row(problem) else MIXED_COUNTS
    return DEBIASED_COUNTS if has_noisy_inputs(problem) else COUNTS


def require_likelihood_of_counts(problem: Problem, options: Options) -> None:
    """Refuse what would leave a bias, or has a meaning only for normal errors."""
    spec, noise = problem.spec, problem.noise
    if options.criterion not in ("auto", criterion_for_counts(problem).name):
        raise ModelError(
            f'counts are fitted by their own likelihood, not by criterion="{options.criterion}".'
        )
    if noise.level_of.keys() & {*noise.counted}:
        raise ModelError(f"counts have no level to estimate. {MORE_SCATTER}")
    if options.loss is not None or options.equation_loss is not None:
        raise ModelError("counts have a likelihood of their own, and take no loss.")
    if problem.is_stationary:
        raise ModelError(
            'counts cannot start from a stationary law. Leave out initial="stationary".'
        )
    if _is_mixed(problem):
        _require_marginal(problem, options)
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


def _require_marginal(problem: Problem, options: Options) -> None:
    spec, beside = problem.spec, "beside equation errors or an estimated level, counts"
    if spec.doubt:
        raise ModelError(f"{beside} need the output of each equation, but {spec.doubt}")
    if problem.noise.noisy & spec.inputs or has_noisy_inputs(problem):
        named = listed(sorted(problem.noise.noisy & spec.inputs or spec.latent, key=str))
        raise ModelError(f"{beside} need exact inputs: fitting {named} would bias the likelihood.")
    if describe(spec, options).unknown_links:
        raise ModelError("beside counts, no correlation can be estimated. Give it as a number.")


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
    if objective.criterion is not DEBIASED_COUNTS:
        return np.zeros(len(run.phi), bool)
    correction = small.norm(small.apply(run.local.basis.mT, objective.added(inner)[:, 1:]))
    means, used = inner.entries(problem.noise.counted), readings_in_use(problem)
    held = sum((used[n] & (means[n] < LEAST_MEAN)).sum(-1) for n in problem.noise.counted)
    return np.asarray(np.maximum(correction**2, held) > np.sqrt(problem.surplus))


def _is_empty(problem: Problem) -> np.ndarray:
    used = readings_in_use(problem)
    return ~np.any([(used[n] & (problem.values[n] > 0)).any(-1) for n in problem.noise.counted], 0)


def _is_cut_off(inner: InnerSolution, run: Run) -> np.ndarray:
    """Whether errors of the equations would take a mean below zero, so that it is held there."""
    problem, linearisation = inner.problem, inner.linearisation
    found = np.zeros(len(linearisation.phi), bool)
    if erring := problem.noise.noisy & problem.layout.errors.keys():
        draws = seeded_draws(problem, 1, len(found))
        moves = Recursion(linearisation).response(linearisation.root.rows_in(erring)(draws))
        means, used = inner.entries(problem.noise.counted), readings_in_use(problem)
        # A search fails on the way there, where the errors only just reach zero.
        reach = np.where(~is_sound(run) & problem.kernel.linear_in_data, 1, _PINNED)[:, None]
        for name in moves.keys() & {*problem.noise.counted}:
            found |= (used[name] & (abs(moves[name]) > reach * means[name])).any(-1)
    return found


def faults_of_counts(objective: Objective, run: Run) -> dict[int, XLSError]:
    """For each member whose best fit leaves a count no chance, or is biased, the error."""
    problem, found = objective.problem, dict[int, XLSError]()
    inner = eliminate(problem, run.phi)
    for member in np.flatnonzero(_stays_biased(objective, run, inner)).tolist():
        found[member] = ModelError(
            "the inputs are too noisy for these counts: within their errors the equation bends too "
            f"much, or its mean reaches zero, and so the bias cannot be removed. {_INSTEAD}"
        )
    for member in np.flatnonzero(_is_cut_off(inner, run)).tolist():
        found[member] = ModelError(
            "errors of the equations that add to such small means would take them below zero. Let "
            "them multiply the mean: write the equation as log(n) = ..."
        )
    for member in np.flatnonzero(~is_sound(run) & _is_empty(problem)).tolist():
        found[member] = DataError(
            "every count is zero, and no finite parameters make the means so. Only an upper limit "
            "follows: give the rate as a parameter of its own, as in n = rate*exposure."
        )
    for name, means in inner.entries(problem.noise.counted).items():
        if name in problem.noise.counted:
            is_judged = ~problem.gaps.get(name, np.False_) & is_sound(run)[:, None]
            counts = np.where(is_judged, problem.values[name], 0.0)
            for member, place in np.argwhere((counts > 0) & (means < LEAST_MEAN * counts))[::-1]:
                row = problem.take(np.array([member])).layout.row_name(name, place)
                found[int(member)] = DataError(
                    f"{name} is {counts[member, place]:g} in {row}, where the best fit expects "
                    f"{means[member, place]:.2g}, so the model gives that count no chance. Add a "
                    "background to the equation, or drop the row."
                )
    return found
