"""The estimates of every member of a stack, in the user's names."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xlsmodel.blocks import Key
from xlsmodel.errors import DataError, ModelError, XLSError
from xlsmodel.estimation import batch
from xlsmodel.estimation.failure import faults
from xlsmodel.estimation.prepare import prepare
from xlsmodel.estimation.reviews.settle import settle
from xlsmodel.estimation.solvers.loop import Run
from xlsmodel.estimation.task import Task
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.input.stacks import Stack
from xlsmodel.problem.options import Options
from xlsmodel.results.confidence.rough_levels import has_rough_levels
from xlsmodel.results.confidence.stacked import Kept
from xlsmodel.results.confidence.weak_levels import weak_levels
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.goodness import costs
from xlsmodel.results.uncertainty import Uncertainty
from xlsmodel.results.unpack import by_parameter
from xlsmodel.symbolic.spec import Spec


class Figures(NamedTuple):
    """The numbers of a batch. Each array has an entry for each member."""

    params: dict[str, np.ndarray]
    stderr: dict[str, np.ndarray]
    sigma: dict[str, np.ndarray]
    equation_sigma: dict[int, np.ndarray]
    cost: np.ndarray
    dof: np.ndarray
    levels: int
    criterion: str
    kept: Kept


class Part(NamedTuple):
    """What was found for some members. It has no figures if they were refused before any fit."""

    members: np.ndarray
    figures: Figures | None
    failures: dict[int, XLSError]


def fit_stack(spec: Spec, options: Options, stack: Stack) -> list[Part]:
    """Fit a stack as one batch; if it is refused, by halves, down to the members at fault."""
    members = stack.members
    try:
        settled = settle(prepare(spec, [stack.table()], options))
        return [_part(spec, options, stack, *each) for each in settled]
    except XLSError as error:
        # The members of a stack are of one kind, so what the options cannot do holds for all.
        if len(members) == 1 or isinstance(error, ModelError):
            return [
                Part(members, None, dict.fromkeys(members.tolist(), error.with_traceback(None)))
            ]
        halves = np.array_split(np.arange(len(members)), 2)
        return [part for half in halves for part in fit_stack(spec, options, stack.take(half))]


def _part(
    spec: Spec, options: Options, stack: Stack, places: np.ndarray, task: Task, run: Run
) -> Part:
    problem, members, found = task.objective.problem, stack.members[places], faults(task, run)
    # prepare counts the usable rows of its best member only.
    if problem.masked and len(stack.members) > 1:
        for place in np.flatnonzero(problem.surplus <= run.phi.shape[1]).tolist():
            try:
                prepare(spec, [stack.take(places[[place]]).table()], options)
            except DataError as error:
                found[place] = error.with_traceback(None)
    failures = {int(members[place]): fault for place, fault in found.items()}
    return Part(members, _figures(task, run), failures)


def _figures(task: Task, run: Run) -> Figures:
    problem, spec, uncertainty = task.problem, task.spec, Uncertainty(task, run)
    exact = dict.fromkeys(problem.fixed, 0.0)
    sizes = _estimated_sigmas(task, uncertainty.variances)
    numbered = {number: sizes[key] for key, number in problem.layout.errors.items() if key in sizes}
    numbered = task.pairing.join(numbered, range(len(spec.equations)), in_quadrature=True)
    terms = {name: numbered.pop(n) for name, n in spec.noise_numbers.items() if n in numbered}
    params = by_parameter(task, run.phi.T, problem.fixed)
    stderr = by_parameter(task, uncertainty.errors.T, exact, in_quadrature=True)
    if spec.groups.inner:
        fits = [
            Estimates(task.take(k), batch.take(run, k)) for k in np.arange(len(run.phi))[:, None]
        ]
        params = {name: np.array([fit.params[name] for fit in fits]) for name in spec.reported}
        stderr = {name: np.array([fit.stderr[name] for fit in fits]) for name in spec.reported}
    return Figures(
        params=params,
        stderr=stderr,
        sigma=task.pairing.join(sizes, spec.variables, in_quadrature=True) | terms,
        equation_sigma=numbered,
        cost=costs(task, run),
        dof=uncertainty.dof,
        levels=len(problem.noise.levels),
        criterion=task.objective.criterion.name,
        kept=Kept(
            run.phi,
            uncertainty.errors,
            weak_levels(uncertainty) | has_rough_levels(uncertainty)[:, None],
        ),
    )


def _estimated_sigmas(task: Task, variances: np.ndarray) -> Vector:
    """Each estimated standard deviation, or share of the true value, that is a single number."""
    problem = task.problem
    if not problem.noise.levels:
        return {}
    noise = replace(problem.noise, magnitudes={})
    root = noise.at(variances).columns_in(noise.level_of.keys())
    reads = problem.origins.reads if problem.origins else {}
    sources: dict[Key, Key] = {name: source for name, (source, _) in reads.items()}
    sizes = {key: np.sqrt(squares) for key, squares in root.row_squares().items()}
    # Initial samples are exact, and so do not count.
    return {
        sources.get(key, key): size.max(-1)
        for key, size in sizes.items()
        if not ((size > 0) & (size < size.max(-1, keepdims=True))).any()
    }
