"""Readings that are not normal, turned into normal ones of the same rank, for tests of residuals.

A count or a limit stands for a range of ranks, and one is drawn from it with a fixed seed: the
randomised quantile residuals of Dunn and Smyth.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.estimation.terms.limits import LimitedRows
from xlsmodel.problem.problem import Problem
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.limits import with_readings

# Not one that a user would draw the data with, or the ranks would be tied to them.
_SEED = 0x9E3779B9


def as_normal(fit: Estimates) -> Estimates:
    """The same estimates, for readings whose errors are normal if the model is right."""
    problem = fit.task.problem
    if not (problem.noise.counted or problem.limits):
        return fit
    ranked = _ranked_limits if problem.limits else _ranked_counts
    return replace(fit, task=fit.task.on(ranked(fit, np.random.default_rng(_SEED))))


def _shares(rng: np.random.Generator, size: int) -> np.ndarray:
    """Evenly spaced and shuffled, so that no draw alone is extreme enough to make a suspect."""
    return (rng.permutation(size) + 0.5) / size


def _ranked_limits(fit: Estimates, rng: np.random.Generator) -> Problem:
    from scipy.special import ndtri_exp

    def drawn(rows: LimitedRows) -> np.ndarray:
        return np.asarray(ndtri_exp(rows.log_chances + np.log(_shares(rng, rows.reach.size))))

    return with_readings(fit.task.problem, fit.run.phi, drawn)


def _ranked_counts(fit: Estimates, rng: np.random.Generator) -> Problem:
    from scipy.special import gammainc, gammaincc, ndtri

    problem, values = fit.task.problem, {}
    sigmas = problem.noise.root.diagonal_of(problem.noise.counted)
    for name in problem.noise.counted:
        counts = problem.values[name]
        means, share = np.fmax(fit.truth.values[name], 1e-300), _shares(rng, counts.size)
        below = share * gammaincc(counts + 1, means) + (1 - share) * gammaincc(counts, means)
        above = share * gammainc(counts + 1, means) + (1 - share) * gammainc(counts, means)
        # Each tail keeps its own digits.
        ranks = np.sign(below - above) * -ndtri(np.fmax(np.minimum(below, above), 1e-300))
        is_read = (sigmas[name] > 0) & ~problem.gaps.get(name, np.False_)
        values[name] = np.where(is_read, means + sigmas[name] * ranks, counts)
    return replace(problem.without_losses, values=problem.values | values)
