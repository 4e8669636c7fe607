"""Points at which an equation has no derivative: corners, and the foot of a fractional power.

A minimum often lies exactly on a corner, where Newton's method could never come to rest. So each
corner is rounded, over so short a stretch that nothing else changes.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import reduce
from typing import Any

import numpy as np
import sympy

# The stretch that is rounded, as a share of the range of the corner's argument over the samples.
_WIDTH = 1e-7


def _nearness(argument: Any) -> tuple[Any, Any]:
    """From one on the corner to zero at its width; and that width, NaN where there is none."""
    highest, lowest = (own.reduce(argument, -1, keepdims=True) for own in (np.fmax, np.fmin))
    width = np.where(highest > lowest, _WIDTH * (highest - lowest), np.nan)
    return np.fmax(1 - np.abs(argument) / width, 0.0), width


def _fillet(argument: Any) -> Any:
    """What rounding adds to max(argument, 0). The next two are the derivatives of that sum."""
    nearness, width = _nearness(argument)
    return np.fmax(width * nearness * nearness**2 / 6, 0.0)


def _step(argument: Any) -> Any:
    return (1 + np.sign(argument) * (1 - _nearness(argument)[0] ** 2)) / 2


def _spike(argument: Any) -> Any:
    return np.fmax(np.divide(*_nearness(argument)), 0.0)


def _flat_power(base: Any, exponent: Any) -> Any:
    return np.where((base == 0) & (exponent < 0), 0.0, base**exponent)


NUMERIC = {"fillet": _fillet, "step": _step, "spike": _spike, "flat_power": _flat_power}
_FILLET, _STEP, _SPIKE, _FLAT_POWER = map(sympy.Function, NUMERIC)


def cornered(residual: sympy.Expr) -> set[sympy.Symbol]:
    """The symbols that move a corner. An equation that also jumps is left as it is."""
    if residual.has(sympy.sign, sympy.Heaviside, sympy.Piecewise):
        return set()
    corners = residual.atoms(sympy.Max, sympy.Min, sympy.Abs)
    return {symbol for own in corners if not own.has(sympy.I) for symbol in own.free_symbols}


def in_pairs(expression: sympy.Expr) -> sympy.Expr:
    """With max(a, b, c) taken two at a time, so that it and its derivatives round alike."""

    def folded(node: sympy.Expr) -> sympy.Expr:
        return reduce(lambda a, b: b + node.func(a - b, 0, evaluate=False), node.args)

    return expression.replace(
        lambda n: n.func in (sympy.Max, sympy.Min) and len(n.args) > 2, folded
    )


def rounded(expression: sympy.Expr, moving: Collection[sympy.Symbol]) -> sympy.Expr:
    """An equation or one of its derivatives, with the corners that these symbols move rounded."""

    def extreme(node: sympy.Expr) -> sympy.Expr:
        side = 1 if node.func is sympy.Max else -1
        return reduce(
            lambda a, b: node.func(a, b, evaluate=False) + side * _FILLET(a - b), node.args
        )

    rules = {
        sympy.Max: extreme,
        sympy.Min: extreme,
        sympy.Abs: lambda node: node + 2 * _FILLET(node.args[0]),
        sympy.sign: lambda node: 2 * _STEP(node.args[0]) - 1,
        sympy.Heaviside: lambda node: _STEP(node.args[0]),
        sympy.DiracDelta: lambda node: _SPIKE(node.args[0]),
    }

    def visit(node: sympy.Expr) -> sympy.Expr:
        if node.free_symbols.isdisjoint(moving) or not node.has(*rules):
            return node
        arguments = map(visit, node.args)
        if node.func not in rules or node.has(sympy.I):
            return node.func(*arguments)
        return rules[node.func](node.func(*arguments, evaluate=False))

    return visit(expression)


def _radicands(residual: sympy.Expr) -> set[sympy.Expr]:
    """The real bases of powers that need not be whole."""
    bases = (own.base for own in residual.atoms(sympy.Pow) if not own.exp.is_integer)
    return {base for base in bases if not (base.is_number or base.has(sympy.I))}


def one_sided(residual: sympy.Expr, parameters: Collection[sympy.Symbol]) -> set[sympy.Expr]:
    """What stands under a root or in a logarithm, less the factors that are parameters."""
    arguments = {own.args[0] for own in residual.atoms(sympy.log) if not own.has(sympy.I)}
    data = residual.free_symbols - {*parameters}
    return {own.as_independent(*data, as_Add=False)[1] for own in arguments | _radicands(residual)}


def flattened(derivatives: list[sympy.Expr], residual: sympy.Expr) -> list[sympy.Expr]:
    """The derivatives, with zero for a power that is infinite only because it was differentiated.

    Otherwise they would be NaN wherever max(x - c, 0)**b is flat, and at an exact x = 0 in x**b.
    """
    bases = {part for base in _radicands(residual) for part in (base, *sympy.Mul.make_args(base))}
    if not bases:
        return derivatives
    new = sympy.Tuple(*derivatives).atoms(sympy.Pow) - residual.atoms(sympy.Pow)
    steep = (p for p in new if p.base in bases and not (p.base.is_number or p.exp.is_positive))
    flat = {power: _FLAT_POWER(*power.args) for power in steep}
    return [own.xreplace(flat) for own in derivatives]
