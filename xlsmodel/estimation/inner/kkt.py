"""The linear system that ties the multipliers λ to the standardised adjustments u."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from xlsmodel.blocks import Key
from xlsmodel.caching import cached
from xlsmodel.linalg.factors.base import Factor, NotDefinite
from xlsmodel.linalg.factors.choice import factorise
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector, combine, dot, gram, times
from xlsmodel.problem.problem import Problem

# A row with no error at all gets this share of a typical variance, and so binds the parameters.
_DEFICIENT_SHARE = 1e-10
# Bounds on the condition of Γ, and on the relative error of its solves in their worst direction.
_REFINE_ABOVE, _GIVE_UP_ABOVE, _MOST_ERROR = 1e9, 1e16, 3e-4
# The system without Γ is best conditioned when G exceeds W by about the condition of G.
_LEAD = 1e6


class KKTSystem:
    """[[W + Q, G'], [G, 0]] [d; λ] = [c; −r], for diagonal weights W and a coupling Q.

    A block of d whose weights can be inverted is folded into Γ = G W⁻¹ G'. Those that are free,
    shared or coupled stay explicit, and the matrix is [[Γ, G], [G', −W − Q]] over λ and −d. If Γ
    proves too ill-conditioned, all measured blocks become explicit. ``probes`` are directions in
    which ``factor.trace`` will be taken; giving any, even none, prepares it for determinants.
    """

    def __init__(
        self,
        problem: Problem,
        whitened: Stencil,
        weights: Vector | None = None,
        coupling: Stencil | None = None,
        probes: Collection[Stencil] | None = None,
    ) -> None:
        self.problem, self._whitened = problem, whitened
        self._weights, self._coupling, self._probes = weights or {}, coupling, probes
        coupled = (piece.row for piece in coupling.pieces) if coupling is not None else ()
        explicit = {*problem.noise.free, *problem.shared, *coupled}
        self._is_augmented = False
        try:
            self._factorise(explicit)
        except NotDefinite:
            self._augment()

    def _augment(self) -> None:
        """Make all measured blocks explicit, so that the condition of G is not squared."""
        self._is_augmented = True
        noise, errors = self.problem.noise, self.problem.layout.errors
        measured = {piece.column for piece in noise.root.pieces if piece.row not in errors}
        self._factorise(self.explicit | measured)

    def _factorise(self, explicit: set[Key]) -> None:
        problem, sizes = self.problem, self.problem.sizes
        self.explicit = explicit
        self.folded = self._whitened.where(lambda piece: piece.column not in explicit)
        self.compliance = {b: 1 / w for b, w in self._weights.items() if b not in explicit}
        self._compliant = self.folded.scaled({}, self.compliance) if self._weights else self.folded
        matrix = self._compliant.outer(self.folded)
        reached = {piece.row for piece in matrix.pieces}
        idle = {row: 0.0 for row in problem.equations if row not in reached} | problem.masked
        if idle:
            matrix += Stencil.diagonal({row: 1.0 * mask for row, mask in idle.items()}, sizes)
        if explicit:
            border, free = self._whitened.columns_in(explicit), problem.noise.free
            corner = {
                block: -self._weights.get(block, 1.0 * (block not in free))
                - (block in free and ~free[block])
                for block in (*problem.noise.blocks, *free)
                if block in explicit
            }
            matrix += border + border.T + Stencil.diagonal(corner, sizes)
        if self._coupling is not None:
            matrix += self._coupling.map(np.negative)
        if self._is_augmented:
            for probe in self._probes or ():
                matrix += probe.pattern()
        self.matrix = matrix
        self.is_definite = not (explicit or self._is_augmented)
        self._factor: Factor | None = None
        if self.is_definite:  # only factorising it shows whether this matrix will do
            self._factor = self.factor

    @property
    def factor(self) -> Factor:
        if self._factor is None:
            inverted = self._probes is not None
            self._factor = self.factorised(
                self.matrix, 1.0 if inverted else _DEFICIENT_SHARE, inverted
            )
        return self._factor

    def factorised(self, matrix: Stencil, pin: float = 1.0, inverted: bool = True) -> Factor:
        """The factor of this system's matrix, or of one near it."""
        lead = _LEAD if self._is_augmented else 1.0
        return factorise(matrix, definite=self.is_definite, pin=pin, inverted=inverted, lead=lead)

    def _right_side(self, residual: Vector, force: Vector) -> Vector:
        right = combine(residual, self._compliant(force))
        return right | {block: force[block] for block in self.explicit if block in force}

    def solve(self, residual: Vector, force: Vector | None = None) -> KKTSolution:
        force = force or {}
        return KKTSolution(self, self.factor.solve(self._right_side(residual, force)), force)

    def solve_accurately(self, residual: Vector, force: Vector | None = None) -> KKTSolution:
        """Solve, and then do as much more as the condition of Γ proves to need."""
        solution = self.solve(residual, force)
        if self._is_augmented or self.factor.name == "diagonal":
            return solution
        # λ leans towards the smallest eigenvalues of Γ, so its Rayleigh quotient reveals them.
        multipliers = solution.multipliers
        diagonal = self.matrix.diagonal_of(multipliers)
        gross = dot(multipliers, {row: times(diagonal[row], multipliers[row]) for row in diagonal})
        net = np.abs(dot(multipliers, self._right_side(residual, force or {})))
        condition = np.fmax.reduce(gross * self.problem.rows / net, initial=0.0)
        if condition < _REFINE_ABOVE:
            return solution
        # Refine once, with a residual that avoids Γ. Its size shows what the factor is worth.
        left = combine(residual, self._whitened(solution.steps))
        correction = self.factor.solve(left)
        error = np.fmax.reduce(np.abs(dot(left, correction)) / net, initial=0.0)
        if condition < _GIVE_UP_ABOVE and error * self.problem.rows < _MOST_ERROR**2:
            return KKTSolution(self, combine(solution.solved, correction), force or {})
        self._augment()
        return self.solve(residual, force)

    def curvature(self, jacobian: Vector, mixed: Vector) -> np.ndarray:
        """−[S; J]' K⁻¹ [S; J], for stacks of columns J and S, where K is this system."""
        force = {block: -values for block, values in mixed.items() if block in self.explicit}
        folded = {block: values for block, values in mixed.items() if block not in self.explicit}
        right = combine(jacobian, self._compliant(folded), -1) | force
        displaced = {b: times(self.compliance.get(b, 1), values) for b, values in folded.items()}
        return self.factor.gram(right) - gram(folded, displaced)

    def variation(self, change: Stencil) -> Stencil:
        """Half the change in the matrix, as ``factor.trace`` sees it, when G changes."""
        return change.columns_in(self.explicit) + change @ self.folded.T

    def variances(self, root: Stencil) -> Vector:
        """The variance of each entry of ``root`` u, given the equations."""
        return {name: np.maximum(v, 0.0) for name, v in self.covariances(root, root).items()}

    def covariances(self, left: Stencil, right: Stencil) -> Vector:
        """The diagonal of ``left`` K⁻¹ ``right``', whose columns are blocks of u or equations."""
        (folded, reach), (other, far) = self._reach(left), self._reach(right)
        pattern = (reach.T @ far).pattern()
        pattern = (pattern if left is right else pattern + pattern.T).merged(lambda _: 0.0)
        inverse = pattern.merged(self.factorised(self.matrix + pattern, _DEFICIENT_SHARE).inverse)
        whole = folded.scaled({}, self.compliance).row_dots(other)
        return combine(whole, (reach @ inverse).row_dots(far), -1)

    def _reach(self, stencil: Stencil) -> tuple[Stencil, Stencil]:
        """Its folded columns, and the right-hand side that each of its rows gives the matrix."""
        rows = stencil.columns_in(self.problem.equations)
        folded = stencil.where(
            lambda piece: piece.column not in self.explicit and type(piece.column) is not int
        )
        reach = folded @ self._compliant.T + stencil.columns_in(self.explicit)
        return folded, reach + rows.map(np.negative)

    def log_determinant(self) -> np.ndarray:
        """log abs(det K), with the weights that were folded away."""
        sizes = self.problem.sizes
        folded = (np.log(np.abs(c)).mean(-1) * sizes[b] for b, c in self.compliance.items())
        return self.factor.log_determinant() - sum(folded)


class KKTSolution:
    """A solution of a KKTSystem. The folded part of d is worked out only if asked for."""

    def __init__(self, system: KKTSystem, solved: Vector, force: Vector) -> None:
        self._system, self.solved, self._force = system, solved, force
        equations = system.problem.equations
        self.multipliers: Vector = {row: solved[row] for row in equations if row in solved}

    def steps_in(self, blocks: Collection[Key]) -> Vector:
        system = self._system
        reactions = system.folded.columns_in(blocks).T(self.multipliers)
        force = {b: v for b, v in self._force.items() if b in blocks and b not in system.explicit}
        folded = combine(force, reactions, -1)
        steps = {b: times(system.compliance.get(b, 1), values) for b, values in folded.items()}
        return steps | {b: -self.solved[b] for b in system.explicit if b in blocks}

    @cached
    def steps(self) -> Vector:
        return self.steps_in(self._system.problem.sizes)
