"""The functions that sympy lacks, or would reason about: branches, line shapes and the user's own.

Each is an ordinary function of numbers, so that whatever walks an expression can pass through it.
"""

from __future__ import annotations

from typing import ClassVar, Self

import sympy
from sympy.printing.latex import LatexPrinter, latex_escape
from sympy.printing.printer import Printer

from xlsmodel.symbolic.graph.supplied import Supplied


class Condition(sympy.Function):
    """One where its argument stands in this relation to zero, and otherwise zero."""

    relation: ClassVar[type[sympy.Rel]]
    is_number = False  # sympy cannot evaluate these, so even a constant is left to the graph

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return sympy.S.Zero

    def _sympystr(self, printer: Printer) -> str:
        return f"({printer._print(self.args[0])} {self.relation.rel_op} 0)"

    def _latex(self, printer: Printer) -> str:
        return printer._print(self.relation(self.args[0], 0, evaluate=False))


class IsPositive(Condition):
    relation = sympy.Gt


class IsNotNegative(Condition):
    relation = sympy.Ge


class IsZero(Condition):
    relation = sympy.Eq


class Where(sympy.Function):
    """The second argument where the first is one, and the third where it is zero."""

    is_number = False

    def _eval_derivative(self, symbol: sympy.Expr) -> sympy.Expr:
        condition, *branches = self.args
        taken, other = (branch.diff(symbol) for branch in branches)
        return taken if taken == other else Where(condition, taken, other)

    def _sympystr(self, printer: Printer) -> str:
        return f"where({', '.join(map(printer._print, self.args))})"

    def _latex(self, printer: Printer, exp: str | None = None) -> str:
        condition, taken, other = map(printer._print, self.args)
        cases = rf"{taken} & \text{{if }} {condition} \\ {other} & \text{{otherwise}}"
        return _raised(rf"\begin{{cases}} {cases} \end{{cases}}", exp)


class Own(sympy.Function):
    """A parameter, as the entry for a label whose number is the second argument.

    Until the labels are known it has one value for them all.
    """

    is_number = False

    def _latex(self, printer: LatexPrinter, exp: str | None = None) -> str:
        name, label = self.args
        grouping = label.name[1:].partition(">")[0]
        return _raised(printer._print(sympy.Symbol(f"{name}[{grouping}]")), exp)


class wofz(sympy.Function):
    """Faddeeva's function."""

    is_number = False

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return 2 * sympy.I / sympy.sqrt(sympy.pi) - 2 * self.args[0] * self


class voigt(sympy.Function):
    """Voigt's profile, of x, σ and γ."""

    is_number = False


class Handle(sympy.AtomicExpr):
    """A user's function within an expression. Two are equal if they hold the same callable.

    With ``places`` it is the derivative in those arguments.
    """

    is_number = False
    is_commutative = True
    supplied: Supplied
    places: tuple[int, ...]

    def __new__(cls, supplied: Supplied, places: tuple[int, ...] = ()) -> Self:
        handle = super().__new__(cls)
        handle.supplied, handle.places = supplied, places
        return handle

    def __getnewargs__(self) -> tuple[Supplied, tuple[int, ...]]:
        return self.supplied, self.places

    def _hashable_content(self) -> tuple[object, ...]:
        return self.supplied.name, self.supplied.number, id(self.supplied.function), self.places

    def _sympystr(self, _: Printer) -> str:
        return self.supplied.name + "".join(f"'{place or ''}" for place in self.places)


class Call(sympy.Function):
    """A Handle, and its arguments."""

    def fdiff(self, argindex: int = 2) -> sympy.Expr:
        handle, *arguments = self.args
        places = tuple(sorted((*handle.places, argindex - 2)))
        return Call(Handle(handle.supplied, places), *arguments)

    def _sympystr(self, printer: Printer) -> str:
        name, *arguments = map(printer._print, self.args)
        return f"{name}({', '.join(arguments)})"

    def _latex(self, printer: LatexPrinter, exp: str | None = None) -> str:
        handle, *arguments = self.args
        inside = ", ".join(map(printer._print, arguments))
        name = latex_escape(str(handle))
        return _raised(rf"\operatorname{{{name}}}\left({inside}\right)", exp)


NOT_IN_SYMPY = (Condition, Where, wofz, voigt, Call)


def _raised(formula: str, exponent: str | None) -> str:
    return formula if exponent is None else rf"\left({formula}\right)^{{{exponent}}}"
