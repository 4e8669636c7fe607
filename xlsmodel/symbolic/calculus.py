"""Exact derivatives of one expression, and numpy functions that evaluate them."""

from __future__ import annotations

import functools
import random
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import scipy
import sympy
from sympy.printing.numpy import SciPyPrinter

from xlsmodel.symbolic.corners import NUMERIC, in_pairs

_MODULES = {"numpy": np, "scipy": scipy, "functools": functools}


def gradient(
    expression: sympy.Expr, symbols: Collection[sympy.Symbol]
) -> dict[sympy.Symbol, sympy.Expr]:
    """The derivatives that are not identically zero.

    Going term by term keeps the work linear in the length of a sum.
    """
    parts = defaultdict(list)
    for term in sympy.Add.make_args(expression):
        for symbol in term.free_symbols:
            if symbol in symbols:
                parts[symbol].append(_derivative(term, symbol))
    sums = {symbol: sympy.Add(*parts[symbol]) for symbol in sorted(parts, key=str)}
    return {symbol: total for symbol, total in sums.items() if not vanishes(total)}


def _derivative(term: sympy.Expr, symbol: sympy.Symbol) -> sympy.Expr:
    constant, rest = term.as_independent(symbol, as_Add=False)
    if rest == symbol:
        return constant
    derivative = in_pairs(rest).replace(sympy.Abs, _real_abs).diff(symbol)
    if any(not power.exp.is_number for power in rest.atoms(sympy.Pow)):
        # sympy writes b*x**b/x, which has no value at x = 0.
        derivative = sympy.powsimp(derivative, combine="exp")
    return constant * derivative


def _real_abs(argument: sympy.Expr) -> sympy.Expr:
    """sympy cannot prove that log(x) is real, and so would differentiate a complex modulus."""
    if argument.is_real or argument.has(sympy.I):
        return sympy.Abs(argument)
    return sympy.Max(argument, -argument)


def vanishes(expression: sympy.Expr) -> bool:
    """Whether the expression is zero everywhere, however it is written."""
    if expression.is_number or not expression.has(sympy.Add):
        return expression == 0
    # One numeric probe clears nearly every expression, at a fraction of the cost of simplifying.
    draw = random.Random(0)
    symbols = sorted(expression.free_symbols, key=str)
    probe = {symbol: sympy.Float(draw.uniform(0.5, 1.0), 30) for symbol in symbols}
    probe[sympy.pi] = sympy.pi.evalf(30)  # else sympy reasons about each function of it
    try:
        if abs(complex(_substituted(expression, probe))) > 1e-12:
            return False
    except (TypeError, ValueError, OverflowError):
        return False
    return sympy.expand(expression) == 0 or sympy.simplify(expression) == 0


def _substituted(expression: Any, values: dict[Any, Any]) -> Any:
    """``xreplace`` that remembers each part in ``values``: a derivative repeats them often."""
    if expression.args and expression not in values:
        values[expression] = expression.func(*(_substituted(a, values) for a in expression.args))
    return values.get(expression, expression)


class _Printer(SciPyPrinter):
    def _print_Float(self, number: sympy.Float) -> str:
        return repr(float(number))  # sympy would round to 15 digits

    def _print_Integer(self, number: sympy.Integer) -> str:
        return str(number) if abs(number) < 2**53 else repr(float(number))

    def _print_DiracDelta(self, _: sympy.Expr) -> str:
        return "0.0"  # it stays in the tables, so that a kink does not pass for linear

    def _print_Pi(self, _: sympy.Expr) -> str:
        return "numpy.pi"  # spares the import of scipy.constants

    def _print_Pow(self, power: sympy.Pow, rational: bool = False) -> str:
        if power.exp.is_Integer and 2 < power.exp <= 16:
            # numpy's general power is many times slower than multiplying.
            return f"whole_power({self._print(power.base)}, {power.exp})"
        return super()._print_Pow(power, rational)


class _DerivativePrinter(_Printer):
    def _print_log(self, logarithm: sympy.log) -> str:
        return f"log_factor({self._print(logarithm.args[0])})"


def _whole_power(base: Any, exponent: int) -> Any:
    if exponent == 1:
        return base
    square = _whole_power(base, exponent // 2) ** 2
    return square * base if exponent % 2 else square


def _log_factor(base: Any) -> Any:
    """The logarithm in d(x**b)/db = x**b * log(x), whose limit at x = 0 is 0."""
    return np.log(np.where(base == 0, 1.0, base))


def numeric(
    arguments: Sequence[sympy.Symbol], expressions: Sequence[sympy.Expr], derivatives: bool = False
) -> Callable[..., list[Any]]:
    """A numpy function from the arguments to the list of values.

    The symbols must be our own: their names become Python source.
    """
    if not expressions:
        return lambda *_: []
    return sympy.lambdify(
        arguments,
        list(expressions),
        modules=[_MODULES, NUMERIC, {"whole_power": _whole_power, "log_factor": _log_factor}],
        printer=(_DerivativePrinter if derivatives else _Printer)(
            {"user_functions": {name: name for name in NUMERIC}}
        ),
        cse=any(expression.atoms(sympy.Function, sympy.Pow) for expression in expressions),
        docstring_limit=0,
    )
