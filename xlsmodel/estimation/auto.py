"""What "auto" means, and which criteria and solvers have no meaning for a problem."""

from __future__ import annotations

import numpy as np

from xlsmodel.errors import ModelError, listed, suggestion
from xlsmodel.estimation.criteria import CRITERIA, Criterion
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.recursion import diffuse_samples, with_outputs
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.solvers.acm import ACM
from xlsmodel.estimation.solvers.convex import Convex, ConvexACM
from xlsmodel.estimation.solvers.loop import Solver
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.terms.determinants import OutputDeterminant, generic_theta, varies
from xlsmodel.problem.constraints import Constraints
from xlsmodel.problem.options import Options
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.kernel import Kernel
from xlsmodel.symbolic.linearity import require_pseudo_linear

SOLVERS: dict[str, Solver] = {"newton": Newton(), "acm": ACM(), "cvxpy": Convex()}


def consistent_criterion(problem: Problem) -> str:
    """The simplest criterion whose estimates tend to the true parameters."""
    spec, noise = problem.spec, problem.noise
    uncertain = problem.kernel.roles.uncertain
    plain = "xls" if noise.noisy & spec.variable_set else "ls"
    is_system = len({equation.text for equation in spec.equations}) > 1
    if not noise.noisy & problem.layout.errors.keys() or not problem.kernel.free:
        return plain
    if spec.doubt:
        # For a regression, or exact and complete data of one equation, the choice changes nothing.
        if not spec.is_free_form and (is_system or (spec.is_lagged and problem.kernel.coupled)):
            raise ModelError(f"the estimate depends on which variable is the output: {spec.doubt}")
        return plain
    if not with_outputs(problem).kernel.coupled & spec.outputs:
        return plain
    if not uncertain and not _determinant_varies(problem):
        return plain
    has_likelihood = uncertain <= spec.outputs and problem.kernel.linear_in_data
    return "ml" if has_likelihood and not _is_fragmented(problem) else "debiased"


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


def choose_criterion(options: Options, problem: Problem, solver: Solver) -> Criterion:
    name, spec = options.criterion, problem.spec
    if name == "auto":
        by_the_paper = options.weights is not None or solver.name == "acm"
        return CRITERIA["xls" if by_the_paper else consistent_criterion(problem)]
    criterion = CRITERIA[name]
    if not criterion.terms:
        return criterion
    if solver.name == "acm":
        raise ModelError(
            f'ACM minimises the XLS cost alone. For criterion="{name}", use solver="newton".'
        )
    if spec.doubt:
        raise ModelError(f'criterion="{name}" needs the output of each equation, but {spec.doubt}')
    inputs = problem.kernel.roles.uncertain - spec.outputs
    if criterion.is_likelihood and (inputs or not problem.kernel.linear_in_data):
        fault = (
            f"{listed(sorted(inputs))} would have to be exact and complete"
            if inputs
            else ("the equations would have to be linear in the uncertain variables")
        )
        raise ModelError(f'there is no likelihood here: {fault}. Use criterion="debiased".')
    if (
        criterion.has_value
        and with_outputs(problem).kernel.curved_in & spec.outputs
        and not problem.kernel.linear_in_data
    ):
        raise ModelError(
            f'criterion="{name}" needs equations that are linear in their uncertain outputs. '
            'Use criterion="debiased".'
        )
    return criterion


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
