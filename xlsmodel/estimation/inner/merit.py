"""What a line search for the true values charges for unmet equations, and how it backs off."""

from __future__ import annotations

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.blocks import Key
from xlsmodel.linalg.vectors import Vector

# The price of an equation, in multipliers. The cost is twice the usual, so above two it is exact.
_PRICE = 3
# Near a corner, a step starts at no more than this multiple of the length that last succeeded.
_REGROWTH = 6


class Merit:
    """The augmented Lagrangian.

    ``fineness`` scales what counts as a short step. After ``patience`` cuts, a step that gives a
    finite merit is taken even if that is worse.
    """

    fineness, patience = 1.0, 12

    def prepare(self, multipliers: Vector, variances: Vector) -> None:
        self._multipliers, self._variances = multipliers, variances

    def charge(self, row: Key, left: np.ndarray) -> np.ndarray:
        return 2 * left * (self._multipliers[row] + left / self._variances[row])

    def first_length(self, last: Numbers) -> Numbers:
        return 1


class CornerMerit(Merit):
    """An exact penalty whose prices never fall, since at a corner the multipliers jump.

    A rounded corner is tiny, and only ever shorter steps can land on it.
    """

    fineness, patience = 1e-3, 40

    def __init__(self) -> None:
        self._prices: Vector = {}

    def prepare(self, multipliers: Vector, variances: Vector) -> None:
        for row, multiplier in multipliers.items():
            self._prices[row] = np.fmax(self._prices.get(row, 0.0), _PRICE * np.abs(multiplier))

    def charge(self, row: Key, left: np.ndarray) -> np.ndarray:
        return self._prices[row] * np.abs(left)

    def first_length(self, last: Numbers) -> Numbers:
        return np.minimum(_REGROWTH * last, 1)
