"""Quantities that follow from the parameters, with their uncertainty."""

from __future__ import annotations

from numbers import Real

from xlsmodel.errors import ModelError
from xlsmodel.results.estimates import Estimates


def quantile(fit: Estimates, level: float) -> float:
    """The half-width of an interval, in standard errors: Student's t if a level was estimated."""
    return _quantile(degrees(fit), level)


def degrees(fit: Estimates) -> int | None:
    """The degrees of freedom of the standard errors, or None if the noise levels were given."""
    return fit.dof if fit.task.objective.problem.noise.levels else None


def _quantile(dof: int | None, level: float) -> float:
    from scipy.special import ndtri, stdtrit

    if not isinstance(level, Real) or not 0 < level < 1:
        raise ModelError(f"level must lie between 0 and 1, such as 0.95, and not be {level!r}.")
    tail = (1 - float(level)) / 2
    return -float(ndtri(tail) if dof is None else stdtrit(dof, tail))
