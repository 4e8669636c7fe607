"""Ty, the block of T for the entries that the equations generate."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from xlsmodel.blocks import Block, Kind
from xlsmodel.caching import cached
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.linalg.factors.base import Factor
from xlsmodel.linalg.factors.choice import factorise
from xlsmodel.linalg.factors.scaling import balance
from xlsmodel.linalg.stencil import Piece, Stencil, between
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.problem import Problem


def with_outputs(problem: Problem) -> Problem:
    """The same problem, with slopes for its outputs even where they are exact."""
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
        self._own: dict[int, Any] = {}
        pieces = []
        for number, equation in enumerate(problem.spec.equations):
            assert equation.output is not None
            rows = problem.layout.rows[number]
            read = self._own[number] = rows.reads[equation.slots.index(equation.output)]
            live = 1.0 * ~problem.masked[number] if number in problem.masked else 1
            where = read, slice(0, rows.size), rows.size
            pieces.append(between(equation.output.variable, number, *where, live))
        self._generated = Stencil(pieces, problem.sizes)
        self.made = {
            Block(Kind.OUTPUT, number): problem.sizes[number] for number in problem.equations
        }
        self._idle = Stencil.diagonal(
            {n: 1.0 * d for n, d in problem.masked.items()}, problem.sizes
        )

    @cached
    def _is_causal(self) -> bool:
        spec = self._problem.spec
        own = self._linearisation.data_jacobian.columns_in(spec.outputs)
        is_ordered = own.is_regular and not spec.is_free_form
        return is_ordered and all(piece.j <= self._own[piece.row].start for piece in own.pieces)

    def _present(self, slopes: Stencil) -> Stencil:
        """The part of Ty that holds its determinant: if it is causal, the terms with no lag."""
        slopes = slopes.columns_in(self._problem.spec.outputs)
        if self._is_causal:
            slopes = slopes.where(lambda piece: piece.j == self._own[piece.row].start)
        return slopes @ self._generated

    def log_determinant(self) -> tuple[Any, np.ndarray]:
        """log abs(det Ty), and its gradient in θ."""
        matrix = self._present(self._linearisation.data_jacobian) + self._idle
        factor = factorise(matrix, scales=self._scales(matrix), inverted=True)
        gradient = np.zeros((len(self._linearisation.phi), self._linearisation.count))
        for k, change in enumerate(self._linearisation.mixed):
            gradient[:, k] = factor.trace(self._present(change))
        singular = sum(mask.any(-1) for mask in factor.deficient.values())
        return np.where(singular, -np.inf, factor.log_determinant()), gradient

    def _scales(self, matrix: Stencil) -> tuple[Vector, Vector]:
        """Rows in units of their errors, and columns that then have a unit sum."""
        rows = {
            number: np.broadcast_to(variance**-0.5, (len(variance), matrix.sizes[number]))
            for number, variance in self._noisy.row_variances().items()
        }
        sums = matrix.map(abs).T(rows)
        return rows, {number: 1 / np.where(sums[number] > 0, sums[number], 1.0) for number in rows}

    @cached
    def couplings(self) -> list[Stencil]:
        """∂Ty/∂θk, placed where it enters the matrix of ``joint``."""
        return [
            self._shifted(change @ self._generated, rows=False)
            for change in self._linearisation.mixed
        ]

    def joint(self, added: Stencil | None = None) -> Factor:
        """The factor of [[K, 0], [Λg, Ty]], where K is the frame's system, plus ``added``.

        Its trace along ``couplings[k]`` is −tr(P ∂Ty/∂θk Ty⁻¹ Λg), with no dense inverse.
        """
        linearisation = self._noisy
        system, innovations = linearisation.system.matrix, linearisation.equation_root
        own = self._linearisation.data_jacobian @ self._generated + self._idle
        matrix = self._shifted(own) + self._shifted(innovations.outer(innovations), columns=False)
        for part in (
            system,
            *(c.pattern() for c in self.couplings),
            *([added] if added else []),
        ):
            matrix += part
        scales, (rows, columns) = balance(system), self._scales(own)
        down = scales | {
            Block(Kind.OUTPUT, number): 1e-3 * values for number, values in rows.items()
        }
        across = scales | {Block(Kind.OUTPUT, number): values for number, values in columns.items()}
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
    return sum(
        int(layout.measured(output.variable).sum() - layout.measured(key).sum())
        for key, output in outputs
        if output and not output.fixed and output.variable in uncertain
    )
