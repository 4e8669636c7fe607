"""The outputs of a recursion, predicted from its earlier ones.

The state holds the recent true values of every uncertain variable. A nonlinear recursion is
linearised about that state at each sample, and again about its update: the iterated Kalman filter.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xlsmodel.blocks import Key
from xlsmodel.errors import ModelError, listed
from xlsmodel.linalg.kalman import kalman
from xlsmodel.linalg.memory import require_memory
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.conditional import first_states
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.stationary import steady_state
from xlsmodel.problem.transition import Transition, has_outputs, present_inverse
from xlsmodel.simulation.relinearising import Tangent, Update, iterated

# The numbers in the largest array of one stretch of samples.
_STRETCH = 500_000


class Ahead(NamedTuple):
    """By output: ``values`` for each θ, NaN where undetermined, and two variances at the first θ.

    One is that of the true value about its prediction, and the other that of its measurement.
    """

    values: Vector
    true_variances: Vector
    measured_variances: Vector


def look_ahead(problem: Problem, theta: np.ndarray, horizon: int | None) -> Ahead:
    """Each output from the inputs, and from the outputs at least ``horizon`` samples before it.

    With no horizon, only those outputs are used that the recursion cannot do without.
    """
    recursion = _Filter(problem, theta)
    length, members, size = problem.length, len(theta), recursion.size
    lead = min(horizon or 1, length) - 1
    require_memory(16.0 * members * size**2, f"the covariance of a state of {size:,} numbers")
    mean, covariance = recursion.first_mean(), np.zeros((members, 2, size, size))
    found = np.empty((3, members, length, recursion.count))
    stretch = max(_STRETCH // (members * (size + recursion.count) * (size if lead else 4)), 1)
    for first in range(-lead, length - lead, stretch):
        places = np.arange(first, min(first + stretch, length - lead))
        room = (members * bool(lead), len(places))
        means, covariances = np.empty((*room, size)), np.empty((*room, 2, size, size))
        if lead:  # each origin is the state before its place
            places = places - 1
        predicted = recursion.follow(mean, covariance, places, not horizon, means, covariances)
        for ahead in range(lead + 1) if lead else ():
            predicted = recursion.branch(means, covariances, places + 1 + ahead)
        found[:, :, first + lead : first + lead + len(places)] = predicted
    values, variances = np.where(found[2] > 0, np.nan, found[0]), np.maximum(found[1, :1], 0.0)
    outputs, entering = recursion.transition.outputs, len(recursion.transition.tracked)
    return Ahead(
        {name: values[..., k] for k, name in enumerate(outputs)},
        {name: variances[..., k] for k, name in enumerate(outputs)},
        {name: variances[..., entering + k] for k, name in enumerate(outputs)},
    )


class _Transition(Transition):
    """A transition in which a row that has no value does not count, as if it read a gap."""

    _void: np.ndarray | None = None

    def __call__(
        self, entries: Vector, places: np.ndarray, recent: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        residual, jacobian = super().__call__(entries, places, recent)
        if self._void is not None:
            residual[self._void] = jacobian[self._void] = 0.0
            member, place, number = np.nonzero(self._void)
            jacobian[member, place, number, 0, number] = 1.0
        return residual, jacobian

    def solve_where_finite(
        self, entries: Vector, places: np.ndarray, recent: np.ndarray, readings: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """As ``solve``, and which rows are void. Their outputs are set to the ``readings``."""
        start, count = recent.copy(), len(self.outputs)
        void, self._void = np.zeros((*recent.shape[:2], count), bool), None
        for attempt in range(3):
            jacobian = self.solve(entries, places, recent)
            failed = ~np.isfinite(recent[:, :, 0].sum(-1) + jacobian.sum((2, 3, 4)))
            if attempt == 2 or not failed.any():
                break
            # First the rows that are outside their domain; then all, where there is no solution.
            residual, slopes = self(entries, places, start)
            is_outside = ~np.isfinite(residual + slopes.sum((3, 4)))
            self._void = void = void | failed[..., None] & (is_outside | bool(attempt))
            recent[:] = start
            recent[:, :, 0, :count] = np.where(void, readings, start[:, :, 0, :count])
        return jacobian, void


class _Filter:
    """The new entries of a step are the tracked true values, and then the measured outputs."""

    def __init__(self, problem: Problem, theta: np.ndarray) -> None:
        spec = problem.spec
        inputs = tuple(sorted(problem.kernel.roles.uncertain - spec.outputs))
        _require_causal(problem, inputs)
        self.transition = transition = _Transition(problem, theta, inputs)
        self._problem, self._members = problem, len(theta)
        self._is_linear = transition.problem.kernel.linear_in_data
        # An update that is linearised again must hold all that its equations read.
        self._lags = max(transition.depth, 1) if self._is_linear else transition.depth + 1
        self.size = self._lags * len(transition.tracked)
        self.count = len(transition.tracked) + len(transition.outputs)

        # Each table has a row for each place, and a last one for the places outside the record.
        shape = (problem.length + 1, len(transition.tracked))
        self._values, self._missing = np.zeros(shape), np.ones(shape, bool)
        self._given = np.zeros(shape, bool)
        for k, name in enumerate(transition.tracked):
            self._values[:-1, k] = problem.values[name][0]
            self._missing[:-1, k] = problem.gaps.get(name, np.zeros((1, 1), bool))[0]
            self._given[:-1, k] = ~problem.layout.measured(name) & (name in problem.layout.preceded)
            self._given[:-1, k] &= ~first_states(problem).get(name, np.zeros((1, 1), bool))[0]
            self._missing[:-1, k] |= ~problem.layout.measured(name) & ~self._given[:-1, k]
        if not self._is_linear:  # nothing is known there, but zero may be outside the domain
            self._values[-1] = self._values[0]
        self._generated = np.zeros((shape[0], len(transition.outputs)), bool)
        shifts: dict[Key, int] = dict.fromkeys(transition.tracked, 0)
        reads = problem.layout.output_reads
        for key, number in problem.layout.errors.items():
            masked = problem.masked.get(number, np.zeros((1, 1), bool))
            self._generated[reads[number].entries, number] = ~masked[0]
            shifts[key] = reads[number].first
        # The covariance of the equation errors, followed by the adjustments.
        keys: list[Key] = [*problem.layout.errors, *transition.tracked]
        self._noise = np.zeros((shape[0], len(keys), len(keys)))
        root = problem.noise.at(np.zeros((1, 0)))
        errors, priors = map(root.columns_in, (problem.noise.error_blocks, problem.noise.starts))
        for piece in (errors @ errors.T).pieces:
            i, j = piece.indices()
            now = i + shifts[piece.row] == j + shifts[piece.column]
            where = (i + shifts[piece.row])[now], keys.index(piece.row), keys.index(piece.column)
            self._noise[where] += np.broadcast_to(piece.values, (1, piece.size))[0, now]
        # Before a record, a prior stands in for the equation of an output, and nothing is read.
        for piece in (priors @ priors.T).pieces:
            down, across = (transition.outputs.index(str(name)) for name in piece[:2])
            self._noise[piece.rows, down, across] += np.atleast_2d(piece.values)[0]
            self._missing[:, down] |= self._given[:, down]
        self._law = steady_state(problem, theta) if problem.is_stationary else None
        if self._law:
            self._missing[:, : len(reads)] |= self._given[:, : len(reads)]

    def first_mean(self) -> np.ndarray:
        return np.tile(self._values[-1], (self._members, self._lags))

    def follow(
        self,
        mean: np.ndarray,
        covariance: np.ndarray,
        places: np.ndarray,
        only_diffuse: bool,
        means: np.ndarray,
        covariances: np.ndarray,
    ) -> np.ndarray:
        """Filter consecutive places: all at once if the equations are linear, or else singly."""
        count, at = len(self.transition.outputs), self._at(places)
        readings = np.where(self._missing[at], np.nan, self._values[at])[None, :, :count]
        readings, predicted = readings.repeat(self._members, 0), []
        if self._is_linear:
            system = self._linearised(places, *self._expected(mean[:, None], places))
            return kalman(mean, covariance, *system, readings, only_diffuse, means, covariances)
        for k in range(len(at)):
            read = np.ascontiguousarray(readings[:, k : k + 1])
            update = self._step(mean, covariance, places[k : k + 1], read, only_diffuse)
            means[:, k], covariances[:, k] = (each[: len(means)] for each in update[:2])
            mean[:], covariance[:] = update[:2]
            predicted.append(update.predicted)
        return np.concatenate(predicted, 2)

    def _step(
        self,
        mean: np.ndarray,
        covariance: np.ndarray,
        place: np.ndarray,
        readings: np.ndarray,
        only_diffuse: bool,
    ) -> Update:
        """One place of a nonlinear recursion, whose prediction owes nothing to its readings."""
        expected, void = self._expected(mean[:, None], place)
        is_live = self._generated[self._at(place)] & ~void

        def update_by(tangent: Tangent) -> Update:
            misfit = np.where(is_live, tangent.at(expected.recent), 0.0)
            system = self._linearised(
                place, Tangent(expected.recent, misfit, tangent.jacobian), void
            )
            state, no_room = (
                (mean.copy(), covariance.copy()),
                (mean[:0, None], covariance[:0, None]),
            )
            return Update(*state, kalman(*state, *system, readings, only_diffuse, *no_room))

        def tangent_at(recent: np.ndarray) -> Tangent:
            residual, jacobian = self.transition(self._problem.values, place, recent)
            return Tangent(recent, np.where(is_live, residual, expected.at(recent)), jacobian)

        first = update_by(expected)
        if np.isnan(readings).all():
            return first
        return iterated(expected, first, tangent_at, update_by)._replace(predicted=first.predicted)

    def branch(self, means: np.ndarray, covariances: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Advance many states, in place, each to its own place and with no reading."""
        count = self._members * len(places)
        mean, covariance = (each.reshape(count, *each.shape[2:]) for each in (means, covariances))
        matrices, offsets, noise = (
            each.reshape(count, 1, *each.shape[2:])
            for each in self._linearised(places, *self._expected(means, places))
        )
        unread = np.full((count, 1, len(self.transition.outputs)), np.nan)
        predicted = kalman(
            mean, covariance, matrices, offsets, noise, unread, False, means[:0], covariances[:0]
        )
        return predicted.reshape(3, self._members, len(places), -1)

    def _at(self, places: np.ndarray) -> np.ndarray:
        return np.where((places >= 0) & (places < self._problem.length), places, -1)

    def _expected(self, means: np.ndarray, places: np.ndarray) -> tuple[Tangent, np.ndarray]:
        """The equations at the values to which they lead these states, and which rows are void."""
        transition, at, batch = self.transition, self._at(places), (self._members, len(places))
        count, tracked = len(transition.outputs), len(transition.tracked)
        recent = np.zeros((*batch, self._lags + self._is_linear, tracked))
        recent[:, :, 0] = self._values[at]
        if not self._is_linear:
            recent[:, :, 1:] = means.reshape(recent.shape)[:, :, :-1]
        # A prediction must not start from the measurement that it is to be compared with.
        start = 0.0 if transition.is_explicit else means[:, :, :count]
        recent[:, :, 0, :count] = np.where(self._generated[at], start, recent[:, :, 0, :count])
        jacobian, void = transition.solve_where_finite(
            self._problem.values, places, recent, self._values[at, :count]
        )
        return Tangent(recent, np.zeros(void.shape), jacobian), void

    def _linearised(
        self, places: np.ndarray, tangent: Tangent, void: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The matrices, offsets and noise of the new entries, by this tangent."""
        at, batch = self._at(places), (self._members, len(places))
        count, tracked = len(self.transition.outputs), len(self.transition.tracked)
        recent, jacobian = tangent.recent, _once(tangent.jacobian)
        gain = present_inverse(jacobian)
        matrix = np.zeros((*gain.shape[:2], self.count, self.size))
        earlier = jacobian[:, :, :, 1:].reshape(*gain.shape[:3], -1)
        matrix[:, :, :count, : earlier.shape[-1]] = -gain @ earlier
        matrix[:, :, tracked:] = matrix[:, :, :count]
        newest = recent[:, :, 0].copy()
        if not self._is_linear:
            step = np.vecdot(earlier, recent[:, :, 1:].reshape(*batch, 1, -1)) - tangent.residual
            newest[..., :count] += np.vecdot(gain, step[:, :, None])
        offsets = np.concatenate([newest, newest[..., :count]], -1)

        # How the equation errors and the adjustments reach the new entries.
        reach = np.zeros((*gain.shape[:2], self.count, count + tracked))
        reach[:, :, :count, :count] = gain
        reach[:, :, :count, 2 * count :] = -gain @ jacobian[:, :, :, 0, count:]
        reach[:, :, count:tracked, 2 * count :] = np.eye(tracked - count)
        reach[:, :, tracked:] = reach[:, :, :count]
        reach[:, :, tracked:, count : 2 * count] = -np.eye(count)
        noise = np.zeros((*batch, 2, self.count, self.count))
        noise[:, :, 0] = reach @ _once(self._noise[None, at]) @ reach.mT
        diffuse = np.zeros((*batch, 1, count + tracked), bool)
        diffuse[..., 0, :count] = void | ~self._generated[at] & ~self._given[at, :count]
        diffuse[..., 0, 2 * count :] = self._missing[at, count:]
        if diffuse.any():
            noise[:, :, 1] = (reach * diffuse) @ reach.mT
        matrix = np.broadcast_to(matrix, (*batch, *matrix.shape[2:])).copy()
        self._begin(places, matrix, offsets, noise)
        return matrix, offsets, noise

    def _begin(
        self, places: np.ndarray, matrix: np.ndarray, offsets: np.ndarray, noise: np.ndarray
    ) -> None:
        """At those places that precede a record, make the outputs follow any stationary law."""
        if (law := self._law) is None:
            return
        count, tracked = len(law.transition.outputs), len(self.transition.tracked)
        columns = np.flatnonzero(np.arange(self.size) % tracked < count)
        for lag in range(1, law.transition.depth + 1):
            _, steps, records = np.intersect1d(places, law.starts - lag, return_indices=True)
            if len(steps):
                weights, constants, covariance = (v[:, records] for v in law.given_earlier(lag))
                rows = np.zeros((*weights.shape[:3], self.size))
                rows[..., columns[: weights.shape[3]]] = weights
                matrix[:, steps, :count], offsets[:, steps, :count] = rows, constants
                noise[:, steps, 0, :count, :count] = covariance
                noise[:, steps, 1, :count] = noise[:, steps, 1, :, :count] = 0.0  # none is diffuse


def _once(values: np.ndarray) -> np.ndarray:
    """A single place for all, if the values do not change along the second axis."""
    return values[:, :1] if (values == values[:, :1]).all() else values


def _require_causal(problem: Problem, inputs: tuple[str, ...]) -> None:
    spec = problem.spec
    if not has_outputs(spec):
        raise ModelError(f"a prediction needs the output of each equation, but {spec.doubt}")
    late = {
        slot.variable
        for equation in spec.equations
        for slot in equation.slots
        if slot.variable in (*inputs, *spec.outputs)
        and equation.output
        and (slot.fixed or slot.offset > equation.output.offset)
    }
    if late := late | {*inputs, *spec.outputs} - {*problem.layout.series}:
        raise ModelError(
            f"{listed(sorted(late))} must be exact and complete for a prediction in time, since "
            "the equations read it ahead of their outputs, or as one value for all samples."
        )
