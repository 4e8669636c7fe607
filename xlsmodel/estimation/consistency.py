"""Which criterion tends to the true parameters, as far as the model and its errors can tell."""

from __future__ import annotations

import numpy as np

from xlsmodel.errors import ModelError, listed
from xlsmodel.estimation.criteria import CRITERIA, Criterion, likelihood
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.recursion import diffuse_samples, with_outputs
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.solvers.loop import Solver
from xlsmodel.estimation.terms.determinants import OutputDeterminant, generic_theta, varies
from xlsmodel.problem.constraints import Constraints
from xlsmodel.problem.diffuse import initial_entries
from xlsmodel.problem.options import Options
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.spec import EVERY_ROW, Spec


def is_left_to_us(options: Options, solver: Solver) -> bool:
    """Weights and ACM are the paper's own, and ask for the XLS cost itself."""
    return options.criterion == "auto" and options.weights is None and solver.name != "acm"


def consistent_criterion(problem: Problem, constraints: Constraints) -> Criterion:
    """The simplest criterion that allows for the equation errors in whatever θ multiplies.

    The mean of J'λ has a part from them only if they reach an output that θ acts on, and that
    output is either uncertain or has a Jacobian that θ changes. Other biases are left to reviews.
    """
    spec, noise, kernel = problem.spec, problem.noise, problem.kernel
    if problem.is_stationary:
        return likelihood(problem)
    plain = CRITERIA["xls" if noise.noisy & spec.variable_set else "ls"]
    if not noise.noisy & problem.layout.errors.keys() or not kernel.free:
        return plain
    if spec.doubt:
        # For a regression, or exact and complete data of one equation, the choice changes nothing.
        if not spec.is_free_form and (_is_system(spec) or (spec.is_lagged and kernel.coupled)):
            raise ModelError(f"the estimate depends on which variable is the output: {spec.doubt}")
        return plain
    drivers = spec.recursive & spec.noise & spec.by_label.keys()
    if (
        drivers
        and _starts_often(problem)
        and not (spec.outputs - spec.noise) & problem.layout.preceded
    ):
        raise ModelError(
            f"the first samples of each record hold {listed(sorted(drivers))} too, in a way that "
            "the model does not say, which would bias the recursion. Give each label a parameter "
            "in its place, or add it to a latent series that has the lags, or give initial=."
        )
    # A single error that all rows share averages out over no rows, whatever is done about it.
    single = {name for name, grouping in spec.by_label.items() if grouping == EVERY_ROW}
    if not (with_outputs(problem).kernel.coupled | kernel.curved_in) & spec.outputs - single:
        return plain
    is_shared = noise.links and multiplies_present_output(problem)
    if not (kernel.roles.uncertain or is_shared or _determinant_varies(problem)):
        return plain
    if against_likelihood(problem, constraints) or _is_fragmented(problem) or _is_crowded(problem):
        return CRITERIA["debiased"]
    # To integrate out a label's intercept is to favour the θ that stretches its output most.
    if spec.groups.inner and _determinant_varies(problem):
        return CRITERIA["debiased"]
    return likelihood(problem)


def _is_crowded(problem: Problem) -> bool:
    """Whether the entries of groups take so many rows that a likelihood's levels come out low."""
    spec = problem.spec
    entries = {*problem.kernel.free} - {*(spec.groups.declared or spec).parameters}
    rows = sum(problem.sizes[number] for number in spec.written)
    return spec.is_static and bool(problem.noise.levels) and 2 * len(entries) ** 2 > rows


def _is_system(spec: Spec) -> bool:
    return len({equation.text for equation in spec.equations}) > 1


def against_likelihood(problem: Problem, constraints: Constraints) -> str | None:
    """What would have to be otherwise for the outputs to have one."""
    kernel = problem.kernel
    spec = problem.spec
    # The intercepts of groups can be integrated out, as REML does.
    intercepts = spec.groups.inner - kernel.coupled - kernel.curved_in if spec.is_static else ()
    if inputs := (kernel.roles.uncertain - spec.outputs).difference(intercepts):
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

    It starts in each record, and again after each row that a missing input has taken away. In a
    system, the output of such a row is likewise an unknown value for the other rows.
    """
    spec, records = problem.spec, problem.layout.records
    if not problem.kernel.roles.uncertain:
        return False
    if spec.is_free_form and not spec.series:
        return _has_unknown_inputs(problem)
    for masked in problem.masked.values() if spec.inputs & problem.gaps.keys() else ():
        if spec.is_lagged:
            is_broken = (np.diff(masked, prepend=True) & ~masked).sum(-1) > records
        else:
            others = (problem.masked.get(number, np.False_) for number in problem.equations)
            is_broken = np.array([spec.is_static and (masked & ~other).any() for other in others])
        if is_broken.any():
            return True
    return spec.is_lagged and _starts_often(problem) and diffuse_samples(problem) > 0


def _starts_often(problem: Problem) -> bool:
    """Whether an error of the order of one row in each record adds up to a standard error."""
    problem = problem.original
    records, rows = problem.layout.records, sum(problem.sizes[n] for n in problem.spec.written)
    return records > 4 and records**2 > rows


def _has_unknown_inputs(problem: Problem) -> bool:
    """Whether the single entries that no row generates are missing, or noisy and more than a few.

    They may be entries of the same variable as the outputs, and so pass for a recursion's start.
    """
    variances, noisy = problem.noise.unit_root.row_squares(), 0
    for name, is_given in initial_entries(problem, problem.entries_read()).items():
        if (is_given & problem.gaps.get(name, np.False_)).any():
            return True
        noisy += (is_given & (variances.get(name, 0.0) > 0)).sum(-1).max()
    return noisy > 4 and noisy**2 > problem.rows


def _determinant_varies(problem: Problem) -> bool:
    if problem.is_sequential and not problem.masked:
        problem = problem.window(0, min(problem.length, 20 + problem.length - problem.sizes[0]))
    first, theta = problem.take(np.arange(1)), generic_theta(len(problem.kernel.free))
    return varies(OutputDeterminant()(InnerSolution(Linearisation(first, theta))))


def multiplies_present_output(problem: Problem) -> bool:
    """Whether θ acts on an output of its row's own time, which a correlated error would reach."""
    spec, kernel = problem.spec, with_outputs(problem).kernel
    return any(
        slot.variable in spec.outputs and equation.output and slot.offset == equation.output.offset
        for equation, binding in zip(spec.equations, kernel.bindings, strict=True)
        for slot in (equation.slots[place] for place, _ in binding.template.mixed)
    )
