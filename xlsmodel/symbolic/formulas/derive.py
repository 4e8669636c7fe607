"""The XLS estimator of a model, worked out in symbols.

With r = g(x, θ) and Γ = Λg + T Λx T', the presumed values are x − Λx T' Γ⁻¹ r and the cost is
r' Γ⁻¹ r. Nothing is expanded, solved or inverted in general, so the size limits bound the time.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Integral, Real
from typing import NamedTuple, TypeAlias, TypeVar

import sympy
from sympy import ImmutableMatrix as Matrix
from sympy.matrices.expressions.matexpr import MatrixElement

from xlsmodel.arrays import LARGEST_ERROR
from xlsmodel.errors import DataError, ModelError, suggestion
from xlsmodel.symbolic.formulas.closed_form import Definitions, HeldInverse, closed_form, solved
from xlsmodel.symbolic.formulas.derivation import Derivation
from xlsmodel.symbolic.formulas.separation import Separation, separate
from xlsmodel.symbolic.kernel import Roles, build_kernel
from xlsmodel.symbolic.names import entry_name, family, name_of, names_of, split_name
from xlsmodel.symbolic.spec import INDEX, Slot, Spec
from xlsmodel.symbolic.text.functions import number as literal

MAX_ROWS = 12
MAX_PARAMETERS = 12
MAX_ENTRIES = 200  # terms in all the rows of A
MAX_REPEATED = 2_000  # terms of Γ, counted once for each equation of stationarity

Total = Callable[[sympy.Expr], sympy.Expr]
# The index of a row or a sample: a number, or an expression in the symbol for any row.
Position: TypeAlias = int | sympy.Expr
Name = TypeVar("Name", str, int)


class _Row(NamedTuple):
    equation: int
    position: Position


def derive(
    spec: Spec, sigma: object = None, equation_sigma: object = None, n: int | None = None
) -> Derivation:
    """The estimator for these errors, each a number, a symbol or its name, or an IndexedBase."""
    if spec.groups.groupings:
        raise ModelError(
            "the formulas would depend on the labels of the groups. Derive the model of one group, "
            "or use compile(table)."
        )
    levels = _levels(sigma, spec.variables, "sigma")
    terms = {n: levels.pop(name, sympy.S.One) for name, n in spec.noise_numbers.items()}
    if refused := sorted(levels.keys() & (spec.known | spec.latent)):
        raise ModelError(f"{refused[0]} is declared known or latent, so it takes no sigma.")
    if equation_sigma is None:
        equation_sigma = 0 if levels or terms else 1
    if not isinstance(equation_sigma, Mapping):
        equation_sigma = dict.fromkeys(spec.written, equation_sigma)
    scatter = (
        _levels(equation_sigma, range(len(spec.equations)), "equation_sigma", spec.equation_numbers)
        | terms
    )

    taken = {*spec.parameters, *spec.variables}
    taken.update(str(s) for each in [*levels.values(), *scatter.values()] for s in each.atoms())
    i, count = (_fresh(letter, taken) for letter in "in")
    generic = n is None and spec.is_static and not spec.by_label
    rows = [_Row(number, i) for number in range(len(spec.equations))] if generic else _rows(spec, n)
    _require_small(len(rows), MAX_ROWS, "rows")
    _require_small(len(spec.parameters), MAX_PARAMETERS, "parameters")
    kernel = build_kernel(spec, Roles(frozenset(levels) | spec.latent))
    separation = separate(kernel)
    _require_small(sum(len(separation.entries[e]) for e, _ in rows), MAX_ENTRIES, "terms")
    total: Total = partial(_sum, i, count) if generic else lambda term: term
    A, samples = _system(spec, separation, rows)
    v, theta = Matrix(separation.v), [sympy.Symbol(name) for name in spec.parameters]

    # A latent value is measured as 0, and its columns of T border Γ.
    measured = {
        x: sympy.S.Zero if name in spec.latent else sympy.IndexedBase(name)[at]
        for x, (name, at) in samples.items()
    }
    noisy = [x for x, (name, _) in samples.items() if name in spec.measured]
    free = [x for x in samples if x not in noisy]
    variances = [_at(levels[samples[x][0]], samples[x][1]) ** 2 for x in noisy]
    errors = [_at(scatter.get(number, sympy.S.Zero), at) ** 2 for number, at in rows]
    g = A * v
    T, Tf = (Matrix(len(g), len(x), lambda a, b, x=x: g[a].diff(x[b])) for x in (noisy, free))
    covariance = Matrix(len(noisy), len(g), lambda a, b: variances[a] * T[b, a])
    gamma = Matrix.diag(*errors) + T * covariance
    K = gamma.row_join(Tf).col_join(Tf.T.row_join(Matrix.zeros(len(free))))
    r = g.xreplace(measured).col_join(Matrix.zeros(len(free), 1))
    for row, (number, _) in enumerate(rows):
        if K[row, :].is_zero_matrix:
            raise ModelError(
                f"{spec.title(number)} has no source of error. Give a sigma to one of its "
                "variables, or give equation_sigma."
            )

    x_step = None
    if samples:
        start = Matrix([measured[x] for x in noisy + free])
        gain = Matrix(sympy.diag(covariance, sympy.eye(len(free))))
        if K.is_diagonal():
            step = start - gain * Matrix([r[k] / K[k, k] for k in range(len(r))])
        else:
            step = sympy.MatAdd(start, sympy.MatMul(-gain, HeldInverse(K), r))
        x_step = sympy.Eq(Matrix(noisy + free), step, evaluate=False)

    theta_step = None
    solution: Definitions = {}
    moments: Definitions = {}
    if theta and kernel.linear_in_parameters:
        # A common weight cancels; and ACM gives exact equations a finite one.
        uniform = len(set(errors)) == 1 and not errors[0].has(sympy.Indexed)
        weights = [sympy.S.One if uniform or error == 0 else 1 / error for error in errors]
        products = (A.T * Matrix.diag(*weights) * A).applyfunc(total)
        theta_step = sympy.Eq(Matrix(theta), solved(products), evaluate=False)
        if K.is_diagonal():
            solution, moments = closed_form(A.xreplace(measured), K.diagonal(), theta, total, taken)

    cost, gradient = _cost(r, K, theta)
    stationarity = tuple(sympy.Eq(total(entry), 0, evaluate=False) for entry in gradient)
    return Derivation(A, v, theta_step, x_step, total(cost), stationarity, solution, moments, count)


def _cost(
    r: Matrix, K: Matrix, theta: Sequence[sympy.Symbol]
) -> tuple[sympy.Expr, list[sympy.Expr]]:
    """r' K⁻¹ r, and half its derivative in each parameter."""
    if K.is_diagonal():
        pairs = list(zip(r, K.diagonal(), strict=True))
        gradient = [
            sum(e.diff(p) * e / s - s.diff(p) / 2 * e**2 / s**2 for e, s in pairs) for p in theta
        ]
        return sum(e**2 / s for e, s in pairs), gradient
    repeated = len(theta) * sum(len(sympy.Add.make_args(entry)) for entry in K if entry != 0)
    _require_small(repeated, MAX_REPEATED, "terms")
    inverse = HeldInverse(K)

    def form(*factors: sympy.MatrixExpr) -> sympy.Expr:
        if any(isinstance(factor, Matrix) and not any(factor) for factor in factors):
            return sympy.S.Zero
        return MatrixElement(sympy.MatMul(*factors, inverse, r), 0, 0)

    def derivative(matrix: Matrix, parameter: sympy.Symbol) -> Matrix:
        return matrix.applyfunc(lambda entry: entry.diff(parameter))

    return form(r.T), [
        form(derivative(r.T, p)) - form(r.T, inverse, derivative(K, p)) / 2 for p in theta
    ]


def _system(
    spec: Spec, separation: Separation, rows: list[_Row]
) -> tuple[Matrix, dict[sympy.Indexed, tuple[str, Position]]]:
    """A(x̃) on these rows, and the variable and index of each presumed value in it."""
    A, samples = sympy.zeros(len(rows), len(separation.v)), {}
    for row, (number, index) in enumerate(rows):
        slots = spec.equations[number].slots
        at: dict[Slot, Position] = {
            slot: slot.offset + (0 if slot.fixed else index) for slot in slots
        }
        exact = {slot.symbol: sympy.IndexedBase(slot.variable)[at[slot]] for slot in slots}
        for slot, column, coefficient in separation.entries[number]:
            term = coefficient.xreplace({**exact, INDEX: sympy.S(index)})
            if slot is not None:
                base, entry = split_name(slot.variable)
                presumed = sympy.IndexedBase(entry_name(f"{base}tilde", entry))[at[slot]]
                samples[presumed] = slot.variable, at[slot]
                term *= presumed
            A[row, column] += term
    return Matrix(A), dict(sorted(samples.items(), key=lambda item: item[1]))


def _rows(spec: Spec, n: object) -> list[_Row]:
    """The equation and the index of each row; by default, three for the longest recursion."""
    if n is None:
        n = max(spec.depths.values(), default=0) + 3
    if isinstance(n, bool) or not isinstance(n, Integral):
        raise DataError(f"n must be a whole number of samples, not {n!r}.")
    rows = []
    for number, equation in enumerate(spec.equations):
        shifts = equation.shifts
        indices = range(-min(shifts), int(n) - max(shifts)) if shifts else range(1)
        if not indices:
            raise DataError(f"n = {n} samples are too few for the shifts of {spec.title(number)}.")
        _require_small(indices.stop - indices.start, MAX_ROWS, "rows")
        rows += [_Row(number, index) for index in indices]
    return rows


def _require_small(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise ModelError(
            f"formulas with {size} {what} are too large to read; the limit is {limit}. Derive a "
            "smaller model or a smaller n, or get numeric matrices from compile()."
        )


def _levels(
    given: object, choices: Sequence[Name], argument: str, aliases: Mapping[str, Name] = {}
) -> dict[Name, sympy.Expr]:
    """The standard deviations that are not zero."""
    if not isinstance(given, Mapping | None):
        raise ModelError(f"{argument} must be a mapping such as {{'y': 'sy'}}, not {given!r}.")
    levels: dict[Name, sympy.Expr] = {}
    for key, value in (given or {}).items():
        if isinstance(value, str):
            value = sympy.Symbol(name_of(value))
        elif isinstance(value, Real) and not isinstance(value, sympy.Expr):
            value = literal(float(value)) if 0 <= float(value) < LARGEST_ERROR else value
        if not isinstance(value, sympy.Expr) or value.is_negative or value is sympy.nan:
            raise DataError(
                f"{argument}[{key!r}] is {value!r}, but derive needs a non-negative number, a "
                "symbol or its name, or an IndexedBase for a sigma that differs from row to row."
            )
        for name in [key] if isinstance(key, Integral) or key in aliases else names_of(key):
            whole = family(str(name), [*choices, *aliases])
            for entry in [aliases.get(each, each) for each in whole.names] if whole else [name]:
                if entry not in choices:
                    raise ModelError(f"{argument} names {name!r}. {suggestion(name, choices)}")
                levels[choices[choices.index(entry)]] = value
    return {name: value for name, value in levels.items() if value != 0}


def _at(level: sympy.Expr, index: Position) -> sympy.Expr:
    return level[index] if isinstance(level, sympy.IndexedBase) else level


def _fresh(name: str, taken: set[str]) -> sympy.Symbol:
    return _fresh(name * 2, taken) if name in taken else sympy.Symbol(name)


def _sum(i: sympy.Symbol, count: sympy.Symbol, summand: sympy.Expr) -> sympy.Expr:
    """The sum over the rows, with the factors that they share in front."""
    parts = (term.as_independent(i, as_Add=False) for term in sympy.Add.make_args(summand))
    return sympy.Add(
        *(a * (sympy.Sum(b, (i, 0, count - 1)) if b.has(i) else b * count) for a, b in parts)
    )
