"""The determinant of Ty, and the traces through its inverse that the bias of XLS needs."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.blocks import Block, Key, Kind
from xlsmodel.caching import cached
from xlsmodel.estimation.inner.generated import Generated
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.linalg.factors.base import Factor
from xlsmodel.linalg.factors.choice import factorise
from xlsmodel.linalg.factors.scaling import balance
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector, combine
from xlsmodel.problem.conditional import first_states
from xlsmodel.problem.problem import Problem

# The rows of Ty are scaled down by this, so that pivoting keeps to K for the columns of K.
_OUTPUT_ROW_SCALE = 1e-3


def with_outputs(problem: Problem) -> Problem:
    """The same problem, with derivatives in its outputs even where they are exact."""
    outputs = problem.spec.outputs
    return (
        problem if outputs <= problem.kernel.roles.uncertain else replace(problem, tracked=outputs)
    )


class Recursion:
    """Ty and its derivatives, as square stencils in which equation j stands for its output."""

    def __init__(self, linearisation: Linearisation) -> None:
        self._noisy = linearisation
        problem = self._problem = with_outputs(linearisation.problem)
        self._linearisation = (
            linearisation
            if problem is linearisation.problem
            else Linearisation(problem, linearisation.phi, linearisation.entries)
        )
        reads = problem.layout.output_reads
        assert len(reads) == len(problem.equations)
        self._generated = Generated(problem)
        self._firsts: dict[Key, int] = {number: read.first for number, read in reads.items()}
        self.made: dict[Key, int] = {
            Block(Kind.OUTPUT, number): problem.sizes[number] for number in problem.equations
        }

    @cached
    def _is_causal(self) -> bool:
        spec = self._problem.spec
        diagonals = self._in_outputs(self._linearisation.data_jacobian).diagonals()
        if diagonals is None or spec.is_free_form:
            return False
        return all(j <= self._firsts[row] for row, _, _, j, _, _ in diagonals)

    def _in_outputs(self, data_jacobian: Stencil) -> Stencil:
        """Nothing acts on a noise term, so how it acts on the others is no part of det Ty."""
        outputs, terms = self._problem.spec.outputs, self._problem.spec.noise_numbers
        return data_jacobian.where(
            lambda p: p.column in outputs and terms.get(p.column, p.row) == p.row
        )

    def _present(self, data_jacobian: Stencil) -> Stencil:
        """The part of T that det Ty depends on: if it is causal, the terms with no lag."""
        present = self._in_outputs(data_jacobian)
        return present.where(lambda p: p.j == self._firsts[p.row]) if self._is_causal else present

    @cached
    def _factorised(self) -> tuple[Stencil, Factor]:
        matrix = self._generated.jacobian(self._present(self._linearisation.data_jacobian))
        return matrix, factorise(matrix, scales=self._scales(matrix), inverted=True)

    def log_determinant(self) -> tuple[np.ndarray, np.ndarray]:
        """log abs(det Ty), and its gradient in θ."""
        _, factor = self._factorised
        gradient = np.zeros((len(self._linearisation.phi), self._linearisation.count))
        for k, change in enumerate(self._linearisation.mixed):
            gradient[:, k] = factor.trace(self._present(change) @ self._generated.placement)
        singular = sum(mask.any(-1) for mask in factor.deficient.values())
        return np.where(singular, -np.inf, factor.log_determinant()), gradient

    @cached
    def _inverse(self) -> Stencil:
        """The entries of Ty⁻ᵀ that meet those of T."""
        matrix, factor = self._factorised
        return matrix.merged(factor.inverse) @ self._generated.placement.T

    def gradient_by_row(self) -> list[Vector]:
        """For each parameter, the rows' parts of the gradient of log abs(det Ty)."""
        return [
            (self._inverse @ self._present(change).T).diagonal_of(self._problem.equations)
            for change in self._linearisation.mixed
        ]

    def gradient_in_data(self) -> Vector:
        """That of log abs(det Ty) in the true values."""
        linearisation, weights, found = self._linearisation, self._inverse, Vector()
        for number, a, b, values in linearisation.hessian:
            for slot, other in dict.fromkeys([(a, b), (b, a)]):
                own = (weights @ linearisation.selector(number, slot).T).diagonal_of([number])
                shape = np.ones_like(linearisation.residual[number])
                slopes: Vector = {row: shape * weight * values for row, weight in own.items()}
                found = combine(found, linearisation.selector(number, other).T(slopes))
        return found

    def response(self, errors: Vector) -> Vector:
        """Ty⁻¹e: how far these errors of the equations move the outputs."""
        matrix = self._generated.jacobian(self._linearisation.data_jacobian)
        rows: Vector = {self._problem.layout.errors[key]: e for key, e in errors.items()}
        return self._generated.placement(factorise(matrix, scales=self._scales(matrix)).solve(rows))

    def _scales(self, matrix: Stencil) -> tuple[Vector, Vector]:
        """Rows in units of their errors, and columns that then have a unit sum."""
        rows: Vector = {
            number: np.broadcast_to(variance**-0.5, (len(variance), matrix.sizes[number]))
            for number, variance in self._noisy.row_variances().items()
        }
        sums = matrix.map(abs).T(rows)
        return rows, {number: 1 / np.where(sums[number] > 0, sums[number], 1.0) for number in rows}

    @cached
    def couplings(self) -> list[Stencil]:
        """∂Ty/∂θk, placed where it enters the matrix of ``joint``."""
        return [
            self._shifted(change @ self._generated.placement, rows=False)
            for change in self._linearisation.mixed
        ]

    def joint(self, added: Stencil | None = None) -> Factor:
        """The factor of [[K, 0], [Λg, Ty]], where K is the KKT system, plus ``added``.

        Its trace along ``couplings[k]`` is −tr(P ∂Ty/∂θk Ty⁻¹ Λg), with no dense inverse.
        """
        linearisation = self._noisy
        system = linearisation.system.matrix
        innovations = linearisation.equation_root + linearisation.start_root
        Ty = self._generated.jacobian(self._linearisation.data_jacobian)
        matrix = self._shifted(Ty) + self._shifted(innovations.outer(innovations), columns=False)
        for part in (system, *(c.pattern() for c in self.couplings), *([added] if added else [])):
            matrix += part
        scales, (rows, columns) = balance(system), self._scales(Ty)
        down = scales | {Block(Kind.OUTPUT, n): _OUTPUT_ROW_SCALE * v for n, v in rows.items()}
        across = scales | {Block(Kind.OUTPUT, n): v for n, v in columns.items()}
        return factorise(matrix, scales=(down, across), inverted=True)

    def _shifted(self, stencil: Stencil, rows: bool = True, columns: bool = True) -> Stencil:
        """The stencil with its rows or columns moved to the blocks of the generated entries."""
        pieces = [
            Piece(
                Block(Kind.OUTPUT, p.row) if rows else p.row,
                Block(Kind.OUTPUT, p.column) if columns else p.column,
                *p[2:],
            )
            for p in stencil.pieces
        ]
        return Stencil(pieces, {**stencil.sizes, **self.made})


def diffuse_samples(problem: Problem) -> int:
    """The noisy samples that a recursion starts from: observations that leave no residual."""
    layout, uncertain = problem.layout, problem.noise.noisy | problem.spec.latent
    outputs = zip(
        layout.errors, (equation.output for equation in problem.spec.equations), strict=True
    )
    return sum(int(mask[0].sum()) for mask in first_states(problem).values()) + sum(
        int(layout.measured(output.variable).sum() - layout.measured(key).sum())
        for key, output in outputs
        if output and not output.fixed and output.variable in uncertain
    )
