"""True values that satisfy the equations, for given parameters and equation errors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from xlsmodel.estimation.frame import Frame
from xlsmodel.estimation.system import System
from xlsmodel.linalg import small
from xlsmodel.linalg.factor import factorise
from xlsmodel.linalg.stencil import Stencil, Vector, between, combine
from xlsmodel.problem.noise import Noise
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.spec import Spec

_MOST_PASSES = 60
_TOLERANCE = 1e-10


def has_outputs(spec: Spec) -> bool:
    """Whether each equation generates a series of its own."""
    return all(equation.output and not equation.output.fixed for equation in spec.equations)


def output_reads(problem: Problem) -> dict[int, tuple[str, Any]]:
    """For each equation, the variable that it generates and the slice of its entries."""
    return {
        number: (e.output.variable, problem.layout.rows[number].reads[e.slots.index(e.output)])
        for number, e in enumerate(problem.spec.equations)
        if e.output
    }


class Step:
    """The equations at one time, as functions of the ``tracked`` variables at each lag.

    ``outputs`` are in the order of their equations, and ``tracked`` begins with them.
    """

    def __init__(self, problem: Problem, theta: np.ndarray, inputs: tuple[str, ...] = ()) -> None:
        self.outputs = [name for name, _ in output_reads(problem).values()]
        self.tracked = [*self.outputs, *inputs]
        self.problem = problem = noiseless(problem, frozenset(self.tracked))
        values = {
            **problem.fixed,
            **dict(zip(problem.kernel.free, theta.T[..., None], strict=False)),
        }
        self._theta = [np.float64(values[name]) for name in problem.spec.parameters]
        self._lags = [
            [e.output.offset - slot.offset for slot in e.slots]
            for e in problem.spec.equations
            if e.output
        ]
        self.depth = max(problem.spec.depths[name] for name in self.tracked)
        self.is_explicit = not any(
            any(lags[s] == 0 and equation.slots[s].variable in self.outputs for s in pair)
            for equation, lags, binding in self._each()
            for pair in binding.template.data_bends
        )

    def _each(self) -> Any:
        problem = self.problem
        return zip(problem.spec.equations, self._lags, problem.kernel.bindings, strict=True)

    def __call__(
        self, entries: Vector, places: np.ndarray, recent: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """g (members, places, equations) and its slopes (..., lags, tracked) in ``recent``.

        ``recent`` (members, places, lags, tracked) holds the values at and before each place, and
        ``entries`` the other variables. Where a row does not count, its output is left as it is.
        """
        problem, count = self.problem, len(self.outputs)
        residual = np.zeros((*recent.shape[:2], count))
        slopes = np.zeros((*residual.shape, *recent.shape[2:]))
        for number, (equation, lags, (template, parameters, _)) in enumerate(self._each()):
            reads = problem.layout.rows[number].reads
            wanted = places - reads[equation.slots.index(equation.output)].start
            rows = np.minimum(np.maximum(wanted, 0), problem.sizes[number] - 1)
            data = [
                recent[:, :, lag, self.tracked.index(slot.variable)]
                if slot.variable in self.tracked
                else entries[slot.variable][:, read][:, rows % _length(read)]
                for slot, lag, read in zip(equation.slots, lags, reads, strict=True)
            ]
            times = problem.times[number][:, rows] if problem.times else None
            g, *rest = template.in_data(*data, *(self._theta[k] for k in parameters), times)
            live = rows == wanted
            if number in problem.dead:
                live = live & ~problem.dead[number][:, rows]
            residual[..., number] = np.where(live, g, 0.0)
            for slot, slope in zip(template.slopes, rest, strict=False):
                column = self.tracked.index(equation.slots[slot].variable)
                slopes[:, :, number, lags[slot], column] = np.where(live, slope, 0.0)
            slopes[:, :, number, 0, number] += ~live
        return residual, slopes

    def solve(
        self, entries: Vector, places: np.ndarray, recent: np.ndarray, errors: Any = 0.0
    ) -> np.ndarray:
        """Overwrite the newest outputs in ``recent`` so that g = ``errors``; return the slopes."""
        newest = recent[:, :, 0, : len(self.outputs)]
        for _ in range(_MOST_PASSES):
            residual, slopes = self(entries, places, recent)
            change = np.vecdot(present_inverse(slopes), (residual - errors)[:, :, None])
            newest -= change
            moving = np.abs(change) > _TOLERANCE * np.abs(newest)
            if self.is_explicit or not moving.any():
                return slopes
        newest[moving] = np.nan
        return slopes


def present_inverse(slopes: np.ndarray) -> np.ndarray:
    """The inverse of the equations' slopes in the newest outputs."""
    count = slopes.shape[-3]
    present = slopes[..., 0, :count]
    if count == 1:
        return 1 / present
    return small.inverse(present.reshape(-1, count, count)).reshape(present.shape)


def _length(read: Any) -> int:
    return read.stop - read.start if isinstance(read, slice) else len(read)


def noiseless(problem: Problem, tracked: frozenset[str]) -> Problem:
    """The bare equations, with slopes in these variables alone."""
    noise = Noise(Stencil([], problem.layout.sizes))
    return replace(problem, noise=noise, tracked=tracked, precision=np.float64)


def generate(problem: Problem, theta: np.ndarray, entries: Vector, errors: Vector) -> Vector:
    """The entries, with the output of every row that counts such that g = ``errors``.

    ``theta`` has a row for each member, or one for all. A member that fails holds NaN.
    """
    bare = noiseless(problem, problem.spec.outputs)
    live = {n: ~problem.dead.get(n, np.zeros((1, 1), bool)) for n in problem.equations}
    errors = {number: own * live[number] for number, own in errors.items()}
    pieces = [
        between(name, n, read, slice(0, bare.sizes[n]), bare.sizes[n], 1.0 * live[n])
        for n, (name, read) in output_reads(problem).items()
    ]
    generated = Stencil(pieces, bare.sizes)
    idle = Stencil.diagonal({n: 1.0 * dead for n, dead in problem.dead.items()}, bare.sizes)

    def correction(frame: Frame, misfit: Vector) -> Vector:
        matrix = frame.slopes @ generated + idle
        rows = {n: np.ones((1, bare.sizes[n])) for n in bare.equations}
        return generated(factorise(matrix, scales=(rows, rows)).solve(misfit))

    is_linear = bare.kernel.linear_in_data
    if is_linear or not bare.spec.is_lagged:
        # The second pass of a linear model removes the rounding that the old outputs leave.
        found = _newton(bare, theta, entries, errors, correction, 2 if is_linear else _MOST_PASSES)
        if not bare.spec.is_lagged or all(np.isfinite(found[n]).all() for n in bare.spec.outputs):
            return found
    # Pivoting takes a recursion that explodes for a singular one, so that too comes here.
    return _march(Step(problem, theta), entries, errors, max(map(len, [theta, *errors.values()])))


def project(problem: Problem, theta: np.ndarray, entries: Vector, errors: Vector) -> Vector:
    """The same with no outputs: the entries move as little as the problem's noise allows."""

    def correction(frame: Frame, misfit: Vector) -> Vector:
        steps = System(problem, frame.whitened).solve(misfit).steps
        return {name: -shift for name, shift in frame.root(steps).items()}

    return _newton(problem, theta, entries, errors, correction, _MOST_PASSES)


def _newton(
    problem: Problem,
    theta: np.ndarray,
    entries: Vector,
    errors: Vector,
    correction: Callable[[Frame, Vector], Vector],
    passes: int,
) -> Vector:
    moved = problem.kernel.roles.uncertain
    members = max(map(len, [theta, *errors.values(), *entries.values()]))
    for count in range(passes + 1):
        frame = Frame(
            problem, theta if len(theta) == members else theta.repeat(members, 0), entries
        )
        misfit = combine(frame.residual, errors, -1)
        sizes = frame.slopes.map(abs)({name: np.abs(entries[name]) for name in moved})
        failed = np.zeros((members, 1), bool)
        for number, own in misfit.items():
            size = sizes.get(number, 0.0) + np.abs(errors.get(number, 0.0)) + 0 * own
            allowed = _TOLERANCE * size + 1e-14 * size.mean(-1, keepdims=True) * (count > 2)
            failed |= ~(np.abs(own) <= allowed + 1e-300).all(-1, keepdims=True)
        if count == passes or not failed.any():
            break
        entries = combine(entries, correction(frame, misfit), -1)
    return entries | {name: np.where(failed, np.nan, entries[name]) for name in moved}


def _march(step: Step, entries: Vector, errors: Vector, members: int) -> Vector:
    """Sample by sample, for all members at once."""
    problem, depth = step.problem, step.depth
    series = np.zeros((members, depth + problem.sizes[step.outputs[0]], len(step.outputs)))
    shocks = np.zeros_like(series[:, depth:])
    for number, (name, read) in output_reads(problem).items():
        series[:, depth:, number], shocks[:, read, number] = entries[name], errors.get(number, 0.0)
    for place in range(shocks.shape[1]):
        recent = series[:, None, place : place + depth + 1][:, :, ::-1]
        step.solve(entries, np.array([place]), recent, shocks[:, None, place])
    return entries | {name: series[:, depth:, k] for k, name in enumerate(step.outputs)}


def running_start(
    step: Step, entries: Vector, place: int, root: Stencil, rng: np.random.Generator, runs: int
) -> np.ndarray | None:
    """Outputs (runs, lags, outputs) before a place, newest first, drawn from their steady state.

    The inputs and the errors, whose ``root`` is F, are taken to have always been as they are
    there. A nonlinear recursion is linearised. The result is None if there is no stable state.
    """
    from scipy.linalg import solve_discrete_lyapunov

    count, size, places = len(step.outputs), len(step.outputs) * step.depth, np.array([place])
    level = np.ones(count)
    for _ in range(_MOST_PASSES):
        residual, slopes = step(entries, places, np.tile(level, (1, 1, step.depth + 1, 1)))
        change = small.apply(small.inverse(slopes[0].sum(2)), residual[0])[0]
        level = level - change
        if not (np.abs(change) > _TOLERANCE * np.abs(level)).any():
            break
    gain = present_inverse(slopes)[0, 0]
    companion = np.eye(size, k=-count)
    companion[:count] = -gain @ slopes[0, 0, :, 1:].reshape(count, size)
    is_steady = (np.abs(change) <= 1e-6 * np.abs(level) + 1e-300).all()
    if not (is_steady and np.isfinite(companion).all() and np.isfinite(level).all()):
        return None
    if np.abs(np.linalg.eigvals(companion)).max() > 1 - 1e-7:
        return None
    problem, probes = step.problem, {}
    for key, (number, (_, read)) in zip(
        problem.layout.errors, output_reads(problem).items(), strict=True
    ):
        probes[key] = np.zeros((count, 1, problem.sizes[key]))
        probes[key][:, 0, place - read.start] = gain[:, number]
    shocks = np.zeros((size, size))
    for weights in root.T(probes).values():
        shocks[:count, :count] += weights[:, 0] @ weights[:, 0].T
    spread = small.covariance_root(solve_discrete_lyapunov(companion, shocks))
    return level + (rng.standard_normal((runs, size)) @ spread.T).reshape(runs, -1, count)
