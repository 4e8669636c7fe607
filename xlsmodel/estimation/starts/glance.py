"""One start from a few draws, for a curve with a single feature, and the test that it sufficed."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.starts.draws import Draws
from xlsmodel.estimation.starts.field import (
    EQUAL,
    PERFECT,
    inside,
    is_white,
    oddness,
    refined,
    scored,
    sign_changes,
    tidied,
)
from xlsmodel.estimation.starts.projection import Excerpt, excerpt_of
from xlsmodel.linalg import small

# Beyond so many parameters to search for, a few draws miss.
_MOST_SEARCHED = 3
# Draws for each pair of the parameters that must be searched for.
_DRAWS = 12
# A feature has been found if it leaves less than this share of what a typical draw leaves.
_CLEAR = 0.3
# With fewer rows, that test has no power.
_FEWEST_ROWS = 20


class Glance(NamedTuple):
    """``theta`` is each member's start, and ``typical`` the cost of its median draw."""

    theta: np.ndarray
    typical: np.ndarray
    excerpt: Excerpt
    periods: np.ndarray
    inputs: np.ndarray

    def leaves_noise(self, theta: np.ndarray) -> np.ndarray:
        """Whether θ explains so much, and leaves so little pattern, that none can do better."""
        trials = self.excerpt.project(theta[:, None] * sign_changes(self.excerpt, theta.shape[1]))[
            1
        ]
        costs = np.vecdot(trials, trials)
        is_clear, floor = costs < _CLEAR * self.typical[:, None], PERFECT * self.typical
        # The mirror image of a skewed feature fits nearly as well, and may be the true one.
        is_other = np.abs(costs - costs[:, :1]) > EQUAL * costs[:, :1] + floor[:, None]
        residuals = np.take_along_axis(trials[:, 0], self.inputs.argsort(-1), -1)
        return is_clear[:, 0] & ~(is_clear & is_other).any(1) & is_white(residuals, floor)

    def tidied(self, theta: np.ndarray) -> np.ndarray | None:
        """θ with its signs put right, if it has become odder than the start was."""
        before, after = (oddness(self.excerpt, each, self.periods) for each in (self.theta, theta))
        if not small.some(after > before):
            return None
        field, floor = scored(self.excerpt, theta[:, None]), PERFECT * self.typical[:, None]
        return tidied(self.excerpt, field, self.periods, floor).theta[:, 0]


def glance(objective: Objective, given: np.ndarray) -> Glance | None:
    """None for a model with waves or several features, whose minima are too many."""
    problem = objective.problem
    if objective.region.sphere or objective.evidence or problem.rows < _FEWEST_ROWS:
        return None
    excerpt = excerpt_of(problem, objective.region, problem.values | problem.first_guesses, given)
    searched = set(np.flatnonzero(np.isnan(given)).tolist()).difference(excerpt.linear)
    (rows,), (equation,) = excerpt.equations, problem.spec.equations
    inputs = rows.data[equation.slots[0] == equation.output][:, 0]
    if not 0 < len(searched) <= _MOST_SEARCHED or rows.variances or inputs.shape[1] == 1:
        return None
    drawn = Draws(excerpt, given, _DRAWS * len(searched) ** 2)
    if drawn.cycles or sum(not searched.isdisjoint(term) for term in drawn.terms) > 1:
        return None
    field = scored(excerpt, inside(drawn.theta, objective.region.bounds))
    typical = np.sort(field.cost, axis=1)[:, field.cost.shape[1] // 2]
    field = field.best(1)
    if not problem.kernel.linear_in_data:  # steps on the whole problem cost far more
        field = refined(problem, excerpt, field)
    theta = tidied(excerpt, field, drawn.periods, PERFECT * typical[:, None]).theta[:, 0]
    return Glance(
        theta, np.where(np.isfinite(typical), typical, 0.0), excerpt, drawn.periods, inputs
    )
