"""From whatever the user gave to lines of text, so that sympy objects take the parser's path."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import sympy
from sympy.matrices.expressions.matexpr import MatrixElement
from sympy.printing.str import StrPrinter

from xlsmodel.errors import ModelError
from xlsmodel.symbolic.names import Shape, entry_name, split_name
from xlsmodel.symbolic.text.syntax import MAX_LENGTH, MAX_NESTING, MAX_RUN, quoted, statements

# A longer sum is bracketed in groups, which stay well within what the parser takes.
_MOST_IN_A_ROW = MAX_RUN // 4


def lines_of(
    given: object, bare: str = "{}", shapes: Mapping[str, Shape] | None = None
) -> list[str]:
    """One line for each statement in text, sympy objects, matrices or lists of them.

    ``bare`` is the form that a sympy expression without a relation takes. A MatrixSymbol of one
    column or row is a vector, if ``shapes`` says so.
    """
    lines: list[str] = []
    length = 0
    try:
        for text in _texts(given, bare, MAX_NESTING, shapes or {}):
            length += len(text)
            if length > MAX_LENGTH:
                raise ModelError(f"the text is longer than the limit of {MAX_LENGTH:,} characters.")
            lines += statements(text)
    except RecursionError:
        raise ModelError(f"a sympy expression is nested more than {MAX_NESTING} deep.") from None
    return lines


def sum_text(terms: list[str]) -> str:
    """The terms added up, in bracketed groups if there are too many for one row."""
    most = _MOST_IN_A_ROW
    if len(terms) > most:
        return sum_text([f"({sum_text(terms[i : i + most])})" for i in range(0, len(terms), most)])
    return " + ".join(terms).replace(" + -", " - ") or "0"


def _texts(given: object, bare: str, depth: int, shapes: Mapping[str, Shape]) -> Iterator[str]:
    if isinstance(given, np.ndarray):
        given = given.tolist()
    if isinstance(given, str):
        yield given
    elif isinstance(given, (sympy.MatrixBase, sympy.MatrixExpr)):
        yield from _texts(_entries(given), bare, depth - 1, shapes)
    elif isinstance(given, sympy.Rel):
        sign = "=" if given.rel_op == "==" else given.rel_op
        lefts, rights = _entries(given.lhs), _entries(given.rhs)
        if len(lefts) != len(rights):
            raise ModelError(f"a relation has sides of {len(lefts)} and {len(rights)} entries.")
        for left, right in zip(lefts, rights, strict=True):
            yield f" {sign} ".join(map(_TextPrinter(shapes).doprint, (left, right)))
    elif isinstance(given, sympy.And):
        yield from _texts(given.args, bare, depth - 1, shapes)
    elif isinstance(given, sympy.Expr):
        yield bare.format(_TextPrinter(shapes).doprint(given))
    elif isinstance(given, (bool, sympy.logic.boolalg.BooleanAtom)):
        raise ModelError(
            f"a relation was reduced to {given} before it arrived. With sympy objects write "
            "Eq(left, right), not left == right, with sides that differ and have one shape."
        )
    elif isinstance(given, Iterable) and not isinstance(given, (bytes, Mapping)) and depth > 0:
        for part in given:
            yield from _texts(part, bare, depth - 1, shapes)
    else:
        raise ModelError(
            f"expected text, a sympy object or a list of them, not {type(given).__name__}."
        )


def _entries(side: sympy.Basic) -> list[sympy.Basic]:
    if isinstance(side, sympy.MatrixExpr):
        if not all(sympy.S(size).is_Integer for size in side.shape):
            raise ModelError(f"the matrix {side} needs a size in whole numbers.")
        side = side.as_explicit()
    return side.flat() if isinstance(side, sympy.MatrixBase) else [side]


class _TextPrinter(StrPrinter):
    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        super().__init__()
        self._shapes = shapes

    def _print_MatrixElement(self, entry: MatrixElement) -> str:
        matrix, row, column = entry.args
        if len(self._shapes.get(str(matrix), ())) == 1 and 1 in matrix.shape:
            return f"{self._print(matrix)}[{self._print(row + column)}]"
        return super()._print_MatrixElement(entry)

    def _print_Symbol(self, symbol: sympy.Symbol) -> str:
        base, indices = split_name(symbol.name)
        return entry_name(quoted(base), indices)

    _print_MatrixSymbol = _print_IndexedBase = _print_Idx = _print_Symbol

    def _print_Dummy(self, dummy: sympy.Dummy) -> str:
        return quoted(f"{dummy.name}_{dummy.dummy_index}")

    def _print_Indexed(self, entry: sympy.Indexed) -> str:
        return f"{self._print(entry.base)}[{self.stringify(entry.indices, ', ')}]"

    def _print(self, part: object, **options: object) -> str:
        # Indexed objects would otherwise print themselves, and leave odd names unquoted.
        if isinstance(part, (sympy.Indexed, sympy.IndexedBase, sympy.Idx)):
            return getattr(self, f"_print_{type(part).__name__}")(part)
        if isinstance(part, sympy.NumberSymbol) and part is not sympy.pi:
            return repr(float(part))
        if part in (sympy.oo, -sympy.oo, sympy.zoo, sympy.nan):
            raise ModelError(f"a sympy expression holds {part}, which is not a finite number.")
        return super()._print(part, **options)

    def _print_Float(self, number: sympy.Float) -> str:
        return repr(float(number)).replace("inf", "1e999")

    def _print_ImaginaryUnit(self, _: sympy.Expr) -> str:
        return "1j"

    def _print_Add(self, total: sympy.Add, order: str | None = None) -> str:
        if len(total.args) > _MOST_IN_A_ROW:
            return sum_text([self._print(term) for term in total.args])
        return super()._print_Add(total, order)

    def _print_Function(self, call: sympy.Function) -> str:
        return f"{quoted(type(call).__name__)}({self.stringify(call.args, ', ')})"

    def _print_Derivative(self, slope: sympy.Derivative) -> str:
        return f"diff({self.stringify([slope.expr, *slope.variables], ', ')})"

    def _print_Subs(self, value: sympy.Subs) -> str:
        return f"{self._print(value.expr)}({self.stringify(value.point, ', ')})"

    def _print_Relational(self, relation: sympy.Rel) -> str:
        return f"{self._print(relation.lhs)} {relation.rel_op} {self._print(relation.rhs)}"

    def _print_And(self, condition: sympy.And) -> str:
        return " & ".join(f"({self._print(part)})" for part in condition.args)

    def _print_Or(self, condition: sympy.Or) -> str:
        return " | ".join(f"({self._print(part)})" for part in condition.args)

    def _print_ITE(self, condition: sympy.logic.boolalg.Boolean) -> str:
        return self._print(condition.to_nnf())

    _print_Xor = _print_ITE

    def _print_Sum(self, total: sympy.Sum) -> str:
        loops = []
        for counter, first, last in reversed(total.limits):
            bounds = f"{self._print(first)}, {self._print(last + 1)}"
            loops.append(f"for {self._print(counter)} in range({bounds})")
        return f"sum({self._print(total.function)} {' '.join(loops)})"
