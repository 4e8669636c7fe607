"""Notes on counts and limits, and on sigmas that look as if they were meant for counts."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from xlsmodel.blocks import Key
from xlsmodel.errors import listed
from xlsmodel.problem.counts import readings_in_use
from xlsmodel.problem.limits import SIDES
from xlsmodel.problem.problem import Problem
from xlsmodel.results.counts import held_at_zero
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.reports.report import counted

_MOST_PLACES = 5
# Sigmas are roots if they agree to the digits that a table keeps.
_AS_TYPED = 5e-3


def notes_on_laws(fit: Estimates) -> Iterator[str]:
    problem, options = fit.task.objective.problem, fit.task.options
    if problem.origins or options.weights is not None or fit.task.pairing.parts:
        return
    variances = problem.noise.root.columns_in(problem.noise.error_blocks).row_squares()
    read = problem.entries_read()
    for name in problem.layout.series:
        for word, side in SIDES.items() if name in problem.limits else ():
            if count := np.count_nonzero((problem.limits[name] == side) & read[name]):
                total = counted(int(read[name].sum()), "reading")
                yield f"{name} is known only to lie {word} a limit in {count:,} of its {total}."
        if name in problem.noise.counted:
            yield from _on_counts(fit, problem, name)
        elif name in variances and name not in problem.noise.magnitudes:
            used = read[name] & problem.layout.measured(name) & ~problem.gaps.get(name, np.False_)
            sigmas = np.broadcast_to(np.sqrt(variances[name]), used.shape)
            if (is_exact := used & (sigmas == 0)).any():
                yield f"A sigma of zero holds {name} exact in {_rows(problem, name, is_exact)}."
            if _are_roots(sigmas[used], problem.values[name][used]):
                yield (
                    f"The sigmas of {name} are the roots of its readings, which favours the low "
                    "ones and pulls the fit down by about one count. For counts, give "
                    f"sigma={{{name!r}: xm.Poisson()}}."
                )


def _on_counts(fit: Estimates, problem: Problem, name: str) -> Iterator[str]:
    used, counts = readings_in_use(problem)[name], fit.task.problem.values[name]
    if (is_broken := used & ~np.isclose(counts, counts.round(), 1e-9)).any():
        yield (
            f"{name} is no whole number in {_rows(problem, name, is_broken)}. Poisson's errors "
            "hold for raw counts only: put any exposure or factor in the equation."
        )
    if (is_held := held_at_zero(problem, fit.run.phi).get(name)) is not None:
        yield (
            f"The fit holds the mean of {name} at zero in {_rows(problem, name, is_held)}, so the "
            'standard errors are rough. Use conf_int(method="profile").'
        )


def _are_roots(sigmas: np.ndarray, readings: np.ndarray) -> bool:
    """Zeros are left out, since they are often given a sigma of one."""
    positive = readings > 0
    is_varied = len(np.unique(readings[positive])) > 2 and readings.min() >= 0
    return is_varied and np.allclose(sigmas[positive], np.sqrt(readings[positive]), _AS_TYPED, 0)


def _rows(problem: Problem, name: Key, marks: np.ndarray) -> str:
    places = np.flatnonzero(marks)
    names = [problem.layout.row_name(name, place) for place in places[:_MOST_PLACES]]
    return listed(names + [counted(len(places) - len(names), "other")] * (len(places) > len(names)))
