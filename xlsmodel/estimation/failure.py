"""Whether a run can be reported, and if not, why in the user's terms."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from xlsmodel.blocks import error_key
from xlsmodel.errors import (
    ConvergenceError,
    DataError,
    XLSError,
    listed,
)
from xlsmodel.estimation.deficiency import contradiction, surplus_of_deficiency
from xlsmodel.estimation.identifiability import (
    declared_names,
    merged_parameters,
    require_distinct_levels,
    unidentified,
)
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.objective import LEAST_SEEN, Objective
from xlsmodel.estimation.solvers.convex import ConvexACM
from xlsmodel.estimation.solvers.loop import Run, Status
from xlsmodel.estimation.starts.draws import Draws
from xlsmodel.estimation.starts.projection import excerpt_of
from xlsmodel.estimation.task import Task
from xlsmodel.linalg import small
from xlsmodel.problem.noise import LARGEST_ERROR
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.printing import slot_text

__all__ = ["faults", "require_distinct_levels", "surplus_of_deficiency"]

# A parameter beyond this, or below its inverse, is running out of double precision.
_LARGEST = 1e290
# Random parameters at which to look for the rows that never have a value; and their rows in all.
_DRAWS, _DRAWN_ROWS = 200, 5_000_000
# A value for every parameter that is no whole power, and cancels nothing.
_GENERIC = 0.7
# Data below this are too near the least error for their scatter to have a square.
_SMALLEST = 1e20 / LARGEST_ERROR


def faults(task: Task, run: Run) -> dict[int, XLSError]:
    """The error for each member that has one."""
    local, objective = run.local, task.objective
    is_flawed = (run.status + local.deficient > 0) | (local.cost < LARGEST_ERROR**-2)
    if local.metric is not small.identities(*run.phi.shape):
        is_flawed |= (small.diagonal(local.metric)[:, : objective.plan.count] < 2 * LEAST_SEEN).any(
            -1
        )
    flawed = np.flatnonzero(is_flawed).tolist() if small.some(is_flawed) else ()
    return {member: fault for member in flawed if (fault := _fault(task, run, member))}


def _fault(task: Task, run: Run, member: int) -> XLSError | None:
    objective, phi = task.objective.take(np.array([member])), run.phi[[member]]
    status, local = Status(run.status[member]), run.local
    if status and run.details.fault[member]:
        return run.details.fault[member]
    if status is Status.NO_VALUE:
        return _no_value(task, objective, phi)
    is_tiny = local.cost[member] < LARGEST_ERROR**-2 and objective.problem.noise.levels
    if is_tiny and (fault := _unsquarable(objective.problem, is_small=True)):
        return fault
    if local.deficient[member] and (
        fault := contradiction(objective, phi, local.rounding_floor[member])
    ):
        return fault
    fault = unidentified(task, run, member)
    if not fault and status:
        iterations, merged = len(run.history[member]) - 1, merged_parameters(task, local, member)
        fault = ConvergenceError(_not_converged(task, status, iterations, merged))
    return fault and (_out_of_range(task, objective.problem, phi[0]) or fault)


def _out_of_range(task: Task, problem: Problem, phi: np.ndarray) -> XLSError | None:
    """No start can help a parameter that double precision cannot hold."""
    sizes = np.abs(phi[: task.objective.plan.count])
    names = declared_names(task, (sizes > _LARGEST) | ((sizes < 1 / _LARGEST) & (sizes > 0)))
    if not names:
        return None
    series = {name: problem.values[name] for name in problem.layout.series}
    offsets = {n: np.abs(v).min() / np.ptp(v) for n, v in series.items() if np.ptp(v) > 0}
    advice = "Change the units of the data"
    if offsets and offsets[name := max(offsets, key=offsets.__getitem__)] > 1:
        origin = series[name].flat[np.abs(series[name]).argmin()]
        advice = (
            f"Shift {name}: write ({name} {'-+'[int(origin < 0)]} {abs(origin):.12g}) in its place"
        )
    return ConvergenceError(
        f"the fit did not converge: {listed(names)} would have to lie beyond the range of double "
        f"precision, 1e-308 to 1e308. {advice}."
    )


def _not_converged(task: Task, status: Status, iterations: int, merged: Sequence[str] = ()) -> str:
    if status is Status.STALLED and len(merged) > 1:
        advice = f"There {listed(merged)} have all but the same effect. Fix one, or make them one"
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
    elif isinstance(task.solver, ConvexACM):
        advice = 'Use solver="cvxpy", which moves everything at once, or raise max_iter'
    elif task.solver.name == "acm":
        advice = 'Use solver="newton", which needs far fewer steps, or raise max_iter'
    else:
        advice = "Check that the model and the sigmas suit the data, give start=, or raise max_iter"
    return (
        f"the fit did not converge: the {task.solver.name} solver {status!s}, after {iterations} "
        f"iterations. {advice}; strict=False returns the last iterate."
    )


def _no_value(task: Task, objective: Objective, phi: np.ndarray) -> XLSError:
    problem = objective.problem
    if fault := _guilty_rows(objective, phi):
        return fault
    if not problem.kernel.linear_in_data and np.isnan(eliminate(problem, phi).cost).all():
        return ConvergenceError(
            "the fit did not converge: the true values were not found from any start tried. That "
            "happens where a noisy or missing value lies at a cusp, a jump or the end of a curve. "
            "Make such rows exact or drop them, or give start=."
        )
    return _unsquarable(problem) or ConvergenceError(_not_converged(task, Status.NO_VALUE, 0))


def _unsquarable(problem: Problem, is_small: bool = False) -> XLSError | None:
    """Data whose scatter about the model has no square in double precision."""
    sizes = {name: np.abs(problem.values[name]).max() for name in problem.spec.variables}
    for name in sorted(sizes, key=lambda name: name not in problem.spec.outputs):
        if 0 < sizes[name] < _SMALLEST if is_small else sizes[name] > LARGEST_ERROR:
            return DataError(
                f"{name} reaches {sizes[name]:.3g}, but errors must lie between "
                f"{1 / LARGEST_ERROR:g} and {LARGEST_ERROR:g} to have squares. Change its units."
            )
    return None


def _guilty_rows(objective: Objective, phi: np.ndarray) -> XLSError | None:
    """The rows without a value, at whichever of some θ leaves the fewest such."""
    problem, count = objective.problem, objective.plan.count
    thetas = np.vstack([phi[:, :count], np.full((1, count), _GENERIC)])
    if not problem.kernel.linear_in_parameters:
        excerpt = excerpt_of(problem, objective.region, problem.values, np.full(count, np.nan))
        draws = Draws(excerpt, np.full(count, np.nan), min(_DRAWS, _DRAWN_ROWS // problem.rows + 1))
        thetas = np.vstack([thetas, draws.theta[0]])
    residuals = Linearisation(problem, thetas, problem.values | problem.first_guesses).residual
    is_void = {number: ~np.isfinite(residuals[number]) for number in problem.equations}
    best = np.sum([mask.sum(-1) for mask in is_void.values()], axis=0).argmin()
    for number, mask in is_void.items():
        if not len(rows := np.flatnonzero(mask[best])):
            continue
        equation, first = problem.spec.equations[number], rows[0]
        values = (np.broadcast_to(data, mask.shape)[0, first] for data in problem.slots(number))
        readings = (
            f"{slot_text(problem.spec, slot)} = {value:.6g}"
            for slot, value in zip(equation.slots, values, strict=True)
        )
        where = problem.layout.row_name(error_key(number), first)
        text = f"{equation.text} has no finite value in {where}, where {listed(readings, 4)}"
        text += f", nor in {len(rows) - 1:,} more" * (len(rows) > 1)
        advice = "Correct or remove such rows, or mark their values as missing"
        if problem.kernel.linear_in_parameters:
            return DataError(f"{text}. {advice}.")
        advice += ", or give a start= at which they have one" * (2 * len(rows) > mask.shape[1])
        return ConvergenceError(f"{text}, at any parameters that were tried. {advice}.")
    return None
