"""The estimates of every member of a stack, in the user's names."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xlsmodel.errors import DataError, ModelError, XLSError
from xlsmodel.estimation.failure import faults
from xlsmodel.estimation.prepare import prepare
from xlsmodel.estimation.solve import solve
from xlsmodel.estimation.solvers.loop import Run
from xlsmodel.estimation.task import Task
from xlsmodel.problem.input.stacks import Stack
from xlsmodel.problem.options import Options
from xlsmodel.results.goodness import costs
from xlsmodel.results.uncertainty import Uncertainty
from xlsmodel.results.unpack import by_parameter
from xlsmodel.symbolic.spec import Spec


class Part(NamedTuple):
    """What was found for some members: each of ``numbers`` maps names to a value for each.

    ``numbers`` is empty where the members were refused before any fit.
    """

    members: np.ndarray
    numbers: dict[str, dict[Any, Any]]
    failures: dict[int, XLSError]


def fit_stack(spec: Spec, options: Options, stack: Stack) -> list[Part]:
    """Fit a stack as one batch; if it is refused, by halves, down to the members at fault."""
    members = stack.members
    try:
        task, solution = solve(prepare(spec, [stack.table()], options))
        found = faults(task, solution)
    except XLSError as error:
        # The members of a stack are of one kind, so what the options cannot do holds for all.
        if len(members) == 1 or isinstance(error, ModelError):
            return [Part(members, {}, dict.fromkeys(members.tolist(), error.with_traceback(None)))]
        halves = np.array_split(np.arange(len(members)), 2)
        return [part for half in halves for part in fit_stack(spec, options, stack.take(half))]
    problem = task.objective.problem
    if problem.masked and len(members) > 1:  # a plan counts the usable rows of its best member only
        for place in np.flatnonzero(problem.surplus <= solution.phi.shape[1]).tolist():
            try:
                prepare(spec, [stack.take(np.array([place])).table()], options)
            except DataError as error:
                found[place] = error.with_traceback(None)
    failures = {int(members[place]): fault for place, fault in found.items()}
    return [Part(members, _numbers(task, solution), failures)]


def _numbers(task: Task, solution: Run) -> dict[str, dict[Any, Any]]:
    problem, spec, uncertainty = task.problem, task.spec, Uncertainty(task, solution)
    exact = dict.fromkeys(problem.fixed, 0.0)
    sizes = _estimated_sigmas(task, uncertainty.variances)
    numbered = {number: sizes[key] for key, number in problem.layout.errors.items() if key in sizes}
    return {
        "params": by_parameter(task, solution.phi.T, problem.fixed),
        "stderr": by_parameter(task, uncertainty.errors.T, exact, spread=True),
        "sigma": task.pairing.join(sizes, spec.variables, spread=True),
        "equation_sigma": task.pairing.join(numbered, range(len(spec.equations)), spread=True),
        "fit": {
            "cost": costs(task, solution),
            "dof": uncertainty.dof,
            "levels": len(problem.noise.levels),
            "criterion": task.objective.criterion.name,
        },
    }


def _estimated_sigmas(task: Task, variances: np.ndarray) -> dict[str, np.ndarray]:
    """Each estimated standard deviation, or share of the true value, that is a single number."""
    problem = task.problem
    noise = replace(problem.noise, magnitudes={})
    root = noise.at(variances).columns_in(noise.level_of.keys())
    sources = {n: read[0] for n, read in problem.origins.reads.items()} if problem.origins else {}
    sizes = {key: np.sqrt(own) for key, own in root.row_squares().items()}
    # Initial samples are exact, and so do not count.
    return {
        sources.get(key, key): own.max(-1)
        for key, own in sizes.items()
        if not ((own > 0) & (own < own.max(-1, keepdims=True))).any()
    }
