"""The readings as the search sees them: normal and independent, with weights that have no units."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from xlsmodel.caching import cached
from xlsmodel.continuous.collocation import Course
from xlsmodel.continuous.mesh import Mesh
from xlsmodel.continuous.schedule import Schedule

# A level that is unknown is first taken as this share of its variables' range.
_FIRST_LEVEL = 0.03
# No reading weighs more than one with this share of the variable's typical sigma.
_LEAST_SIGMA = 0.03
# A level is not estimated below this share of its variables' size.
_LEAST_LEVEL = 1e-7


@dataclass(frozen=True, eq=False)
class Target:
    """``readings`` and ``sigmas`` are (rows, unknowns). A sigma is infinite where nothing was read.

    ``levels`` numbers the unknown factor in the sigmas of each unknown, or has -1.
    """

    readings: np.ndarray
    sigmas: np.ndarray
    levels: np.ndarray

    @classmethod
    def of(cls, schedule: Schedule) -> Target:
        problem, names = schedule.problem, schedule.system.unknowns
        noise = problem.noise
        squares = noise.unit_root.columns_in(noise.blocks).row_squares()
        level_of = {
            p.row: noise.level_of[p.column] for p in noise.root.pieces if p.column in noise.level_of
        }
        readings, sigmas = np.zeros((2, len(schedule.times), len(names)))
        levels = np.full(len(names), -1)
        for k, name in enumerate(names):
            is_read = schedule.is_read(name)
            given = np.sqrt(squares.get(name, np.zeros((1, 1)))[0]) * is_read
            if given.any():
                levels[k], least = (
                    level_of.get(name, -1),
                    _LEAST_SIGMA * np.median(given[given > 0]),
                )
            else:  # the errors of some equation make its scatter
                levels[k], least = len(noise.levels) + k, 1.0
            readings[:, k] = problem.values[name][0] * is_read
            sigmas[:, k] = np.where(is_read, np.maximum(given, least), np.inf)
        unit = cls(readings, sigmas, levels)
        # Relative errors differ by decades, and the smallest must not be as large as that.
        read = np.where(unit.is_read, sigmas, 0.0)
        shares = read * unit.counts / np.where(unit.counts, read.sum(0), 1.0)
        return unit.fitted_to(_FIRST_LEVEL * unit.ranges * shares)

    @cached
    def is_read(self) -> np.ndarray:
        return np.isfinite(self.sigmas)

    @cached
    def counts(self) -> np.ndarray:
        return self.is_read.sum(0)

    @cached
    def sizes(self) -> np.ndarray:
        """The largest reading of each unknown."""
        return np.abs(self.readings).max(0)

    @cached
    def ranges(self) -> np.ndarray:
        high, low = (
            np.max(s * self.readings, 0, initial=-np.inf, where=self.is_read) for s in (1, -1)
        )
        return np.where(high + low > 0, high + low, self.sizes)

    @cached
    def unit(self) -> float:
        """The typical sigma, as a share of its variable's range."""
        shares = (self.sigmas / np.where(self.ranges > 0, self.ranges, np.nan))[self.is_read]
        return float(np.exp(np.nanmean(np.log(shares)))) if self.ranges.any() else 1.0

    def scales(self, course: Course) -> np.ndarray:
        """The range of each unknown, by its readings or else by its path."""
        if self.ranges.all():
            return self.ranges
        path = course.path.reshape(-1, len(self.levels))
        high, low = path.max(0), path.min(0)
        own = np.maximum(high - low, 0.1 * np.maximum(high, -low))
        return np.where(self.ranges > 0, self.ranges, np.where(own > 0, own, 1.0))

    def along(self, mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
        """The weights of the squared misses at the end of each step, and the readings there."""
        weights, readings = np.zeros((2, len(mesh), len(self.levels)))
        weights[mesh.read], readings[mesh.read] = (self.unit / self.sigmas) ** 2, self.readings
        return weights, readings

    def misses(self, course: Course) -> np.ndarray:
        return (course.path[course.mesh.read, -1] - self.readings) * self.is_read

    def cost(self, course: Course) -> float:
        return float(np.square(self.misses(course) / self.sigmas).sum())

    def fitted_to(self, misses: np.ndarray, fitted: float = 0.0) -> Target:
        """With the levels that these misses give, once so many numbers were fitted to them."""
        misses = np.maximum(np.abs(misses), _LEAST_LEVEL * self.sizes)
        squares = np.square(misses / self.sigmas).sum(0)
        total, count = (np.bincount(self.levels + 1, each) for each in (squares, self.counts))
        freedom = count * max(1 - fitted / max(self.counts.sum(), 1), 0.1)
        factors = np.sqrt(np.divide(total, freedom, np.ones(len(count)), where=total > 0))
        return replace(self, sigmas=self.sigmas * np.r_[1.0, factors[1:]][self.levels + 1])
