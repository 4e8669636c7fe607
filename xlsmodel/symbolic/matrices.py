"""From the matrices A0..AN of a pseudo-linear model back to equations."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from xlsmodel.errors import ModelError
from xlsmodel.symbolic.declare import declare
from xlsmodel.symbolic.spec import Spec
from xlsmodel.symbolic.text.transcribe import sum_text


def spec_from_matrices(matrices: object) -> Spec:
    """The model (A0 + Σ x[n] A(n+1)) [1, theta[1], ...]' = 0, one equation for each row."""
    arrays = []
    if isinstance(matrices, Iterable) and getattr(matrices, "ndim", 3) in (1, 3):
        arrays = [_checked(n, matrix) for n, matrix in enumerate(matrices)]
    if len(arrays) < 2:
        raise ModelError("give a list [A0, A1, ..., AN]: A0, and one matrix for each entry of x.")
    height, width = arrays[0].shape
    rows: list[list[str]] = [[] for _ in range(height)]
    for n, array in enumerate(arrays):
        if array.shape != (height, width):
            raise ModelError(f"A{n} has shape {array.shape}, but A0 has {(height, width)}.")
        for row, column, value in zip(array.row, array.col, array.data.tolist(), strict=True):
            rows[row].append(_term(value, n, column))
    # A zero term keeps a parameter, the last sample or a row that the matrices leave empty.
    used = {column for array in arrays for column in array.col.tolist()}
    rows[0] += [_term(0, 0, column) for column in range(1, width) if column not in used]
    if not arrays[-1].nnz:
        rows[0].append(_term(0, len(arrays) - 1, 0))
    for terms in rows:
        if not any("[" in term for term in terms):
            terms.append(_term(0, 1, 0))
    return declare([f"{sum_text(terms)} = 0" for terms in rows], "theta" if width > 1 else ())


def _term(value: complex, n: int, column: int) -> str:
    factors = [f"theta[{column}]"] * bool(column) + [f"x[{n - 1}]"] * bool(n)
    if factors and value in (1, -1):
        return "-" * (value == -1) + "*".join(factors)
    return "*".join([repr(value).removesuffix(".0"), *factors])


def _checked(n: int, matrix: object) -> sparse.coo_array:
    try:
        array = sparse.coo_array(matrix if sparse.issparse(matrix) else np.array(matrix, complex))
    except (TypeError, ValueError):
        raise ModelError(f"A{n} is not a matrix of numbers.") from None
    if array.ndim != 2 or 0 in array.shape:
        raise ModelError(f"A{n} has shape {array.shape}, but needs rows and columns.")
    if not np.isfinite(array.data).all():
        raise ModelError(f"A{n} holds a value that is not finite.")
    array = array.copy() if array.data.imag.any() else array.real.astype(float)
    array.eliminate_zeros()
    return array
