"""Quantities that follow from the parameters, with their uncertainty."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from xlsmodel.errors import ModelError, listed
from xlsmodel.linalg import small
from xlsmodel.results.confidence.level_sets import profile_ends
from xlsmodel.results.confidence.limits import profile_helps, require_convergence, require_method
from xlsmodel.results.confidence.profiles import why_no_profile
from xlsmodel.results.confidence.rough_levels import has_group_levels, has_rough_levels, own_heights
from xlsmodel.results.confidence.weak_levels import swayed
from xlsmodel.results.estimates import Estimates, quietly
from xlsmodel.results.named import frozen
from xlsmodel.results.quantities import Quantity, Unknowns, inner_entries, read_quantity, real_parts
from xlsmodel.results.reports.notation import formatted

# A relative and an absolute move, enough to show whether a function reads a parameter.
_NUDGE, _LEAST_NUDGE = 1e-3, 1e-9


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """A number or an array, or a list of arrays for several records, and its standard error.

    ``spread`` holds the standard errors of the real and imaginary parts as one complex number.
    ``dof`` is their degrees of freedom, or None if the noise levels were given.
    """

    value: Any
    spread: Any
    dof: int | None

    def __post_init__(self) -> None:
        for name, field in vars(self).items():
            object.__setattr__(self, name, frozen(field))

    @property
    def stderr(self) -> Any:
        """The standard error; for a complex value, the root of its mean squared distance."""
        return each(np.abs, self.spread)

    def conf_int(self, level: float = 0.95) -> tuple[Any, Any]:
        """(low, high), by Student's t if a level was estimated. Complex parts go separately."""
        return self._interval(level, self.spread)

    def _interval(self, level: float, errors: np.ndarray | list[np.ndarray]) -> tuple[Any, Any]:
        reach = quantile_at(self.dof, level)
        low = each(lambda value, error: value - reach * error, self.value, errors)
        return low, each(lambda value, error: value + reach * error, self.value, errors)

    def __format__(self, specification: str) -> str:
        """The value and its error: ``.3f`` as for a float, or ``.2u`` to two digits of the error.

        After that, ``S`` gives ``1.234(56)``, ``L`` LaTeX and ``P`` the sign ±.
        """
        return formatted(self.value, self.stderr, specification) if specification else str(self)

    def __repr__(self) -> str:
        name = type(self).__name__
        if isinstance(self.value, list):
            return f"<{name} for {len(self.value)} records>"
        value, stderr = (
            np.array2string(np.asarray(numbers), threshold=8, formatter={"all": form.format})
            for numbers, form in ((self.value, "{:.6g}"), (self.stderr, "{:.2g}"))
        )
        return f"<{name} {value} +/- {stderr}>"


def each(function: Callable[..., object], *values: Any) -> Any:
    """A function of arrays, applied record by record where they are lists."""
    if isinstance(values[0], list):
        return frozen(list(map(function, *values)))
    return frozen(function(*values))


def quantile(fit: Estimates, level: float) -> float:
    """The half-width of an interval, in standard errors: Student's t if a level was estimated."""
    return quantile_at(degrees(fit), level)


def degrees(fit: Estimates) -> int | None:
    """The degrees of freedom of the standard errors, or None if the noise levels were given."""
    return fit.dof if fit.task.objective.problem.noise.levels else None


def quantile_at(dof: int | None, level: float) -> float:
    """The same for given degrees of freedom."""
    from scipy.special import ndtri, stdtrit

    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ModelError(f"level must lie between 0 and 1, such as 0.95, and not be {level!r}.")
    tail = (1 - float(level)) / 2
    return -float(ndtri(tail) if dof is None else stdtrit(dof, tail))


@dataclass(frozen=True, eq=False, repr=False)
class Derived(Estimate):
    """A function of the parameters, or several, with standard errors to first order."""

    _effects: np.ndarray
    _fit: Estimates
    _quantity: object

    @property
    def cov(self) -> np.ndarray:
        """The covariance of the entries of ``value``, row by row.

        For complex ones it is that of the real and then the imaginary parts.
        """
        root = real_parts(self._effects, np.ndim(self.value))
        return frozen(root.T @ root)

    @quietly
    def conf_int(self, level: float = 0.95, method: str = "auto") -> tuple[Any, Any]:
        """(low, high) for each entry, by ``"wald"``, ``"profile"`` or ``"auto"``.

        The methods are those of ``Fit.conf_int``. Complex parts go separately.
        """
        require_method(method)
        fit, wald = self._fit, super().conf_int(level)
        if method == "wald" or inner_entries(fit.task, self._quantity):
            return wald
        quantity = read_quantity(Unknowns(fit.task), self._quantity)
        wanted = np.ones(np.shape(self.value), bool)
        if method == "auto":
            if has_rough_levels(fit.uncertainty)[0] and not np.iscomplexobj(self.value):
                wald = self._by_own_degrees(quantity, level)
            if has_group_levels(fit.uncertainty):
                return wald
            marks = swayed(fit.uncertainty).marks[0] & profile_helps(fit.task)
            wanted = _reads(quantity, _free(fit), marks)
        if not wanted.any():
            return wald
        if why_no_profile(fit.task.objective):  # whose advice is for parameters
            raise ModelError(
                "there is no profile under normalize, a penalty, the L1 loss or constraints other "
                'than bounds. Use method="wald".'
            )
        require_convergence(fit)
        ends = profile_ends(fit.uncertainty, quantity, wanted, quantile(fit, level))
        low, high = np.where(np.isnan(ends), wald, ends) if method == "auto" else ends
        return frozen(low), frozen(high)

    def _by_own_degrees(self, quantity: Quantity, level: float) -> tuple[Any, Any]:
        fit, theta = self._fit, _free(self._fit)
        slopes = quantity.effects(theta, fit.run.local.basis[0, : len(theta), : len(theta)])
        height = np.array([quantile(fit, level)])
        heights = own_heights(fit.uncertainty, height, slopes.reshape(1, len(theta), -1).mT)
        return self._interval(level, self.spread * heights.reshape(slopes.shape[1:]) / height[0])

    def __repr__(self) -> str:
        return repr(Estimate(self.value, self.spread, self.dof))


def derived(fit: Estimates, given: object) -> Derived:
    """Propagate the covariance to first order, along its root so that no digits cancel."""
    unknowns, theta, root = Unknowns(fit.task), _free(fit), fit.uncertainty.root
    marks = fit.uncertainty.unreliable[0, : len(theta)]
    if fit.own and (entries := inner_entries(fit.task, given)):
        unknowns = Unknowns(fit.task, {entry: (*fit.own.parts([entry]),) for entry in entries})
        root = fit.own.root(entries)
        theta = np.hstack([theta, *(real_parts(np.array(fit.params[n]), 0) for n in entries)])
        marks = np.pad(marks, (0, len(theta) - len(marks)))
    quantity = read_quantity(unknowns, given)
    value = quantity.value(theta)
    if not np.isfinite(value).any():
        estimates = listed(f"{name} = {value:.6g}" for name, value in fit.params.items())
        raise ModelError(f"the quantity has no finite value at the estimate, {estimates}.")
    # A parameter on a bound has no standard error, and nor has anything that depends on it.
    is_lost = _reads(quantity, theta, marks)
    effects = quantity.effects(theta, root) * np.where(is_lost, np.nan, 1.0)
    errors = small.norm(effects.real, 0)
    if np.iscomplexobj(value):
        effects, errors = effects + 0j, errors + 1j * small.norm(effects.imag, 0)
    return Derived(value, errors, degrees(fit), effects, fit, given)


def _free(fit: Estimates) -> np.ndarray:
    return fit.run.phi[0, : fit.task.objective.plan.count]


def _reads(quantity: Quantity, theta: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Which entries change with any of the parameters that are marked."""
    value, nudges = (
        quantity.value(theta),
        (_NUDGE * np.abs(theta) + _LEAST_NUDGE)
        * (np.flatnonzero(marks)[:, None] == np.arange(len(theta))),
    )
    changes = [quantity.value(theta + nudge) != value for nudge in nudges]
    return np.asarray(np.reshape(changes, (-1, *value.shape)).any(0))
