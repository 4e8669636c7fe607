"""One attempt of a survey: draw many candidates, improve the best, and draw each term again."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from itertools import pairwise, permutations
from typing import NamedTuple

import numpy as np

from xlsmodel.estimation.starts.draws import Draws
from xlsmodel.estimation.starts.field import PERFECT, Field, inside, is_white, refined, scored
from xlsmodel.estimation.starts.projection import Excerpt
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
# The ways to exchange values between terms grow as a factorial.
_MOST_EXCHANGES = 200
# From so many terms, one draw suits too few of them to be worth improving.
_MANY_TERMS = 4
# They are then placed in turn, by so many draws. An amplitude of the other sign costs this factor.
_DRAWS_A_TURN, _CONTRARY = 150, 2.0
# A minimum is confirmed if so many candidates reach its cost, to within this factor.
_WITNESSES, _ALIKE = 3, 1.02


class Explored(NamedTuple):
    """``typical`` is the cost of the median draw, and ``floor`` that of a perfect fit."""

    field: Field
    drawn: Draws
    typical: np.ndarray
    floor: np.ndarray
    is_confirmed: np.ndarray


def draw_count(excerpt: Excerpt, given: np.ndarray, searched: int, attempt: int) -> int:
    count = min(_DRAWS * searched**2, _MOST_DRAWS) or 1
    cycles = Draws(excerpt.take(np.arange(1)), given, 1, attempt).cycles
    return min(count + int(_DRAWS_A_CYCLE * cycles * searched), _MOST_CANDIDATES)


def explore(
    problem: Problem,
    excerpt: Excerpt,
    given: np.ndarray,
    searched: int,
    attempt: int,
    best: np.ndarray | None = None,
) -> Explored:
    """``searched`` counts the parameters that are neither given nor solved for.

    ``best`` is a θ to build on, (members, 1, parameters).
    """
    count = draw_count(excerpt, given, searched, attempt)
    # The best few draws of a single parameter may all lie in one broad basin.
    kept = min(_KEPT * max(searched, 2), _MOST_KEPT) if searched else 1
    drawn = Draws(excerpt, given, count, attempt)
    curved = [term for term in drawn.terms if not set(term) <= set(excerpt.linear)]
    terms = [np.isin(np.arange(len(given)), [*set(term) - set(excerpt.linear)]) for term in curved]
    is_long_sum = len(terms) >= _MANY_TERMS and not drawn.cycles
    if is_long_sum:
        drawn = Draws(excerpt, given, count, attempt + 1)
    pool = inside(drawn.theta, excerpt.region.bounds)
    field = scored(excerpt, pool)
    costs = np.sort(field.cost, axis=1)
    floor, field = PERFECT * costs[:, count // 10, None], field.best(kept)
    if is_long_sum:
        signs = (0,) if attempt % 2 else (1, -1)
        built = (_built_up(excerpt, pool, curved, sign) for sign in signs)
        field = reduce(Field.beside, built, field).best(_KEPT)
    if best is not None:
        field = field.beside(scored(excerpt, best))
    field = refined(problem, excerpt, field)
    independent, kept = field.cost, field.cost.shape[1]
    if len(terms) > 1:
        size = min(max(count // len(terms), int(_DRAWS_A_CYCLE * drawn.cycles)), count)
        field = _redrawn(problem, excerpt, field, pool, terms, size, floor, attempt)
    witnesses = (independent <= _ALIKE * field.cost[:, :1] + floor).sum(1)
    return Explored(field, drawn, costs[:, count // 2], floor, witnesses >= min(_WITNESSES, kept))


def _built_up(excerpt: Excerpt, pool: np.ndarray, terms: list[list[int]], sign: int) -> Field:
    """Add the terms one by one, each with its best draw, and then give each a second turn.

    Peaks could also be fitted as the dips between them, so amplitudes lean to one ``sign``.
    """
    amplitudes = [[k for k in term if k in excerpt.linear] for term in terms]
    theta = pool[:, :1].copy()
    theta[..., [k for each in amplitudes for k in each]] = 0.0
    for turn, term in enumerate(terms * 2):
        waiting = {k for each in amplitudes[turn + 1 :] for k in each}
        so_far = replace(excerpt, linear=[k for k in excerpt.linear if k not in waiting])
        share = pool.take(turn * _DRAWS_A_TURN + np.arange(_DRAWS_A_TURN), 1, mode="wrap")
        trials = np.where(np.isin(np.arange(pool.shape[-1]), term), share, theta)
        if turn >= len(terms):
            trials[:, :1] = theta
        field = scored(so_far, trials)
        contrary = (sign * field.theta[..., [k for each in amplitudes for k in each]] < 0).sum(-1)
        theta = Field(field.theta, field.cost * _CONTRARY**contrary).best(1).theta
    return scored(excerpt, theta)


def _redrawn(
    problem: Problem,
    excerpt: Excerpt,
    field: Field,
    pool: np.ndarray,
    terms: list[np.ndarray],
    size: int,
    floor: np.ndarray,
    attempt: int,
) -> Field:
    """One draw seldom suits every term of a sum, so each is drawn again beside the others."""
    idle, kept, exchanges = 0, field.cost.shape[1], _exchanges(terms)
    for number in range(_MOST_ROUNDS):
        before = field.cost[:, :1]
        share = pool.take(number * size + np.arange(size), 1, mode="wrap")
        # Two terms may have come to share one feature, and then must move together.
        sets = [a | b for a, b in pairwise(terms + terms[:1])] if idle else terms
        mixed = [scored(excerpt, np.where(mask, share, field.theta[:, :1])) for mask in sets]
        if len(exchanges):
            mixed.append(scored(excerpt, field.theta[:, 0, exchanges]))
        rivals = reduce(Field.beside, (each.best(_KEPT) for each in mixed))
        field = field.beside(refined(problem, excerpt, rivals)).best(kept)
        if not (field.cost[:, :1] < _PROGRESS * before - floor).any():
            idle += 1
            if (
                idle == _MOST_IDLE
                or attempt
                or not has_pattern(problem, excerpt, field, floor).any()
            ):
                break
    return field


def _exchanges(terms: list[np.ndarray]) -> np.ndarray:
    """Orders of θ in which a term swaps values with a larger one that may hold its feature."""
    orders = list[np.ndarray]()
    for few, many in permutations(map(np.flatnonzero, terms), 2):
        for places in permutations(many, len(few)) if len(few) < len(many) else ():
            if len(orders) == _MOST_EXCHANGES:
                break
            orders.append(order := np.arange(len(terms[0])))
            order[few], order[[*places]] = places, few
    return np.array(orders)


def has_pattern(problem: Problem, excerpt: Excerpt, field: Field, floor: np.ndarray) -> np.ndarray:
    """Whether the residuals of the best candidate follow their neighbours along an input."""
    residuals = excerpt.project(field.theta[:, :1])[1]
    for (_, span), along in zip(excerpt.spans, excerpt.abscissae(problem), strict=True):
        if along is not None:
            order = along.argsort(-1, kind="stable")
            residuals[..., span] = np.take_along_axis(residuals[..., span], order, -1)
    return ~is_white(residuals, floor)[:, 0]
