"""What a line search for the true values charges for unmet equations, and how it backs off."""

from __future__ import annotations

from typing import Any

import numpy as np

from xlsmodel.linalg.vectors import Vector


class Merit:
    """The augmented Lagrangian.

    ``fineness`` scales what counts as a short step. After ``patience`` cuts, a step that gives a
    finite merit is taken even if that is worse.
    """

    fineness, patience = 1.0, 12

    def prepare(self, multipliers: Vector, variances: Vector) -> None:
        self._multipliers, self._variances = multipliers, variances

    def charge(self, row: int, left: np.ndarray) -> np.ndarray:
        return 2 * left * (self._multipliers[row] + left / self._variances[row])

    def first_length(self, last: Any) -> Any:
        return 1


class CornerMerit(Merit):
    """An exact penalty whose prices never fall, since at a corner the multipliers jump.

    A rounded corner is tiny, and only ever shorter steps can land on it.
    """

    fineness, patience = 1e-3, 40

    def __init__(self) -> None:
        self._prices: Vector = {}

    def prepare(self, multipliers: Vector, variances: Vector) -> None:
        for row, own in multipliers.items():
            self._prices[row] = np.fmax(self._prices.get(row, 0.0), 3 * np.abs(own))

    def charge(self, row: int, left: np.ndarray) -> np.ndarray:
        return self._prices[row] * np.abs(left)

    def first_length(self, last: Any) -> Any:
        return np.minimum(6 * last, 1)
