"""A start from what a fit has left in all its rows: a narrow feature, or a fast or faint wave.

An excerpt of a few hundred rows shows none of these, so the search is repeated on one that does.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.solvers.loop import Run
from xlsmodel.estimation.starts.draws import Draws
from xlsmodel.estimation.starts.entries import entries_of
from xlsmodel.estimation.starts.exploration import explore
from xlsmodel.estimation.starts.field import Field, refined, scored, tidied
from xlsmodel.estimation.starts.logarithms import amplitudes
from xlsmodel.estimation.starts.projection import Excerpt, excerpt_of, excerpt_size
from xlsmodel.estimation.starts.race import ROUNDINGS, is_sound
from xlsmodel.linalg import small
from xlsmodel.problem.problem import Problem, uneven

# The χ² by which a pattern must pass the strongest that noise usually has.
_UNUSUAL = 10.0
# A window or a single wave catches at least this share of the feature that it stands for.
_CAUGHT = 0.3
# An excerpt keeps enough rows for a wave to have this χ², but no more than so many.
_PLAIN, _MOST_ROWS = 100.0, 20_000
# The rows of a feature reach so many windows to either side of the one that found it.
_FLANKS = 2
# A spectrum has up to so many steps for each row, which bounds it where the rows come in clusters.
_MOST_STEPS = 4


class _Pattern(NamedTuple):
    """``share`` is its part of the squared residuals. ``place`` is a mask of rows, or cycles."""

    share: float
    place: np.ndarray


def has_spare_term(objective: Objective, run: Run) -> np.ndarray:
    """Whether a term is weak, in a problem with many more rows than an excerpt has."""
    problem = objective.problem
    if problem.rows <= 2 * len(problem.equations) * excerpt_size(objective.plan.count):
        return small.zeros(len(run.phi), bool)
    return has_weak_term(objective, run)


def has_weak_term(objective: Objective, run: Run) -> np.ndarray:
    """Whether some term explains less than the residuals hold, and so might do better elsewhere."""
    local = run.local
    is_inexact = ~(local.cost <= ROUNDINGS * local.rounding_floor)
    return is_inexact & (_CAUGHT * _stakes(objective, run) < 1)


def _stakes(objective: Objective, run: Run) -> np.ndarray:
    """The share by which the cost would rise without the weakest term, if it has an amplitude."""
    if not (places := amplitudes(objective.problem.kernel)):
        return np.zeros(len(run.phi))
    rises = np.square(run.phi[:, places] / small.norm(run.local.basis[:, places])).min(-1)
    is_known = is_sound(run) & ~run.local.is_blind(objective.plan.count)
    return np.where(is_known, np.nan_to_num(rises / run.local.cost), 0.0)


def from_leftovers(objective: Objective, run: Run, given: np.ndarray) -> np.ndarray:
    """A better θ for one member, or NaN. ``given`` is the user's, with NaN where there is none."""
    problem, region = objective.problem, objective.region.resized(len(given), 0)
    entries, sizes = entries_of(problem), [problem.layout.rows[n][0] for n in problem.equations]
    whole = excerpt_of(problem, region, entries, given, [*map(np.arange, sizes)])
    searched = np.isnan(np.delete(given, whole.linear)).sum()
    first = best = scored(whole, run.phi[None, :, : len(given)])
    stake, cycles = _CAUGHT * _stakes(objective, run).item(), np.zeros(0)
    drawn = Draws(whole, given, 1)
    for _ in range(min(searched, len(drawn.terms) + 1)):
        chosen, waves = _telling_rows(problem, whole, best.theta, stake, bool(drawn.cycles))
        if not chosen:
            break
        cycles = np.r_[cycles, waves]
        excerpt = excerpt_of(problem, region, entries, given, chosen)
        # A row that repeats draws more candidates to itself, but still counts once.
        equations = [
            replace(rows, weights=rows.weights / np.sqrt(np.bincount(picked)[picked]))
            for rows, picked in zip(excerpt.equations, chosen, strict=True)
        ]
        excerpt = replace(excerpt, equations=equations, cycles=cycles)
        found = explore(problem, excerpt, given, searched, 1, best.theta)
        field = tidied(excerpt, found.field, drawn.periods, found.floor)
        field = refined(problem, whole, scored(whole, field.theta).best(1))
        if not field.cost < best.cost * (1 - _UNUSUAL / whole.rows):
            break
        best = Field(tidied(whole, field, drawn.periods, found.floor).theta, field.cost)
    return best.theta[0] * (np.nan if best is first else 1.0)


def _telling_rows(
    problem: Problem, whole: Excerpt, theta: np.ndarray, stake: float, has_waves: bool
) -> tuple[list[np.ndarray], np.ndarray]:
    """Rows of each equation, and the cycles of any waves. Without a pattern there are no rows.

    A third lie all along, a third where the parameters now act, and a third on the pattern.
    """
    residuals = whole.project(theta)[1][0, 0]
    chosen, cycles, is_found = list[np.ndarray](), np.zeros(0), False
    for (rows, span), along in zip(whole.spans, whole.abscissae(problem), strict=True):
        own, count = residuals[span], 3 * excerpt_size(theta.shape[-1])
        along = np.arange(len(own)) if along is None else along[0, 0]
        least = max(stake, (2 * np.log(len(own)) + _UNUSUAL) / len(own))
        weights = np.full(len(own), 1 / len(own))
        if (bump := _bump(own, along)).share > least:
            weights, is_found = weights + bump.place / bump.place.sum(), True
        if has_waves and (wave := _wave(own, along)).share > least:
            count = max(count, min(int(_PLAIN / wave.share), _MOST_ROWS))
            cycles, is_found = np.r_[cycles, wave.place], True
        slopes = np.square(whole.slopes(theta)[:, 0, 0, span])
        weights += np.nan_to_num(slopes / slopes.sum(-1, keepdims=True)).mean(0)
        marks = uneven(rows.size, count) / rows.size * weights.sum()
        picked = weights.cumsum().searchsorted(marks).clip(max=rows.size - 1)
        chosen.append(np.sort(np.r_[picked, along.argmin(), along.argmax()]))
    return chosen * is_found, cycles


def _bump(residuals: np.ndarray, along: np.ndarray) -> _Pattern:
    """The window of neighbours whose mean explains the most, among widths that double."""
    order = along.argsort(kind="stable")
    sums, found = np.r_[0.0, residuals[order].cumsum()], (0.0, 0, 1)
    for width in (1 << power for power in range(len(order).bit_length() - 1)):
        stride = max(width // 4, 1)
        gains = np.square(sums[width::stride] - sums[:-width:stride]) / width
        found = max(found, (gains.max(), int(gains.argmax()) * stride, width))
    (gain, first, width), place = found, np.zeros(len(order))
    place[order[max(first - _FLANKS * width, 0) : first + (1 + _FLANKS) * width]] = 1.0
    return _Pattern(gain / (residuals @ residuals), place)


def _wave(residuals: np.ndarray, along: np.ndarray) -> _Pattern:
    """The highest peak of the periodogram, below the Nyquist frequency of the usual gap."""
    gaps, span = np.diff(np.unique(along)), np.ptp(along)
    if not (len(gaps) and np.isfinite(span)):
        return _Pattern(0.0, gaps[:0])
    steps = min(round(span / np.median(gaps)), _MOST_STEPS * len(along))
    # Rows go to the nearest half step, and padding places a peak within a quarter of a cycle.
    binned = np.bincount(np.rint((along - along.min()) / span * 2 * steps).astype(int), residuals)
    size = 2 ** int(np.ceil(np.log2(4 * steps)))
    powers = np.abs(np.fft.rfft(binned, size)[: size // 4 + 1]) ** 2
    share = 2 * powers.max() / len(along) / (residuals @ residuals)
    return _Pattern(share, np.array([powers.argmax() * 2 * steps / size]))
