"""A constraint or penalty from sympy to cvxpy, with any term that is not convex marked."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import reduce

import cvxpy as cp
import numpy as np
import sympy
from sympy.codegen.cfunctions import expm1, log1p

from xlsmodel.symbolic.calculus import numeric
from xlsmodel.symbolic.expressions import Expression, Relation

# An expression in the unknowns, or numbers that are known.
Quantity = cp.Expression | np.ndarray | complex

_ATOMS: dict[type[sympy.Function], Callable[..., cp.Expression]] = {
    sympy.Abs: cp.abs,
    sympy.exp: cp.exp,
    sympy.log: cp.log,
    expm1: lambda z: cp.exp(z) - 1,
    log1p: cp.log1p,
    sympy.Max: cp.maximum,
    sympy.Min: cp.minimum,
    sympy.re: lambda z: z if z.is_real() else cp.real(z),
    sympy.im: lambda z: 0 * z if z.is_real() else cp.imag(z),
    sympy.conjugate: lambda z: z if z.is_real() else cp.conj(z),
}
_ADVICE = (
    "Use sums of linear terms, abs, even powers, max, exp, -log and sqrt of a sum of squares; "
    "for other convex forms, pass a function that uses cvxpy's own atoms."
)


def compiled(term: sympy.Expr, symbols: list[sympy.Symbol]) -> Callable[..., Quantity]:
    """The term as a numpy function of these symbols."""
    function = numeric(symbols, [term])
    return lambda *values: function(*values)[0]


class _NoForm(Exception):
    """The term is neither convex nor concave, as far as cvxpy's rules can tell."""


class Translator:
    """``values`` has a number or cvxpy expression for each symbol, or one for each row."""

    def __init__(self, values: Mapping[sympy.Symbol, Quantity]) -> None:
        self._values = values
        self._unknown = {s for s, value in values.items() if isinstance(value, cp.Expression)}

    def convex(
        self, written: Expression | Relation, total: sympy.Expr, is_equality: bool
    ) -> cp.Expression:
        """The expression, which must be convex; or linear, if it is to equal zero."""
        kind = "constraint" if isinstance(written, Relation) else "penalty"

        def fits(term: sympy.Expr) -> bool:
            found = self._attempt(term)
            return found is not None and (found.is_affine() if is_equality else found.is_convex())

        found = self._attempt(total)
        if found is not None and not (is_equality or found.is_real()):
            raise written.error(f"the {kind} is complex", None, "Take abs, re or im of it.")
        if found is not None and (found.is_affine() if is_equality else found.is_convex()):
            return found
        curved_in = {
            term.as_coeff_Mul()[1] for term in sympy.Add.make_args(total) if not fits(term)
        }
        formless = any(self._attempt(term) is None for term in curved_in)

        def guilty(term: sympy.Expr) -> bool:
            if formless:
                return term.free_symbols <= self._values.keys() and self._attempt(term) is None
            return term.has(*curved_in)

        advice = "Both sides of == must be linear; for unit norm, use normalize=."
        raise written.error(f"the {kind} is not convex", guilty, advice if is_equality else _ADVICE)

    def _attempt(self, term: sympy.Expr) -> cp.Expression | None:
        try:
            return self._expression(term)
        except (_NoForm, ValueError, TypeError, NotImplementedError):
            return None

    def _expression(self, term: sympy.Expr) -> cp.Expression:
        return cp.Expression.cast_to_const(self._read(term))

    def _read(self, term: sympy.Expr) -> Quantity:
        if term.is_Symbol:
            return self._values[term]
        if term.is_number:
            return complex(term) if term.has(sympy.I) else float(term)
        if self._unknown.isdisjoint(term.free_symbols):
            symbols = list(term.free_symbols)
            return compiled(term, symbols)(*(self._values[symbol] for symbol in symbols))
        found = self._compound(term)
        if not found.is_dcp():
            raise _NoForm
        return found

    def _compound(self, term: sympy.Expr) -> cp.Expression:
        if term.is_Add:
            return self._sum(term.args)
        if term.is_Mul:
            known, rest = term.as_independent(*self._unknown, as_Add=False)
            if rest.is_Mul:
                raise _NoForm
            return cp.multiply(self._expression(known), self._expression(rest))
        if term.is_Pow:
            return self._power(*term.args)
        if term.func not in _ATOMS:
            raise _NoForm
        return _ATOMS[term.func](*map(self._read, term.args))

    def _sum(self, terms: tuple[sympy.Expr, ...]) -> cp.Expression:
        """Like terms of single numbers become one vector: cvxpy's time goes by its atoms."""
        alike, parts = defaultdict(list), []
        for term in terms:
            weight, rest = term.as_coeff_Mul()
            is_square = rest.is_Pow and rest.exp == 2
            if (is_square or rest.func is sympy.Abs) and rest.free_symbols <= self._unknown:
                inner = self._expression(rest.args[0])
                if not inner.shape and inner.is_affine() and inner.is_real():
                    alike[cp.square if is_square else cp.abs].append((float(weight), inner))
                    continue
            parts.append(self._expression(term))
        for atom, members in alike.items():
            weights, inners = zip(*members, strict=True)
            parts.append(np.array(weights) @ atom(cp.hstack(inners)))
        return reduce(lambda a, b: a + b, parts)

    def _power(self, base: sympy.Expr, exponent: sympy.Expr) -> cp.Expression:
        if base.is_positive and base.is_number:
            return cp.exp(np.log(float(base)) * self._expression(exponent))
        if not exponent.is_number:
            raise _NoForm
        squares = [term.as_coeff_Mul() for term in sympy.Add.make_args(base)]
        if float(exponent) == 0.5 and all(
            weight > 0 and (rest == 1 or (rest.is_Pow and rest.exp == 2))
            for weight, rest in squares
        ):
            sides = [float(w) ** 0.5 * self._read(rest.as_base_exp()[0]) for w, rest in squares]
            shape = max(np.shape(side) for side in sides)
            norms = cp.norm(cp.vstack([side + np.zeros(shape) for side in sides]), 2, axis=0)
            return norms if shape else norms[0]
        inner = self._expression(base)
        # cvxpy would quietly confine the base of an odd power to positive values.
        is_odd = exponent.is_Integer and exponent > 1 and exponent % 2
        if not inner.is_real() or (is_odd and not inner.is_nonneg()):
            raise _NoForm
        is_even = exponent.is_Integer and exponent > 2 and not is_odd
        return cp.power(cp.abs(inner) if is_even else inner, float(exponent))
