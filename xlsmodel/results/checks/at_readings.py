"""The residuals of differential equations, which belong to the readings and not to the steps."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.build import Built
from xlsmodel.results.checks.innovations import Innovations
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.new_data.prediction import filtered
from xlsmodel.results.samples import standard_deviations, yardstick


class AtReadings(Innovations):
    """By variable. Where the readings have all the errors they are those, and else innovations."""

    def __init__(self, fit: Estimates) -> None:
        self._problem = problem = fit.truth.problem
        self._inner, self._scale = fit.truth.inner, np.sqrt(yardstick(fit))
        self._sigmas, self._held = standard_deviations(fit), frozenset()
        self._read: Vector = {
            name: problem.layout.measured(name) & ~problem.gaps.get(name, np.False_)
            for name in sorted(fit.task.spec.sensors)
        }
        self._is_plain = problem.noise.noisy <= {*self._read, *problem.layout.by_label}
        if self._is_plain:
            self.at_estimate = self._standardised(fit.truth.shifts)
            return
        known = problem.with_noise(problem.noise.frozen(fit.uncertainty.variances))
        values, _, variances = filtered(fit, Built(known, fit.task.pairing, {}), 1)
        self.at_estimate = {
            name: np.where(
                mask, (problem.values[name] - values[name]) / variances[name] ** 0.5, np.nan
            )
            for name, mask in self._read.items()
        }

    def _standardised(self, shifts: Vector) -> Vector:
        sigmas = {name: self._scale * self._sigmas.get(name, np.nan) for name in self._read}
        return {
            name: np.where(mask & (sigmas[name] > 0), -shifts.get(name, 0.0) / sigmas[name], np.nan)
            for name, mask in self._read.items()
        }

    def simulated(self, count: int) -> Iterator[Vector]:
        inner = self._inner
        for left in self._left_over(count) if self._is_plain else ():
            yield self._standardised(inner.linearisation.root(inner.system.solve(left).steps))


def innovations_of(fit: Estimates) -> Innovations:
    return AtReadings(fit) if fit.task.problem.readings else Innovations(fit)
