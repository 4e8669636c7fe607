"""What the data contribute to the objective at one φ, however that is worked out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from xlsmodel.estimation.inner.solution import WarmStart

# Where to resume the search for the true values from, for each independent part of the data.
Warm = tuple[WarmStart, ...]


class Sums(NamedTuple):
    """The cost and half its derivatives, which add up over independent parts of the data.

    ``gradient``, ``metric`` (J'PJ) and ``curvature`` are in the basis that was asked for, and
    ``curvature`` is None where it equals the metric. ``second_order`` is the part of the
    curvature that comes from ∂²g/∂θ², in φ itself. ``leverage`` is for REML, and ``deficient``
    counts dependent rows and undetermined entries.
    """

    cost: np.ndarray
    gradient: np.ndarray
    metric: np.ndarray
    curvature: np.ndarray | None = None
    second_order: np.ndarray | None = None
    leverage: np.ndarray | None = None
    deficient: np.ndarray | None = None
    warm: Warm = ()


# The sums at one φ, in a basis; or in φ itself, for None.
Measure = Callable[[np.ndarray | None], Sums]


def added_up(parts: Sequence[Sums]) -> Sums:
    if len(parts) == 1:
        return parts[0]
    if any(part.curvature is not None for part in parts):
        parts = [p._replace(curvature=p.metric) if p.curvature is None else p for p in parts]
    *fields, warms = zip(*parts, strict=True)
    present = ([array for array in field if array is not None] for field in fields)
    totals = [sum(arrays[1:], arrays[0]) if arrays else None for arrays in present]
    return Sums._make([*totals, sum(warms, ())])


def gauss_newton(residuals: np.ndarray, jacobian: np.ndarray, basis: np.ndarray | None) -> Sums:
    """For whitened residuals (members, rows), and their Jacobian (members, rows, len(φ))."""
    jacobian = jacobian if basis is None else jacobian @ basis
    gradient = (residuals[:, None] @ jacobian)[:, 0]
    return Sums(np.vecdot(residuals, residuals), gradient, jacobian.mT @ jacobian)


class Evaluator(ABC):
    """A way to minimise over the true values of one problem, and add up the result."""

    @abstractmethod
    def at(self, phi: np.ndarray, warm: Warm) -> Measure: ...

    def slope(self, phi: np.ndarray, warm: Warm, tolerance: float) -> tuple[np.ndarray, Warm]:
        """For each member, the cost and then half its gradient, which may take less work.

        The true values need converge only to ``tolerance``.
        """
        sums = self.at(phi, warm)(None)
        return np.column_stack([sums.cost, sums.gradient]), sums.warm

    def is_forked(self, phi: np.ndarray) -> np.ndarray:
        """For each member, whether a sample has a second branch of a curve nearly as close."""
        return np.zeros(len(phi), bool)
