"""Numerical derivatives, up to the third, of a function that acts entry by entry.

Each entry finds its own step in each argument. A polynomial is laid through nine points, and the
step is the one at which its two highest terms, with rounding, are the least share of the function's
change. That share has no unit, and allows for a function that has few digits or many knots.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

HIGHEST_ORDER = 3

# Uneven, so that no wave can hide between them; and short in binary, so that points are exact.
_GRAIN = 256
_HALF = np.array([256, 557, 807, 1021]) / _GRAIN
_CENTRAL = np.r_[-_HALF, _HALF]
_ONE_SIDED = np.r_[_HALF, _HALF[-1] + _HALF] / 2
# The first step as a share of the argument's size, and the ratio of one step to the next.
_FIRST, _RATIO = 1 / 800, 5.3
_MOST_SHORTER, _MOST_LONGER = 24, 24
# Doubts that need no bettering, that show the function's scale, and that a corner in reach gives.
_SETTLED, _RESOLVED, _CORNER = 1e-11, 1e-6, 1e-3
# Entries whose trial points fit in the processor's cache.
_CHUNK = 2048
_EPSILON = np.finfo(float).eps


class _Line(NamedTuple):
    """For each entry: its step, the side it leans to at an edge, and its derivatives by order."""

    step: np.ndarray
    side: np.ndarray
    doubt: np.ndarray
    derivatives: np.ndarray


class Differences:
    """The derivatives at some points, whose last axis runs over samples, and ``value`` there.

    ``function`` takes and gives flat arrays, with NaN outside its domain.
    """

    def __init__(
        self, function: Callable[..., np.ndarray], points: Sequence[np.ndarray], value: np.ndarray
    ) -> None:
        self._function, self._shape = function, value.shape
        self._points, self._value = [point.flatten() for point in points], value.flatten()
        self._lines: dict[int, _Line] = {}

    def is_at(self, points: Sequence[np.ndarray], value: np.ndarray) -> bool:
        pairs = zip((*self._points, self._value), (*points, value), strict=True)
        return value.shape == self._shape and all(
            old.tobytes() == new.tobytes() for old, new in pairs
        )

    def derivative(self, places: Sequence[int]) -> np.ndarray:
        """In the arguments at these places, one after the other."""
        for place in {*places} - self._lines.keys():
            self._lines[place] = self._line(place)
        if len({*places}) > 1:
            return self._mixed(places).reshape(self._shape)
        return self._lines[places[0]].derivatives[len(places) - 1].reshape(self._shape).copy()

    def _line(self, place: int) -> _Line:
        count, length = len(self._value), max(self._shape[-1:], default=1) or 1
        rows = self._points[place].reshape(-1, length)
        extent = np.fmax.reduce(abs(rows - np.fmin.reduce(rows, -1, keepdims=True)), -1)
        size = np.fmax(abs(rows), np.where(np.isfinite(extent), extent, 0.0)[:, None]).ravel()
        first = _FIRST * np.where(size > 0, size, 1.0)
        blank = np.full((HIGHEST_ORDER, count), np.nan, self._value.dtype)
        line = _Line(first.copy(), np.zeros(count), np.full(count, np.inf), blank)
        has_value = np.isfinite(self._value)
        for side in (0, 1, -1):
            waiting = np.flatnonzero(has_value & np.isnan(blank[0]))
            for start in range(0, len(waiting), _CHUNK):
                self._shorten(place, line, first, waiting[start : start + _CHUNK], side)
        # If any sample shows the function's scale, the others are merely where it is flat.
        is_shorter = line.step < first / math.sqrt(_RATIO)
        is_found = (line.doubt < _SETTLED) | (is_shorter & (line.doubt < _RESOLVED))
        is_open = ~is_found.reshape(rows.shape).any(-1).repeat(length) & has_value
        self._lengthen(place, line, first, np.flatnonzero(is_open))
        return line

    def _shorten(
        self, place: int, line: _Line, first: np.ndarray, at: np.ndarray, side: int
    ) -> None:
        """Until rounding alone would cost more than the best step so far does."""
        for level in range(_MOST_SHORTER):
            if not len(at):
                return
            step, doubt, rounding, found = self._tried(place, at, first[at] / _RATIO**level, side)
            is_first = np.isnan(line.derivatives[0, at]) & np.isfinite(found[0])
            is_flat = np.isinf(doubt) & (line.doubt[at] > _CORNER)
            is_better = is_first | is_flat | (doubt < line.doubt[at] / 2)
            _keep(line, at, is_better, step, side, doubt, found)
            is_done = (line.doubt[at] < _SETTLED) | (_RATIO * rounding >= line.doubt[at] / 2)
            at = at[~is_done & (step > _quantum(self._points[place][at]))]

    def _lengthen(self, place: int, line: _Line, first: np.ndarray, at: np.ndarray) -> None:
        """For an argument that is far smaller than the scale on which the function changes."""
        for level in range(1, _MOST_LONGER):
            if not len(at):
                return
            step, doubt, _, found = self._tried(place, at, first[at] * _RATIO**level, 0)
            is_better = (doubt < line.doubt[at]) & (doubt < _RESOLVED)
            _keep(line, at, is_better, step, 0, doubt, found)
            # Rounding within the function is erratic, so only a clear rise shows a step too long.
            is_open = (doubt < _RATIO * line.doubt[at]) & (line.doubt[at] > _SETTLED)
            is_open |= line.doubt[at] > _RESOLVED
            at = at[is_open & np.isfinite(found[0])]

    def _tried(
        self, place: int, at: np.ndarray, step: np.ndarray, side: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The step as taken, its doubt, the part of that which is rounding, and the derivatives."""
        points, value = [point[at] for point in self._points], self._value[at]
        quantum = _quantum(points[place])
        step = np.maximum(np.rint(step / quantum), 1) * quantum
        changes = self._along(points, {place: step}, _offsets(side)) - value
        change = abs(changes).max(0)
        rounding = _EPSILON * (abs(value) + change)
        weights, gains = _telling_weights(side)
        terms = weights @ changes
        sizes = abs(terms) / gains
        roughness, found = sizes[-2:].max(0), terms[:HIGHEST_ORDER]
        # A higher term that rounding could have made would be huge once divided by a short step.
        found[1:] *= sizes[1:HIGHEST_ORDER] > rounding
        for order in range(HIGHEST_ORDER):
            found[order:] /= step
        shares = np.where(change == 0, np.inf, [roughness + rounding, rounding] / change)
        return step, shares[0], shares[1], found

    def _along(
        self, points: Sequence[np.ndarray], moves: dict[int, np.ndarray], offsets: np.ndarray
    ) -> np.ndarray:
        """The function at each of these multiples of a move, in one call."""
        moved = (p + offsets[:, None] * moves.get(k, 0.0) for k, p in enumerate(points))
        return self._function(*map(np.ravel, moved)).reshape(len(offsets), -1)

    def _mixed(self, places: Sequence[int]) -> np.ndarray:
        """By polarisation, from the derivatives along diagonals. At an edge, just inside it."""
        order, lines = len(places), {place: self._lines[place] for place in places}
        points = list(self._points)
        for place, line in lines.items():
            points[place] = points[place] + line.side * line.step * _HALF[-1]
        weights = _weights(0)[order - 1]
        weights, offsets = np.r_[weights, -weights.sum()], np.r_[_CENTRAL, 0.0]
        total, rounding = np.zeros_like(self._value), np.zeros(len(self._value))
        for signs in product([1], *[[1, -1]] * (order - 1)):
            shares = np.bincount(places, signs) / 2
            moves = {place: shares[place] * line.step for place, line in lines.items()}
            values = self._along(points, moves, offsets)
            total += math.prod(signs) * (weights @ values)
            rounding += _EPSILON * (abs(weights) @ abs(values))
        total *= abs(total) > rounding
        for place in places:
            total /= lines[place].step
        return total * (2 / math.factorial(order))


def _keep(
    line: _Line,
    at: np.ndarray,
    is_kept: np.ndarray,
    step: np.ndarray,
    side: int,
    doubt: np.ndarray,
    derivatives: np.ndarray,
) -> None:
    at = at[is_kept]
    line.step[at], line.side[at], line.doubt[at] = step[is_kept], side, doubt[is_kept]
    for kept, found in zip(line.derivatives, derivatives, strict=True):
        kept[at] = found[is_kept]


def _quantum(point: np.ndarray) -> np.ndarray:
    """Multiples of this can be added without rounding. At zero any step can."""
    return 2 * _GRAIN * np.spacing(np.maximum(abs(point), 1e-150))


def _offsets(side: int) -> np.ndarray:
    return side * _ONE_SIDED if side else _CENTRAL


@cache
def _telling_weights(side: int) -> tuple[np.ndarray, np.ndarray]:
    """Those of the orders that are wanted and of the two highest, and how each magnifies noise."""
    weights = np.r_[_weights(side)[:HIGHEST_ORDER], _weights(side)[-2:]]
    return weights, abs(weights).sum(1)[:, None]


@cache
def _weights(side: int) -> np.ndarray:
    """From the changes at the offsets to the derivatives of order 1, 2... for a step of one."""
    offsets, rows = _offsets(side), []
    for k, offset in enumerate(offsets):
        roots = np.r_[0.0, np.delete(offsets, k)]
        rows.append(np.poly(roots)[-2::-1] / np.prod(offset - roots))
    return (np.array(rows) * np.cumprod(np.arange(1, len(offsets) + 1))).T
