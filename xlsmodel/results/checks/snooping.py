"""Baarda's test of each measurement, and of each row of an equation, for a gross error.

An error of unknown size in one entry moves the equations along that entry's column c of T. With
Q = P − P J (J'PJ)⁻¹ J' P, its estimate is c'λ / c'Qc and its test is w = c'λ / √(c'Qc).
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtr

from xlsmodel.blocks import Key
from xlsmodel.estimation.whitening import rotated
from xlsmodel.linalg import small
from xlsmodel.linalg.factors.choice import factorise
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector, gram
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.samples import yardstick

# With less of its variance than this left to the residual, an entry cannot be checked.
_LEAST_SHARE = 1e-8
# An entry that keeps less of its weight than this, once another is set aside, shares its test.
_ALIKE = 1e-6
# A pivot below this share of its diagonal marks a row that repeats others.
_DEFICIENT = 1e-8


class Finding(NamedTuple):
    """``places`` are the (key, position) of an entry, and of any that it cannot be told from."""

    places: list[tuple[Key, int]]
    z: float
    size: float
    pvalue: float


class Snooping:
    """Arrays run over the entries of all noisy variables and equations, end to end."""

    def __init__(self, fit: Estimates) -> None:
        self._fit, inner, problem = fit, fit.truth.inner, fit.truth.problem
        self._system, linearisation = inner.system, inner.linearisation
        keys = [
            k for k in (*problem.spec.variables, *problem.layout.errors) if k in problem.noise.noisy
        ]
        if problem.readings:  # only what has a value at the rows can be wrong in one of them
            rows = set[Key](problem.readings.problem.spec.sensors)
            numbers = problem.layout.errors.items()
            rows |= {k for k, n in numbers if len({*problem.spec.equations[n].shifts}) < 2}
            keys = [key for key in keys if key in rows]
        self._starts, self._count = linearisation.root.starts(keys)
        self._jacobian = linearisation.data_jacobian.columns_in(keys)
        root = linearisation.root.columns_in(problem.noise.blocks)
        covariance = root.outer(root)
        variances = self._flat(covariance.diagonal_of(keys))
        # Solving afresh gives the plain residuals, where a robust loss would have clipped them.
        self._gradient = -self._flat(self._weighted(linearisation.data_jacobian(fit.truth.shifts)))
        self._taken = self._flat(taken := self._taken_by_parameters())
        weights, shares = self._diagonals(covariance, variances)
        self._weights = weights - np.square(self._taken).sum(0)
        shares -= (self._taken * self._flat(covariance(taken))).sum(0)
        self._is_measured = (variances > 0) & (self._flat(problem.gaps | fit.truth.masked) == 0)
        self._least = np.where(self._is_measured, _LEAST_SHARE / variances, np.inf)
        self.redundancy = self._unflat(np.where(self._is_measured, shares, np.nan))
        tests = _tests(self._gradient, self._weights, self._least)
        self.z = self._unflat(self._signs() * tests / np.sqrt(yardstick(fit)))

    def _signs(self) -> np.ndarray:
        """An equation error enters g with a minus sign, and is reported as left less right."""
        return 1 - 2 * self._flat(
            dict.fromkeys(self._fit.truth.problem.layout.errors, np.ones((1, 1)))
        )

    def _flat(self, vector: Vector) -> np.ndarray:
        stacked = max((values.shape[:-2] for values in vector.values()), default=())
        flat = np.zeros((*stacked, self._count))
        for key, values in self._unflat(flat).items():
            if key in vector:
                values[:] = vector[key]
        return flat

    def _unflat(self, flat: np.ndarray) -> Vector:
        sizes = self._jacobian.sizes
        return {key: flat[..., None, at : at + sizes[key]] for key, at in self._starts.items()}

    def _weighted(self, residual: Vector) -> Vector:
        """T' P times a residual."""
        return self._jacobian.T(self._system.solve(residual).multipliers)

    def _taken_by_parameters(self) -> Vector:
        """T' P J, for combinations of the parameters that make J'PJ the identity."""
        fit, count = self._fit, self._fit.task.objective.plan.count
        inner = fit.truth.inner
        if not count:
            return {key: np.zeros((1, 1, self._jacobian.sizes[key])) for key in self._starts}
        jacobian = inner.jacobian()
        basis, moving = (matrix[:, :count, :count] for matrix in fit.uncertainty.steps)
        jacobian = rotated(jacobian, basis @ moving)
        metric = gram(jacobian, self._system.solve(jacobian).multipliers)
        _, reaches = fit.task.objective.evidence_residuals(fit.run.phi)
        reaches = reaches[:, :, :count] @ basis @ moving
        metric = metric + reaches.mT @ reaches
        strengths, directions = np.linalg.eigh(np.nan_to_num(small.confined(metric, moving)))
        return self._weighted(rotated(jacobian, directions / np.sqrt(strengths)[:, None]))

    def _diagonals(
        self, covariance: Stencil, variances: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The diagonals of T'PT and of Λ T'PT."""
        root, system = self._fit.truth.inner.linearisation.root, self._system
        blocks = self._fit.truth.problem.noise.blocks
        links = Counter(
            end for p in root.columns_in(blocks).pieces for end in ((0, p.row), (1, p.column))
        )
        tied = {
            p.row
            for p in root.columns_in(blocks).pieces
            if type(p.i) is not int or links[0, p.row] > 1 or links[1, p.column] > 1
        }
        # An independent error needs no more than its variance given the equations.
        shares = (
            1 - self._flat(system.variances(root.rows_in(self._starts.keys() - tied))) / variances
        )
        weights = shares / variances
        if tied:
            jacobian, errors = self._jacobian.columns_in(tied), covariance.rows_in(tied)
            pattern = (jacobian @ (jacobian.T + errors @ jacobian.T)).pattern()
            factor = factorise(
                system.matrix + pattern, definite=system.is_definite, pin=_DEFICIENT, inverted=True
            )
            reach = jacobian.T @ pattern.merged(factor.inverse) @ jacobian
            is_tied = self._flat(dict.fromkeys(tied, np.ones((1, 1)))) > 0
            weights = np.where(is_tied, self._flat(reach.diagonal_of(tied)), weights)
            shares = np.where(is_tied, self._flat((errors @ reach).diagonal_of(tied)), shares)
        return weights, shares

    def findings(self, level: float) -> Iterator[Finding]:
        """The worst entry, then the worst with that one set aside, while they are significant.

        Setting each aside keeps one gross error from condemning the entries that it disturbs.
        ``level`` is the chance of any finding at all when there is no gross error (Bonferroni).
        """
        fit, problem, signs = self._fit, self._fit.truth.problem, self._signs()
        gradient, weights, taken = self._gradient, self._weights, list(self._taken)
        tried = int((weights > self._least).sum())
        if problem.is_separable and len(problem.equations) == 1:
            tried = min(tried, problem.rows)  # the entries of one row share one test
        is_scaled = fit.task.objective.plan.has_scale and not fit.task.objective.plan.is_robust
        scale = yardstick(fit)
        cost = scale * fit.dof
        for dof in range(fit.dof - 1, is_scaled - 1, -1) if tried else ():
            tests = np.nan_to_num(_tests(gradient, weights, self._least))
            at = int(np.abs(tests).argmax())
            cost = np.maximum(cost - tests[at] ** 2, 0.0)
            z = tests[at] / np.sqrt(cost / dof if is_scaled else scale)
            pvalue = 2 * tried * (stdtr(dof, -abs(z)) if is_scaled else ndtr(-abs(z)))
            if not pvalue < level:
                return
            unit = self._unflat(1.0 * (np.arange(self._count) == at))
            column = self._flat(self._weighted(self._jacobian(unit)))
            column -= sum(t * t[at] for t in taken)
            taken.append(column / np.sqrt(weights[at]))
            size, left = gradient[at] / weights[at], weights - np.square(taken[-1])
            alike = np.flatnonzero((weights > self._least) & (left < _ALIKE * weights))
            places = sorted(map(self._place, {at, *alike.tolist()}), key=self._prominence)
            first = self._starts[places[0][0]] + places[0][1]
            blame = signs[first] * gradient[first] / weights[first]
            yield Finding(places, float(np.copysign(z, blame)), float(blame), float(pvalue))
            gradient, weights = gradient - size * column, left
            weights[alike] = 0.0

    def _place(self, at: int) -> tuple[Key, int]:
        return next(
            (key, at - start) for key, start in reversed(self._starts.items()) if start <= at
        )

    def _prominence(self, place: tuple[Key, int]) -> tuple[bool, int]:
        """Of entries that cannot be told apart, an output is named first."""
        key, position = place
        return key not in self._fit.truth.problem.spec.outputs, self._starts[key] + position


def _tests(gradient: np.ndarray, weights: np.ndarray, least: np.ndarray) -> np.ndarray:
    return np.where(weights > least, gradient / np.sqrt(weights), np.nan)
