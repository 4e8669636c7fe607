"""What a sensor says of the hidden unknowns behind it: their paths, and their scales."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.continuous.collocation import Course

_MOST_PASSES = 40
# A sensor is inverted once it misses its readings by less than this share of their range.
_CLOSE = 1e-3
# However keen a sensor is, a hidden state keeps a scale of so many times its own size.
_OWN_SIZES = 3


def behind_sensors(course: Course, is_hidden: np.ndarray) -> np.ndarray:
    """By Newton's method at each stage. It is zero for unknowns that no sensor gives.

    Under a logarithm a state may span many decades, which no constant start would reach.
    """
    found, size = np.zeros_like(course.path), course.field.size
    for sensor in np.flatnonzero(~is_hidden & (np.arange(size) >= course.field.states)).tolist():
        seen = np.flatnonzero(is_hidden & course.jet[..., sensor, :size].any((0, 1)))
        if len(seen) == 1 and (inverse := _inverted(course, sensor, seen[0])) is not None:
            found[..., seen[0]] = inverse
    return found


def _inverted(course: Course, sensor: int, hidden: int) -> np.ndarray | None:
    """None if some reading is beyond its reach."""
    best, row = course.path[..., hidden], course.jet[..., sensor, :]
    shares, allowed = np.ones_like(best), _CLOSE * np.ptp(course.path[..., sensor])
    for _ in range(_MOST_PASSES):
        if (np.abs(row[..., -1]) <= allowed * np.abs(row[..., sensor])).all():
            return best
        path = course.path.copy()
        path[..., hidden] = best - shares * row[..., -1] / row[..., hidden]
        tried = replace(course, path=path).jet[..., sensor, :]
        is_nearer = np.abs(tried[..., -1]) < np.abs(row[..., -1])
        best = np.where(is_nearer, path[..., hidden], best)
        row = np.where(is_nearer[..., None], tried, row)
        shares = np.where(is_nearer, np.minimum(2 * shares, 1), shares / 2)
    return None


def as_resolved(course: Course, scales: np.ndarray, is_read: np.ndarray) -> np.ndarray:
    """The scales in each step: less for a hidden state that is small where a sensor is keen."""
    states, size = course.field.states, course.field.size
    if is_read.all() or not is_read[states:].any():
        return scales
    slopes = course.jet[:, -1, states:, :size][:, is_read[states:]][..., ~is_read]
    keenness = np.nan_to_num(np.abs(slopes) @ scales[~is_read], posinf=0)
    least = np.min(keenness, 0, initial=np.inf, where=keenness > 0)
    shares = 1 / (keenness / least).max(-1, initial=1.0, keepdims=True)
    own = np.minimum(_OWN_SIZES * np.abs(course.path).max(1), scales)
    return np.where(is_read, scales, np.maximum(shares * scales, own))
