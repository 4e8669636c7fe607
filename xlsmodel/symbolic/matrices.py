"""The matrices A0..AN of a pseudo-linear model, as one list of non-zeros."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from scipy import sparse

from xlsmodel.errors import ModelError


@dataclass(frozen=True, eq=False, repr=False)
class Matrices(Sequence[sparse.csr_array]):
    """A0..AN as one list of non-zeros, sorted by matrix. Each is built when it is asked for."""

    shape: tuple[int, int, int]
    matrix: np.ndarray
    row: np.ndarray
    column: np.ndarray
    value: np.ndarray

    def __len__(self) -> int:
        return self.shape[0]

    @overload
    def __getitem__(self, n: int) -> sparse.csr_array: ...

    @overload
    def __getitem__(self, n: slice) -> list[sparse.csr_array]: ...

    def __getitem__(self, n: int | slice) -> sparse.csr_array | list[sparse.csr_array]:
        if isinstance(n, slice):
            return [self[each] for each in range(len(self))[n]]
        if not -len(self) <= operator.index(n) < len(self):
            raise IndexError(f"there is no A[{n}]: the matrices are A[0] to A[{len(self) - 1}].")
        span = slice(*np.searchsorted(self.matrix, [n % len(self), n % len(self) + 1]))
        places = self.row[span], self.column[span]
        return sparse.csr_array((self.value[span], places), shape=self.shape[1:])

    def __repr__(self) -> str:
        return f"<A[0] to A[{len(self) - 1}], each {self.shape[1]} x {self.shape[2]}>"


def read_matrices(given: Any) -> Matrices:
    """From a list of dense or sparse matrices, or one array of three axes. It is a copy."""
    if isinstance(given, Matrices):
        shape, parts = given.shape, [given.matrix, given.row, given.column, given.value]
    elif sparse.issparse(given) and given.ndim == 3:
        shape, parts = given.shape, [*given.coords, given.data]
    elif isinstance(given, Iterable) and getattr(given, "ndim", 3) in (1, 3):
        shape, parts = _gathered([_non_zeros(n, matrix) for n, matrix in enumerate(given)])
    else:
        shape, parts = (0, 0, 0), []
    if shape[0] < 2:
        raise ModelError("give a list [A0, A1, ..., AN]: A0, and one matrix for each entry of x.")
    if 0 in shape:
        raise ModelError(f"A0 has shape {shape[1:]}, but needs rows and columns.")
    *coordinates, value = parts
    if not (is_finite := np.isfinite(value)).all():
        raise ModelError(f"A{coordinates[0][is_finite.argmin()]} holds a value that is not finite.")
    # A sparse format may hold a place twice, which stands for the sum.
    places, owners = np.unique(np.ravel_multi_index(coordinates, shape), return_inverse=True)
    sums = np.zeros(len(places), complex if value.imag.any() else float)
    np.add.at(sums, owners, value if value.imag.any() else value.real)
    matrix, row, column = np.unravel_index(places[sums != 0], shape)
    return Matrices(shape, matrix, row, column, sums[sums != 0])


def _non_zeros(n: int, matrix: Any) -> tuple[Any, ...]:
    """Its shape, rows, columns and values, without the cost of converting a sparse format."""
    kind = matrix.format if sparse.issparse(matrix) else None
    try:
        matrix = matrix if kind else np.asarray(matrix, complex)
    except (TypeError, ValueError):
        raise ModelError(f"A{n} is not a matrix of numbers.") from None
    if len(shape := matrix.shape) != 2:
        raise ModelError(f"A{n} has shape {shape}, but needs rows and columns.")
    if kind is None:
        return shape, *(places := matrix.nonzero()), matrix[places]
    if kind == "csr":
        rows = matrix.indptr[1:].searchsorted(
            np.arange(len(matrix.data), dtype=matrix.indptr.dtype), "right"
        )
        return shape, rows, matrix.indices, matrix.data
    matrix = matrix.tocoo()
    return shape, *matrix.coords, matrix.data


def _gathered(matrices: list[tuple[Any, ...]]) -> tuple[Any, list[np.ndarray]]:
    if not matrices:
        return (0, 0, 0), []
    shapes, *parts = zip(*matrices, strict=True)
    for n, shape in enumerate(shapes):
        if shape != shapes[0]:
            raise ModelError(f"A{n} has shape {shape}, but A0 has {shapes[0]}.")
    owners = np.repeat(np.arange(len(shapes)), [*map(len, parts[0])])
    return (len(shapes), *shapes[0]), [owners, *map(np.concatenate, parts)]
