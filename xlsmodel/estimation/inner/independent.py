"""The sums of a problem whose rows share no errors, from one compiled function of a row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.estimation.inner.compiled import CompiledRow
from xlsmodel.estimation.inner.nearest import STRETCH, Curve, Nearest, nearest
from xlsmodel.estimation.inner.solution import WarmStart
from xlsmodel.estimation.inner.sums import Evaluator, Measure, Sums, Warm, added_up
from xlsmodel.linalg import small
from xlsmodel.linalg.vectors import Vector, select
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.graph.program import Program
from xlsmodel.symbolic.whitened import EQUATION, CurvedRow

# Newton's last step towards a curve squares this share of the typical distance.
# From so many rows on, the search for θ itself ends a step sooner, and the second share will do.
_TOLERANCE, _LONG, _LONG_TOLERANCE = 2e-4, 4000, 3e-3


class _Rows(NamedTuple):
    """One equation, and the arguments for its rows that do not change."""

    equation: CompiledRow
    size: int
    data: list[Numbers]
    rest: list[Numbers | None]
    masked: np.ndarray | None


class _Placed(NamedTuple):
    """The same at some θ. Only a curve has ``nearest`` points."""

    rows: _Rows
    arguments: Sequence[Numbers | None]
    curve: Curve | None = None
    nearest: Nearest | None = None


class IndependentRows(Evaluator):
    def __init__(self, problem: Problem, equations: Sequence[CompiledRow]) -> None:
        self._problem, self._equations = problem, list[_Rows]()
        pieces = problem.noise.unit_root.pieces
        for number, equation in enumerate(equations):
            size, reads = problem.layout.rows[number][:2]
            rest: list[Numbers | None] = [problem.times.get(number)]
            for piece, (_, slot, _) in zip(equation.pieces, equation.row.loadings, strict=True):
                values = np.asarray(pieces[piece].values, float)[()]  # a float would raise on 1/0
                rest.append(values if slot == EQUATION else select(values, reads[slot]))
            masked = problem.masked.get(number)
            self._equations.append(_Rows(equation, size, problem.slots(number), rest, masked))

    def at(self, phi: np.ndarray, warm: Warm) -> Measure:
        return partial(self._sums, self._placed(phi, warm, 0.0, True), len(phi))

    def _sums(self, equations: list[_Placed], members: int, basis: np.ndarray | None) -> Sums:
        parts = []
        for placed in equations:
            equation = placed.rows.equation
            for matrix in self._stretches(placed, equation.row.second, members):
                parts.append(equation.sums(matrix, basis))
        warm = _warm(equations)
        return added_up(parts)._replace(warm=warm) if warm else added_up(parts)

    def slope(self, phi: np.ndarray, warm: Warm, tolerance: float) -> tuple[np.ndarray, Warm]:
        equations = self._placed(phi, warm, tolerance, not warm)
        slopes = [
            placed.rows.equation.slope(matrix)
            for placed in equations
            for matrix in self._stretches(placed, placed.rows.equation.row.first, len(phi))
        ]
        return np.sum(slopes, axis=0), _warm(equations)

    def is_forked(self, phi: np.ndarray) -> np.ndarray:
        equations = self._placed(phi, (), 0.0, True)
        return np.any([placed.nearest.is_forked for placed in equations if placed.nearest], axis=0)

    def _placed(
        self, phi: np.ndarray, warm: Warm, tolerance: float, has_rivals: bool
    ) -> list[_Placed]:
        theta, found = self._problem.parameters(phi), []
        for number, rows in enumerate(self._equations):
            row = rows.equation.row
            arguments = rows.equation.binding.arguments(rows.data, theta, *rows.rest)
            if not isinstance(row, CurvedRow):
                found.append(_Placed(rows, arguments))
                continue
            curve = Curve(row, arguments)
            u = warm[0].errors[number] if warm else np.zeros((len(phi), rows.size))
            u = u if small.every(np.isfinite(u)) else np.nan_to_num(u)
            least = _TOLERANCE if rows.size < _LONG else _LONG_TOLERANCE
            points = nearest(curve, u, rows.masked, max(tolerance, least), has_rivals)
            found.append(_Placed(rows, arguments, curve, points))
        return found

    def _stretches(self, placed: _Placed, program: Program, members: int) -> Iterator[np.ndarray]:
        """The program's outputs as (members, outputs, rows), a stretch of rows at a time."""
        size, masked = placed.rows.size, placed.rows.masked
        for first in range(0, size, STRETCH):
            rows, arguments = slice(first, first + STRETCH), placed.arguments
            if placed.curve and placed.nearest:
                arguments = placed.curve.at(placed.nearest.u, rows)
            elif size > STRETCH:
                arguments = [select(values, rows) for values in arguments]
            shape = len(program.outputs), members, min(STRETCH, size - first)
            matrix: np.ndarray = np.empty(shape, self._problem.precision)
            program.fill(matrix, *arguments)
            if masked is not None:
                np.copyto(matrix, 0.0, where=select(masked, rows))
            yield matrix.swapaxes(0, 1)


def _warm(equations: list[_Placed]) -> Warm:
    errors: Vector = {n: each.nearest.u for n, each in enumerate(equations) if each.nearest}
    return (WarmStart(errors, {}),) if errors else ()
