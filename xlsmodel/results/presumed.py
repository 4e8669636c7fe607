"""The estimated true values of one fit, and their uncertainty."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.blocks import Block, Kind
from xlsmodel.caching import cached
from xlsmodel.estimation.generate import generate
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.linalg.vectors import Vector, combine
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.stationary import settled
from xlsmodel.problem.transition import has_outputs

# Newton's method may begin by throwing a gap far out, from where it only halves the distance.
_MOST_STEPS = 40
# The gaps have converged when no step is above this share of their variable's size.
_TOLERANCE = 1e-10


def _completed(problem: Problem, phi: np.ndarray, shifts: Vector) -> Vector:
    """A solver's shifts, and those of the gaps that it left to rows of their own."""
    for _ in range(_MOST_STEPS * bool(problem.gaps)):
        linearisation = Linearisation(problem, phi, combine(shifts, problem.values))
        errors = linearisation.data_jacobian.columns_in(problem.layout.errors)(shifts)
        steps = InnerSolution(linearisation, errors).shifts(problem.gaps)
        shifts = combine(shifts, steps)
        if not any(
            abs(steps[n]).max() > _TOLERANCE * abs(linearisation.entries[n]).max() for n in steps
        ):
            break
    return shifts


def _with_outputs_solved(problem: Problem, phi: np.ndarray) -> Problem:
    """Each missing output that its equation transforms, moved to where that equation holds.

    A search adds to the value that a gap starts from, and so cannot end many decades below it.
    """
    spec = problem.spec
    missing = problem.gaps.keys() & spec.outputs & problem.kernel.curved_in
    if not (missing and problem.is_separable and has_outputs(spec)):
        return problem
    found = generate(problem, phi[:, : len(problem.kernel.free)], problem.values, {})
    moved: Vector = {
        name: np.where(problem.gaps[name] & np.isfinite(found[name]), found[name], values)
        for name, values in problem.values.items()
        if name in missing
    }
    return replace(problem, values=problem.values | moved)


class Presumed:
    """Arrays (1, size) by variable or by ``error_key``, stored as the problem's layout has them.

    ``standardised`` is the solver's own u, where it has found that; otherwise it follows from φ.
    ``determined`` marks the gaps that the solver has filled with the help of further terms.
    """

    def __init__(
        self,
        problem: Problem,
        phi: np.ndarray,
        standardised: Vector | None = None,
        determined: Vector | None = None,
    ) -> None:
        problem = problem if standardised else _with_outputs_solved(problem, phi)
        self.problem = problem = rest = settled(problem, phi)
        self.inner = self._open = eliminate(problem, phi)
        self._given = None
        if determined and any(map(np.any, determined.values())):
            free = problem.noise.gaps
            gaps = {name: mask & ~determined.get(name, np.False_) for name, mask in free.items()}
            rest = problem.with_noise(problem.noise.with_gaps(gaps))
        if standardised:
            shifts = problem.noise.at(phi[:, len(problem.kernel.free) :])(standardised)
            self._given = _completed(rest, phi, shifts)
        if rest is not problem:
            self._open = InnerSolution(
                Linearisation(rest, phi, combine(self.shifts, problem.values))
            )

    @cached
    def shifts(self) -> Vector:
        """True values less measured ones, and the equation errors."""
        shifts = self._given or self.inner.shifts(self.problem.noise.uncertain)
        keys = (*self.problem.spec.variables, *self.problem.layout.errors)
        return {key: shifts.get(key, 0.0) + np.zeros((1, self.problem.sizes[key])) for key in keys}

    @cached
    def undetermined(self) -> Vector:
        """The missing entries that the equations leave open, and the rows that do not count."""
        problem, factor = self.problem, self._open.system.factor
        free = problem.noise.free
        marks: Vector = {}
        for name, gaps in problem.gaps.items():
            marks[name] = gaps & ~free.get(Block(Kind.GAP, name), np.False_)
        if factor.deficient.keys() & free.keys():
            null: Vector = {
                block: 1.0 * mask for block, mask in factor.undetermined().items() if block in free
            }
            for name, reach in self._open.linearisation.root.map(abs)(null).items():
                marks[name] = marks.get(name, False) | (reach > 0)
        for name, mask in self.inner.unsolved.items():
            marks[name] = marks.get(name, False) | mask
        return marks | self.masked

    @cached
    def masked(self) -> Vector:
        """The rows that do not count, under the keys of their equations' errors."""
        errors, masked = self.problem.layout.errors, self.problem.masked
        return {key: masked[number] for key, number in errors.items() if number in masked}

    def _blanked(self, vector: Vector) -> Vector:
        return {
            key: np.where(self.undetermined.get(key, False), np.nan, v) for key, v in vector.items()
        }

    @cached
    def values(self) -> Vector:
        """The true values, and the equation errors."""
        return self._blanked(combine(self.shifts, self.problem.values))

    @cached
    def adjustments(self) -> Vector:
        gaps = self.problem.gaps
        return {
            n: np.where(gaps.get(n, False), np.nan, self.shifts[n]) for n in self.problem.values
        }

    def moves(self, directions: np.ndarray) -> Vector:
        """A stack of the changes in the equations, as θ moves along each of these columns."""
        jacobian = self.inner.jacobian().items()
        return {row: np.tensordot(directions.T, J, 1).astype(float) for row, J in jacobian}

    def responses(self, moves: Vector) -> Vector:
        """How far the true values follow a stack of changes in the equations."""
        inner = self.inner
        if not any(map(len, moves.values())):
            return {}
        root = inner.linearisation.root.rows_in(self.problem.spec.variable_set)
        return root(inner.system.solve(moves).steps)

    def effects(self, covariance_root: np.ndarray) -> Vector:
        """The variance that the parameters give each true value, from their covariance's root."""
        responses = self.responses(self.moves(covariance_root))
        return {name: np.square(each).sum(0) for name, each in responses.items()}

    def errors(self, scale: float, covariance_root: np.ndarray) -> Vector:
        """The standard error of each true value, its ``effects`` included.

        ``scale`` multiplies the variances of the problem's noise.
        """
        inner, problem = self.inner, self.problem
        root = inner.linearisation.root.rows_in(problem.spec.variable_set)
        variances = combine(self.effects(covariance_root), inner.system.variances(root), scale)
        return self._blanked(
            {
                n: np.sqrt(variances.get(n, 0.0)) + np.zeros((1, problem.sizes[n]))
                for n in problem.values
            }
        )
