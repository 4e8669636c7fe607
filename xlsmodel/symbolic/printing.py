"""A model as text and as LaTeX."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from itertools import islice

import sympy
from sympy.printing.latex import LatexPrinter, latex_escape

from xlsmodel.symbolic.calculus import substituted
from xlsmodel.symbolic.names import family, split_name, unprimed
from xlsmodel.symbolic.spec import EVERY_ROW, INDEX, Slot, Spec, Statement
from xlsmodel.symbolic.text.syntax import quoted

_PLAIN = re.compile(r"\\?[^\W_]+(_[^\W_]+|_\{\w+\})*")


def as_text(spec: Spec) -> str:
    """The statements, one a line. Declared again, they give the same model."""
    if listing := spec.listing:
        return "\n".join(listing.texts())
    return "\n".join(map(_statement_text, spec.statements))


def with_outputs(spec: Spec) -> Iterator[tuple[str, str]]:
    """Each statement and what it generates, with the definitions last."""
    equations = iter(spec.equations)
    for statement in (each for each in spec.statements if not each.is_definition):
        slots = [equation.output for equation in islice(equations, math.prod(statement.shape))]
        names = [slot.variable for slot in slots if slot]
        base = split_name(names[0])[0] if names else ""
        is_whole = (whole := family(base, spec.variables)) and whole.names == names
        yield _statement_text(statement), base if is_whole else ", ".join(names)
    yield from ((each.text, "") for each in spec.statements if each.is_definition)


def _statement_text(statement: Statement) -> str:
    text, name, is_definition, *_ = statement
    return f"{quoted(name)}: {text}" if name and not is_definition else text


def as_latex(spec: Spec) -> str:
    """The equations as LaTeX, without the delimiters of a formula."""
    if spec.listing:
        return r"\Big(A_0 + \sum_n x_n A_{n+1}\Big) [1, \theta^T]^T = 0"
    lines = []
    for number, equation in zip(spec.written, spec.equations, strict=False):
        names = {slot.symbol: sympy.Symbol(slot_text(spec, slot)) for slot in equation.slots}
        names[INDEX] = sympy.Symbol(spec.index or "t")
        left, right = (latex(substituted(side, names)) for side in (equation.left, equation.right))
        if spec.dynamics and number in spec.initials:
            left += f"({spec.dynamics.origin:g})"
        lines.append(f"{left} &= {right}")
    return lines[0].replace(" &= ", " = ") if len(lines) == 1 else aligned(lines)


def slot_text(spec: Spec, slot: Slot) -> str:
    """A slot as the user would write it: ``y``, ``y[t]``, ``y[t-1]``, ``y[3]`` or ``y[t, 0]``."""
    if spec.index is None and not slot.fixed:
        return slot.variable
    shift = f"{slot.offset:+d}" if slot.offset else ""
    sample = slot.offset if slot.fixed else f"{spec.index}{shift}"
    sample = sample if slot.grouping in ("", EVERY_ROW) else slot.grouping
    base, entry = split_name(slot.variable)
    return f"{base}[{', '.join(map(str, (sample, *entry)))}]"


def latex(expression: sympy.Basic) -> str:
    """As ``sympy.latex``, with ``a[1]`` as a subscript and unusual names escaped."""
    return _LatexPrinter().doprint(expression)


def aligned(lines: list[str]) -> str:
    return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"


class _LatexPrinter(LatexPrinter):
    def _print_Symbol(self, symbol: sympy.Symbol, style: str = "plain") -> str:
        base, _, inside = symbol.name.removesuffix("]").partition("[")
        base, order = unprimed(base)
        if _PLAIN.fullmatch(base):
            printed = super()._print_Symbol(sympy.Symbol(base), style)
        else:
            printed = rf"\text{{{latex_escape(base)}}}"
        printed += "'" * order
        if inside and "_" in printed:
            printed = f"{{{printed}}}"
        return f"{printed}_{{{latex_escape(inside)}}}" if inside else printed


class Prose(str):
    """Text that shows as itself, without quotes, at a prompt or in a notebook."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)
