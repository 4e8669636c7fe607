"""What "auto" means, and which combinations of options have no meaning."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xlsmodel.errors import DataError, ModelError, listed, suggestion
from xlsmodel.estimation.acm import ACM
from xlsmodel.estimation.convex import Convex, ConvexACM, with_signals
from xlsmodel.estimation.criteria import CRITERIA, Criterion, output_determinant
from xlsmodel.estimation.frame import Frame
from xlsmodel.estimation.loop import Solver
from xlsmodel.estimation.newton import Newton
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.recursion import with_outputs
from xlsmodel.estimation.region import Region
from xlsmodel.problem.build import build_problem, parameter_names
from xlsmodel.problem.gaps import informative
from xlsmodel.problem.losses import SmoothLoss
from xlsmodel.problem.options import Options
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.restrictions import Restrictions, read_restrictions
from xlsmodel.problem.samples import read_columns
from xlsmodel.problem.tables import Table
from xlsmodel.symbolic.complex_pairs import Pairing
from xlsmodel.symbolic.kernel import Kernel
from xlsmodel.symbolic.linearity import require_pseudo_linear
from xlsmodel.symbolic.spec import Spec

SOLVERS: dict[str, Solver] = {"newton": Newton(), "acm": ACM(), "cvxpy": Convex()}


@dataclass(frozen=True, eq=False)
class Task:
    """A fit that is ready to run.

    ``spec`` is the model as declared. ``problem`` has every row, as the criterion sees them;
    the objective's own has only those that inform the parameters.
    """

    spec: Spec
    pairing: Pairing
    options: Options
    problem: Problem
    objective: Objective
    solver: Solver
    start: dict[str, float]

    def on(self, problem: Problem) -> Task:
        """The same fit, for other measurements or noise."""
        used = informative(problem, self.objective.restrictions.signals)
        return replace(self, problem=problem, objective=self.objective.on(used))


def plan(spec: Spec, tables: Sequence[Table], options: Options) -> Task:
    """Validate the data and options, and choose the criterion and the solver."""
    if not isinstance(options.criterion, str) or options.criterion not in ("auto", *CRITERIA):
        choices = suggestion(options.criterion, ["auto", *CRITERIA])
        raise ModelError(f"there is no criterion {options.criterion!r}. {choices}")
    columns = read_columns(spec, tables, options.columns)
    problem, pairing, start = build_problem(spec, columns, tables, options)
    if options.criterion != "auto":
        problem = CRITERIA[options.criterion].view(problem)
    used = informative(problem)
    _require_errors(used, options)
    free = used.kernel.free
    restrictions = Restrictions()
    if options.constraints is not None or options.penalty is not None:
        restrictions = read_restrictions(
            spec, options.constraints, options.penalty, free, used.fixed
        )
        restrictions = with_signals(problem, restrictions)
        used = informative(problem, restrictions.signals)
    solver = _solver(options.solver, used, restrictions, pairing.whole(spec, used.kernel))
    criterion = _criterion(options, used, solver)
    # One level that scales everything does not move the minimum of the cost, and follows from it.
    scaled = used.noise.has_one_scale and not criterion.terms and not _needs_level(used)
    levels = 0 if scaled else len(used.noise.levels)
    region = _region(spec, pairing, used, options.normalize, restrictions).resized(
        len(free), levels
    )
    if not restrictions.need_cvxpy:
        _require_rows(used, len(free) - bool(region.sphere) - region.is_complex)
    objective = Objective(used, criterion, region, bool(levels), restrictions)
    return Task(spec, pairing, options, problem, objective, solver, start)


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
    return "ml" if uncertain <= spec.outputs and problem.kernel.linear_in_data else "debiased"


def _determinant_varies(problem: Problem) -> bool:
    if problem.is_sequential and not problem.dead:
        problem = problem.window(0, min(problem.length, 20 + problem.length - problem.sizes[0]))
    theta = np.random.default_rng(0).uniform(0.1, 0.4, (1, len(problem.kernel.free)))
    first = problem.take(np.arange(1))
    return not (np.abs(output_determinant(Frame(first, theta))[1]) < 1e-9).all()


def _criterion(options: Options, problem: Problem, solver: Solver) -> Criterion:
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
    return criterion


def _solver(given: Any, problem: Problem, restrictions: Restrictions, written: Kernel) -> Solver:
    losses = problem.noise.losses.values()
    needs_cvxpy = restrictions.need_cvxpy or not all(
        isinstance(each, SmoothLoss) for each in losses
    )
    if not isinstance(given, Solver):
        if not isinstance(given, str) or given not in ("auto", *SOLVERS):
            raise ModelError(
                f"there is no solver {given!r}. {suggestion(given, ['auto', *SOLVERS])}"
            )
        given = SOLVERS[("cvxpy" if needs_cvxpy else "newton") if given == "auto" else given]
    if isinstance(given, Newton) and needs_cvxpy:
        raise ModelError(
            "Newton's method takes simple bounds and the Huber loss. For other constraints, "
            'penalties or the L1 loss, use solver="cvxpy".'
        )
    if isinstance(given, ACM):
        for kernel in () if problem.kernel.is_pseudo_linear else (written, problem.kernel):
            require_pseudo_linear(
                kernel, 'ACM needs a pseudo-linear model; solver="newton" fits this one.'
            )
        if given.backend == "cvxpy" or restrictions or losses:
            return ConvexACM(given.max_iter, given.tol, "cvxpy", given.solver)
    return given


def _needs_level(problem: Problem) -> bool:
    """Whether a loss has a threshold, which only a known level can place."""
    return any(isinstance(loss, SmoothLoss) for loss in problem.noise.losses.values())


def _region(
    spec: Spec, pairing: Pairing, problem: Problem, normalize: Any, restrictions: Restrictions
) -> Region:
    kernel, free = problem.kernel, problem.kernel.free
    box = restrictions.box(free)
    if normalize is None:
        # A parameter that is fixed at zero anchors nothing.
        anchors = {name: value for name, value in problem.fixed.items() if value}
        own = (
            kernel if len(anchors) == len(problem.fixed) else replace(problem, fixed=anchors).kernel
        )
        if own.scalable.intersection(free) and not (restrictions.bounds or restrictions.constraints):
            names = [
                name
                for name in spec.parameters
                if pairing.parts.get(name, (name,))[0] in own.scalable
            ]
            raise ModelError(
                f"the model is homogeneous: with {listed(names)} all zero, it fits any data. Set its "
                f"scale with fixed={{{names[0]!r}: 1}} or normalize={' '.join(names)!r}."
            )
        return Region(box)
    parts = [
        pairing.parts.get(name, (name,)) for name in parameter_names(spec, normalize, "normalize")
    ]
    names = [own[side] for side in (0, 1) for own in parts if len(own) > side]
    if not names or not set(names) <= set(free):
        raise ModelError("normalize needs at least one parameter, and none that is also fixed.")
    return Region(box, tuple(map(free.index, names)), len(names) == 2 * len(parts))


def _require_errors(problem: Problem, options: Options) -> None:
    noisy, errors = problem.noise.noisy, problem.layout.errors.keys()
    if not noisy:
        if options.criterion in ("tls", "stls"):
            raise ModelError(
                f'criterion="{options.criterion}" puts all the error in the measurements, but none '
                "has a sigma. Give one to each noisy variable, or share an unknown level with "
                f"sigma={{{tuple(sorted(problem.spec.variable_set - problem.spec.known))}: xm.ESTIMATE}}."
            )
        raise ModelError(
            "the equations and the measurements are all exact, so nothing can absorb a misfit. "
            "Give a sigma, or equation_sigma=xm.ESTIMATE."
        )
    if options.loss is not None and not noisy - errors:
        raise ModelError(
            "loss applies to measurement errors, and there are none. Use equation_loss."
        )
    if options.equation_loss is not None and not noisy & errors:
        raise ModelError("equation_loss applies to equation errors, and there are none. Use loss.")


def _require_rows(problem: Problem, parameters: int) -> None:
    usable = problem.rows - sum(dead.sum(-1).min() for dead in problem.dead.values())
    levels = len(problem.noise.levels)
    if usable < max(parameters + levels, 1):
        also = f" and {levels} noise level{'s' * (levels > 1)}" * bool(levels)
        raise DataError(
            f"there are too few rows: {usable} complete enough to use, for {parameters} "
            f"parameter{'s' * (parameters != 1)}{also}."
        )
