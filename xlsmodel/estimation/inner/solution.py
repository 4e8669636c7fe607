"""The best true values of a linear model, which one solve gives."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from xlsmodel.blocks import Key
from xlsmodel.caching import cached
from xlsmodel.estimation.inner.kkt import KKTSolution, KKTSystem
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector, combine, dot, times

# A column with less than this share of its squared length left has none.
_TAKEN_UP = 1e-24


class WarmStart(NamedTuple):
    """Where an iteration for the true values ended: u, and λ."""

    errors: Vector
    multipliers: Vector


class InnerSolution:
    """The minimum over the true values, for a linear model and a quadratic cost: one solve.

    ``offset`` is added to the equations. ``is_forked`` marks the members in which a sample has a
    second branch of a curve nearly as close, and ``unsolved`` the gaps that no value can fill.
    """

    is_forked: np.ndarray | bool = False
    unsolved: Vector = {}  # noqa: RUF012

    def __init__(self, linearisation: Linearisation, offset: Vector | None = None) -> None:
        self.linearisation, self.problem = linearisation, linearisation.problem
        self._offset = offset or {}

    @cached
    @np.errstate(all="ignore")
    def _solved(self) -> tuple[KKTSystem, KKTSolution]:
        """On first use, since most terms need only the linearisation."""
        system = KKTSystem(self.problem, self.linearisation.whitened)
        return system, system.solve_accurately(combine(self.linearisation.residual, self._offset))

    @cached
    def system(self) -> KKTSystem:
        return self._solved[0]

    @cached
    def multipliers(self) -> Vector:
        return self._solved[1].multipliers

    @cached
    def cost(self) -> np.ndarray:
        residual = combine(self.linearisation.residual, self._offset)
        if free := self.problem.noise.free:  # what the gaps take up would cancel in the sum
            residual = combine(residual, self.linearisation.whitened(self.standardised(free)))
        return np.maximum(dot(residual, self.multipliers), 0.0)

    @property
    def warm(self) -> tuple[WarmStart, ...]:
        """Where to resume the iteration from, if there is one."""
        return ()

    @cached
    def curved(self) -> KKTSystem:
        """The system whose weights are the exact curvature of the cost in u."""
        return self.bent(1.0)

    def bent(self, share: float) -> KKTSystem:
        """The same, with only a share of the equations' own curvature."""
        return self.system

    def standardised(self, blocks: Collection[Key]) -> Vector:
        """u, in these blocks."""
        return self._solved[1].steps_in(blocks)

    def level_gradients(self) -> list[np.ndarray]:
        """Minus the cost's derivative in each unknown variance, or what a loss puts there."""
        return [dot(forces, moves) for _, forces, moves in self._level_forces()]

    def level_parts(self) -> list[Vector]:
        """For each unknown variance, the rows' parts of ``level_gradients``."""
        moved = (jacobian(moves) for jacobian, _, moves in self._level_forces())
        return [{r: v * each.get(r, 0.0) for r, v in self.multipliers.items()} for each in moved]

    def _level_forces(self) -> Iterator[tuple[Stencil, Vector, Vector]]:
        noise = self.problem.noise
        errors = self.standardised(noise.losses.keys())
        weights = {block: noise.cost_of(block).level_weight(u) for block, u in errors.items()}
        for jacobian, direction in zip(
            self.linearisation.level_jacobians, noise.directions, strict=True
        ):
            forces = jacobian.T(self.multipliers)
            weighted = {block: times(weights.get(block, 1), f) for block, f in forces.items()}
            yield jacobian, forces, direction(weighted)

    def shifts(self, keys: Collection[Key]) -> Vector:
        """F u: the adjustments of these variables, and the errors of these equations."""
        root = self.linearisation.root.rows_in(keys)
        return root(self.standardised({piece.column for piece in root.pieces}))

    def entries(self, names: Collection[Key]) -> Vector:
        """The measurements, with these variables replaced by their true values."""
        shifts = self.shifts(names)
        if self.problem.precision is not np.float64:
            shifts = {name: self.problem.precision(shift) for name, shift in shifts.items()}
        return combine(self.problem.values, shifts)

    def unabsorbed(self, jacobian: Vector) -> Vector:
        """What the free entries leave of a stack of columns. It has the same J'λ and J'PJ.

        A group's own parameters can take up the whole of a column, as its intercepts do a constant.
        Rounding must then not pass for what is left.
        """
        linearisation, variances = self.linearisation, self.linearisation.row_variances()
        steps = self.system.solve(jacobian).steps_in(self.problem.noise.free)
        left = combine(jacobian, linearisation.whitened(steps))
        after, before = (
            dot(each, {row: columns / variances[row] for row, columns in each.items()})
            for each in (left, jacobian)
        )
        is_left = after > _TAKEN_UP * before
        return {row: columns * is_left[..., None] for row, columns in left.items()}

    def jacobian(self) -> Vector:
        """J: the stack of ∂g/∂θ at the true values."""
        return self.linearisation.derivatives(self.entries(self.problem.kernel.coupled)).jacobian
