"""Whether a solution can be reported, and if not, why in the user's terms."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

import numpy as np

from xlsmodel.blocks import error_key
from xlsmodel.errors import (
    ConvergenceError,
    DataError,
    IdentifiabilityError,
    InfeasibleError,
    XLSError,
    listed,
)
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.objective import LEAST_SEEN, LocalModel, Objective
from xlsmodel.estimation.solvers.convex import ConvexACM
from xlsmodel.estimation.solvers.loop import Run, Status
from xlsmodel.estimation.solvers.step import resting
from xlsmodel.estimation.starts.candidates import first_starts
from xlsmodel.estimation.starts.draws import Draws
from xlsmodel.estimation.starts.projection import excerpt_of
from xlsmodel.estimation.starts.sampling import sample_of
from xlsmodel.estimation.task import Task
from xlsmodel.linalg import small
from xlsmodel.linalg.vectors import Vector, combine, stack
from xlsmodel.problem.noise import LARGEST_ERROR
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.printing import slot_text

# A parameter beyond this, or below its inverse, is running out of double precision.
_LARGEST = 1e290
# Random parameters at which to look for the rows that never have a value; and their rows in all.
_DRAWS, _DRAWN_ROWS = 200, 5_000_000


def faults(task: Task, solution: Run) -> dict[int, XLSError]:
    """The error for each member that has one."""
    local, objective = solution.local, task.objective
    is_flawed = (solution.status + local.deficient > 0) | (local.cost < LARGEST_ERROR**-2)
    if local.metric is not small.identities(*solution.phi.shape):
        is_flawed |= (small.diagonal(local.metric)[:, : objective.count] < 2 * LEAST_SEEN).any(-1)
    flawed = np.flatnonzero(is_flawed).tolist() if small.some(is_flawed) else ()
    return {member: fault for member in flawed if (fault := _fault(task, solution, member))}


def _fault(task: Task, solution: Run, member: int) -> XLSError | None:
    objective, phi = task.objective.take(np.array([member])), solution.phi[[member]]
    status, local = Status(solution.status[member]), solution.local
    if status and solution.details.fault[member]:
        return solution.details.fault[member]
    if status is Status.NO_VALUE:
        return _no_value(task, objective, phi)
    is_tiny = local.cost[member] < LARGEST_ERROR**-2 and objective.problem.noise.levels
    if is_tiny and (fault := _unsquarable(objective.problem, is_small=True)):
        return fault
    if local.deficient[member] and (
        fault := _contradiction(objective, phi, local.rounding_floor[member])
    ):
        return fault
    fault = _unidentified(task, solution, member)
    if not fault and status:
        iterations, merged = len(solution.history[member]) - 1, _merged(task, local, member)
        fault = ConvergenceError(_failure(task, status, iterations, merged))
    return fault and (_out_of_range(task, objective.problem, phi[0]) or fault)


def _out_of_range(task: Task, problem: Problem, phi: np.ndarray) -> XLSError | None:
    """No start can help a parameter that double precision cannot hold."""
    sizes = np.abs(phi[: task.objective.count])
    names = _declared(task, (sizes > _LARGEST) | ((sizes < 1 / _LARGEST) & (sizes > 0)))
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


def _failure(task: Task, status: Status, iterations: int, merged: Sequence[str] = ()) -> str:
    if status is Status.STALLED and len(merged) > 1:
        advice = f"There {listed(merged)} have all but the same effect. Fix one, or make them one"
    elif task.problem.noise.magnitudes and status is Status.OUT_OF_STEPS:
        advice = (
            "Relative errors cannot settle where a true value tends to zero. Give such readings an "
            "absolute sigma, or raise max_iter"
        )
    elif any(binding.template.has_noisy_edge for binding in task.objective.problem.kernel.bindings):
        advice = (
            "A noisy reading may lie on the edge of the model's domain. Make such rows exact or "
            "drop them, or give start="
        )
    elif not task.objective.problem.kernel.linear_in_parameters:
        advice = "Give start= with rough values of the parameters" + " nearer the answer" * bool(
            task.start
        )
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


def _merged(task: Task, local: LocalModel, member: int) -> list[str]:
    """The parameters whose effects have come to coincide, as those of two equal poles do."""
    count = task.objective.count
    return _declared(
        task, small.norm(local.basis[member, :count]) * local.norms[member, :count] > 1e5
    )


def _declared(task: Task, is_chosen: np.ndarray) -> list[str]:
    """The user's names for some of the free parameters."""
    free = {*compress(task.objective.problem.kernel.free, is_chosen)}
    return [name for name in task.spec.parameters if free.intersection(task.pairing.of(name))]


def _no_value(task: Task, objective: Objective, phi: np.ndarray) -> XLSError:
    problem = objective.problem
    if fault := _guilty_rows(objective, phi):
        return fault
    if not problem.kernel.linear_in_data and np.isnan(eliminate(problem, phi).cost).all():
        return ConvergenceError(
            "the fit did not converge: the true values did not settle at any start tried. That "
            "happens where a noisy or missing value lies at a cusp, a jump or the end of a curve. "
            "Make such rows exact or drop them, or give start=."
        )
    return _unsquarable(problem) or ConvergenceError(_failure(task, Status.NO_VALUE, 0))


def _unsquarable(problem: Problem, is_small: bool = False) -> XLSError | None:
    """Data whose scatter about the model has no square in double precision."""
    sizes = {name: np.abs(problem.values[name]).max() for name in problem.spec.variables}
    for name in sorted(sizes, key=lambda name: name not in problem.spec.outputs):
        if 0 < sizes[name] < 1e20 / LARGEST_ERROR if is_small else sizes[name] > LARGEST_ERROR:
            return DataError(
                f"{name} reaches {sizes[name]:.3g}, but errors must lie between "
                f"{1 / LARGEST_ERROR:g} and {LARGEST_ERROR:g} to have squares. Change its units."
            )
    return None


def _guilty_rows(objective: Objective, phi: np.ndarray) -> XLSError | None:
    """The rows without a value, at whichever of some θ leaves the fewest such."""
    problem, count = objective.problem, objective.count
    thetas = np.vstack([phi[:, :count], np.full((1, count), 0.7)])  # no whole power
    if not problem.kernel.linear_in_parameters:
        excerpt = excerpt_of(problem, objective.region, problem.values, np.full(count, np.nan))
        draws = Draws(excerpt, np.full(count, np.nan), min(_DRAWS, _DRAWN_ROWS // problem.rows + 1))
        thetas = np.vstack([thetas, draws.theta[0]])
    residuals = Linearisation(problem, thetas, problem.values | problem.first_guesses).residual
    is_void = {number: ~np.isfinite(residual) for number, residual in residuals.items()}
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


def _left_over(inner: InnerSolution, residual: Vector) -> Vector:
    """What no adjustment can remove of a residual, or of a stack of them."""
    return combine(residual, inner.linearisation.whitened(inner.system.solve(residual).steps))


def _contradiction(objective: Objective, phi: np.ndarray, floor: float) -> XLSError | None:
    problem = objective.problem
    if not problem.kernel.linear_in_data:
        return None
    inner = InnerSolution(Linearisation(problem, phi))
    linearisation, broken = inner.linearisation, []
    left, variances = _left_over(inner, linearisation.residual), linearisation.row_variances()
    sizes = linearisation.term_sizes()
    deficient = {row: mask for row, mask in inner.system.factor.deficient.items() if row in left}
    # A dependent row yields so little that it adds next to nothing to the cost, unless it must.
    strains = {
        row: mask * np.abs(left[row] * inner.multipliers[row]) for row, mask in deficient.items()
    }
    is_strained = 1e3 * sum(own.sum() for own in strains.values()) > inner.cost[0] + 1e6 * floor
    for row, strain in strains.items():
        slots = problem.spec.equations[row].slots
        largest = max((np.abs(problem.values[slot.variable]).max() for slot in slots), default=0)
        is_real = np.abs(left[row]) > 1e-13 * sizes.get(row, 0.0)
        # It yields more as the parameters grow, so a miss as large as the data also counts.
        is_gross = deficient[row] & (np.abs(left[row]) > 1e-3 * (largest or np.inf))
        is_forced = is_strained & (1e4 * strain > inner.cost[0])
        broken += [(row, at) for at in np.flatnonzero(is_real & (is_forced | is_gross))]
    if not broken:
        return None
    pulls = {
        row: np.abs(own * np.sqrt(variances[row])).max() for row, own in inner.multipliers.items()
    }
    guilty = [row for row, pull in pulls.items() if pull > 1e-3 * max(pulls.values())]
    where = problem.layout.row_name(list(problem.layout.errors)[broken[0][0]], int(broken[0][1]))
    return InfeasibleError(
        f"no true values satisfy {listed((problem.spec.equations[row].text for row in guilty), 6)} "
        f"in {where}: exact equations and exact data contradict each other. Give them a sigma or "
        "an equation_sigma, or remove one."
    )


def surplus_of_deficiency(objective: Objective, phi: np.ndarray) -> np.ndarray:
    """The degrees of freedom that undetermined entries give back, less the redundant rows."""
    inner = InnerSolution(
        Linearisation(
            objective.problem, phi, eliminate(objective.problem, phi).linearisation.entries
        )
    )
    deficient, surplus = inner.system.factor.deficient, np.zeros(len(phi), int)
    jacobian = inner.jacobian()
    left = _left_over(inner, jacobian) if objective.count else jacobian
    for block, mask in deficient.items():
        if block not in jacobian:
            surplus += mask.sum(-1)
            continue
        # A dependent row that still holds the parameters is no repetition.
        size = np.abs(jacobian[block]).max(-1, keepdims=True)
        surplus -= (mask & ~(np.abs(left[block]) > 1e-4 * size).any(0)).sum(-1)
    return surplus


def _unidentified(task: Task, solution: Run, member: int) -> XLSError | None:
    objective, count = task.objective, task.objective.count
    local = solution.local
    details = solution.details
    if not count or not np.isfinite(local.metric[member]).all() or details.ties[member]:
        return None
    basis, phi = local.basis[member, :count, :count], solution.phi[[member]]
    normals = [basis * resting(objective.take(np.array([member])).region, phi)[0, :count, None]]
    normals += [details.normals[member] @ basis, basis[details.pressed[member]]]
    if objective.region.sphere:
        normals.append(objective.region.normals(phi)[0, :, :count] @ basis)
    across = small.projector(np.concatenate(normals)[None])
    strengths, directions = np.linalg.eigh(
        small.confined(local.metric[[member], :count, :count], across)[0]
    )
    if strengths[0] >= LEAST_SEEN:
        return None
    parts = (
        np.abs(basis @ directions[:, strengths < LEAST_SEEN]) * local.norms[member, :count, None]
    )
    names = _declared(task, (parts > 1e-4 * parts.max(0)).any(1))
    cause = (
        f"{listed(names)} cannot be told apart" if len(names) > 1 else f"{names[0]} has no effect"
    )
    advice = (
        "Fix or drop one, or supply data that separate them"
        if len(names) > 1
        else "Fix it or drop it"
    )
    if not objective.problem.kernel.linear_in_parameters:
        cause, advice = f"{cause} where the fit ended", f"{advice}, or give another start="
    return IdentifiabilityError(f"on these data, {cause}. {advice}.")


def require_distinct_levels(objective: Objective, given: np.ndarray) -> None:
    """Refuse levels whose parts of Γ are linearly dependent, as far as P lets them be seen."""
    whole = short = objective.take(np.arange(1))
    while (sample := sample_of(short)) is not None:
        short = short.on(sample)
    phi = first_starts(short, given)[0]
    if _confused(Linearisation(short.problem, phi)) and (
        names := _confused(Linearisation(whole.problem, phi))
    ):
        raise IdentifiabilityError(
            f"the noise levels of {listed(names)} cannot be told apart: they change the scatter in "
            "the same way. Give all but one of them, or share one level under a tuple of names."
        )


def _confused(linearisation: Linearisation) -> list[str]:
    """The levels that act alike on a random residual."""
    problem, draw = linearisation.problem, np.random.default_rng(0)
    spreads = {row: np.sqrt(variance) for row, variance in linearisation.row_variances().items()}
    probe = {row: own * draw.normal(size=(1, problem.sizes[row])) for row, own in spreads.items()}
    multipliers = linearisation.system.solve(probe).multipliers
    levels = problem.noise.levels
    columns = stack([own(multipliers) for own in linearisation.level_covariances], len(levels))
    products = linearisation.system.factor.gram(columns)[0]
    sizes = np.sqrt(np.diagonal(products))
    strengths, directions = np.linalg.eigh(small.tamed(products / np.outer(sizes, sizes)))
    guilty = (np.abs(directions[:, strengths < 1e-10]) > 1e-3).any(1)
    return [" with ".join(map(str, levels[level])) for level in np.flatnonzero(guilty)]
