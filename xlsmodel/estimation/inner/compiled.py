"""Which problems have independent rows, and how the rows of a compiled equation add up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from xlsmodel.blocks import Key, error_key
from xlsmodel.estimation.inner.sums import Sums
from xlsmodel.linalg import small
from xlsmodel.problem.structure import Form, Structure
from xlsmodel.symbolic.kernel import Binding
from xlsmodel.symbolic.whitened import EQUATION, Loading, WhitenedRow, whitened_row

# Beyond so many columns, a matrix product is quicker than a dot product for each pair.
_MOST_DOTS = 8


class _Scatter(NamedTuple):
    """Where in a symmetric matrix over φ some entries of a vector go."""

    places: np.ndarray
    mask: np.ndarray

    def __call__(self, entries: np.ndarray) -> np.ndarray:
        return entries.take(self.places, axis=1) * self.mask


class CompiledRow:
    """One equation of such a problem. ``pieces`` has the place in F of each of its loadings."""

    def __init__(self, binding: Binding, row: WhitenedRow, pieces: list[int], count: int) -> None:
        self.binding, self.row, self.pieces, self._count = binding, row, pieces, count
        self.is_correlated = len({loading.source for loading in row.loadings}) < len(pieces)
        self._width = width = len(row.columns)
        # An equation that lacks some parameters has narrower matrices.
        columns = [binding.columns[k] for k in row.columns]
        self._embedding = None if width == count else np.eye(count)[None, columns]
        firsts = [1 + width * (1 + stack) for stack in range(len(row.stacks))]
        self._stacks = [slice(first, first + width) for first in firsts]
        end = 1 + width * (1 + len(firsts))
        self._shrinking = self._scatter(row.shrinking, end)
        self._second_order = self._scatter(row.weighted_hessian, end + len(row.shrinking))

    def _scatter(self, pairs: Iterable[tuple[int, int]], first: int) -> _Scatter | None:
        places, mask = np.zeros((self._count,) * 2, np.intp), np.zeros((self._count,) * 2)
        for place, pair in enumerate(pairs, first):
            k, j = (self.binding.columns[parameter] for parameter in pair)
            places[k, j], mask[k, j] = places[j, k], mask[j, k] = place, 1.0
        return _Scatter(places, mask) if mask.any() else None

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
        curvature = None
        if self._stacks:
            stacks = [jacobian, *[_turned(matrix[:, rows], turn) for rows in self._stacks]]
            products = [_products(stacks[a], stacks[b]) for a, b in self.row.products]
            curvature = sum(products[1:], products[0])
            if self._shrinking:
                shrinking = self._shrinking(along)
                curvature += shrinking if basis is None else small.congruent(shrinking, basis)
        second_order = self._second_order(along) if self._second_order else None
        metric = _products(jacobian, jacobian)
        return Sums(along[:, width], gradient, metric, curvature, second_order)

    def slope(self, matrix: np.ndarray) -> np.ndarray:
        """The cost and half its gradient, from the result of ``row.first``."""
        along = np.vecdot(matrix, matrix[:, -1:])
        gradient = along[:, :-1] if self._embedding is None else along[:, :-1] @ self._embedding[0]
        return np.column_stack([along[:, -1], gradient])


def _turned(columns: np.ndarray, turn: np.ndarray | None) -> np.ndarray:
    return (columns if turn is None else turn.mT @ columns).astype(float, copy=False)


def _products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    if left.shape[1] > _MOST_DOTS:
        return left @ right.mT
    return np.vecdot(left[:, :, None], right[:, None])


class _Reader(NamedTuple):
    """The one slot of one equation that reads a block, and at what lag."""

    equation: int
    slot: int
    offset: int | None


def _sole_readers(structure: Structure) -> dict[Key, _Reader] | None:
    """For each block that errors move, its reader; or None if one error reaches two rows."""
    equations = structure.kernel.spec.equations
    counts = Counter(slot.variable for equation in equations for slot in equation.slots)
    readers: dict[Key, _Reader] = {}
    for number, equation in enumerate(equations):
        readers[error_key(number)] = _Reader(number, EQUATION, None)
        for s, slot in enumerate(equation.slots):
            if counts[slot.variable] == 1 and not slot.fixed and slot.variable in structure.series:
                readers[slot.variable] = _Reader(number, s, slot.offset)
    reached: dict[Key, tuple[int, int | None]] = {}
    for moved, source, form in structure.sparsity:
        if moved not in readers or form is Form.GENERAL:
            return None
        row = readers[moved].equation, readers[moved].offset
        if reached.setdefault(source, row) != row:
            return None
    return readers


def compiled_rows(structure: Structure) -> tuple[CompiledRow, ...] | None:
    """The equations, if each row's cost is its own squared residual over a positive variance."""
    if structure.losses or structure.has_free_blocks or not (readers := _sole_readers(structure)):
        return None
    found, uses = [], Counter(source for _, source, _ in structure.sparsity)
    numbers = {source: number for number, source in enumerate(uses)}
    for number, binding in enumerate(structure.kernel.bindings):
        template, pieces, loadings, has_sure_error = binding.template, [], [], False
        for piece, (moved, source, form) in enumerate(structure.sparsity):
            if readers[moved].equation == number:
                slot, slopes = readers[moved].slot, template.data_jacobian
                pieces.append(piece)
                loadings.append(Loading(numbers[source], slot, form is Form.CONSTANT))
                is_steady = slot == EQUATION or bool(
                    slot in slopes and template.taken(slopes[slot]).value
                )
                has_sure_error |= is_steady and form is not Form.WITH_ZEROS and uses[source] == 1
        # Otherwise a row may have no error at all, and then binds the parameters exactly.
        if not has_sure_error or (row := whitened_row(template, tuple(loadings))) is None:
            return None
        found.append(CompiledRow(binding, row, pieces, len(structure.kernel.free)))
    return tuple(found)
