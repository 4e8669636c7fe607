"""The φ whose records meet the equations, on average, as the data do.

This is indirect inference by the score (Gallant and Tauchen, 1996).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xlsmodel.estimation.plan import Covariance
from xlsmodel.estimation.reviews.replica import Replica
from xlsmodel.estimation.reviews.tails import thresholds
from xlsmodel.estimation.solvers.loop import Run, boxed
from xlsmodel.estimation.solvers.step import holding, resting
from xlsmodel.estimation.task import Task
from xlsmodel.linalg import small

# In standard errors: the noise that the simulation may leave, and a step that counts as none.
_NOISE, _STEADY = 0.2, 0.2
_FEWEST_BATCHES, _MOST_PAIRS = 4, 16
# A search has up to so many rounds, of which it remembers so many.
_MOST_ROUNDS, _MEMORY = 12, 4
# A few errors stretch their class of a law by no more than about this.
_USUAL_STRETCH = 0.7
# The step of a difference, as a share of the residuals. It spans many a true value's jump.
_STEP = 3e-3


class Match(NamedTuple):
    """For each member, the answer, the slope in φ of its equations, and the ``gains`` of a Tilt.

    A level of errors under a loss ``is_threshold`` and no more, as their law is found anew.
    """

    phi: np.ndarray
    curvature: np.ndarray
    gains: np.ndarray
    is_threshold: np.ndarray


class Matching:
    """The search of one member, among points that hold a move of φ and then the stretches.

    Points and statistics are in standard errors, in which each statistic follows its own entry.
    """

    def __init__(self, task: Task, run: Run) -> None:
        objective = task.objective
        self._objective, self._phi, self._size = objective, run.phi, run.phi.shape[1]
        self._replica, self._local = Replica(task, run.phi), run.local
        self._errors = np.concatenate([[], *(t.counts for t in self._replica.tails)]) ** -0.5
        self._ridge = np.r_[np.zeros(self._size), (self._errors / _USUAL_STRETCH) ** 2]
        levels = np.arange(self._size) - objective.plan.count
        self._is_threshold = np.isin(levels, [*thresholds(objective.problem.noise)])
        curvature = small.tamed(run.local.whole_curvature)[0]
        strengths, directions = np.linalg.eigh((curvature + curvature.T) / 2)
        self._axes = run.local.basis[0] @ directions / np.sqrt(np.abs(strengths))

    def solved(self) -> Match:
        """One batch of records leads to the answer, and the others show how far that one is off."""
        observed = self._scaled(self._replica.observed)
        point = self._root(np.zeros(len(observed)), observed)
        if self._replica.pairs < _MOST_PAIRS:
            first = self._expected(point)
            point = self._root(point, observed - self._offset(point, first), first)
        phi, size = self._at(point), self._size
        # The variance of the statistics is known at the fit, or else will be found at the answer.
        is_known = self._objective.plan.covariance is Covariance.INFORMATION
        jacobian = self._jacobian(point, self._phi if is_known else phi)
        # The sizes are matched too, so the equations tell only what those do not account for.
        weights = jacobian[:size, size:] @ np.linalg.pinv(np.nan_to_num(jacobian[size:, size:]))
        slope = jacobian[:size, :size] - weights @ jacobian[size:, :size]
        units = np.linalg.inv(self._axes)
        curvature = units.T @ (slope.T @ slope if is_known else slope) @ units
        gains = -units.T @ weights / self._errors * ~self._is_threshold[:, None]
        pairs = [*zip(self._replica.tails, self._replica.by_tails(gains), strict=True)]
        evidence = self._objective.evidence_sums(phi).metric
        return Match(phi, curvature + evidence, boxed(pairs), self._is_threshold[None])

    def _at(self, point: np.ndarray) -> np.ndarray:
        return self._objective.nearest(self._phi + self._axes @ point[: self._size])

    def _scaled(self, statistics: np.ndarray) -> np.ndarray:
        gradient, sizes = np.split(statistics, [self._size])
        return np.r_[-self._axes.T @ gradient, sizes / self._errors]

    def _expected(self, point: np.ndarray, seed: int = 0) -> np.ndarray:
        stretches = point[self._size :] * self._errors
        found = self._replica.expected(self._at(point), stretches, self._phi, seed)
        return np.asarray(self._scaled(found) + self._ridge * point)

    def _jacobian(self, point: np.ndarray, taken_at: np.ndarray) -> np.ndarray:
        """That of the expected statistics, clear of any variance's zero."""
        step, count = _STEP * np.sqrt(self._objective.rows), self._objective.plan.count
        phi, stretches = self._at(point).copy(), point[self._size :] * self._errors
        lowest = self._objective.region.box(self._size)[0, 0, count:]
        phi[:, count:] = phi[:, count:].clip(lowest + step * np.abs(self._axes[count:]).max(-1))
        moves, more = np.hsplit(step * np.eye(1 + len(point), len(point), -1), [self._size])
        first, *others = (
            self._scaled(self._replica.expected(phi + move, stretches + stretch, taken_at))
            for move, stretch in zip(moves @ self._axes.T, more * self._errors, strict=True)
        )
        return np.asarray((others - first).T / step + np.diag(self._ridge))

    def _offset(self, point: np.ndarray, first: np.ndarray) -> np.ndarray:
        """The mean of many batches, less the ``first``."""
        found = [first]
        for seed in range(1, -(-_MOST_PAIRS // self._replica.pairs)):
            found.append(self._expected(point, seed))
            noise = np.std(found, 0)[: self._size].max() / np.sqrt(seed)
            if len(found) >= _FEWEST_BATCHES and noise < _NOISE:
                break
        return np.asarray(np.mean(found, 0) - first)

    def _reach(self, phi: np.ndarray) -> np.ndarray:
        """From a misfit of the equations to Newton's step, in which what is held stays."""
        local = self._local
        tangent = holding(local, resting(self._objective.region, phi) | self._is_threshold)
        inverse = tangent @ small.inverse(small.confined(local.whole_curvature, tangent))
        turn = np.linalg.solve(self._axes, local.basis[0])
        return np.asarray(turn @ inverse[0] @ turn.T)

    def _root(
        self, point: np.ndarray, observed: np.ndarray, expected: np.ndarray | None = None
    ) -> np.ndarray:
        """By Anderson's acceleration. ``expected`` is that of the point, if it is known."""
        reach, size = self._reach(self._at(point)), self._size
        steps, aims = list[np.ndarray](), list[np.ndarray]()
        for _ in range(_MOST_ROUNDS):
            step = observed - (self._expected(point) if steps or expected is None else expected)
            evidence = self._objective.evidence_sums(self._at(point)).gradient[0]
            step[:size] = reach @ (step[:size] - self._axes.T @ evidence)
            steps, aims = [*steps, step][-_MEMORY:], [*aims, point + step][-_MEMORY:]
            changes = np.diff(steps, axis=0)
            products = changes @ changes.T + _STEADY**2 * np.eye(len(changes))
            weights = np.linalg.solve(products, changes @ step)
            before, point = point, aims[-1] - weights @ np.diff(aims, axis=0)
            # The noise hides some features of a law, which then need not settle.
            watched = slice(size if len(changes) else None)
            if not np.abs([step, point - before])[:, watched].max() > _STEADY:
                break
        return point
