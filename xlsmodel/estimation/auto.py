"""What "auto" means, and which criteria and solvers have no meaning for a problem."""

from __future__ import annotations

import numpy as np

from xlsmodel.errors import ModelError, listed, suggestion
from xlsmodel.estimation.criteria import CRITERIA, LAPLACE, Criterion, debiased, likelihood
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.recursion import diffuse_samples, with_outputs
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.reviews.curvature import Curvature
from xlsmodel.estimation.reviews.folds import Folds
from xlsmodel.estimation.reviews.losses import Losses
from xlsmodel.estimation.reviews.sizes import NEGLIGIBLE
from xlsmodel.estimation.solvers.acm import ACM
from xlsmodel.estimation.solvers.convex import Convex, ConvexACM
from xlsmodel.estimation.solvers.loop import Solver
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.task import Review
from xlsmodel.estimation.terms.determinants import OutputDeterminant, generic_theta, varies
from xlsmodel.problem.constraints import Constraints
from xlsmodel.problem.options import Options
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.kernel import Kernel
from xlsmodel.symbolic.linearity import require_pseudo_linear

SOLVERS: dict[str, Solver] = {"newton": Newton(), "acm": ACM(), "cvxpy": Convex()}


def consistent_criterion(problem: Problem, constraints: Constraints) -> Criterion:
    """The simplest criterion that allows for the equation errors in whatever θ multiplies.

    The mean of J'λ has a part from them only if they reach an output that θ acts on, and that
    output is either uncertain or has a Jacobian that θ changes. Other biases are left to reviews.
    """
    spec, noise, kernel = problem.spec, problem.noise, problem.kernel
    plain = CRITERIA["xls" if noise.noisy & spec.variable_set else "ls"]
    is_system = len({equation.text for equation in spec.equations}) > 1
    if not noise.noisy & problem.layout.errors.keys() or not kernel.free:
        return plain
    if spec.doubt:
        # For a regression, or exact and complete data of one equation, the choice changes nothing.
        if not spec.is_free_form and (is_system or (spec.is_lagged and kernel.coupled)):
            raise ModelError(f"the estimate depends on which variable is the output: {spec.doubt}")
        return plain
    if not (with_outputs(problem).kernel.coupled | kernel.curved_in) & spec.outputs:
        return plain
    if not kernel.roles.uncertain and not _determinant_varies(problem):
        return plain
    if _against_likelihood(problem, constraints) or _is_fragmented(problem):
        return CRITERIA["debiased"]
    return likelihood(problem)


def _against_likelihood(problem: Problem, constraints: Constraints) -> str | None:
    """What would have to be otherwise for the outputs to have one."""
    kernel = problem.kernel
    if inputs := kernel.roles.uncertain - problem.spec.outputs:
        return f"{listed(sorted(inputs))} would have to be exact and complete"
    if not kernel.linear_in_data and (
        problem.noise.losses or constraints.signals or kernel.cornered
    ):
        return (
            "with a loss, a corner or a constraint on true values, the equations would have to be "
            "linear in the uncertain variables"
        )
    return None


def _is_fragmented(problem: Problem) -> bool:
    """Whether a recursion starts from unknown values so often that its likelihood is biased.

    It starts in each record, and again after each row that a missing input has taken away.
    """
    records = problem.layout.records
    if not (problem.spec.is_lagged and problem.kernel.roles.uncertain):
        return False
    for masked in problem.masked.values() if problem.spec.inputs & problem.gaps.keys() else ():
        stretches = (np.diff(masked, prepend=True) & ~masked).sum(-1)
        if (stretches > records).any():
            return True
    return records > 4 and records**2 > problem.rows and diffuse_samples(problem) > 0


def _determinant_varies(problem: Problem) -> bool:
    if problem.is_sequential and not problem.masked:
        problem = problem.window(0, min(problem.length, 20 + problem.length - problem.sizes[0]))
    first, theta = problem.take(np.arange(1)), generic_theta(len(problem.kernel.free))
    return varies(OutputDeterminant()(InnerSolution(Linearisation(first, theta))))


def choose_criterion(
    options: Options, problem: Problem, solver: Solver, constraints: Constraints
) -> Criterion:
    name, spec = options.criterion, problem.spec
    if _is_left_to_us(options, solver):
        return consistent_criterion(problem, constraints)
    criterion = CRITERIA["xls" if name == "auto" else name]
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
        if fault := _against_likelihood(problem, constraints):
            raise ModelError(f'there is no likelihood here: {fault}. Use criterion="debiased".')
        return likelihood(problem)
    is_curved = with_outputs(problem).kernel.curved_in & spec.outputs
    if criterion.has_value and is_curved and not problem.kernel.linear_in_data:
        raise ModelError(
            f'criterion="{name}" needs equations that are linear in their uncertain outputs. '
            'Use criterion="auto".'
        )
    return criterion


def choose_reviews(options: Options, objective: Objective, solver: Solver) -> tuple[Review, ...]:
    """The biases that this model can have, and that its criterion does not yet remove."""
    problem, is_asked = objective.problem, options.criterion == "debiased"
    if objective.criterion is LAPLACE:
        return (Folds(),)
    if not (is_asked or _is_left_to_us(options, solver)) or not objective.plan.count:
        return ()
    spec, kernel, found = problem.spec, problem.kernel, list[Review]()
    least = 0.0 if is_asked else NEGLIGIBLE
    # Exact equations leave their outputs no room to scatter along the surface.
    has_room = spec.doubt or not kernel.roles.uncertain <= spec.outputs or objective.criterion.terms
    if kernel.curved_in and has_room and not kernel.cornered:
        found.append(Curvature(least))
    if problem.noise.losses and kernel.coupled:
        found.append(Losses(least))
    return tuple(found)


def _is_left_to_us(options: Options, solver: Solver) -> bool:
    """Weights and ACM are the paper's own, and ask for the XLS cost itself."""
    return options.criterion == "auto" and options.weights is None and solver.name != "acm"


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
