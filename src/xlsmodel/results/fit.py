"""The result of a fit."""

from __future__ import annotations

from xlsmodel.errors import ConvergenceError
from xlsmodel.estimation.plan import Task
from xlsmodel.estimation.solve import solve
from xlsmodel.estimation.verdict import faults
from xlsmodel.results.estimates import Estimates, quietly


class Fit(Estimates):
    """The estimates of a model's parameters and true values, and what follows from them.

    A fit is immutable. It can be pickled to pass it between processes that run the same version
    of xlsmodel; a pickle is no way to store it.
    """


@quietly
def fitted(task: Task, listed: bool = False, strict: bool = True) -> Fit:
    """Solve a task of one member, and raise whatever is wrong with the result."""
    task, solution = solve(task)
    fit = Fit(task, solution, listed)
    fault = faults(task, solution).get(0)
    if isinstance(fault, ConvergenceError):
        fault.fit = fit
        if not strict:
            return fit
    if fault is not None:
        raise fault
    return fit
