"""Tests of the innovations for whiteness and normality."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from xlsmodel.linalg import small
from xlsmodel.linalg.vectors import Vector
from xlsmodel.results.checks.innovations import Innovations
from xlsmodel.results.estimates import Estimates

# Fewer residuals than these say nothing of their law.
_FEWEST = 10
_MOST_FOR_SHAPIRO = 5000
# The usual number of lags, and the residuals that each needs for the χ² law to hold.
_LAGS, _RESIDUALS_PER_LAG = 20, 5
# The step of a difference, in standard errors.
_STEP = 1e-2
_DRAWS = 16
# Standardised residuals with a smaller range than this are one value.
_LEAST_RANGE = 1e-9


class Check(NamedTuple):
    """A test by name. A small ``pvalue`` speaks against the model."""

    name: str
    statistic: float
    pvalue: float
    dof: float | None = None


def correlations(fit: Estimates, white: Vector) -> np.ndarray:
    """The autocorrelations from lag 1 on, by equation, each over its standard deviation.

    Only pairs within one record count. Their sum of squares is the statistic of Ljung and Box.
    """
    layout, found = fit.truth.problem.layout, []
    counts = {key: np.count_nonzero(np.isfinite(residuals)) for key, residuals in white.items()}
    enough = {key: n for key, n in counts.items() if n >= _FEWEST}
    most = max(_LAGS, 2 * fit.task.objective.plan.count * layout.spec.is_lagged)
    lags = min(min(enough.values(), default=0) // _RESIDUALS_PER_LAG, most)
    for key, n in enough.items():
        series = white[key][0]
        if key in layout.errors:
            record = layout.rows[layout.errors[key]].record
        else:  # the readings of a variable on a mesh, which has other steps between them
            places = np.flatnonzero(np.isfinite(series))
            series, record = series[places], np.searchsorted(layout.starts(key), places, "right")
        present = np.isfinite(series)
        values = np.where(present, series - np.nanmean(series), 0.0)
        variance = values @ values / n
        for lag in range(1, lags + 1):
            paired = present[lag:] & present[:-lag]
            if record is not None:
                paired &= record[lag:] == record[:-lag]
            product = (values[lag:] * paired) @ values[:-lag] / variance
            found.append(product * np.sqrt((n + 2) / n / np.count_nonzero(paired)))
    return np.reshape(found, (len(enough), lags))


def beyond_groups(fit: Estimates, innovations: Innovations, found: np.ndarray) -> np.ndarray:
    """The correlations, less what comes of fitting each label or record to its own few rows."""
    if not (fit.task.spec.groups.groupings or fit.task.spec.dynamics) or not found.size:
        return found
    usual = [correlations(fit, white) for white in innovations.simulated(_DRAWS)]
    return np.asarray((found - np.mean(usual, 0)) / np.sqrt(1 + 1 / _DRAWS)) if usual else found


def whiteness(fit: Estimates, innovations: Innovations, found: np.ndarray) -> Check | None:
    """The Ljung-Box test, given the correlations at the estimate.

    A fit draws the correlations towards zero. The degrees of freedom that this takes are measured,
    by how far the correlations move with one standard error of the estimates: all p for an
    autoregression, none for a regression, and a part when the measurements are noisy.
    """
    in_use = np.isfinite(found)
    dof = float(in_use.sum())
    if dof and fit.task.spec.is_lagged and fit.run.phi.size:
        steps = _STEP * small.covariance_root(np.nan_to_num(fit.uncertainty.sandwich[0])).T
        here = correlations(fit, innovations.at_estimate)
        moved = [correlations(fit, innovations(fit.run.phi + step)) for step in steps]
        jacobian = [(each - here)[in_use] / _STEP for each in moved if each.shape == found.shape]
        if jacobian:
            dof -= np.minimum(np.linalg.svdvals(np.nan_to_num(jacobian)) ** 2, 1.0).sum()
    if dof < 1:
        return None
    statistic = float(np.square(found[in_use]).sum())
    return Check("Ljung-Box", statistic, float(chdtrc(dof, statistic)), float(dof))


def normality(values: np.ndarray) -> Check | None:
    """Shapiro and Wilk's test, or beyond the sizes that it is tabulated for, Jarque and Bera's."""
    from scipy import stats

    if len(values) < _FEWEST or np.ptp(values) < _LEAST_RANGE:
        return None
    if len(values) <= _MOST_FOR_SHAPIRO:
        return Check("Shapiro-Wilk", *map(float, stats.shapiro(values)))
    return Check("Jarque-Bera", *map(float, stats.jarque_bera(values)))
