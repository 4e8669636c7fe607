"""The best true values of a nonlinear model or under a robust loss, which take iteration."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.blocks import Key
from xlsmodel.caching import cached
from xlsmodel.estimation.inner.barrier import RIGID, DomainBarrier
from xlsmodel.estimation.inner.kkt import KKTSolution, KKTSystem
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.merit import CornerMerit, Merit
from xlsmodel.estimation.inner.solution import InnerSolution, WarmStart
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector, combine, dot
from xlsmodel.problem.parts import parts_of
from xlsmodel.problem.problem import Problem

TOLERANCE = 1e-7
# Weights are kept above this while iterating, so that every step goes downhill.
_LEAST_WEIGHT = 0.02
# An error that the gap beside it makes needless has so many times its curvature.
_STIFF = 20
# Once a whole step, squared, is below this share of the cost of a row, or of a label, the exact
# Hessian takes over.
_NEAR = 0.01
# Beyond this curvature, on a corner, a step counts for more: a tiny one may leave a large force.
_TIGHT = 1e4
# What stands for zero in the curvature of a loss, which is inverted.
_FLAT = 1e-6
# A cut shortens a step by this factor. After so many it is dropped, so as to stay in the domain.
_CUT, _MOST_CUTS = 0.4, 40
# A squared step above this share of the cost has not converged, and a line search can judge it.
_SIGNIFICANT = 1e-8
# The squared relative error of a row: some fifteen roundings.
_ROUNDING = 1e-29
# Rounding is slow to estimate, and most iterations are over within so many passes.
_QUICK_PASSES = 3
# Once linear equations hold, a cost that has not fallen in so many passes is lost in rounding.
_MOST_IDLE = 12
# The damping of a loss's curvature changes by these factors, after a cut and after a full step.
_MORE_DAMPING, _LESS_DAMPING = 4.0, 0.2


class IteratedSolution(InnerSolution):
    """The minimum over the true values by Newton's method in u, with a line search.

    Where samples or groups are independent, each has a step length of its own, so that an awkward
    one holds back no other. If ``linear`` is given, its equations stand for the problem's.
    """

    def __init__(
        self,
        problem: Problem,
        phi: np.ndarray,
        warm: WarmStart | None,
        tolerance: float = TOLERANCE,
        passes: int = 200,
        linear: Linearisation | None = None,
    ) -> None:
        self.problem, self._phi, self._parts = problem, phi, parts_of(problem)
        self._root = problem.noise.at(phi[:, len(problem.kernel.free) :])
        self._barrier = DomainBarrier(problem, self._root)
        self._limits: Vector = {}
        self._stiffness: Vector = {}
        is_linear = problem.kernel.linear_in_data
        self._linear = linear or (Linearisation(problem, phi) if is_linear else None)
        self._u, self.multipliers = warm or (self._nearest_to(problem.first_guesses), {})
        self.linearisation, residual = self._move_to(self._u)
        if warm and not (kept := np.isfinite(dot(residual, residual))).all():
            cold = self._nearest_to(problem.first_guesses)
            self._u = {b: np.where(kept[:, None], u, cold.get(b, 0.0)) for b, u in self._u.items()}
            self.linearisation, residual = self._move_to(self._u)
        if self._linear and problem.guide:  # squares lead onto linear equations in one step
            self._u = combine(self._u, self.system.solve(residual).steps)
            self.linearisation, residual = self._move_to(self._u)
        self._damping, self._is_near = np.ones((len(phi), 1)), np.zeros((len(phi), 1), bool)
        self._merit = CornerMerit() if problem.kernel.cornered else Merit()
        self._length: Numbers = 1.0
        self._iterate(residual, tolerance * self._merit.fineness, passes)

    def _iterate(self, residual: Vector, tolerance: float, passes: int) -> None:
        problem, converged = self.problem, np.zeros(len(self._phi), bool)
        near, costs = np.full((len(self._phi), 1), _NEAR), problem.costs
        can_be_near = not (problem.is_separable or problem.kernel.cornered or self._linear)
        can_be_near &= not any(cost.is_robust for cost in problem.noise.losses.values())
        present = least = np.full((1, 1), np.inf)
        idle = np.zeros((1, 1))
        for count in range(passes):
            step, variances = self._newton_step(residual).steps, self.linearisation.row_variances()
            misfit = {row: values**2 / variances[row] for row, values in residual.items()}
            squares = {
                block: cost.step_squares(self._u.get(block, 0.0), step[block])
                for block, cost in costs.items()
                if block in step
            }
            for block in squares.keys() & self._stiffness.keys():
                squares[block] = squares[block] * np.fmax(self._stiffness[block] / _TIGHT, 1) ** 2
            size = self._add_up(misfit | squares)
            ahead = combine(self._u, step)
            self.sample_costs = self._add_up(self._losses(ahead))
            self.cost = self.sample_costs.sum(-1)
            rounding = self._rounding(variances) if count >= _QUICK_PASSES else np.zeros((1, 1))
            if problem.guide:
                # It has met the equations, so the present cost bounds the least. That of a step
                # which overshoots may be so vast that any step would seem short beside it.
                present = self._add_up(self._losses(self._u))
                if self._linear:
                    idle, least = (idle + 1) * ~(present < least), np.fmin(present, least)
                    self._length = self._length * (idle < _MOST_IDLE)
            # Rounding in one sample excuses no other, and one that is stuck is not waited for.
            excess = np.maximum(size - 4 * rounding, 0.0) * (self._length > 0)
            converged |= ~(excess.sum(-1) > tolerance**2 * np.minimum(self.cost, present.sum(-1)))
            if converged.all():
                # On a corner vast curvatures cancel, but only if all are taken at the same point.
                if not problem.kernel.cornered:
                    self._u = combine(self._u, self._parts.scaled(step, 1.0 * (self._length > 0)))
                if np.all(self._length):
                    return
                break
            residual = self._search(step, size, residual, variances)
            if can_be_near:
                is_whole = np.equal(self._length, 1)
                near = np.where(self._is_near & ~is_whole, _NEAR * near, near)  # it met a saddle
                shares = problem.rows if self._parts.codes is None else self._parts.size
                self._is_near = is_whole & (size < near * self.cost[:, None] / shares)
        # A missing entry may have no value that satisfies its equation.
        is_moving = size > _SIGNIFICANT * self.cost[:, None] / size.shape[1] + 1e6 * rounding
        self.sample_costs = np.where(is_moving, np.inf, self.sample_costs)
        self.unsolved = self._parts.scaled(problem.gaps, is_moving)
        self.cost = np.where(size.sum(-1) > _SIGNIFICANT * self.cost, np.nan, self.cost)

    def _nearest_to(self, guesses: Vector) -> Vector:
        """The u that gives these true values, where each has an error of its own."""
        sigmas = self._root.diagonal_of(guesses)
        shifts = {name: guesses[name] - self.problem.values[name] for name in sigmas}
        return {
            n: np.where(s > 0, shifts[n] / s, 0.0) * np.ones((len(self._phi), 1))
            for n, s in sigmas.items()
        }

    def _move_to(self, u: Vector) -> tuple[Linearisation, Vector]:
        """The linearisation at these adjustments, and what is left of the equations."""
        if self._linear:
            return self._linear, combine(self._linear.residual, self._linear.whitened(u))
        problem, shifts = self.problem, self._root(u)
        moved: Vector = {
            name: shifts[name] for name in problem.kernel.roles.uncertain if name in shifts
        }
        linearisation = Linearisation(problem, self._phi, combine(problem.values, moved))
        errors = linearisation.data_jacobian.columns_in(problem.layout.errors)(shifts)
        return linearisation, combine(linearisation.residual, errors)

    def _newton_step(self, residual: Vector) -> KKTSolution:
        noise, free, costs = self.problem.noise, self.problem.noise.free, self.problem.costs
        costed = {block: u for block, u in self._u.items() if block not in free}
        force = {block: -costs[block].gradient(u) for block, u in costed.items()}
        weights = {
            block: costs[block].safe_curvature(costed[block], self._damping)
            for block in noise.losses
            if block in costed
        }
        coupling = None
        if self.multipliers and self.linearisation.hessian:
            extras, coupling = _split(self.linearisation.weighted_hessian(self.multipliers))
            # In a sample by itself a gap has no rival, and may have no value at all.
            is_spared = self.problem.is_separable and not self.problem.kernel.cornered
            for block in extras.keys() - (free.keys() if is_spared else ()):
                base = weights.get(block, 1.0 * (block not in free))
                safe = np.maximum(base + extras[block], _LEAST_WEIGHT * base)
                if block in noise.gaps and not is_spared:
                    # Its error would move a gap too, and without the coupling, twice as far.
                    safe = np.where(noise.gaps[block], base + _STIFF * abs(extras[block]), safe)
                weights[block] = np.where(
                    self._parts.spread(block, self._is_near), base + extras[block], safe
                )
            self._stiffness = extras if self.problem.kernel.cornered else {}
            is_coupled = coupling.pieces and self._is_near.any()
            near = {p.row: self._parts.spread(p.row, 1.0 * self._is_near) for p in coupling.pieces}
            coupling = coupling.scaled(near, {}) if is_coupled else None
        system = KKTSystem(self.problem, self.linearisation.whitened, weights, coupling)
        solution = system.solve_accurately(residual, force)
        self._limits = self._barrier.limits(self._u, solution.steps)
        if self._limits:
            for block, limit in self._limits.items():
                force[block] = np.where(np.isnan(limit), force.get(block, 0.0), RIGID * limit)
            system = KKTSystem(
                self.problem, self.linearisation.whitened, self._held(weights), coupling
            )
            solution = system.solve_accurately(residual, force)
        self.multipliers = solution.multipliers
        return solution

    def _held(self, weights: Vector) -> Vector:
        """The weights, made rigid for the entries that the barrier holds back."""
        return weights | {
            block: np.where(np.isnan(limit), weights.get(block, 1.0), RIGID)
            for block, limit in self._limits.items()
        }

    def _search(
        self, step: Vector, size: np.ndarray, residual: Vector, variances: Vector
    ) -> Vector:
        """Move along the step as far as the merit falls, and return the new residual."""
        self._merit.prepare(self.multipliers, variances)

        def merit(u: Vector, left: Vector) -> np.ndarray:
            charges = {row: self._merit.charge(row, miss) for row, miss in left.items()}
            return self._add_up(charges | self._losses(u))

        # A very short step is taken on trust: its change of merit would be lost in rounding.
        tested = size > _SIGNIFICANT * self._merit.fineness**2 * self.cost[:, None] / size.shape[1]
        before = merit(self._u, residual) if tested.any() else None
        length = self._merit.first_length(self._length) * (self._length > 0)
        for cuts in range(_MOST_CUTS + 1):
            u = combine(self._u, self._parts.scaled(step, length))
            linearisation, left = self._move_to(u)
            worse = ~np.isfinite(self._add_up(left)) & np.isfinite(size)  # it has left the domain
            if before is not None:
                after = merit(u, left)
                is_lower = after <= before + 1e-12 * np.abs(before)  # but for rounding
                worse |= tested & ~is_lower & (~np.isfinite(after) | (cuts < self._merit.patience))
            worse &= length > 0
            if not worse.any():
                break
            length = np.where(worse, _CUT * length * (cuts < _MOST_CUTS - 1), length)
        if self.problem.noise.losses:
            shortened = np.min(np.atleast_2d(length), -1, keepdims=True) < 1
            # Damping also stands in for a bend's cross terms, and a step on trust says nothing.
            is_proved = tested.any(-1, keepdims=True) | bool(self._linear or self.problem.guide)
            factor = np.where(shortened, _MORE_DAMPING, np.where(is_proved, _LESS_DAMPING, 1.0))
            self._damping = np.clip(factor * self._damping, _FLAT, 1.0)
        self._u, self.linearisation, self._length = u, linearisation, length
        return left

    def _losses(self, u: Vector) -> Vector:
        return {block: cost(u[block]) for block, cost in self.problem.costs.items() if block in u}

    def _add_up(self, terms: Vector) -> np.ndarray:
        """(members, parts)."""
        parts = [self._parts.totals(key, values) for key, values in terms.items()]
        return sum(parts[1:], parts[0]) if parts else np.zeros((len(self._phi), 1))

    def _rounding(self, variances: Vector) -> np.ndarray:
        """The squared size of the steps that rounding in the equations would cause."""
        terms = self.linearisation.term_sizes()
        return _ROUNDING * self._add_up({row: terms[row] ** 2 / variances[row] for row in terms})

    @cached
    def system(self) -> KKTSystem:
        return KKTSystem(self.problem, self.linearisation.whitened)

    def bent(self, share: float) -> KKTSystem:
        noise = self.problem.noise
        weights = {
            block: _invertible(self.problem.costs[block].curvature(self._u[block]))
            for block in noise.losses
            if block in self._u
        }
        multipliers = combine({}, self.multipliers, share)
        extras, coupling = _split(self.linearisation.weighted_hessian(multipliers))
        for block, extra in extras.items():
            weights[block] = weights.get(block, 1.0 * (block not in noise.free)) + extra
        return KKTSystem(self.problem, self.linearisation.whitened, self._held(weights), coupling)

    @property
    def warm(self) -> tuple[WarmStart, ...]:
        return (WarmStart(self._u, self.multipliers),)

    def standardised(self, blocks: Collection[Key]) -> Vector:
        return {block: u for block, u in self._u.items() if block in blocks}


def _split(hessian: Stencil) -> tuple[Vector, Stencil]:
    """Its diagonal, and the rest."""
    diagonal = hessian.where(lambda piece: piece.row == piece.column and piece.is_diagonal)
    rest = hessian.where(lambda piece: piece.row != piece.column or not piece.is_diagonal)
    return diagonal.row_sums(), rest


def _invertible(curvature: Numbers) -> np.ndarray:
    return np.where(np.abs(curvature) < _FLAT, _FLAT, curvature)
