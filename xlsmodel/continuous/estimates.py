"""The numbers of a fit in continuous time, where they are not those of the engine's rows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xlsmodel.blocks import error_key
from xlsmodel.caching import cached
from xlsmodel.continuous import radau
from xlsmodel.continuous.embedding import Embedding
from xlsmodel.continuous.regression import Regression
from xlsmodel.linalg.vectors import Vector
from xlsmodel.results.estimates import Estimates, quietly
from xlsmodel.results.named import Named
from xlsmodel.results.unpack import by_equation


@dataclass(frozen=True, eq=False, repr=False)
class ContinuousEstimates(Estimates):
    """``embedding`` has the rows of the tables, and the answer as a course."""

    embedding: Embedding = field(kw_only=True)

    @cached
    @quietly
    def loglike(self) -> float | None:
        # A path that is run again from its first states would lose its digits to any unstable mode.
        found = Regression.extending(self.task.objective, embedding=self.embedding).trajectories
        return found.log_likelihood(self.run.phi[0]) if found else super().loglike

    def _where_defined(self, found: Named[Any]) -> Named[Any]:
        course, system = self.embedding.course, self.embedding.schedule.system
        blanks = np.where(course.mesh.is_at_start[course.mesh.read], np.nan, 0.0)
        parts = np.split(blanks, self.embedding.schedule.firsts[1:])
        late = {
            name: [*map(np.add, found[name], parts)] if self.listed else found[name] + blanks
            for name in found.keys() & {system.unknowns[k] for k in system.late}
        }
        return Named({**found, **late})

    @cached
    def presumed(self) -> Named[Any]:
        return self._where_defined(super().presumed)

    @cached
    def presumed_stderr(self) -> Named[Any]:
        return self._where_defined(super().presumed_stderr)

    def _per_unit_time(self, vector: Vector, factors: np.ndarray) -> Vector:
        """The errors of differential equations, less these factors for each step."""
        embedding = self.embedding
        keys = {
            embedding.places.keys[error_key(number)]
            for number in embedding.schedule.system.differential
        }
        divisors = embedding.places.stored(np.where(factors > 0, factors, np.nan))[:, 1:]
        # A row after a jump is a step of no length, and has the errors of the step before it.
        mesh, places = embedding.course.mesh, embedding.places.steps - 1
        picks = np.arange(divisors.shape[1])
        picks[places] = np.maximum.accumulate(places * ((mesh.lengths != 0) | mesh.is_first))
        return {
            key: (v / divisors)[:, picks] if key in keys and v.ndim else v
            for key, v in vector.items()
        }

    @cached
    @quietly
    def equation_errors(self) -> Named[Any]:
        errors = self._per_unit_time(self.truth.values, self.embedding.course.mesh.lengths)
        return self._of_equations(by_equation(self.task, errors, self.listed))

    @cached
    @quietly
    def _deviations(self) -> tuple[Vector, Vector]:
        factors = np.sqrt(self.embedding.course.mesh.lengths / radau.WEIGHTS[-1])
        sizes, errors = (self._per_unit_time(each, factors) for each in super()._deviations)
        schedule, rows = self.embedding.schedule, self.embedding.places.rows
        for vector in (sizes, errors):
            for name in vector.keys() & {*schedule.system.inputs} & schedule.problem.noise.noisy:
                vector[name][0, rows[~schedule.is_read(str(name))]] = np.nan  # between two samples
            for key in vector.keys() & self.task.problem.layout.errors.keys():
                vector[key] = _tidied(vector[key])
        return sizes, errors


def _tidied(sizes: np.ndarray) -> np.ndarray:
    """One value, where they differ only by rounding."""
    low, high = np.fmin.reduce(sizes, None), np.fmax.reduce(sizes, None)
    return np.where(np.isnan(sizes), np.nan, high) if high - low <= 1e-12 * high else sizes
