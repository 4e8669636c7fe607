"""The likelihood of counts whose means hold normal errors, which it integrates over.

Each term makes the cost −2 log of that likelihood, less its value were each mean its own count.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xlsmodel.blocks import Key
from xlsmodel.estimation.inner.coupled import cost_and_gradient
from xlsmodel.estimation.inner.kkt import KKTSystem
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.terms.base import Term, packed
from xlsmodel.estimation.terms.laplace import Laplace
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.counts import readings_in_use
from xlsmodel.problem.deviance import Deviance
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.transition import TOLERANCE, Transition, present_inverse

# The trapezoid rule in t, for z = 3 sinh(t/3). A small count leaves its mean a long lower tail,
# which Gauss's rule would miss.
_STEPS = np.linspace(-2, 2, 25)
_NODES, _WIDTHS = 3 * np.sinh(_STEPS)[:, None], np.cosh(_STEPS)[:, None]
_LOG_WIDTHS = np.log(_WIDTHS / (_WIDTHS * np.exp(-(_NODES**2) / 2)).sum())
# A variance of zero is taken as this share of its rows' own, at which it still has a slope.
_LEAST_SHARE = 1e-9
# For the means at a node: the most passes, the longest step, and what stands for zero.
_MOST_PASSES, _LONGEST, _NO_MEAN = 40, 20.0, 1e-16


@dataclass(frozen=True)
class CountLaplace(Laplace):
    """For any rows. The curvature of a count's cost varies with its mean."""

    def _of_costs(self, inner: InnerSolution) -> Vector:
        problem, errors = inner.problem, inner.standardised(inner.problem.noise.counted)
        variances = inner.curved.variances(
            Stencil.diagonal(dict.fromkeys(errors, 1), problem.sizes)
        )
        return {
            name: variances[name] * cost.skewness(errors[name]) * ~problem.gaps.get(name, np.False_)
            for name, cost in problem.costs.items()
            if isinstance(cost, Deviance)
        }

    def _log_determinant(
        self, inner: InnerSolution, system: KKTSystem, means: Vector
    ) -> np.ndarray:
        """Less the units of the counts' errors, which are arbitrary."""
        noise, used = inner.problem.noise, readings_in_use(inner.problem)
        sigmas = noise.root.diagonal_of(noise.counted)
        units = sum(np.log(np.where(used[n], s**2, 1.0)).sum(-1) for n, s in sigmas.items())
        found = super()._log_determinant(inner, system, means) if means else None
        return np.asarray((system.log_determinant() if found is None else found) - units)


def has_one_error_a_row(problem: Problem) -> bool:
    """Whether each sample's counts depend on one normal error, and on nothing else unknown."""
    others = problem.noise.noisy - {*problem.noise.counted}
    is_one = len(others) == 1 and others <= problem.layout.errors.keys()
    return (
        is_one
        and problem.is_separable
        and not problem.spec.by_label
        and problem.spec.sensors <= {*problem.noise.counted}
    )


class _Rows(NamedTuple):
    """−2 log of each sample's likelihood, and half its gradient in θ and in the level."""

    values: np.ndarray
    in_theta: np.ndarray
    in_level: np.ndarray


@dataclass(frozen=True)
class CountQuadrature(Term):
    """For one error a row. Laplace's method would overstate its level where counts are small."""

    reads_solution = True
    covers_levels = True

    def __call__(self, inner: InnerSolution) -> np.ndarray:
        rows = _integrated(inner)
        found = packed(inner, rows.values.sum(-1), rows.in_theta.sum(-1).T)
        found[:, 1 + inner.linearisation.count :] = rows.in_level.sum(-1, keepdims=True)
        return np.asarray(found - cost_and_gradient(inner))

    def row_gradients(self, inner: InnerSolution) -> list[Vector]:
        at_mode = sum(each * inner.multipliers[row] for row, each in inner.jacobian().items())
        return [{0: part} for part in _integrated(inner).in_theta - at_mode]


def _integrated(inner: InnerSolution) -> _Rows:
    """Arrays are (members, nodes, samples), or for a Transition (members, both, outputs)."""
    problem, linearisation = inner.problem, inner.linearisation
    (key,) = problem.noise.noisy & problem.layout.errors.keys()
    number, level = problem.layout.errors[key], linearisation.phi[:, linearisation.count :, None]
    units = problem.noise.unit_root.diagonal_of([key])[key] * ~problem.masked.get(number, np.False_)
    units, scale = units[:, None], np.ones((1, 1, 1))
    if level.size:
        own = linearisation.row_variances()[number][:, None] / units**2
        scale = np.sqrt(np.maximum(level, _LEAST_SHARE * own.min(-1, keepdims=True)))
    # The nodes span each sample's error, as far as its counts leave that in doubt.
    spread = np.sqrt(inner.curved.variances(Stencil.diagonal({key: 1}, problem.sizes))[key])
    nodes = inner.standardised([key])[key][:, None] + spread[:, None] * _NODES

    transition = Transition(problem, linearisation.phi[:, : linearisation.count])
    outputs, (members, count, size) = transition.outputs, nodes.shape
    true, places = inner.entries(outputs), np.tile(np.arange(size), count)
    means = np.stack([true[name][:, places] for name in outputs], -1)
    errors, deviances, pulls = np.zeros((3, *means.shape))
    errors[..., number] = (scale * units * nodes).reshape(members, -1)
    gains = _solve(transition, true, places, means, errors, problem.noise.counted)
    for name, used in readings_in_use(problem).items():
        k, counts = outputs.index(str(name)), problem.values[name][:, places]
        found = _deviances(counts, means[..., k])
        deviances[..., k], pulls[..., k] = np.where(used[:, places], found, 0.0)
    logs = _LOG_WIDTHS - (nodes**2 + deviances.sum(-1).reshape(nodes.shape)) / 2
    logs = np.where(np.isnan(logs), -np.inf, logs)  # a node outside the equations' domain
    totals = np.logaddexp.reduce(logs, 1)
    weights = np.exp(logs - totals[:, None])

    def mean(values: np.ndarray) -> np.ndarray:
        terms = weights * values.reshape(*values.shape[:-2], *nodes.shape)
        return np.asarray(np.where(weights > 0, terms, 0.0).sum(-2))

    multipliers = np.vecdot(gains.mT, pulls[:, :, None])
    jacobian = transition.in_parameters(true, places, means[:, :, None])[0]
    in_level = multipliers[..., number] * (units * nodes / (2 * scale)).reshape(members, -1)
    values = -2 * (totals + np.log(spread))
    return _Rows(values, -mean(np.vecdot(jacobian, multipliers)), mean(in_level))


def _solve(
    transition: Transition,
    entries: Vector,
    places: np.ndarray,
    outputs: np.ndarray,
    errors: np.ndarray,
    counted: Collection[Key],
) -> np.ndarray:
    """Move the outputs so that g = ``errors``, and return Ty⁻¹ there.

    Unless one step is exact, a count's mean moves in its logarithm. That is exact for the usual
    equations, and cannot pass zero.
    """
    is_mean = np.isin(transition.outputs, [*map(str, counted)]) & (not transition.is_explicit)
    for _ in range(_MOST_PASSES):
        residual, jacobian = transition(entries, places, outputs[:, :, None])
        gains = present_inverse(jacobian)
        steps = -np.vecdot(gains, (residual - errors)[:, :, None])
        scaled = np.maximum(outputs * np.exp(np.minimum(steps / outputs, _LONGEST)), _NO_MEAN)
        moved = np.where(is_mean, scaled, outputs + steps)
        is_moving = abs(moved - outputs) > TOLERANCE * np.maximum(abs(outputs), ~is_mean)
        outputs[:] = moved
        if transition.is_explicit or not is_moving.any():
            return gains
    outputs[is_moving] = np.nan
    return gains


def _deviances(counts: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """And half their slopes. A mean below zero is taken as zero."""
    held = np.maximum(means, _NO_MEAN)
    logs = counts * np.log(held / np.where(counts > 0, counts, 1))
    return 2 * (held - counts - logs), (1 - counts / held) * (means > _NO_MEAN)
