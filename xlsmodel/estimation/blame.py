"""What in the data keeps a model from having a value: some rows, a far origin, or the units."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xlsmodel.arrays import LARGEST_ERROR
from xlsmodel.blocks import error_key
from xlsmodel.errors import ConvergenceError, DataError, XLSError, listed
from xlsmodel.estimation.identifiability import declared_names
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.objective import LocalModel, Objective
from xlsmodel.estimation.starts.draws import Draws
from xlsmodel.estimation.starts.projection import excerpt_of
from xlsmodel.estimation.task import Task
from xlsmodel.linalg import small
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.names import unstaged
from xlsmodel.symbolic.printing import slot_text

# A parameter beyond the first, or below its inverse, is running out of double precision. Where a
# variable is far from its origin, so is one beyond the second: it would only take more steps.
_LARGEST, _EXTREME = 1e290, 1e60
# Data beyond this, or below its inverse, may be what took it there.
_ODD = 1e10
# Random parameters at which to look for the rows that never have a value; and their rows in all.
_DRAWS, _DRAWN_ROWS = 200, 5_000_000
# A value for every parameter that is no whole power, and cancels nothing.
_GENERIC = 0.7
# Data below this are too near the least error for their scatter to have a square.
_SMALLEST = 1e20 / LARGEST_ERROR
# The share of a Gauss-Newton step that shows what stands in its way.
_NUDGE = 1e-3
_CORRECT = "Correct or remove such rows, or mark their values as missing"


def new_origin(problem: Problem) -> str | None:
    """The advice for the input that lies furthest from zero, if any lies beyond its own range."""
    inputs = {n: problem.values[n] for n in problem.layout.series if n not in problem.spec.outputs}
    offsets = {n: np.abs(v).min() / np.ptp(v) for n, v in inputs.items() if np.ptp(v) > 0}
    if not offsets or offsets[name := max(offsets, key=offsets.__getitem__)] <= 1:
        return None
    origin, shown = inputs[name].flat[np.abs(inputs[name]).argmin()], unstaged(name)
    for equation, binding in zip(problem.spec.equations, problem.kernel.bindings, strict=True):
        if any(equation.slots[s].variable == name for s in binding.template.one_sided):
            return f"Scale {shown}: write ({shown}/{abs(origin):.12g}) in its place"
    return f"Shift {shown}: write ({shown} {'-+'[int(origin < 0)]} {abs(origin):.12g}) in its place"


def out_of_range(task: Task, problem: Problem, phi: np.ndarray) -> XLSError | None:
    """No start can help a parameter that double precision cannot hold."""
    sizes, cure = np.abs(phi[: task.objective.plan.count]), new_origin(problem)
    largest = _EXTREME if cure else _LARGEST
    if not (names := declared_names(task, (sizes > largest) | (1 / sizes > largest) & (sizes > 0))):
        return None
    reaches = (np.abs(problem.values[name]).max() for name in problem.spec.measured)
    if not cure and all(not reach or 1 / _ODD < reach < _ODD for reach in reaches):
        return None  # in ordinary units, it is the search that has run off
    return ConvergenceError(
        f"the fit did not converge: {listed(names)} ran towards the end of the range of double "
        f"precision, 1e-308 to 1e308. {cure or 'Change the units of the data'}."
    )


def unsquarable(problem: Problem, is_small: bool = False) -> XLSError | None:
    """Data whose scatter about the model has no square in double precision."""
    sizes = {name: np.abs(problem.values[name]).max() for name in problem.spec.variables}
    for name in sorted(sizes, key=lambda name: name not in problem.spec.outputs):
        if 0 < sizes[name] < _SMALLEST if is_small else sizes[name] > LARGEST_ERROR:
            return DataError(
                f"{name} reaches {sizes[name]:.3g}, but errors must lie between "
                f"{1 / LARGEST_ERROR:g} and {LARGEST_ERROR:g} to have squares. Change its units."
            )
    return None


class _Void(NamedTuple):
    """Some rows without a value, in words, and as a share of their equation's."""

    text: str
    share: float


def rows_without_value(objective: Objective, phi: np.ndarray) -> XLSError | None:
    """The rows without a value, at whichever of some allowed θ leaves the fewest such."""
    problem, count = objective.problem, objective.plan.count
    thetas, unknown = [phi[:, :count], np.full((1, count), _GENERIC)], np.full(count, np.nan)
    if not problem.kernel.linear_in_parameters:
        excerpt = excerpt_of(problem, objective.region, problem.values, unknown)
        thetas.append(
            Draws(excerpt, unknown, min(_DRAWS, _DRAWN_ROWS // problem.rows + 1)).theta[0]
        )
    allowed = objective.region.resized(count, 0).nearest(np.vstack(thetas))
    if (void := _fewest_void(problem, allowed)) is None:
        return None
    if void.share == 1 and (cure := new_origin(problem)) and _overflows(problem, allowed[:1]):
        return ConvergenceError(f"{void.text}. {cure}.")
    advice = _CORRECT + ", or change the values in fixed=" * bool(problem.fixed)
    if problem.kernel.linear_in_parameters:
        return DataError(f"{void.text}. {advice}.")
    advice += ", or give a start= at which they have one" * (void.share > 0.5)
    return ConvergenceError(f"{void.text}, at any parameters that were tried. {advice}.")


def rows_in_the_way(objective: Objective, phi: np.ndarray, local: LocalModel) -> XLSError | None:
    """Rows that lose their value just beyond where a run has stalled, such as a zero in x**-b."""
    problem = objective.problem
    if problem.kernel.linear_in_parameters or not problem.kernel.linear_in_data:
        return None
    beyond = objective.region.nearest(phi - _NUDGE * small.apply(local.basis, local.gradient))
    void = _fewest_void(problem, beyond[:, : objective.plan.count])
    if void is None or void.share > 0.5:
        return None
    return ConvergenceError(
        f"the fit did not converge: at the parameters that would fit better, {void.text}. "
        f"{_CORRECT}."
    )


def _overflows(problem: Problem, theta: np.ndarray) -> bool:
    """Whether g grows too large, and does not just leave its domain."""
    linearisation = Linearisation(problem, np.where(np.abs(theta) > 0, theta, 1.0))
    return any(np.isinf(residual).any() for residual in linearisation.residual.values())


def _fewest_void(problem: Problem, thetas: np.ndarray) -> _Void | None:
    residuals = Linearisation(problem, thetas, problem.values | problem.first_guesses).residual
    is_void = {number: ~np.isfinite(residuals[number]) for number in problem.equations}
    best = np.sum([mask.sum(-1) for mask in is_void.values()], axis=0).argmin()
    for number, mask in is_void.items():
        if len(rows := np.flatnonzero(mask[best])):
            text = _described(problem, number, thetas[[best]], mask[best])
            text += f", nor in {len(rows) - 1:,} more" * (len(rows) > 1)
            return _Void(text, len(rows) / mask.shape[1])
    return None


def _described(problem: Problem, number: int, theta: np.ndarray, is_void: np.ndarray) -> str:
    """The first of these rows. Under a lag, the reading at fault is in another row of the table."""
    equation, binding = problem.spec.equations[number], problem.kernel.bindings[number]
    layout, rows = problem.layout, [is_void.argmax(), is_void.argmin()]
    pairs = [np.broadcast_to(data, (1, len(is_void)))[:, rows] for data in problem.slots(number)]
    readings = [
        f"{slot_text(problem.spec, slot)} = {pair[0, 0]:.6g}"
        for slot, pair in zip(equation.slots, pairs, strict=True)
    ]
    where, index = layout.row_name(error_key(number), int(rows[0])), layout.rows[number].times
    for s, slot in enumerate(equation.slots):
        mended = [pair[:, [int(k == s)]] for k, pair in enumerate(pairs)]
        value = binding.in_data(mended, problem.parameters(theta), 1.0 * index[rows[0]]).value
        if slot.offset and not slot.fixed and np.isfinite(value).all():
            places = np.arange(layout.sizes[slot.variable])[layout.rows[number].reads[s]]
            readings[s] += f" (from {layout.row_name(slot.variable, places[rows[0]])})"
    return f"{equation.text} has no finite value in {where}, where {listed(readings, 4)}"
