"""Starts for a product of factors, such as exp(a + b @ x), from the logarithm of its readings."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import numpy as np

from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.linalg import small
from xlsmodel.problem.counts import for_starts
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.exponentials import logged
from xlsmodel.symbolic.kernel import Kernel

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


def in_logarithms(problem: Problem) -> Problem | None:
    """The problem for the logarithms of its outputs, if that lets a survey solve for an amplitude.

    Draws seldom suit the frequency and the amplitudes of a wave in an exponent all at once.
    """
    spec, kernel = problem.spec, problem.kernel
    if (other := logged(spec)) is spec or any(equation.part for equation in spec.equations):
        return None
    found = replace(for_starts(problem), layout=replace(problem.layout, spec=other))
    if {*amplitudes(found.kernel)} <= {*kernel.linear_parameters()}:
        return None
    pairs = zip(spec.equations, other.equations, strict=True)
    names = (old.output.variable for old, new in pairs if old != new and old.output)
    return found if all((found.values[name] > 0).all() for name in names) else None


@lru_cache(maxsize=256)
def amplitudes(kernel: Kernel) -> list[int]:
    """The parameters that enter linearly, and multiply one that does not."""
    paired = {
        columns[k]
        for template, _, columns in kernel.bindings
        for pair in template.parameter_hessian
        for k in pair
    }
    return [k for k in kernel.linear_parameters() if k in paired]
