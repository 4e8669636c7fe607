"""What lay beyond the limits, and what it costs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from xlsmodel.caching import cached
from xlsmodel.estimation.generate import generate
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.terms.limits import LimitedRows, limited_rows
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.problem import Problem
from xlsmodel.results.presumed import Presumed


def cost_with_limits(problem: Problem, phi: np.ndarray) -> np.ndarray:
    """The squares of the standardised readings, and −2 log of the chance of each limit."""
    inner = eliminate(problem, phi)
    parts = (r.total(r.reach**2 + 2 * r.log_chances) for r in limited_rows(inner.linearisation))
    return np.asarray(inner.cost - sum(parts))


def with_readings(
    problem: Problem, phi: np.ndarray, choose: Callable[[LimitedRows], np.ndarray]
) -> Problem:
    """An ordinary problem, in which ``choose`` puts each limit's error under its reach."""
    linearisation = Linearisation(problem, phi)
    errors: Vector = {number: np.zeros((1, problem.sizes[number])) for number in problem.equations}
    for rows in limited_rows(linearisation):
        errors[rows.equation] = rows.signs * choose(rows) * np.sqrt(rows.variances)
    made = generate(problem, phi[:, : linearisation.count], problem.values, errors)
    values = {n: np.where(sides, made[n], problem.values[n]) for n, sides in problem.limits.items()}
    return replace(problem, values=problem.values | values, limits={})


class BeyondLimits(Presumed):
    """Each limit stands for the reading whose error is the mean of those beyond it."""

    def __init__(self, problem: Problem, phi: np.ndarray) -> None:
        super().__init__(with_readings(problem, phi, lambda rows: -rows.hazards), phi)
        self._limited = Linearisation(problem, phi)

    @cached
    def adjustments(self) -> Vector:
        """A limit is no measurement."""
        problem = self._limited.problem
        blank = {
            n: problem.gaps.get(n, False) | (problem.limits.get(n, 0) != 0) for n in problem.values
        }
        return {name: np.where(mask, np.nan, self.shifts[name]) for name, mask in blank.items()}

    def errors(self, scale: float, covariance_root: np.ndarray) -> Vector:
        """A limit leaves a part of its row's variance, and of the parameters' effect on it."""
        found, limited = super().errors(scale, covariance_root), self._limited
        scatter, jacobian = limited.equation_root.row_squares(), self.inner.jacobian()
        present = replace(self.problem, limits=limited.problem.limits)
        for rows, expected in zip(
            limited_rows(limited), limited_rows(Linearisation(present, limited.phi)), strict=True
        ):
            own = scatter.get(rows.equation, 0.0)
            left = 1 - own / rows.variances * rows.hazards * (rows.hazards + rows.reach)
            effects = np.square(np.tensordot(covariance_root.T, jacobian[rows.equation], 1)).sum(0)
            errors = np.sqrt(own * left + left**2 * effects) / np.abs(expected.slopes)
            _, read = self.problem.layout.output_reads[rows.equation]
            found[rows.name][:, read] = np.where(rows.signs, errors, found[rows.name][:, read])
        return found
