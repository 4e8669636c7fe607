"""Confidence intervals: from the standard errors, from profiles, or from simulated records."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from xlsmodel.errors import ConvergenceError, ModelError, suggestion
from xlsmodel.results.confidence.profiles import Profiles
from xlsmodel.results.derived import quantile
from xlsmodel.results.estimates import Estimates, quietly
from xlsmodel.results.named import Named
from xlsmodel.simulation.parallel import batches, distribute
from xlsmodel.symbolic.names import name_of

if TYPE_CHECKING:
    import sympy

    from xlsmodel.arguments import Seed

_METHODS = ("wald", "profile", "bootstrap")
_MOST_POINTS = 10_000


@quietly
def conf_int(
    fit: Estimates,
    level: float = 0.95,
    method: str = "wald",
    runs: int = 1000,
    rng: Seed | None = 0,
    n_jobs: int | None = None,
) -> Named[tuple[Any, Any]]:
    """parameter → (low, high).

    For a complex parameter these are the corners of a rectangle, whose sides are the intervals
    of its real and its imaginary part.
    """
    if not isinstance(method, str) or method not in _METHODS:
        raise ModelError(f"there is no method {method!r}. {suggestion(method, _METHODS)}")
    task, height = fit.task, quantile(fit, level)
    count = task.objective.plan.count
    if method == "wald" or not count:
        reach = height * fit.uncertainty.errors[0, :count]
        limits = _within_bounds(fit, fit.run.phi[0, :count] + [-reach, reach])
    elif method == "profile":
        limits = _crossings(fit, np.arange(count), height, n_jobs)
    else:
        from xlsmodel.results.confidence.bootstrap import bootstrap

        _require_convergence(fit)
        limits = _within_bounds(fit, bootstrap(fit, level, runs, rng, n_jobs))
    ends = {name: (value, value) for name, value in task.problem.fixed.items()}
    ends |= dict(zip(task.objective.problem.kernel.free, limits.T.tolist(), strict=True))
    found = {}
    for name in task.spec.parameters:
        parts = [ends[part] for part in task.pairing.of(name)]
        low, high = map(complex if len(parts) == 2 else float, *parts)
        found[name] = low, high
    return Named(found)


@quietly
def profile(
    fit: Estimates, name: str | sympy.Basic, points: int = 21, level: float = 0.997
) -> tuple[np.ndarray, np.ndarray]:
    """Rising values of a parameter that span its interval, and the profile there in units of χ².

    The parts of a complex parameter are ``"re(a)"`` and ``"im(a)"``. The interval of any level
    ends where the profile reaches ``quantile(fit, level)`` squared.
    """
    free = fit.task.objective.problem.kernel.free
    name = name if name in free else name_of(name)
    if name not in free:
        raise ModelError(f"{name!r} is not a free, real parameter. {suggestion(name, free)}")
    if not isinstance(points, Integral) or not 3 <= int(points) <= _MOST_POINTS:
        raise ModelError(
            f"points must be a whole number from 3 to {_MOST_POINTS:,}, not {points!r}."
        )
    entry, height = free.index(name), quantile(fit, level)
    centre, error = fit.run.phi[0, entry], fit.uncertainty.errors[0, entry]
    reach = _crossings(fit, np.array([entry]), height, None)[:, 0] - centre
    reach = np.where(np.isfinite(reach), reach, np.nan_to_num(3 * height * error) * np.r_[-1, 1])
    values = centre + reach[:, None] * np.linspace(0, 1, points // 2 + 1)
    rises = Profiles(fit, np.array([entry, entry])).walk(values)
    values, first = np.unique(values, return_index=True)
    return values, rises.ravel()[first]


def _crossings(
    fit: Estimates, entries: np.ndarray, height: float, n_jobs: int | None
) -> np.ndarray:
    """The lower and the upper end of the profile interval of these entries of φ."""
    _require_convergence(fit)
    moved, sides = np.tile(entries, 2), np.repeat([-1, 1], len(entries))
    jobs = [
        (fit, moved[batch], sides[batch], height)
        for batch in batches(len(moved), fit.task.problem.rows)
    ]
    return np.concatenate(distribute(_cross, jobs, n_jobs)).reshape(2, -1)


def _cross(fit: Estimates, moved: np.ndarray, sides: np.ndarray, height: float) -> np.ndarray:
    return Profiles(fit, moved).crossings(sides, height)


def _within_bounds(fit: Estimates, limits: np.ndarray) -> np.ndarray:
    bounds = fit.task.objective.region.bounds
    return limits if bounds is None else limits.clip(*bounds[0, :, : limits.shape[1]])


def _require_convergence(fit: Estimates) -> None:
    if not fit.converged:
        raise ConvergenceError(
            "the fit did not converge, so there is no estimate to put an interval around. "
            "Give start=, or raise max_iter.",
            fit,
        )
