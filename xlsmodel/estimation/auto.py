"""What "auto" means, and which criteria and solvers have no meaning for a problem."""

from __future__ import annotations

from typing import Any

from xlsmodel.errors import ModelError, suggestion
from xlsmodel.estimation.consistency import against_likelihood, consistent_criterion, is_left_to_us
from xlsmodel.estimation.counts import criterion_for_counts
from xlsmodel.estimation.criteria import (
    CRITERIA,
    LAPLACE,
    LIMITS,
    Criterion,
    debiased,
    likelihood,
    literal,
)
from xlsmodel.estimation.inner.recursion import with_outputs
from xlsmodel.estimation.reviews.correlation import asked_review, default_review
from xlsmodel.estimation.reviews.curvature import Curvature
from xlsmodel.estimation.reviews.feedback import Feedback, may_feed_back
from xlsmodel.estimation.reviews.folds import Folds
from xlsmodel.estimation.reviews.losses import Losses
from xlsmodel.estimation.reviews.remainder import Remainder
from xlsmodel.estimation.reviews.sizes import NEGLIGIBLE, TOLERABLE
from xlsmodel.estimation.solvers.acm import ACM
from xlsmodel.estimation.solvers.convex import Convex, ConvexACM
from xlsmodel.estimation.solvers.loop import Solver
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.task import Review, Task
from xlsmodel.estimation.terms.stationary import require_likelihood
from xlsmodel.problem.constraints import Constraints
from xlsmodel.problem.options import Options
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.kernel import Kernel
from xlsmodel.symbolic.linearity import require_pseudo_linear

SOLVERS: dict[str, Solver] = {"newton": Newton(), "acm": ACM(), "cvxpy": Convex()}


def choose_criterion(
    options: Options, problem: Problem, solver: Solver, constraints: Constraints
) -> Criterion:
    if problem.noise.counted:
        return criterion_for_counts(problem)
    if problem.limits:
        if solver.name == "acm" or constraints.signals:
            raise ModelError("limits go neither with ACM, nor with constraints on true values.")
        return LIMITS
    if problem.is_stationary:
        require_likelihood(problem, options, constraints, solver.name)
    if is_left_to_us(options, solver):
        return consistent_criterion(problem, constraints)
    return literal(_named(options.criterion, problem, solver, constraints))


def _named(name: str, problem: Problem, solver: Solver, constraints: Constraints) -> Criterion:
    spec, criterion = problem.spec, CRITERIA["xls" if name == "auto" else name]
    if problem.is_stationary:
        return likelihood(problem)
    if not criterion.terms:
        return criterion
    if solver.name == "acm":
        raise ModelError(
            f'ACM minimises the XLS cost alone. For criterion="{name}", use solver="newton".'
        )
    if name == "debiased" and not problem.noise.noisy & problem.layout.errors.keys():
        return debiased()
    if spec.doubt:
        raise ModelError(f'criterion="{name}" needs the output of each equation, but {spec.doubt}')
    if criterion.is_likelihood:
        if fault := against_likelihood(problem, constraints):
            raise ModelError(f'there is no likelihood here: {fault}. Use criterion="debiased".')
        return likelihood(problem)
    is_curved = with_outputs(problem).kernel.curved_in & spec.outputs
    if criterion.has_value and is_curved and not problem.kernel.linear_in_data:
        raise ModelError(
            f'criterion="{name}" needs equations that are linear in their uncertain outputs. '
            'Use criterion="auto".'
        )
    return criterion


def choose_reviews(task: Task) -> tuple[Review[Any], ...]:
    """The biases that this model can have, and that its criterion does not yet remove."""
    options, objective = task.options, task.objective
    problem, kernel = objective.problem, objective.problem.kernel
    if problem.noise.counted or problem.limits:  # the other reviews are for normal readings
        is_skewed = problem.limits.keys() & problem.noise.magnitudes.keys()
        return (Remainder(),) if is_skewed and is_left_to_us(options, task.solver) else ()
    is_free, is_asked = is_left_to_us(options, task.solver), options.criterion == "debiased"
    is_laplace = objective.criterion.terms == LAPLACE.terms
    found: list[Review[Any] | None] = [Folds() if is_laplace else None]
    found.append(asked_review(task) or (default_review(task) if is_free else None))
    if (is_free or is_asked) and objective.plan.count:
        least = 0.0 if is_asked else NEGLIGIBLE
        # Exact equations leave their outputs no room to scatter along the surface.
        is_pinned = kernel.roles.uncertain <= problem.spec.outputs and not problem.spec.doubt
        has_room = bool(objective.criterion.terms) or not is_pinned
        if kernel.curved_in and has_room and not is_laplace:
            is_own = kernel.curved_in <= problem.spec.by_label.keys() - problem.spec.noise
            found.append(Curvature(TOLERABLE if is_own else least))
        if problem.noise.losses and kernel.coupled:
            found.append(Losses(least))
        if kernel.curved_in or problem.noise.losses:
            found.append(Remainder())
        if is_free and may_feed_back(problem):
            found.append(Feedback())
    return tuple(filter(None, found))


def choose_solver(
    given: object, problem: Problem, constraints: Constraints, written: Kernel
) -> Solver:
    losses = problem.noise.losses.values()
    needs_cvxpy = constraints.need_cvxpy or not all(each.is_smooth for each in losses)
    if isinstance(given, str) and given in ("auto", *SOLVERS):
        given = SOLVERS[("cvxpy" if needs_cvxpy else "newton") if given == "auto" else given]
    if not isinstance(given, Solver):
        raise ModelError(f"there is no solver {given!r}. {suggestion(given, ['auto', *SOLVERS])}")
    if isinstance(given, Newton) and needs_cvxpy:
        raise ModelError(
            "Newton's method takes simple bounds and smooth losses. For other constraints, "
            'penalties or the L1 loss, use solver="cvxpy".'
        )
    if isinstance(given, ACM):
        for kernel in () if problem.kernel.is_pseudo_linear else (written, problem.kernel):
            require_pseudo_linear(
                kernel, 'ACM needs a pseudo-linear model; solver="newton" fits this one.'
            )
        if given.backend == "cvxpy" or constraints or losses:
            return ConvexACM(given.max_iter, given.tol, "cvxpy", given.solver)
    return given
