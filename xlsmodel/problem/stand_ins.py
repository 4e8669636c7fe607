"""A vague prior for each reading that is missing where a record starts.

Its mean is the nearest reading, and its variance is how much readings that far apart differ. So it
follows the units and the offset of the data, and is no wider than a trend or a random walk needs:
the wider it is, the higher the false peak of the likelihood where the entry has no effect.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.blocks import Block, Kind
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.gaps import neighbours
from xlsmodel.problem.problem import Problem

# With fewer pairs of readings at some distance than this, any two readings serve as a pair.
_FEWEST_PAIRS = 5


def with_stand_ins(problem: Problem, wanted: Vector) -> Problem:
    """The problem with a prior in place of each gap among the ``wanted`` entries."""
    values, gaps, free, pieces = {**problem.values}, {**problem.gaps}, {**problem.noise.gaps}, []
    for name, entries in wanted.items():
        if name not in free or not (missing := entries & free[name]).any():
            continue
        readings = np.where(gaps[name] | ~problem.layout.measured(name), np.nan, values[name])
        readings = np.broadcast_to(readings, missing.shape)
        means, sigmas = _priors(readings, missing, problem.layout.spans(name))
        filled = sigmas > 0
        values[name] = np.where(filled, means, values[name])
        gaps[name], free[name] = gaps[name] & ~filled, free[name] & ~filled
        pieces.append(Piece(name, Block(Kind.START, name), 0, 0, sigmas.shape[1], sigmas))
    if not pieces:
        return problem
    noise = problem.noise.with_gaps(free).with_start(pieces)
    return replace(problem, values=values, gaps=gaps, noise=noise)


@np.errstate(invalid="ignore", divide="ignore")
def _priors(
    readings: np.ndarray, missing: np.ndarray, spans: tuple[slice, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Means and sigmas. A sigma is zero where none is wanted, or the readings give no scale."""
    places, record = np.arange(readings.shape[1]), np.full(readings.shape[1], -1)
    for number, span in enumerate(spans):
        record[span] = number
    sides = np.array(neighbours(np.isnan(readings))).clip(0, len(places) - 1)
    found = np.take_along_axis(readings[None], sides, 2)
    distances = np.where(np.isnan(found) | (record[sides] != record), np.inf, abs(sides - places))
    distance = distances.min(0)
    # A record with no reading of this output takes after the others.
    centre = _mean(readings)
    means = np.where(np.isinf(distance), centre, np.where(distances[0] == distance, *found))
    variances = missing * 2 * _mean(np.square(readings - centre))
    for lag in np.unique(distance[missing & np.isfinite(distance)]).astype(int):
        changes = readings[:, lag:] - readings[:, :-lag]
        squares = np.where(record[lag:] == record[:-lag], np.square(changes), np.nan)
        is_enough = (squares > 0).sum(-1, keepdims=True) >= _FEWEST_PAIRS
        variances = np.where(missing & (distance == lag) & is_enough, _mean(squares), variances)
    return means, np.sqrt(np.nan_to_num(variances))


def _mean(values: np.ndarray) -> np.ndarray:
    """Of each member's numbers; NaN, and no warning, if it has none."""
    return np.nansum(values, -1, keepdims=True) / (~np.isnan(values)).sum(-1, keepdims=True)
