"""Starts for a model that is nonlinear in its parameters: draw many, improve some, keep a few."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.estimation import batch
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.region import Region
from xlsmodel.estimation.starts.entries import entries_of, with_stiff_states
from xlsmodel.estimation.starts.exploration import draw_count, explore, has_pattern
from xlsmodel.estimation.starts.field import (
    CHUNK,
    Field,
    inside,
    oddness,
    refined,
    scored,
    tidied,
)
from xlsmodel.estimation.starts.logarithms import in_logarithms
from xlsmodel.estimation.starts.projection import Excerpt, excerpt_of
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.problem import Problem

# The most attempts, each with draws of its own.
_ATTEMPTS = 4
# A wave has been found if it leaves less than this share of what a typical draw leaves. One from a
# later attempt, which may be an alias, must gain more than this χ².
_CLEAR, _CHANCE = 0.2, 10.0
# Each start costs a run on the whole problem.
_MOST_STARTS = 3
# Where the excerpt's ranking is in doubt, so many draws are improved whatever their rank.
_UNRANKED = 12
# The excerpt cannot tell between costs within the first ratio, and those within the second are
# tied. Fits are the same if their residuals differ by under this share of the cost, and this χ².
_CLOSE, TIED, _SAME, _UNSEEN = 1.5, 1.002, 0.03, 2.0


def survey(objective: Objective, given: np.ndarray) -> np.ndarray:
    """Promising values of θ, best first: (starts, members, parameters).

    ``given`` holds the user's start, and NaN for the parameters that have none.
    """
    problem = objective.problem
    if not np.isnan(given).any():
        return np.tile(given, (1, problem.members, 1))
    if (anchor := _anchor(objective)) is not None:
        return _anchored(objective, given, anchor)
    return np.concatenate([_surveyed(*view, objective.region, given) for view in _views(problem)])


def _views(problem: Problem) -> list[tuple[Problem, Vector]]:
    """The forms of the problem to survey, each with the entries that it holds exact."""
    logs = in_logarithms(problem)
    if logs and (stiff := [(logs, entries) for entries in with_stiff_states(logs)]):
        return stiff  # behind the exponential, states are guessed so badly as only to take time
    views = [(problem, entries) for entries in (entries_of(problem), *with_stiff_states(problem))]
    return [(logs, entries_of(logs)), *views] if logs else views


def _surveyed(problem: Problem, entries: Vector, region: Region, given: np.ndarray) -> np.ndarray:
    excerpt = excerpt_of(problem, region, entries, given)
    searched = np.isnan(np.delete(given, excerpt.linear)).sum()
    count = draw_count(excerpt, given, searched, 0)
    together = max(20 * CHUNK // (count * excerpt.rows), 1)
    parts = np.array_split(np.arange(problem.members), -(-problem.members // together))
    found = [_search(problem, excerpt.take(part), given, searched) for part in parts]
    starts, is_useful = batch.joined(found)
    return starts.swapaxes(0, 1)[is_useful.any(0)]


def improved(objective: Objective, given: np.ndarray) -> np.ndarray:
    """The user's complete start, refined on the excerpt: (members, parameters)."""
    problem, region = objective.problem, objective.region.resized(len(given), 0)
    excerpt = excerpt_of(problem, region, entries_of(problem), given)
    field = scored(excerpt, np.tile(given, (problem.members, 1, 1)))
    return refined(problem, excerpt, field).theta[:, 0]


def _anchor(objective: Objective) -> int | None:
    """For a homogeneous model, a parameter that multiplies nothing but data: outputs if it can."""
    kernel, region = objective.problem.kernel, objective.region
    is_linear = set(region.sphere) <= set(kernel.linear_parameters())
    if not (region.sphere and kernel.scalable and is_linear and region.bounds is None):
        return None
    found = []
    for equation, (template, _, columns) in zip(
        kernel.spec.equations, kernel.bindings, strict=True
    ):
        slots = dict(zip(template.slot_nodes, equation.slots, strict=True))
        for k, column in template.jacobian.items():
            read = {slots.get(node) for node in template.graph.read_by(column.reads)}
            if read and None not in read:
                found.append((equation.output not in read, columns[k]))
    return min(found)[1] if found else None


def _anchored(objective: Objective, given: np.ndarray, anchor: int) -> np.ndarray:
    """Survey with the anchor at one, so that the terms cannot cancel to nothing, and rescale."""
    problem, sphere = objective.problem, objective.region.sphere
    held = replace(problem, fixed={**problem.fixed, problem.kernel.free[anchor]: 1.0})
    found = survey(Objective(held, objective.criterion), np.delete(given, anchor))
    found = np.insert(found, anchor, 1.0, axis=-1)
    size = np.linalg.norm(found[..., sphere], axis=-1, keepdims=True)
    found[..., problem.kernel.linear_parameters()] /= size
    return found


def _search(
    problem: Problem, excerpt: Excerpt, given: np.ndarray, searched: int
) -> tuple[np.ndarray, np.ndarray]:
    """The starts (members, starts, parameters), and which of them are worth a run.

    Further attempts are made for the members in doubt, until two of them agree.
    """
    first = found = explore(problem, excerpt, given, searched, 0)
    field, members = first.field, np.arange(excerpt.members)
    is_confirmed = first.is_confirmed
    for attempt in range(1, _ATTEMPTS):
        best, floor = batch.take(field, members), first.floor[members]
        is_doubtful = np.zeros(len(members), bool)
        if found.drawn.has_faster_waves:  # a wrong wave leaves no pattern, but explains little
            is_doubtful |= best.cost[:, 0] > _CLEAR * first.typical[members]
        if not is_confirmed.all():
            is_doubtful |= ~is_confirmed & has_pattern(problem, excerpt.take(members), best, floor)
        if not is_doubtful.any():
            break
        members, best, floor = batch.take((members, best, floor), np.flatnonzero(is_doubtful))
        found = explore(problem, excerpt.take(members), given, searched, attempt)
        before, now = best.cost[:, 0], found.field.cost[:, 0]
        is_confirmed = np.abs(now - before) <= (TIED - 1) * before + floor[:, 0]
        is_gain = now < before * np.exp(-_CHANCE / excerpt.rows * bool(found.drawn.cycles))
        both = best.beside(found.field).best(best.cost.shape[1])
        field = batch.updated(field, members, is_gain, found.field if found.drawn.cycles else both)
    periods, floor = first.drawn.periods, first.floor
    if _reads_noisy_output(problem):
        pool = inside(first.drawn.theta, excerpt.region.bounds)
        others = refined(problem, excerpt, scored(excerpt, pool[:, :_UNRANKED]))
        is_rival = others.cost < (field.cost[:, :1] + first.typical[:, None]) / 2
        is_rival &= others.cost < field.cost[:, :1] * np.exp(_CHANCE / excerpt.rows)
        field = field.beside(others._replace(cost=np.where(is_rival, others.cost, np.inf)))
    return _distinct(excerpt, tidied(excerpt, field, periods, floor), periods, floor)


def _reads_noisy_output(problem: Problem) -> bool:
    """The excerpt holds such an output exact, and so misses what its reader says of its maker.

    Draws that it ranks low may then lead to the best minimum.
    """
    read = problem.kernel.coupled & problem.spec.outputs & problem.noise.noisy
    return len(problem.equations) > 1 and bool(read)


def _distinct(
    excerpt: Excerpt, field: Field, periods: np.ndarray, floor: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The best few that fit in different ways, each in its least odd form."""
    residual, members = excerpt.project(field.theta)[1], np.arange(len(field.cost))
    oddities = np.round(oddness(excerpt, field.theta, periods), 1)
    is_left = field.cost <= _CLOSE * field.cost[:, :1] + floor
    alike = min(_SAME, _UNSEEN / excerpt.rows) * field.cost[:, :1] + floor
    starts, is_useful = [], [np.ones(len(members), bool)]
    for _ in range(_MOST_STARTS):
        first = is_left.argmax(1)
        apart = residual - residual[members, first, None]
        is_same = ~(np.vecdot(apart, apart) > alike)
        is_tied = is_same & (field.cost <= TIED * field.cost[members, first, None] + floor)
        starts.append(field.theta[members, np.where(is_tied, oddities, np.inf).argmin(1)])
        is_left &= ~is_same
        is_useful.append(is_left.any(1))
    return np.stack(starts, axis=1), np.stack(is_useful[:-1], axis=1)
