"""The formulas of an estimator, and the ways to show and evaluate them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import sympy

from xlsmodel.arrays import Numbers
from xlsmodel.caching import cached
from xlsmodel.errors import DataError, listed
from xlsmodel.symbolic.calculus import numeric
from xlsmodel.symbolic.calls import NOT_IN_SYMPY
from xlsmodel.symbolic.names import name_of
from xlsmodel.symbolic.printing import aligned, latex


@dataclass(frozen=True, eq=False, repr=False)
class Derivation:
    """The XLS estimator of a model, as sympy objects.

    ``x[i]`` is a measurement and ``xtilde[i]`` its presumed true value. Parameters are symbols
    named as in ``fit.params``.

    Attributes
    ----------
    A, v
        g = A v. For a regression on any number of rows, ``A`` is its row ``i``.
    theta_step, x_step
        The two steps of ACM, as equations between columns. ``theta_step`` is None unless the
        model is linear in its parameters, and ``x_step`` is None if all the data are exact.
    cost
        The cost with the presumed values eliminated.
    stationarity
        For each parameter, half the derivative of ``cost``, equated to zero.
    solution, moments
        The closed form in short: each parameter in terms of the sums in ``moments`` and of the
        parameters before it.
    """

    A: sympy.ImmutableMatrix
    v: sympy.ImmutableMatrix
    theta_step: sympy.Eq | None
    x_step: sympy.Eq | None
    cost: sympy.Expr
    stationarity: tuple[sympy.Eq, ...]
    solution: Mapping[sympy.Symbol, sympy.Expr]
    moments: Mapping[sympy.Symbol, sympy.Expr]
    rows: sympy.Symbol

    @cached
    def closed_form(self) -> dict[str, sympy.Expr] | None:
        """parameter → its estimate in terms of the data, or None where there is no such formula."""
        known = dict(self.moments)
        for parameter, formula in self.solution.items():
            known[parameter] = formula.xreplace(known)
        return {parameter.name: known[parameter] for parameter in self.solution} or None

    def evaluate(
        self, formula: sympy.Basic, values: Mapping[str | sympy.Symbol, npt.ArrayLike]
    ) -> Numbers:
        """The value of one of these formulas, or of the right side of a step.

        ``values`` maps names to numbers or arrays: the data, parameters and sigmas that the formula
        holds, and ``i`` for a formula about one row. Returns a number or an array.
        """
        formula = formula.rhs if isinstance(formula, sympy.Eq) else formula
        try:
            arrays = {name_of(key): np.asarray(values[key]) * 1 for key in values}
            numbers = {
                sympy.Symbol(k): sympy.Number(a.item()) for k, a in arrays.items() if not a.ndim
            }
            lengths = [
                len(a) for name, a in arrays.items() if a.ndim and formula.has(sympy.Symbol(name))
            ]
            numbers.setdefault(self.rows, sympy.Integer(max(lengths, default=0)))
            result = self._filled(formula, numbers, arrays).doit()
            if not result.free_symbols:
                return np.array(result.tolist(), float) if result.is_Matrix else float(result)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise DataError(
                "the formula has no value here. It needs a real number for each of its symbols, "
                "and arrays of one length for the data."
            ) from error
        raise DataError(
            f"the formula needs a value for {listed(sorted(map(str, result.free_symbols)))}."
        )

    def _filled(
        self,
        formula: sympy.Basic,
        numbers: Mapping[sympy.Symbol, sympy.Number],
        arrays: Mapping[str, np.ndarray],
    ) -> sympy.Basic:
        """The formula with its sums written out, and numbers for its symbols and samples."""

        def written_out(total: sympy.Sum) -> sympy.Expr:
            rows = map(sympy.Integer, range(numbers[self.rows]))
            each = ({**numbers, total.variables[0]: row} for row in rows)
            return sympy.Add(*(self._filled(total.function, at, arrays) for at in each))

        def sample(entry: sympy.Indexed) -> sympy.Float:
            return sympy.Float(arrays[str(entry.base)][int(entry.indices[0].xreplace(numbers))])

        formula = formula.xreplace({s: written_out(s) for s in formula.atoms(sympy.Sum)})
        samples = {entry: sample(entry) for entry in formula.atoms(sympy.Indexed)}
        formula = formula.xreplace({**numbers, **samples})
        calls = [call for call in formula.atoms(*NOT_IN_SYMPY) if not call.free_symbols]
        values = (sympy.S(np.real_if_close(value).item()) for value in numeric([], calls)())
        return formula.xreplace(dict(zip(calls, values, strict=True)))

    def latex(self) -> str:
        """All the formulas, as one ``aligned`` block."""
        return aligned(
            [
                (rf"&\text{{{title}}} \\ " if not k else "")
                + rf"&\quad {latex(left)} = {latex(right)}"
                for title, equations in self._sections()
                for k, (left, right) in enumerate(equations)
            ]
        )

    def _sections(self) -> Iterator[tuple[str, list[tuple[sympy.Basic, sympy.Basic]]]]:
        A, v, C = sympy.symbols("A v C")
        steps = {"parameters": self.theta_step, "presumed values": self.x_step}
        yield "The equations, as A v = 0", [(A, self.A), (v, self.v)]
        for name, step in steps.items():
            yield f"ACM step for the {name}", [] if step is None else [step.args]
        yield "Cost, with the presumed values eliminated", [(C, self.cost)]
        yield "Stationarity", [equation.args for equation in self.stationarity]
        yield "Closed form", [*self.solution.items(), *self.moments.items()]

    def __repr__(self) -> str:
        return "\n\n".join(
            "\n    ".join([title, *(" ".join(f"{a} = {b}".split()) for a, b in equations)])
            for title, equations in self._sections()
            if equations
        )

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"
