"""The confidence intervals and the profiles of one fit, in the user's names."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from xlsmodel.errors import ModelError, suggestion
from xlsmodel.results.confidence.limits import (
    METHODS,
    limits,
    require_convergence,
    require_method,
    within_bounds,
)
from xlsmodel.results.confidence.profiles import Profiles
from xlsmodel.results.derived import quantile
from xlsmodel.results.estimates import Estimates, quietly
from xlsmodel.results.named import Named
from xlsmodel.results.unpack import by_parameter
from xlsmodel.symbolic.names import name_of

if TYPE_CHECKING:
    import sympy

    from xlsmodel.arguments import Seed

_MOST_POINTS = 10_000


@quietly
def conf_int(
    fit: Estimates,
    level: float = 0.95,
    method: str = "auto",
    runs: int = 1000,
    rng: Seed | None = 0,
    n_jobs: int | None = None,
) -> Named[tuple[Any, Any]]:
    """parameter → (low, high).

    For a complex parameter these are the corners of a rectangle, whose sides are the intervals
    of its real and its imaginary part.
    """
    require_method(method, (*METHODS, "bootstrap"))
    height, count = np.array([quantile(fit, level)]), fit.task.objective.plan.count
    if count and method in ("profile", "bootstrap"):
        require_convergence(fit)
    if count and method == "bootstrap":
        from xlsmodel.results.confidence.bootstrap import bootstrap

        ends = within_bounds(fit.task, bootstrap(fit, level, runs, rng, n_jobs)[None])
    else:
        ends = limits(fit.uncertainty, height, method, n_jobs, progress=True)
    low, high = (by_parameter(fit.task, side, fit.task.problem.fixed) for side in ends[0])
    found = {name: (np.asarray(low[name]).item(), np.asarray(high[name]).item()) for name in low}
    if fit.own:
        reach = height.item() * (1 + 1j) / 2**0.5 if fit.task.pairing.parts else height.item()
        wald = (
            (n, v, fit.stderr[n] * (reach if type(v) is complex else abs(reach)))
            for n, v in fit.params.items()
        )
        found = {name: (value - half, value + half) for name, value, half in wald} | found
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
    require_convergence(fit)
    profiles = Profiles(fit.uncertainty.take(np.zeros(2, int)), np.full(2, entry))
    reach = profiles.crossings(np.array([-1, 1]), np.full(2, height)) - centre
    reach = np.where(np.isfinite(reach), reach, np.nan_to_num(3 * height * error) * np.r_[-1, 1])
    values = centre + reach[:, None] * np.linspace(0, 1, points // 2 + 1)
    rises = profiles.walk(values)
    values, first = np.unique(values, return_index=True)
    return values, rises.ravel()[first]
