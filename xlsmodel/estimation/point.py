"""The best true values of a linear model, which one solve gives."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np

from xlsmodel.estimation.frame import Frame
from xlsmodel.estimation.system import Response, System
from xlsmodel.linalg.vectors import Vector, combine, inner


class Point:
    """The minimum over the true values, for a linear model and a quadratic cost: one solve.

    ``offset`` is added to the equations. ``is_forked`` marks the members in which a sample has a
    second branch of a curve nearly as close, and ``unsolved`` the gaps that no value can fill.
    """

    is_forked: Any = False
    warm: Vector = {}  # noqa: RUF012
    unsolved: Vector = {}  # noqa: RUF012

    def __init__(self, frame: Frame, offset: Vector | None = None) -> None:
        self.frame, self.problem = frame, frame.problem
        self._offset = offset or {}

    @cached_property
    @np.errstate(all="ignore")
    def _solved(self) -> tuple[System, Response]:
        """On first use, since most terms need only the frame."""
        system = System(self.problem, self.frame.whitened)
        return system, system.solve_accurately(combine(self.frame.residual, self._offset))

    @cached_property
    def system(self) -> System:
        return self._solved[0]

    @cached_property
    def multipliers(self) -> Vector:
        return self._solved[1].multipliers

    @cached_property
    def cost(self) -> np.ndarray:
        residual = combine(self.frame.residual, self._offset)
        if free := self.problem.noise.free:  # what the gaps take up would cancel in the sum
            residual = combine(residual, self.frame.whitened(self.standardised(free)))
        return np.maximum(inner(residual, self.multipliers), 0.0)

    @property
    def curved(self) -> System:
        """The system whose weights are the exact curvature of the cost in u."""
        return self.system

    def standardised(self, blocks: Collection[Any]) -> Vector:
        """u, in these blocks."""
        return self._solved[1].steps_in(blocks)

    def shifts(self, keys: Collection[str]) -> Vector:
        """F u: the adjustments of these variables, and the errors of these equations."""
        root = self.frame.root.rows_in(keys)
        return root(self.standardised({piece.column for piece in root.pieces}))

    def entries(self, names: Collection[str]) -> Vector:
        """The measurements, with these variables replaced by their true values."""
        shifts = self.shifts(names)
        if self.problem.precision is not np.float64:
            shifts = {name: self.problem.precision(shift) for name, shift in shifts.items()}
        return combine(self.problem.values, shifts)

    def jacobian(self) -> Vector:
        """J: the stack of ∂g/∂θ at the true values."""
        return self.frame.derivatives(self.entries(self.problem.kernel.coupled)).jacobian
