"""Starts for the targets of a prediction, on the branch of a curve that the data were on."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.problem import Problem
from xlsmodel.results.estimates import Estimates

# Newton's method cannot start where a curve has less than this share of its greatest slope.
_FLAT = 1e-12


def nearest_fitted(fit: Estimates, problem: Problem) -> Vector:
    """Each variable that is all gaps, from the fitted sample that is nearest in other respects."""
    from scipy.spatial import KDTree

    old, fitted = fit.truth.values, fit.truth.inner.problem
    names = sorted(problem.spec.series & old.keys())
    absent = [name for name in names if name in problem.gaps and problem.gaps[name].all()]
    present = [name for name in names if name not in absent]
    if not (present and absent):
        return {}
    samples = _by_sample(fitted, old, [*present, *absent])
    samples = samples[np.isfinite(samples).all(1) & _is_steep(fit, absent)]
    if not len(samples):
        return {}
    known, wanted = np.hsplit(samples, [len(present)])
    scale = np.where((scale := known.std(0)) > 0, scale, 1.0)
    _, nearest = KDTree(known / scale).query(_by_sample(problem, problem.values, present) / scale)
    found = Vector()
    for name, starts in zip(absent, wanted[nearest].T, strict=True):
        found[name] = np.empty((1, problem.sizes[name]))
        found[name][0, _entries(problem, name)] = starts
    return found


def _is_steep(fit: Estimates, names: list[str]) -> np.ndarray:
    """Which of the fitted samples of a static model respond to these variables."""
    fitted = fit.truth.inner.problem
    if fitted.spec.is_lagged:
        return np.ones(1, bool)
    here = Linearisation(replace(fitted, tracked=frozenset(names)), fit.run.phi, fit.truth.values)
    slopes = here.data_jacobian.columns_in(names).map(abs).row_sums()
    steepness = np.nan_to_num(sum(slopes.get(number, 0.0) for number in fitted.spec.written))
    return np.ravel(steepness >= _FLAT * np.max(steepness))


def _by_sample(problem: Problem, values: Vector, names: list[str]) -> np.ndarray:
    return np.column_stack([values[name][0, _entries(problem, name)] for name in names])


def _entries(problem: Problem, name: str) -> np.ndarray:
    """The one that each sample reads. A scalar has one for each record."""
    layout = problem.layout
    if name in layout.series:
        return np.arange(problem.length)
    return np.repeat(np.arange(layout.records), np.add(layout.samples, layout.padding))
