"""The likelihood of counts, and the test of their deviance."""

from __future__ import annotations

import numpy as np

from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.counts import readings_in_use
from xlsmodel.problem.deviance import LEAST_MEAN
from xlsmodel.problem.problem import Problem

# Up to this mean, the moments of the deviance are sums over so many counts; beyond it, a series.
_LARGE_MEAN, _COUNTS = 30.0, 90
_MEANS = np.geomspace(1e-12, _LARGE_MEAN, 2000)


def held_at_zero(problem: Problem, phi: np.ndarray) -> Vector:
    """For each variable of counts that has any, the means that would otherwise turn negative."""
    if not problem.noise.counted:
        return {}
    used, means = readings_in_use(problem), eliminate(problem, phi).entries(problem.noise.counted)
    # Only such a mean is left with a sigma above its root.
    marks = {
        name: used[name] & (means[name] < LEAST_MEAN) & (sigmas**2 > 2 * LEAST_MEAN)
        for name, sigmas in problem.noise.root.diagonal_of(problem.noise.counted).items()
    }
    return {name: mask for name, mask in marks.items() if mask.any()}


def counts_in_use(problem: Problem) -> np.ndarray:
    """Those of one member, of all variables."""
    used = readings_in_use(problem) if problem.noise.counted else {}
    return np.hstack([[], *(problem.values[name][used[name]] for name in problem.noise.counted)])


def saturated(counts: np.ndarray) -> float:
    """Their log-likelihood, were each its own mean."""
    from scipy.special import gammaln, xlogy

    return float((xlogy(counts, counts) - counts - gammaln(counts + 1)).sum())


def log_likelihood_of_counts(problem: Problem, phi: np.ndarray) -> float | None:
    """With that of any normal readings beside them, if those are independent."""
    root = problem.noise.root.columns_in(problem.noise.blocks)
    if not all(piece.is_diagonal and piece.row == piece.column for piece in root.pieces):
        return None
    total = saturated(counts_in_use(problem)) - eliminate(problem, phi).cost[0] / 2
    variances = root.row_squares()
    for name, used in readings_in_use(problem).items():
        if name not in problem.noise.counted:
            sizes = variances[name] * np.square(problem.noise.magnitudes.get(name, 1.0))
            total -= np.log(2 * np.pi * np.broadcast_to(sizes, used.shape)[used]).sum() / 2
    return float(total)


def deviance_moments(problem: Problem, phi: np.ndarray, dof: int) -> tuple[float, float]:
    """The mean and the variance of the cost, which at small counts are far from those of χ²."""
    from scipy.special import gammaln, xlogy

    counts = np.arange(_COUNTS)[:, None]
    chances = np.exp(xlogy(counts, _MEANS) - _MEANS - gammaln(counts + 1))
    deviances = 2 * (_MEANS - counts + xlogy(counts, counts / _MEANS))
    first = (chances * deviances).sum(0)
    second = (chances * (deviances - first) ** 2).sum(0)
    true = eliminate(problem, phi).entries(problem.noise.counted)
    moments = []
    for name, used in readings_in_use(problem).items():
        means = true[name][used] if name in problem.noise.counted else np.full(used.sum(), np.inf)
        large = 1 + 1 / (6 * means), 2 + 2 / (3 * means)
        small = np.interp(means, _MEANS, first), np.interp(means, _MEANS, second)
        moments.append(np.where(means > _LARGE_MEAN, large, small))
    mean, variance = dof * np.hstack(moments).mean(1)
    return mean, variance


def chance_of_deviance(problem: Problem, phi: np.ndarray, cost: float, dof: int) -> float:
    """By the multiple of χ² that has those moments."""
    from scipy.special import chdtrc

    mean, variance = deviance_moments(problem, phi, dof)
    return float(chdtrc(2 * mean**2 / variance, 2 * mean * cost / variance))


def count_quantiles(share: float, means: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """Of a count whose mean has a gamma law, which makes up the rest of its standard deviation."""
    from scipy.stats import nbinom

    means = np.maximum(means, LEAST_MEAN)
    chances = np.minimum(means / np.square(spreads), 1 - LEAST_MEAN)
    return np.asarray(nbinom.ppf(share, means * chances / (1 - chances), chances))
