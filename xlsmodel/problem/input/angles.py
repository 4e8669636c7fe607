"""Angles in degrees or the like, where an equation needs radians.

They are refused and not converted, since the equation may convert them itself.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import sympy

from xlsmodel.errors import DataError
from xlsmodel.problem.input.foreign import is_quantity, unwrapped
from xlsmodel.symbolic.spec import Equation, Spec

_OF_ANGLES = (sympy.sin, sympy.cos, sympy.tan, sympy.cot, sympy.sec, sympy.csc, sympy.sinc)
_TO_ANGLES = (sympy.asin, sympy.acos, sympy.atan, sympy.atan2, sympy.acot, sympy.arg)


def radians_in(column: Any) -> float:
    """What turns this column's degrees, turns or the like into radians; 1 if it has none."""
    quantity, factor = unwrapped(column), 1.0
    for name, power in quantity.unit_items() if is_quantity(quantity) else ():
        root = type(quantity)(1.0, name).to_root_units()
        if "radian" in dict(root.unit_items()):
            factor *= root.magnitude**power
    return factor


def require_radians(spec: Spec, name: str, factor: float, fixed: Mapping[str, float]) -> None:
    """Refuse a variable that stands for radians, with neither ``factor`` nor a parameter on it."""
    free = set(map(sympy.Symbol, set(spec.parameters) - fixed.keys()))
    for equation in spec.equations:
        for slope in _slopes(equation, name):
            if slope == 0 or slope.has(sympy.pi) or slope.free_symbols & free:
                continue
            size = abs(slope.subs({s: fixed.get(s.name, 1) for s in slope.free_symbols}))
            is_number = size.is_comparable and size > 0
            if not is_number or abs(math.log(size)) < abs(math.log(size / factor)):
                raise DataError(
                    f"{name} is an angle that is not in radians, but {equation.text} takes it to "
                    "be. Convert the column, as with column.to('radian')."
                )


def _slopes(equation: Equation, name: str) -> Iterator[sympy.Expr]:
    """The radians that one unit of a variable is worth, at each angle in an equation."""
    residual, angle = equation.residual, sympy.Dummy()
    phases = [each.args[0].coeff(sympy.I) for each in residual.atoms(sympy.exp)]
    for symbol in (slot.symbol for slot in equation.slots if slot.variable == name):
        for argument in (*(each.args[0] for each in residual.atoms(*_OF_ANGLES)), *phases):
            # The sine of an inner angle is a plain number.
            inner = {each: sympy.Dummy() for each in argument.atoms(*_OF_ANGLES)}
            yield argument.xreplace(inner).diff(symbol)
        for inverse in residual.atoms(*_TO_ANGLES):
            outer = residual.xreplace({inverse: angle})
            outer = outer.xreplace({each: sympy.Dummy() for each in outer.atoms(*_OF_ANGLES)})
            if outer.has(angle):
                yield outer.diff(symbol) / outer.diff(angle)
