"""Equations for the logarithm of a variable, solved for that variable; and the reverse."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import sympy

from xlsmodel.symbolic.spec import Equation, Spec


@lru_cache(maxsize=32)
def exponentiated(spec: Spec, numbers: frozenset[int], variables: frozenset[str]) -> Spec:
    """With y = T*exp(f) for log(y/T) = f and the like, in these equations, for these variables."""

    def solved(number: int, equation: Equation) -> Equation:
        slots = [equation.output] if equation.output and not spec.doubt else equation.slots
        symbols = [slot.symbol for slot in slots if slot.variable in variables]
        has_log = (each.has(*symbols) for each in equation.residual.atoms(sympy.log))
        if number not in numbers or len(symbols) != 1 or not any(has_log):
            return equation
        right = _undone(equation.residual, sympy.S.Zero, symbols[0])
        return equation if right is None else replace(equation, left=symbols[0], right=right)

    equations = tuple(solved(*each) for each in enumerate(spec.equations))
    return spec if equations == spec.equations else replace(spec, equations=equations)


@lru_cache(maxsize=32)
def logged(spec: Spec) -> Spec:
    """With log(y) = log(T) + f for each y = T*exp(f) that is measured."""

    def taken(equation: Equation) -> Equation:
        output, factors = equation.output, sympy.Mul.make_args(equation.right)
        if not (output and output.variable in spec.measured and equation.left == output.symbol):
            return equation
        exponents = [each.args[0] for each in factors if isinstance(each, sympy.exp)]
        rest = sympy.Mul(*(each for each in factors if not isinstance(each, sympy.exp)))
        right = sympy.Add(sympy.log(sympy.Abs(rest) if rest.is_number else rest), *exponents)
        return (
            replace(equation, left=sympy.log(equation.left), right=right) if exponents else equation
        )

    equations = tuple(map(taken, spec.equations))
    return spec if equations == spec.equations else replace(spec, equations=equations)


def _undone(side: sympy.Expr, value: sympy.Expr, symbol: sympy.Symbol) -> sympy.Expr | None:
    """The symbol at which the side has this value, if only sums, factors and logs are about it."""
    if side == symbol:
        return value
    holders = [each for each in side.args if each.has(symbol)]
    if len(holders) > 1:
        return None
    others = [each for each in side.args if each is not holders[0]]
    if isinstance(side, sympy.Add):
        return _undone(holders[0], value - sympy.Add(*others), symbol)
    if isinstance(side, sympy.Mul):
        return _undone(holders[0], value / sympy.Mul(*others), symbol)
    return _undone(holders[0], sympy.exp(value), symbol) if isinstance(side, sympy.log) else None
