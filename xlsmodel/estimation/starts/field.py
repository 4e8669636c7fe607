"""Candidates for a start: scoring them on an excerpt, improving them, and tidying their signs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xlsmodel.estimation import batch
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.solvers.loop import State, estimate
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.starts.projection import Excerpt, Projected
from xlsmodel.problem.problem import Problem

# A step that gains less than this share of the cost is a crawl, which seldom leads anywhere.
_CRAWL = 1e-3
# Residuals are worked out so many at a time, which keeps them in the processor's cache.
CHUNK = 60_000
# What rounding leaves of a perfect fit, as a share of the cost of a poor one.
PERFECT = 1e-20
# Costs within this share differ only by a symmetry of the model.
EQUAL = 1e-6
# Neighbouring residuals of noise are correlated by less than so many standard deviations.
_WHITE = 2.5
# How odd a negative rate or width is, and a negative amplitude, beside a whole turn of an angle.
_ODD_SHAPE, _ODD_AMPLITUDE = 8.0, 3.0


@dataclass(frozen=True)
class _Refiner(Newton):
    """Enough steps and digits to tell which candidates lead anywhere."""

    max_iter: int = 30
    tol: float = 0.02

    def advance(self, objective: Objective, state: State) -> State:
        ahead = super().advance(objective, state)
        is_crawling = (ahead.value < state.value) & (ahead.value > (1 - _CRAWL) * state.value)
        return ahead._replace(stalled=ahead.stalled | is_crawling)


class Field(NamedTuple):
    """Candidates and their sums of squares, which are infinite where there is none."""

    theta: np.ndarray
    cost: np.ndarray

    def best(self, count: int) -> Field:
        order = np.argsort(self.cost, axis=1, kind="stable")[:, :count]
        places = np.arange(len(order))[:, None], order
        return Field(self.theta[places], self.cost[places])

    def beside(self, other: Field) -> Field:
        return batch.zipped(lambda *parts: np.concatenate(parts, axis=1), self, other)


def inside(theta: np.ndarray, bounds: np.ndarray | None) -> np.ndarray:
    """Draws that break a bound are scattered between two bounds, or reflected in a single one."""
    if bounds is None:
        return theta
    low, high = bounds[:, None, 0], bounds[:, None, 1]
    nearest = theta.clip(low, high)
    between = low + (high - low) * np.random.default_rng(0).random(theta.shape[1:])
    return np.where(np.isfinite(between) & (nearest != theta), between, 2 * nearest - theta)


def scored(excerpt: Excerpt, theta: np.ndarray) -> Field:
    parts, step = [], max(CHUNK // (excerpt.members * excerpt.rows), 1)
    for first in range(0, theta.shape[1], step):
        projected, residual = excerpt.project(theta[:, first : first + step])
        parts.append((projected, np.fmin(np.vecdot(residual, residual), np.inf)))
    return Field(*(np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True)))


def refined(problem: Problem, excerpt: Excerpt, field: Field) -> Field:
    """The candidates after some steps of Newton's method on the excerpt, best first."""
    theta, cost = field.theta.copy(), field.cost.copy()
    members, places = np.nonzero(np.isfinite(cost))
    if len(members):
        taken = excerpt.take(members)
        found = estimate(Projected.of(problem, taken), _Refiner(), theta[members, places]).phi
        found, after = (array[:, 0] for array in scored(taken, found[:, None]))
        is_better = after < cost[members, places]
        better = members[is_better], places[is_better]
        theta[better], cost[better] = found[is_better], after[is_better]
    return Field(theta, cost).best(cost.shape[1])


def is_white(residuals: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """Whether neighbours along the last axis are no more alike than in noise."""
    pattern, cost = np.vecdot(residuals[..., 1:], residuals[..., :-1]), (residuals**2).sum(-1)
    return pattern < _WHITE / np.sqrt(residuals.shape[-1]) * cost + floor


def oddness(excerpt: Excerpt, theta: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """How far θ is from what people expect: positive numbers above all, and then small angles."""
    prices = np.where(periods > 0, 0.0, _ODD_SHAPE)
    prices[excerpt.linear] = _ODD_AMPLITUDE
    return (theta < 0) @ prices + np.abs(theta) @ np.where(periods > 0, 1 / periods, 0.0)


def sign_changes(excerpt: Excerpt, count: int) -> np.ndarray:
    """Rows of factors: all ones, and then −1 for each parameter that is not solved for."""
    searched = [k for k in range(count) if k not in excerpt.linear]
    return 1.0 - 2 * (np.array([-1, *searched])[:, None] == np.arange(count))


def tidied(excerpt: Excerpt, field: Field, periods: np.ndarray, floor: np.ndarray) -> Field:
    """Change signs, and turn angles by half a circle, where that fits as well and is less odd."""
    is_angle, unit = periods > 0, np.eye(len(periods))
    flips = sign_changes(excerpt, len(periods))
    turns = np.zeros((1, len(periods)))
    if is_angle.any():
        flips = np.vstack([flips, flips * (1 - 2 * is_angle)])
        turns = np.unique(np.vstack([turns, periods, unit * periods]) / 2, axis=0)
    for _ in periods:
        members, kept, count = field.theta.shape
        moved = field.theta[:, :, None, None] * flips[:, None] + turns
        moved -= np.where(is_angle, periods * np.round(moved / periods), 0.0)
        theta, cost = scored(excerpt, moved.reshape(members, -1, count))
        theta, cost = theta.reshape(members, kept, -1, count), cost.reshape(members, kept, -1)
        is_equal = cost <= (field.cost * (1 + EQUAL) + floor)[..., None]
        choice = np.where(is_equal, oddness(excerpt, theta, periods), np.inf).argmin(-1)
        theta = np.take_along_axis(theta, choice[..., None, None], 2)[:, :, 0]
        field = Field(theta, field.cost)
        if not choice.any():
            break
    return field
