"""From the matrices A0..AN to a Spec of one equation, with no symbolic work for each row.

The rows are laid over each other. The equation has a slot for each place that an entry of x takes
in some row, and a coefficient that differs from row to row is a function of the row's number.
"""

from __future__ import annotations

from functools import partial

import numpy as np
import sympy

from xlsmodel.errors import ModelError
from xlsmodel.symbolic.calls import Call, Handle
from xlsmodel.symbolic.declare import declare
from xlsmodel.symbolic.graph.opaque import Opaque
from xlsmodel.symbolic.graph.supplied import Supplied
from xlsmodel.symbolic.listing import Listing
from xlsmodel.symbolic.matrices import Matrices, read_matrices
from xlsmodel.symbolic.spec import INDEX, Equation, Glossary, Slot, Spec, Statement

# Of the equation, and of them times its rows, which are stored.
MOST_TERMS, MOST_COEFFICIENTS = 10_000, 10**8

_TEXT = "(A0 + x[0]*A1 + ... + x[N-1]*AN) @ [1, theta] = 0"
_DOUBT = (
    "the rows of the matrices do not each hold one entry of x of their own that no parameter "
    "multiplies. Write the model as equations, and name their outputs."
)


def spec_from_matrices(matrices: object) -> Spec:
    """The model (A0 + Σ x[n] A(n+1)) [1, theta[1], ...]' = 0."""
    A = read_matrices(matrices)
    count, height, width = A.shape
    order = np.lexsort((A.column, A.matrix, A.row))
    matrix, row, column, value = (each[order] for each in (A.matrix, A.row, A.column, A.value))
    slot, plain = _places(matrix, row, column)
    # A term is a slot, or none for A0, times an entry of v.
    kinds, term = np.unique((slot + 1) * width + column, return_inverse=True)
    _require_room(A, len(kinds))
    coefficients = np.zeros((len(kinds), height), value.dtype)
    coefficients[term, row] = value

    # An unused slot reads the newest entry of its row, and so links it to no other row.
    reads = slot >= 0
    spare = np.arange(height) % (count - 1)
    spare[row[reads]] = 0
    np.maximum.at(spare, row[reads], matrix[reads] - 1)
    picks = np.tile(spare, (max(slot.max(initial=0), 0) + 1, 1))
    is_used = np.zeros(picks.shape, bool)
    picks[slot[reads], row[reads]], is_used[slot[reads], row[reads]] = matrix[reads] - 1, True

    slots = tuple(Slot("x", offset, fixed=True) for offset in range(len(picks)))
    parameters = tuple(f"theta[{k}]" for k in range(1, width))
    data, v = [1, *(each.symbol for each in slots)], [1, *map(sympy.Symbol, parameters)]
    terms = (
        _coefficient(number, values) * data[kind // width] * v[kind % width]
        for number, (kind, values) in enumerate(zip(kinds.tolist(), coefficients, strict=True))
    )
    # A row generates its only plain entry; or of several, the one that is its newest entry of all.
    is_clear = plain == 1 or (plain > 1 and (picks[0] == spare).all())
    has_outputs = is_clear and is_used[0].all() and len(np.unique(picks[0])) == height
    equation = Equation(
        sympy.Add(*terms), sympy.S.Zero, slots, _TEXT, slots[0] if has_outputs else None
    )
    return Spec(
        (equation,),
        parameters,
        ("x",),
        doubt=None if has_outputs else _DOUBT,
        glossary=Glossary(listing=Listing(A.shape, matrix, row, column, value, picks, is_used)),
        statements=(Statement(_TEXT),),
    )


def row_by_row(spec: Spec) -> Spec:
    """The same model with an equation for each row, for whatever shows formulas."""
    return declare([*spec.listing.texts()], spec.parameters) if spec.listing else spec


def _places(matrix: np.ndarray, row: np.ndarray, column: np.ndarray) -> tuple[np.ndarray, int]:
    """The slot of each non-zero, or −1 in A0; and how many of the first slots meet no parameter.

    Within a row, the entries of x that reach the same last column are ranked from the newest.
    """
    is_last = (np.diff(matrix, append=-1) != 0) | (np.diff(row, append=-1) != 0)
    entry = np.cumsum(is_last) - is_last
    kind, row = np.where(matrix > 0, column, -1)[is_last], row[is_last]
    order = np.lexsort((-np.arange(len(row)), row, kind))
    is_first = (np.diff(kind[order], prepend=-2) != 0) | (np.diff(row[order], prepend=-1) != 0)
    rank, places = np.empty_like(order), np.arange(len(order))
    rank[order] = places - np.maximum.accumulate(places * is_first)
    counts = np.zeros(kind.max(initial=0) + 1, int)
    np.maximum.at(counts, kind[kind >= 0], rank[kind >= 0] + 1)
    slots = np.where(kind >= 0, (np.cumsum(counts) - counts)[kind] + rank, -1)
    return slots[entry], int(counts[0])


def _require_room(A: Matrices, terms: int) -> None:
    height = A.shape[1]
    if terms > MOST_TERMS or terms * height > MOST_COEFFICIENTS:
        counts = np.bincount(A.row)
        raise ModelError(
            f"laid over each other, the {height:,} rows of the matrices have {terms:,} terms; row "
            f"{counts.argmax()} alone has {counts.max():,}. The limit is {MOST_TERMS:,} terms, and "
            f"{MOST_COEFFICIENTS:,} for the terms times the rows."
        )


def _coefficient(number: int, values: np.ndarray) -> sympy.Expr:
    if np.iscomplexobj(values):
        parts = (_coefficient(2 * number + k, p) for k, p in enumerate((values.real, values.imag)))
        return next(parts) + sympy.I * next(parts)
    if (values == values[0]).all():
        return sympy.Rational(float(values[0]))
    return Call(Handle(_ByRow(f"c{number}", number, partial(np.take, values))), INDEX)


class _ByRow(Supplied):
    """A table of numbers, in which the index looks one up."""

    def __reduce__(self) -> tuple[object, ...]:
        return _ByRow, (self.name, self.number, self.function)

    def operation(self, places: tuple[int, ...] = ()) -> Opaque:
        return Opaque(
            f"by_row_{self.number}",
            lambda row: np.asarray(self.function(np.asarray(row, int))),
            lambda operands, _: operands[0].graph.zero,
        )
