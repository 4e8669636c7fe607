"""The sums of a problem whose rows share no errors, from one compiled function of a row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.blocks import error_key
from xlsmodel.estimation.inner.sums import Evaluator, Measure, Sums, Warm, added_up
from xlsmodel.linalg import small
from xlsmodel.linalg.vectors import select
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.structure import Form, Structure
from xlsmodel.symbolic.graph.program import Program
from xlsmodel.symbolic.kernel import Binding
from xlsmodel.symbolic.whitened import Spread, WhitenedRow, whitened_row

# Rows are worked out so many at a time. Their arrays then stay in the processor's cache, and
# OpenBLAS keeps a dot product on one core.
_STRETCH = 8192
# Beyond so many columns, a matrix product is quicker than a dot product for each pair.
_MOST_DOTS = 8


class _Scatter(NamedTuple):
    """Where in a symmetric matrix over φ some entries of a vector go."""

    index: np.ndarray
    mask: np.ndarray

    def __call__(self, entries: np.ndarray) -> np.ndarray:
        return entries.take(self.index, axis=1) * self.mask


class CompiledRow:
    """One equation of such a problem. ``pieces`` has the place in F of each of its spreads."""

    def __init__(self, binding: Binding, row: WhitenedRow, pieces: list[int], count: int) -> None:
        self.binding, self.row, self.pieces, self._count = binding, row, pieces, count
        self._width = len(row.columns)
        # An equation that lacks some parameters has narrower matrices.
        own_columns = [binding.columns[k] for k in row.columns]
        self._embedding = None if self._width == count else np.eye(count)[None, own_columns]
        self._shrinking = self._scatter(row.shrinking, 0)
        self._bending = self._scatter(row.weighted_hessian, len(row.shrinking))

    def _scatter(self, pairs: Iterable[tuple[int, int]], first: int) -> _Scatter | None:
        index, mask = np.zeros((self._count,) * 2, np.intp), np.zeros((self._count,) * 2)
        for place, pair in enumerate(pairs, first):
            k, j = (self.binding.columns[parameter] for parameter in pair)
            index[k, j], mask[k, j] = index[j, k], mask[j, k] = place, 1.0
        return _Scatter(index, mask) if mask.any() else None

    def sums(self, matrix: np.ndarray, basis: np.ndarray | None) -> Sums:
        """From the result of ``row.second``, as (members, outputs, rows)."""
        width, turn = self._width, basis
        if self._embedding is not None:
            turn = self._embedding if basis is None else self._embedding @ basis
        jacobian, residual = matrix[:, :width], matrix[:, width, None]
        along = np.vecdot(matrix, residual)
        if turn is None and matrix.dtype == float:
            gradient = along[:, :width]
        else:
            along, jacobian = along.astype(float, copy=False), _turned(jacobian, turn)
            gradient = np.vecdot(jacobian, residual).astype(float, copy=False)
        curvature = second_order = None
        seconds = along[:, (1 + self.row.is_coupled) * width + 1 :]
        if self._shrinking:
            shrinking = self._shrinking(seconds)
            curvature = _gram(_turned(matrix[:, width + 1 : 2 * width + 1], turn))
            curvature += shrinking if basis is None else small.congruent(shrinking, basis)
        if self._bending:
            second_order = self._bending(seconds)
        return Sums(along[:, width], gradient, _gram(jacobian), curvature, second_order)

    def slope(self, matrix: np.ndarray) -> np.ndarray:
        """From the result of ``row.first``."""
        along = np.vecdot(matrix, matrix[:, -1:])
        gradient = along[:, :-1] if self._embedding is None else along[:, :-1] @ self._embedding[0]
        return np.column_stack([along[:, -1], gradient])


def _turned(columns: np.ndarray, turn: np.ndarray | None) -> np.ndarray:
    return (columns if turn is None else turn.mT @ columns).astype(float, copy=False)


def _gram(columns: np.ndarray) -> np.ndarray:
    if columns.shape[1] > _MOST_DOTS:
        return columns @ columns.mT
    return np.vecdot(columns[:, :, None], columns[:, None])


def compiled_rows(structure: Structure) -> tuple[CompiledRow, ...] | None:
    """The equations, if each row's cost is its own squared residual over a positive variance."""
    kernel, spec = structure.kernel, structure.kernel.spec
    if not kernel.linear_in_data or structure.losses or structure.has_free_blocks:
        return None
    readers = Counter(slot.variable for equation in spec.equations for slot in equation.slots)
    places: dict[object, tuple[int, int | None, int | None]] = {}
    for number, equation in enumerate(spec.equations):
        places[error_key(number)] = number, None, None
        for s, slot in enumerate(equation.slots):
            if readers[slot.variable] == 1 and not slot.fixed and slot.variable in structure.series:
                places[slot.variable] = number, s, slot.offset
    sources: dict[object, set[tuple[int, int | None]]] = {}
    for row, column, form in structure.sparsity:
        if row not in places or form is Form.GENERAL:
            return None
        sources.setdefault(column, set()).add((places[row][0], places[row][2]))
    if any(len(reached) > 1 for reached in sources.values()):
        return None
    found, numbers = [], {column: number for number, column in enumerate(sources)}
    uses = Counter(column for _, column, _ in structure.sparsity)
    for number, binding in enumerate(kernel.bindings):
        pieces, spreads, has_own_error = [], [], False
        for piece, (row, column, form) in enumerate(structure.sparsity):
            if places[row][0] == number:
                slot, slopes = places[row][1], binding.template.data_jacobian
                pieces.append(piece)
                spreads.append(Spread(numbers[column], slot, form is Form.CONSTANT))
                is_steady = slot is None or bool(
                    slot in slopes and binding.template.taken(slopes[slot]).value
                )
                has_own_error |= is_steady and form is not Form.WITH_ZEROS and uses[column] == 1
        # Otherwise a row may have no error at all, and then binds the parameters exactly.
        if not has_own_error:
            return None
        row = whitened_row(binding.template, tuple(spreads))
        found.append(CompiledRow(binding, row, pieces, len(kernel.free)))
    return tuple(found)


class _Stretch(NamedTuple):
    """Some rows of one equation, and the arguments for them that do not change."""

    equation: CompiledRow
    size: int
    data: list[Numbers]
    rest: list[Numbers | None]
    masked: np.ndarray | None


class IndependentRows(Evaluator):
    def __init__(self, problem: Problem, equations: Sequence[CompiledRow]) -> None:
        self._problem, self._stretches = problem, list[_Stretch]()
        pieces = problem.noise.unit_root.pieces
        for number, equation in enumerate(equations):
            size, reads = problem.layout.rows[number][:2]
            rest = [problem.times.get(number)]
            for piece, (_, slot, _) in zip(equation.pieces, equation.row.spreads, strict=True):
                values = np.float64(pieces[piece].values)  # a Python number would raise on 1/0
                rest.append(values if slot is None else select(values, reads[slot]))
            whole = _Stretch(
                equation, size, problem.slots(number), rest, problem.masked.get(number)
            )
            self._stretches += _cut(whole) if size > _STRETCH else [whole]

    def at(self, phi: np.ndarray, warm: Warm) -> Measure:
        return partial(self._sums, self._problem.parameters(phi), len(phi))

    def _sums(self, theta: list[Numbers], members: int, basis: np.ndarray | None) -> Sums:
        return added_up(
            [
                part.equation.sums(
                    self._rows(part, part.equation.row.second, theta, members), basis
                )
                for part in self._stretches
            ]
        )

    def slope(self, phi: np.ndarray, warm: Warm, tolerance: float) -> tuple[np.ndarray, Warm]:
        theta = self._problem.parameters(phi)
        slopes = [
            part.equation.slope(self._rows(part, part.equation.row.first, theta, len(phi)))
            for part in self._stretches
        ]
        return np.sum(slopes, axis=0), ()

    def _rows(
        self, part: _Stretch, program: Program, theta: list[Numbers], members: int
    ) -> np.ndarray:
        matrix = np.empty((len(program.outputs), members, part.size), self._problem.precision)
        program.fill(matrix, *part.equation.binding.arguments(part.data, theta, *part.rest))
        if part.masked is not None:
            np.copyto(matrix, 0.0, where=part.masked)
        return matrix.swapaxes(0, 1)


def _cut(whole: _Stretch) -> list[_Stretch]:
    count, parts = -(-whole.size // _STRETCH), []
    for k in range(count):
        rows = slice(k * whole.size // count, (k + 1) * whole.size // count)
        data, rest = ([select(array, rows) for array in arrays] for arrays in whole[2:4])
        size = rows.stop - rows.start
        parts.append(_Stretch(whole.equation, size, data, rest, select(whole.masked, rows)))
    return parts
