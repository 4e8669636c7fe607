"""Another answer that fits as well as the one reported, as when two rates can change places."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import sympy

from xlsmodel.errors import XLSError, listed
from xlsmodel.estimation.solve import solve
from xlsmodel.estimation.starts.race import is_sound, margin
from xlsmodel.results.estimates import Estimates
from xlsmodel.symbolic.spec import Spec

# Two values are the same within this share of them, or this share of a standard error.
_SAME, _SAME_ERROR = 1e-4, 0.1
# Each costs a run on the whole problem.
_MOST_TRIED = 3


def equal_minima(fit: Estimates) -> Iterator[str]:
    """Signs, aliases and the order of like terms are conventions, and pass in silence."""
    task, count = fit.task, fit.task.objective.plan.count
    spec, free = task.objective.problem.spec, task.objective.problem.kernel.free
    if task.objective.problem.kernel.linear_in_parameters and not task.spec.dynamics:
        return
    phi = fit.run.phi[0]
    theta, errors = phi[:count], np.nan_to_num(fit.uncertainty.errors[0, :count], posinf=0.0)
    tolerance = _SAME * np.abs(theta) + _SAME_ERROR * errors

    def is_new(other: np.ndarray) -> bool:
        is_alike = np.abs(other[:, None] - theta) <= tolerance
        return (other * theta >= 0).all() and not _is_relabelled(spec, free, is_alike)

    for start in [*filter(is_new, fit.rivals())][:_MOST_TRIED]:
        try:
            run = solve(task, np.r_[start, phi[count:]][None])[1]
        except XLSError:
            continue
        other, gap = run.phi[0, :count], np.abs(run.local.value - fit.run.local.value)
        if is_sound(run) & (gap <= margin(task.objective, run, fit.run)) and is_new(other):
            moved = np.flatnonzero(np.abs(other - theta) > tolerance)
            yield (
                "Another answer fits equally well: "
                f"{listed(f'{free[k]} = {other[k]:.4g}' for k in moved)}. The data cannot choose "
                "between the two; a constraint or start= can."
            )
            return


def _is_relabelled(spec: Spec, free: tuple[str, ...], is_alike: np.ndarray) -> bool:
    """Whether the same values have only changed names, in a way that the equations do not show.

    ``is_alike[i, j]`` says whether the new value of parameter i is the old one of j.
    """
    renaming, is_left = {}, np.ones(len(free), bool)
    for name, matches in zip(free, is_alike, strict=True):
        if not (matches := matches & is_left).any():
            return False
        is_left[old := matches.argmax()] = False
        renaming[sympy.Symbol(name)] = sympy.Symbol(free[old])
    return all(each.residual.xreplace(renaming) == each.residual for each in spec.equations)
