"""The equations at one time, as a rule that gives the newest outputs from earlier values."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from xlsmodel.linalg import small
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.noise import Noise
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.spec import Spec

MOST_PASSES = 200
TOLERANCE = 1e-10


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


class Transition:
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
            for pair in binding.template.data_hessian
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
            if number in problem.masked:
                live = live & ~problem.masked[number][:, rows]
            residual[..., number] = np.where(live, g, 0.0)
            for slot, slope in zip(template.data_jacobian, rest, strict=False):
                column = self.tracked.index(equation.slots[slot].variable)
                slopes[:, :, number, lags[slot], column] = np.where(live, slope, 0.0)
            slopes[:, :, number, 0, number] += ~live
        return residual, slopes

    def solve(
        self, entries: Vector, places: np.ndarray, recent: np.ndarray, errors: Any = 0.0
    ) -> np.ndarray:
        """Overwrite the newest outputs in ``recent`` so that g = ``errors``; return the slopes."""
        newest = recent[:, :, 0, : len(self.outputs)]
        residual, slopes = self(entries, places, recent)
        for _ in range(MOST_PASSES):
            gain = present_inverse(slopes)
            change = np.vecdot(gain, (residual - errors)[:, :, None])
            newest -= change
            moving = np.abs(change) > TOLERANCE * np.abs(newest)
            if self.is_explicit or not moving.any():
                return slopes
            # Halve a step that leaves the domain, or that asks for a longer one after it.
            longest = np.abs(change).max(-1, keepdims=True)
            for _ in range(60):
                residual, slopes = self(entries, places, recent)
                after = np.abs(np.vecdot(gain, (residual - errors)[:, :, None]))
                worse = (moving & ~(after <= longest)).any(-1, keepdims=True)
                if not worse.any():
                    break
                change = np.where(worse, change / 2, 0.0)
                newest += change
            else:
                newest[:] = np.where(worse, np.nan, newest)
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
