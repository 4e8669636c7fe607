"""The equations at one time, as a rule that gives the newest outputs from earlier values."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.linalg import small
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Index, Vector
from xlsmodel.problem.noise import Noise
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.kernel import Binding
from xlsmodel.symbolic.spec import Slot, Spec

# Newton's method ends after so many steps, or when a step is below this share of the value.
MOST_PASSES = 200
TOLERANCE = 1e-10
# After so many halvings a step is lost in rounding.
_MOST_HALVINGS = 60


def has_outputs(spec: Spec) -> bool:
    """Whether each equation generates a series of its own, or the noise of a group."""
    outputs = (equation.output for equation in spec.equations)
    return all(output and (output.grouping or not output.fixed) for output in outputs)


class _Rule(NamedTuple):
    """One equation: how far each slot lags its output, and the place that its first row makes."""

    binding: Binding
    slots: tuple[Slot, ...]
    lags: list[int]
    first: int


class Transition:
    """The equations at one time, as functions of the ``tracked`` variables at each lag.

    ``outputs`` are in the order of their equations, and ``tracked`` begins with them.
    """

    def __init__(self, problem: Problem, theta: np.ndarray, inputs: tuple[str, ...] = ()) -> None:
        reads = problem.layout.output_reads.values()
        self.outputs = [read.variable for read in reads]
        self.tracked = [*self.outputs, *inputs]
        self.problem = problem = noiseless(problem, frozenset(self.tracked))
        self.depth = max(problem.spec.depths[name] for name in self.tracked)
        self._theta = problem.parameters(theta)
        self._rules = [
            _Rule(binding, e.slots, [e.output.offset - slot.offset for slot in e.slots], read.first)
            for binding, e, read in zip(
                problem.kernel.bindings, problem.spec.equations, reads, strict=True
            )
            if e.output
        ]
        self.is_explicit = not any(
            rule.lags[slot] == 0 and rule.slots[slot].variable in self.outputs
            for rule in self._rules
            for pair in rule.binding.template.data_hessian
            for slot in pair
        )

    def __call__(
        self, entries: Vector, places: np.ndarray, recent: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """g (members, places, equations) and its Jacobian (..., lags, tracked) in ``recent``.

        ``recent`` (members, places, lags, tracked) holds the values at and before each place, and
        ``entries`` the other variables. Where a row does not count, its output is left as it is.
        """
        count = len(self.outputs)
        residual = np.zeros((*recent.shape[:2], count))
        jacobian = np.zeros((*residual.shape, *recent.shape[2:]))
        for number, (binding, slots, lags, _) in enumerate(self._rules):
            data, times, live = self._rows(number, entries, places, recent)
            g, derivatives, _ = binding.in_data(data, self._theta, times)
            residual[..., number] = np.where(live, g, 0.0)
            for slot, derivative in derivatives.items():
                column = self.tracked.index(slots[slot].variable)
                jacobian[:, :, number, lags[slot], column] = np.where(live, derivative, 0.0)
            jacobian[:, :, number, 0, number] += ~live
        return residual, jacobian

    def in_parameters(
        self, entries: Vector, places: np.ndarray, recent: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The derivatives of both in each free parameter, along a further axis in front."""
        residuals = np.zeros((len(self.problem.kernel.free), *recent.shape[:2], len(self.outputs)))
        jacobians = np.zeros((*residuals.shape, *recent.shape[2:]))
        for number, (binding, slots, lags, _) in enumerate(self._rules):
            data, times, live = self._rows(number, entries, places, recent)
            found = binding.in_parameters(data, self._theta, times)
            for k, derivative in found.jacobian.items():
                residuals[k, :, :, number] = np.where(live, derivative, 0.0)
            for (slot, k), derivative in found.mixed.items():
                column = self.tracked.index(slots[slot].variable)
                jacobians[k, :, :, number, lags[slot], column] = np.where(live, derivative, 0.0)
        return residuals, jacobians

    def _rows(
        self, number: int, entries: Vector, places: np.ndarray, recent: np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray | None, np.ndarray]:
        """For one equation's rows at these places: what each slot reads, t, and which count."""
        problem, (_, slots, lags, first) = self.problem, self._rules[number]
        reads, wanted = problem.layout.rows[number].reads, places - first
        rows = np.minimum(np.maximum(wanted, 0), problem.sizes[number] - 1)
        data = [
            recent[:, :, lag, self.tracked.index(slot.variable)]
            if slot.variable in self.tracked
            else entries[slot.variable][:, read][:, rows % _length(read)]
            for slot, lag, read in zip(slots, lags, reads, strict=True)
        ]
        live = rows == wanted
        if number in problem.masked:
            live = live & ~problem.masked[number][:, rows]
        return data, problem.times[number][:, rows] if problem.times else None, live

    def solve(
        self, entries: Vector, places: np.ndarray, recent: np.ndarray, errors: Numbers = 0.0
    ) -> np.ndarray:
        """Overwrite the newest outputs in ``recent`` so that g = ``errors``. Returns T."""
        newest = recent[:, :, 0, : len(self.outputs)]
        residual, jacobian = self(entries, places, recent)
        for _ in range(MOST_PASSES):
            gain = present_inverse(jacobian)
            change = np.vecdot(gain, (residual - errors)[:, :, None])
            newest -= change
            moving = np.abs(change) > TOLERANCE * np.abs(newest)
            if self.is_explicit or not moving.any():
                return jacobian
            # Halve a step that leaves the domain, or that asks for a longer one after it.
            longest = np.abs(change).max(-1, keepdims=True)
            for _ in range(_MOST_HALVINGS):
                residual, jacobian = self(entries, places, recent)
                after = np.abs(np.vecdot(gain, (residual - errors)[:, :, None]))
                worse = (moving & ~(after <= longest)).any(-1, keepdims=True)
                if not worse.any():
                    break
                change = np.where(worse, change / 2, 0.0)
                newest += change
            else:
                newest[:] = np.where(worse, np.nan, newest)
        newest[moving] = np.nan
        return jacobian


def present_inverse(jacobian: np.ndarray) -> np.ndarray:
    """The inverse of the equations' Jacobian in the newest outputs."""
    count = jacobian.shape[-3]
    present = jacobian[..., 0, :count]
    if count == 1:
        return 1 / present
    return small.inverse(present.reshape(-1, count, count)).reshape(present.shape)


def _length(read: Index) -> int:
    return read.stop - read.start if isinstance(read, slice) else len(read)


def noiseless(problem: Problem, tracked: frozenset[str]) -> Problem:
    """The bare equations, with derivatives in these variables alone."""
    noise = Noise(Stencil([], problem.layout.sizes))
    return replace(problem, noise=noise, tracked=tracked, precision=np.float64, is_stationary=False)
