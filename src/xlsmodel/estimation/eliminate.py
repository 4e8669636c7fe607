"""The best true values for given parameters."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np

from xlsmodel.estimation.frame import Frame
from xlsmodel.estimation.system import Response, System
from xlsmodel.linalg.stencil import Stencil, Vector, combine, inner
from xlsmodel.problem.problem import Problem

_MOST_PASSES = 200
_RIVAL_PASSES = 12
_TOLERANCE = 1e-7
# Where a curve turns by more than this angle within reach of a sample, a second branch is sought
# from this share of the reach.
_RIVALS = ((0.5, 0.8), (4.0, 0.35))
# Weights are kept above this while iterating, so that every step goes downhill.
_LEAST_WEIGHT = 0.02
# What stands for zero in the curvature of a loss, which is inverted.
_FLAT = 1e-6


def eliminate(problem: Problem, phi: np.ndarray, warm: Vector | None = None) -> Point:
    """Minimise the cost over the true values. ``warm`` is ``Point.warm`` from a nearby φ."""
    if problem.kernel.linear_in_data and not problem.noise.losses:
        return Point(Frame(problem, phi))
    point = SettledPoint(problem, phi, warm or {})
    return _on_nearest_branches(point) if problem.is_separable and point.frame.bends else point


def _on_nearest_branches(point: SettledPoint) -> SettledPoint:
    """Where a curve bends within reach of a sample, look on both sides for a nearer part of it."""
    problem, frame, costs = point.problem, point.frame, point.sample_costs
    # Nothing beyond the distance already found can be nearer.
    reach, best = np.sqrt(np.where(np.isfinite(costs), costs, 4.0)), point.warm
    bending = frame.bending({row: reach / v**0.5 for row, v in frame.row_variances().items()})
    is_forked = np.zeros(len(costs), bool)
    for block, turn in bending.diagonal_of(problem.noise.blocks).items():
        sharpest = np.fmax.reduce(np.abs(turn), axis=None)
        for side in [s * share for least, share in _RIVALS if sharpest > least for s in (-1, 1)]:
            rival = SettledPoint(problem, frame.phi, {block: side * reach}, _RIVAL_PASSES)
            is_apart = np.abs(rival.warm[block] - best[block]) > 0.01 * (1 + reach)
            is_forked |= (is_apart & (rival.sample_costs < costs + 4)).any(-1)
            if (is_nearer := is_apart & (rival.sample_costs < costs)).any():
                best = {key: np.where(is_nearer, rival.warm[key], own) for key, own in best.items()}
                costs = np.where(is_nearer, rival.sample_costs, costs)
    if costs is not point.sample_costs:
        point = SettledPoint(problem, frame.phi, best)
    point.is_forked = is_forked
    return point


class Point:
    """The minimum over the true values, for a linear model and a quadratic cost: one solve.

    ``offset`` is added to the equations. ``is_forked`` marks the members in which a sample has a
    second branch of a curve nearly as close.
    """

    is_forked: Any = False
    warm: Vector = {}  # noqa: RUF012
    unsolved: Vector = {}  # noqa: RUF012

    def __init__(self, frame: Frame, offset: Vector | None = None) -> None:
        self.frame, self.problem = frame, frame.problem
        residual = combine(frame.residual, offset or {})
        self.system = System(self.problem, frame.whitened)
        self._response = self.system.solve_accurately(residual)
        self.multipliers = self._response.multipliers
        self.cost = np.maximum(inner(residual, self.multipliers), 0.0)

    @property
    def curved(self) -> System:
        """The system whose weights are the exact curvature of the cost in u."""
        return self.system

    def standardised(self, blocks: Collection[Any]) -> Vector:
        """u, in these blocks."""
        return self._response.steps_in(blocks)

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


class SettledPoint(Point):
    """The same for a nonlinear model or a robust loss: Newton's method in u, with a line search.

    The merit function is the augmented Lagrangian. Where samples are independent, each has a
    step length of its own, so that one awkward point holds back no other.
    """

    def __init__(
        self, problem: Problem, phi: np.ndarray, warm: Vector, passes: int = _MOST_PASSES
    ) -> None:
        self.problem, self._phi, noise = problem, phi, problem.noise
        self._root = noise.at(phi[:, len(problem.kernel.free) :])
        self._linear = Frame(problem, phi) if problem.kernel.linear_in_data else None
        self._u = {block: warm[block] for block in (*noise.blocks, *noise.free) if block in warm}
        if not warm and problem.guesses:
            self._u = self._nearest_to(problem.guesses)
        self.multipliers = {row: warm[row] for row in problem.equations if row in warm}
        self.frame, residual = self._move_to(self._u)
        if warm and not (lost := np.isfinite(inner(residual, residual))).all():
            self._u = {block: np.where(lost[:, None], u, 0.0) for block, u in self._u.items()}
            self.frame, residual = self._move_to(self._u)
        self._damping = np.full((len(phi), 1), 0.02 if warm else 1.0)
        settled = np.zeros(len(phi), bool)
        for count in range(passes):
            response = self._newton_step(residual)
            step, variances = response.steps, self.frame.row_variances()
            misfit = {row: values**2 / variances[row] for row, values in residual.items()}
            size = self._add_up(misfit | {b: step[b] ** 2 for b in noise.blocks if b in step})
            ahead = combine(self._u, step)
            self.sample_costs = self._add_up(self._losses(ahead))
            self.cost = self.sample_costs.sum(-1)
            rounding = self._rounding(variances) if count > 2 else np.zeros((1, 1))
            allowed = _TOLERANCE**2 * self.cost + rounding.sum(-1)
            settled |= ~(size.sum(-1) > allowed)
            if settled.all():
                self._u = ahead
                break
            residual = self._search(step, size, residual, variances)
        else:
            # A missing entry may have no value that satisfies its equation.
            restless = size > 1e-8 * self.cost[:, None] / size.shape[1] + 1e6 * rounding
            self.sample_costs = np.where(restless, np.inf, self.sample_costs)
            self.unsolved = {name: gaps & restless for name, gaps in problem.gaps.items()}
            self.cost = np.where(size.sum(-1) > 1e-8 * self.cost, np.nan, self.cost)

    def _nearest_to(self, guesses: Vector) -> Vector:
        """The u that gives these true values, where each has an error of its own."""
        spreads = self._root.diagonal_of(guesses)
        shifts = {name: guesses[name] - self.problem.values[name] for name in spreads}
        return {
            n: np.where(s > 0, shifts[n] / s, 0.0) * np.ones((len(self._phi), 1))
            for n, s in spreads.items()
        }

    def _move_to(self, u: Vector) -> tuple[Frame, Vector]:
        """The frame at these adjustments, and what is left of the equations."""
        if self._linear:
            return self._linear, combine(self._linear.residual, self._linear.whitened(u))
        problem, shifts = self.problem, self._root(u)
        moved = {name: shifts[name] for name in problem.kernel.roles.uncertain if name in shifts}
        frame = Frame(problem, self._phi, combine(problem.values, moved))
        errors = frame.slopes.columns_in(problem.layout.errors)(shifts)
        return frame, combine(frame.residual, errors)

    def _newton_step(self, residual: Vector) -> Response:
        losses, free = self.problem.noise.losses, self.problem.noise.free
        force, weights = {}, {}
        for block, u in self._u.items():
            if block in losses:
                pull = losses[block].pull(u)  # type: ignore[attr-defined]
                secant = np.divide(pull, u, out=np.ones_like(u), where=u != 0)
                # Full damping is reweighted least squares, which is safe; none is Newton, which is quick.
                weights[block] = np.maximum(losses[block].curvature(u), self._damping * secant)  # type: ignore[attr-defined]
                force[block] = -pull
            elif block not in free:
                force[block] = -u
        if self.multipliers and self.frame.bends:
            bending = self.frame.bending(self.multipliers).diagonal_of(self.problem.noise.blocks)
            for block, extra in bending.items():
                base = weights.get(block, 1.0)
                weights[block] = np.maximum(base + extra, _LEAST_WEIGHT * base)
        self._last = System(self.problem, self.frame.whitened, weights)
        response = self._last.solve_accurately(residual, force)
        self.multipliers = response.multipliers
        return response

    def _search(
        self, step: Vector, size: np.ndarray, residual: Vector, variances: Vector
    ) -> Vector:
        """Move along the step as far as the merit falls, and return the new residual."""

        def merit(u: Vector, left: Vector) -> np.ndarray:
            rows = {r: 2 * g * (self.multipliers[r] + g / variances[r]) for r, g in left.items()}
            return self._add_up(rows | self._losses(u))

        # A very short step is taken on trust: its change of merit would be lost in rounding.
        tested = size > 1e-8 * self.cost[:, None] / size.shape[1]
        before = merit(self._u, residual) if tested.any() else None
        length: Any = 1
        for halvings in range(40):
            u = combine(self._u, step, length)
            frame, left = self._move_to(u)
            if before is None:
                break
            after = merit(u, left)
            worse = tested & ~(after <= before) & (np.isnan(after) | (halvings < 12))
            if not worse.any():
                break
            length = np.where(worse, 0.4 * length, length)
        shortened = np.min(np.atleast_2d(length), -1, keepdims=True) < 1
        self._damping = np.clip(self._damping * np.where(shortened, 4.0, 0.2), _FLAT, 1.0)
        self._u, self.frame = u, frame
        return left

    def _losses(self, u: Vector) -> Vector:
        noise = self.problem.noise
        return {b: noise.losses.get(b, np.square)(u[b]) for b in noise.blocks if b in u}

    def _add_up(self, terms: Vector) -> np.ndarray:
        """Totals for each independent sample, or else one total: (members, samples or 1)."""
        whole = not self.problem.is_separable
        parts = [values.sum(-1, keepdims=True) if whole else values for values in terms.values()]
        return sum(parts[1:], parts[0]) if parts else np.zeros((len(self._phi), 1))

    def _rounding(self, variances: Vector) -> Any:
        """The squared size of the steps that rounding in the equations would cause."""
        sizes = {name: np.abs(values) for name, values in self.frame.entries.items()}
        terms = self.frame.slopes.map(abs)(sizes)
        return 1e-29 * self._add_up({row: terms[row] ** 2 / variances[row] for row in terms})

    @cached_property
    def system(self) -> System:  # type: ignore[override]
        return System(self.problem, self.frame.whitened)

    @cached_property
    def curved(self) -> System:
        noise = self.problem.noise
        weights = {
            block: np.maximum(loss.curvature(self._u[block]), _FLAT)  # type: ignore[attr-defined]
            for block, loss in noise.losses.items()
            if block in self._u
        }
        bending = self.frame.bending(self.multipliers)
        diagonal = bending.where(lambda p: p.row == p.column and type(p.i) is int and p.i == p.j)
        for block, extra in diagonal.row_sums().items():
            weights[block] = weights.get(block, 1.0 * (block not in noise.free)) + extra
        rest = [piece for piece in bending.pieces if not any(piece is p for p in diagonal.pieces)]
        coupling = Stencil(rest, bending.sizes) if rest else None
        return System(self.problem, self.frame.whitened, weights, coupling)

    @property
    def warm(self) -> Vector:  # type: ignore[override]
        return self._u | self.multipliers

    def standardised(self, blocks: Collection[Any]) -> Vector:
        return {block: u for block, u in self._u.items() if block in blocks}
