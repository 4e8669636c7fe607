"""What a fit with limits allows: regressions, whose rows each have a chance of their own."""

from __future__ import annotations

import numpy as np

from xlsmodel.blocks import error_key
from xlsmodel.errors import DataError, IdentifiabilityError, ModelError, XLSError, listed
from xlsmodel.estimation.identifiability import declared_names
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.recursion import with_outputs
from xlsmodel.estimation.solvers.loop import Run
from xlsmodel.estimation.solvers.step import holding, resting
from xlsmodel.estimation.task import Task
from xlsmodel.estimation.terms.limits import limited_rows
from xlsmodel.linalg import small
from xlsmodel.problem.options import Options
from xlsmodel.problem.problem import Problem

# In sigmas. The square of this enters the cost, and is taken out again.
_FARTHEST = 1e4
# Limits say nothing of a direction below the first curvature. The second is a part in one.
_UNSEEN, _SHARE = 1e-8, 1e-3


def require_likelihood_of_limits(problem: Problem, options: Options) -> None:
    if reason := _against_options(problem, options) or _against_model(problem):
        raise ModelError(f"below= and above= cannot be used here: {reason}.")
    variances = problem.noise.root.columns_in(problem.noise.blocks).row_squares()
    for number, (name, read) in problem.layout.output_reads.items():
        if name not in problem.limits:
            continue
        counts = ~problem.masked.get(number, np.False_)
        sides = problem.limits[name][:, read]
        own = (variances.get(name, 0.0) + np.zeros((1, problem.sizes[name])))[:, read]
        is_exact = own + variances.get(error_key(number), 0.0) == 0
        if len(wrong := np.argwhere(is_exact & counts & (sides != 0))):
            raise DataError(
                f"{name} is a limit in {problem.layout.row_name(error_key(number), wrong[0, 1])}, "
                "and has no error there. Give it the sigma that a reading would have had."
            )
        if any(((sides == side) | ~counts).all(-1).any() for side in (-1, 1)):
            raise DataError(
                f"every reading of {name} is a limit on one side, which fixes no value."
            )


def _against_options(problem: Problem, options: Options) -> str | None:
    if options.criterion not in ("auto", "ml") or options.weights is not None:
        return "a limit has a chance and no misfit, so it takes no weights, and no criterion but ml"
    if problem.noise.losses:
        return (
            "the chance of passing a limit is that of normal errors, and not of a loss or of counts"
        )
    if options.correlation or options.covariance:
        return "correlated errors would give the limits one joint chance, which has no formula"
    return None


def _against_model(problem: Problem) -> str | None:
    spec = problem.spec
    if spec.doubt:
        return f"they need the output of each equation, but {spec.doubt.rstrip('.')}"
    if others := problem.limits.keys() - (spec.sensors & {*problem.layout.series}):
        return f"only a measured output can have limits, which {listed(others)} is not"
    if inputs := (problem.noise.noisy & spec.inputs) | spec.latent:
        return (
            "the chance of passing a limit depends on the true values of "
            f"{listed(sorted(inputs, key=str))}, and fitting those would bias the parameters"
        )
    for equation in spec.equations:
        read = [slot for slot in equation.slots if slot.variable in spec.outputs]
        if len(read) > 1 or any(slot.fixed for slot in read):
            return (
                f"{equation.text} reads another output, or an earlier one, so its rows have no "
                "chances of their own. Write each output in terms of the inputs alone"
            )
    kernel = with_outputs(problem).kernel
    if kernel.coupled & spec.outputs or kernel.curved_in & problem.noise.noisy:
        return "a parameter acts on an output, or a noisy one is transformed. Solve for the output"
    return None


def _unbounded(task: Task, run: Run) -> dict[int, XLSError]:
    """Where only limits on one side read a parameter, it runs off until they say nothing.

    The basis gives each direction unit curvature, were the limits readings.
    """
    local, count, found = run.local, task.objective.plan.count, dict[int, XLSError]()
    if not count or task.objective.constraints.need_cvxpy:
        return found
    tangent = holding(local, resting(task.objective.region, run.phi))
    curvature = small.confined(local.whole_curvature, tangent)[:, :count, :count]
    strengths, directions = np.linalg.eigh(small.tamed(curvature + curvature.mT) / 2)
    is_flat = (np.abs(strengths) < _UNSEEN) & np.isfinite(local.value)[:, None]
    for member in np.flatnonzero(is_flat.any(-1) & ~local.is_blind(count)).tolist():
        steps = local.basis[member, :count, :count] @ directions[member][:, is_flat[member]]
        moves = np.abs(steps).max(-1) * local.norms[member, :count]
        names = listed(declared_names(task, moves > _SHARE * moves.max()), 6)
        found[member] = IdentifiabilityError(
            f"on these data, {names} can run off without end: only limits on one side bear on "
            "that, and they fix no value. Drop those rows, or give a prior or a fixed value."
        )
    return found


def faults_of_limits(task: Task, run: Run) -> dict[int, XLSError]:
    """For each member whose limits are remote from the fit or leave it open, the error."""
    problem, found = task.objective.problem, _unbounded(task, run)
    for rows in limited_rows(Linearisation(problem, run.phi)):
        for member, place in np.argwhere(rows.reach > _FARTHEST)[::-1].tolist():
            row = problem.take(np.array([member])).layout.row_name(error_key(rows.equation), place)
            found[member] = DataError(
                f"the limit of {rows.name} in {row} is {rows.reach[member, place]:.2g} sigmas from "
                "the fit. It says nothing, and rounding spoils the rest. Make it missing."
            )
    return found
