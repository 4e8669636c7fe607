"""A model as g = (A0 + Σ x̃ₙ Aₙ) v(θ), equations (7) and (8) of Yeredor and Weinstein."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import sympy
from scipy import sparse

from xlsmodel.arrays import Numbers
from xlsmodel.blocks import Key
from xlsmodel.caching import cached
from xlsmodel.errors import DataError, listed
from xlsmodel.estimation.groups import with_labels
from xlsmodel.linalg.memory import require_memory
from xlsmodel.problem.input.aliases import by_entry
from xlsmodel.problem.input.numbers import as_numbers
from xlsmodel.problem.input.tables import read_tables
from xlsmodel.problem.input.vectors import taken_apart, with_entries
from xlsmodel.problem.layout import Layout
from xlsmodel.problem.options import Options
from xlsmodel.problem.samples import arrange, by_name, read_columns, read_initial
from xlsmodel.results.canvas import pyplot
from xlsmodel.symbolic.calculus import numeric
from xlsmodel.symbolic.formulas.separation import Entry, separate
from xlsmodel.symbolic.linearity import declared_kernel, require_pseudo_linear
from xlsmodel.symbolic.matrices import Matrices
from xlsmodel.symbolic.names import entry_name, shapes_among, split_name
from xlsmodel.symbolic.spec import INDEX, Spec

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

    from xlsmodel.arguments import Data, Initial, Parameters, TableLike

MAX_SAMPLES = 10**8
_BYTES_PER_NON_ZERO = 32.0  # its matrix, row, column and value
# The most that a picture shows, and the most whose cells have room for text.
_MOST_ROWS = 40
_MOST_LABELLED_ROWS, _MOST_LABELLED_COLUMNS = 20, 10


@dataclass(frozen=True, eq=False, repr=False)
class PseudoLinearForm:
    """A model's equations on a record, as A(x̃) v(θ) with A(x̃) = A0 + Σ x̃ₙ Aₙ.

    Attributes
    ----------
    A
        A0..AN, as sparse arrays. Rows run equation by equation, then by sample.
    v
        A sympy column: 1, then the parameters or functions of them.
    parameters
        The order of ``theta``.
    lengths
        The entries of each variable in x̃, in order; None for a scalar.

    Examples
    --------
    >>> import xlsmodel as xm
    >>> form = xm.Model("y[t] = a*y[t-1]", parameters="a").compile(3)
    >>> form.T([0.5]).toarray()
    array([[-0.5,  1. ,  0. ],
           [ 0. , -0.5,  1. ]])
    """

    A: Matrices
    v: sympy.ImmutableMatrix
    parameters: tuple[str, ...]
    lengths: Mapping[str, int | None]

    @cached
    def x(self) -> list[str]:
        """The labels of the N entries of x̃. ``x[n]`` multiplies ``A[n + 1]``."""
        return [
            entry_name(base, entry if length is None else [sample, *entry])
            for (base, entry), length in zip(
                map(split_name, self.lengths), self.lengths.values(), strict=True
            )
            for sample in range(length or 1)
        ]

    def matrix(self, x: ArrayLike | TableLike) -> sparse.csr_array:
        """A(x̃), from the N entries or from a table of the variables."""
        is_structured = isinstance(x, np.ndarray) and x.dtype.names
        if isinstance(x, Mapping) or hasattr(x, "columns") or is_structured:
            tables, _ = read_tables(taken_apart(x, shapes_among(self.lengths)))
            parts = [np.ravel(tables[0].column(name)) for name in self.lengths]
            x = np.concatenate(parts) if parts else []
        A = self.A
        weights = np.r_[1.0, _vector(x, len(A) - 1, "x")]
        return sparse.csr_array((A.value * weights[A.matrix], (A.row, A.column)), shape=A.shape[1:])

    def T(self, theta: Parameters) -> sparse.csr_array:
        """[A1 v, ..., AN v], so that g = t0 + T x̃. ``theta`` is a vector or a mapping."""
        A = self.A
        span = slice(np.searchsorted(A.matrix, 1), None)
        values = A.value[span] * self._v(theta)[A.column[span]]
        return sparse.csr_array(
            (values, (A.row[span], A.matrix[span] - 1)), (A.shape[1], len(A) - 1)
        )

    def t0(self, theta: Parameters) -> np.ndarray:
        """A0 v, the part of g that holds no uncertain data."""
        return self.A[0] @ self._v(theta)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw where each matrix has its non-zeros: colour n for An, and a cross for A0.

        Up to 40 rows are shown. Returns the matplotlib axes.
        """
        ax = ax or pyplot().subplots(layout="constrained")[1]
        A, shown = self.A, min(self.A.shape[1], _MOST_ROWS)
        data, constant = (A.row < shown) & (A.matrix > 0), (A.row < shown) & (A.matrix == 0)
        cells: dict[tuple[int, int], list[int]] = {}
        for n, row, column in zip(A.matrix[data], A.row[data], A.column[data], strict=True):
            cells.setdefault((row, column), []).append(n)
        picture = np.full((shown, A.shape[2]), np.nan)
        for (row, column), numbers in cells.items():
            picture[row, column] = numbers[0]
            if shown <= _MOST_LABELLED_ROWS and A.shape[2] <= _MOST_LABELLED_COLUMNS:
                label = ", ".join(f"A{n}" for n in numbers[:2]) + ", ..." * (len(numbers) > 2)
                ax.text(column, row, label, ha="center", va="center", fontsize="small")
        image = ax.imshow(picture, aspect="auto", cmap="turbo", alpha=0.55)
        ax.scatter(A.column[constant] - 0.35, A.row[constant], marker="x", color="black")
        ax.figure.colorbar(image, ax=ax, label="n of the matrix An (× marks A0)")
        is_crowded = len(self.v) > _MOST_LABELLED_COLUMNS
        ax.set_xticks(range(len(self.v)), map(str, self.v), rotation=90 * is_crowded)
        ax.locator_params(axis="y", integer=True)
        ax.set(xlabel="entry of v", ylabel="row", title=f"A(x̃), {shown} of {A.shape[1]} rows")
        return ax

    def _v(self, theta: Parameters) -> np.ndarray:
        if hasattr(theta, "items"):
            theta = taken_apart(dict(theta.items()), shapes_among(self.parameters))
            given = by_name(theta, self.parameters, "theta", "parameter")
            if missing := [name for name in self.parameters if name not in given]:
                raise DataError(f"theta has no value for {listed(missing)}.")
            theta = [given[name] for name in self.parameters]
        values = _vector(theta, len(self.parameters), "theta")
        known = dict(zip(map(sympy.Symbol, self.parameters), values, strict=True))
        v = np.array(_evaluate(list(self.v), known))
        if not np.isfinite(v).all():
            raise DataError(f"{self.v[int(np.argmin(np.isfinite(v)))]} has no value at this theta.")
        return v

    def __repr__(self) -> str:
        return f"PseudoLinearForm(A={self.A!r}, v=[{', '.join(map(str, self.v))}])"


def compile_form(
    spec: Spec, n_or_data: int | Data, initial: Initial | None = None, strict: bool = True
) -> PseudoLinearForm:
    """The matrices of a model for a number of samples, or for a table."""
    if spec.groups.groupings and not np.isscalar(n_or_data):
        # ACM is the method that works on this form.
        spec = with_labels(spec, read_tables(n_or_data)[0], Options(solver="acm"))
    kernel = declared_kernel(spec)
    if strict and kernel.linear_in_data:
        require_pseudo_linear(kernel, "With strict=False, v may hold functions of the parameters.")
    separation = separate(kernel)
    layout, values = arrange(
        spec, _columns(spec, n_or_data), read_initial(spec, by_entry(spec, initial))
    )

    # The matrix that each stored sample multiplies. Initial samples are constants, so theirs is A0.
    numbers, lengths, count = {}, {}, 1
    for name in sorted(kernel.roles.uncertain):
        numbers[name], first = np.zeros(layout.sizes[name], np.intp), count
        for span in layout.spans(name):
            numbers[name][span] = np.arange(count, count := count + span.stop - span.start)
        lengths[name] = (
            None if layout.lengths[name] is None and count == first + 1 else count - first
        )

    blocks, height = [(*np.zeros((3, 0), np.intp), np.zeros(0))], 0
    for equation, entries in enumerate(separation.entries):
        rows, found = _non_zeros(layout, equation, entries, values, numbers)
        blocks += [(n, row + height, column, value) for n, row, column, value in found]
        height += rows
    matrix, row, column, value = map(np.concatenate, zip(*blocks, strict=True))
    order = np.argsort(matrix, kind="stable")
    order = order[value[order] != 0]
    shape = count, height, len(separation.v)
    A = Matrices(shape, matrix[order], row[order], column[order], value[order])
    return PseudoLinearForm(A, sympy.ImmutableMatrix(separation.v), spec.parameters, lengths)


def _columns(spec: Spec, n_or_data: object) -> dict[str, list[np.ndarray]]:
    if not np.isscalar(n_or_data) or isinstance(n_or_data, str):
        # Only known variables need values; any one series gives the others their length.
        tables, _ = read_tables(with_entries([spec], n_or_data))
        columns = read_columns(spec, tables, optional=set(spec.variables) - spec.known)
        return columns if spec.series.intersection(columns) else read_columns(spec, tables)
    n = n_or_data
    if isinstance(n, bool) or not isinstance(n, int | np.integer) or not 0 < n <= MAX_SAMPLES:
        raise DataError(f"n must be a whole number from 1 to {MAX_SAMPLES:,}, not {n!r}.")
    if spec.groups.groupings:
        raise DataError("the matrices depend on the labels of the groups. Pass a table with them.")
    if spec.known:
        raise DataError(
            f"the matrices hold the values of {listed(sorted(spec.known))}, declared known. "
            "Pass a table with them in place of the number of samples."
        )
    terms = sum(len(equation.slots) for equation in spec.equations)
    require_memory(_BYTES_PER_NON_ZERO * int(n) * terms, f"the list of non-zeros for {n:,} samples")
    sized = spec.variables if len(spec.variables) == 1 else sorted(spec.series)
    return {name: [np.zeros(int(n))] for name in sized}


def _non_zeros(
    layout: Layout,
    number: int,
    entries: Sequence[Entry],
    values: Mapping[Key, np.ndarray],
    numbers: Mapping[str, np.ndarray],
) -> tuple[int, list[tuple[np.ndarray, ...]]]:
    """How many rows an equation has, and (matrix, row, column, value) for each of its entries."""
    equation, rows = layout.spec.equations[number], layout.rows[number]
    counted = np.arange(rows.size) if rows.record is None else np.flatnonzero(rows.record >= 0)
    if not len(counted):
        raise DataError(
            f"{layout.spec.title(number)} has no rows: {max(layout.samples)} samples are too few "
            "for its shifts. Give more, or give the samples before the record with initial=."
        )

    def each_row(array: ArrayLike) -> np.ndarray:
        return np.broadcast_to(array, rows.size)[counted]

    reads = dict(zip(equation.slots, rows.reads, strict=True))
    samples = {slot.symbol: each_row(values[slot.variable][0, at]) for slot, at in reads.items()}
    if layout.spec.counts_samples:
        samples[INDEX] = each_row(rows.times).astype(float)
    row = np.arange(len(counted))
    found: list[tuple[np.ndarray, ...]] = []
    coefficients = _evaluate([entry.coefficient for entry in entries], samples)
    for (slot, column, _), coefficient in zip(entries, coefficients, strict=True):
        n, value = np.zeros_like(row), np.broadcast_to(coefficient, row.shape)
        if slot is not None:
            n = each_row(numbers[slot.variable][reads[slot]])
            value = value * np.where(n == 0, samples[slot.symbol], 1.0)
        if not np.isfinite(value).all():
            raise DataError(
                f"row {np.argmin(np.isfinite(value))} of {layout.spec.title(number)} has no value: "
                "a known variable is missing there, or is outside the domain of a function."
            )
        found.append((n, row, np.full_like(row, column), value))
    return len(counted), found


def _evaluate(
    expressions: list[sympy.Expr], values: Mapping[sympy.Symbol, Numbers]
) -> list[Numbers]:
    if all(expression.is_Number for expression in expressions):
        return [float(expression) for expression in expressions]  # spares generating a function
    function = numeric(list(values), expressions)
    with np.errstate(all="ignore"):
        return function(*values.values())


def _vector(given: object, length: int, what: str) -> np.ndarray:
    vector = np.atleast_1d(as_numbers(given, what))
    if vector.shape != (length,):
        raise DataError(f"{what} has shape {vector.shape}, but needs {length} values.")
    return vector
