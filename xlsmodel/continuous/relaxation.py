"""The path and the constants together, from equations that may err to ones that all but hold.

While the equations are loose, the path follows the readings and the constants match its slopes, so
that neither a wrong period nor a solution that blows up can trap the search.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.caching import cached
from xlsmodel.continuous import radau
from xlsmodel.continuous.collocation import Course, Solved, least_squares
from xlsmodel.continuous.sensors import as_resolved
from xlsmodel.continuous.target import Target

# Tightness is the weight of an equation between two readings, beside that of a reading.
TIGHT = 1e8
# Initial values and algebraic equations are so many times tighter.
_FIRM = 100
# The error of a sensor's equation is measured in at most so many ranges of its readings.
_MOST_GAIN = 30
# The damping of a change of a constant by its own size, as a share of the cost.
_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-3, 1e-9, 1e4
# A step moves an unknown by at most so many of its scales, and a logarithm by at most so much.
_LONGEST, _LONGEST_IN_LOG = 3.0, 2.0
# The weight that keeps an unknown in place where nothing determines it.
_RIDGE = 1e-9
# The draws of a group's noise are pulled towards zero with this share of what the data say.
_SHRINKAGE = 0.1
# Up to so many constants, dense algebra is the quicker.
_MOST_DENSE = 200


@dataclass(frozen=True, eq=False)
class Freedom:
    """How the values of the constants may move.

    ``ties`` numbers those that are free, alike where they move together, and has -1 for the rest.
    ``sizes`` are typical. Those that ``keep_sign`` move by factors. So does one that
    ``is_prefactor``, along the valley of A·exp(-E/T), once a first step has given it its sign.
    """

    ties: np.ndarray
    sizes: np.ndarray
    keep_sign: np.ndarray
    is_prefactor: np.ndarray
    is_draw: np.ndarray
    bounds: np.ndarray

    @property
    def count(self) -> int:
        return int(self.ties.max(initial=-1)) + 1

    @property
    def frozen(self) -> Freedom:
        return replace(self, ties=np.full(len(self.ties), -1))


@dataclass(frozen=True, eq=False)
class Stage:
    """A cost with fixed weights: of the equations' ``rows``, and of the readings at each step."""

    rows: np.ndarray
    weights: np.ndarray
    readings: np.ndarray
    scales: np.ndarray

    @classmethod
    def at(cls, course: Course, target: Target, tightness: float, floors: Numbers = 0.0) -> Stage:
        """No unknown has a scale below its ``floors``."""
        mesh, field, scales = course.mesh, course.field, np.maximum(target.scales(course), floors)
        has_length = mesh.lengths > 0
        pieces = np.divide(mesh.spans, mesh.lengths, np.zeros(len(mesh)), where=has_length)
        is_loose = has_length[:, None] & (np.arange(field.size) < field.states)
        tight = np.where(
            is_loose, tightness * pieces[:, None], _FIRM * min(tightness, TIGHT / _FIRM)
        )
        tight = np.tile(np.maximum(tight, tightness), radau.STAGES)
        sizes = course.row_sizes(as_resolved(course, scales, target.counts > 0))
        # A vast gain on a hidden state must not excuse its sensor from meeting the readings.
        is_sensor = (target.counts > 0) & (np.arange(field.size) >= field.states)
        own = np.abs(course.jet.diagonal(0, 2, 3) * scales * is_sensor).reshape(sizes.shape)
        sizes = np.where(own > 0, np.minimum(sizes, _MOST_GAIN * own), sizes)
        return cls(np.sqrt(tight) / sizes, *target.along(mesh), scales)

    def cost(self, course: Course) -> float:
        misses = course.path[:, -1] - self.readings
        return (
            np.square(course.blocks[..., -1] * self.rows).sum() + (self.weights * misses**2).sum()
        )

    def solved(self, course: Course) -> Solved:
        misses = course.path[:, -1] - self.readings
        return least_squares(course, self.rows, self.weights, misses, _RIDGE / self.scales**2)


@dataclass(frozen=True, eq=False)
class Quadratic:
    """What the cost would come to if the path were at its best, as the free constants change."""

    course: Course
    solved: Solved
    freedom: Freedom

    @cached
    def _by_record(self) -> tuple[np.ndarray, np.ndarray]:
        """Each record's Gram matrix, and the free constant in each of its columns."""
        mesh, ties = self.course.mesh, self.freedom.ties
        places = np.where(ties < 0, self.count, ties)[mesh.entries[mesh.firsts]]
        return np.add.reduceat(self.solved.grams, mesh.firsts), places

    @cached
    def count(self) -> int:
        return self.freedom.count

    @cached
    def least(self) -> float:
        """The cost with the constants as they are."""
        return float(self._by_record[0][:, -1, -1].sum())

    def _summed(self, parts: np.ndarray) -> np.ndarray:
        return np.bincount(self._by_record[1].ravel(), parts.ravel(), self.count + 1)[:-1]

    @cached
    def gradient(self) -> np.ndarray:
        return self._summed(self._by_record[0][:, :-1, -1])

    @cached
    def diagonal(self) -> np.ndarray:
        return self._summed(self._by_record[0].diagonal(0, 1, 2)[:, :-1])

    def step(self, added: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """For this gradient, with ``added`` on the diagonal of the curvature."""
        (grams, places), count = self._by_record, self.count
        units = np.r_[(np.abs(self.diagonal) + added) ** -0.5, 0.0]
        scaled = grams[:, :-1, :-1] * units[places][:, :, None] * units[places][:, None]
        down, across = np.broadcast_arrays(places[:, :, None], places[:, None])
        diagonal, right = np.r_[added * units[:-1] ** 2, 1.0] + 1e-13, units * np.r_[gradient, 0]
        if count > _MOST_DENSE:
            from scipy import sparse
            from scipy.sparse.linalg import spsolve

            matrix = sparse.csc_array(
                (scaled.ravel(), (down.ravel(), across.ravel())), (count + 1,) * 2
            )
            return -(units * spsolve(matrix + sparse.diags_array(diagonal), right))[:-1]
        dense = np.diag(diagonal)
        np.add.at(dense, (down, across), scaled)
        return -(units * np.linalg.solve(dense, right))[:-1]


def descended(
    course: Course, stage: Stage, freedom: Freedom, tolerance: float, most: int
) -> Course | None:
    """By Levenberg and Marquardt's method, until a step gains less than a share of the cost.

    A step is judged by the cost that the best path would leave, since tight equations are curved.
    None if the equations have no value.
    """
    here = Quadratic(course, stage.solved(course), freedom)
    if not np.isfinite(here.least + here.diagonal.sum()):
        return None
    ties, damping, length = freedom.ties, _FIRST_DAMPING, 1.0
    leaders = np.unique(ties, return_index=True)[1][-here.count :][: here.count]
    pull = _SHRINKAGE * np.abs(here.diagonal) * freedom.is_draw[leaders]
    low, high = freedom.bounds[:, leaders]
    for turn in range(most):
        values = here.course.values[leaders]
        keep_sign = (freedom.keep_sign | (freedom.is_prefactor & (turn > 0)))[leaders] & (
            values != 0
        )
        sizes = np.where(keep_sign, abs(values), np.maximum(abs(values), freedom.sizes[leaders]))
        gradient, cost = here.gradient + pull * values, here.solved.cost + pull @ values**2
        is_pressed = ((values <= low) & (gradient > 0)) | ((values >= high) & (gradient < 0))
        gradient, least = gradient * ~is_pressed, max(here.least, 0) + pull @ values**2
        added = pull + (damping * cost + 1e-30) / sizes**2 + 1e12 * is_pressed * abs(here.diagonal)
        step = here.step(added, gradient)
        is_done = cost - least - step @ gradient <= tolerance * cost + 1e-22 * len(course.mesh)
        moved = _moved(here, stage, length, values, step, keep_sign, (low, high))
        if is_done:
            return moved if np.isfinite(moved.jet.sum()) else here.course
        there, prior = (
            Quadratic(moved, stage.solved(moved), freedom),
            pull @ moved.values[leaders] ** 2,
        )
        is_lower = there.least + prior < least or there.solved.cost + prior < cost
        if is_lower and np.isfinite(there.least + there.diagonal.sum()):
            here, damping, length = there, max(damping / 10, _LEAST_DAMPING), min(3 * length, 1.0)
        elif damping > _MOST_DAMPING:
            break
        else:
            damping, length = max(20 * damping, _FIRST_DAMPING), length / 2
    return here.course


def _moved(
    here: Quadratic,
    stage: Stage,
    length: float,
    values: np.ndarray,
    step: np.ndarray,
    keep_sign: np.ndarray,
    bounds: tuple[np.ndarray, np.ndarray],
) -> Course:
    course, ties = here.course, here.freedom.ties
    changes = np.r_[step, 0.0][ties][course.mesh.entries]
    moves = here.solved.moves
    moves = moves[..., -1] + np.vecdot(moves[..., :-1], changes[:, None, None])
    length = min(length, _LONGEST / max((np.abs(moves) / stage.scales).max(), _LONGEST))
    factors = np.exp((length * step / values).clip(-_LONGEST_IN_LOG, _LONGEST_IN_LOG))
    new = np.where(keep_sign, values * factors, values + length * step).clip(*bounds)
    new = np.where(ties < 0, course.values, np.r_[new, 0.0][ties])
    return replace(course, path=course.path - length * moves, values=new).within_domain()
