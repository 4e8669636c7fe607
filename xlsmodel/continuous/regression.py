"""Exact dynamics with exact inputs, which are a regression on the parameters and the first states.

One triangular solve gives the path's response to both, and so the objective, some twenty times
quicker than the KKT system does. Its standard errors are the classical ones of least squares.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from xlsmodel.caching import cached
from xlsmodel.continuous.collocation import Course
from xlsmodel.continuous.embedding import Embedding
from xlsmodel.estimation.inner.sums import Evaluator, Measure, Sums, Warm, gauss_newton
from xlsmodel.estimation.objective import LocalModel, Objective
from xlsmodel.estimation.plan import Covariance, Plan, make_plan
from xlsmodel.linalg import small
from xlsmodel.problem.problem import Problem

_MOST_PASSES = 30
# The path has converged once a step is below the first share of its range, and never moves by more
# than the second.
_TOLERANCE, _LONGEST = 1e-8, 0.5
# First states whose errors are so many times what they would be alone are left to the KKT system.
_ENTANGLED = 1e6
_ABSORBED = 1e-7


class _Linear(NamedTuple):
    """Weighted misses and their Jacobian in θ, at the best first states and with those eliminated.

    ``leverages`` are what the first states take of each reading, and ``moves`` the path's response
    to θ.
    """

    course: Course
    misses: np.ndarray
    jacobian: np.ndarray
    leverages: np.ndarray
    moves: np.ndarray


class Trajectories(Evaluator):
    """The readings are in the order of their rows, and within a row in that of the unknowns."""

    def __init__(self, problem: Problem, embedding: Embedding) -> None:
        course, constants = embedding.course, embedding.schedule.constants
        self._problem, self._course, system = problem, course, embedding.schedule.system
        is_read = np.transpose([*map(embedding.schedule.is_read, system.unknowns)])
        rows, self._unknowns = is_read.nonzero()
        self._steps, self._is_read = course.mesh.read[rows], is_read
        self._places, records = embedding.places.rows, course.mesh.records[self._steps]
        self._starts = np.flatnonzero(np.diff(records, prepend=-1))
        self._owners = np.unique(records, return_inverse=True)[1]
        self._free = [constants.places[name] for name in problem.kernel.free]
        self._values = np.where(
            np.isnan(held := constants.joined(problem.fixed, {})), course.values, held
        )
        self._spread = 1.0 * (course.mesh.entries[..., None] == self._free)
        self._open = [k for k, name in enumerate(system.states) if name not in system.initials]
        self._names = system.unknowns
        self._last: tuple[bytes, _Linear | None] = b"", None
        high, low = course.path.max((0, 1)), course.path.min((0, 1))
        self._ranges = np.maximum(high - low, 1e-4 * np.maximum(high, -low)) + 1e-300

    def _gathered(self, arrays: dict, members: int) -> np.ndarray:
        """(members, readings), from what the engine stores by variable."""
        found = np.zeros((members, *self._is_read.shape))
        for k, name in enumerate(self._names):
            if name in arrays:
                stored = np.broadcast_to(arrays[name], (members, self._problem.sizes[name]))
                found[..., k] = stored[:, self._places]
        return found[:, self._is_read]

    def sigmas(self, phi: np.ndarray) -> np.ndarray:
        noise = self._problem.noise
        root = noise.at(phi[:, len(self._free) :]).columns_in(noise.blocks)
        return self._gathered(root.row_sums(), len(phi))

    def at(self, phi: np.ndarray, warm: Warm) -> Measure:
        count, noise = len(self._free), self._problem.noise
        readings = self._gathered(self._problem.values, len(phi))
        found = [*map(self._linear, phi[:, :count], readings, self.sigmas(phi))]
        misses, jacobian, leverages = (np.array([each[k] for each in found]) for k in (1, 2, 3))
        if not (levels := phi.shape[1] - count):
            return lambda basis: gauss_newton(misses, jacobian, basis)
        # Each level has the equation and the information of the restricted likelihood.
        leverages += np.square(np.linalg.qr(np.nan_to_num(jacobian))[0]).sum(-1)
        owners = np.array([noise.level_of.get(name, -1) for name in self._names])[self._unknowns]
        is_own, variances = 1.0 * (owners[:, None] == np.arange(levels)), phi[:, count:]
        freedom, squares = (1 - leverages) @ is_own, np.square(misses) @ is_own
        padded = np.pad(jacobian, [(0, 0), (0, 0), (0, levels)])

        def measure(basis: np.ndarray | None) -> Sums:
            sums, own = gauss_newton(misses, padded, basis), np.arange(count, count + levels)
            units = (1.0 if basis is None else basis[:, own, own]) / variances
            sums.gradient[:, own] = units * (freedom - squares) / 2
            sums.metric[:, own, own] = units**2 * freedom / 2
            return sums

        return measure

    def course_at(self, phi: np.ndarray) -> Course:
        """For a single member."""
        readings, theta = self._gathered(self._problem.values, 1), phi[: len(self._free)]
        return self._linear(theta, readings[0], self.sigmas(phi[None])[0]).course

    def log_likelihood(self, phi: np.ndarray) -> float:
        """That of the embedding's course; if every level is estimated, at their best scale."""
        noise, sigmas = self._problem.noise, self.sigmas(phi[None])[0]
        path = self._course.path[self._steps, -1, self._unknowns]
        misses = (path - self._gathered(self._problem.values, 1)[0]) / sigmas
        cost, rows = misses @ misses, len(misses)
        if noise.level_of.keys() >= {*noise.blocks}:
            cost = rows * (1 + np.log(cost / rows))
        return float(-(cost + np.log(2 * np.pi * sigmas**2).sum()) / 2)

    def _linear(self, theta: np.ndarray, readings: np.ndarray, sigmas: np.ndarray) -> _Linear:
        """By Newton's method in the path, and Gauss and Newton's in the first states."""
        key = b"".join(each.tobytes() for each in (theta, readings, sigmas))
        known, last = self._last
        if last and key == known:
            return last
        values, path = self._values.copy(), self._course.path
        values[self._free] = theta
        if last and np.isfinite(last.misses).all():
            shift = last.moves @ (theta - last.course.values[self._free])
            is_near = (np.abs(shift) < _LONGEST * self._ranges).all()
            path = last.course.path + shift if is_near else path
        for _ in range(_MOST_PASSES):
            found, step = self._stepped(
                replace(self._course, path=path, values=values), readings, sigmas
            )
            if not (length := (np.abs(step) / self._ranges).max()) > _TOLERANCE:
                break
            path = path + step * min(_LONGEST / length, 1.0)
        else:
            found = found._replace(misses=np.nan * found.misses)
        self._last = key, found
        return found

    def _stepped(
        self, course: Course, readings: np.ndarray, sigmas: np.ndarray
    ) -> tuple[_Linear, np.ndarray]:
        responses, states = course.responses(self._spread), course.field.states
        columns = responses[self._steps, -1, self._unknowns]
        columns[:, -1] += course.path[self._steps, -1, self._unknowns] - readings
        columns /= sigmas[:, None]
        first, rest, moves = columns[:, self._open], columns[:, states:], responses[..., states:]
        if self._open:
            turns, first = self._orthonormal(first)
            parts = np.add.reduceat(first[:, :, None] * rest[:, None], self._starts)
            whole, rest = rest, rest - (first[:, None] @ parts[self._owners])[:, 0]
            # A parameter that the first states make up for is left with rounding error alone.
            rest[:, :-1] *= (np.square(rest).sum(0) > _ABSORBED**2 * np.square(whole).sum(0))[:-1]
            shifts = np.zeros((len(course.mesh.firsts), *parts.shape[1:]))
            shifts[course.mesh.records[self._steps[self._starts]]] = turns @ parts
            moves = moves - responses[..., self._open] @ shifts[course.mesh.records, None]
        course = replace(course, path=course.path + moves[..., -1])
        found = _Linear(course, rest[:, -1], rest[:, :-1], np.vecdot(first, first), moves[..., :-1])
        return found, moves[..., -1]

    def _orthonormal(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A basis for each record, and its columns in that, by Cholesky's factor taken twice."""
        whole, lengths = np.eye(columns.shape[1]), np.add.reduceat(columns**2, self._starts)
        for _ in range(2):
            turn = small.inverse_root(
                np.add.reduceat(columns[:, :, None] * columns[:, None], self._starts)
            )
            whole, columns = whole @ turn, (columns[:, None] @ turn[self._owners])[:, 0]
        is_sound = (np.vecdot(whole, whole) * lengths < _ENTANGLED**2).all()
        return whole, columns if is_sound else np.nan * columns


@dataclass(frozen=True, eq=False)
class Regression(Objective):
    """Once its problem or criterion has become another, it is the Objective that it extends."""

    embedding: Embedding | None = None

    @cached
    def trajectories(self) -> Trajectories | None:
        problem, noise = self.problem, self.problem.noise
        is_plain = not (
            self.criterion.terms
            or self.constraints.signals
            or problem.spec.by_label
            or noise.losses
            or noise.links
        )
        pieces = noise.root.columns_in(noise.blocks).pieces
        if not (is_plain and self.embedding and problem.layout is self.embedding.places.layout):
            return None
        if not all(
            p.is_diagonal and p.row == p.column and p.row in problem.spec.outputs for p in pieces
        ):
            return None
        found = Trajectories(problem, self.embedding)
        return found if found.sigmas(np.empty((problem.members, 0))).all() else None

    @cached
    def plan(self) -> Plan:
        plan = make_plan(self.problem.structure, self.criterion, self.has_levels)
        return replace(plan, covariance=Covariance.FISHER) if self.trajectories else plan

    @cached
    def evaluator(self) -> Evaluator:
        return self.trajectories or self.plan.evaluator(self.problem)

    def _with_terms(
        self, local: LocalModel, phi: np.ndarray, absorbed: np.ndarray, absorbed_slopes: np.ndarray
    ) -> LocalModel:
        return (
            local
            if self.trajectories
            else super()._with_terms(local, phi, absorbed, absorbed_slopes)
        )


def trajectories_of(objective: Objective) -> Trajectories | None:
    return objective.trajectories if isinstance(objective, Regression) else None


def as_regression(objective: Objective, embedding: Embedding, phi: np.ndarray) -> Objective:
    """The same objective, by trajectories if they serve at this φ."""
    regression = Regression.extending(objective, embedding=embedding)
    found = regression.trajectories
    return regression if found and np.isfinite(found.at(phi, ())(None).cost).all() else objective
