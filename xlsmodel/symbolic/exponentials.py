"""Equations for the logarithm of a variable, solved for that variable."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import sympy

from xlsmodel.symbolic.spec import Equation, Spec


@lru_cache(maxsize=32)
def exponentiated(spec: Spec, numbers: frozenset[int]) -> Spec:
    """With y = exp(f) in place of log(y) = f, among the equations of these numbers."""

    def solved(number: int, equation: Equation) -> Equation:
        output = equation.output
        if number not in numbers or not output or equation.left != sympy.log(output.symbol):
            return equation
        return replace(equation, left=output.symbol, right=sympy.exp(equation.right))

    equations = tuple(solved(*each) for each in enumerate(spec.equations))
    return spec if equations == spec.equations else replace(spec, equations=equations)
