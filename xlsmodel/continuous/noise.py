"""The steps that white noise in the dynamics needs, which no path can show."""

from __future__ import annotations

import numpy as np

from xlsmodel.continuous.collocation import Course
from xlsmodel.continuous.linearised import fastest_rates

# A step that is this share of the shortest time constant has its variance right to 1e-5.
LONGEST = 0.5


def pieces_for_noise(course: Course, rates: np.ndarray | None = None) -> np.ndarray:
    """How many to cut each step into, for these rates or else the course's own."""
    rates = fastest_rates(course) if rates is None else rates
    return np.ceil(rates * np.abs(course.mesh.lengths) / LONGEST).clip(1, 2**40).astype(int)
