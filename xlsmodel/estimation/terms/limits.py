"""The term that makes a likelihood that of readings beyond limits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xlsmodel.blocks import Key
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.recursion import with_outputs
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.terms.base import Term, packed


class LimitedRows(NamedTuple):
    """The rows of an equation whose output has limits. Each is independent of all others.

    A row's whole error times ``signs``, in its own sigmas, lies under ``reach``. The sign is zero
    for an ordinary reading. ``slopes`` are those of g in the output.
    """

    equation: int
    name: Key
    signs: np.ndarray
    reach: np.ndarray
    variances: np.ndarray
    slopes: np.ndarray

    @property
    def log_chances(self) -> np.ndarray:
        from scipy.special import log_ndtr

        return np.asarray(log_ndtr(self.reach))

    @property
    def hazards(self) -> np.ndarray:
        """φ/Φ at the reach, which is also minus the mean of what lies under it."""
        from scipy.special import erfcx

        return np.asarray(np.sqrt(2 / np.pi) / erfcx(-self.reach / np.sqrt(2)))

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum over the rows that are limits."""
        return np.asarray(np.where(self.signs != 0, values, 0.0).sum(-1))


def limited_rows(linearisation: Linearisation) -> Iterator[LimitedRows]:
    problem, variances = linearisation.problem, linearisation.row_variances()
    tracked = Linearisation(with_outputs(problem), linearisation.phi).data_jacobian
    for number, (name, read) in problem.layout.output_reads.items():
        if name in problem.limits:
            slopes = tracked.columns_in([name]).row_sums()[number]  # zero in a masked row
            signs = -problem.limits[name][:, read] * np.sign(slopes)
            reach = signs * linearisation.residual[number] / np.sqrt(variances[number])
            yield LimitedRows(number, name, signs, reach, variances[number], slopes)


@dataclass(frozen=True)
class Censoring(Term):
    """For each limit, −2 log of the chance of passing it, less −2 log of a reading's density."""

    reads_solution = True

    def __call__(self, inner: InnerSolution) -> np.ndarray:
        linearisation, jacobian = inner.linearisation, inner.jacobian()
        found, count = packed(inner, 0.0, 0.0), linearisation.count
        for rows in limited_rows(linearisation):
            density = rows.reach**2 + np.log(2 * np.pi * rows.variances / rows.slopes**2)
            found[:, 0] -= rows.total(2 * rows.log_chances + density)
            pull = rows.hazards + rows.reach
            slopes = rows.signs * jacobian[rows.equation] / np.sqrt(rows.variances)
            found[:, 1 : 1 + count] -= rows.total(pull * slopes).T
            for place, covariance in enumerate(linearisation.level_covariances, 1 + count):
                shares = covariance.row_sums().get(rows.equation, 0.0) / rows.variances
                found[:, place] += rows.total((pull * rows.reach - 1) * shares) / 2
        return found
