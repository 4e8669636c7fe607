"""Other values of θ that fit as well as an answer does."""

from __future__ import annotations

from itertools import combinations

import numpy as np
import sympy

from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.starts.draws import Draws
from xlsmodel.estimation.starts.entries import entries_of
from xlsmodel.estimation.starts.exploration import explore
from xlsmodel.estimation.starts.field import Field, refined, scored
from xlsmodel.estimation.starts.projection import excerpt_of
from xlsmodel.estimation.starts.survey import TIED
from xlsmodel.symbolic.calculus import substituted
from xlsmodel.symbolic.expressions import Relation

# So many exchanges are refined, and a survey is affordable for so many parameters.
_MOST_EXCHANGES, _MOST_SURVEYED = 8, 6
# A rival is nearer to meeting the constraints if it leaves under this share of their excess.
_NEARER = 0.9


def rivals(objective: Objective, phi: np.ndarray) -> np.ndarray:
    """Those that tie with one member's φ on an excerpt: (rivals, parameters).

    They come from exchanging two values, and from a survey. A wave has too many to be of interest.
    """
    problem, count = objective.problem, objective.plan.count
    theta, unknown = phi[0, :count], np.full(count, np.nan)
    excerpt = excerpt_of(problem, objective.region.resized(count, 0), entries_of(problem), unknown)
    searched = [k for k in range(count) if k not in excerpt.linear]
    if objective.region.sphere or Draws(excerpt, unknown, 1).cycles:
        return np.empty((0, count))
    pairs = np.array([(0, 0), *combinations(searched, 2)])  # the first changes nothing
    starts = np.tile(theta, (len(pairs), 1))
    np.put_along_axis(starts, pairs, theta[pairs[:, ::-1]], 1)
    exchanged = scored(excerpt, starts[None])
    own = refined(problem, excerpt, Field(*(part[:, :1] for part in exchanged))).cost
    field, floor = refined(problem, excerpt, exchanged.best(_MOST_EXCHANGES)), np.zeros(1)
    if len(searched) <= _MOST_SURVEYED:
        found = explore(problem, excerpt, unknown, len(searched), 0)
        field, floor = field.beside(found.field), found.floor
    return field.theta[np.abs(field.cost - own) <= (TIED - 1) * own + floor]


def most_feasible(objective: Objective, phi: np.ndarray) -> np.ndarray:
    """One member's φ, or the rival that best meets the inequalities which the search ignored.

    A solver that had to bring two terms into order would merge them on the way.
    """
    count, phi = objective.plan.count, phi.copy()
    if objective.problem.kernel.linear_in_parameters:
        return phi
    for _ in range(count):
        if not (excess := _excess(objective, phi[0, :count])):
            break
        others = rivals(objective.smoothed, phi)
        excesses = [_excess(objective, theta) for theta in others]
        if min(excesses, default=np.inf) > _NEARER * excess:
            break
        phi[0, :count] = others[np.argmin(excesses)]
    return phi


def _excess(objective: Objective, theta: np.ndarray) -> float:
    """By how much θ breaks the inequalities that are written in real parameters alone."""
    problem = objective.problem
    named = {**problem.fixed, **dict(zip(problem.kernel.free, theta, strict=True))}
    values: dict[sympy.Expr, sympy.Expr] = {
        sympy.Symbol(name): sympy.Float(value) for name, value in named.items()
    }
    excesses = (
        substituted(relation.left - relation.right, values)
        for relation in objective.constraints.relations
        if isinstance(relation, Relation) and relation.operator == "<="
    )
    return sum(max(float(each), 0.0) for each in excesses if each.is_Float)
