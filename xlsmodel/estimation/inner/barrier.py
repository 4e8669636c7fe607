"""True values that may approach zero but not pass it, as under a square root."""

from __future__ import annotations

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.blocks import Key
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.problem import Problem

# A weight beside which nothing else moves an entry, however steep the equations are there.
RIGID = 1e60
# In standard deviations: an edge is out of reach beyond the first, and met within the second.
_FAR, _MET = 20.0, 1e-14
# The share of the room that one step may take.
_MOST_TAKEN = 0.95


class DomainBarrier:
    """The slope of a root is infinite on its edge, so steps close in on it and never land."""

    def __init__(self, problem: Problem, root: Stencil) -> None:
        self._sides: dict[Key, Numbers] = {}
        self._distances: Vector = {}
        for name, side in problem.sides.items():
            pieces = root.rows_in([name]).columns_in(problem.noise.blocks).pieces
            # The mean of a count may be ever so small, and its logarithm still has to meet its row.
            if len(pieces) == 1 and pieces[0].is_diagonal and name not in problem.noise.counted:
                block, sigma = pieces[0].column, pieces[0].values
                distances = np.where(sigma > 0, side * problem.values[name] / sigma, np.inf)
                if (distances < _FAR).any():
                    self._sides[block], self._distances[block] = side, distances

    def limits(self, u: Vector, steps: Vector) -> Vector:
        """For the entries whose steps go too far, the steps to take; NaN for the others."""
        found = {}
        for block, side in self._sides.items():
            room = self._distances[block] + side * u.get(block, 0.0)
            is_met = room < _MET * (1 + np.abs(self._distances[block]))
            most = np.where(is_met, 0.0, _MOST_TAKEN * room)
            if (is_over := -side * steps[block] > most).any():
                found[block] = np.where(is_over, -side * most, np.nan)
        return found
