"""From a function of one variable, however it is given, to text.

A callable is run once on a stand-in that records what numpy or sympy does to it. The model then
prints, pickles and differentiates like any other.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable

import numpy as np
import sympy

from xlsmodel.errors import ModelError
from xlsmodel.symbolic.spec import Slot
from xlsmodel.symbolic.text.functions import FUNCTIONS
from xlsmodel.symbolic.text.reader import Reader, Scope
from xlsmodel.symbolic.text.syntax import Source
from xlsmodel.symbolic.text.transcribe import lines_of

_OPERATIONS: dict[str, Callable[..., sympy.Expr]] = {
    **{name: function.build for name, function in FUNCTIONS.items()},
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "positive": operator.pos,
    "absolute": sympy.Abs,
    "fabs": sympy.Abs,
    "reciprocal": lambda x: 1 / x,
    "exp2": lambda x: 2**x,
}


class _Tracer(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, expression: sympy.Expr) -> None:
        self.expression = expression

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **_: object
    ) -> _Tracer:
        return _Tracer(_OPERATIONS[ufunc.__name__](*map(_expression, inputs)))

    def _sympy_(self) -> sympy.Expr:
        return self.expression

    def __bool__(self) -> bool:
        raise TypeError("a branch cannot be recorded")


def function_text(function: object, variable: str, argument: str) -> str:
    """The text of ``function(argument)``, fit to be a factor. Text is a formula in ``variable``."""
    if isinstance(function, str) and function.strip().rpartition(".")[2] in FUNCTIONS:
        function = f"{function}({variable})"
    elif callable(function) and not isinstance(function, sympy.Symbol):
        function = _trace(function, variable)
    lines = lines_of(function)
    if len(lines) != 1:
        raise ModelError(f"f must be one function of {variable}, such as 'cos' or '{variable}**2'.")
    source = Source(lines[0], "f")
    reader = Reader(source, Scope(()))
    reader.read(source.tree)
    if list(reader.slots) != [Slot(variable)] or reader.scope.index:
        raise source.error(f"must be a known function, or a formula in {variable} alone", None)
    text = source.replace(variable, argument)
    return text if isinstance(source.tree, ast.Name | ast.Call) else f"({text})"


def _trace(function: Callable[..., object], variable: str) -> sympy.Expr:
    symbol = sympy.Symbol(variable)
    try:
        if getattr(function, "__module__", None) == "math":
            return _OPERATIONS[function.__name__](symbol)
        return _expression(function(_Tracer(symbol)))
    except Exception as error:
        raise ModelError(
            "f cannot be written as a formula: it must use only arithmetic and numpy's or sympy's "
            f"elementary functions, with no branches. For any other f, leave it out and put "
            f"f({variable}) in the column {variable}."
        ) from error


def _expression(value: object) -> sympy.Expr:
    return sympy.sympify(value, strict=True)  # strict refuses text
