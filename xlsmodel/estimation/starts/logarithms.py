"""A start for a product of many factors, such as exp(a + b @ x): the regression of logarithms."""

from __future__ import annotations

import numpy as np

from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.linalg import small
from xlsmodel.problem.counts import for_starts
from xlsmodel.problem.problem import Problem

# Random draws serve up to so many parameters. With more, their effects add up to an overflow.
_FEW = 4
# The logarithm of the model is linear if it misses the regression by less than this.
_LINEAR = 1e-4


def from_logarithms(problem: Problem) -> np.ndarray | None:
    """θ for each member, if the logarithm of the output is linear in θ and in log(amplitude)."""
    count, (equation, *others) = len(problem.kernel.free), problem.spec.equations
    output = equation.output
    if count <= _FEW or others or not (output and equation.left == output.symbol):
        return None
    if not problem.is_separable or equation.right.has(output.symbol):
        return None
    problem = for_starts(problem)
    readings = problem.values[output.variable]
    entries = problem.values | {output.variable: np.zeros_like(readings)}
    is_amplitude = np.isin(np.arange(count), problem.kernel.linear_parameters())
    if is_amplitude.sum() > 1:
        return None
    flat = Linearisation(problem, np.tile(1.0 * is_amplitude, (problem.members, 1)), entries)
    ratios = -readings / flat.residual[0]
    is_used = np.isfinite(ratios) & (ratios > 0) & ~problem.gaps.get(output.variable, np.False_)
    slopes = np.where(is_used, flat.derivatives(entries).jacobian[0] / flat.residual[0], 0.0)
    if not np.isfinite(slopes).all() or is_used.sum(-1).min() < count:
        return None
    # The least readings have the roughest logarithms.
    weights = np.sqrt(np.abs(readings)) * is_used
    lengths = np.linalg.norm(weights * slopes, axis=-1, keepdims=True) + np.finfo(float).tiny
    inverse = np.linalg.pinv(np.moveaxis(weights * slopes / lengths, 0, -1))
    steps = small.apply(inverse, weights * np.log(np.where(is_used, ratios, 1.0))) / lengths.T[0]
    theta = np.where(is_amplitude, np.exp(steps), steps)
    reached = np.log(Linearisation(problem, theta, entries).residual[0] / flat.residual[0])
    misses = np.abs(reached - np.einsum("bk,kbn->bn", steps, slopes))[is_used]
    return theta if (misses < _LINEAR).all() else None
