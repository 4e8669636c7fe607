"""Each equation as A(x̃) v(θ), slot by slot, from the Kernel's tables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple, TypeVar

import sympy

from xlsmodel.errors import NotPseudoLinearError
from xlsmodel.symbolic.calculus import substituted, vanishes
from xlsmodel.symbolic.kernel import Kernel
from xlsmodel.symbolic.linearity import require_linear_in_data
from xlsmodel.symbolic.spec import Slot
from xlsmodel.symbolic.text.blame import Guilty, smallest_term
from xlsmodel.symbolic.text.marking import marked_error

_MOST_TERMS = 1_000
_ONE = sympy.S.One
Label = TypeVar("Label")

# A function of the parameters → its coefficient, which holds none.
Terms = dict[sympy.Expr, sympy.Expr]


class Entry(NamedTuple):
    """``coefficient * slot * v[column]``. The slot is None in A0; the coefficient is exact data."""

    slot: Slot | None
    column: int
    coefficient: sympy.Expr


class Separation(NamedTuple):
    """v(θ), and the entries that each equation adds up, in the symbols of the Spec."""

    v: tuple[sympy.Expr, ...]
    entries: tuple[tuple[Entry, ...], ...]


@lru_cache(maxsize=32)
def separate(kernel: Kernel) -> Separation:
    """Split a model that is linear in its uncertain data. If it is pseudo-linear, v is [1, θ]."""
    require_linear_in_data(kernel)
    parameters = {sympy.Symbol(name): k for k, name in enumerate(kernel.spec.parameters)}
    tables = [_table(kernel, number, list(parameters)) for number in range(len(kernel.bindings))]
    functions = {function for table in tables for _, function in table}
    if kernel.linear_in_parameters:
        functions.update(parameters)
    v = sorted(
        functions | {_ONE}, key=lambda f: (sorted(parameters[s] for s in f.free_symbols), str(f))
    )
    columns = {function: column for column, function in enumerate(v)}
    entries = (
        tuple(Entry(slot, columns[function], value) for (slot, function), value in table.items())
        for table in tables
    )
    return Separation(tuple(v), tuple(entries))


def _table(
    kernel: Kernel, number: int, parameters: list[sympy.Symbol]
) -> dict[tuple[Slot | None, sympy.Expr], sympy.Expr]:
    equation, binding = kernel.spec.equations[number], kernel.bindings[number]
    template, slots = binding.template, equation.slots
    used = [parameters[place] for place in binding.parameters]
    uncertain = {slot.symbol for slot in slots if slot.variable in kernel.roles.uncertain}

    def refuse(cause: str, guilty: Guilty, advice: str) -> Exception:
        span = smallest_term(kernel.spec, equation.text, guilty)
        cause = f"{kernel.spec.title(number)} {cause}."
        return marked_error(cause, equation.text, span, advice, number, NotPseudoLinearError)

    if _conjugates(equation.residual):
        advice = "Write the real and imaginary parts as two equations. fit() needs no such form."
        raise refuse("is not linear over the complex numbers", _conjugates, advice)
    parts: dict[Slot | None, sympy.Expr] = {None: equation.residual}
    parts |= _derivatives(
        equation.residual, {slots[s]: slots[s].symbol for s in template.data_jacobian}
    )
    table: dict[tuple[Slot | None, sympy.Expr], sympy.Expr] = {}
    if not template.parameter_hessian:
        wanted: dict[Slot | None, list[int]] = defaultdict(list, {None: [*template.jacobian]})
        for s, k in template.mixed:
            wanted[slots[s]].append(k)
        zeros = {*uncertain, *used}
        for slot, part in parts.items():
            columns = {_ONE: part} | _derivatives(part, {used[k]: used[k] for k in wanted[slot]})
            table |= {(slot, f): _at_zero(d, zeros) for f, d in columns.items()}
    else:
        for slot, part in parts.items():
            terms = _terms(_at_zero(part, uncertain), set(used))
            if terms is None:
                raise refuse(
                    "has a term that is no sum of functions of the parameters times data",
                    lambda term: _terms(term, set(used)) is None,
                    "It has no matrices A0..AN, but fit() accepts it.",
                )
            table.update({(slot, function): value for function, value in terms.items()})
    return {key: value for key, value in table.items() if not vanishes(value)}


def _derivatives(
    expression: sympy.Expr, symbols: Mapping[Label, sympy.Symbol]
) -> dict[Label, sympy.Expr]:
    """Some derivatives. Going term by term keeps the work linear in the length of a sum."""
    parts: dict[sympy.Symbol, list[sympy.Expr]] = {symbol: [] for symbol in symbols.values()}
    for term in sympy.Add.make_args(expression):
        for symbol in term.free_symbols & parts.keys():
            constant, rest = term.as_independent(symbol, as_Add=False)
            parts[symbol].append(constant * rest.diff(symbol))
    return {key: sympy.Add(*parts[symbol]) for key, symbol in symbols.items()}


def _conjugates(term: sympy.Expr) -> bool:
    return term.has(sympy.conjugate, sympy.re, sympy.im)


def _at_zero(expression: sympy.Expr, symbols: set[sympy.Symbol]) -> sympy.Expr:
    """The constant term of an expression that is linear in the symbols."""
    zeros = dict.fromkeys(expression.free_symbols & symbols, sympy.S.Zero)
    value = substituted(expression, zeros)
    if value.has(sympy.nan, sympy.zoo):  # a factor that cancels, as in (x**2 + x)/x
        return sympy.simplify(expression).xreplace(zeros)
    return value


def _terms(expression: sympy.Expr, parameters: set[sympy.Symbol]) -> Terms | None:
    """The expression as a sum of functions of the parameters times data, if it is one."""
    total: Terms = defaultdict(lambda: sympy.S.Zero)
    for term in sympy.Add.make_args(expression):
        product = [(_ONE, _ONE)]
        for factor in sympy.Mul.make_args(term):
            parts = _factor_terms(factor, parameters)
            if parts is None or len(product) * len(parts) > _MOST_TERMS:
                return None
            product = [(f * g, a * b) for f, a in product for g, b in parts.items()]
        for function, coefficient in product:
            constant, function = function.as_coeff_Mul()
            total[function] += constant * coefficient
    return total


def _factor_terms(factor: sympy.Expr, parameters: set[sympy.Symbol]) -> Terms | None:
    if not factor.free_symbols & parameters:
        return {_ONE: factor}
    if factor.is_Add:
        return _terms(factor, parameters)
    if factor.free_symbols <= parameters:
        return {factor: _ONE}
    if factor.is_Pow and factor.exp.is_Integer and factor.exp > 1:
        return _terms(sympy.Mul(*[factor.base] * factor.exp, evaluate=False), parameters)
    if isinstance(factor, sympy.exp | sympy.sin | sympy.cos) and factor.args[0].is_Add:
        data, rest = factor.args[0].as_independent(*parameters)
        if rest.free_symbols <= parameters:  # as in cos(w*t + phase), with w a number
            a, b = sympy.Dummy(), sympy.Dummy()
            expanded = factor.func(a + b).expand(trig=True)
            return _terms(expanded.xreplace({a: data, b: rest}), parameters)
    return None
