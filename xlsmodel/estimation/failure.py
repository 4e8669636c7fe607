"""Whether a run can be reported, and if not, why in the user's terms."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from xlsmodel.arrays import LARGEST_ERROR
from xlsmodel.errors import (
    ConvergenceError,
    XLSError,
    listed,
)
from xlsmodel.estimation import batch
from xlsmodel.estimation.ambiguity import ambiguous_states
from xlsmodel.estimation.blame import (
    new_origin,
    out_of_range,
    rows_in_the_way,
    rows_without_value,
    unsquarable,
)
from xlsmodel.estimation.counts import faults_of_counts
from xlsmodel.estimation.deficiency import contradiction
from xlsmodel.estimation.identifiability import (
    confused_with_levels,
    is_on_ridge,
    merged_parameters,
    undetermined_entries,
    unidentified,
)
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.limits import faults_of_limits
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.solvers.convex import ConvexACM
from xlsmodel.estimation.solvers.loop import Run, Status
from xlsmodel.estimation.task import Task
from xlsmodel.linalg import small

# Errors so many times what they would be alone are the mark of a far origin.
_ENTANGLED = 100


def faults(task: Task, run: Run) -> dict[int, XLSError]:
    """The error for each member that has one."""
    local, objective = run.local, task.objective
    is_flawed = (run.status + local.deficient > 0) | (local.cost < LARGEST_ERROR**-2)
    is_flawed |= local.cost > LARGEST_ERROR**2
    is_flawed |= local.is_blind(objective.plan.count)
    flawed = np.flatnonzero(is_flawed).tolist() if small.some(is_flawed) else ()
    found = {member: fault for member in flawed if (fault := _fault(task, run, member))}
    if small.some(is_flat := is_on_ridge(objective, run)):
        for member in np.flatnonzero(is_flat & ~is_flawed)[:, None]:
            alone = objective.take(member), batch.take(run, member)
            found[member.item()] = confused_with_levels(task, *alone)
    if objective.problem.limits:
        return found | faults_of_limits(task, run)
    if objective.problem.noise.counted:
        return found | faults_of_counts(objective, run)
    return ambiguous_states(task, run) | found if objective.plan.reads_solution else found


def _fault(task: Task, run: Run, member: int) -> XLSError | None:
    objective, phi = task.objective.take(np.array([member])), run.phi[[member]]
    status, local, problem = Status(run.status[member]), run.local, objective.problem
    if status and run.details.fault[member]:
        return run.details.fault[member]
    if status is Status.NO_VALUE:
        return out_of_range(task, problem, phi[0]) or _no_value(task, objective, phi)
    is_extreme = not LARGEST_ERROR**-2 <= local.cost[member] <= LARGEST_ERROR**2
    if (is_extreme and problem.noise.levels) and (
        fault := unsquarable(problem, local.cost[member] < 1)
    ):
        return fault
    if local.deficient[member] and (
        fault := contradiction(objective, phi, local.rounding_floor[member])
        or undetermined_entries(task, objective, phi)
    ):
        return fault
    fault = unidentified(task, objective, batch.take(run, np.array([member])))
    if not fault and status is Status.STALLED:
        fault = rows_in_the_way(objective, phi, batch.take(local, np.array([member])))
    if not fault and status:
        iterations, merged = len(run.history[member]) - 1, merged_parameters(task, local, member)
        is_entangled = merged_parameters(task, local, member, _ENTANGLED)
        cure = new_origin(problem) if is_entangled else None
        fault = ConvergenceError(_not_converged(task, status, iterations, merged, cure))
    return fault and (out_of_range(task, problem, phi[0]) or fault)


def _not_converged(
    task: Task, status: Status, iterations: int, merged: Sequence[str] = (), cure: str | None = None
) -> str:
    if cure and not task.objective.problem.kernel.linear_in_parameters:
        advice = f"{cure}, or give start="
    elif status is Status.STALLED and len(merged) > 1:
        advice = f"There {listed(merged)} have all but the same effect. Give start=, or fix one"
    elif task.problem.noise.magnitudes and status is Status.OUT_OF_STEPS:
        advice = (
            "Relative errors cannot converge where a true value tends to zero. Give such readings "
            "an absolute sigma, or raise max_iter"
        )
    elif any(binding.template.has_noisy_edge for binding in task.objective.problem.kernel.bindings):
        advice = (
            "A noisy reading may lie on the edge of the model's domain. Make such rows exact or "
            "drop them, or give start="
        )
    elif not task.objective.problem.kernel.linear_in_parameters:
        advice = "Give start= with rough values of the parameters"
        advice += " nearer the answer" * bool(task.start)
    elif task.spec.groups.inner and task.spec.is_lagged and not task.objective.plan.has_value:
        advice = (
            "Short records with an intercept each cannot tell a root near one from one, and the "
            'equations that remove the bias then have no solution. Try initial="stationary" with '
            'the intercept outside the recursion, or criterion="xls", which is biased'
        )
    elif isinstance(task.solver, ConvexACM):
        advice = 'Use solver="cvxpy", which moves everything at once, or raise max_iter'
    elif task.solver.name == "acm":
        advice = 'Use solver="newton", which needs far fewer steps, or raise max_iter'
    else:
        advice = "Give start=, or raise max_iter"
    return (
        f"the fit did not converge: the search failed when the {task.solver.name} solver "
        f"{status!s}, after {iterations} iterations. {advice}; strict=False returns the last "
        "iterate."
    )


def _no_value(task: Task, objective: Objective, phi: np.ndarray) -> XLSError:
    problem = objective.problem
    if fault := rows_without_value(objective, phi):
        return fault
    if not problem.kernel.linear_in_data and np.isnan(eliminate(problem, phi).cost).all():
        return ConvergenceError(
            "the fit did not converge: the true values were not found from any start tried. That "
            "happens where a noisy or missing value lies at a cusp, a jump or the end of a curve. "
            "Make such rows exact or drop them, or give start=."
        )
    return unsquarable(problem) or ConvergenceError(_not_converged(task, Status.NO_VALUE, 0))
