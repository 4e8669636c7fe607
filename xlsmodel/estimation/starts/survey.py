"""Starts for a model that is nonlinear in its parameters: draw many, improve some, keep a few."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

import numpy as np

from xlsmodel.estimation import batch
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.starts.draws import Draws
from xlsmodel.estimation.starts.field import (
    CHUNK,
    PERFECT,
    Field,
    inside,
    is_white,
    oddness,
    refined,
    scored,
    tidied,
)
from xlsmodel.estimation.starts.projection import Excerpt, excerpt_of
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.problem import Problem

# Draws for each pair of the parameters that are searched for, up to a limit; and for each cycle
# that a wave may make, up to another.
_DRAWS, _MOST_DRAWS, _DRAWS_A_CYCLE, _MOST_CANDIDATES = 48, 1000, 8, 6000
# Candidates that are refined for each such parameter, and at most.
_KEPT, _MOST_KEPT = 4, 16
# Terms are drawn again for so many rounds, while the best cost falls below this share.
_MOST_ROUNDS, _PROGRESS = 8, 0.98
# While the residuals show a pattern, so many rounds may bring no such progress.
_MOST_IDLE = 3
# Each start costs a run on the whole problem.
_MOST_STARTS = 3
# The excerpt cannot tell between costs within the first ratio, and those within the second are
# tied. Fits are the same if their residuals differ by this share of the cost.
_CLOSE, _TIED, _SAME = 1.5, 1.002, 0.03


def survey(objective: Objective, given: np.ndarray) -> np.ndarray:
    """Promising values of θ, best first: (starts, members, parameters).

    ``given`` holds the user's start, and NaN for the parameters that have none.
    """
    problem = objective.problem
    if not np.isnan(given).any():
        return np.tile(given, (1, problem.members, 1))
    if (anchor := _anchor(objective)) is not None:
        return _anchored(objective, given, anchor)
    excerpt = excerpt_of(problem, objective.region, _entries(problem), given)
    searched = np.isnan(np.delete(given, excerpt.linear)).sum()
    count = min(_DRAWS * searched**2, _MOST_DRAWS) or 1
    cycles = Draws(excerpt.take(np.arange(1)), given, 1).cycles
    count = min(count + int(_DRAWS_A_CYCLE * cycles * searched), _MOST_CANDIDATES)
    together = max(20 * CHUNK // (count * excerpt.rows), 1)
    parts = np.array_split(np.arange(problem.members), -(-problem.members // together))
    found = [
        _search(problem, excerpt.take(part), given, count, min(_KEPT * searched, _MOST_KEPT) or 1)
        for part in parts
    ]
    starts, is_useful = batch.joined(found)
    return starts.swapaxes(0, 1)[is_useful.any(0)]


def improved(objective: Objective, given: np.ndarray) -> np.ndarray:
    """The user's complete start, refined on the excerpt: (members, parameters)."""
    problem, region = objective.problem, objective.region.resized(len(given), 0)
    excerpt = excerpt_of(problem, region, _entries(problem), given)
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


def _entries(problem: Problem) -> Vector:
    """The measurements, with latent variables as the user guessed them, or as a mild θ does."""
    entries, unknown = (
        problem.values | problem.first_guesses,
        problem.spec.latent - {*problem.guesses},
    )
    if unknown:
        mild = np.tile(
            0.5 / np.arange(1, len(problem.kernel.free) + 1) ** 0.5, (problem.members, 1)
        )
        found = eliminate(problem, mild).entries(unknown)
        entries |= {n: np.where(np.isfinite(found[n]), found[n], entries[n]) for n in unknown}
    return entries


def _search(
    problem: Problem, excerpt: Excerpt, given: np.ndarray, count: int, kept: int
) -> tuple[np.ndarray, np.ndarray]:
    """The starts (members, starts, parameters), and which of them are worth a run."""
    drawn = Draws(excerpt, given, count)
    pool = inside(drawn.theta, excerpt.region.bounds)
    field = scored(excerpt, pool)
    floor = PERFECT * np.sort(field.cost, axis=1)[:, count // 10, None]
    field = refined(problem, excerpt, field.best(kept))
    searched = ([k for k in term if k not in excerpt.linear] for term in drawn.terms)
    # One draw seldom suits every term of a sum, so each is drawn again with the others in place.
    terms = [term for term in searched if term]
    size = min(max(count // max(len(terms), 1), int(_DRAWS_A_CYCLE * drawn.cycles)), count)
    idle = 0
    for number in range(_MOST_ROUNDS if len(terms) > 1 else 0):
        before = field.cost[:, :1]
        share = pool.take(number * size + np.arange(size), 1, mode="wrap")
        redrawn = [np.isin(np.arange(len(given)), term) for term in terms]
        mixed = [scored(excerpt, np.where(mask, share, field.theta[:, :1])) for mask in redrawn]
        rivals = reduce(Field.beside, (each.best(_KEPT) for each in mixed))
        field = field.beside(refined(problem, excerpt, rivals)).best(kept)
        if not (field.cost[:, :1] < _PROGRESS * before - floor).any():
            idle += 1
            residuals = excerpt.project(field.theta[:, :1])[1]
            if idle == _MOST_IDLE or is_white(residuals, floor).all():
                break
    return _distinct(excerpt, tidied(excerpt, field, drawn.periods, floor), drawn.periods, floor)


def _distinct(
    excerpt: Excerpt, field: Field, periods: np.ndarray, floor: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The best few that fit in different ways, each in its least odd form."""
    residual, members = excerpt.project(field.theta)[1], np.arange(len(field.cost))
    oddities = np.round(oddness(excerpt, field.theta, periods), 1)
    is_left = field.cost <= _CLOSE * field.cost[:, :1] + floor
    starts, is_useful = [], [np.ones(len(members), bool)]
    for _ in range(_MOST_STARTS):
        first = is_left.argmax(1)
        apart = residual - residual[members, first, None]
        is_same = ~(np.vecdot(apart, apart) > _SAME * field.cost[:, :1] + floor)
        is_tied = is_same & (field.cost <= _TIED * field.cost[members, first, None] + floor)
        starts.append(field.theta[members, np.where(is_tied, oddities, np.inf).argmin(1)])
        is_left &= ~is_same
        is_useful.append(is_left.any(1))
    return np.stack(starts, axis=1), np.stack(is_useful[:-1], axis=1)
